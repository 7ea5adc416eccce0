#include "userspace/kernel/cgroup.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "userspace/base/cleanup.h"
#include "userspace/base/clock.h"
#include "userspace/base/io.h"

#define PROC_FILE_LIMIT (16U << 20)
#define CONTROL_FILE_LIMIT 65536
#define DESTROY_WAIT_MS 5000

/* A mount shows the hierarchy from `root` down, which may or may not hold `path`. */
static int open_in_mount(const char *process, const char *line, const char *path)
{
    char root[PATH_MAX], mount_point[PATH_MAX], full[PATH_MAX];

    if (!strstr(line, " - cgroup2 ") ||
        sscanf(line, "%*s %*s %*s %4095s %4095s", root, mount_point) != 2)
        return -ENODEV;

    size_t skipped = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(path, root, skipped) != 0 || (path[skipped] && path[skipped] != '/'))
        return -ENODEV;
    snprintf(full, sizeof(full), "%s/root%s/%s", process, mount_point, path + skipped);

    int fd = open(full, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int open_as_seen_by(const char *process, const char *path)
{
    CLEANUP(buf_free) struct buf mounts = {0};
    char name[64], *rest = NULL;
    int fd = -ENODEV;

    snprintf(name, sizeof(name), "%s/mountinfo", process);
    if (io_read_file(AT_FDCWD, name, PROC_FILE_LIMIT, &mounts) < 0)
        return fd;
    for (char *line = strtok_r(mounts.data, "\n", &rest); line && fd < 0;
         line = strtok_r(NULL, "\n", &rest)) {
        int r = open_in_mount(process, line, path);

        if (r != -ENODEV)
            fd = r;
    }
    return fd;
}

int cgroup_open(const char *path, struct error *err)
{
    char absolute[PATH_MAX];

    snprintf(absolute, sizeof(absolute), "/%s", path + strspn(path, "/"));

    int fd = open_as_seen_by("/proc/self", absolute);
    /* `ip netns exec` hides the mount. Mounting anew would reset the host's mount options. */
    if (fd == -ENODEV || fd == -ENOENT) {
        int host_fd = open_as_seen_by("/proc/1", absolute);

        fd = host_fd >= 0 ? host_fd : fd;
    }
    if (fd == -ENODEV)
        return error_set(err, fd,
                         "cgroup v2 is not mounted: run `mount -t cgroup2 none /sys/fs/cgroup`, or "
                         "boot with systemd.unified_cgroup_hierarchy=1");
    return fd < 0 ? error_sys(err, fd, "cannot open the cgroup %s", absolute) : fd;
}

int cgroup_own_path(char path[PATH_MAX], struct error *err)
{
    CLEANUP(buf_free) struct buf lines = {0};

    buf_add_text(&lines, "\n");

    int r = io_read_file(AT_FDCWD, "/proc/self/cgroup", PROC_FILE_LIMIT, &lines);
    if (r < 0)
        return error_sys(err, r, "cannot read /proc/self/cgroup");

    /* The line is missing until the hierarchy has been mounted once. */
    const char *line = strstr(lines.data, "\n0::");
    const char *own = line ? line + 4 : "/";
    snprintf(path, PATH_MAX, "%.*s", (int)strcspn(own, "\n"), own);
    return 0;
}

int cgroup_make(int parent_fd, const char *name)
{
    if (mkdirat(parent_fd, name, 0755) < 0)
        return -errno;

    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* On 64-bit kernels a cgroup's ID is its folder's inode number. */
int cgroup_id(int parent_fd, const char *name, uint64_t *id)
{
    struct stat st;

    if (fstatat(parent_fd, name, &st, 0) < 0)
        return -errno;
    *id = st.st_ino;
    return 0;
}

void cgroup_kill(int parent_fd, const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/cgroup.kill", name);
    io_write_file(parent_fd, path, "1");
}

/* The number after `key` in one of a cgroup's files; 0 where there is none. */
static uint64_t read_number(int parent_fd, const char *name, const char *file, const char *key)
{
    CLEANUP(buf_free) struct buf text = {0};
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", name, file);
    if (io_read_file(parent_fd, path, CONTROL_FILE_LIMIT, &text) < 0)
        return 0;

    const char *at = strstr(text.data, key);
    return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

bool cgroup_is_populated(int parent_fd, const char *name)
{
    return read_number(parent_fd, name, "cgroup.events", "populated ") != 0;
}

uint64_t cgroup_cpu_ms(int parent_fd, const char *name)
{
    return read_number(parent_fd, name, "cpu.stat", "usage_usec ") / 1000;
}

static int remove_tree(int parent_fd, const char *name)
{
    if (unlinkat(parent_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return 0;

    AUTO_CLOSE int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir)
        return -errno;
    fd = -1;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
            strcmp(entry->d_name, "..") != 0)
            remove_tree(dirfd(dir), entry->d_name);
    }
    closedir(dir);
    return unlinkat(parent_fd, name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

int cgroup_destroy(int parent_fd, const char *name)
{
    uint64_t deadline = clock_ms() + DESTROY_WAIT_MS;
    int r;

    while ((r = remove_tree(parent_fd, name)) == -EBUSY && clock_ms() < deadline) {
        cgroup_kill(parent_fd, name);
        usleep(2000);
    }
    return r;
}

int cgroup_destroy_path(const char *path)
{
    AUTO_FREE char *parent = strdup(path);
    const char *slash = strrchr(path, '/');
    struct error ignored;

    if (!parent || !slash || !slash[1])
        return -EINVAL;

    AUTO_CLOSE int parent_fd = cgroup_open(dirname(parent), &ignored);
    if (parent_fd < 0)
        return parent_fd == -ENOENT ? 0 : parent_fd;
    return cgroup_destroy(parent_fd, slash + 1);
}
