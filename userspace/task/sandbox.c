#include "userspace/task/sandbox.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "userspace/base/spawn.h"
#include "userspace/task/init.h"

#define NAMESPACES (CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

static int receive_report(struct sandbox *sandbox, struct streams *streams, struct error *err)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(INIT_FD_COUNT * sizeof(int))];
    } control;
    struct init_report report;
    struct iovec data = {&report, sizeof(report)};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    if (TEMP_FAILURE_RETRY(recvmsg(sandbox->control_fd, &message, MSG_CMSG_CLOEXEC)) !=
            sizeof(report) ||
        (message.msg_flags & MSG_CTRUNC))
        return error_set(err, EIO, "the sandbox died while it was being set up");
    if (report.result < 0) {
        *err = report.err;
        return report.result;
    }
    for (size_t i = 0, count = 0; i < INIT_FD_COUNT; i++) {
        if (report.fds & (1U << i))
            memcpy(i < LISTENER_COUNT ? &sandbox->listeners[i] : &streams->master_fd,
                   CMSG_DATA(&control.header) + count++ * sizeof(int), sizeof(int));
    }
    return 0;
}

int sandbox_start(struct sandbox *sandbox, const struct sandbox_spec *spec, struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "cannot start the sandbox");

    pid_t pid = spawn_into(spec->cgroup_fd,
                           NAMESPACES | (spec->plan->policy->host_network ? 0 : CLONE_NEWNET));
    if (pid == 0) {
        close(ends[0]);
        init_main(spec, ends[1]);
    }
    close(ends[1]);
    sandbox->control_fd = ends[0];
    if (pid < 0)
        return error_sys(err, pid, "cannot make the task's namespaces");
    sandbox->init = pid;
    return receive_report(sandbox, spec->streams, err);
}

void sandbox_signal(const struct sandbox *sandbox, int number)
{
    send(sandbox->control_fd, &number, sizeof(number), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void sandbox_release(const struct sandbox *sandbox)
{
    sandbox_signal(sandbox, 0);
}

/* The kernel kills a PID namespace with its init, and reports init's end only after all of them. */
int sandbox_wait(struct sandbox *sandbox)
{
    int init_status = spawn_wait(TAKE_VALUE(sandbox->init, 0));
    int status;
    ssize_t size = recv(sandbox->control_fd, &status, sizeof(status), MSG_DONTWAIT);

    /* A signal that init never read comes back as one error, ahead of the data. */
    if (size < 0 && errno == ECONNRESET)
        size = recv(sandbox->control_fd, &status, sizeof(status), MSG_DONTWAIT);
    return size == sizeof(status) ? status : init_status;
}

void sandbox_close(struct sandbox *sandbox)
{
    if (sandbox->init > 0) {
        kill(sandbox->init, SIGKILL);
        sandbox_wait(sandbox);
    }
    cleanup_close(&sandbox->control_fd);
    for (int i = 0; i < LISTENER_COUNT; i++)
        cleanup_close(&sandbox->listeners[i]);
}
