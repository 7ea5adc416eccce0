/*
 * Looks for a line that some lax proxy could take for a request to it, in bytes whose division
 * into requests is in doubt.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Start from {0}. */
struct proxy_scan {
    /* The line's latest bytes, the newest lowest, with each run of blanks as one space. */
    uint64_t recent;
    /* The line has had the word CONNECT, or a scheme's end. */
    bool has_connect, has_scheme;
    /* The current word follows CONNECT. */
    bool is_target;
    bool has_found;
};

void proxy_scan_feed(struct proxy_scan *scan, const void *data, size_t size);
