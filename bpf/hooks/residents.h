/* Processes that an attached cgroup already holds, and those that are moved in or out. */
#pragma once

#include "bpf/lib/resident.h"

SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_move, struct cgroup *cgroup, const char *path, struct task_struct *thread)
{
    if (!any_is_attached())
        return 0;

    struct tt_task *to = resident_home(thread);
    if (to && resident_of(to, thread->tgid))
        return 0;

    struct tt_task *from = resident_remove(thread->tgid);
    if (from)
        resident_leave(from, thread);
    if (to)
        resident_enter(to, thread, TT_ENTRY_MOVED);
    return 0;
}

/* The collector runs this by reading its pin. */
SEC("iter/task")
int census(struct bpf_iter__task *ctx)
{
    struct task_struct *thread = ctx->task;
    struct tt_task *task = thread && BPF_CORE_READ(thread, mm) ? resident_home(thread) : NULL;

    if (task && !(task->flags & TT_TASK_CONTAINER) && !resident_of(task, thread->tgid))
        resident_enter(task, thread, TT_ENTRY_FOUND);
    return 0;
}
