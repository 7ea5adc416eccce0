/* What the two files of programs.h share. */
#pragma once

#include <uthash.h>

#include "userspace/daemon/programs.h"
#include "userspace/store/seal.h"

#define NOTE_CHANGED "changed since it ran"

struct program {
    Tt__File file;
    char digest[DIGEST_TEXT_SIZE];
    /* When it first ran. */
    uint64_t time;
    UT_hash_handle hh;
    char path[];
};

void survey_free(struct survey *survey);
