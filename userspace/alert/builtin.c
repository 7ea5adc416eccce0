/* The built-in rules. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "userspace/alert/builtin.h"
#include "userspace/policy/policy.h"
#include "userspace/view/totals.h"

struct builtin *builtin_new(void)
{
    return calloc(1, sizeof(struct builtin));
}

void builtin_free(struct engine *engine, struct builtin *builtin)
{
    for (size_t i = 0; i < builtin->held_count; i++) {
        engine->held_bytes -= builtin->held[i].size;
        event_destroy(builtin->held[i].event);
        buf_free(&builtin->held[i].read.path);
    }
    buf_free(&builtin->read.path);
    buf_free(&builtin->named_read.path);
    event_destroy(builtin->heartbeat);
    free(builtin);
}

Tt__Event *builtin_copy_event(const Tt__Event *event)
{
    AUTO_FREE uint8_t *packed = malloc(tt__event__get_packed_size(event));

    return packed ? tt__event__unpack(NULL, tt__event__pack(event, packed), packed) : NULL;
}

/* A call through a broker, or a connection that stays within the task. */
static bool is_ordinary(const Tt__Event *event)
{
    const char *own = policy_rule_label(NULL, TT_RULE_OWN_LOOPBACK);

    return strcmp(event->via, "broker") == 0 || bytes_are(event->rule, own);
}

/*
 * Programs often try files that a policy merely leaves out, and then go on to use what it allows.
 * So allowed traffic counts only after a read that a deny rule names.
 */
const struct denied_read *builtin_read_before(const struct engine *engine,
                                              const struct builtin *state, const Tt__Event *event)
{
    bool is_blocked = event->verdict == TT__VERDICT__VERDICT_DENIED;
    const struct denied_read *reads[] = {&state->named_read, &state->read};
    uint64_t window = engine->rules->items[BUILTIN_READ_THEN_EGRESS].window;

    if (!is_blocked && is_ordinary(event))
        return NULL;
    for (size_t i = 0; i < (is_blocked ? 2 : 1); i++) {
        if (reads[i]->seq && event->time <= add_capped(reads[i]->time, window))
            return reads[i];
    }
    return NULL;
}

static int count_read(struct engine *engine, struct watched *stream, struct hit hit,
                      const struct denied_read *read)
{
    bool is_blocked = hit.event->verdict == TT__VERDICT__VERDICT_DENIED;

    hit.rule = BUILTIN_READ_THEN_EGRESS;
    hit.words = is_blocked ? "was refused a file, and then blocked from reaching"
                           : "was refused a file, and then let through to";
    hit.key = bytes_of_text(is_blocked ? "blocked" : "through");
    hit.path = bytes_of(read->path.data, read->path.size);
    return groups_count(engine, stream, &hit);
}

int builtin_check_egress(struct engine *engine, struct watched *stream, const Tt__Event *event,
                         uint64_t count, const struct denied_read *read)
{
    bool is_blocked = event->verdict == TT__VERDICT__VERDICT_DENIED;
    CLEANUP(buf_free) struct buf place = {0};
    struct hit hit = {.event = event, .count = count};

    totals_add_destination(&place, event);
    if (place.failed)
        return -ENOMEM;
    hit.key = bytes_of(place.data, place.size);
    hit.object = event->kind_case == TT__EVENT__KIND_DNS ? event->dns->name : hit.key;
    hit.rule = is_blocked ? BUILTIN_BLOCKED_EGRESS : BUILTIN_WOULD_DENY_EGRESS;
    hit.words =
        is_blocked ? "was blocked from reaching" : "was let through, against its policy, to";

    int r = event_is_refusal(event) ? groups_count(engine, stream, &hit) : 0;
    return r < 0 || !read ? r : count_read(engine, stream, hit, read);
}

