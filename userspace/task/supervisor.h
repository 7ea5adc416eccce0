/* Runs one task from beginning to end. It stays outside the task's cgroup and namespaces. */
#pragma once

#include <sys/types.h>

#include "userspace/policy/policy.h"

enum engine_choice {
    ENGINE_AUTO,
    ENGINE_LSM,
    ENGINE_LANDLOCK,
};

struct task_order {
    const char *id;
    /* The caller did not choose the ID, and is told it. */
    bool announces;
    const char *user;
    const char *agent;
    /* KEY=VALUE each. */
    char **labels;
    size_t label_count;
    /* Ends in null. */
    char **argv;
    /* Resolved for these two folders. */
    const struct policy *policy;
    const char *workdir;
    const char *state_dir;
    enum engine_choice engine;
    /* 0 for the default. */
    uid_t uid;
};

/* Returns the command's wait status, once the task's whole history is in the journal. */
int supervisor_run(const struct task_order *order, struct error *err);
