/* Counts hits by rule and key, and turns the counts into alerts. */
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/param.h>
#include <utlist.h>

#include "userspace/alert/engine_parts.h"
#include "userspace/base/clock.h"
#include "userspace/store/tables.h"
#include "userspace/view/words.h"

#define HOUR (3600 * NS_PER_SECOND)

enum {
    /* A window slides in this many steps, so that a group's size does not follow its threshold. */
    SLICES = 16,
    ID_SIZE = 16,
    /* Of one rule in an hour, so that no task can bury the people who are paged. */
    TASK_ALERTS = 20,
    SHARED_ALERTS = 1000,
    /* Of one rule. The group that was hit longest ago makes room. */
    TASK_GROUPS = 256,
    SHARED_GROUPS = 16384,
    /* Once there are this many in all, a ledger keeps only a few. */
    ALL_GROUPS = 65536,
    FEW_GROUPS = TASK_ALERTS + 4,
    MAX_OBJECT_CHARACTERS = 200,
};

struct slice {
    uint64_t first_time, count, weight;
};

struct group {
    UT_hash_handle hh;
    uint8_t key[SHA256_DIGEST_LENGTH];
    struct slice slices[SLICES + 1];
    /* Null below the threshold. */
    json_t *alert;
    uint64_t count, raised_count, last_time, closes;
    char stream[STREAM_NAME_SIZE];
    /* Out of its ledger, and freed once it has been raised. */
    bool is_closed;
    /* In engine->waiting, where `prev` is not null. */
    struct group *prev, *next;
};

static void group_free(struct engine *engine, struct group *group)
{
    json_decref(group->alert);
    free(group);
    engine->group_count--;
}

static void group_close(struct engine *engine, struct ledger *ledger, struct group *group)
{
    HASH_DEL(ledger->groups, group); /* NOLINT(clang-analyzer-*): it cannot follow uthash's links */
    group->is_closed = true;
    if (!group->prev)
        group_free(engine, group);
}

void groups_close(struct engine *engine, struct ledger *ledger)
{
    while (ledger->groups)
        group_close(engine, ledger, ledger->groups);
}

static bool is_shared(const struct alert_rule *rule)
{
    return rule->filter && !(rule->group & 1U << GROUP_TASK);
}

/* A built-in rule's alert lasts as long as its task. */
static bool has_ended(const struct alert_rule *rule, const struct group *group, uint64_t time)
{
    return rule->filter && group->alert &&
           (time >= group->closes || add_capped(time, 2 * rule->window) < group->closes);
}

static struct group *get_group(struct engine *engine, struct ledger *ledger, const struct hit *hit,
                               bool is_overflow)
{
    const struct alert_rule *rule = &engine->rules->items[hit->rule];
    unsigned most = engine->group_count >= ALL_GROUPS ? FEW_GROUPS
                    : is_shared(rule)                 ? SHARED_GROUPS
                                                      : TASK_GROUPS;
    uint8_t key[SHA256_DIGEST_LENGTH] = {0};
    struct group *group;

    if (is_overflow) {
        memcpy(key, &ledger->since, sizeof(ledger->since));
        /* As in rules_add_key(): what was let through must not add to a count of denials. */
        key[sizeof(ledger->since)] = hit->event->verdict == TT__VERDICT__VERDICT_WOULD_DENY;
    } else {
        SHA256(hit->key.data ?: key, hit->key.len, key);
    }
    HASH_FIND(hh, ledger->groups, key, sizeof(key), group);
    if (group && !is_overflow && has_ended(rule, group, hit->event->time))
        group_close(engine, ledger, TAKE(group));
    if (group) {
        HASH_DEL(ledger->groups, group);
    } else {
        if (HASH_COUNT(ledger->groups) >= most)
            group_close(engine, ledger, ledger->groups);
        if (!(group = calloc(1, sizeof(*group))))
            return NULL;
        engine->group_count++;
        memcpy(group->key, key, sizeof(key));
    }
    HASH_ADD(hh, ledger->groups, key, sizeof(key), group);
    if (group->hh.tbl)
        return group;
    group->is_closed = true;
    if (!group->prev)
        group_free(engine, group);
    return NULL;
}

