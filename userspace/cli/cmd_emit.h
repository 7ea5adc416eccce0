/* What `emit` inside a task and `emit --task` from outside share. */
#pragma once

#include <stdbool.h>

/* Reads the command line; *task is null without --task. False means: exit with *exit_code. */
bool cmd_emit_options(int argc, char **argv, const char **task, int *exit_code);

/* Reports that there is no task to record into, and returns EXIT_USAGE. */
int cmd_emit_needs_task(void);
