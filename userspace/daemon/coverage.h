/* What each engine enforces, only observes, and cannot see. */
#pragma once

#include <stdbool.h>

#include "userspace/base/event.h"
#include "userspace/policy/policy.h"

/*
 * `landlock` is that engine's ABI version, where it is used. `limits` are the task's own,
 * and are borrowed.
 */
int coverage_describe(bool is_lsm, unsigned landlock, const struct policy *policy, char **limits,
                      size_t limit_count, Tt__Coverage *coverage);
void coverage_free(Tt__Coverage *coverage);
