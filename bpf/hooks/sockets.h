/*
 * The cgroup socket programs, for both engines. They turn DNS to the resolver and allowed TCP to
 * the relay, hide that from the task, and hold the gateway to the task's own address rules.
 */
#pragma once

#include "bpf/lib/destination.h"

/* What a socket last asked for. */
struct intent {
    struct tt_destination to;
    __u32 serial;
    __u32 way;
};

struct {
    __uint(type, BPF_MAP_TYPE_SK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct intent);
} intents SEC(".maps");

/* The task's end of a connection to the relay. Every IPv6 socket has the same `address`. */
struct client_key {
    __u32 serial;
    __u32 address;
    __u32 port;
};

/* Connections that wait in a relay's queue. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 32768);
    __type(key, struct client_key);
    __type(value, struct tt_destination);
} clients SEC(".maps");

TT_INLINE struct tt_destination destination_read(const struct bpf_sock_addr *ctx, bool is_v6)
{
    struct tt_destination to = {.port = bpf_ntohs(ctx->user_port)};

    if (!is_v6)
        to.address = tt_address_v4(ctx->user_ip4);
    for (int i = 0; is_v6 && i < 4; i++)
        to.address.words[i] = ((volatile __u32 *)ctx->user_ip6)[i];
    return to;
}

TT_INLINE void destination_write(struct bpf_sock_addr *ctx, bool is_v6,
                                 const struct tt_destination *to)
{
    ctx->user_port = bpf_htons(to->port);
    if (!is_v6)
        ctx->user_ip4 = to->address.words[3];
    for (int i = 0; is_v6 && i < 4; i++)
        ((volatile __u32 *)ctx->user_ip6)[i] = to->address.words[i];
}

TT_INLINE struct tt_destination gateway_for(const struct tt_destination *to, __u32 way)
{
    struct tt_destination gateway = {.port = way == WAY_RELAY ? TT_RELAY_PORT : TT_DNS_PORT};

    if (tt_address_is_v4(&to->address))
        gateway.address = tt_address_v4(bpf_htonl(TT_GATEWAY_V4));
    else
        gateway.address.words[3] = bpf_htonl(1);
    return gateway;
}

TT_INLINE bool destination_equals(const struct tt_destination *a, const struct tt_destination *b)
{
    __u32 differences = a->port ^ b->port;

    for (int i = 0; i < 4; i++)
        differences |= a->address.words[i] ^ b->address.words[i];
    return !differences;
}

/* The gateway is in the host's network, so there the loopback needs a rule like any address. */
TT_INLINE bool gateway_may(struct bpf_sock_addr *ctx, struct tt_task *task, struct attempt *attempt)
{
    struct tt_match upstream = {0};

    tt_address_normalize(&attempt->to.address);
    /* The resolver answers its task. */
    if (attempt->is_send && ctx->sk->src_port == TT_DNS_PORT &&
        tt_address_is_loopback(&attempt->to.address))
        return true;
    range_find(task->serial, TT_RANGE_UPSTREAM, &attempt->to, &upstream);
    if (upstream.found)
        return true;
    address_judge(task, attempt);
    return attempt->protocol == TT_TCP && attempt->judgement.verdict != TT_DENIED &&
           attempt->judgement.rule != TT_RULE_OWN_LOOPBACK;
}

