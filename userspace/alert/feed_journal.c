/*
 * The journal as a feed. Its place is a block's id. A stream that is first met in its middle is fed
 * again from its start, so that the engine knows its processes and tool calls.
 */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>
#include <uthash.h>

#include "userspace/alert/feed.h"
#include "userspace/store/tables.h"

enum {
    /* A look costs microseconds. */
    LOOK_INTERVAL_MS = 10,
    BLOCKS_PER_TURN = 16,
};

struct followed {
    UT_hash_handle hh;
    int64_t id;
    struct stream_info info;
    /* Its first block since the engine last had nothing pending about it, or 0. */
    int64_t hold;
    bool has_ended;
};

struct journal_feed {
    struct feed feed;
    struct runner *runner;
    const char *state_dir;
    /* Null while there is no journal. */
    struct sql *sql;
    char name[64];
    /* Blocks: the last that was read, and the last that the outbox calls dealt with. */
    int64_t cursor, kept;
    struct followed *streams;
    struct buf run;
    bool is_current;
};

static int read_failure(const struct journal_feed *self, int code, struct error *err)
{
    return sql_fail(self->sql, code, "read the journal", err);
}

static int feed_block(struct journal_feed *self, struct followed *stream,
                      const struct block_info *block, bool is_old, struct error *err)
{
    stream->has_ended |= !!(block->summary.kinds & EVENT_KIND_BIT(TT__EVENT__KIND_TASK_END));
    if (!runner_wants(self->runner, &block->summary))
        return 0;

    int r = tables_load_block(self->sql, block->id, &self->run);
    if (r == -EBADMSG) {
        report("task %s: events %" PRIu64 " to %" PRIu64 " cannot be read, so no rule sees them",
               stream->info.task, block->summary.first_seq, block->summary.last_seq);
        return 0;
    }
    if (r < 0)
        return read_failure(self, r, err);

    ProtobufCBinaryData rest = bytes_of(self->run.data, self->run.size), record;
    for (r = 0; r == 0 && record_next(&rest, &record) > 0;) {
        struct record_head head;

        if (record_peek(record, &head) < 0) {
            report("task %s: a record in the journal is not an event", stream->info.task);
            continue;
        }

        struct summary summary = summary_of(&head);
        if (runner_wants(self->runner, &summary))
            r = runner_take_record(self->runner, record, is_old, err);
    }
    return r;
}

static int feed_past(struct journal_feed *self, struct followed *stream, struct error *err)
{
    struct block_info block = {0};
    int r;

    while ((r = tables_stream_block(self->sql, stream->id, block.summary.first_seq, &block)) > 0 &&
           block.id <= self->cursor) {
        r = feed_block(self, stream, &block, true, err);
        if (r < 0)
            return r;
    }
    return r < 0 ? read_failure(self, r, err) : 0;
}

static int find_stream(struct journal_feed *self, int64_t id, struct followed **out,
                       struct error *err)
{
    HASH_FIND(hh, self->streams, &id, sizeof(id), *out);
    if (*out)
        return 0;

    struct followed *stream = *out = calloc(1, sizeof(*stream));
    if (!stream)
        return error_sys(err, ENOMEM, "cannot follow the journal");
    stream->id = id;
    HASH_ADD(hh, self->streams, id, sizeof(id), stream);

    int r = tables_stream(self->sql, id, &stream->info) ?: -EBADMSG;
    return r < 0 ? read_failure(self, r, err) : feed_past(self, stream, err);
}

/* A host that has fallen silent brings no block that would have its stream read. */
static int recall_hosts(struct journal_feed *self, struct error *err)
{
    for (int64_t id = 0;;) {
        struct followed *stream;
        int r = sql_number(self->sql, &id,
                           "SELECT id FROM stream WHERE task GLOB '@*' AND id > ? ORDER BY id",
                           SQL_VALUES(SQL_INT(id)));

        if (r <= 0)
            return r < 0 ? read_failure(self, r, err) : 0;
        r = find_stream(self, id, &stream, err);
        if (r < 0)
            return r;
    }
}

