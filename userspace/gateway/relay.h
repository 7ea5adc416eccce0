/* Carries out the TCP connections that the kernel allowed, recorded and redirected here. */
#pragma once

#include "userspace/gateway/gateway.h"

struct relay;

/* `descriptors` is how many the relay may have open. */
int relay_start(struct gateway *gateway, unsigned long descriptors, struct relay **out);

/* Once the task is over: call until it returns true, when all that the task wrote is delivered. */
bool relay_flush(struct relay *relay);

/* Gives up on the rest. */
void relay_abandon(struct relay *relay);
