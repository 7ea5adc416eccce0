#include "userspace/store/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <utlist.h>
#include <zstd.h>

#include "userspace/store/tables.h"

enum {
    STREAM_NAME_BYTES = 16,
    COMPRESSION_LEVEL = 1,
};

/* A block that waits for a commit. */
struct block {
    struct block *prev, *next;
    int64_t stream_id;
    struct summary summary;
    size_t size;
    char data[];
};

struct journal_stream {
    struct journal_stream *prev, *next;
    struct journal *journal;
    /* With the events that wait. */
    struct stream_info info;
    struct stream_progress progress, stored_progress;
    uint64_t stored_events;
    /* Whether it has its row; until then `resume` is kept here. */
    bool stored;
    bool ended;
    struct buf resume;
    /* The records of its next block. */
    struct buf run;
    struct summary run_summary;
};

struct journal {
    struct sql *sql;
    ZSTD_CCtx *compressor;
    struct buf scratch;
    struct ring_mark mark;
    int64_t last_stream_id;
    struct journal_stream *streams;
    struct block *blocks;
    size_t pending;
};

static void stream_free(struct journal_stream *stream)
{
    stream_info_free(&stream->info);
    buf_free(&stream->resume);
    buf_free(&stream->run);
    free(stream);
}
DEFINE_CLEANUP(struct journal_stream *, stream_free)

static void forget_blocks(struct journal *journal)
{
    for (struct block *block = TAKE(journal->blocks), *next; block; block = next) {
        next = block->next;
        free(block);
    }
    journal->pending = 0;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    for (struct journal_stream *stream = journal->streams, *next; stream; stream = next) {
        next = stream->next;
        stream_free(stream);
    }
    forget_blocks(journal);
    buf_free(&journal->scratch);
    ZSTD_freeCCtx(journal->compressor);
    sql_close(journal->sql);
    free(journal);
}

static int load_state(struct journal *journal)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int r = sql_query(journal->sql, &row,
                      "SELECT boot_id, map_id, position, (SELECT max(id) FROM stream) FROM journal",
                      NULL);

    if (r <= 0)
        return r < 0 ? r : -EBADMSG;
    snprintf(journal->mark.boot_id, sizeof(journal->mark.boot_id), "%s", sql_text(row, 0));
    journal->mark.map_id = sqlite3_column_int64(row, 1);
    journal->mark.position = sqlite3_column_int64(row, 2);
    journal->last_stream_id = sqlite3_column_int64(row, 3);
    return 0;
}