static int name_journal(struct journal_feed *self, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int r = sql_query(self->sql, &row, "SELECT identity FROM journal", NULL) ?: -EBADMSG;

    if (r < 0)
        return read_failure(self, r, err);
    snprintf(self->name, sizeof(self->name), "journal %s", sql_text(row, 0));
    return 0;
}

static int attach(struct journal_feed *self, struct error *err)
{
    int r = tables_open_reader(self->state_dir, &self->sql, err);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    r = name_journal(self, err) ?: outbox_place(self->runner->outbox, self->name, &self->kept, err);
    self->cursor = self->kept;
    return r ?: recall_hosts(self, err);
}

/* Returns 1, or 0 where there is none. */
static int take_next_block(struct journal_feed *self, struct error *err)
{
    struct block_info block;
    struct followed *stream;
    int r = tables_block_after(self->sql, self->cursor, &block);

    if (r <= 0)
        return r < 0 ? read_failure(self, r, err) : 0;
    if (self->cursor && block.id > self->cursor + 1)
        report("the journal's retention removed events before any rule saw them");
    r = find_stream(self, block.stream_id, &stream, err);
    if (r < 0)
        return r;
    stream->hold = stream->hold ?: block.id;
    self->cursor = block.id;
    return feed_block(self, stream, &block, false, err) ?: 1;
}

static int turn(struct feed *feed, struct error *err)
{
    struct journal_feed *self = (struct journal_feed *)feed;

    if (self->is_current || !self->sql)
        poll(NULL, 0, LOOK_INTERVAL_MS);

    int r = self->sql ? 0 : attach(self, err);
    if (r < 0 || !self->sql)
        return r ?: FEED_WAITING;
    for (unsigned count = 0; count < BLOCKS_PER_TURN; count++) {
        r = take_next_block(self, err);
        if (r <= 0)
            break;
    }
    self->is_current = r == 0;
    return r < 0 ? r : self->is_current ? FEED_CURRENT : FEED_BEHIND;
}

static void drop_stream(struct journal_feed *self, struct followed *stream)
{
    HASH_DEL(self->streams, stream);
    stream_info_free(&stream->info);
    free(stream);
}

static int keep(struct feed *feed, struct error *err)
{
    struct journal_feed *self = (struct journal_feed *)feed;
    struct followed *stream, *next;
    int64_t place = self->cursor;

    HASH_ITER(hh, self->streams, stream, next)
    {
        if (engine_is_pending(self->runner->engine, stream->info.stream))
            place = stream->hold ? MIN(place, stream->hold - 1) : place;
        else if (stream->has_ended)
            drop_stream(self, stream);
        else
            stream->hold = 0;
    }
    if (place <= self->kept)
        return 0;
    self->kept = place;
    return outbox_keep_place(self->runner->outbox, self->name, place, err);
}

static void close_feed(struct feed *feed)
{
    struct journal_feed *self = (struct journal_feed *)feed;
    struct followed *stream, *next;

    HASH_ITER(hh, self->streams, stream, next)
    {
        drop_stream(self, stream);
    }
    sql_close(self->sql);
    buf_free(&self->run);
    free(self);
}

int feed_open_journal(struct runner *runner, const char *state_dir, struct feed **out,
                      struct error *err)
{
    struct journal_feed *self = malloc(sizeof(*self));

    if (!self)
        return error_sys(err, ENOMEM, "cannot follow the journal");
    *self = (struct journal_feed){
        .feed = {turn, keep, close_feed}, .runner = runner, .state_dir = state_dir};

    int r = attach(self, err);
    if (r < 0) {
        close_feed(&self->feed);
        return r;
    }
    if (!self->sql)
        report("%s has no journal yet; waiting for one", state_dir);
    *out = &self->feed;
    return 0;
}
