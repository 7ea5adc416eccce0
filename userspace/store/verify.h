/*
 * Gives each history its verdict, by the rules of docs/reference/seals.md. All I/O is the source's
 * and the caller's.
 */
#pragma once

#include "userspace/base/clock.h"
#include "userspace/store/filter.h"
#include "userspace/store/source.h"
#include "userspace/store/trust.h"
#include "userspace/store/verify_findings.h"

/* Three heartbeats. */
#define HOST_SILENCE_NS (90 * NS_PER_SECOND)

/* Valid during the call that hands it out. */
struct verify_report {
    const char *task, *stream, *host, *user, *agent;
    /* The source's stream_info.id, or 0 where it has no such stream. */
    int64_t id;
    const struct findings *findings;
    uint64_t events, sealed_seq;
    /* Empty without a valid seal. */
    const char *key;
    /* The source lacks something of it, or of what should name it. */
    bool is_partial;
    /* A task: it matches the filter. Otherwise it might, if it were whole. A host: it has one. */
    bool is_wanted;

    /* For a host: how many of the tasks that it names are wholly gone, and what it proves. */
    uint64_t absent_tasks;
    bool is_proved;
    uint64_t proved_from, proved_to;
};

struct verify_request {
    /* Null for all. An unknown one is -ESRCH, and one that several hosts used is -ENOTUNIQ. */
    const char *task;
    const struct filter *filter;
    /* Null takes any signer. */
    const struct trust *trust;
    uint64_t now;
    /* All tasks come first. With `task`, no host is reported. */
    int (*on_task)(void *context, const struct verify_report *report, struct error *err);
    int (*on_host)(void *context, const struct verify_report *report, struct error *err);
    void *context;
};

struct verify_totals {
    enum proof worst;
    uint64_t tasks[PROOF_COUNT];
    /* What belongs to no stream. */
    const struct findings *findings;
    /* No host's stream was used, so nothing is known of other tasks. */
    bool is_alone;
};

struct verifier;

/* Null without memory. It borrows what the request points to. */
struct verifier *verifier_open(const struct verify_request *request);
void verifier_close(struct verifier *verifier);
DEFINE_CLEANUP(struct verifier *, verifier_close)

/* What the source must be opened with. */
struct source_request verifier_source_request(struct verifier *verifier);
/* Once. The totals are valid until the verifier is closed. */
int verifier_run(struct verifier *verifier, struct source *source, struct verify_totals *totals,
                 struct error *err);
