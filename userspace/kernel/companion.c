#include "userspace/kernel/companion.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "userspace/base/cleanup.h"
#include "userspace/kernel/cgroup.h"

/* Only CAP_SYS_ADMIN reads or writes these. */
#define NOTE_PREFIX "trusted.tasktrail.v1."
#define NOTE_SIZE 64

int companion_make(int task_fd, const char *controller, int parent_fd, const char *parent,
                   const char *name)
{
    char path[PATH_MAX], note[NOTE_SIZE];

    if (snprintf(path, sizeof(path), "%s/%s", parent[1] ? parent : "", name) >= (int)sizeof(path))
        return -ENAMETOOLONG;
    snprintf(note, sizeof(note), NOTE_PREFIX "%s", controller);
    /* Noted before it exists, so that whenever we die, the next collector can remove it. */
    if (fsetxattr(task_fd, note, path, strlen(path), 0) < 0)
        return -errno;

    int fd = cgroup_make(parent_fd, name);
    /* Controllers may share a hierarchy. */
    return fd == -EEXIST ? cgroup_open_in(controller, path) : fd;
}

static int read_note(int task_fd, const char *controller, char path[PATH_MAX])
{
    char note[NOTE_SIZE];

    snprintf(note, sizeof(note), NOTE_PREFIX "%s", controller);

    ssize_t size = fgetxattr(task_fd, note, path, PATH_MAX - 1);
    if (size < 0)
        return -errno;
    path[size] = '\0';
    return 0;
}

int companion_open(int task_fd, const char *controller, pid_t maker)
{
    char path[PATH_MAX];
    int r = read_note(task_fd, controller, path);

    return r < 0 ? r : cgroup_open_through(maker, controller, path);
}

static int remove_one(int task_fd, const char *controller)
{
    char path[PATH_MAX];
    char *slash = read_note(task_fd, controller, path) < 0 ? NULL : strrchr(path, '/');

    if (!slash)
        return 0;
    *slash = '\0';

    AUTO_CLOSE int parent_fd = cgroup_open_in(controller, *path ? path : "/");
    if (parent_fd < 0)
        return parent_fd == -ENOENT ? 0 : parent_fd;
    return unlinkat(parent_fd, slash + 1, AT_REMOVEDIR) < 0 && errno == EBUSY ? -EBUSY : 0;
}

int companions_remove(int task_fd)
{
    char notes[1024];
    ssize_t size = flistxattr(task_fd, notes, sizeof(notes));
    int r = 0;

    for (ssize_t at = 0; r == 0 && at < size; at += (ssize_t)strlen(notes + at) + 1) {
        if (strncmp(notes + at, NOTE_PREFIX, strlen(NOTE_PREFIX)) == 0)
            r = remove_one(task_fd, notes + at + strlen(NOTE_PREFIX));
    }
    return r;
}
