/* Landlock only grants. What a policy takes back from a granted folder is taken by a mount. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "userspace/base/layout.h"
#include "userspace/task/mount.h"
#include "userspace/task/tree.h"

#define EMPTY_FILE TREE_SOURCES "/denied-file"
#define EMPTY_FOLDER TREE_SOURCES "/denied-folder"

/* A mount point cannot be renamed, which would give the host's file a name that no rule has. */
static int pin(const struct tree *tree, const char *folder)
{
    AUTO_CLOSE int fd = mount_resolve(tree->root_fd, folder);
    struct statvfs fs;
    struct statx st;

    if (fd < 0)
        return fd;
    if (fstatvfs(fd, &fs) < 0 || statx(fd, "", AT_EMPTY_PATH, 0, &st) < 0)
        return -errno;
    if ((fs.f_flag & ST_RDONLY) || (st.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return 0;
    return mount_place(mount_copy(fd, 0), tree->root_fd, folder);
}

/* Such a glob follows its file wherever its folder goes, and so does the mount. */
static bool matches_name_alone(const struct rule *rule)
{
    return rule->glob && strcmp(rule->path, "/") == 0 && strncmp(rule->glob, "**/", 3) == 0 &&
           !strchr(rule->glob + 3, '/');
}

static int pin_folders_above(const struct tree *tree, const char *path)
{
    char folder[PATH_MAX];
    int r = 0;

    for (const char *slash = strchr(path + 1, '/'); r == 0 && slash;
         slash = strchr(slash + 1, '/')) {
        snprintf(folder, sizeof(folder), "%.*s", (int)(slash - path), path);
        r = pin(tree, folder);
    }
    return r;
}

/* In the task's own scratch space there is nothing yet, but the task could make the path. */
static bool is_in_scratch(const struct tree *tree, const char *path)
{
    const struct plan *plan = tree->plan;

    for (size_t i = 0; i < plan->exposure_count; i++) {
        if (path_is_within(path, plan->exposures[i].path))
            return false;
    }
    return path_is_within(path, "/tmp") || path_is_within(path, "/dev/shm") ||
           path_is_within(path, TASK_DIR);
}

static int cover(const struct tree *tree, const struct target *target)
{
    const struct rule *rule = target->rule;
    struct stat st;

    if (rule->origin == ORIGIN_POLICY && !rule->glob && is_in_scratch(tree, target->path))
        tree_make(tree, target->path, S_IFDIR | 0755);

    AUTO_CLOSE int fd = mount_resolve(tree->root_fd, target->path);
    if (fd == -ENOENT || fd == -ENOTDIR)
        return 0;
    if (fd < 0 || fstat(fd, &st) < 0)
        return fd < 0 ? fd : -errno;

    int r = matches_name_alone(rule) ? 0 : pin_folders_above(tree, target->path);
    if (r < 0)
        return r;

    const char *empty = S_ISDIR(st.st_mode) ? EMPTY_FOLDER : EMPTY_FILE;
    /* A symlink keeps its name, as under the hooks; where it leads has rules of its own. */
    bool stays_in_sight = rule->kind == RULE_READ_ONLY || S_ISLNK(st.st_mode);
    AUTO_CLOSE int source_fd = mount_resolve(tree->root_fd, stays_in_sight ? target->path : empty);
    return mount_place(mount_copy(source_fd, MOUNT_ATTR_RDONLY), tree->root_fd, target->path);
}

int tree_cover(const struct tree *tree, struct error *err)
{
    const struct plan *plan = tree->plan;
    int r = tree_make(tree, EMPTY_FILE, S_IFREG);

    if (r < 0 || (r = tree_make(tree, EMPTY_FOLDER, S_IFDIR)) < 0)
        return error_sys(err, r, "cannot prepare the mounts over denied paths");
    for (size_t i = 0; i < plan->target_count; i++) {
        const struct target *target = &plan->targets[i];
        const struct rule *rule = target->rule;

        if (!rule_restricts(rule) || (plan->policy->audit && rule->origin != ORIGIN_FIXED))
            continue;
        r = cover(tree, target);
        if (r < 0 && rule->line)
            return error_sys(err, r, "%s:%u: %s: the landlock engine cannot mount over %s",
                             plan->policy->file, rule->line, rule->label, target->path);
        if (r < 0)
            return error_sys(err, r, "cannot put %s out of the task's reach", target->path);
    }
    return 0;
}