/* Returns 1 to let the call go on, or 0 for EPERM. */
TT_INLINE int steer(struct bpf_sock_addr *ctx, bool is_v6, bool is_send)
{
    struct tt_member *member = member_current();
    struct tt_task *task = member ? task_of(member) : NULL;
    struct attempt attempt = {
        .to = destination_read(ctx, is_v6),
        .protocol = protocol_of(ctx->protocol),
        .is_send = is_send,
    };

    /* These programs see only our own cgroups, so this socket's task is already over. */
    if (!task)
        return 0;
    if (member->is_gateway)
        return gateway_may(ctx, task, &attempt) ? 1 : 0;

    struct intent *last = bpf_sk_storage_get(&intents, ctx->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
    attempt_judge(task, &attempt);
    if (!last)
        attempt.judgement = tt_refuse(TT_RULE_NO_ROOM, false);
    if (!last || attempt.way == WAY_REFUSED) {
        attempt_record(task, &attempt, EPERM);
        return 0;
    }

    /* A run of datagrams to one place is recorded like the connection that it stands for. */
    bool is_repeat = last->serial && destination_equals(&last->to, &attempt.to);
    if (attempt.judgement.verdict && !(is_repeat && is_send))
        attempt_record(task, &attempt, 0);
    *last = (struct intent){.to = attempt.to, .serial = task->serial, .way = attempt.way};
    if (attempt.way != WAY_UNCHANGED) {
        struct tt_destination gateway = gateway_for(&attempt.to, attempt.way);

        destination_write(ctx, is_v6, &gateway);
    }
    return 1;
}

/* Shows the task the address that it asked for, where the kernel would show the gateway's. */
TT_INLINE int disguise(struct bpf_sock_addr *ctx, bool is_v6)
{
    const struct intent *last = bpf_sk_storage_get(&intents, ctx->sk, NULL, 0);

    if (last && last->way != WAY_UNCHANGED) {
        struct tt_destination peer = destination_read(ctx, is_v6);
        struct tt_destination gateway = gateway_for(&last->to, last->way);

        if (destination_equals(&peer, &gateway))
            destination_write(ctx, is_v6, &last->to);
    }
    return 1;
}

#define SOCKET_PROGRAM(hook, body)           \
    SEC("cgroup/" #hook)                     \
    int on_##hook(struct bpf_sock_addr *ctx) \
    {                                        \
        return body;                         \
    }

SOCKET_PROGRAM(connect4, steer(ctx, false, false))
SOCKET_PROGRAM(connect6, steer(ctx, true, false))
SOCKET_PROGRAM(sendmsg4, steer(ctx, false, true))
SOCKET_PROGRAM(sendmsg6, steer(ctx, true, true))
SOCKET_PROGRAM(recvmsg4, disguise(ctx, false))
SOCKET_PROGRAM(recvmsg6, disguise(ctx, true))
SOCKET_PROGRAM(getpeername4, disguise(ctx, false))
SOCKET_PROGRAM(getpeername6, disguise(ctx, true))

/* By now the socket has its port, by which the relay will know it. */
SEC("sockops")
int on_tcp_connect(struct bpf_sock_ops *ctx)
{
    struct bpf_sock *sock = ctx->sk;

    if (ctx->op != BPF_SOCK_OPS_TCP_CONNECT_CB || !sock)
        return 1;

    const struct intent *last = bpf_sk_storage_get(&intents, sock, NULL, 0);
    if (last && last->way == WAY_RELAY) {
        struct client_key key = {last->serial, ctx->local_ip4, ctx->local_port};

        bpf_map_update_elem(&clients, &key, &last->to, BPF_ANY);
    }
    return 1;
}

SEC("cgroup/getsockopt")
int on_getsockopt(struct bpf_sockopt *ctx)
{
    struct tt_client *out = ctx->optval;
    struct tt_member *member = ctx->level == TT_SOL ? member_current() : NULL;
    struct tt_task *task = member && member->is_gateway ? task_of(member) : NULL;
    const struct tt_destination *to = NULL;
    struct client_key key = {0};

    if (task && ctx->optname == TT_SO_CLIENT) {
        key = (struct client_key){task->serial, ctx->sk->dst_ip4, bpf_ntohs(ctx->sk->dst_port)};
        to = bpf_map_lookup_elem(&clients, &key);
    }
    if (!to || (void *)(out + 1) > ctx->optval_end) {
        /* A length of 0 leaves the kernel's own answer as it is, however long. */
        ctx->optlen = 0;
        return 1;
    }
    *out = (struct tt_client){.to = *to, .verdict = TT_ALLOWED};
    ctx->optlen = sizeof(*out);
    barrier();
    ctx->retval = 0;
    bpf_map_delete_elem(&clients, &key);
    return 1;
}
