/*
 * On a hybrid host, the v1 cgroups that hold a task's limits. Each is noted in an attribute of the
 * task's v2 cgroup, so whoever removes that finds them, whichever collector made them.
 */
#pragma once

#include <sys/types.h>

/* Makes one in the open cgroup `parent_fd`, whose path is `parent`, and returns it open. */
int companion_make(int task_fd, const char *controller, int parent_fd, const char *parent,
                   const char *name);

/* -ENODATA where the task has none for this controller. `maker` has the hierarchy mounted. */
int companion_open(int task_fd, const char *controller, pid_t maker);

/* -EBUSY while one holds a process. */
int companions_remove(int task_fd);
