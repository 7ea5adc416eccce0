/* What the files of the verifier share. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "userspace/store/verify.h"
#include "userspace/store/verify_stream.h"

/* One host's stream, as far as its seals vouch for it. */
struct host_proof {
    struct host_proof *prev, *next;
    struct stream_info stream;
    struct findings findings;
    uint64_t events, sealed_seq;
    char key[KEY_TEXT_SIZE];
    uint64_t whole_since, heard;
    /* Kafka had acknowledged all that was sealed up to this time, but for what is `withheld`. */
    uint64_t shipped_until;
    bool has_stopped, has_expired, is_partial, is_wanted;
    uint64_t absent_tasks;
};

/* What is known of a stream before it is read. */
struct stream_notes {
    UT_hash_handle hh;
    /* As the first note has them; null without one. */
    char *task, *user, *agent;
    /* Whose `begun` and `ended` notes name it, and when. */
    struct host_proof *begun_by, *ended_by, *named_by;
    uint64_t begun_time, ended_time;
    bool labels_match;
    uint64_t last_seq, pruned_seq;
    char last_seal[DIGEST_TEXT_SIZE];
    /* Of struct withheld. */
    struct buf withheld;
    /* Starts with what the source has said of it. */
    struct findings findings;
    bool is_seen;
    char stream[];
};

struct verifier {
    /* First, since the source passes its address. */
    struct source_sink sink;
    struct verify_request request;
    struct source *source;
    struct stream_notes *notes;
    struct host_proof *hosts;
    struct findings findings;
    struct verify_totals totals;
    uint64_t task_streams;
    /* The host of the one task that was asked for. */
    char *task_host;
    bool out_of_memory;

    /* Of the stream that is being read. */
    struct stream_check check;
    struct host_proof *host;
    /* A host's heartbeats since its last seal, as pointers. */
    struct buf unsealed;
    bool has_match, has_start, labels_match;
};

/* Makes them where there are none. Null without memory. */
struct stream_notes *verify_notes_of(struct verifier *verifier, const char *stream);
struct stream_notes *verify_notes_find(const struct verifier *verifier, const char *stream);
/* Takes a heartbeat that a seal has vouched for. `sealed_before` is the previous seal's time. */
void verify_notes_take(struct verifier *verifier, const Tt__Event *event, uint64_t sealed_before);
void verify_notes_free(struct verifier *verifier);

/* Whether the hosts' notes alone make it one of the tasks that were asked for. */
bool verify_is_chosen_by_notes(const struct verifier *verifier, const struct stream_notes *notes);
/* Calls `visit` for each task's stream that may have been asked for. */
int verify_visit_tasks(struct verifier *verifier,
                       int (*visit)(struct verifier *, const struct stream_info *, struct error *),
                       struct error *err);
/* Fails where the one task that was asked for is unknown, or on several hosts. */
int verify_find_task(struct verifier *verifier, struct error *err);

/* These add the findings that need more than the stream. They return whether it is partial. */
bool verify_judge_host(struct verifier *verifier, const struct stream_notes *notes);
bool verify_judge_task(struct verifier *verifier, const struct stream_notes *notes);
/* For a task of which the source has no stream. */
void verify_judge_absent(const struct verifier *verifier, struct stream_notes *notes);
/* Judges the period, and says which part of it is proved. */
void verify_judge_period(const struct verifier *verifier, struct host_proof *host,
                         struct verify_report *report);
