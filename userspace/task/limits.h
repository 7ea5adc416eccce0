/* A supervisor's watch over its task's memory, processes and scratch space. */
#pragma once

#include "userspace/base/event.h"
#include "userspace/base/wire.h"
#include "userspace/task/sandbox.h"

struct limits {
    const struct policy *policy;
};
#define LIMITS_INIT \
    {               \
        0           \
    }

/* How long the supervisor may sleep before limits_reached(); -1 is for ever. */
int limits_timeout(const struct limits *limits);

/* The limit that the task has run into, or LIMIT_KINDS. It still answers after the task's end. */
enum limit_kind limits_reached(struct limits *limits);

/* After the task's end: fills in what it used. */
void limits_describe(const struct limits *limits, Tt__Usage *usage);

void limits_close(struct limits *limits);
