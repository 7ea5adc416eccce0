/* For a task whose outputs nobody collects. The thin executable may call this. */
#pragma once

#include "userspace/task/supervisor.h"

/* A porter's `fetch` that says so where something is left in $TASKTRAIL_OUT. */
int transfer_report_left(struct porter *porter, struct watch *watch, struct error *err);

/* Returns the task's $TASKTRAIL_OUT, as an O_PATH descriptor. */
int transfer_open_outputs(const struct watch *watch);
