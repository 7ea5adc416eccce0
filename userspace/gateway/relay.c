#include "userspace/gateway/relay.h"

#include <sys/param.h>
#include <sys/socket.h>

#include "userspace/gateway/bridge.h"
#include "userspace/gateway/listener.h"
#include "userspace/gateway/peer.h"

/* Each holds one of the host's ports and two sockets' buffers, which other tasks need too. */
#define MAX_CONNECTIONS 4096UL

struct relay {
    struct listener listener;
    struct bridges bridges;
};

static bool on_accept(void *context, int fd)
{
    struct relay *relay = context;
    struct tt_client client;

    /* A connection straight to the relay's port was never judged, and has no destination. */
    if (peer_of_connection(fd, &client) < 0)
        return false;
    return bridge_open(&relay->bridges, fd, &client) == 0;
}

static void on_closed(void *context)
{
    struct relay *relay = context;

    listener_release(&relay->listener);
}

int relay_start(struct gateway *gateway, unsigned long descriptors, struct relay **out)
{
    struct relay *relay = malloc(sizeof(*relay));

    if (!relay)
        return -ENOMEM;
    *relay = (struct relay){
        .listener = {.limit = MIN(descriptors / 2, MAX_CONNECTIONS),
                     .on_accept = on_accept,
                     .context = relay},
        .bridges = {.gateway = gateway, .on_closed = on_closed, .context = relay},
    };
    *out = relay;

    int r = bridges_start(&relay->bridges);
    if (r < 0)
        return r;
    return listener_start(&relay->listener, gateway->base, gateway->setup->relay,
                          gateway->setup->n_relay);
}

bool relay_flush(struct relay *relay, bool give_up)
{
    bool none_queued = listener_accept_queued(&relay->listener);

    return bridges_flush(&relay->bridges, give_up) && (none_queued || give_up);
}
