/* What the files that read gVisor's trace share. */
#pragma once

#include <uthash.h>

#include "collectors/sandbox/gvisor.h"
#include "gvisor.pb-c.h"

/* A process by its PID, or a call under way by its thread. */
struct gvisor_entry {
    uint32_t key;
    uint32_t threads;
    uint64_t start;
    UT_hash_handle hh;
};

/* One message on its way to being events. */
struct point {
    struct gvisor *gvisor;
    const Gv__Actor *actor;
    struct gvisor_entry *process;
    /* Its thread had begun a call of which nothing has been told yet. */
    bool is_awaited;
    /* Its path is that of the file which the sentry reached. */
    bool is_resolved;
    Tt__Event event;
};

void point_deliver(struct point *point, Tt__Event__KindCase kind, void *body);

/* Each takes the message of its type, and returns whether that made sense. */
bool point_start(struct point *point, const void *message);
bool point_exec(struct point *point, const void *message);
bool point_exec_call(struct point *point, const void *message);
bool point_open(struct point *point, const void *message);
bool point_connect(struct point *point, const void *message);
bool point_bind(struct point *point, const void *message);

void point_listen(struct point *point, int fd);
