/* Processes that an attached cgroup already holds, and those that are moved in or out. */
#pragma once

#include "bpf/lib/resident.h"

TT_INLINE struct cgroup *hierarchy_of(struct cgroup *cgroup)
{
    struct cgroup *root = NULL;

    bpf_probe_read_kernel(&root, sizeof(struct cgroup *),
                          (char *)cgroup + bpf_core_field_offset(struct cgroup, ancestors));
    return root;
}

/* `thread` is the first of its process. If it has ended, it stays behind in the old cgroup. */
SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_move, struct cgroup *target, const char *path, struct task_struct *thread)
{
    struct cgroup *cgroup = NULL;

    if (!any_is_attached())
        return 0;
    /* The copy makes its address a number. */
    bpf_probe_read_kernel(&cgroup, sizeof(struct cgroup *), &target);
    if (hierarchy_of(cgroup) != hierarchy_of(BPF_CORE_READ(thread, cgroups, dfl_cgrp)))
        return 0;

    struct tt_task *to = resident_home_at(cgroup);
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
