/* A supervisor's watch over its task's memory, processes and scratch space. */
#pragma once

#include "userspace/base/event.h"
#include "userspace/base/wire.h"
#include "userspace/kernel/controllers.h"
#include "userspace/task/sandbox.h"

struct limits {
    /* For limits_enter(): each v1 companion's `tasks` file or -1, and RLIMIT_NPROC or 0. */
    int entry_fds[CONTROLLER_COUNT];
    uint64_t user_processes;
    /* The cgroup with each controller's files, and the scratch space; -1 without that limit. */
    int memory_fd;
    int pids_fd;
    int scratch_fd;
    bool memory_is_v1;
    /* What the sandbox's own files take. */
    uint64_t own_disk_bytes;
    uint64_t peak_disk_bytes;
};
#define LIMITS_INIT                                                                 \
    {                                                                               \
        .entry_fds = {-1, -1, -1}, .memory_fd = -1, .pids_fd = -1, .scratch_fd = -1 \
    }

/*
 * For init, from which all else in the task descends. A thread that moves itself does not wait
 * for the kernel's lock on all forks, which can take milliseconds. `limits` may be null.
 */
int limits_enter(const struct limits *limits, struct error *err);

/* Puts a sandbox under its limits, before its command starts. The collector made the cgroups. */
int limits_open(struct limits *limits, const struct policy *policy, int cgroup_fd,
                const struct sandbox *sandbox, struct error *err);

/* Puts the limit's place and name before the words in `err`. Returns `code`. */
int limits_refuse(const struct policy *policy, enum limit_kind kind, int code, struct error *err);

/* How long the supervisor may sleep before limits_reached(); -1 is for ever. */
int limits_timeout(const struct limits *limits);

/* The limit that the task has run into, or LIMIT_KINDS. It still answers after the task's end. */
enum limit_kind limits_reached(struct limits *limits);

/* After the task's end: fills in what it used. */
void limits_describe(const struct limits *limits, Tt__Usage *usage);

void limits_close(struct limits *limits);
