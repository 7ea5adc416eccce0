#include "collectors/network/http_reader.h"

#include <errno.h>
#include <string.h>

bool http_gather(struct http_reader *reader, struct buf *unit, const char *data, size_t *size)
{
    const char *newline = memchr(data, '\n', *size);

    if (newline)
        *size = newline + 1 - data;
    buf_add(unit, data, *size);
    if (unit->failed)
        return false;
    if (reader->part != HTTP_HEAD)
        return newline != NULL;
    reader->blanks += strspn(unit->data + reader->blanks, "\r\n");
    if (!newline || reader->blanks == unit->size)
        return false;
    /* What begins otherwise may never have a blank line. */
    if (!reader->has_first_line) {
        reader->has_first_line = true;
        return !http_is_first_line(
            (struct span){unit->data + reader->blanks, unit->size - reader->blanks});
    }

    const char *end = unit->data + unit->size;
    return end[-2] == '\n' || (end[-2] == '\r' && end[-3] == '\n');
}

void http_take_head(struct http_reader *reader, const struct http_head *head)
{
    *reader = (struct http_reader){
        .part = head->next,
        .left = head->next == HTTP_BODY ? head->length : 0,
    };
}

int http_take_line(struct http_reader *reader, struct span line)
{
    uint64_t size;

    if (reader->part == HTTP_CHUNK_SIZE) {
        if (http_parse_chunk_size(line, &size) < 0)
            return -EBADMSG;
        reader->left = size;
        reader->part = size ? HTTP_CHUNK : HTTP_TRAILER;
    } else if (span_is(line, "\r\n")) {
        reader->part = reader->part == HTTP_TRAILER ? HTTP_HEAD : HTTP_CHUNK_SIZE;
    } else if (reader->part != HTTP_TRAILER || !http_is_trailer(line)) {
        return -EBADMSG;
    }
    return 0;
}

void http_skip(struct http_reader *reader, size_t size)
{
    reader->left -= size;
    if (!reader->left)
        reader->part = reader->part == HTTP_CHUNK ? HTTP_CHUNK_END : HTTP_HEAD;
}
