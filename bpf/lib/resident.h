/* The processes of attached tasks, which can come and go by other ways than fork and exit. */
#pragma once

#include "bpf/lib/path.h"

TT_INLINE struct tt_parent process_key(struct task_struct *thread)
{
    return (struct tt_parent){.start = thread->group_leader->start_time, .pid = thread->tgid};
}

/* The attached task that a cgroup belongs to, if its processes are recorded. */
static __noinline struct tt_task *resident_home_at(struct cgroup *cgroup)
{
    struct tt_member *member = member_of(cgroup);
    struct tt_task *task = member && member->role == TT_MEMBER_ATTACHED ? task_of(member) : NULL;

    return task && !(task->flags & TT_TASK_OPAQUE) ? task : NULL;
}

TT_INLINE struct tt_task *resident_home(struct task_struct *thread)
{
    return resident_home_at(BPF_CORE_READ(thread, cgroups, dfl_cgrp));
}

TT_INLINE struct tt_resident *resident_of(const struct tt_task *task, __u32 pid)
{
    struct tt_resident *resident = bpf_map_lookup_elem(&residents, &pid);

    return resident && resident->serial == task->serial ? resident : NULL;
}

/*
 * Adds a process, which inherits the namespace of `parent` unless that is null or a runtime. One
 * that does not fit is recorded and denied every file, but could leave unseen.
 */
TT_INLINE void resident_add(struct tt_task *task, struct task_struct *thread,
                            const struct tt_resident *parent, bool is_runtime)
{
    struct tt_resident resident = {.serial = task->serial, .is_runtime = is_runtime};
    __u32 pid = thread->tgid;

    if (parent && !parent->is_runtime) {
        resident.namespace = parent->namespace;
        resident.namespace_id = parent->namespace_id;
    } else {
        resident_set_namespace(&resident, namespace_of(thread));
    }
    if (map_update(&residents, &pid, &resident, BPF_ANY) < 0)
        record_count_loss(task);
}

/* Forgets a process, and returns the task that it was in. */
TT_INLINE struct tt_task *resident_remove(__u32 pid)
{
    const struct tt_resident *resident = bpf_map_lookup_elem(&residents, &pid);
    struct tt_task *task = resident ? task_by_serial(resident->serial) : NULL;

    if (resident)
        bpf_map_delete_elem(&residents, &pid);
    return task;
}

/* Neither a parent outside the task nor a runtime's program is the task's to record. */
static __noinline void resident_enter(struct tt_task *task, struct task_struct *thread, __u8 entry)
{
    const struct tt_member *mover = member_current();

    if ((task->flags & TT_TASK_CONTAINER) && !(mover && mover->slot == task->serial % TT_MAX_TASKS))
        entry = TT_ENTRY_RUNTIME;
    resident_add(task, thread, NULL, entry == TT_ENTRY_RUNTIME);

    struct scratch *s = record_begin_for(task, thread, TT_ENTER);
    struct tt_parent parent = {0};

    if (!s)
        return;
    if (resident_of(task, thread->real_parent->tgid))
        parent = process_key(thread->real_parent);
    s->record.detail = entry;
    record_set_part(s, parent);
    if (entry != TT_ENTRY_RUNTIME)
        path_add_file(s, 1, BPF_CORE_READ(thread, mm, exe_file));
    record_submit(task, s);
}

static __noinline void resident_leave(struct tt_task *task, struct task_struct *thread)
{
    struct scratch *s = record_begin_for(task, thread, TT_LEAVE);

    if (s)
        record_submit(task, s);
}

/* After a fork, which can put the child into any cgroup. */
TT_INLINE void resident_forked(struct task_struct *parent, struct task_struct *child)
{
    struct tt_task *from = resident_home(parent), *to = resident_home(child);

    if (from && to && from->serial == to->serial) {
        const struct tt_resident *elder = resident_of(from, parent->tgid);

        /* What a runtime starts before the container's own program is a hook, and arms nothing. */
        resident_add(to, child, elder, elder && elder->is_runtime && to->armed);
        return;
    }
    if (from && from->armed)
        resident_leave(from, child);
    if (to)
        resident_enter(to, child, TT_ENTRY_MOVED);
}
