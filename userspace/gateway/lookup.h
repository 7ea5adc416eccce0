/* One query's way: judged, perhaps asked upstream, recorded, and only then answered. */
#pragma once

#include "userspace/gateway/upstream.h"

/* Each may hold a socket. It also bounds what has left the host but is not on disk yet. */
#define LOOKUP_MAX_ACTIVE 256

struct lookups {
    struct gateway *gateway;
    struct upstreams upstreams;
    struct lookup *active;
    size_t count;
    /* The last look-up could not be recorded, so none goes upstream until one has been. */
    bool unrecorded;
    bool ended;
};

/* `reply` is null where the query gets none. */
typedef void lookup_done_fn(void *context, const void *reply, size_t size);

int lookups_init(struct lookups *lookups, struct gateway *gateway, struct error *err);

/* Calls `done` once, possibly before it returns, unless the task ends first. */
void lookup_start(struct lookups *lookups, const void *message, size_t size, bool by_tcp,
                  lookup_done_fn *done, void *context);

/* The task is over. Look-ups under way, and any started later, are recorded without an answer. */
void lookups_end(struct lookups *lookups);
