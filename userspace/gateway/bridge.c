#include "userspace/gateway/bridge.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "userspace/base/clock.h"
#include "userspace/gateway/dial.h"

enum {
    CHUNK = 256 * 1024,
    /* A reset discards what is unsent, so it waits this long for the other side to take that. */
    RESET_GRACE_MS = 5000,
    RESET_POLL_MS = 5,
    /* The task's own keep-alives stop here, so the relay sends its own. */
    KEEPALIVE_SECONDS = 60,
    HALF_OPEN_POLL_MS = 15000,
};

/* One socket, and the bytes that come from it. */
struct side {
    struct bridge *bridge;
    struct side *other;
    int fd;
    /* One of these is awaited: bytes from this side, or room for them on the other. */
    struct event *readable;
    struct event *room;
    /* No more is carried from this side. */
    bool done;
    /* All its bytes, and their end, were handed to the other side's socket. */
    bool delivered;
    /* The connection has failed; `cut` where that came before the end of its bytes. */
    bool broken;
    bool cut;
};

struct bridge {
    struct bridges *owner;
    struct side task;
    struct side far;
    struct dial *dial;
    struct event *timer;
    uint64_t reset_deadline;
    struct bridge *prev, *next;
};

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof(value));
}

static void set_reset_on_close(int fd, bool reset)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = reset},
               sizeof(struct linger));
}

/* Resetting is the default, so that a cut stream never looks whole, even if the gateway dies. */
static void prepare_socket(int fd)
{
    set_reset_on_close(fd, true);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_OOBINLINE, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
}

static void side_close(struct side *side, bool reset)
{
    gateway_drop(&side->readable);
    gateway_drop(&side->room);
    if (!reset && side->fd >= 0)
        set_reset_on_close(side->fd, false);
}

static void bridge_close(struct bridge *bridge, bool reset)
{
    struct bridges *owner = bridge->owner;

    dial_cancel(bridge->dial);
    gateway_drop(&bridge->timer);
    side_close(&bridge->task, reset);
    side_close(&bridge->far, reset);
    cleanup_close(&bridge->task.fd);
    cleanup_close(&bridge->far.fd);
    DL_DELETE(owner->all, bridge);
    free(bridge);
    owner->on_closed(owner->context);
}

/* Whether the other side's peer has acknowledged all that will ever come from this side. */
static bool has_arrived(const struct side *side)
{
    int unacknowledged = 0;

    if (!side->done)
        return false;
    /* The FIN counts as a byte. */
    return side->other->broken || ioctl(side->other->fd, SIOCOUTQ, &unacknowledged) < 0 ||
           unacknowledged <= (side->delivered ? 1 : 0);
}

/* What a side sent before it failed, such as an error page, reaches the other before the reset. */
static void reset_when_drained(struct bridge *bridge)
{
    const struct side *broken = bridge->task.broken ? &bridge->task : &bridge->far;

    if (!bridge->reset_deadline)
        bridge->reset_deadline = clock_ms() + RESET_GRACE_MS;
    if (has_arrived(broken) || clock_ms() >= bridge->reset_deadline ||
        gateway_wait(bridge->timer, RESET_POLL_MS) < 0)
        bridge_close(bridge, true);
}

/* Decides what follows from the two sides' states. It may free the bridge. */
static void settle(struct bridge *bridge)
{
    if (bridge->task.delivered && bridge->far.delivered)
        bridge_close(bridge, false);
    else if (bridge->task.broken || bridge->far.broken)
        reset_when_drained(bridge);
    else
        gateway_wait(bridge->timer, HALF_OPEN_POLL_MS);
}

/* Nothing waits on a side that has sent its end, so its later failure must be looked for. */
static void check_half_open(struct side *side)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof(peer);

    if (side->delivered && getpeername(side->fd, (struct sockaddr *)&peer, &size) < 0)
        side->broken = true;
}

static void on_timer(int fd, short what, void *context)
{
    struct bridge *bridge = context;

    (void)fd, (void)what;
    check_half_open(&bridge->task);
    check_half_open(&bridge->far);
    settle(bridge);
}

static void stop_carrying(struct side *side)
{
    side->done = true;
    event_del(side->readable);
    event_del(side->room);
    settle(side->bridge);
}

