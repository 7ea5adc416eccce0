/* Reads an answer's body as it comes: one JSON value, or a stream of server-sent events. */
#pragma once

#include "collectors/agent/model_api.h"

/* Start from {0} and `api`. */
struct model_answer {
    const struct model_api *api;
    enum {
        ANSWER_UNKNOWN,
        ANSWER_PLAIN,
        ANSWER_STREAM
    } form;
    /* The first bytes as they came, and how many came in all. */
    struct buf text;
    uint64_t size;
    /* Why some of it could not be read, or empty. */
    struct error fault;
    bool ended;

    /* Where a plain answer has got to. */
    size_t depth;
    bool in_string;
    bool escaped;

    struct assembly assembly;
    struct buf line;
    struct buf data;
    bool after_cr;
    bool past_first_line;
    struct buf assembled;
};

/* Returns how many bytes it took: all of them, unless the answer ended sooner. */
size_t model_answer_feed(struct model_answer *answer, ProtobufCBinaryData piece);

/* What could be read, if anything. Called once, after the last piece. */
raw_json model_answer_finish(struct model_answer *answer);

void model_answer_free(struct model_answer *answer);
