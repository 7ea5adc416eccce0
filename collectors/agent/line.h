/* One line of `emit`: a flat JSON object that becomes an agent event. */
#pragma once

#include <stdint.h>

#include "userspace/base/buf.h"
#include "userspace/base/error.h"

/* An event is never longer than its line, and with its identity it must stay under 900 KiB. */
#define AGENT_LINE_MAX_KIB 880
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
