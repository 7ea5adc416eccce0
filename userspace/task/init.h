/* The sandbox's first process, and what it says to its supervisor on a packet socket. */
#pragma once

#include "userspace/task/sandbox.h"

/*
 * First it sends this, with a descriptor for each bit of `fds` in order: the listeners, then the
 * terminal's master. Then it reads ints: 0 to start the command, or a signal to pass on. Last it
 * sends the command's wait status, as an int.
 */
struct init_report {
    int result;
    unsigned fds;
    struct error err;
};

#define INIT_FD_COUNT (LISTENER_COUNT + 1)

_Noreturn void init_main(const struct sandbox_spec *spec, int control_fd);
