#include "userspace/gateway/peer.h"

#include <netinet/in.h>
#include <stdio.h>

static int ask(int fd, int option, struct tt_client *out)
{
    socklen_t size = sizeof(*out);

    if (getsockopt(fd, TT_SOL, option, out, &size) < 0)
        return -errno;
    return size == sizeof(*out) ? 0 : -ENOENT;
}

int peer_of_connection(int fd, struct tt_client *out)
{
    return ask(fd, TT_SO_CLIENT, out);
}

int peer_of_datagram(int fd, const struct sockaddr_storage *sender, struct tt_client *out)
{
    /* The port has the same place in both families. */
    int port = ntohs(((const struct sockaddr_in *)sender)->sin_port);

    return ask(fd, TT_SO_SENDER | (sender->ss_family == AF_INET6 ? TT_SO_SENDER_V6 : 0) | port,
               out);
}

Tt__Process *peer_describe(const struct tt_actor *actor, struct peer_process *space)
{
    if (!actor->pid)
        return NULL;
    snprintf(space->id, sizeof(space->id), "%u:%llu", actor->pid, actor->start);
    tt__process__init(&space->process);
    space->process.id = space->id;
    space->process.pid = actor->pid;
    space->process.tid = actor->tid;
    space->process.ns_pid = actor->ns_pid;
    space->process.uid = actor->uid;
    return &space->process;
}
