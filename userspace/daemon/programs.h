/* The programs that a task ran, and their digests. */
#pragma once

#include "userspace/base/event.h"

/* Interpreters that start at the same moment, and have yet to open their scripts. */
#define PROGRAMS_AWAITED 16

struct task;

struct awaited_script {
    uint32_t pid;
    char *name;
};

/* Start from {0}. */
struct programs {
    /* By path, in the order in which they first ran. */
    struct program *table;
    size_t path_bytes;
    bool has_more;
    struct awaited_script awaited[PROGRAMS_AWAITED];
    size_t next_awaited;

    /* Null until the task's end. */
    struct survey *survey;
    Tt__File **files;
    Tt__File more;
};

/* Takes each of the task's events, also those that a new collector reads back. */
void programs_note(struct task *task, const Tt__Event *event);

/* Once the ring is read to the task's end. Returns whether the digests are ready. */
bool programs_settle(struct task *task);

/* Sets end->programs, whose memory is the task's. */
void programs_describe(struct task *task, Tt__TaskEnd *end);

void programs_free(struct programs *programs);
