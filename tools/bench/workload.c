/* Repeats one operation and prints the nanoseconds that the loop took, start-up left out. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <resolv.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    PORT = 8080,
    MIB = 1 << 20,
    CHUNK_SIZE = 128 << 10,
    /* workloads.py makes as many, with the same names. */
    FILES = 8000,
};

/* Opens each connection: the bytes that the client will send, and then those that it wants. */
struct order {
    long up, down;
};

static void open_once(char *path)
{
    int fd = open(path, O_RDONLY);

    if (fd < 0)
        err(1, "open %s", path);
    close(fd);
}

/* The names are scattered, since consecutive numbers would flatter the journal's compression. */
static char *next_file(const char *folder)
{
    static char path[PATH_MAX];
    static unsigned number;

    snprintf(path, sizeof(path), "%s%08x", folder, number++ % FILES * 2654435761U);
    return path;
}

static void open_next(char *folder)
{
    open_once(next_file(folder));
}

static void read_next(char *folder)
{
    static char chunk[CHUNK_SIZE];
    char *path = next_file(folder);
    int fd = open(path, O_RDONLY);

    if (fd < 0 || read(fd, chunk, sizeof(chunk)) <= 0)
        err(1, "read %s", path);
    close(fd);
}

static void spawn(char **argv)
{
    char *environment[] = {"PATH=/usr/bin:/bin", NULL};
    int status;
    pid_t child;

    if (posix_spawn(&child, argv[0], NULL, NULL, argv, environment) ||
        waitpid(child, &status, 0) < 0 || status)
        errx(1, "%s did not run and succeed", argv[0]);
}

static struct sockaddr_in endpoint(const char *address, int port)
{
    struct sockaddr_in result = {.sin_family = AF_INET, .sin_port = htons(port)};

    if (inet_pton(AF_INET, address, &result.sin_addr) != 1)
        errx(2, "%s is no IPv4 address", address);
    return result;
}

static void carry(int fd, long size, int is_sending)
{
    static char chunk[CHUNK_SIZE];

    while (size > 0) {
        size_t most = size < CHUNK_SIZE ? size : CHUNK_SIZE;
        ssize_t done = is_sending ? send(fd, chunk, most, MSG_NOSIGNAL) : recv(fd, chunk, most, 0);

        if (done <= 0)
            errx(1, "the connection ended %ld bytes early", size);
        size -= done;
    }
}

/* It always waits for an answer, because a task's connect returns before the relay's has. */
static void exchange(const char *address, struct order order)
{
    struct sockaddr_in server = endpoint(address, PORT);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (fd < 0 || connect(fd, (struct sockaddr *)&server, sizeof(server)) < 0 ||
        send(fd, &order, sizeof(order), MSG_NOSIGNAL) != sizeof(order))
        err(1, "connect to %s", address);
    carry(fd, order.up, 1);
    carry(fd, order.down, 0);
    close(fd);
}

_Noreturn static void serve(const char *address)
{
    struct sockaddr_in own = endpoint(address, PORT);
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    if (listener < 0 || bind(listener, (struct sockaddr *)&own, sizeof(own)) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        err(1, "listen on %s", address);
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) {
        struct order order;

        if (recv(fd, &order, sizeof(order), MSG_WAITALL) != sizeof(order))
            continue;
        carry(fd, order.up, 0);
        carry(fd, order.down, 1);
    }
    err(1, "accept");
}

static void connect_once(char *address)
{
    exchange(address, (struct order){.down = 1});
}

/* The host's resolv.conf has no say: the benchmark's own server is asked. */
static void look_up_once(char *name)
{
    unsigned char answer[NS_PACKETSZ];

    if (!(_res.options & RES_INIT) && res_init() == 0) {
        _res.nscount = 1;
        _res.nsaddr_list[0] = endpoint("127.0.0.1", NS_DEFAULTPORT);
    }
    if (res_query(name, ns_c_in, ns_t_a, answer, sizeof(answer)) < 0)
        errx(1, "%s has no address", name);
}

static void work(const char *kind, char *target, long count)
{
    void (*operation)(char *) = NULL;

    if (strcmp(kind, "open") == 0)
        operation = open_once;
    else if (strcmp(kind, "distinct") == 0)
        operation = open_next;
    else if (strcmp(kind, "read") == 0)
        operation = read_next;
    else if (strcmp(kind, "connect") == 0)
        operation = connect_once;
    else if (strcmp(kind, "lookup") == 0)
        operation = look_up_once;
    else if (strcmp(kind, "upload") == 0)
        exchange(target, (struct order){.up = count * MIB, .down = 1});
    else if (strcmp(kind, "download") == 0)
        exchange(target, (struct order){.down = count * MIB});
    else
        errx(2, "%s is no kind of work", kind);
    for (long i = 0; operation && i < count; i++)
        operation(target);
}

static long long now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Returns how many files it opened. */
static long long flood(char *folder, long seconds)
{
    long long count = 0;

    for (long long end = now() + seconds * 1000000000LL; now() < end; count += FILES)
        work("distinct", folder, FILES);
    return count;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "serve") == 0)
        serve(argv[2]);
    if (argc < 4)
        errx(2, "usage: workload open COUNT PATH, distinct|read COUNT FOLDER/, flood SECONDS "
                "FOLDER/, spawn COUNT COMMAND..., lookup COUNT NAME, connect COUNT ADDRESS, "
                "upload|download MIB ADDRESS, or serve ADDRESS");

    long count = strtol(argv[2], NULL, 10);
    long long began = now();

    if (strcmp(argv[1], "flood") == 0) {
        printf("%lld\n", flood(argv[3], count));
        return 0;
    }
    if (strcmp(argv[1], "spawn") == 0)
        while (count-- > 0)
            spawn(argv + 3);
    else
        work(argv[1], argv[3], count);
    printf("%lld\n", now() - began);
    return 0;
}
