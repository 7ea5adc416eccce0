#include "userspace/view/chain.h"

#include <ctype.h>
#include <stdio.h>

#include "collectors/agent/links.h"
#include "userspace/view/prose.h"

enum {
    MAX_ANCESTORS = 16,
    MAX_RESULTS = 24,
    /* Of those from earlier turns: that mention the subject, and that do not. */
    MAX_MENTIONS = 8,
    MAX_EARLIER = 3,
    /* Anything shorter is found in any text by chance. */
    MIN_SUBJECT = 4,
};

struct search {
    const struct story *story;
    struct causes *out;
    bool failed;
};

const char *chain_role_name(enum chain_role role)
{
    static const char *const names[] = {
        [CHAIN_EVENT] = "event",         [CHAIN_PROCESS] = "process",
        [CHAIN_TOOL_CALL] = "tool_call", [CHAIN_MODEL_CALL] = "model_call",
        [CHAIN_RESULT] = "result",       [CHAIN_EARLIER_RESULT] = "earlier_result",
        [CHAIN_PROMPT] = "prompt",
    };

    return names[role];
}

void chain_fold(const struct causes *causes, char *text, size_t size)
{
    for (size_t i = 0; causes->is_host && i < size; i++)
        text[i] = (char)tolower((unsigned char)text[i]);
}

static Tt__Event *load(struct search *search, const struct story_item *item)
{
    Tt__Event *event = story_event(search->story, item);

    search->failed |= !event;
    return event;
}

static void add_step(struct search *search, struct chain_step step)
{
    if (step.item && search->out->count < CHAIN_MAX_STEPS)
        search->out->steps[search->out->count++] = step;
}

static ProtobufCBinaryData subject_of(const Tt__Event *event)
{
    return event->kind_case == TT__EVENT__KIND_EXEC ? event->exec->path : links_subject(event);
}

/* A file's name, with its folder's where that alone is too short. */
static void take_subject(struct search *search, const struct story_item *item)
{
    CLEANUP(event_destroyp) Tt__Event *event = load(search, item);
    ProtobufCBinaryData whole = event ? subject_of(event) : bytes_of(NULL, 0);

    if (whole.len < MIN_SUBJECT)
        return;

    const uint8_t *slash = memrchr(whole.data, '/', whole.len - MIN_SUBJECT);
    const uint8_t *start = slash ? slash + 1 : whole.data;
    snprintf(search->out->subject, sizeof(search->out->subject), "%.*s",
             (int)(whole.data + whole.len - start), start);
    search->out->is_host = event_layer(item->kind) == TT__LAYER__LAYER_NETWORK && !slash;
    chain_fold(search->out, search->out->subject, strlen(search->out->subject));
}

static void add_ancestors(struct search *search, const struct story_item *item)
{
    const struct story *story = search->story;
    const struct story_item *exec = story_find(story, item->exec_seq);

    for (int count = 0; exec && exec->process && count < MAX_ANCESTORS; count++) {
        const struct story_process *process = exec->process;
        const struct story_item *earlier = exec;

        if (exec != item)
            add_step(search, (struct chain_step){.role = CHAIN_PROCESS, .item = exec});
        /* Its previous event tells what it was running before, and a fork what its parent was. */
        do
            earlier = earlier > story->items ? earlier - 1 : NULL;
        while (earlier && earlier->process != process);
        exec = earlier ? story_find(story, earlier->exec_seq) : NULL;
    }
}

static bool is_before(const struct story_item *a, const struct story_item *b)
{
    return (a->is_late || b->is_late) && a->time != b->time ? a->time < b->time : a->seq < b->seq;
}

/* The latest of a kind before `limit`, by when they happened. */
static const struct story_item *latest(const struct story *story, Tt__Event__KindCase kind,
                                       const struct story_item *limit)
{
    const struct story_item *best = NULL;

    for (size_t i = 0; i < story->agent_count; i++) {
        const struct story_item *item = &story->items[story->agent_items[i]];

        if (item->kind == kind && !item->is_repeat && is_before(item, limit) &&
            (!best || is_before(best, item)))
            best = item;
    }
    return best;
}

/* Each of these adds its step, and returns the item from which the search goes on. */
static const struct story_item *add_tool_call(struct search *search, const struct story_item *item)
{
    static const char *const guesses[] = {
        [TT__LINK__LINK_ARGUMENTS] = "its arguments fit",
        [TT__LINK__LINK_TIME] = "no other call was under way",
    };
    const struct story_item *call = item->call ? story_find(search->story, item->call->seq) : NULL;
    const char *guess =
        (unsigned)item->link < ARRAY_SIZE(guesses) ? guesses[item->link] : "the history says so";

    if (call == item || (!call && event_layer(item->kind) == TT__LAYER__LAYER_AGENT))
        return item;
    if (call && !guess && item->call->shares_id)
        guess = "several calls had its ID, and this is the latest";
    /* A certain ID that no tool_call has must not be put down to another call. */
    if (!call && item->link != TT__LINK__LINK_EXACT) {
        call = latest(search->story, TT__EVENT__KIND_TOOL_CALL, item);
        guess = "it is only the latest call before the event";
    }
    add_step(search, (struct chain_step){CHAIN_TOOL_CALL, call, guess, false});
    return call ?: item;
}

