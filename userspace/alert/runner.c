#include "userspace/alert/runner.h"

#include <inttypes.h>

#include "userspace/alert/feed.h"
#include "userspace/base/clock.h"

enum {
    /* While the feed is behind. */
    STORE_INTERVAL_MS = 500,
    /* A place that lags only makes a restart read a little more. */
    KEEP_INTERVAL_MS = 1000,
};

static int collect(void *context, const json_t *alert)
{
    struct runner *runner = context;
    const char *stream = json_string_value(json_object_get(alert, "stream"));

    if (stream && json_object_get(runner->muted, stream))
        return 0;
    return json_array_append_new(runner->raised, json_deep_copy(alert)) < 0 ? -ENOMEM : 0;
}

int runner_init(struct runner *runner, const struct rules *rules, const char *source_words,
                struct error *err)
{
    runner->engine = engine_new(rules, source_words, collect, runner);
    runner->kinds = rules_kinds(rules);
    runner->raised = json_array();
    runner->muted = json_object();
    if (!runner->engine || !runner->raised || !runner->muted)
        return error_sys(err, ENOMEM, "cannot set up the rules");
    return 0;
}

void runner_free(struct runner *runner)
{
    if (runner->engine)
        engine_free(runner->engine);
    json_decref(runner->raised);
    json_decref(runner->muted);
}

bool runner_wants(const struct runner *runner, const struct summary *summary)
{
    return (summary->kinds & runner->kinds) || summary->denied || summary->would_deny;
}

int runner_take(struct runner *runner, const Tt__Event *event, bool is_old, struct error *err)
{
    bool is_muted = json_object_get(runner->muted, event->stream);
    int r = 0;

    is_old |= event->time < runner->since;
    if (is_muted && !is_old) {
        r = engine_flush(runner->engine, 0, false);
        json_object_del(runner->muted, event->stream);
    } else if (is_old && !is_muted && !engine_is_pending(runner->engine, event->stream)) {
        /* Where this fails, an alert is repeated. */
        json_object_set_new(runner->muted, event->stream, json_true());
    }
    if (r >= 0)
        r = engine_feed(runner->engine, event);
    return r < 0 ? error_sys(err, r, "cannot apply the rules") : 0;
}

int runner_take_record(struct runner *runner, ProtobufCBinaryData record, bool is_old,
                       struct error *err)
{
    CLEANUP(event_destroyp) Tt__Event *event = tt__event__unpack(NULL, record.len, record.data);
    struct record_head head;

    if (event)
        return runner_take(runner, event, is_old, err);
    if (!is_old && record_peek(record, &head) == 0)
        report("event %" PRIu64 " of stream %.*s does not decode, so no rule has seen it", head.seq,
               (int)head.stream.len, head.stream.data);
    return 0;
}

int runner_store(struct runner *runner, bool is_current, struct error *err)
{
    /* A feed that is behind may still bring events for any window. */
    uint64_t now = is_current ? clock_ns(CLOCK_REALTIME) : 0;
    int r = 0;

    /* A host's silence is news, however old its last event is. */
    if (is_current && json_object_size(runner->muted)) {
        r = engine_flush(runner->engine, now, false);
        json_object_clear(runner->muted);
    }
    if (r >= 0)
        r = engine_flush(runner->engine, now, is_current);
    if (r < 0)
        return error_sys(err, r, "cannot apply the rules");
    r = outbox_store(runner->outbox, runner->raised, err);
    if (r == 0)
        json_array_clear(runner->raised);
    return r;
}

int runner_follow(struct runner *runner, struct feed *feed, const volatile sig_atomic_t *stop,
                  struct error *err)
{
    uint64_t store_ms = clock_ms() + STORE_INTERVAL_MS, keep_ms = 0;

    for (bool is_last = false; !is_last;) {
        int state = feed->turn(feed, err);

        if (state < 0)
            return state;
        is_last = *stop;
        if (state == FEED_BEHIND && clock_ms() < store_ms && !is_last)
            continue;
        store_ms = clock_ms() + STORE_INTERVAL_MS;

        int r =
            runner_store(runner, state == FEED_CURRENT, err) ?: outbox_check(runner->outbox, err);
        if (r == 0 && (is_last || clock_ms() >= keep_ms)) {
            keep_ms = clock_ms() + KEEP_INTERVAL_MS;
            r = feed->keep(feed, err);
        }
        if (r < 0)
            return r;
    }
    return 0;
}
