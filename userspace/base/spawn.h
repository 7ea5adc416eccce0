/* Starting a process inside a cgroup, so that it never runs outside it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/*
 * Like fork(), with CLONE_NEW flags, but returns a negative errno. `cgroup_fd` may be -1. The C
 * library is not told, so where the caller has threads the child may only make system calls.
 */
pid_t spawn_into(int cgroup_fd, uint64_t namespaces);

/* Returns the wait status, or a negative errno. */
int spawn_wait(pid_t pid);