int journal_open(const char *state_dir, struct journal **out, struct error *err)
{
    CLEANUP(journal_closep) struct journal *journal = calloc(1, sizeof(*journal));

    if (journal)
        journal->compressor = ZSTD_createCCtx();
    if (!journal || !journal->compressor)
        return error_sys(err, ENOMEM, "cannot open the journal");
    ZSTD_CCtx_setParameter(journal->compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(journal->compressor, ZSTD_c_checksumFlag, 1);

    int r = tables_open_writer(state_dir, &journal->sql, err);
    if (r < 0)
        return r;
    r = load_state(journal);
    if (r < 0)
        return sql_fail(journal->sql, r, "read the journal", err);
    *out = TAKE(journal);
    return 0;
}

const struct ring_mark *journal_mark(const struct journal *journal)
{
    return &journal->mark;
}

static int task_is_used(struct journal *journal, const char *task)
{
    int64_t id;

    for (const struct journal_stream *stream = journal->streams; stream; stream = stream->next)
        if (!stream->stored && strcmp(stream->info.task, task) == 0)
            return 1;
    return sql_number(journal->sql, &id, "SELECT id FROM stream WHERE task = ?",
                      SQL_VALUES(SQL_TEXT(task)));
}

static int name_stream(struct stream_info *info, const struct stream_identity *identity)
{
    uint8_t random[STREAM_NAME_BYTES];
    char name[2 * STREAM_NAME_BYTES + 1];

    if (getrandom(random, sizeof(random), 0) < 0)
        return -errno;
    for (size_t i = 0; i < sizeof(random); i++)
        snprintf(name + 2 * i, 3, "%02x", random[i]);
    info->stream = strdup(name);
    info->task = strdup(identity->task);
    info->user = strdup(identity->user ? identity->user : "");
    info->agent = strdup(identity->agent ? identity->agent : "");
    info->host = strdup(identity->host ? identity->host : "");
    return info->stream && info->task && info->user && info->agent && info->host ? 0 : -ENOMEM;
}

int journal_begin(struct journal *journal, const struct stream_identity *identity,
                  ProtobufCBinaryData resume, struct journal_stream **out, struct error *err)
{
    int r = task_is_used(journal, identity->task);

    if (r < 0)
        return sql_fail(journal->sql, r, "read the journal", err);
    if (r > 0)
        return error_set(err, EEXIST, "the task ID %s was already used in this state folder",
                         identity->task);

    CLEANUP(stream_freep) struct journal_stream *stream = calloc(1, sizeof(*stream));
    if (stream)
        buf_add(&stream->resume, resume.data, resume.len);
    r = !stream || stream->resume.failed ? -ENOMEM : name_stream(&stream->info, identity);
    if (r < 0 || !stream)
        return error_sys(err, r, "cannot begin the history of %s", identity->task);
    stream->journal = journal;
    stream->info.id = ++journal->last_stream_id;
    DL_APPEND(journal->streams, stream);
    *out = TAKE(stream);
    return 0;
}

/* Turns the stream's run of records into a block. On failure the run stays. */
static int close_run(struct journal_stream *stream)
{
    struct journal *journal = stream->journal;
    size_t room = ZSTD_compressBound(stream->run.size);

    buf_reset(&journal->scratch);
    void *packed = buf_reserve(&journal->scratch, room);
    if (!packed)
        return -ENOMEM;

    size_t size =
        ZSTD_compress2(journal->compressor, packed, room, stream->run.data, stream->run.size);
    struct block *block = ZSTD_isError(size) ? NULL : malloc(sizeof(*block) + size);
    if (!block)
        return -ENOMEM;
    block->stream_id = stream->info.id;
    block->summary = TAKE_VALUE(stream->run_summary, (struct summary){0});
    block->size = size;
    memcpy(block->data, packed, size);
    DL_APPEND(journal->blocks, block);
    buf_reset(&stream->run);
    return 0;
}

int journal_append(struct journal_stream *stream, Tt__Event *event)
{
    struct stream_info *info = &stream->info;
    int r = stream->run.size >= BLOCK_TARGET_SIZE ? close_run(stream) : 0;
    size_t before = stream->run.size;

    event->task = info->task;
    event->user = info->user;
    event->agent = info->agent;
    event->host = info->host;
    event->stream = info->stream;
    event->seq = info->summary.last_seq + 1;
    event->layer = event_layer(event->kind_case);
    if (r == 0)
        r = record_pack(&stream->run, event, RECORD_MAX_SIZE);
    if (r < 0)
        return r;

    struct summary one = summary_of(&(struct record_head){
        .seq = event->seq,
        .time = event->time,
        .verdict = event->verdict,
        .kind = event->kind_case,
    });
    if (event->seq == 1)
        info->start_time = event->time;
    summary_add(&info->summary, &one);
    summary_add(&stream->run_summary, &one);
    stream->journal->pending += stream->run.size - before;
    return 0;
}

struct stream_identity journal_identity(const struct journal_stream *stream)
{
    const struct stream_info *info = &stream->info;

    return (struct stream_identity){info->task, info->user, info->agent, info->host};
}

struct stream_progress *journal_progress(struct journal_stream *stream)
{
    return &stream->progress;
}

void journal_end(struct journal_stream *stream)
{
    stream->ended = true;
}

size_t journal_pending(const struct journal *journal)
{
    return journal->pending;
}

static int insert_stream(struct sql *sql, const struct journal_stream *stream)
{
    const struct stream_info *info = &stream->info;
    int r = sql_run(
        sql, "INSERT INTO stream (id, stream, task, user, agent, host) VALUES (?, ?, ?, ?, ?, ?)",
        SQL_VALUES(SQL_INT(info->id), SQL_TEXT(info->stream), SQL_TEXT(info->task),
                   SQL_TEXT(info->user), SQL_TEXT(info->agent), SQL_TEXT(info->host)));

    if (r < 0)
        return r;
    return sql_run(
        sql, "INSERT INTO open_stream VALUES (?, ?)",
        SQL_VALUES(SQL_INT(info->id), SQL_BLOB(stream->resume.data, stream->resume.size)));
}

static int store_stream(struct sql *sql, const struct journal_stream *stream)
{
    const struct stream_info *info = &stream->info;
    const struct stream_progress *progress = &stream->progress;
    int r = stream->stored ? 0 : insert_stream(sql, stream);

    /* Apart, since naming `start_time` in an update rewrites its index. */
    if (r >= 0 && !stream->stored_events && info->summary.events)
        r = sql_run(sql, "UPDATE stream SET start_time = ? WHERE id = ?",
                    SQL_VALUES(SQL_INT(info->start_time), SQL_INT(info->id)));
    if (r >= 0 && (stream->stored_events != info->summary.events ||
                   memcmp(progress, &stream->stored_progress, sizeof(*progress)) != 0))
        r = sql_run(sql,
                    "UPDATE stream SET (" SUMMARY_COLUMNS ", ring_bytes, lost, records) = "
                    "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ?",
                    SQL_VALUES(SUMMARY_VALUES(info->summary), SQL_INT(progress->ring_bytes),
                               SQL_INT(progress->lost), SQL_INT(progress->records),
                               SQL_INT(info->id)));
    if (r >= 0 && stream->ended)
        r = sql_run(sql, "DELETE FROM open_stream WHERE id = ?", SQL_VALUES(SQL_INT(info->id)));
    return r;
}

static int store_all(struct journal *journal, const struct ring_mark *mark)
{
    struct sql *sql = journal->sql;
    uint64_t events = 0;
    int r = sql_run(sql, "BEGIN IMMEDIATE", NULL);

    for (struct journal_stream *at = journal->streams; at && r >= 0; at = at->next) {
        r = at->run.size ? close_run(at) : 0;
        if (r >= 0)
            r = store_stream(sql, at);
    }
    for (const struct block *block = journal->blocks; block && r >= 0; block = block->next) {
        events += block->summary.events;
        r = sql_run(sql,
                    "INSERT INTO block (stream_id, " SUMMARY_COLUMNS ", data) "
                    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    SQL_VALUES(SQL_INT(block->stream_id), SUMMARY_VALUES(block->summary),
                               SQL_BLOB(block->data, block->size)));
    }
    if (r >= 0)
        r = sql_run(sql,
                    "UPDATE journal SET events = events + ?, boot_id = ?, map_id = ?, position = ?",
                    SQL_VALUES(SQL_INT(events), SQL_TEXT(mark->boot_id), SQL_INT(mark->map_id),
                               SQL_INT(mark->position)));
    return sql_finish(sql, r);
}

static void settle_stream(struct journal *journal, struct journal_stream *stream)
{
    if (stream->ended) {
        DL_DELETE(journal->streams, stream);
        stream_free(stream);
        return;
    }
    /* An idle task keeps no buffer. */
    if (stream->stored_events == stream->info.summary.events)
        buf_free(&stream->run);
    buf_free(&stream->resume);
    stream->stored = true;
    stream->stored_events = stream->info.summary.events;
    stream->stored_progress = stream->progress;
}

int journal_commit(struct journal *journal, const struct ring_mark *mark, struct error *err)
{
    int r = store_all(journal, mark);

    if (r < 0)
        return sql_fail(journal->sql, r, "write the journal", err);
    journal->mark = *mark;
    forget_blocks(journal);
    for (struct journal_stream *stream = journal->streams, *next; stream; stream = next) {
        next = stream->next;
        settle_stream(journal, stream);
    }
    return 0;
}

/* Loads the first open stream after the one numbered `id`. Returns 1, or 0 for none. */
static int load_open_stream(struct journal *journal, int64_t id, struct journal_stream *stream,
                            struct buf *resume)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int r = sql_query(journal->sql, &row,
                      "SELECT " STREAM_COLUMNS ", ring_bytes, lost, records, resume FROM "
                      "open_stream JOIN stream USING (id) WHERE id > ? ORDER BY id LIMIT 1",
                      SQL_VALUES(SQL_INT(id)));

    if (r > 0)
        r = stream_info_read(&stream->info, row);
    if (r <= 0)
        return r;
    stream->journal = journal;
    stream->stored = true;
    stream->stored_events = stream->info.summary.events;
    stream->progress = stream->stored_progress = (struct stream_progress){
        .ring_bytes = sqlite3_column_int64(row, STREAM_COLUMN_COUNT),
        .lost = sqlite3_column_int64(row, STREAM_COLUMN_COUNT + 1),
        .records = sqlite3_column_int64(row, STREAM_COLUMN_COUNT + 2),
    };

    const void *data = sqlite3_column_blob(row, STREAM_COLUMN_COUNT + 3);
    buf_add(resume, data, sqlite3_column_bytes(row, STREAM_COLUMN_COUNT + 3));
    return resume->failed ? -ENOMEM : 1;
}

