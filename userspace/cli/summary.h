/* How `run` and `exec` say what was blocked: only the full executable can read the journal. */
#pragma once

#include <stdint.h>

/* With `process`, only of it and its descendants, whose events are all later than `since`. */
void summary_print(const char *state_dir, const char *task, const char *process, uint64_t since);
