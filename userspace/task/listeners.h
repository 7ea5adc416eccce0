/* The task's network: a loopback, and the sockets on it that its gateway will serve. */
#pragma once

#include <stdbool.h>

#include "userspace/base/error.h"

enum listener {
    LISTENER_EMIT,
    LISTENER_OTLP,
    /* This and the relay's are -1 in the host's network. */
    LISTENER_BROKER,
    LISTENER_DNS_UDP4,
    LISTENER_DNS_TCP4,
    LISTENER_RELAY4,
    /* These are -1 on a host without IPv6. */
    LISTENER_DNS_UDP6,
    LISTENER_DNS_TCP6,
    LISTENER_RELAY6,
    LISTENER_COUNT,
};

/* Inside the task's namespaces and file tree, as root. The host's network gets no relay. */
int listeners_open(bool host_network, int fds[LISTENER_COUNT], struct error *err);
