/* What the hosts' streams say of other streams. */
#include <stdio.h>
#include <sys/param.h>

#include "userspace/store/verify_parts.h"

/* Each record on Kafka is compared with them all. Past this, the last range grows instead. */
#define MAX_WITHHELD_RANGES 1024

struct stream_notes *verify_notes_find(const struct verifier *verifier, const char *stream)
{
    struct stream_notes *notes;

    HASH_FIND_STR(verifier->notes, stream, notes);
    return notes;
}

struct stream_notes *verify_notes_of(struct verifier *verifier, const char *stream)
{
    struct stream_notes *notes = verify_notes_find(verifier, stream);
    size_t size = strlen(stream);

    if (notes)
        return notes;
    notes = calloc(1, sizeof(*notes) + size + 1);
    if (notes) {
        memcpy(notes->stream, stream, size + 1);
        HASH_ADD_KEYPTR(hh, verifier->notes, notes->stream, size, notes);
    }
    if (notes && notes->hh.tbl)
        return notes;
    free(notes);
    verifier->out_of_memory = true;
    return NULL;
}

static void keep_text(struct verifier *verifier, char **kept, const char *text)
{
    if (!*kept)
        *kept = strdup(text);
    verifier->out_of_memory |= !*kept;
}

static struct stream_notes *name_stream(struct verifier *verifier, const char *stream,
                                        const char *task)
{
    struct stream_notes *notes = verify_notes_of(verifier, stream);

    if (!notes)
        return NULL;
    keep_text(verifier, &notes->task, task);
    notes->named_by = notes->named_by ?: verifier->host;
    return notes;
}

static struct stream_notes *name_task(struct verifier *verifier, const Tt__TaskNote *note)
{
    struct stream_notes *notes = name_stream(verifier, note->stream, note->task);

    if (notes) {
        keep_text(verifier, &notes->user, note->user);
        keep_text(verifier, &notes->agent, note->agent);
    }
    return notes;
}

static void take_begun(struct verifier *verifier, const Tt__TaskNote *note, uint64_t time)
{
    struct stream_notes *notes = name_task(verifier, note);
    /* The entries of any two maps of strings are alike. */
    Tt__TaskStart start = {.n_labels = note->n_labels,
                           .labels = (Tt__TaskStart__LabelsEntry **)note->labels};

    if (!notes || notes->begun_by)
        return;
    notes->begun_by = verifier->host;
    notes->begun_time = time;
    notes->labels_match = filter_match_labels(verifier->request.filter, &start);
}

static void take_ended(struct verifier *verifier, const Tt__TaskNote *note, uint64_t time)
{
    struct stream_notes *notes = name_task(verifier, note);

    if (!notes || notes->ended_by)
        return;
    notes->ended_by = verifier->host;
    notes->ended_time = time;
    notes->last_seq = note->last_seq;
    snprintf(notes->last_seal, sizeof(notes->last_seal), "%s", note->last_seal);
}

static void take_pruned(struct verifier *verifier, const Tt__Range *range)
{
    struct stream_notes *notes = name_stream(verifier, range->stream, range->task);

    if (notes)
        notes->pruned_seq = MAX(notes->pruned_seq, range->last_seq);
}

static void take_withheld(struct verifier *verifier, const Tt__Range *range)
{
    struct stream_notes *notes = name_stream(verifier, range->stream, range->task);
    struct withheld next = {range->first_seq, range->last_seq, verifier->check.is_trusted};
    size_t count = notes ? notes->withheld.size / sizeof(next) : 0;

    for (size_t i = 0; i < count; i++) {
        struct withheld *known = (struct withheld *)notes->withheld.data + i;

        if (i + 1 == MAX_WITHHELD_RANGES ||
            (next.first_seq >= known->first_seq && next.first_seq <= known->last_seq + 1)) {
            *known = (struct withheld){MIN(known->first_seq, next.first_seq),
                                       MAX(known->last_seq, next.last_seq),
                                       known->is_trusted && next.is_trusted};
            return;
        }
    }
    if (notes) {
        buf_add(&notes->withheld, &next, sizeof(next));
        verifier->out_of_memory |= notes->withheld.failed;
    }
}

void verify_notes_take(struct verifier *verifier, const Tt__Event *event, uint64_t sealed_before)
{
    const Tt__Heartbeat *beat = event->heartbeat;
    struct host_proof *host = verifier->host;

    host->has_stopped = event->kind_case == TT__EVENT__KIND_HOST_STOP;
    if (beat->backlog == beat->n_withheld)
        host->shipped_until = sealed_before;
    for (size_t i = 0; i < beat->n_begun; i++)
        take_begun(verifier, beat->begun[i], event->time);
    for (size_t i = 0; i < beat->n_ended; i++)
        take_ended(verifier, beat->ended[i], event->time);
    for (size_t i = 0; i < beat->n_pruned; i++)
        take_pruned(verifier, beat->pruned[i]);
    for (size_t i = 0; i < beat->n_withheld; i++)
        take_withheld(verifier, beat->withheld[i]);
}

void verify_notes_free(struct verifier *verifier)
{
    struct stream_notes *notes = verifier->notes;

    HASH_CLEAR(hh, verifier->notes);
    for (struct stream_notes *next; notes; notes = next) {
        next = notes->hh.next;
        free(notes->task);
        free(notes->user);
        free(notes->agent);
        buf_free(&notes->withheld);
        findings_free(&notes->findings);
        free(notes);
    }
}
