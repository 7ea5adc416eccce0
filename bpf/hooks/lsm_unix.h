/* The lsm engine's judgement of unix sockets. */
#pragma once

#include "bpf/lib/unix.h"

TT_INLINE int judge_unix(struct sock *peer)
{
    struct tt_task *task = lsm_task(false);

    if (!task || !unix_is_foreign(peer))
        return 0;

    struct scratch *s = unix_record_begin(task, peer);
    if (!s)
        return -EACCES;
    /* The collector's socket is among what audit mode does not open. */
    path_match(task, s);
    if (task_audits(task) && !(s->state.cell[TT_CELL_FLAGS] & TT_FIXED)) {
        unix_record_submit(task, s, TT_WOULD_DENY);
        return 0;
    }
    unix_record_submit(task, s, TT_DENIED);
    return -EACCES;
}

SEC("lsm/unix_stream_connect")
int BPF_PROG(lsm_unix_connect, struct sock *sock, struct sock *peer)
{
    return judge_unix(peer);
}

SEC("lsm/unix_may_send")
int BPF_PROG(lsm_unix_send, struct socket *socket, struct socket *peer)
{
    return judge_unix(BPF_CORE_READ(peer, sk));
}
