/* Which task the current process belongs to. */
#pragma once

#include "bpf/lib/maps.h"

/*
 * Asks for the ancestor at the depth where tasks have their cgroups, so a cgroup made beneath a
 * task is part of it from its first instant, and any other process costs one hash look-up.
 */
TT_INLINE struct tt_member *member_current(void)
{
    __u32 zero = 0;
    struct tt_control *settings = bpf_map_lookup_elem(&control, &zero);

    for (int i = 0; settings && i < TT_MAX_LEVELS && settings->levels[i]; i++) {
        __u64 id = bpf_get_current_ancestor_cgroup_id((int)settings->levels[i]);
        struct tt_member *member = id ? bpf_map_lookup_elem(&members, &id) : NULL;

        if (member)
            return member;
    }
    return NULL;
}

TT_INLINE struct tt_task *task_of(const struct tt_member *member)
{
    __u32 slot = member->slot;

    return bpf_map_lookup_elem(&tasks, &slot);
}

/* Null outside every task, in a gateway, and until the first exec, which `is_exec` announces. */
static __noinline struct tt_task *task_current(bool is_exec)
{
    struct tt_member *member = member_current();
    struct tt_task *task = member && !member->is_gateway ? task_of(member) : NULL;

    if (!task || task->armed)
        return task;
    if (!is_exec)
        return NULL;
    task->armed = 1;
    return task;
}

TT_INLINE bool task_audits(const struct tt_task *task)
{
    return task->flags & TT_TASK_AUDIT;
}

TT_INLINE bool task_uses_lsm(const struct tt_task *task)
{
    return task->flags & TT_TASK_LSM;
}

TT_INLINE struct tt_task *lsm_task(bool is_exec)
{
    struct tt_task *task = task_current(is_exec);

    return task && task_uses_lsm(task) ? task : NULL;
}
