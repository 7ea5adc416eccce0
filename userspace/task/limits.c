#include "userspace/task/limits.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "userspace/base/io.h"
#include "userspace/kernel/cgroup.h"
#include "userspace/kernel/companion.h"
#include "userspace/kernel/controllers.h"

/* The kernel holds each bound by itself. This is only how soon the task is ended for it. */
#define LOOK_MS 50
/* Empty files take kernel memory but no space, so their number is bound as well. */
#define BYTES_PER_FILE 4096
#define MIN_FILES 256

int limits_refuse(const struct policy *policy, enum limit_kind kind, int code, struct error *err)
{
    const struct limit *limit = &policy->limits[kind];

    if (policy->file && limit->line)
        return error_set(err, code, "%s:%u: %s cannot be applied: %s", policy->file, limit->line,
                         limit->label, err->text);
    return error_set(err, code, "%s cannot be applied: %s", limit->label, err->text);
}

/* A task that inherits a shield from the OOM killer would stall at its limit. */
static int expose_to_oom_killer(pid_t init)
{
    CLEANUP(buf_free) struct buf score = {0};
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/oom_score_adj", init);

    int r = io_read_file(AT_FDCWD, path, 64, &score);
    return r < 0 || score.data[0] != '-' ? r : io_write_file(AT_FDCWD, path, "0");
}

