#include "userspace/kernel/calls.h"

#include <bpf/bpf.h>
#include <limits.h>
#include <stdio.h>

#define ATTACH_TRIES 100
#define RETRY_US 10000

static bool is_pinned(const struct kernel *kernel, const char *name, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s", kernel->pins, name);
    return access(path, F_OK) == 0;
}

/* A link lingers after its pin has gone, and a second one beside it would record each call twice.
 */
static int open_link(const struct kernel *kernel)
{
    int fd = kernel->resting_link ? bpf_link_get_fd_by_id(kernel->resting_link) : -ENOENT;

    if (fd >= 0)
        return fd;

    AUTO_CLOSE int program_fd = kernel_open_pin(kernel, CALLS_PROGRAM);
    for (int i = 0; program_fd >= 0 && i < ATTACH_TRIES; i++) {
        if ((fd = bpf_raw_tracepoint_open(NULL, program_fd)) != -EEXIST)
            return fd;
        usleep(RETRY_US);
    }
    return program_fd < 0 ? program_fd : fd;
}

int calls_watch(struct kernel *kernel)
{
    char path[PATH_MAX];

    if (is_pinned(kernel, CALLS_LINK, path))
        return 0;

    AUTO_CLOSE int fd = open_link(kernel);
    return fd < 0 ? fd : bpf_obj_pin(fd, path);
}

void calls_rest(struct kernel *kernel)
{
    struct bpf_link_info info = {0};
    uint32_t size = sizeof(info);
    char path[PATH_MAX];

    if (!is_pinned(kernel, CALLS_PROGRAM, path) || !is_pinned(kernel, CALLS_LINK, path) ||
        kernel_has_tasks(kernel))
        return;

    AUTO_CLOSE int fd = bpf_obj_get(path);
    if (fd >= 0 && bpf_obj_get_info_by_fd(fd, &info, &size) == 0 && unlink(path) == 0)
        kernel->resting_link = info.id;
}
