/* Running one task to its end, for `run` and the commands built on it. */
#pragma once

#include "userspace/cli/order.h"

struct run {
    /* task.workdir is as it was given, or null. */
    struct order order;
    bool had_denials;
    struct detach detach;
    char workdir[PATH_MAX];
};

/* Resolves the policy, which is as it was loaded. Returns the command's wait status. */
int run_task(struct run *run, struct policy *policy, struct error *err);
