/* Connecting out, from the host's network namespace. */
#pragma once

#include "userspace/gateway/gateway.h"

/* Returns a non-blocking socket of this type whose connect has begun. */
int dial_socket(const struct tt_destination *destination, int type);

/* Gets a connected socket or a negative errno, and the last address tried. The dial is gone. */
typedef void dial_done_fn(void *context, int fd, const struct tt_address *address);

/*
 * Connects by TCP to the destination, or else to another address of its name: the task's own
 * connect has succeeded already, so it will not try them itself. `done` is always called later.
 */
struct dial *dial_start(struct gateway *gateway, const struct tt_destination *destination,
                        dial_done_fn *done, void *context);

/* Takes null. */
void dial_cancel(struct dial *dial);
