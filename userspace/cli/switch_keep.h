/* `kill --keep`: copies of a frozen task's files, which are safe to look at. */
#pragma once

#include "userspace/base/error.h"

/* Makes DIR/TASK, and DIR where it is missing. Returns how many entries it had to leave out. */
int keep_files(int cgroup_fd, const char *workdir, const char *dir, const char *task,
               struct error *err);