static const struct story_item *add_model_call(struct search *search, const struct story_item *item)
{
    CLEANUP(event_destroyp) Tt__Event *event = load(search, item);
    const struct story_item *call = NULL;
    const char *guess = NULL;

    if (!event || item->kind == TT__EVENT__KIND_MODEL_CALL)
        return item;
    if (item->kind == TT__EVENT__KIND_TOOL_CALL)
        call = story_find(search->story, event->tool_call->model_call_seq);
    if (event->source != TT__SOURCE__SOURCE_OBSERVED)
        guess = "the agent said so";
    if (!call || call->kind != TT__EVENT__KIND_MODEL_CALL) {
        call = latest(search->story, TT__EVENT__KIND_MODEL_CALL, item);
        guess = "it is only the latest model call before";
    }
    add_step(search, (struct chain_step){CHAIN_MODEL_CALL, call, guess, false});
    return call ?: item;
}

static bool mentions(struct search *search, const struct story_item *item)
{
    const char *subject = search->out->subject;
    CLEANUP(event_destroyp) Tt__Event *event = *subject ? load(search, item) : NULL;
    CLEANUP(buf_free) struct buf text = {0};

    if (!event || !prose_add_event(&text, event))
        return false;
    chain_fold(search->out, text.data, text.size);
    return memmem(text.data, text.size, subject, strlen(subject));
}

/* Newest first. An injection can wait some turns, so a mention counts however old it is. */
static void add_results(struct search *search, const struct story_item *anchor)
{
    const struct story *story = search->story;
    const struct story_item *turn = latest(
        story,
        anchor->kind == TT__EVENT__KIND_MODEL_CALL ? anchor->kind : TT__EVENT__KIND_TOOL_CALL,
        anchor);
    size_t fresh = 0, mentioning = 0, earlier = 0;

    for (size_t i = story->agent_count; i > 0; i--) {
        const struct story_item *item = &story->items[story->agent_items[i - 1]];

        if (item->kind != TT__EVENT__KIND_TOOL_RESULT || item->is_repeat ||
            !is_before(item, anchor))
            continue;

        bool is_fresh = !turn || is_before(turn, item);
        struct chain_step step = {is_fresh ? CHAIN_RESULT : CHAIN_EARLIER_RESULT, item, NULL,
                                  mentions(search, item)};
        if ((is_fresh && fresh++ < MAX_RESULTS) || (step.mentions && mentioning++ < MAX_MENTIONS) ||
            (!is_fresh && earlier++ < MAX_EARLIER))
            add_step(search, step);
        else
            search->out->other_results++;
    }
}

static bool holds_prompt(struct search *search, const struct story_item *item)
{
    CLEANUP(event_destroyp) Tt__Event *event = load(search, item);
    CLEANUP(buf_free) struct buf text = {0};

    if (event && item->kind == TT__EVENT__KIND_MESSAGE && event->message->role.len &&
        (event->message->role.len != 4 || memcmp(event->message->role.data, "user", 4) != 0))
        return false;
    return event && prose_add_event(&text, event);
}

static void add_prompt(struct search *search, const struct story_item *anchor)
{
    const struct story *story = search->story;
    const struct story_item *best = NULL;

    for (size_t i = story->agent_count; i > 0; i--) {
        const struct story_item *item = &story->items[story->agent_items[i - 1]];

        if ((item->kind == TT__EVENT__KIND_MODEL_CALL || item->kind == TT__EVENT__KIND_MESSAGE) &&
            !item->is_repeat && (item == anchor || is_before(item, anchor)) &&
            (!best || is_before(best, item)) && holds_prompt(search, item))
            best = item;
    }
    if (best)
        add_step(search, (struct chain_step){CHAIN_PROMPT, best, NULL, mentions(search, best)});
}

int chain_find(const struct story *story, const struct story_item *item, struct causes *out)
{
    struct search search = {story, out, false};

    *out = (struct causes){0};
    take_subject(&search, item);
    add_step(&search, (struct chain_step){.role = CHAIN_EVENT, .item = item});
    add_ancestors(&search, item);

    const struct story_item *anchor = add_model_call(&search, add_tool_call(&search, item));
    add_results(&search, anchor);
    add_prompt(&search, anchor);
    return search.failed ? -ENOMEM : 0;
}
