/* The input of `emit`, in pieces of any size, as numbered lines and their events. */
#pragma once

#include "collectors/agent/line.h"

/* Said once, at the end of a stream with `had_time`. */
#define AGENT_TIME_NOTE "note: `time` was not kept: an event's time is when tasktrail received it"

/* Start from {0}. */
struct agent_stream {
    /* Of the last whole line, from 1. */
    uint64_t number;
    bool had_time;
    /* A whole line waits for agent_stream_take(). */
    bool ready;

    struct buf line;
    const char *dropped;
};

/* Reads up to the end of one line, and returns how many bytes that took. */
size_t agent_stream_feed(struct agent_stream *stream, const char *data, size_t size);

/* Lets go of the line that is under way, which will be bad for this lasting `cause`. */
void agent_stream_drop(struct agent_stream *stream, const char *cause);

/* The input is over, which completes a last line without a newline. */
void agent_stream_end(struct agent_stream *stream);

/*
 * Returns 1 with the line's encoded Event in `event`, 0 where no line is ready or it is blank, or
 * an error that starts with the line's number. The stream goes on after an error.
 */
int agent_stream_take(struct agent_stream *stream, const struct agent_origin *origin,
                      struct buf *event, struct error *err);

void agent_stream_free(struct agent_stream *stream);
