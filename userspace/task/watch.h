/* The supervisor's loop: signals, the sandbox's end, the gateway and the collector. */
#pragma once

#include "userspace/task/door.h"
#include "userspace/task/sandbox.h"
#include "userspace/task/warden.h"

struct watch {
    struct sandbox sandbox;
    struct streams streams;
    struct warden warden;
    struct uplink uplink;
    struct door door;
    int signal_fd;
    /* The collector's notices in a row that it cannot write its journal. */
    unsigned notices;
    /* After watch_finish(): the history has a denial, or nobody could say. */
    bool had_denials;
};
#define WATCH_INIT                                                                               \
    {                                                                                            \
        .sandbox = SANDBOX_INIT, .streams = STREAMS_INIT, .warden = {.cgroup_fd = -1, .fd = -1}, \
        .uplink.fd = -1, .door = DOOR_INIT, .signal_fd = -1                                      \
    }

/* Returns the command's wait status, once the task and its gateway are gone. */
int watch_task(struct watch *watch, struct error *err);

/* Tells the collector how the task ended, and waits until that is on disk. */
int watch_finish(struct watch *watch, int status, bool setup_failed, struct error *err);

void watch_close(struct watch *watch);
