/* One relayed connection: the task's socket, the far end's, and the bytes between them. */
#pragma once

#include "userspace/gateway/gateway.h"

/* Start from {.gateway, .on_closed, .context}. */
struct bridges {
    struct gateway *gateway;
    /* Called for each bridge that goes. */
    void (*on_closed)(void *context);
    void *context;

    struct bridge *all;
    /* The task is gone: only what it wrote still matters. */
    bool flushing;
};

/* On success it owns `fd`. Either way, closing `fd` now resets the connection. */
int bridge_open(struct bridges *bridges, int fd, const struct tt_destination *destination);

/* Closes the bridges that have delivered all that the task wrote. Returns whether none is left. */
bool bridges_flush(struct bridges *bridges);

/* Closes the rest. A far end that did not get everything sees a reset. */
void bridges_abandon(struct bridges *bridges);
