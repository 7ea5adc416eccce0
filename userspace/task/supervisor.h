/* Runs one task from beginning to end. It stays outside the task's cgroup and namespaces. */
#pragma once

#include <sys/types.h>

#include "userspace/policy/policy.h"
#include "userspace/task/detach.h"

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
    /* Ends in null. Without a word, the task waits for guests until it is ended. */
    char **argv;
    /* Resolved for these two folders. */
    const struct policy *policy;
    const char *workdir;
    const char *state_dir;
    enum engine_choice engine;
    /* 0 for the default. */
    uid_t uid;
    /* Null unless the caller leaves once the task runs. */
    struct detach *detach;
};

/*
 * Returns the command's wait status, once the task's whole history is in the journal. Then
 * *had_denials says whether that has a denial, or nobody could say.
 */
int supervisor_run(const struct task_order *order, bool *had_denials, struct error *err);