/* Adds the hit, and returns the sum of the window that ends with it. */
static struct slice slide(struct group *group, uint64_t window, struct slice hit)
{
    uint64_t step = window / SLICES, now = hit.first_time / step;
    struct slice *own = &group->slices[now % ARRAY_SIZE(group->slices)];
    struct slice sum = {.first_time = hit.first_time};

    if (!own->count || own->first_time / step != now)
        *own = sum;
    own->count = add_capped(own->count, hit.count);
    own->weight = add_capped(own->weight, hit.weight);
    for (size_t i = 0; i < ARRAY_SIZE(group->slices); i++) {
        const struct slice *slice = &group->slices[i];

        if (slice->count && now - slice->first_time / step <= SLICES) {
            sum.first_time = MIN(sum.first_time, slice->first_time);
            sum.count = add_capped(sum.count, slice->count);
            sum.weight = add_capped(sum.weight, slice->weight);
        }
    }
    return sum;
}

static json_t *make_id(const struct alert_rule *rule, const struct group *group, uint64_t seq)
{
    CLEANUP(buf_free) struct buf text = {0};
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char id[2 * ID_SIZE + 1];

    buf_printf(&text, "%s %s %" PRIu64 " ", rule->name, group->stream, rule->filter ? seq : 0);
    buf_add(&text, group->key, sizeof(group->key));
    if (text.failed)
        return NULL;
    SHA256((const uint8_t *)text.data, text.size, digest);
    for (size_t i = 0; i < ID_SIZE; i++)
        snprintf(id + 2 * i, 3, "%02x", digest[i]);
    return json_string(id);
}

static json_t *make_summary(const struct hit *hit, bool is_overflow)
{
    CLEANUP(buf_free) struct buf text = {0};
    bool is_hosts = *hit->event->task == HOST_STREAM_MARK;

    if (is_overflow)
        buf_add_text(&text, "Too many to list, so this alert counts the rest of the hour's: ");
    buf_add_text(&text, is_hosts ? "Host " : "Task ");
    words_add_quoted(&text, bytes_of_text(hit->event->task + is_hosts), MAX_OBJECT_CHARACTERS);
    buf_printf(&text, " %s%s", hit->words, hit->object.len ? " " : "");
    if (hit->object.len)
        words_add_quoted(&text, hit->object, MAX_OBJECT_CHARACTERS);
    return text.failed ? NULL : context_string(bytes_of(text.data, text.size));
}

static int open_alert(struct engine *engine, struct watched *stream, struct group *group,
                      const struct hit *hit, uint64_t first_time, bool is_overflow)
{
    const struct alert_rule *rule = &engine->rules->items[hit->rule];
    json_auto_t *facts = context_describe(&stream->context, hit->event, engine->source_words);
    char time[WORDS_TIME_SIZE];

    memcpy(group->stream, stream->name, sizeof(group->stream));
    json_auto_t *alert =
        json_pack("{so ss ss so ss}", "id", make_id(rule, group, hit->event->seq), "alert",
                  rule->name, "severity", rule->severity, "summary", make_summary(hit, is_overflow),
                  "time", words_time(first_time, time));
    if (json_object_update(alert, facts) ||
        (is_overflow && json_object_set_new(alert, "overflow", json_true())) ||
        (hit->path.len && json_object_set_new(alert, "path", context_string(hit->path))) ||
        (hit->destination.len &&
         json_object_set_new(alert, "destination", context_string(hit->destination))))
        return -ENOMEM;
    group->alert = TAKE(alert);
    return 0;
}

