/* The payload that Claude Code gives a hook, as an agent event. */
#pragma once

#include "collectors/agent/line.h"

/* Returns 1 with the encoded Event appended, 0 where the text is no hook's payload, or an error. */
int hook_parse(struct slice text, const struct agent_origin *origin, struct buf *event,
               struct error *err);
