/* Telling the task's own unix sockets from the host's. */
#pragma once

#include "bpf/lib/path.h"

/* A unix socket is the task's own if it was made in the task's network namespace. */
TT_INLINE bool unix_is_foreign(struct sock *peer)
{
    struct task_struct *thread = bpf_get_current_task_btf();

    return BPF_CORE_READ(peer, __sk_common.skc_net.net) != BPF_CORE_READ(thread, nsproxy, net_ns);
}

TT_INLINE struct pid_namespace *namespace_at(struct pid *pid, __u64 level)
{
    struct upid *number = (struct upid *)((char *)pid + bpf_core_field_offset(struct pid, numbers) +
                                          level * bpf_core_type_size(struct upid));

    return level <= BPF_CORE_READ(pid, level) ? BPF_CORE_READ(number, ns) : NULL;
}

/*
 * The far end of a connected stream is made in its client's network namespace, so there the process
 * that listened tells whose it is.
 */
TT_INLINE bool unix_listener_is_foreign(struct sock *client)
{
    struct task_struct *thread = bpf_get_current_task_btf();
    struct pid *listener = BPF_CORE_READ(client, sk_peer_pid);
    struct pid *own = BPF_CORE_READ(thread, thread_pid);
    __u32 level = BPF_CORE_READ(own, level);

    return listener && namespace_at(listener, level) != namespace_at(own, level);
}

/*
 * Starts a record with the path of the file that the peer is bound to. The name that it was bound
 * by can be relative, or lead through its maker's /proc.
 */
TT_INLINE struct scratch *unix_record_begin(struct tt_task *task, struct sock *peer)
{
    struct unix_sock *unix_peer = (struct unix_sock *)peer;
    struct dentry *dentry = BPF_CORE_READ(unix_peer, path.dentry);
    struct scratch *s = record_begin(task, TT_CONNECT);

    if (!s)
        return NULL;
    s->record.detail = TT_UNIX;
    s->path_outcome = PATH_NO_FILE;
    if (dentry)
        path_add(s, 0, BPF_CORE_READ(unix_peer, path.mnt), dentry);
    /* The walk went up the host's mounts, where a file has the path that it has in the task. */
    if (s->path_outcome == PATH_OUTSIDE)
        s->path_outcome = PATH_WHOLE;
    return s;
}

TT_INLINE void unix_record_submit(struct tt_task *task, struct scratch *s, __u8 verdict)
{
    s->record.error = verdict == TT_DENIED ? EACCES : 0;
    record_judge(s, (struct tt_judgement){TT_RULE_FOREIGN_SOCKET, verdict});
    record_submit(task, s);
}
