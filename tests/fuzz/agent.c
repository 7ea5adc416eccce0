/* The input of `emit`. Its events are the agent's own kinds, however it is cut into pieces. */
#include "collectors/agent/stream.h"
#include "tests/fuzz/fuzz.h"

static void take_line(struct agent_stream *stream, struct buf *results)
{
    AUTO_BUF struct buf packed = {0};
    struct error err;
    int r = agent_stream_take(stream, &(struct agent_origin){0}, &packed, &err);

    if (r < 0) {
        REQUIRE(strncmp(err.text, "line ", 5) == 0);
        buf_add_text(results, err.text);
    }
    if (r <= 0)
        return;

    CLEANUP(event_destroyp)
    Tt__Event *event = tt__event__unpack(NULL, packed.size, (uint8_t *)packed.data);
    REQUIRE(event && event_layer(event->kind_case) == TT__LAYER__LAYER_AGENT);
    REQUIRE(event->source == TT__SOURCE__SOURCE_REPORTED && !event->verdict && !event->time);
    REQUIRE(!*event->task && !event->seq && !event->process);
    buf_add(results, packed.data, packed.size);
}

static void read_all(const uint8_t *data, size_t size, size_t piece, struct buf *results)
{
    CLEANUP(agent_stream_free) struct agent_stream stream = {0};

    for (size_t at = 0; at < size;) {
        at += agent_stream_feed(&stream, (const char *)data + at,
                                piece < size - at ? piece : size - at);
        take_line(&stream, results);
    }
    agent_stream_end(&stream);
    take_line(&stream, results);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf in_pieces = {0};

    read_all(data, size, size, &whole);
    read_all(data, size, 1 + size % 7, &in_pieces);
    REQUIRE(fuzz_same_bufs(&whole, &in_pieces));
    return 0;
}