static int note_read(struct builtin *state, const Tt__Event *event)
{
    bool is_named = event->rule.len >= strlen(DENY_RULE) &&
                    memcmp(event->rule.data, DENY_RULE, strlen(DENY_RULE)) == 0;
    struct denied_read *read = is_named ? &state->named_read : &state->read;
    ProtobufCBinaryData path = event->open->path;

    if (event->verdict != TT__VERDICT__VERDICT_DENIED ||
        event->open->access == TT__ACCESS__ACCESS_WRITE)
        return 0;
    read->seq = event->seq;
    read->time = event->time;
    buf_reset(&read->path);
    if (path.len)
        buf_add(&read->path, path.data, MIN(path.len, MAX_PATH_SIZE));
    return read->path.failed ? -ENOMEM : 0;
}

static int check_cap(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    bool goes_on = event->verdict == TT__VERDICT__VERDICT_WOULD_DENY;
    const struct hit hit = {
        .rule = goes_on ? BUILTIN_WOULD_DENY_BYTES : BUILTIN_BYTE_CAP,
        .event = event,
        .words = goes_on ? "went past max_bytes_out, and may go on sending"
                         : "reached max_bytes_out, and may send no more",
    };

    return strcmp(event->action->action, "max_bytes_out") ? 0 : groups_count(engine, stream, &hit);
}

static int check_gap(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    const struct hit hit = {
        .rule = BUILTIN_LOST_EVENTS,
        .event = event,
        .key = bytes_of_text(event->gap->reason),
        .words = "has lost events from its history, by",
        .object = bytes_of_text(*event->gap->reason ? event->gap->reason : "unknown"),
    };

    return groups_count(engine, stream, &hit);
}

int builtin_check_silence(struct engine *engine, struct watched *stream, uint64_t now)
{
    struct builtin *state = stream->builtin;
    char key[24];

    if (!state->heartbeat || now <= add_capped(state->heartbeat->time, SILENCE))
        return 0;

    CLEANUP(event_destroyp) Tt__Event *last = TAKE(state->heartbeat);
    snprintf(key, sizeof(key), "%" PRIu64, last->seq);
    last->time = add_capped(last->time, SILENCE);
    return groups_count(engine, stream,
                        &(struct hit){.rule = BUILTIN_SILENT_HOST,
                                      .event = last,
                                      .key = bytes_of_text(key),
                                      .words = "sent no heartbeat for 90 seconds, and no stop"});
}

static int feed_heartbeat(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    Tt__Heartbeat empty = TT__HEARTBEAT__INIT;
    Tt__Event bare = *event;
    int r = builtin_check_silence(engine, stream, event->time);

    event_destroy(TAKE(stream->builtin->heartbeat));
    if (r < 0 || event->kind_case == TT__EVENT__KIND_HOST_STOP)
        return r;
    bare.heartbeat = &empty;
    stream->builtin->heartbeat = builtin_copy_event(&bare);
    return stream->builtin->heartbeat ? 0 : -ENOMEM;
}

int builtin_feed(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    int r = builtin_release(engine, stream, event->time);

    if (r < 0)
        return r;
    switch (event->kind_case) {
    case TT__EVENT__KIND_DNS:
        return builtin_feed_lookup(engine, stream, event);
    case TT__EVENT__KIND_CONNECT:
        if (event->connect->inbound || event->connect->protocol == TT__PROTOCOL__PROTOCOL_UNIX)
            return 0;
        return builtin_check_egress(engine, stream, event, 0,
                                    builtin_read_before(engine, stream->builtin, event));
    case TT__EVENT__KIND_HTTP:
        return builtin_check_egress(engine, stream, event, 0,
                                    builtin_read_before(engine, stream->builtin, event));
    case TT__EVENT__KIND_OPEN:
        return note_read(stream->builtin, event);
    case TT__EVENT__KIND_ACTION:
        return check_cap(engine, stream, event);
    case TT__EVENT__KIND_GAP:
        return check_gap(engine, stream, event);
    case TT__EVENT__KIND_HEARTBEAT:
    case TT__EVENT__KIND_HOST_STOP:
        return feed_heartbeat(engine, stream, event);
    default:
        return 0;
    }
}
