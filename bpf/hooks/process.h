/* Fork, exec and exit, for both engines. */
#pragma once

#include "bpf/lib/resident.h"

/* Processes whose exit has been sent: two threads can each find that they are the last. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, struct tt_parent);
    __type(value, __u8);
} ended SEC(".maps");

struct long_exec {
    struct verdict_note start;
    char args[TT_ARGS_REPORTED];
};

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
    struct tt_task *task = child->pid == child->tgid ? task_current(false) : NULL;
    struct scratch *s = task ? record_begin_for(task, child, TT_FORK) : NULL;

    if (s) {
        struct tt_parent key = process_key(parent);

        record_set_part(s, key);
        record_submit(task, s);
    }
    if (child->pid == child->tgid && any_is_attached())
        resident_forked(parent, child);
    return 0;
}

/* Long arguments go straight into the ring, so that scratch space can stay small. */
TT_INLINE void exec_submit_long(struct tt_task *task, struct scratch *s, const void *args,
                                __u64 full_size)
{
    struct long_exec *out =
        ring_admits(task, true) ? bpf_ringbuf_reserve(&records, sizeof(*out), 0) : NULL;

    if (out) {
        __u64 used = at_most(s->used, sizeof(out->start.parts));
        __u64 size = at_most(full_size, TT_ARGS_REPORTED);

        if (bpf_probe_read_user(out->start.parts + used, size, args) < 0)
            size = 0;
        record_grew(s, 2, size, full_size);
        bpf_probe_read_kernel(out, sizeof(s->record) + used, &s->record);
        bpf_ringbuf_submit(out, 0);
    }
    ring_account(task, sizeof(*out), out != NULL);
    record_release(s);
}

/* The new program has not run yet and has one thread, so its arguments cannot have changed. */
TT_INLINE void exec_submit(struct tt_task *task, struct scratch *s, struct mm_struct *mm)
{
    const void *args = (const void *)mm->arg_start;
    __u64 full_size = mm->arg_end - mm->arg_start;

    if (full_size > TT_ARGS_SHORT) {
        exec_submit_long(task, s, args, full_size);
        return;
    }

    __u64 size = at_most(full_size, TT_ARGS_SHORT);
    if (bpf_probe_read_user(record_end(s), size, args) < 0)
        size = 0;
    record_grew(s, 2, size, full_size);
    record_submit(task, s);
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *thread, int old_pid, struct linux_binprm *program)
{
    struct tt_task *task = task_current(true);
    struct scratch *s = task ? record_begin(task, TT_EXEC) : NULL;

    if (!s) {
        /* A program that can be neither judged nor recorded does not run. */
        if (task && task_binds_files(task))
            bpf_send_signal(SIGKILL);
        return 0;
    }
    path_add_file(s, 0, program->file);
    /*
     * Landlock lets through a memory file, the dynamic loader, and a later match of a glob. The
     * signal arrives before the program's first instruction.
     */
    if (path_judge(task, s, TT_MAY_EXEC) == TT_DENIED &&
        (!task_binds_files(task) || bpf_send_signal(SIGKILL) < 0))
        s->record.verdict = TT_WOULD_DENY;
    path_add_cwd(s, 1);
    exec_submit(task, s, thread->mm);
    return 0;
}

TT_INLINE void exit_add_thread(struct tt_exit *exit, struct task_struct *thread)
{
    exit->cpu_ns += thread->se.sum_exec_runtime;
    if (bpf_core_field_exists(thread->ioac.rchar)) {
        exit->read_bytes += thread->ioac.rchar;
        exit->written_bytes += thread->ioac.wchar;
    }
}

TT_INLINE struct tt_exit exit_of(struct task_struct *thread)
{
    struct signal_struct *group = thread->signal;
    struct tt_exit exit = {
        .cpu_ns = group->sum_sched_runtime,
        .max_rss_pages = group->maxrss,
        .status = group->flags & SIGNAL_GROUP_EXIT ? group->group_exit_code : thread->exit_code,
    };

    if (bpf_core_field_exists(thread->ioac.rchar)) {
        exit.read_bytes = group->ioac.rchar;
        exit.written_bytes = group->ioac.wchar;
    }
    exit_add_thread(&exit, thread);
    if (thread->pid != thread->tgid)
        exit_add_thread(&exit, thread->group_leader);
    return exit;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit, struct task_struct *thread)
{
    if (thread->signal->live.counter != 0)
        return 0;

    struct tt_task *task = task_current(false);
    __u8 unused = 0;

    if (any_is_attached())
        resident_remove(thread->tgid);
    /* The sandbox's init is ours, not the task's. */
    if (!task || (!task_is_attached(task) && process_ns_pid(thread->group_leader) == 1))
        return 0;

    struct tt_parent key = process_key(thread);
    if (map_update(&ended, &key, &unused, BPF_NOEXIST) == -EEXIST)
        return 0;

    struct scratch *s = record_begin(task, TT_EXIT);
    if (s) {
        struct tt_exit exit = exit_of(thread);

        record_set_part(s, exit);
        record_submit(task, s);
    }
    return 0;
}

/*
 * Never attached: the loader runs it to learn a cgroup's depth, which a cgroup namespace hides
 * from user space.
 */
SEC("raw_tp")
int cgroup_depth(void *ctx)
{
    int level = 0;

    while (level < 64 && bpf_get_current_ancestor_cgroup_id(level + 1))
        level++;
    return level;
}
