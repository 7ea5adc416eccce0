/* Overwrites known secrets with `*`, in the forms in which a server might repeat them. */
#pragma once

#include "userspace/base/buf.h"

/* Start from {0}. */
struct mask {
    struct needle *needles;
    size_t count;
    /* The bytes at which a match can begin. */
    bool starts[256];
    /* For mask_deltas.h: the first few characters of each secret, and the longest one's size. */
    struct mask *beginnings;
    size_t longest;
};

/* The secret is printable ASCII. */
int mask_add(struct mask *mask, const char *secret);

/*
 * Masks in place, so no length changes. Returns how many bytes are settled: the rest could be the
 * start of a secret, and must be given again with what follows.
 */
size_t mask_apply(const struct mask *mask, char *data, size_t size);

void mask_free(struct mask *mask);
