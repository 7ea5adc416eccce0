#include "userspace/alert/engine.h"

#include <stdio.h>

#include "userspace/alert/engine_parts.h"
#include "userspace/store/tables.h"
#include "userspace/view/totals.h"

/* Tasks of lost hosts never end. Beyond this many, the quietest is treated as if it had. */
#define MAX_STREAMS 16384

struct engine *engine_new(const struct rules *rules, const char *source_words,
                          alert_raise_fn *raise, void *context)
{
    AUTO_FREE char *words = strdup(source_words ?: "");
    struct engine *engine = words ? calloc(1, sizeof(*engine)) : NULL;

    if (!engine)
        return NULL;
    engine->rules = rules;
    engine->source_words = TAKE(words);
    engine->raise = raise;
    engine->raise_context = context;
    return engine;
}

void engine_set_since(struct engine *engine, uint64_t since)
{
    engine->since = since;
}

static void stream_free(struct engine *engine, struct watched *stream)
{
    for (size_t i = 0; i < engine->rules->count; i++)
        groups_close(engine, &stream->rules[i].ledger);
    context_free(&stream->context);
    builtin_free(engine, stream->builtin);
    free(stream);
}

static void stream_drop(struct engine *engine, struct watched *stream)
{
    HASH_DEL(engine->streams, stream); /* NOLINT(clang-analyzer-*): it cannot follow the links */
    stream_free(engine, stream);
}

static int stream_end(struct engine *engine, struct watched *stream)
{
    int r = builtin_release(engine, stream, UINT64_MAX);

    stream_drop(engine, stream);
    return r;
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    while (engine->streams)
        stream_drop(engine, engine->streams);
    for (size_t i = 0; i < engine->rules->count; i++)
        groups_close(engine, &engine->shared[i]);
    groups_abandon(engine, NULL);
    free(engine->source_words);
    free(engine);
}

static struct watched *stream_find(const struct engine *engine, const char *name)
{
    struct watched *stream;

    HASH_FIND(hh, engine->streams, name, strnlen(name, STREAM_NAME_SIZE - 1), stream);
    return stream;
}

static struct watched *stream_new(struct engine *engine, const char *name)
{
    struct watched *stream;

    if (HASH_COUNT(engine->streams) >= MAX_STREAMS && stream_end(engine, engine->streams) < 0)
        return NULL;
    stream = calloc(1, sizeof(*stream) + engine->rules->count * sizeof(stream->rules[0]));
    if (!stream || !(stream->builtin = builtin_new())) {
        free(stream);
        return NULL;
    }
    snprintf(stream->name, sizeof(stream->name), "%s", name);
    stream->context.total = &engine->note_count;
    return stream;
}

static struct watched *stream_get(struct engine *engine, const char *name)
{
    struct watched *stream = stream_find(engine, name);

    if (stream && !stream->hh.next)
        return stream;
    if (stream)
        HASH_DEL(engine->streams, stream);
    else if (!(stream = stream_new(engine, name)))
        return NULL;
    HASH_ADD(hh, engine->streams, name[0], strlen(stream->name), stream);
    if (stream->hh.tbl)
        return stream;
    stream_free(engine, stream);
    return NULL;
}

static int count_match(struct engine *engine, struct watched *stream, size_t index,
                       const Tt__Event *event)
{
    const struct alert_rule *rule = &engine->rules->items[index];
    CLEANUP(buf_free) struct buf key = {0};
    CLEANUP(buf_free) struct buf place = {0};
    struct hit hit = {.rule = index, .event = event, .object = context_path(event)};
    char words[256];

    snprintf(words, sizeof(words), "matched %s: %s%s", rule->name,
             event->verdict == TT__VERDICT__VERDICT_DENIED       ? "denied "
             : event->verdict == TT__VERDICT__VERDICT_WOULD_DENY ? "forbidden but let through, "
                                                                 : "",
             context_kind(event));
    if (totals_add_destination(&place, event))
        hit.object = bytes_of(place.data, place.size);
    rules_add_key(&key, rule, event);
    hit.key = bytes_of(key.data, key.size);
    hit.words = words;
    return key.failed || place.failed ? -ENOMEM : groups_count(engine, stream, &hit);
}

static int try_rules(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    int r = 0;

    for (size_t i = BUILTIN_RULES; r == 0 && i < engine->rules->count; i++) {
        const struct alert_rule *rule = &engine->rules->items[i];

        if (event->kind_case == TT__EVENT__KIND_TASK_START)
            stream->rules[i].has_labels = filter_match_labels(rule->filter, event->task_start);
        if ((stream->rules[i].has_labels || !rule->filter->counts[FILTER_LABEL]) &&
            rules_match(rule, event))
            r = count_match(engine, stream, i, event);
    }
    return r;
}

int engine_feed(struct engine *engine, const Tt__Event *event)
{
    /* A seal follows a task's end, and must not bring its stream back. */
    if (event->kind_case == TT__EVENT__KIND_SEAL || event->kind_case == TT__EVENT__KIND_BLOB)
        return 0;

    struct watched *stream = stream_get(engine, event->stream);
    if (!stream)
        return -ENOMEM;
    if (event->seq <= stream->seq)
        return 0;
    stream->seq = event->seq;

    int r = context_learn(&stream->context, event);
    if (r == 0)
        r = builtin_feed(engine, stream, event);
    if (r == 0 && *event->task != HOST_STREAM_MARK)
        r = try_rules(engine, stream, event);
    if (r == 0 && event->kind_case == TT__EVENT__KIND_TASK_END)
        r = stream_end(engine, stream);
    return r;
}

int engine_flush(struct engine *engine, uint64_t now, bool is_current)
{
    bool is_end = now == UINT64_MAX;
    int r = 0;

    for (struct watched *stream = engine->streams; r == 0 && stream && (is_current || is_end);
         stream = stream->hh.next) {
        r = builtin_release(engine, stream, now);
        if (r == 0 && !is_end)
            r = builtin_check_silence(engine, stream, now);
    }
    return r < 0 ? r : groups_raise(engine, now);
}

bool engine_is_pending(const struct engine *engine, const char *stream)
{
    const struct watched *watched = stream_find(engine, stream);

    return (watched && builtin_is_holding(watched->builtin)) || groups_are_waiting(engine, stream);
}

void engine_forget(struct engine *engine, const char *stream)
{
    struct watched *watched = stream_find(engine, stream);

    if (watched)
        stream_drop(engine, watched);
    groups_abandon(engine, stream);
}
