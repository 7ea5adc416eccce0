/* The system calls that no task may make. */
#pragma once

#include "userspace/base/error.h"

/* Binds the calling process, and sets no_new_privs. */
int seccomp_confine_task(struct error *err);
