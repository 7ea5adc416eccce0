#include "userspace/gateway/upstream.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "userspace/base/address.h"
#include "userspace/gateway/dial.h"
#include "userspace/gateway/frame.h"

enum {
    DNS_PORT = 53,
    /* Two attempts fit within the 5 s that glibc waits. */
    ATTEMPT_MS = 2000,
    /* The second round goes without EDNS, which some servers and firewalls cannot take. */
    ROUNDS = 2,
};

struct upstream_call {
    struct upstreams *upstreams;
    const struct dns_query *query;
    struct dns_answer *answer;
    void (*done)(void *context);
    void *context;
    struct event *timer;
    size_t first_server;
    size_t attempts;

    /* The current attempt. Each has a socket, and so a random source port, of its own. */
    size_t server;
    uint16_t id;
    struct buf message;
    int fd;
    struct event *datagrams;
    struct bufferevent *stream;
};

int upstreams_init(struct upstreams *upstreams, const struct gateway *gateway, struct error *err)
{
    size_t count = gateway->setup->n_dns_upstreams;
    AUTO_FREE struct tt_destination *servers = calloc(count + 1, sizeof(*servers));

    if (!servers)
        return error_set(err, ENOMEM, "out of memory");
    for (size_t i = 0; i < count; i++) {
        const char *text = gateway->setup->dns_upstreams[i];

        if (address_parse_endpoint(text, DNS_PORT, &servers[i]) < 0)
            return error_set(err, EINVAL, "the DNS upstream %s is not ADDRESS:PORT", text);
    }
    *upstreams =
        (struct upstreams){.base = gateway->base, .servers = TAKE(servers), .count = count};
    return 0;
}

static void hang_up(struct upstream_call *call)
{
    gateway_drop(&call->datagrams);
    if (call->stream)
        bufferevent_free(TAKE(call->stream));
    cleanup_close(&call->fd);
}

void upstream_cancel(struct upstream_call *call)
{
    hang_up(call);
    gateway_drop(&call->timer);
    buf_free(&call->message);
    free(call);
}

static void finish(struct upstream_call *call)
{
    void (*done)(void *) = call->done;
    void *context = call->context;

    upstream_cancel(call);
    done(context);
}

static void succeed(struct upstream_call *call)
{
    call->upstreams->preferred = call->server;
    finish(call);
}

static void try_next(struct upstream_call *call);

static void on_stream_data(struct bufferevent *stream, void *context)
{
    struct upstream_call *call = context;
    size_t size;
    const void *message = frame_peek(stream, &size);

    if (!message)
        return;
    if (dns_answer_parse(call->query, call->id, message, size, call->answer) == DNS_ANSWERED)
        succeed(call);
    else
        try_next(call);
}

static void on_stream_closed(struct bufferevent *stream, short what, void *call)
{
    (void)stream, (void)what;
    try_next(call);
}

static bool ask_by_tcp(struct upstream_call *call)
{
    hang_up(call);

    AUTO_CLOSE int fd = dial_socket(&call->upstreams->servers[call->server], SOCK_STREAM);
    if (fd < 0)
        return false;
    call->stream = bufferevent_socket_new(call->upstreams->base, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!call->stream)
        return false;
    TAKE_FD(fd);
    bufferevent_setcb(call->stream, on_stream_data, NULL, on_stream_closed, call);
    return frame_write(call->stream, call->message.data, call->message.size) == 0 &&
           bufferevent_enable(call->stream, EV_READ) == 0 &&
           gateway_wait(call->timer, ATTEMPT_MS) == 0;
}

static void on_datagram(int fd, short what, void *context)
{
    static uint8_t message[DNS_MAX_MESSAGE];
    struct upstream_call *call = context;
    ssize_t size = recv(fd, message, sizeof(message), 0);
    enum dns_outcome outcome = DNS_FAILED;

    (void)what;
    if (size < 0 && errno == EAGAIN)
        return;
    if (size >= 0)
        outcome = dns_answer_parse(call->query, call->id, message, size, call->answer);
    if (outcome == DNS_ANSWERED)
        succeed(call);
    else if (outcome == DNS_FAILED || (outcome == DNS_TRUNCATED && !ask_by_tcp(call)))
        try_next(call);
}

static bool ask_by_udp(struct upstream_call *call, bool edns)
{
    buf_reset(&call->message);
    if (getrandom(&call->id, sizeof(call->id), 0) != sizeof(call->id) ||
        dns_query_build(call->query, call->id, edns, &call->message) < 0)
        return false;
    call->fd = dial_socket(&call->upstreams->servers[call->server], SOCK_DGRAM);
    if (call->fd < 0)
        return false;
    call->datagrams =
        event_new(call->upstreams->base, call->fd, EV_READ | EV_PERSIST, on_datagram, call);
    return call->datagrams && event_add(call->datagrams, NULL) == 0 &&
           gateway_wait(call->timer, ATTEMPT_MS) == 0 &&
           send(call->fd, call->message.data, call->message.size, 0) >= 0;
}

static void try_next(struct upstream_call *call)
{
    size_t count = call->upstreams->count;

    while (call->attempts < count * ROUNDS) {
        size_t attempt = call->attempts++;

        hang_up(call);
        call->server = (call->first_server + attempt) % count;
        if (ask_by_udp(call, attempt < count))
            return;
    }
    finish(call);
}

static void on_timer(int fd, short what, void *call)
{
    (void)fd, (void)what;
    try_next(call);
}

struct upstream_call *upstream_ask(struct upstreams *upstreams, const struct dns_query *query,
                                   struct dns_answer *answer, void (*done)(void *context),
                                   void *context)
{
    AUTO_FREE struct upstream_call *call = malloc(sizeof(*call));

    if (!call)
        return NULL;
    *call = (struct upstream_call){
        .upstreams = upstreams,
        .query = query,
        .answer = answer,
        .done = done,
        .context = context,
        .timer = evtimer_new(upstreams->base, on_timer, call),
        .first_server = upstreams->preferred,
        .fd = -1,
    };
    if (!call->timer)
        return NULL;
    event_active(call->timer, EV_TIMEOUT, 0);
    return TAKE(call);
}
