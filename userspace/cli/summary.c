#include "userspace/cli/summary.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "userspace/base/spawn.h"
#include "userspace/base/state.h"
#include "userspace/cli/cli.h"

void summary_print(const char *state_dir, const char *task, const char *process, uint64_t since)
{
    char path[PATH_MAX], time[24];
    struct error err;
    sigset_t none;

    if (program_path("tasktrail-full", path, &err) < 0) {
        report("cannot say what was blocked: %s", err.text);
        return;
    }
    snprintf(time, sizeof(time), "%" PRIu64, since);

    pid_t pid = fork();
    if (pid > 0) {
        spawn_wait(pid);
        return;
    }
    if (pid == 0) {
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        execl(path, path, "--dir", state_dir, "policy", "denials", task, process, time, NULL);
    }
    report("cannot say what was blocked: %s", strerror(errno));
    if (pid == 0)
        _exit(EXIT_FAILED);
}
