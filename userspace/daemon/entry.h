/* A command that `exec` starts in a task. */
#pragma once

#include <sys/socket.h>

#include "userspace/daemon/daemon.h"

/* Appends its `action`. -EAGAIN where the process's fork has not been read. */
int entry_record(struct task *task, const Ctl__Enter *request, const struct ucred *peer,
                 struct error *err);
