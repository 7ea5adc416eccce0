/* Judging where a socket wants to go. */
#pragma once

#include "bpf/lib/record.h"

enum way {
    WAY_REFUSED,
    /* As the task asked: its own loopback, or an address that it has no route to. */
    WAY_UNCHANGED,
    WAY_RESOLVER,
    WAY_RELAY,
};

struct attempt {
    struct tt_destination to;
    struct tt_judgement judgement;
    __u8 protocol;
    __u8 is_send;
    __u8 way;
};

TT_INLINE __u8 protocol_of(__u32 number)
{
    if (number == IPPROTO_TCP)
        return TT_TCP;
    if (number == IPPROTO_UDP)
        return TT_UDP;
    return number == IPPROTO_ICMP || number == IPPROTO_ICMPV6 ? TT_ICMP : TT_OTHER;
}

/* The longest prefix of one kind that covers the destination, for its port or for any. */
__noinline int range_find(__u32 serial, __u32 kind, struct tt_destination *to, struct tt_match *out)
{
    if (!to || !out)
        return 0;

    struct tt_range_key key = {
        .bits = TT_RANGE_FIXED_BITS + 128,
        .serial = serial,
        .port = to->port,
        .kind = kind,
        .is_v4 = tt_address_is_v4(&to->address),
        .address = to->address,
    };
    const struct tt_match *exact = bpf_map_lookup_elem(&ranges, &key);

    key.port = 0;

    const struct tt_match *any = bpf_map_lookup_elem(&ranges, &key);
    *out = (struct tt_match){0};
    if (any)
        *out = *any;
    if (exact && exact->prefix >= out->prefix)
        *out = *exact;
    return 0;
}

__noinline int address_judge(struct tt_task *task, struct attempt *attempt)
{
    struct tt_matches found = {0};

    if (!task || !attempt)
        return 0;
    range_find(task->serial, TT_RANGE_DENY, &attempt->to, &found.deny);
    range_find(task->serial, TT_RANGE_ALLOW, &attempt->to, &found.allow);
    range_find(task->serial, TT_RANGE_NAME, &attempt->to, &found.name);
    attempt->judgement = tt_judge_address(&attempt->to.address, &found, task_audits(task));
    return 0;
}

/*
 * glibc sorts a look-up's answers by connecting a UDP socket to each, with the service's port or
 * with none. That sends nothing, and here it finds no route.
 */
TT_INLINE bool attempt_only_sorts(struct tt_task *task, struct attempt *attempt)
{
    struct tt_match answered = {0};

    if (attempt->protocol != TT_UDP || attempt->is_send)
        return false;
    range_find(task->serial, TT_RANGE_ANSWERED, &attempt->to, &answered);
    return answered.found && (!attempt->to.port || attempt->judgement.verdict != TT_DENIED);
}

/* Chooses the way. Leaves the verdict 0 where there is nothing to record. */
__noinline int attempt_judge(struct tt_task *task, struct attempt *attempt)
{
    if (!task || !attempt)
        return 0;
    tt_address_normalize(&attempt->to.address);
    if (attempt->to.port == TT_DNS_PORT && attempt->protocol <= TT_UDP) {
        attempt->way = WAY_RESOLVER;
        return 0;
    }
    address_judge(task, attempt);

    /* To UDP every loopback address is the task's own, since only TCP is carried to the host's. */
    if (attempt->protocol != TT_TCP && tt_address_is_loopback(&attempt->to.address))
        attempt->judgement = (struct tt_judgement){TT_RULE_OWN_LOOPBACK, TT_ALLOWED};

    if (attempt->judgement.rule == TT_RULE_OWN_LOOPBACK) {
        attempt->way = WAY_UNCHANGED;
        if (attempt->protocol == TT_UDP && !attempt->to.port)
            attempt->judgement.verdict = 0;
    } else if (attempt_only_sorts(task, attempt)) {
        attempt->way = WAY_UNCHANGED;
        attempt->judgement.verdict = 0;
    } else if (attempt->judgement.verdict == TT_DENIED) {
        attempt->way = WAY_REFUSED;
    } else if (attempt->protocol == TT_TCP) {
        attempt->way = WAY_RELAY;
    } else {
        attempt->way = WAY_REFUSED;
        attempt->judgement = tt_refuse(TT_RULE_NOT_RELAYED, false);
    }
    return 0;
}

__noinline int attempt_record(struct tt_task *task, struct attempt *attempt, int error)
{
    struct scratch *s = task && attempt ? record_begin(task, TT_CONNECT) : NULL;

    if (!s)
        return 0;
    s->record.detail = attempt->protocol;
    s->record.error = error;
    record_judge(s, attempt->judgement);
    record_set_part(s, attempt->to);
    record_submit(task, s);
    return 0;
}
