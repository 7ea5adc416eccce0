/* The programs that a task ran, and their digests. */
#pragma once

#include "userspace/base/event.h"

struct task;
struct daemon;

struct programs {
    size_t count;
};

/* Takes each of the task's events, also those that a new collector reads back. */
void programs_note(struct task *task, const Tt__Event *event);

/* Once the ring is read to the task's end. Returns whether the digests are ready. */
bool programs_settle(struct task *task);

/* Sets end->programs, whose memory is the task's. */
void programs_describe(struct task *task, Tt__TaskEnd *end);

void programs_free(struct programs *programs);
