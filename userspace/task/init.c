#include "userspace/task/init.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <linux/capability.h>

#include "userspace/base/layout.h"
#include "userspace/task/environment.h"
#include "userspace/task/landlock.h"
#include "userspace/task/seccomp.h"
#include "userspace/task/tree.h"

/* As env(1) has them. */
#define EXIT_OWN_FAILURE 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static int drop_privileges(const struct plan *plan, struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    /* A limit of one byte also keeps a crash from starting the host's core dump handler. */
    struct rlimit core;

    if (getrlimit(RLIMIT_CORE, &core) == 0 && core.rlim_max > 0)
        setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1});
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
        if (prctl(PR_CAPBSET_DROP, capability) < 0)
            return error_sys(err, errno, "cannot drop capabilities");
    }
    /* The task has init's user, but may not trace a process that is not dumpable. */
    if (setgroups(0, NULL) < 0 || setresgid(plan->gid, plan->gid, plan->gid) < 0 ||
        setresuid(plan->uid, plan->uid, plan->uid) < 0 || syscall(SYS_capset, &header, none) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_sys(err, errno, "cannot become user %u", plan->uid);
    return 0;
}

static int set_up(const struct sandbox_spec *spec, int fds[INIT_FD_COUNT], struct error *err)
{
    const struct plan *plan = spec->plan;
    bool uses_landlock = !plan->is_lsm && !plan->policy->audit;
    AUTO_CLOSE int ruleset_fd = -1;
    int r;

    umask(0);
    if (setsid() < 0 || sethostname(TASK_HOSTNAME, strlen(TASK_HOSTNAME)) < 0)
        return error_sys(err, errno, "cannot name the task's host");
    if ((r = tree_enter(plan, err)) < 0 ||
        (r = listeners_open(plan->policy->host_network, fds, err)) < 0 ||
        (r = streams_enter(spec->streams, plan->uid, plan->gid, err)) < 0)
        return r;
    fds[LISTENER_COUNT] = spec->streams->master_fd;
    if (uses_landlock && (ruleset_fd = landlock_build(plan, err)) < 0)
        return ruleset_fd;
    umask(022);
    if ((r = drop_privileges(plan, err)) < 0 ||
        (uses_landlock && (r = landlock_enforce(ruleset_fd, err)) < 0))
        return r;
    if (chdir(plan->workdir) < 0)
        return error_sys(err, errno, "the task cannot enter its working folder %s", plan->workdir);
    r = environment_enter(plan->policy, spec->task_id, streams_have_terminal(spec->streams));
    if (r < 0)
        return error_sys(err, r, "cannot set the task's environment");
    return seccomp_confine_task(plan->policy->host_network, err);
}

static int send_report(int control_fd, struct init_report *report, const int fds[INIT_FD_COUNT])
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(INIT_FD_COUNT * sizeof(int))];
    } control = {.header = {.cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct iovec data = {report, sizeof(*report)};
    size_t count = 0;

    for (int i = 0; report->result == 0 && i < INIT_FD_COUNT; i++) {
        if (fds[i] >= 0) {
            memcpy(CMSG_DATA(&control.header) + count++ * sizeof(int), &fds[i], sizeof(int));
            report->fds |= 1U << i;
        }
    }
    control.header.cmsg_len = CMSG_LEN(count * sizeof(int));

    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(count * sizeof(int))};
    return sendmsg(control_fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static const char *hint_for(const struct sandbox_spec *spec, int code)
{
    const char *command = spec->argv[0];

    if (code == EACCES)
        return " (`tasktrail policy explain exec PATH` shows the file that it leads to, and its "
               "rule)";
    if (code != ENOENT)
        return "";
    if (!strchr(command, '/'))
        return " (a task has a PATH of its own)";
    if (*command != '/' && strcmp(spec->plan->workdir, TASK_FRESH_WORKDIR) == 0)
        return " (without --workdir, a task starts in an empty folder)";
    return "";
}

/* The first execve() arms the policy and the recording. */
_Noreturn static void run_command(const struct sandbox_spec *spec)
{
    sigset_t none;

    setsid();
    streams_take_terminal(spec->streams);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(spec->argv[0], spec->argv);

    int code = errno;
    report("cannot run %s in the task: %s%s", spec->argv[0], strerror(code), hint_for(spec, code));
    _exit(code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* Reaps orphans too. Returns whether the command has ended. */
static bool reap(pid_t command, int signal_fd, int *command_status)
{
    struct signalfd_siginfo ignored;
    int status;

    if (read(signal_fd, &ignored, sizeof(ignored)) < 0)
        return false;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (pid == command && !WIFSTOPPED(status)) {
            *command_status = status;
            return true;
        }
    }
    return false;
}

/* Returns the command's wait status. Without a supervisor the task ends at once. */
static int supervise(pid_t command, int control_fd, int signal_fd)
{
    struct pollfd watched[] = {{control_fd, POLLIN, 0}, {signal_fd, POLLIN, 0}};
    int status = 0, number;

    while (TEMP_FAILURE_RETRY(poll(watched, ARRAY_SIZE(watched), -1)) > 0) {
        if (watched[1].revents && reap(command, signal_fd, &status))
            return status;
        if (!watched[0].revents)
            continue;
        if (read(control_fd, &number, sizeof(number)) != sizeof(number))
            break;
        if (kill(-command, number) < 0)
            kill(command, number);
    }
    _exit(EXIT_OWN_FAILURE);
}

void init_main(const struct sandbox_spec *spec, int control_fd)
{
    struct init_report setup = {0};
    int fds[INIT_FD_COUNT] = {0}, go;
    sigset_t children;

    setup.result = set_up(spec, fds, &setup.err);
    if (send_report(control_fd, &setup, fds) < 0 || setup.result < 0)
        _exit(EXIT_OWN_FAILURE);
    close_range(STREAM_COUNT, control_fd - 1, 0);
    close_range(control_fd + 1, ~0U, 0);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);

    int signal_fd = signalfd(-1, &children, SFD_CLOEXEC);
    pid_t command = signal_fd >= 0 && read(control_fd, &go, sizeof(go)) > 0 ? fork() : -1;
    if (command < 0)
        _exit(EXIT_OWN_FAILURE);
    if (command == 0)
        run_command(spec);
    close(STDIN_FILENO);

    int status = supervise(command, control_fd, signal_fd);
    _exit(send(control_fd, &status, sizeof(status), MSG_NOSIGNAL) < 0 ? EXIT_OWN_FAILURE : 0);
}
