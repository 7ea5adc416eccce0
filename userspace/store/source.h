/* Where the reader gets its records. Every source hands out the same streams in the same order. */
#pragma once

#include "userspace/policy/settings.h"
#include "userspace/store/tables.h"

enum trouble_kind {
    /* The source does not hold these events. */
    TROUBLE_HOLE,
    /* Its retention has removed them. */
    TROUBLE_EXPIRED,
    /* It holds something that cannot be read, or two versions of one event. */
    TROUBLE_DAMAGE,
    /* Anything else that a user should know. */
    TROUBLE_NOTE,
};

/* Something that does not stop the reading. */
struct trouble {
    enum trouble_kind kind;
    /* Null, 0 and 0 where they are not known. */
    const struct stream_info *stream;
    uint64_t first_seq;
    uint64_t last_seq;
    /* For the user. It is not escaped. */
    const char *words;
};

struct source_sink {
    /* Whether these events are worth handing out. A source need not ask. */
    bool (*wants)(struct source_sink *sink, const struct stream_info *stream,
                  const struct summary *summary);
    /* A result other than 0 ends the source's call, which returns it. */
    int (*record)(struct source_sink *sink, const struct stream_info *stream,
                  ProtobufCBinaryData record, struct error *err);
    void (*trouble)(struct source_sink *sink, const struct trouble *trouble);
};

struct source_request {
    /* Null for all. */
    const char *task;
    bool follow;
    struct source_sink *sink;
};

struct source {
    /* Steps from {0} through the history's streams in order of start. Returns 1, or 0 at the end.
     */
    int (*next_stream)(struct source *source, struct stream_info *stream, struct error *err);
    /* Hands out one stream's history in order of seq, without repeats. */
    int (*read)(struct source *source, const struct stream_info *stream, struct error *err);
    /* Waits briefly, and hands out what has followed the history. */
    int (*follow)(struct source *source, struct error *err);
    void (*close)(struct source *source);
    /* For messages: "the journal". */
    const char *name;
    struct source_request request;
};

/* The history is what the source holds at this call. They borrow what their arguments point to. */
int source_open_journal(const char *state_dir, const struct source_request *request,
                        struct source **out, struct error *err);
int source_open_kafka(const struct kafka_settings *settings, const struct source_request *request,
                      struct source **out, struct error *err);

/* Tells the sink "task T: events 3 to 7 `predicate`", where the predicate follows "are". */
void source_report(const struct source *source, enum trouble_kind kind,
                   const struct stream_info *stream, uint64_t first_seq, uint64_t last_seq,
                   const char *predicate);
void source_say(const struct source *source, enum trouble_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
