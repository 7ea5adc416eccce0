#include "userspace/task/limits.h"

int limits_timeout(const struct limits *limits)
{
    (void)limits;
    return -1;
}

enum limit_kind limits_reached(struct limits *limits)
{
    (void)limits;
    return LIMIT_KINDS;
}

void limits_describe(const struct limits *limits, Tt__Usage *usage)
{
    (void)limits;
    (void)usage;
}

void limits_close(struct limits *limits)
{
    (void)limits;
}
