/* A task's environment: a few variables of ours, and what its policy passes or sets. */
#pragma once

#include "userspace/policy/policy.h"

/* Replaces this process's environment. */
int environment_enter(const struct policy *policy, const char *task_id, bool has_terminal);
