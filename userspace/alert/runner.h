/* Joins a feed, the engine and the outbox. */
#pragma once

#include <signal.h>

#include "userspace/alert/engine.h"
#include "userspace/alert/outbox.h"
#include "userspace/store/record.h"

struct feed;

/* It must stay at one address. */
struct runner {
    struct engine *engine;
    /* Borrowed; null in a dry run. */
    struct outbox *outbox;
    uint64_t kinds;
    /* Earlier events only give context. */
    uint64_t since;
    /* An array of the alerts that are not stored yet. */
    json_t *raised;
    /* Its keys are the streams whose waiting alerts all come from old events. */
    json_t *muted;
};

int runner_init(struct runner *runner, const struct rules *rules, const char *source_words,
                struct error *err);
void runner_free(struct runner *runner);

bool runner_wants(const struct runner *runner, const struct summary *summary);

/* `is_old` says that the event's alerts were stored before, perhaps by another consumer. */
int runner_take(struct runner *runner, const Tt__Event *event, bool is_old, struct error *err);
/* The same for a record. One that does not decode is reported. */
int runner_take_record(struct runner *runner, ProtobufCBinaryData record, bool is_old,
                       struct error *err);

/* Moves what the engine has into the outbox. */
int runner_store(struct runner *runner, bool is_current, struct error *err);

/* Until *stop is set. */
int runner_follow(struct runner *runner, struct feed *feed, const volatile sig_atomic_t *stop,
                  struct error *err);
