/*
 * The exit of each watched system call. Under Landlock this is all that is seen of files. Under
 * the LSM hooks it adds the outcome of changes, and what was refused before a hook was reached.
 */
#pragma once

#include "bpf/lib/calls.h"
#include "bpf/lib/path.h"
#include "bpf/lib/refusals.h"
#include "bpf/lib/socket_calls.h"

#define ARGV_STEPS 4096
#define SETID_MODES (S_ISUID | S_ISGID)

/* The kernel's own code for a call that a signal cut short. */
#define ERESTARTSYS 512

/*
 * Landlock and mounts refuse a rename or link with the last two. The collector sorts those out. A
 * call that is cut short counts too, since the guard may have made it for a thread that was killed.
 */
TT_INLINE bool is_refusal(long ret, __u8 kind)
{
    return ret == -EACCES || ret == -EPERM || ret == -EROFS ||
           (ret == -ERESTARTSYS && kind != TT_EXEC) ||
           (kind == TT_CHANGE && (ret == -EXDEV || ret == -EBUSY));
}

/* Adds a string of the task's. One that cannot be read is marked as cut. */
TT_INLINE void add_words(struct scratch *s, int part, const char *words)
{
    long size = bpf_probe_read_user_str(record_end(s), TT_PATH_REPORTED, words);

    s->record.flags |= TT_WORDS;
    record_grew(s, part, size > 0 ? size - 1 : 0, size > 0 ? size - 1 : 1);
}

/* Adds what a descriptor and a path name together. Without a path it is the descriptor's file. */
TT_INLINE void add_name(struct scratch *s, int part, __u8 dir_place, __u8 path_place)
{
    const char *words = (const char *)call_arg(s, path_place);
    int dir = dir_place ? (int)call_arg(s, dir_place) : AT_FDCWD;
    char first = '\0';

    if (words && bpf_probe_read_user(&first, 1, words) < 0)
        first = '/';
    if (first != '/') {
        if (dir == AT_FDCWD)
            path_add_cwd(s, part);
        else
            path_add_file(s, part, file_of(dir));
        if (!first)
            return;
        *record_end(s) = '/';
        record_grew(s, part, 1, 1);
    }
    add_words(s, part, words);
}

__noinline int add_first_name(struct scratch *s, __u32 dir_place, __u32 path_place)
{
    if (s)
        add_name(s, 0, dir_place, path_place);
    return 0;
}

/* Adds one argument, or only counts it once there is no more room. */
static long argv_step(__u32 index, struct path_loop *loop)
{
    struct scratch *s = loop->s;
    const char *arg = NULL;

    bpf_probe_read_user(&arg, sizeof(arg), (const char **)s->args[0] + index);
    if (!arg)
        return 1;

    long size = bpf_probe_read_user_str(s->path, TT_PATH_JUDGED, arg);
    __u64 kept = size > 0 ? at_most(size, TT_ARGS_SHORT - s->record.size[2]) : 0;

    if (s->record.full_size[2] != s->record.size[2])
        kept = 0;
    bpf_probe_read_kernel(record_end(s), at_most(kept, TT_ARGS_SHORT), s->path);
    record_grew(s, 2, kept, size > 0 ? size : 1);
    return 0;
}

TT_INLINE __u64 note_size(const struct verdict_note *note)
{
    return at_most(note->record.size[0] + note->record.size[1], sizeof(note->parts));
}

/* Takes over what an LSM hook left for this call. A note without a kind says "already sent". */
__noinline int note_take(struct scratch *s)
{
    __u32 tid = bpf_get_current_pid_tgid();
    const struct verdict_note *note = bpf_map_lookup_elem(&notes, &tid);

    if (!s || !note)
        return false;

    bool is_ours = note->record.serial == s->record.serial;
    if (is_ours) {
        s->used = note_size(note);
        bpf_probe_read_kernel(&s->record, sizeof(s->record) + note_size(note), note);
    }
    bpf_map_delete_elem(&notes, &tid);
    return is_ours;
}

TT_INLINE void mark_set_id(struct scratch *s, const struct call *call)
{
    __u64 mode = call_arg(s, call->mode);

    /* In struct open_how the mode follows the flags. */
    if (call->is_indirect)
        bpf_probe_read_user(&mode, sizeof(mode), (const __u64 *)call_arg(s, call->extra) + 1);
    if (s->record.error == EPERM && (mode & SETID_MODES))
        s->record.flags |= TT_SETID;
}

