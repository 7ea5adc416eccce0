/* The local journal as a source. No transaction stays open while the sink works. */
#include <poll.h>

#include "userspace/store/source.h"

enum {
    /* A look costs microseconds, and works for a reader who may only read the files. */
    FOLLOW_INTERVAL_MS = 25,
    /* So that the caller gets a turn while a task floods the journal. */
    BLOCKS_PER_TURN = 64,
};

struct journal_source {
    struct source source;
    const char *state_dir;
    /* Null while a follower waits for a journal. */
    struct sql *sql;
    /* The history ends at this block; following starts after it. */
    int64_t horizon;
    struct buf run;
};

static int read_failure(const struct journal_source *self, int code, struct error *err)
{
    return sql_fail(self->sql, code, "read the journal", err);
}

static int next_stream(struct source *source, struct stream_info *stream, struct error *err)
{
    struct journal_source *self = (struct journal_source *)source;
    int r = self->sql ? tables_next_stream(self->sql, source->request.task, stream) : 0;

    return r < 0 ? read_failure(self, r, err) : r;
}

static int read_block(struct journal_source *self, const struct stream_info *stream,
                      const struct block_info *block, struct error *err)
{
    struct source_sink *sink = self->source.request.sink;

    if (!sink->wants(sink, stream, &block->summary))
        return 0;

    int r = tables_load_block(self->sql, block->id, &self->run);
    if (r == -EBADMSG) {
        source_report(&self->source, TROUBLE_DAMAGE, stream, block->summary.first_seq,
                      block->summary.last_seq, "damaged in the journal");
        return 0;
    }
    if (r < 0)
        return read_failure(self, r, err);

    ProtobufCBinaryData rest = bytes_of(self->run.data, self->run.size), record;
    while (r == 0 && record_next(&rest, &record) > 0)
        r = sink->record(sink, stream, record, err);
    return r;
}

static void report_hole(struct source *source, const struct stream_info *stream, uint64_t first,
                        uint64_t last)
{
    if (first <= last)
        source_report(source, TROUBLE_HOLE, stream, first, last, "missing from the journal");
}

static int read_stream(struct source *source, const struct stream_info *stream, struct error *err)
{
    struct journal_source *self = (struct journal_source *)source;
    struct block_info block = {0};
    uint64_t next = stream->pruned_seq + 1;
    int r;

    if (stream->pruned_seq)
        source_report(source, TROUBLE_EXPIRED, stream, 1, stream->pruned_seq,
                      "gone: the journal's retention has removed them");
    while ((r = tables_stream_block(self->sql, stream->id, block.summary.first_seq, &block)) > 0) {
        if (block.id > self->horizon)
            return 0;
        report_hole(source, stream, next, block.summary.first_seq - 1);
        next = block.summary.last_seq + 1;
        r = read_block(self, stream, &block, err);
        if (r)
            return r;
    }
    if (r == 0)
        report_hole(source, stream, next, stream->summary.last_seq);
    else if (r == -EBADMSG)
        source_report(source, TROUBLE_DAMAGE, stream, next, stream->summary.last_seq,
                      "out of reach, since the journal's index is damaged");
    else
        return read_failure(self, r, err);
    return 0;
}

/* Returns how many blocks there were in *count. */
static int read_new_blocks(struct journal_source *self, unsigned *count, struct error *err)
{
    CLEANUP(stream_info_free) struct stream_info stream = {0};
    const char *task = self->source.request.task;
    struct block_info block;

    for (; *count < BLOCKS_PER_TURN; ++*count) {
        int r = tables_block_after(self->sql, self->horizon, &block);

        if (r > 0 && block.stream_id != stream.id)
            r = tables_stream(self->sql, block.stream_id, &stream) ?: -EBADMSG;
        if (r <= 0 || !stream.task)
            return r < 0 ? read_failure(self, r, err) : 0;
        self->horizon = block.id;
        r = task && strcmp(task, stream.task) != 0 ? 0 : read_block(self, &stream, &block, err);
        if (r)
            return r;
    }
    return 0;
}

static int follow(struct source *source, struct error *err)
{
    struct journal_source *self = (struct journal_source *)source;
    unsigned count = 0;
    int r = self->sql ? 0 : tables_open_reader(self->state_dir, &self->sql, err);

    if (r == -ENOENT)
        r = 0;
    else if (r == 0)
        r = read_new_blocks(self, &count, err);
    if (r == 0 && !count)
        poll(NULL, 0, FOLLOW_INTERVAL_MS);
    return r;
}

static void close_source(struct source *source)
{
    struct journal_source *self = (struct journal_source *)source;

    sql_close(self->sql);
    buf_free(&self->run);
    free(self);
}

int source_open_journal(const char *state_dir, const struct source_request *request,
                        struct source **out, struct error *err)
{
    struct journal_source *self = calloc(1, sizeof(*self));

    if (!self)
        return error_sys(err, ENOMEM, "cannot read the journal");
    self->source =
        (struct source){next_stream, read_stream, follow, close_source, "the journal", *request};
    self->state_dir = state_dir;

    int r = tables_open_reader(state_dir, &self->sql, err);
    if (r == -ENOENT && request->follow) {
        source_say(&self->source, TROUBLE_NOTE, "%s has no journal yet; waiting for one",
                   state_dir);
        r = 0;
    } else if (r == 0) {
        /* The highest id ever given, which needs no page of a block that may be damaged. */
        r = sql_number(self->sql, &self->horizon,
                       "SELECT seq FROM sqlite_sequence WHERE name = 'block'", NULL);
        if (r < 0)
            read_failure(self, r, err);
    }
    if (r < 0) {
        close_source(&self->source);
        return r;
    }
    *out = &self->source;
    return 0;
}
