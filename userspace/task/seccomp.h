/* The system calls that no task may make. */
#pragma once

#include <stdbool.h>

#include "userspace/base/error.h"

/* Binds the calling process, and sets no_new_privs. */
int seccomp_confine_task(bool host_network, struct error *err);
