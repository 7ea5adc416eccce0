#include "userspace/task/provenance.h"

int provenance_describe(struct provenance *provenance, const struct policy *policy,
                        const char *task_id, Tt__TaskStart *start)
{
    (void)provenance;
    (void)policy;
    (void)task_id;
    (void)start;
    return 0;
}

void provenance_free(struct provenance *provenance)
{
    (void)provenance;
}
