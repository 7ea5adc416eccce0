/* What led to one event: its processes, its tool call, the model call, and what the model had read.
 */
#pragma once

#include "userspace/view/story.h"

enum chain_role {
    CHAIN_EVENT,
    /* The exec of the program that acted, and then those of its ancestors. */
    CHAIN_PROCESS,
    CHAIN_TOOL_CALL,
    CHAIN_MODEL_CALL,
    /* A tool result that the model got just before that call. */
    CHAIN_RESULT,
    /* One from an earlier turn. */
    CHAIN_EARLIER_RESULT,
    /* A message, or the model call whose input holds it. */
    CHAIN_PROMPT,
};

struct chain_step {
    enum chain_role role;
    const struct story_item *item;
    /* Why it is only a guess, or null. */
    const char *guess;
    /* Its text holds the chain's `subject`. */
    bool mentions;
};

#define CHAIN_MAX_STEPS 64

struct causes {
    struct chain_step steps[CHAIN_MAX_STEPS];
    size_t count;
    /* The name, address or file name that the event is about. It is not escaped, and may be empty.
     */
    char subject[256];
    bool is_host;
    /* Results from before the model call that have no step. */
    size_t other_results;
};

int chain_find(const struct story *story, const struct story_item *item, struct causes *out);

/* "tool_call" */
const char *chain_role_name(enum chain_role role);

/* Makes a text fit to be searched for the subject: a host is the same in any case. */
void chain_fold(const struct causes *causes, char *text, size_t size);
