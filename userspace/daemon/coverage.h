/* What each engine enforces, only observes, and cannot see. */
#pragma once

#include <stdbool.h>

#include "userspace/base/event.h"

/* `limits` are the task's own, and are borrowed. */
int coverage_describe(bool is_lsm, bool audit, char **limits, size_t limit_count,
                      Tt__Coverage *coverage);
void coverage_free(Tt__Coverage *coverage);
