/* The cgroup controllers behind the limits on memory, CPU and processes, in v2 or in v1. */
#pragma once

#include "userspace/base/error.h"
#include "userspace/policy/policy.h"

/* The limits before this one are those that a controller holds. */
#define CONTROLLER_COUNT (LIMIT_PIDS + 1)

/* The sandbox's init is not counted against limits.pids. */
#define CONTROLLER_OWN_PIDS 1

/* Also the limit's key in a policy. */
const char *controller_name(enum limit_kind kind);

/* Says why each could not be applied beneath `root`, the cgroup of all tasks; or else nothing. */
void controllers_check(const char *root, struct error problems[CONTROLLER_COUNT]);

/* Limits the cgroup `task` in `root`. Its processes must still join its companion, if it has one.
 */
int controller_apply(const char *root, const char *task, enum limit_kind kind, uint64_t value,
                     struct error *err);
