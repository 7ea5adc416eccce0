/* The system calls that no task may make. */
#pragma once

#include <stdbool.h>

#include "userspace/base/buf.h"
#include "userspace/base/error.h"

/* Fills an empty buffer. It takes most of a millisecond, which a start can spend while it waits. */
int seccomp_compile(bool host_network, struct buf *program, struct error *err);

/* Binds the calling process, which has set no_new_privs. An empty program is an error. */
int seccomp_confine_task(const struct buf *program, struct error *err);