static void on_source_ended(struct side *side, bool failed)
{
    if (failed)
        side->broken = side->cut = true;
    if (!side->cut) {
        shutdown(side->other->fd, SHUT_WR);
        side->delivered = true;
    }
    stop_carrying(side);
}

static void on_sink_failed(struct side *side, int code)
{
    side->other->broken = true;
    /* EPIPE is a reset after an orderly end. Any other error is now used up, and reads miss it. */
    if (code != EPIPE)
        side->other->cut = true;
    stop_carrying(side);
}

static void await(struct side *side, struct event *wanted)
{
    event_del(wanted == side->room ? side->readable : side->room);
    if (event_add(wanted, NULL) < 0)
        bridge_close(side->bridge, true);
}

static void discard(int fd, char *scratch, ssize_t size)
{
    /* A read stops early at the mark of urgent data. */
    for (ssize_t taken = 1; size > 0 && taken > 0; size -= taken)
        taken = recv(fd, scratch, size, MSG_TRUNC);
}

/*
 * Bytes are only peeked at until the other socket has taken them. So a bridge holds no buffer, and
 * a slow reader slows the writer by TCP's own window.
 */
static void on_ready(int fd, short what, void *context)
{
    static char chunk[CHUNK];
    struct side *side = context;
    ssize_t size = recv(side->fd, chunk, sizeof(chunk), MSG_PEEK);

    (void)fd, (void)what;
    if (size < 0 && errno == EAGAIN) {
        await(side, side->readable);
        return;
    }
    if (size <= 0) {
        on_source_ended(side, size < 0);
        return;
    }

    /* Writing to a socket that the task has closed would destroy what is still queued in it. */
    bool unwanted = side->bridge->owner->flushing && side == &side->bridge->far;
    ssize_t sent = unwanted ? size : send(side->other->fd, chunk, size, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
        on_sink_failed(side, errno);
        return;
    }
    discard(side->fd, chunk, sent);
    await(side, sent == size ? side->readable : side->room);
}

static bool side_start(struct side *side)
{
    struct event_base *base = side->bridge->owner->gateway->base;

    side->readable = event_new(base, side->fd, EV_READ | EV_PERSIST, on_ready, side);
    side->room = event_new(base, side->other->fd, EV_WRITE | EV_PERSIST, on_ready, side);
    return side->readable && side->room && event_add(side->readable, NULL) == 0;
}

static void on_dialled(void *context, int fd)
{
    struct bridge *bridge = context;

    bridge->dial = NULL;
    if (fd >= 0) {
        bridge->far.fd = fd;
        prepare_socket(fd);
        bridge->timer = evtimer_new(bridge->owner->gateway->base, on_timer, bridge);
    }
    if (!bridge->timer || !side_start(&bridge->task) || !side_start(&bridge->far))
        bridge_close(bridge, true);
}

int bridge_open(struct bridges *bridges, int fd, const struct tt_destination *destination)
{
    struct bridge *bridge = malloc(sizeof(*bridge));

    prepare_socket(fd);
    if (!bridge)
        return -ENOMEM;
    *bridge = (struct bridge){
        .owner = bridges,
        .task = {.bridge = bridge, .other = &bridge->far, .fd = fd},
        .far = {.bridge = bridge, .other = &bridge->task, .fd = -1},
        .dial = dial_start(bridges->gateway, destination, on_dialled, bridge),
    };
    if (!bridge->dial) {
        free(bridge);
        return -ENOMEM;
    }
    DL_APPEND(bridges->all, bridge);
    return 0;
}

static bool is_flushed(const struct bridge *bridge)
{
    char byte;

    if (!bridge->dial)
        return has_arrived(&bridge->task);

    ssize_t size = recv(bridge->task.fd, &byte, 1, MSG_PEEK);
    return size == 0 || (size < 0 && errno != EAGAIN);
}

static void close_flushed(struct bridges *bridges, bool all)
{
    for (struct bridge *bridge = bridges->all, *next; bridge; bridge = next) {
        next = bridge->next;
        if (all || is_flushed(bridge))
            bridge_close(bridge, !bridge->dial && !bridge->task.delivered);
    }
}

bool bridges_flush(struct bridges *bridges)
{
    bridges->flushing = true;
    close_flushed(bridges, false);
    return !bridges->all;
}

void bridges_abandon(struct bridges *bridges)
{
    close_flushed(bridges, true);
}