/* All else in the task descends from init, the commands of `exec` too. */
static int join(struct limits *limits, enum limit_kind kind, int cgroup_fd, pid_t init)
{
    AUTO_CLOSE int fd = companion_open(cgroup_fd, controller_name(kind));
    bool is_v1 = fd != -ENODATA;
    char pid[16];

    if (!is_v1 && (fd = fcntl(cgroup_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return -errno;
    if (fd < 0)
        return fd;
    snprintf(pid, sizeof(pid), "%d", init);

    int r = is_v1 ? io_write_file(fd, "cgroup.procs", pid) : 0;
    if (r < 0 || kind == LIMIT_CPU)
        return r;
    if (kind == LIMIT_PIDS) {
        limits->pids_fd = TAKE_FD(fd);
        return 0;
    }
    limits->memory_fd = TAKE_FD(fd);
    limits->memory_is_v1 = is_v1;
    return expose_to_oom_killer(init);
}

int limits_enter(const struct limits *limits, struct error *err)
{
    struct rlimit processes;

    for (size_t i = 0; limits && i < CONTROLLER_COUNT; i++) {
        if (limits->entry_fds[i] >= 0 && write(limits->entry_fds[i], "0", 1) < 0)
            return error_sys(err, errno, "cannot enter the task's %s cgroup", controller_name(i));
    }
    if (!limits || !limits->user_processes || getrlimit(RLIMIT_NPROC, &processes) < 0)
        return 0;
    processes.rlim_cur = MIN(processes.rlim_cur, limits->user_processes);
    processes.rlim_max = MIN(processes.rlim_max, limits->user_processes);
    if (setrlimit(RLIMIT_NPROC, &processes) < 0)
        return error_sys(err, errno, "cannot limit the task's processes");
    return 0;
}

static uint64_t used_bytes(const struct statfs *fs)
{
    return (fs->f_blocks - fs->f_bfree) * fs->f_bsize;
}

static int configure(int context_fd, const char *key, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    return fsconfig(context_fd, FSCONFIG_SET_STRING, key, text, 0);
}

/* There is room for one block and one file more, so that a full space is one past its limit. */
static int bound_scratch(struct limits *limits, int scratch_fd, uint64_t bytes)
{
    AUTO_CLOSE int context_fd = fspick(scratch_fd, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    uint64_t files = bytes / BYTES_PER_FILE > MIN_FILES ? bytes / BYTES_PER_FILE : MIN_FILES;
    struct statfs fs;

    if (context_fd < 0 || fstatfs(scratch_fd, &fs) < 0 ||
        configure(context_fd, "size", used_bytes(&fs) + bytes + fs.f_bsize) < 0 ||
        configure(context_fd, "nr_inodes", fs.f_files - fs.f_ffree + files + 1) < 0 ||
        fsconfig(context_fd, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0 ||
        (limits->scratch_fd = fcntl(scratch_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return -errno;
    limits->own_disk_bytes = used_bytes(&fs);
    return 0;
}

int limits_open(struct limits *limits, const struct policy *policy, int cgroup_fd,
                const struct sandbox *sandbox, struct error *err)
{
    uint64_t disk = policy->limits[LIMIT_DISK].value;
    int r;

    for (enum limit_kind kind = 0; kind < CONTROLLER_COUNT; kind++) {
        if (policy->limits[kind].value && (r = join(limits, kind, cgroup_fd, sandbox->init)) < 0) {
            error_sys(err, r, "cannot enter the task's cgroup (is its hierarchy mounted here?)");
            return limits_refuse(policy, kind, r, err);
        }
    }
    if (disk && (r = bound_scratch(limits, sandbox->scratch_fd, disk)) < 0) {
        error_sys(err, r, "cannot give the task's tmpfs that size");
        return limits_refuse(policy, LIMIT_DISK, r, err);
    }
    return 0;
}

int limits_timeout(const struct limits *limits)
{
    return limits->memory_fd >= 0 || limits->pids_fd >= 0 || limits->scratch_fd >= 0 ? LOOK_MS : -1;
}

static bool has_counted(int fd, const char *file, const char *key)
{
    uint64_t count;

    return fd >= 0 && cgroup_read_number(fd, file, key, &count) == 0 && count;
}

static bool is_scratch_full(struct limits *limits)
{
    struct statfs fs;

    if (limits->scratch_fd < 0 || fstatfs(limits->scratch_fd, &fs) < 0)
        return false;
    if (used_bytes(&fs) > limits->own_disk_bytes + limits->peak_disk_bytes)
        limits->peak_disk_bytes = used_bytes(&fs) - limits->own_disk_bytes;
    return !fs.f_bfree || !fs.f_ffree;
}

enum limit_kind limits_reached(struct limits *limits)
{
    const char *memory_events = limits->memory_is_v1 ? "memory.oom_control" : "memory.events";
    bool is_full = is_scratch_full(limits);

    if (has_counted(limits->memory_fd, memory_events, "oom_kill "))
        return LIMIT_MEMORY;
    if (has_counted(limits->pids_fd, "pids.events", "max "))
        return LIMIT_PIDS;
    return is_full ? LIMIT_DISK : LIMIT_KINDS;
}

void limits_describe(const struct limits *limits, Tt__Usage *usage)
{
    const char *memory_peak = limits->memory_is_v1 ? "memory.max_usage_in_bytes" : "memory.peak";
    uint64_t peak;

    if (limits->memory_fd >= 0 &&
        cgroup_read_number(limits->memory_fd, memory_peak, "", &peak) == 0) {
        usage->memory_case = TT__USAGE__MEMORY_PEAK_MEMORY_BYTES;
        usage->peak_memory_bytes = peak;
    }
    if (limits->pids_fd >= 0 && cgroup_read_number(limits->pids_fd, "pids.peak", "", &peak) == 0 &&
        peak) {
        usage->pids_case = TT__USAGE__PIDS_PEAK_PIDS;
        usage->peak_pids = peak - CONTROLLER_OWN_PIDS;
    }
    if (limits->scratch_fd >= 0) {
        usage->disk_case = TT__USAGE__DISK_DISK_BYTES;
        usage->disk_bytes = limits->peak_disk_bytes;
    }
}

void limits_close(struct limits *limits)
{
    cleanup_close(&limits->memory_fd);
    cleanup_close(&limits->pids_fd);
    cleanup_close(&limits->scratch_fd);
}
