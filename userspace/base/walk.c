#include "userspace/base/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "userspace/base/buf.h"
#include "userspace/base/cleanup.h"

struct walk {
    walk_visitor *visit;
    void *context;
};

static int open_beneath(int folder_fd, const char *name, int flags)
{
    struct open_how how = {.flags = flags | O_CLOEXEC | O_NOFOLLOW,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    long fd = syscall(SYS_openat2, folder_fd, name, &how, sizeof(how));

    return fd < 0 ? -errno : (int)fd;
}

int walk_open(int folder_fd, const char *name)
{
    AUTO_CLOSE int place_fd = open_beneath(folder_fd, name, O_PATH);
    struct stat st;
    char path[32];

    if (place_fd < 0)
        return place_fd;
    if (fstat(place_fd, &st) < 0 || !S_ISREG(st.st_mode))
        return -EINVAL;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", place_fd);

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int walk_folder(const struct walk *walk, int folder_fd, const char *path, int depth);

static int walk_one(const struct walk *walk, int folder_fd, const char *parent, const char *name,
                    int depth)
{
    CLEANUP(buf_free) struct buf path = {0};
    AUTO_CLOSE int fd = -1;

    buf_printf(&path, "%s%s%s", parent, *parent ? "/" : "", name);
    if (path.failed)
        return -ENOMEM;

    struct walk_entry entry = {.folder_fd = folder_fd, .name = name, .path = path.data};
    if (fstatat(folder_fd, name, &entry.st, AT_SYMLINK_NOFOLLOW) < 0) {
        entry.problem = errno;
    } else if (S_ISDIR(entry.st.st_mode)) {
        fd =
            depth < WALK_MAX_DEPTH ? open_beneath(folder_fd, name, O_RDONLY | O_DIRECTORY) : -ELOOP;
        entry.problem = fd < 0 ? -fd : 0;
    }

    int r = walk->visit(&entry, walk->context);
    if (r == 0 && fd >= 0)
        return walk_folder(walk, fd, path.data, depth + 1);
    return r < 0 ? r : 0;
}

static int walk_folder(const struct walk *walk, int folder_fd, const char *path, int depth)
{
    struct dirent **entries;
    int count = scandirat(folder_fd, ".", &entries, is_child, by_bytes), r = 0;

    if (count < 0)
        return -errno;
    for (int i = 0; i < count; i++) {
        if (r == 0)
            r = walk_one(walk, folder_fd, path, entries[i]->d_name, depth);
        free(entries[i]);
    }
    free(entries);
    return r;
}

int walk_tree(int top_fd, walk_visitor *visit, void *context)
{
    return walk_folder(&(struct walk){visit, context}, top_fd, "", 0);
}
