/* How `run` and `exec` say what happened: only the full executable can read the journal. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* With `process`, only of it and its descendants, whose events are all later than `since`. */
void summary_print(const char *state_dir, const char *task, const char *process, uint64_t since);

/* What summary_print_ending() returns once it has said that the task is an attached one. */
#define EXIT_CANNOT_ENTER 126

/*
 * Names the limit or kill that ended a task, and with `has_ended_it` its withheld outputs. Returns
 * the exit code that these call for, or 0.
 */
int summary_print_ending(const char *state_dir, const char *task, bool has_ended_it);

/* Its other half, in the full executable. */
int cmd_exec_ending(int argc, char **argv);
