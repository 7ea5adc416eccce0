#include "collectors/agent/stream.h"

#include <inttypes.h>
#include <string.h>

#include "userspace/base/cleanup.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* The mark and a carriage return do not count against the limit. */
#define MAX_HELD (AGENT_LINE_MAX + strlen(BYTE_ORDER_MARK "\r"))

#define TOO_LONG "longer than the limit of 8 MiB"
_Static_assert(AGENT_LINE_MAX_MIB == 8, "TOO_LONG names the limit");

void agent_stream_drop(struct agent_stream *stream, const char *cause)
{
    buf_free(&stream->line);
    stream->dropped = stream->dropped ?: cause;
}

size_t agent_stream_feed(struct agent_stream *stream, const char *data, size_t size)
{
    if (stream->ready || !size)
        return 0;

    const char *newline = memchr(data, '\n', size);
    size_t length = newline ? (size_t)(newline - data) : size;

    if (length > MAX_HELD - stream->line.size)
        agent_stream_drop(stream, TOO_LONG);
    if (!stream->dropped)
        buf_add(&stream->line, data, length);
    if (!newline)
        return size;
    stream->ready = true;
    stream->number++;
    return length + 1;
}

void agent_stream_end(struct agent_stream *stream)
{
    if (stream->line.size || stream->line.failed || stream->dropped)
        agent_stream_feed(stream, "\n", 1);
}

static int parse_line(struct agent_stream *stream, const struct agent_origin *origin,
                      struct buf *event, struct error *err)
{
    const char *line = stream->line.data ? stream->line.data : "";
    size_t size = stream->line.size;

    if (stream->line.failed)
        return error_set(err, ENOMEM, "out of memory");
    /* On any line, since files get joined. */
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
        line += strlen(BYTE_ORDER_MARK);
        size -= strlen(BYTE_ORDER_MARK);
    }
    if (size && line[size - 1] == '\r')
        size--;
    if (stream->dropped)
        return error_set(err, EMSGSIZE, "%s", stream->dropped);
    if (size > AGENT_LINE_MAX)
        return error_set(err, EMSGSIZE, TOO_LONG);
    if (strspn(line, " \t\r") >= size)
        return 0;

    int r = agent_line_parse(line, size, origin, event, &stream->had_time, err);
    return r < 0 ? r : 1;
}

int agent_stream_take(struct agent_stream *stream, const struct agent_origin *origin,
                      struct buf *event, struct error *err)
{
    if (!stream->ready)
        return 0;
    buf_reset(event);

    int r = parse_line(stream, origin, event, err);
    buf_free(&stream->line);
    stream->ready = false;
    stream->dropped = NULL;
    return r < 0 ? error_set(err, r, "line %" PRIu64 ": %s", stream->number, err->text) : r;
}

void agent_stream_free(struct agent_stream *stream)
{
    buf_free(&stream->line);
}
