/* What an alert says beyond its event: the process's command line, and the tool call. */
#pragma once

#include <jansson.h>

#include "userspace/base/buf.h"
#include "userspace/base/event.h"

/* One stream's latest processes and calls. Start from {0}, with `total` set. */
struct context {
    struct context_note *commands;
    struct context_note *calls;
    /* How many notes all streams have. */
    size_t *total;
};

int context_learn(struct context *context, const Tt__Event *event);
void context_free(struct context *context);

/* The members of an alert that come from the event. Null without memory. */
json_t *context_describe(struct context *context, const Tt__Event *event, const char *source_words);

/* A JSON string of bounded size from any bytes. */
json_t *context_string(ProtobufCBinaryData text);

const char *context_kind(const Tt__Event *event);
/* Empty where it is about no file. */
ProtobufCBinaryData context_path(const Tt__Event *event);