/* Another thread can close the descriptor first. Then the task's words are all that is left. */
TT_INLINE bool describe_open(struct tt_task *task, struct scratch *s, const struct call *call,
                             long ret)
{
    __u64 flags = call->extra ? call_arg(s, call->extra) : O_WRONLY | O_CREAT;
    struct file *file = ret >= 0 ? file_of((int)ret) : NULL;

    if (call->is_indirect)
        bpf_probe_read_user(&flags, sizeof(flags), (const void *)flags);
    /* Such a descriptor only names a place. The task can change openat2's flags, but not a file's.
     */
    if ((file ? PEEK(file, file, f_flags) : flags) & O_PATH)
        return false;
    if (ret == -ERESTARTSYS && !(flags & (O_CREAT | O_TRUNC)))
        return false;
    if (!file) {
        s->record.detail = open_wants(flags);
        if (flags & (O_CREAT | __O_TMPFILE))
            mark_set_id(s, call);
        if ((flags & O_CREAT) && (flags & O_EXCL))
            s->record.flags |= TT_EXCLUSIVE;
        add_first_name(s, call->dir, call->path);
    } else if (path_judge_open(task, s, file, flags) == TT_DENIED &&
               (!task_binds_files(task) || bpf_send_signal(SIGKILL) < 0)) {
        /* An open that got past Landlock and the guard does not return to its program. */
        s->record.verdict = TT_WOULD_DENY;
    }
    return true;
}

TT_INLINE void describe_change(struct scratch *s, const struct call *call)
{
    s->record.detail = call->op;
    if (call->op == TT_OP_UNLINK && (call_arg(s, call->extra) & AT_REMOVEDIR))
        s->record.detail = TT_OP_RMDIR;
    mark_set_id(s, call);
    if (call->op == TT_OP_SYMLINK)
        add_words(s, 0, (const char *)call_arg(s, call->path));
    else
        add_first_name(s, call->dir, call->path);
    if (call->new_path)
        add_name(s, 1, call->new_dir, call->new_path);
}

/* Returns whether there is something to send. */
__noinline int describe_call(struct tt_task *task, struct scratch *s, struct call *call, long ret)
{
    struct path_loop loop = {.s = s};

    if (!task || !s || !call)
        return false;

    bool is_noted = task_uses_lsm(task) && note_take(s);
    if (!s->record.kind || (ret < 0 && !is_refusal(ret, call->kind)))
        return false;
    s->record.error = ret == -ERESTARTSYS ? EINTR : ret < 0 ? -ret : 0;
    if (call->kind == TT_OPEN)
        return describe_open(task, s, call, ret);
    if (call->kind == TT_CHANGE) {
        if (!is_noted)
            describe_change(s, call);
        return true;
    }
    if (!is_noted)
        add_first_name(s, call->dir, call->path);
    path_add_cwd(s, 1);
    s->args[0] = call_arg(s, call->extra);
    bpf_loop(ARGV_STEPS, argv_step, &loop, 0);
    return true;
}

/* Whether this outcome is another program's to record, or nobody's. */
TT_INLINE bool is_left_alone(const struct tt_task *task, __u8 kind, long ret)
{
    if (ret >= 0)
        return kind == TT_EXEC || (kind == TT_OPEN && task_uses_lsm(task));
    /* A hook's note must be taken whatever the outcome. */
    return !is_refusal(ret, kind) && !(kind == TT_CHANGE && task_uses_lsm(task));
}

SEC("tp_btf/sys_exit")
int BPF_PROG(on_call_exit, struct pt_regs *regs, long ret)
{
    __u8 refused = refused_call_of(regs, ret);

    if (refused) {
        observe_refused_call(refused, regs, ret);
        return 0;
    }

    const struct call *watched = call_of(regs);
    struct tt_task *task = watched ? task_current(watched->kind == TT_EXEC) : NULL;

    if (!task)
        return 0;

    struct call call = *watched;
    if (call.kind == TT_CONNECT) {
        observe_socket_call(task, &call, regs, ret);
        return 0;
    }

    struct scratch *s = is_left_alone(task, call.kind, ret) ? NULL : record_begin(task, call.kind);
    if (!s)
        return 0;
    call_read_args(s, regs);
    if (describe_call(task, s, &call, ret))
        record_submit(task, s);
    else
        record_release(s);
    return 0;
}
