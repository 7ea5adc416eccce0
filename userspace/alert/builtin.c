/* The built-in rules. */
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/param.h>

#include "userspace/alert/engine_parts.h"
#include "userspace/base/clock.h"
#include "userspace/view/totals.h"

/* Three heartbeats. */
#define SILENCE (90 * NS_PER_SECOND)
/* A search goes on at once, but the look-up that ends it is recorded only with its answer. */
#define SEARCH_TIME (10 * NS_PER_SECOND)
#define DENY_RULE "files.deny"

enum {
    /* Searches under way in one task, and their bytes in all. One more is judged at once. */
    MAX_HELD = 64,
    MAX_HELD_BYTES = 32 << 20,
    /* A name that is pushed out counts as new again, which errs towards an alert. */
    RECENT_NAMES = 128,
    /* A label or a subdomain this long is rarely a word, and weighs as several names. */
    LONG_LABEL = 40,
    LONG_SUBDOMAIN = 100,
    LONG_WEIGHT = 5,
    MAX_PATH_SIZE = 1100,
};

struct recent {
    uint64_t digests[RECENT_NAMES];
    size_t next;
};

/* Refused look-ups of one name with search domains after it, which may yet prove innocent. */
struct held {
    Tt__Event *event;
    uint64_t count;
    size_t size;
};

struct denied_read {
    uint64_t seq, time;
    struct buf path;
};

struct builtin {
    struct recent resolved, asked;
    struct held held[MAX_HELD];
    size_t held_count;
    /* The latest of any sort, and the latest that a deny rule names. */
    struct denied_read read, named_read;
    /* Of a host that has not stopped, nor been called silent since. */
    Tt__Event *heartbeat;
};

struct builtin *builtin_new(void)
{
    return calloc(1, sizeof(struct builtin));
}

static struct held take_held(struct engine *engine, struct builtin *state, size_t index)
{
    struct held held = state->held[index];

    memmove(&state->held[index], &state->held[index + 1],
            (--state->held_count - index) * sizeof(held));
    engine->held_bytes -= held.size;
    return held;
}

void builtin_free(struct engine *engine, struct builtin *builtin)
{
    for (size_t i = 0; i < builtin->held_count; i++) {
        engine->held_bytes -= builtin->held[i].size;
        event_destroy(builtin->held[i].event);
    }
    buf_free(&builtin->read.path);
    buf_free(&builtin->named_read.path);
    event_destroy(builtin->heartbeat);
    free(builtin);
}

bool builtin_is_holding(const struct builtin *builtin)
{
    return builtin->held_count;
}

static Tt__Event *copy_event(const Tt__Event *event)
{
    AUTO_FREE uint8_t *packed = malloc(tt__event__get_packed_size(event));

    return packed ? tt__event__unpack(NULL, tt__event__pack(event, packed), packed) : NULL;
}

/* Whether the name was there before. */
static bool recall(struct recent *recent, ProtobufCBinaryData name, bool should_add)
{
    uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)] = {0};

    SHA256(name.data ?: (const uint8_t *)"", name.len, (uint8_t *)digest);
    for (size_t i = 0; i < RECENT_NAMES; i++) {
        if (recent->digests[i] == digest[0])
            return true;
    }
    if (should_add)
        recent->digests[recent->next++ % RECENT_NAMES] = digest[0];
    return false;
}

/* The last two labels; three beneath the likes of co.uk. Gives the longest label before them. */
static ProtobufCBinaryData domain_of(ProtobufCBinaryData name, size_t *longest)
{
    size_t start = name.len, labels = 0, wanted = 2, size = 0;

    *longest = 0;
    for (size_t at = name.len + 1; at-- > 0;) {
        if (at && name.data[at - 1] != '.') {
            size++;
            continue;
        }
        if (++labels == 2 && size <= 3 && name.len - start == 2)
            wanted = 3;
        if (labels <= wanted)
            start = at;
        else
            *longest = MAX(*longest, size);
        size = 0;
    }
    return bytes_of(name.data + start, name.len - start);
}

static int check_tunnel(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    ProtobufCBinaryData name = event->dns->name;
    struct hit hit = {.rule = BUILTIN_DNS_TUNNEL, .event = event, .count = 1};
    size_t longest;

    if (!name.len || recall(&stream->builtin->asked, name, true))
        return 0;
    hit.key = hit.object = hit.destination = domain_of(name, &longest);
    hit.weight = longest >= LONG_LABEL || name.len - hit.key.len > LONG_SUBDOMAIN ? LONG_WEIGHT : 1;
    hit.words = "asked for many different or long names, as a DNS tunnel does, beneath";
    return groups_count(engine, stream, &hit);
}

/*
 * Programs often try files that a policy merely leaves out, and then go on to use what it allows.
 * So allowed traffic counts only after a read that a deny rule names.
 */
