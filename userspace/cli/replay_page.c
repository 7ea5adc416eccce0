#include "userspace/cli/replay_page.h"

int replay_page_write(struct telling *telling, const struct page_order *order, struct error *err)
{
    (void)telling, (void)order;
    return error_set(err, ENOTSUP, "--html is not supported by this version");
}
