/*
 * What holds a task still: a freeze, the ring's pause, or a kill. Each is an attribute of the
 * task's cgroup, so it outlives any process, and letting go of one leaves the others on.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BRAKE_WORDS_SIZE 512

/* Returns whether that changed anything. `gateway_fd` may be negative. */
int brake_set_frozen(int cgroup_fd, int gateway_fd, bool is_frozen);
bool brake_is_frozen(int cgroup_fd);

void brake_set_paused(int cgroup_fd, bool is_paused);

/* Stops the task for good, so that it can be killed at leisure. `words` say by whom. */
int brake_condemn(int cgroup_fd, int gateway_fd, const char *words);
/* Once the task is dead and its gateway silenced. */
void brake_release_gateway(int cgroup_fd, int gateway_fd);
/* `words` may be null. */
bool brake_is_condemned(int cgroup_fd, char words[BRAKE_WORDS_SIZE]);

/* A clock that stands still during a freeze. */
uint64_t brake_clock_ms(int cgroup_fd);
