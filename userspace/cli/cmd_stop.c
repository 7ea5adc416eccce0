/* tasktrail stop */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "userspace/base/clock.h"
#include "userspace/base/layout.h"
#include "userspace/cli/cli.h"
#include "userspace/task/launch.h"

#define WAIT_MS 10000

static const struct cli_syntax syntax = {
    .name = "stop",
    .help = "Usage: tasktrail stop\n"
            "\n"
            "Ends this state folder's collector, and removes its BPF programs, mount and cgroups.\n"
            "It refuses while tasks run. The journal stays. With kafka.wait in the settings, it\n"
            "exits 1 unless Kafka has acknowledged every event.\n"
            "\n"
            "Example:\n"
            "  sudo tasktrail stop --dir /var/lib/tasktrail\n",
};

/* A collector that died left its programs, and maybe events, which only another can put away. */
static bool has_leftovers(const char *dir)
{
    char pins[PATH_MAX];

    snprintf(pins, sizeof(pins), "%s/" STATE_PINS, dir);
    return access(pins, F_OK) == 0;
}

static int ask_to_stop(int fd, Ctl__Reply **reply, struct error *err)
{
    Ctl__Request request = CTL__REQUEST__INIT;
    Ctl__Stop stop = CTL__STOP__INIT;
    uint64_t deadline = clock_ms() + WAIT_MS;
    int r;

    request.kind_case = CTL__REQUEST__KIND_STOP;
    request.stop = &stop;
    while ((r = state_ask(fd, &request, reply, err)) == -EAGAIN && clock_ms() < deadline)
        usleep(20000);
    return r;
}

static int stop_collector(struct error *err)
{
    AUTO_MESSAGE Ctl__Reply *hello = NULL;
    AUTO_MESSAGE Ctl__Reply *reply = NULL;
    char dir[PATH_MAX];

    if (!realpath(state_dir(), dir))
        snprintf(dir, sizeof(dir), "%s", state_dir());

    AUTO_CLOSE int fd = launch_connect(dir, has_leftovers(dir), &hello, err);
    if (fd == -ECONNREFUSED && !has_leftovers(dir)) {
        report("%s", err->text);
        return 0;
    }
    if (fd < 0)
        return fd;

    AUTO_CLOSE int process_fd = (int)syscall(SYS_pidfd_open, hello->collector->pid, 0);
    int r = ask_to_stop(fd, &reply, err);
    if (r < 0)
        return r;
    if (process_fd >= 0)
        poll(&(struct pollfd){.fd = process_fd, .events = POLLIN}, 1, WAIT_MS);
    if (reply->collector && reply->collector->backlog)
        report("%" PRIu64 " events are not in Kafka yet; the next collector sends them",
               reply->collector->backlog);
    return 0;
}

int cmd_stop(int argc, char **argv)
{
    int option = cli_next(&syntax, argc, argv);
    struct error err;

    if (option != CLI_END)
        return cli_exit_code(option);
    if (cli_expect_end(&syntax, argc, argv))
        return EXIT_USAGE;
    return cli_need_root("stop", &err) < 0 || stop_collector(&err) < 0 ? cli_fail(&err) : EXIT_OK;
}
