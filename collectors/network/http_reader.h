/* Divides one direction of an HTTP connection into units (a head, or a line) and bodies. */
#pragma once

#include "collectors/network/http.h"

/* Start from {0}. A message is over when `part` is HTTP_HEAD again. */
struct http_reader {
    enum http_part part;
    /* The bytes of a body or a chunk that are still to come. */
    uint64_t left;
    /* The blank lines at the start of the unit. */
    size_t blanks;
    bool has_first_line;
};

/* Moves up to a line to `unit`, sets `size` to its length, and returns whether the unit is whole.
 */
bool http_gather(struct http_reader *reader, struct buf *unit, const char *data, size_t *size);

/* One of these follows each whole unit. */
void http_take_head(struct http_reader *reader, const struct http_head *head);
int http_take_line(struct http_reader *reader, struct span line);

/* At most `left` bytes have gone by. */
void http_skip(struct http_reader *reader, size_t size);
