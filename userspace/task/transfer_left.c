#include "userspace/task/transfer_left.h"

#include "userspace/base/layout.h"
#include "userspace/base/walk.h"
#include "userspace/task/mount.h"

/* Enough to get past a few empty folders. */
#define MAX_LOOKS 256

int transfer_open_outputs(const struct watch *watch)
{
    return mount_resolve(watch->sandbox.root_fd, TASK_OUT);
}

static int stop_at_file(const struct walk_entry *entry, __attribute__((unused)) void *context)
{
    return S_ISDIR(entry->st.st_mode) && !entry->problem ? 0 : -ENOTEMPTY;
}

int transfer_report_left(__attribute__((unused)) struct porter *porter, struct watch *watch,
                         __attribute__((unused)) struct error *err)
{
    AUTO_CLOSE int fd = transfer_open_outputs(watch);

    if (fd >= 0 && walk_some(fd, MAX_LOOKS, stop_at_file, NULL) < 0)
        report("warning: the files in $TASKTRAIL_OUT are dropped; --out DIR would collect them");
    return 0;
}
