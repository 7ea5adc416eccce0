#include "userspace/gateway/resolver.h"

#include <event2/buffer.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <utlist.h>

#include "userspace/gateway/frame.h"
#include "userspace/gateway/listener.h"
#include "userspace/gateway/lookup.h"

enum {
    /* Clients use TCP only for large answers, and briefly. */
    MAX_CLIENTS = RESOLVER_DESCRIPTORS - LOOKUP_MAX_ACTIVE,
    IDLE_MS = 10000,
    /* With the next, bounds the replies held for a client that does not read. */
    MAX_PIPELINED = 16,
    MAX_UNSENT = 65536,
    DATAGRAMS_PER_TURN = 64,
    /* More than a socket's buffer holds. */
    DATAGRAMS_AT_END = 1024,
};

struct client {
    struct resolver *resolver;
    /* Null once the connection has failed. The client lasts until its look-ups are done. */
    struct bufferevent *stream;
    size_t lookups;
    bool input_over;
    struct client *prev, *next;
};

struct sender {
    struct resolver *resolver;
    int fd;
    struct sockaddr_storage address;
    socklen_t address_size;
};

struct resolver {
    struct lookups lookups;
    struct event *sockets[LISTENER_MAX_SOCKETS];
    size_t socket_count;
    struct listener listener;
    struct client *clients;
    /* Takes up whatever waited for a look-up to end. */
    struct event *wake;
};

static bool has_room(const struct resolver *resolver)
{
    return resolver->lookups.count < LOOKUP_MAX_ACTIVE;
}

static void wake(struct resolver *resolver)
{
    event_active(resolver->wake, 0, 0);
}

static void on_udp_done(void *context, const void *reply, size_t size)
{
    AUTO_FREE struct sender *sender = context;

    if (reply)
        sendto(sender->fd, reply, size, 0, (struct sockaddr *)&sender->address,
               sender->address_size);
    wake(sender->resolver);
}

static bool take_datagram(struct resolver *resolver, int fd)
{
    static uint8_t message[DNS_MAX_MESSAGE];
    AUTO_FREE struct sender *sender = malloc(sizeof(*sender));

    if (!sender)
        return false;
    *sender =
        (struct sender){.resolver = resolver, .fd = fd, .address_size = sizeof(sender->address)};

    ssize_t size = recvfrom(fd, message, sizeof(message), 0, (struct sockaddr *)&sender->address,
                            &sender->address_size);
    if (size < 0)
        return false;
    lookup_start(&resolver->lookups, message, size, false, on_udp_done, TAKE(sender));
    return true;
}

static void watch_sockets(struct resolver *resolver)
{
    for (size_t i = 0; i < resolver->socket_count; i++) {
        if (has_room(resolver) && !resolver->lookups.ended)
            event_add(resolver->sockets[i], NULL);
        else
            event_del(resolver->sockets[i]);
    }
}

static void on_datagrams(int fd, short what, void *context)
{
    struct resolver *resolver = context;

    (void)what;
    for (int i = 0; i < DATAGRAMS_PER_TURN && has_room(resolver); i++) {
        if (!take_datagram(resolver, fd))
            break;
    }
    watch_sockets(resolver);
}

static void on_tcp_done(void *context, const void *reply, size_t size)
{
    struct client *client = context;

    if (reply && client->stream)
        frame_write(client->stream, reply, size);
    client->lookups--;
    wake(client->resolver);
}

static size_t unsent_size(const struct client *client)
{
    return evbuffer_get_length(bufferevent_get_output(client->stream));
}

/* Returns whether a whole query still waits. */
static bool take_queries(struct client *client)
{
    const void *message;
    size_t size;

    while ((message = frame_peek(client->stream, &size))) {
        if (!has_room(client->resolver) || client->lookups >= MAX_PIPELINED ||
            unsent_size(client) > MAX_UNSENT)
            return true;
        client->lookups++;
        lookup_start(&client->resolver->lookups, message, size, true, on_tcp_done, client);
        evbuffer_drain(bufferevent_get_input(client->stream), FRAME_HEADER_SIZE + size);
    }
    return false;
}

