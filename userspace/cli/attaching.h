/* Making a task of someone else's cgroup, for `attach` and `oci-hook`. */
#pragma once

#include "userspace/cli/running.h"

struct attach_order {
    /* It stays the first member. */
    struct run run;
    /* Of cgroup v2, as a folder of the host or else as /proc/PID/cgroup gives it. */
    const char *cgroup;
    /* The process whose network and files are the task's; 0 for the cgroup's first. */
    pid_t pid;
    /* Where its / will be, in its present file tree; null where it is there already. */
    const char *root;
    /* In the task's own tree; each may be null. */
    const char *workdir;
    const char *home;
    /* The caller sets `start.isolation`, and may set `start.image` and `attachment`. */
    struct attached attached;
    /* Null, or called in the supervisor's process. It returns `attached.trace_fd`. */
    int (*open_trace)(struct attach_order *order, struct error *err);
    /* The rest is attach_task()'s. */
    struct policy *policy;
    char folder[PATH_MAX];
};

/* Returns the exit code: in the caller's process once the cgroup is a task. */
int attach_task(struct attach_order *order);