static bool is_held(const struct journal *journal, int64_t id)
{
    for (const struct journal_stream *stream = journal->streams; stream; stream = stream->next)
        if (stream->info.id == id)
            return true;
    return false;
}

int journal_adopt(struct journal *journal,
                  int (*adopt)(struct journal_stream *stream, ProtobufCBinaryData resume,
                               void *context),
                  void *context, struct error *err)
{
    for (int64_t id = 0;;) {
        CLEANUP(stream_freep) struct journal_stream *stream = calloc(1, sizeof(*stream));
        CLEANUP(buf_free) struct buf resume = {0};
        int r = stream ? load_open_stream(journal, id, stream, &resume) : -ENOMEM;

        if (r <= 0)
            return r < 0 ? sql_fail(journal->sql, r, "read the journal", err) : 0;
        id = stream->info.id;
        if (is_held(journal, id))
            continue;
        DL_APPEND(journal->streams, stream);
        /* The callback may leave better words. */
        error_set(err, EIO, "cannot take over the task %s", stream->info.task);
        r = adopt(TAKE(stream), bytes_of(resume.data, resume.size), context);
        if (r < 0)
            return r;
    }
}

static int replay_run(const struct buf *run, uint64_t kinds,
                      void (*visit)(const Tt__Event *event, void *context), void *context)
{
    ProtobufCBinaryData rest = bytes_of(run->data, run->size), record;
    struct record_head head;

    while (record_next(&rest, &record) > 0) {
        if (record_peek(record, &head) < 0)
            return -EBADMSG;
        if (!(summary_of(&head).kinds & kinds))
            continue;

        CLEANUP(event_destroyp) Tt__Event *event = tt__event__unpack(NULL, record.len, record.data);
        if (!event)
            return -EBADMSG;
        visit(event, context);
    }
    return 0;
}

int journal_replay(struct journal_stream *stream, uint64_t kinds,
                   void (*visit)(const Tt__Event *event, void *context), void *context,
                   struct error *err)
{
    CLEANUP(buf_free) struct buf run = {0};
    struct sql *sql = stream->journal->sql;
    struct block_info block = {0};
    int r, damage = 0;

    while ((r = tables_stream_block(sql, stream->info.id, block.summary.first_seq, &block)) > 0) {
        if (!(block.summary.kinds & kinds))
            continue;
        r = tables_load_block(sql, block.id, &run);
        if (r == 0)
            r = replay_run(&run, kinds, visit, context);
        if (r == -EBADMSG)
            damage = error_set(
                err, r, "task %s: events %" PRIu64 " to %" PRIu64 " are damaged in the journal",
                stream->info.task, block.summary.first_seq, block.summary.last_seq);
        else if (r < 0)
            break;
    }
    return r < 0 ? sql_fail(sql, r, "read the journal", err) : damage;
}