static void serve(struct client *client)
{
    if (client->stream) {
        bool waiting = take_queries(client);

        if (waiting)
            bufferevent_disable(client->stream, EV_READ);
        else if (!client->input_over && !(bufferevent_get_enabled(client->stream) & EV_READ))
            bufferevent_enable(client->stream, EV_READ);
        if (waiting || !client->input_over || client->lookups || unsent_size(client))
            return;
        bufferevent_free(TAKE(client->stream));
    }
    if (client->lookups)
        return;
    DL_DELETE(client->resolver->clients, client);
    listener_release(&client->resolver->listener);
    free(client);
}

static void on_client_progress(struct bufferevent *stream, void *client)
{
    (void)stream;
    serve(client);
}

/* A client that has stopped sending, or is idle, still gets the replies that it is owed. */
static void on_client_closed(struct bufferevent *stream, short what, void *context)
{
    struct client *client = context;

    (void)stream;
    client->input_over = true;
    if (what & BEV_EVENT_WRITING)
        bufferevent_free(TAKE(client->stream));
    serve(client);
}

static bool on_accept(void *context, int fd)
{
    const struct timeval idle = gateway_interval(IDLE_MS);
    struct resolver *resolver = context;
    AUTO_FREE struct client *client = calloc(1, sizeof(*client));

    if (!client)
        return false;
    client->resolver = resolver;
    client->stream =
        bufferevent_socket_new(resolver->lookups.gateway->base, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!client->stream)
        return false;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    bufferevent_setcb(client->stream, on_client_progress, on_client_progress, on_client_closed,
                      client);
    bufferevent_set_timeouts(client->stream, &idle, &idle);
    DL_APPEND(resolver->clients, client);
    serve(TAKE(client));
    return true;
}

static void on_wake(int fd, short what, void *context)
{
    struct resolver *resolver = context;

    (void)fd, (void)what;
    for (struct client *client = resolver->clients, *next; client; client = next) {
        next = client->next;
        serve(client);
    }
    watch_sockets(resolver);
}

static int open_sockets(struct resolver *resolver, const struct gateway *gateway)
{
    const Ctl__GatewaySetup *setup = gateway->setup;

    if (setup->n_dns_udp > LISTENER_MAX_SOCKETS)
        return -E2BIG;
    resolver->wake = event_new(gateway->base, -1, 0, on_wake, resolver);
    if (!resolver->wake)
        return -ENOMEM;
    for (size_t i = 0; i < setup->n_dns_udp; i++) {
        struct event *socket = event_new(gateway->base, setup->dns_udp[i], EV_READ | EV_PERSIST,
                                         on_datagrams, resolver);

        if (!socket)
            return -ENOMEM;
        resolver->sockets[resolver->socket_count++] = socket;
        if (event_add(socket, NULL) < 0)
            return -EBADF;
    }
    resolver->listener =
        (struct listener){.limit = MAX_CLIENTS, .on_accept = on_accept, .context = resolver};
    return listener_start(&resolver->listener, gateway->base, setup->dns_tcp, setup->n_dns_tcp);
}

int resolver_start(struct gateway *gateway, struct resolver **out, struct error *err)
{
    struct resolver *resolver = calloc(1, sizeof(*resolver));

    if (!resolver)
        return error_set(err, ENOMEM, "out of memory");
    *out = resolver;

    int r = lookups_init(&resolver->lookups, gateway, err);
    if (r < 0)
        return r;
    r = open_sockets(resolver, gateway);
    return r < 0 ? error_sys(err, r, "cannot listen for DNS") : 0;
}

void resolver_end(struct resolver *resolver)
{
    lookups_end(&resolver->lookups);
    /* A task that asks for a forbidden name and exits at once has still tried. */
    for (size_t i = 0; i < resolver->socket_count; i++) {
        for (int taken = 0; taken < DATAGRAMS_AT_END; taken++) {
            if (!take_datagram(resolver, event_get_fd(resolver->sockets[i])))
                break;
        }
    }
    watch_sockets(resolver);
}
