#include "userspace/task/referee.h"

#include <signal.h>

#include "userspace/base/io.h"
#include "userspace/task/brake.h"
#include "userspace/task/watch.h"

/* Nothing tells a supervisor of a thaw. */
#define FROZEN_CHECK_MS 100

static char *const reasons[LIMIT_KINDS] = {
    [LIMIT_MEMORY] = "memory_limit", [LIMIT_CPU] = "cpu_limit",   [LIMIT_PIDS] = "pids_limit",
    [LIMIT_DISK] = "disk_limit",     [LIMIT_TIME] = "time_limit",
};

void referee_start(struct watch *watch)
{
    watch->referee.started_ms = brake_clock_ms(watch->cgroup_fd);
}

static bool is_judging(const struct watch *watch)
{
    return watch->sandbox.init && !*watch->end.reason;
}

/* A thaw in the middle of a reading can set the clock back a little. */
static uint64_t used_ms(const struct watch *watch)
{
    uint64_t now = brake_clock_ms(watch->cgroup_fd);

    return now > watch->referee.started_ms ? now - watch->referee.started_ms : 0;
}

/* -1 where there is no time limit. */
static int time_left_ms(const struct watch *watch)
{
    uint64_t allowed = watch->policy->limits[LIMIT_TIME].value;

    if (!allowed)
        return -1;

    uint64_t used = used_ms(watch);
    return used >= allowed ? 0 : allowed - used > INT_MAX ? INT_MAX : (int)(allowed - used);
}

int referee_timeout(const struct watch *watch)
{
    if (!is_judging(watch))
        return -1;

    int left_ms = time_left_ms(watch);
    if (left_ms > 0 && left_ms < FROZEN_CHECK_MS && brake_is_frozen(watch->cgroup_fd))
        left_ms = FROZEN_CHECK_MS;
    return watch_sooner(left_ms, limits_timeout(&watch->limits));
}

static void blame(struct watch *watch, enum limit_kind kind)
{
    watch->end.reason = reasons[kind];
    report("the task was stopped at its limit (%s)",
           watch->policy->limits[kind].label ?: reasons[kind]);
}

void referee_check(struct watch *watch)
{
    if (!is_judging(watch))
        return;

    enum limit_kind kind = limits_reached(&watch->limits);
    if (kind == LIMIT_KINDS && time_left_ms(watch) == 0)
        kind = LIMIT_TIME;
    if (kind == LIMIT_KINDS)
        return;
    if (io_write_file(watch->cgroup_fd, "cgroup.kill", "1") < 0)
        kill(watch->sandbox.init, SIGKILL);
    blame(watch, kind);
}

void referee_finish(struct watch *watch)
{
    enum limit_kind kind = limits_reached(&watch->limits);

    watch->referee.wall_ms = used_ms(watch);
    if (kind != LIMIT_KINDS && !*watch->end.reason)
        blame(watch, kind);
}

void referee_note_kill(struct watch *watch)
{
    char words[BRAKE_WORDS_SIZE];

    if (*watch->end.reason || !brake_is_condemned(watch->cgroup_fd, words))
        return;
    watch->end.reason = "killed";
    report("the task was killed %s", words);
}
