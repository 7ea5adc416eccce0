/*
 * A compiled policy, and how to judge by it. The kernel programs and user space share this code,
 * so that `policy explain` and the hooks cannot disagree.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define TT_INLINE static inline __attribute__((always_inline, unused))

/* The same numbers as the schema's Verdict. */
enum tt_verdict {
    TT_ALLOWED = 1,
    TT_DENIED = 2,
    TT_WOULD_DENY = 3,
};

/* A rule's number is its place in the policy, from 1. These stand for reasons that are no rule. */
enum tt_reason {
    TT_RULE_NONE = 0,
    TT_RULE_MAX = 0xff00,
    TT_RULE_OWN_LOOPBACK,
    TT_RULE_METADATA,
    TT_RULE_NOT_RELAYED,
    TT_RULE_PATH_TOO_LONG,
    TT_RULE_NO_ROOM,
    TT_RULE_HOLDS_RESTRICTED,
    TT_RULE_NO_FILE,
    TT_RULE_FOREIGN_SOCKET,
    /* network.max_bytes_out */
    TT_RULE_BYTE_CAP,
    /* A family or protocol that no rule can allow. */
    TT_RULE_PROTOCOL,
    /* A name rule granted the address, and the look-up's lifetime is over. */
    TT_RULE_EXPIRED,
    /* The task has as many direct connections as can be counted. */
    TT_RULE_TOO_MANY_FLOWS,
    /* A mount would give files new paths. */
    TT_RULE_MOUNT,
};

/*
 * File rules are one deterministic automaton over the bytes of an absolute path, so an open costs
 * the same under any number of rules. A state is a row of 1 << shift cells, and the row of state s
 * starts at cell s << shift. State 0 is the start. A byte leads to the state in the row's cell
 * TT_CELL_NEXT + classes[byte].
 */
enum tt_cell {
    TT_CELL_FLAGS,
    /* The rule that allows or denies each kind of access. */
    TT_CELL_READ_RULE,
    TT_CELL_WRITE_RULE,
    TT_CELL_EXEC_RULE,
    /* Equal for two folders exactly when the same patterns restrict what lies beneath them. */
    TT_CELL_GUARD,
    TT_CELL_NEXT,
};

enum tt_state_flag {
    TT_MAY_READ = 1 << 0,
    TT_MAY_WRITE = 1 << 1,
    TT_MAY_EXEC = 1 << 2,
    /* Out of reach in audit mode too. */
    TT_FIXED = 1 << 3,
    /* A restricted path lies beneath, so this name may not be moved, replaced or made a link. */
    TT_PINNED = 1 << 4,
    /* The same, in audit mode too. */
    TT_PINNED_FIXED = 1 << 5,
    /* Every byte leads back here, so the rest of the path need not be read. */
    TT_SETTLED = 1 << 6,
};

/* The cells that describe a state. */
struct tt_state {
    __u16 cell[TT_CELL_NEXT];
};

struct tt_judgement {
    __u16 rule;
    __u8 verdict;
};

TT_INLINE struct tt_judgement tt_refuse(__u16 rule, bool audit)
{
    return (struct tt_judgement){.rule = rule, .verdict = audit ? TT_WOULD_DENY : TT_DENIED};
}

/* `want` is a set of TT_MAY_ flags. */
TT_INLINE struct tt_judgement tt_judge_file(const struct tt_state *state, __u32 want, bool audit)
{
    __u32 flags = state->cell[TT_CELL_FLAGS];
    __u32 missing = want & ~flags;
    __u32 deciding = missing ? missing : want;
    __u16 rule = state->cell[TT_CELL_READ_RULE];

    if (deciding & TT_MAY_EXEC)
        rule = state->cell[TT_CELL_EXEC_RULE];
    if (deciding & TT_MAY_WRITE)
        rule = state->cell[TT_CELL_WRITE_RULE];
    if (missing)
        return tt_refuse(rule, audit && !(flags & TT_FIXED));
    return (struct tt_judgement){.rule = rule, .verdict = TT_ALLOWED};
}

/* Judges one of the names in a rename, link or symlink. */
TT_INLINE struct tt_judgement tt_judge_name(const struct tt_state *state, bool audit)
{
    struct tt_judgement judgement = tt_judge_file(state, TT_MAY_WRITE, audit);
    __u32 flags = state->cell[TT_CELL_FLAGS];

    if (judgement.verdict != TT_DENIED && (flags & TT_PINNED_FIXED))
        return tt_refuse(TT_RULE_HOLDS_RESTRICTED, false);
    if (judgement.verdict == TT_ALLOWED && (flags & TT_PINNED))
        return tt_refuse(TT_RULE_HOLDS_RESTRICTED, audit);
    return judgement;
}

/* Judges a rename or a hard link. */
TT_INLINE struct tt_judgement tt_judge_move(const struct tt_state *from, const struct tt_state *to,
                                            bool is_folder, bool audit)
{
    struct tt_judgement source = tt_judge_name(from, audit);
    struct tt_judgement target = tt_judge_name(to, audit);

    if (source.verdict == TT_DENIED)
        return source;
    if (target.verdict == TT_DENIED)
        return target;
    if (source.verdict != TT_ALLOWED)
        return source;
    if (target.verdict == TT_ALLOWED && is_folder &&
        from->cell[TT_CELL_GUARD] != to->cell[TT_CELL_GUARD])
        return tt_refuse(TT_RULE_HOLDS_RESTRICTED, audit);
    return target;
}