static int check_read(struct engine *engine, struct watched *stream, struct hit hit)
{
    const Tt__Event *event = hit.event;
    bool is_blocked = event->verdict == TT__VERDICT__VERDICT_DENIED;
    const struct denied_read *reads[] = {&stream->builtin->named_read, &stream->builtin->read};

    hit.rule = BUILTIN_READ_THEN_EGRESS;
    hit.words = is_blocked ? "was refused a file, and then blocked from reaching"
                           : "was refused a file, and then let through to";
    hit.key = bytes_of_text(is_blocked ? "blocked" : "through");
    if (!is_blocked && strcmp(event->via, "broker") == 0)
        return 0;
    for (size_t i = 0; i < (is_blocked ? 2 : 1); i++) {
        if (reads[i]->seq && reads[i]->seq < event->seq &&
            event->time <= add_capped(reads[i]->time, engine->rules->items[hit.rule].window)) {
            hit.path = bytes_of(reads[i]->path.data, reads[i]->path.size);
            return groups_count(engine, stream, &hit);
        }
    }
    return 0;
}

static bool is_forbidden(const Tt__Event *event)
{
    return event->verdict == TT__VERDICT__VERDICT_DENIED ||
           event->verdict == TT__VERDICT__VERDICT_WOULD_DENY;
}

static int check_egress(struct engine *engine, struct watched *stream, const Tt__Event *event,
                        uint64_t count)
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

    int r = is_forbidden(event) ? groups_count(engine, stream, &hit) : 0;
    return r < 0 ? r : check_read(engine, stream, hit);
}

static int judge_lookup(struct engine *engine, struct watched *stream, const Tt__Event *event,
                        uint64_t count)
{
    int r = check_egress(engine, stream, event, count);

    return r < 0 ? r : check_tunnel(engine, stream, event);
}

static int release_first(struct engine *engine, struct watched *stream)
{
    struct held held = take_held(engine, stream->builtin, 0);
    int r = judge_lookup(engine, stream, held.event, held.count);

    event_destroy(held.event);
    return r;
}

int builtin_release(struct engine *engine, struct watched *stream, uint64_t now)
{
    const struct builtin *state = stream->builtin;
    int r = 0;

    while (r == 0 && state->held_count &&
           now >= add_capped(state->held[0].event->time, SEARCH_TIME))
        r = release_first(engine, stream);
    return r;
}

/* `held_count` where there is none. */
static size_t find_held(const struct builtin *state, ProtobufCBinaryData stem)
{
    size_t i = 0;

    for (; i < state->held_count; i++) {
        ProtobufCBinaryData other = state->held[i].event->dns->search_for;

        if (other.len == stem.len && memcmp(other.data, stem.data, stem.len) == 0)
            break;
    }
    return i;
}

/* Returns how many attempts were held for the name. */
static uint64_t end_search(struct engine *engine, struct builtin *state, ProtobufCBinaryData stem)
{
    size_t index = find_held(state, stem);
    struct held held =
        index < state->held_count ? take_held(engine, state, index) : (struct held){0};

    event_destroy(held.event);
    return held.count;
}

static int hold(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    struct builtin *state = stream->builtin;
    size_t index = find_held(state, event->dns->search_for);
    struct held held = {.count = MAX(event->count, 1), .size = tt__event__get_packed_size(event)};

    if (index < state->held_count) {
        state->held[index].count = add_capped(state->held[index].count, held.count);
        return 0;
    }
    if (engine->held_bytes >= MAX_HELD_BYTES)
        return judge_lookup(engine, stream, event, 0);
    if ((index == MAX_HELD && release_first(engine, stream) < 0) ||
        !(held.event = copy_event(event)))
        return -ENOMEM;
    state->held[state->held_count++] = held;
    engine->held_bytes += held.size;
    return 0;
}

/*
 * A refused name that ends in a search domain is either a step of a search or spelt in full. It is
 * a step where the name before the domain is allowed by itself, or found beneath another domain.
 */
static int feed_lookup(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    struct builtin *state = stream->builtin;
    const Tt__Dns *dns = event->dns;
    ProtobufCBinaryData stem = dns->search_for.len ? dns->search_for : dns->name;

    if (!is_forbidden(event)) {
        if (!dns->search_for.len || strcmp(dns->rcode, "NOERROR") == 0) {
            recall(&state->resolved, stem, true);
            end_search(engine, state, stem);
        }
        return strcmp(event->via, "broker") == 0 ? 0 : check_tunnel(engine, stream, event);
    }

    /* A search for a short name ends by trying it bare. */
    bool is_step = dns->search_for.len || (stem.len && !memchr(stem.data, '.', stem.len));
    if (is_step && recall(&state->resolved, stem, false))
        return 0;
    if (dns->search_for.len)
        return hold(engine, stream, event);
    return judge_lookup(engine, stream, event,
                        add_capped(end_search(engine, state, stem), MAX(event->count, 1)));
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
    stream->builtin->heartbeat = copy_event(&bare);
    return stream->builtin->heartbeat ? 0 : -ENOMEM;
}

int builtin_feed(struct engine *engine, struct watched *stream, const Tt__Event *event)
{
    int r = builtin_release(engine, stream, event->time);

    if (r < 0)
        return r;
    switch (event->kind_case) {
    case TT__EVENT__KIND_DNS:
        return feed_lookup(engine, stream, event);
    case TT__EVENT__KIND_CONNECT:
        if (event->connect->inbound || event->connect->protocol == TT__PROTOCOL__PROTOCOL_UNIX)
            return 0;
        return check_egress(engine, stream, event, 0);
    case TT__EVENT__KIND_HTTP:
        return check_egress(engine, stream, event, 0);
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
