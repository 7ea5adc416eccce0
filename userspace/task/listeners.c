#include "userspace/task/listeners.h"

#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <linux/ipv6.h>

#include "bpf/shared.h"
#include "userspace/base/address.h"
#include "userspace/base/cleanup.h"
#include "userspace/base/layout.h"

#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)
#define LOOPBACK_INDEX 1

/*
 * getaddrinfo(AI_ADDRCONFIG) asks only for a family in which the host has some address besides the
 * usual loopback one. The IPv6 one is from 100::/64, which is set aside for discarding.
 */
static int raise_loopback(void)
{
    AUTO_CLOSE int v4 = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    AUTO_CLOSE int v6 = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct ifreq second = {.ifr_name = "lo:1"};
    struct in6_ifreq second6 = {.ifr6_addr.s6_addr = {1, [15] = 0x53},
                                .ifr6_prefixlen = 128,
                                .ifr6_ifindex = LOOPBACK_INDEX};

    *(struct sockaddr_in *)&second.ifr_addr =
        (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(TT_GATEWAY_V4)};
    if (v4 < 0 || ioctl(v4, SIOCSIFFLAGS, &up) < 0 || ioctl(v4, SIOCSIFADDR, &second) < 0)
        return -errno;
    if (v6 >= 0)
        ioctl(v6, SIOCSIFADDR, &second6);
    return 0;
}

static int listen_at(const void *address, socklen_t size, int type)
{
    AUTO_CLOSE int fd = socket(*(const sa_family_t *)address, type | SOCKET_FLAGS, 0);

    if (fd < 0 || bind(fd, address, size) < 0 || (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return -errno;
    return TAKE_FD(fd);
}

static int listen_on_port(struct tt_address address, uint16_t port, int type, int *out)
{
    struct sockaddr_storage name;
    socklen_t size = address_to_socket(&(struct tt_destination){address, port, 0}, &name);
    int fd = listen_at(&name, size, type);

    if (fd < 0)
        return fd;
    *out = fd;
    return 0;
}

static int listen_for_agent(enum listeners_network network, int fds[LISTENER_COUNT])
{
    bool is_own = network == LISTENERS_PRIVATE;
    int r = listen_on_port(tt_address_v4(htonl(is_own ? TT_GATEWAY_V4 : TT_OTLP_DIRECT_V4)),
                           is_own ? TT_OTLP_PORT : 0, SOCK_STREAM, &fds[LISTENER_OTLP]);

    if (r < 0 || network == LISTENERS_HOST)
        return r;
    return listen_on_port(tt_address_v4(htonl(is_own ? TT_GATEWAY_V4 : TT_BROKER_DIRECT_V4)),
                          is_own ? TT_BROKER_PORT : 0, SOCK_STREAM, &fds[LISTENER_BROKER]);
}

/* Opens those of one family, in the order of enum listener. The kernel notes which ports are free.
 */
static int listen_on_address(struct tt_address address, bool is_direct, int *fds)
{
    static const struct {
        uint16_t port;
        int type;
    } services[] = {
        {TT_DNS_PORT, SOCK_DGRAM}, {TT_DNS_PORT, SOCK_STREAM}, {TT_RELAY_PORT, SOCK_STREAM}};

    for (size_t i = 0; i < ARRAY_SIZE(services) - is_direct; i++) {
        int r =
            listen_on_port(address, is_direct ? 0 : services[i].port, services[i].type, &fds[i]);

        if (r < 0)
            return r;
    }
    return 0;
}

int listeners_open(enum listeners_network network, int fds[LISTENER_COUNT], struct error *err)
{
    const struct sockaddr_un emit = {AF_UNIX, TASK_EMIT_SOCKET};
    bool is_direct = network != LISTENERS_PRIVATE;
    int r = is_direct ? 0 : raise_loopback();

    if (r < 0)
        return error_sys(err, r, "cannot set up the task's loopback");
    for (int i = 0; i < LISTENER_COUNT; i++)
        fds[i] = -1;
    if (network != LISTENERS_ATTACHED &&
        (fds[LISTENER_EMIT] = listen_at(&emit, sizeof(emit), SOCK_STREAM)) < 0)
        return error_sys(err, fds[LISTENER_EMIT], "cannot listen on " TASK_EMIT_SOCKET);
    r = listen_for_agent(network, fds);
    if (r == 0)
        r = listen_on_address(tt_address_v4(htonl(TT_GATEWAY_V4)), is_direct,
                              &fds[LISTENER_DNS_UDP4]);
    if (r == 0)
        r = listen_on_address((struct tt_address){.bytes[15] = 1}, is_direct,
                              &fds[LISTENER_DNS_UDP6]);
    if (r < 0 && !(fds[LISTENER_DNS_TCP4] >= 0 && (r == -EAFNOSUPPORT || r == -EADDRNOTAVAIL)))
        return error_sys(err, r, "cannot open the gateway's listeners");
    return 0;
}
