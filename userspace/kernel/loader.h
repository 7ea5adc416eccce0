/* Loading, attaching and pinning the programs. */
#pragma once

#include "userspace/kernel/kernel.h"

/* Needs kernel->pins mounted and kernel->cgroup_fd open. Without BPF LSM it still succeeds. */
int loader_load(struct kernel *kernel, const char *cgroup_root, struct error *err);
