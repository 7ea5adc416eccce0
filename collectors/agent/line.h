/* One line of `emit`: a flat JSON object that becomes an agent event. */
#pragma once

#include <stdint.h>

#include "userspace/base/buf.h"
#include "userspace/base/error.h"

/* No content is longer than its line, so none is cut: see AGENT_CONTENT_MAX. */
#define AGENT_LINE_MAX_MIB 8
#define AGENT_LINE_MAX ((size_t)AGENT_LINE_MAX_MIB << 20)
/* The JSON library takes up to 250 bytes for each, however short it is written. */
#define AGENT_LINE_MAX_VALUES 500000
/* Well within what the JSON parsers of those who read a history take. */
#define AGENT_LINE_MAX_DEPTH 128

/* What the sender cannot choose. Zero leaves a field out. */
struct agent_origin {
    uint64_t time;
    uint32_t pid;
};

/* Appends the encoded Event. *had_time is set where the line's own `time` was passed over. */
int agent_line_parse(const char *line, size_t size, const struct agent_origin *origin,
                     struct buf *event, bool *had_time, struct error *err);
