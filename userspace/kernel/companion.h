/*
 * On a hybrid host, the v1 cgroups that hold a task's limits. Each is noted in an attribute of the
 * task's v2 cgroup, so whoever removes that finds them, whichever collector made them.
 */
#pragma once

/* Makes one beneath this process's own cgroup of that controller, and returns it open. */
int companion_make(int task_fd, const char *controller, const char *name);

/* -ENODATA where the task has none for this controller. */
int companion_open(int task_fd, const char *controller);

/* -EBUSY while one holds a process. */
int companions_remove(int task_fd);
