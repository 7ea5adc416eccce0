/* What a sandbox will be made of. Whatever cannot be done is found here, before the task exists. */
#pragma once

#include <sys/types.h>

#include "userspace/policy/path.h"
#include "userspace/policy/policy.h"

/* A host path that the task must find at its own place. */
struct exposure {
    char *path;
    /* A detached, writable mount of it; -1 where reading is enough. */
    int writable_fd;
    /* For a unix socket, a detached, read-only mount of it; else -1. */
    int socket_fd;
};

/* A file that a rule is about: the rule's own path, or one match of its glob. */
struct target {
    const struct rule *rule;
    char *path;
};

struct plan {
    const struct policy *policy;
    const char *workdir;
    bool is_lsm;
    /* Landlock's ABI version, where that is the engine. */
    unsigned landlock;
    uid_t uid;
    gid_t gid;
    /* A detached mount of this executable. */
    int program_fd;
    /* From seccomp_compile(), which the supervisor calls as it registers the task. */
    struct buf filter;

    /* Both are sorted by path, so a folder comes before what it holds. */
    struct exposure *exposures;
    size_t exposure_count;
    struct target *targets;
    size_t target_count;

    /* Where a rule holds less than it says, for the task's coverage. */
    char **limits;
    size_t limit_count;
};

/* `policy` is resolved. `uid` is 0 where the caller has no wish. */
int plan_make(struct plan *plan, const struct policy *policy, const char *workdir, bool is_lsm,
              uid_t uid, struct error *err);
void plan_free(struct plan *plan);
#define PLAN_INIT        \
    {                    \
        .program_fd = -1 \
    }