/* In network byte order. IPv4 is held as ::ffff:a.b.c.d, and its prefix lengths start at 96. */
struct tt_address {
    union {
        __u8 bytes[16];
        __u32 words[4];
    };
};

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define TT_BE32(value) __builtin_bswap32(value)
#else
#define TT_BE32(value) (value)
#endif

TT_INLINE struct tt_address tt_address_v4(__u32 network_order)
{
    return (struct tt_address){.words = {0, 0, TT_BE32(0xffff), network_order}};
}

TT_INLINE bool tt_address_is(const struct tt_address *a, __u32 w0, __u32 w1, __u32 w2, __u32 w3)
{
    return !((a->words[0] ^ TT_BE32(w0)) | (a->words[1] ^ TT_BE32(w1)) |
             (a->words[2] ^ TT_BE32(w2)) | (a->words[3] ^ TT_BE32(w3)));
}

TT_INLINE bool tt_address_is_v4(const struct tt_address *a)
{
    return !(a->words[0] | a->words[1] | (a->words[2] ^ TT_BE32(0xffff)));
}

/* Replaces 0.0.0.0 and :: by the loopback addresses that they reach. */
TT_INLINE void tt_address_normalize(struct tt_address *a)
{
    if (tt_address_is(a, 0, 0, 0xffff, 0))
        a->words[3] = TT_BE32(0x7f000001);
    else if (tt_address_is(a, 0, 0, 0, 0))
        a->words[3] = TT_BE32(1);
}

TT_INLINE bool tt_address_is_loopback(const struct tt_address *a)
{
    return tt_address_is_v4(a) ? TT_BE32(a->words[3]) >> 24 == 127 : tt_address_is(a, 0, 0, 0, 1);
}

/* The instance and container credential services of the large clouds. */
TT_INLINE bool tt_address_is_metadata(const struct tt_address *a)
{
    __u32 v4 = TT_BE32(a->words[3]);

    if (tt_address_is_v4(a))
        return v4 == 0xa9fea9fe /* 169.254.169.254 */ || v4 == 0xa9feaa02 /* 169.254.170.2 */ ||
               v4 == 0xa9feaa17 /* 169.254.170.23 */ || v4 == 0x646464c8 /* 100.100.100.200 */ ||
               v4 == 0xa83f8110 /* 168.63.129.16 */;
    return tt_address_is(a, 0xfd000ec2, 0, 0, 0x254) || tt_address_is(a, 0xfd000ec2, 0, 0, 0x23) ||
           tt_address_is(a, 0xfd2000ce, 0, 0, 0x254);
}

/* The most specific rule of one kind that covers a destination. */
struct tt_match {
    __u16 rule;
    __u8 found;
    __u8 prefix;
};

struct tt_matches {
    struct tt_match deny;
    struct tt_match allow;
    /* A name rule, by way of a look-up that gave this address. */
    struct tt_match name;
};

/* Judges a TCP destination. TT_RULE_OWN_LOOPBACK means that it stays inside the task. */
TT_INLINE struct tt_judgement tt_judge_address(const struct tt_address *address,
                                               const struct tt_matches *found, bool audit)
{
    /* Only a rule within 127.0.0.0/8, or for ::1, means the host's loopback. */
    __u8 loopback_prefix = tt_address_is_v4(address) ? 96 + 8 : 128;

    if (tt_address_is_loopback(address) &&
        !(found->allow.found && found->allow.prefix >= loopback_prefix))
        return (struct tt_judgement){.rule = TT_RULE_OWN_LOOPBACK, .verdict = TT_ALLOWED};
    if (tt_address_is_metadata(address) && !(found->allow.found && found->allow.prefix == 128))
        return tt_refuse(TT_RULE_METADATA, false);
    if (found->deny.found)
        return tt_refuse(found->deny.rule, audit);
    if (found->name.found)
        return (struct tt_judgement){.rule = found->name.rule, .verdict = TT_ALLOWED};
    if (found->allow.found)
        return (struct tt_judgement){.rule = found->allow.rule, .verdict = TT_ALLOWED};
    return tt_refuse(TT_RULE_NONE, audit);
}

struct tt_destination {
    struct tt_address address;
    /* In host byte order. */
    __u16 port;
    __u16 reserved;
};

/* The thread that last connected or sent on a socket, or else made it. */
struct tt_actor {
    /* With `pid`, this names the process for good. */
    __u64 start;
    __u32 pid;
    __u32 tid;
    __u32 ns_pid;
    __u32 uid;
};

/* What the kernel knows of a connection or a datagram that reached the gateway. */
struct tt_client {
    struct tt_actor actor;
    /* Where the task meant it to go. */
    struct tt_destination to;
    __u16 rule;
    __u8 verdict;
    /* Only a name rule allows it: no address rule covers it too. */
    __u8 by_name;
};

/*
 * A gateway asks the kernel by getsockopt(TT_SOL, ...), so it needs no access to any map. No
 * protocol has this level, and only the hook answers.
 */
#define TT_SOL 0x7474
enum tt_option {
    /* struct tt_client, once, on a socket that it accepted. */
    TT_SO_CLIENT = 1,
    /* A __u64: the bytes that count against the task's cap so far. */
    TT_SO_CHARGED,
    /* The same, and declares that the cap has been reached. */
    TT_SO_CAP_REACHED,
    /* struct tt_client for a datagram. Add the sender's port, and the next for IPv6. */
    TT_SO_SENDER = 1 << 17,
    TT_SO_SENDER_V6 = 1 << 16,
};