static void grow(struct engine *engine, struct group *group, const struct hit *hit, uint64_t count)
{
    uint64_t time = hit->event->time;

    group->count = add_capped(group->count, count);
    group->last_time = MAX(group->last_time, time);
    if (group->prev)
        return;
    if (time >= group->closes)
        group->closes = add_capped(time, engine->rules->items[hit->rule].window);
    /* A silence that still lasts is news, however long ago it began. */
    if (time >= engine->since || hit->rule == BUILTIN_SILENT_HOST)
        DL_APPEND(engine->waiting, group);
}

static bool may_raise(struct ledger *ledger, const struct alert_rule *rule, uint64_t time)
{
    if (!ledger->spent || time >= add_capped(ledger->since, HOUR)) {
        ledger->since = time;
        ledger->spent = 0;
    }
    if (ledger->spent == (is_shared(rule) ? SHARED_ALERTS : TASK_ALERTS))
        return false;
    ledger->spent++;
    return true;
}

int groups_count(struct engine *engine, struct watched *stream, const struct hit *hit)
{
    const struct alert_rule *rule = &engine->rules->items[hit->rule];
    struct ledger *ledger =
        is_shared(rule) ? &engine->shared[hit->rule] : &stream->rules[hit->rule].ledger;
    uint64_t count = hit->count ?: MAX(hit->event->count, 1);
    struct slice sum = {hit->event->time, count, hit->weight ?: count};

    if (rule->is_disabled)
        return 0;

    struct group *group = get_group(engine, ledger, hit, false);
    if (group && !group->alert) {
        sum = slide(group, rule->window, sum);
        if (sum.weight < rule->threshold)
            return 0;

        bool is_overflow = !may_raise(ledger, rule, hit->event->time);
        if (is_overflow) {
            group_close(engine, ledger, group);
            group = get_group(engine, ledger, hit, true);
        }
        if (group && !group->alert &&
            open_alert(engine, stream, group, hit, sum.first_time, is_overflow) < 0)
            return -ENOMEM;
    }
    if (!group)
        return -ENOMEM;
    grow(engine, group, hit, sum.count);
    return 0;
}

static void stop_waiting(struct engine *engine, struct group *group)
{
    DL_DELETE(engine->waiting, group); /* NOLINT(clang-analyzer-*): nor utlist's */
    group->prev = NULL;
    if (group->is_closed)
        group_free(engine, group);
}

/* A copy, since the receiver may keep it. */
static int raise_group(struct engine *engine, const struct group *group)
{
    json_auto_t *alert = json_deep_copy(group->alert);
    json_int_t count = (json_int_t)MIN(group->count, INT64_MAX);
    char time[WORDS_TIME_SIZE];

    if (json_object_set_new(alert, "last_time", json_string(words_time(group->last_time, time))) ||
        json_object_set_new(alert, "count", json_integer(count)) ||
        (group->raised_count && json_object_set_new(alert, "update", json_true())))
        return -ENOMEM;
    return engine->raise(engine->raise_context, alert);
}

int groups_raise(struct engine *engine, uint64_t now)
{
    for (struct group *group = engine->waiting, *next; group; group = next) {
        next = group->next;
        if (group->raised_count && !group->is_closed && now < group->closes)
            continue;

        int r = raise_group(engine, group);
        if (r < 0)
            return r;
        group->raised_count = group->count;
        stop_waiting(engine, group);
    }
    return 0;
}

bool groups_are_waiting(const struct engine *engine, const char *stream)
{
    for (const struct group *group = engine->waiting; group; group = group->next) {
        if (strcmp(group->stream, stream) == 0)
            return true;
    }
    return false;
}

void groups_abandon(struct engine *engine, const char *stream)
{
    for (struct group *group = engine->waiting, *next; group; group = next) {
        next = group->next;
        if (!stream || (group->is_closed && strcmp(group->stream, stream) == 0))
            stop_waiting(engine, group);
    }
}
