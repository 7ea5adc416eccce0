/* From events to alerts, without I/O. Windows go by the events' own times. */
#pragma once

#include "userspace/alert/alert.h"
#include "userspace/base/error.h"
#include "userspace/base/event.h"

struct rules;
struct engine;

/* The built-in rules, and those of `file` unless that is null. Errors start with FILE:LINE. */
int rules_load(const char *file, struct rules **out, struct error *err);
void rules_free(struct rules *rules);

/* EVENT_KIND_BIT of the kinds that the engine needs in any case; of others, only denials. */
uint64_t rules_kinds(const struct rules *rules);

/* `source_words` end each `why` command: " --kafka 127.0.0.1:9092". Null without memory. */
struct engine *engine_new(const struct rules *rules, const char *source_words,
                          alert_raise_fn *raise, void *context);
void engine_free(struct engine *engine);

/* Earlier events are counted, but their alert is not raised until a later one adds to it. */
void engine_set_since(struct engine *engine, uint64_t since);

/*
 * Takes each stream's events in order of seq, hosts' streams too. It raises nothing yet, so that a
 * burst becomes one alert with its count. The same events always give the same alerts and ids: a
 * caller that feeds them again after a restart drops the ids that it has already stored.
 */
int engine_feed(struct engine *engine, const Tt__Event *event);

/*
 * Raises the alerts that are waiting, and one update for each whose count has grown and whose
 * window has closed by `now`. `is_current` says that the feed has caught up with its source,
 * without which no host counts as silent. A `now` of UINT64_MAX, at the end of past events, closes
 * every window and calls no host silent for it.
 */
int engine_flush(struct engine *engine, uint64_t now, bool is_current);

/* Whether it has an alert or an update still to raise about the stream. */
bool engine_is_pending(const struct engine *engine, const char *stream);

/* The stream is now another consumer's. Streams that have ended are forgotten by themselves. */
void engine_forget(struct engine *engine, const char *stream);
