#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "userspace/cli/reading.h"
#include "userspace/store/verify.h"
#include "userspace/view/json.h"
#include "userspace/view/words.h"

/* Enough of a stream's end to hold a heartbeat and a seal, whatever one commit added. */
#define TAIL_EVENTS 1024

enum {
    HOST,
    STATE,
    HEARD,
    VERSION,
    ENGINE,
    BACKLOG,
    TASKS,
    KEY,
    COLUMNS
};

static const struct cli_syntax syntax = {
    .name = "hosts",
    .help =
        "Usage: tasktrail hosts [OPTION]...\n"
        "\n"
        "Lists hosts, with what each last said of itself. One that has not stopped and was not\n"
        "heard for 90 s is silent. Nothing here is checked: `tasktrail verify` does that.\n"
        "\n" READING_SOURCE_HELP "\n"
        "Filters\n"
        "  --host NAME, --since TIME, --until TIME\n"
        "\n"
        "Example\n"
        "  tasktrail hosts --kafka 127.0.0.1:9092\n",
    .options = (const struct option[]){READING_OPTIONS, {0}},
};

struct listing {
    /* First, since the source passes its address. */
    struct source_sink sink;
    struct reading reading;
    /* The current stream's latest. */
    Tt__Event *beat, *seal;
    /* The table's cells, escaped, each with its NUL. */
    struct buf cells;
    size_t widths[COLUMNS];
};

static void listing_free(struct listing *self)
{
    reading_free(&self->reading);
    event_destroy(self->beat);
    event_destroy(self->seal);
    buf_free(&self->cells);
}

static bool wants_tail(struct source_sink *sink, const struct stream_info *stream,
                       const struct summary *summary)
{
    (void)sink;
    return summary->last_seq + TAIL_EVENTS > stream->summary.last_seq;
}

static int take_record(struct source_sink *sink, const struct stream_info *stream,
                       ProtobufCBinaryData record, struct error *err)
{
    struct listing *self = (struct listing *)sink;
    CLEANUP(event_destroyp) Tt__Event *event = tt__event__unpack(NULL, record.len, record.data);
    Tt__Event__KindCase kind = event ? event->kind_case : TT__EVENT__KIND__NOT_SET;

    (void)stream;
    (void)err;
    if (kind == TT__EVENT__KIND_SEAL)
        event = TAKE_VALUE(self->seal, event);
    else if (kind == TT__EVENT__KIND_HEARTBEAT || kind == TT__EVENT__KIND_HOST_STOP)
        event = TAKE_VALUE(self->beat, event);
    return 0;
}

static void take_trouble(struct source_sink *sink, const struct trouble *trouble)
{
    if (trouble->kind == TROUBLE_DAMAGE)
        reading_report(&((struct listing *)sink)->reading, trouble);
}

static void add_row(struct listing *self, const char *const texts[COLUMNS])
{
    for (int i = 0; i < COLUMNS; i++) {
        size_t start = self->cells.size;

        words_add(&self->cells, bytes_of_text(*texts[i] ? texts[i] : "-"), 0);
        if (!self->cells.failed)
            self->widths[i] = MAX(self->widths[i],
                                  words_width(self->cells.data + start, self->cells.size - start));
        buf_add(&self->cells, "", 1);
    }
}

static void add_table(struct listing *self)
{
    struct buf *out = &self->reading.out;

    out->failed |= self->cells.failed;
    for (size_t at = 0, column = 0; !out->failed && at < self->cells.size;
         column = (column + 1) % COLUMNS) {
        size_t start = out->size;

        buf_add_text(out, self->cells.data + at);
        at += strlen(self->cells.data + at) + 1;
        if (column == COLUMNS - 1)
            buf_add_text(out, "\n");
        else
            words_pad(out, start, self->widths[column]);
    }
}

static void add_host_text(struct listing *self, const char *state, const char *key)
{
    static const char *const heading[COLUMNS] = {"HOST",   "STATE",   "LAST HEARD", "VERSION",
                                                 "ENGINE", "BACKLOG", "TASKS",      "KEY"};
    const Tt__Heartbeat *beat = self->beat->heartbeat;
    char time[WORDS_TIME_SIZE], heard[WORDS_TIME_SIZE], backlog[24], running[24];

    snprintf(heard, sizeof(heard), "%.19sZ", words_time(self->beat->time, time));
    snprintf(backlog, sizeof(backlog), "%" PRIu64, beat->backlog);
    snprintf(running, sizeof(running), "%" PRIu32, beat->running);
    if (!self->cells.size)
        add_row(self, heading);
    add_row(self, (const char *[]){self->beat->host, state, heard, beat->version, beat->engine,
                                   backlog, running, key});
}

static void add_host_json(struct listing *self, const char *state, const char *key)
{
    const Tt__Heartbeat *beat = self->beat->heartbeat;
    struct buf *out = &self->reading.out;

    buf_add_text(out, "{");
    json_add_text_member(out, "host", bytes_of_text(self->beat->host));
    json_add_text_member(out, "stream", bytes_of_text(self->beat->stream));
    json_add_text_member(out, "state", bytes_of_text(state));
    json_add_name(out, "last_heard");
    json_add_time(out, self->beat->time);
    json_add_text_member(out, "version", bytes_of_text(beat->version));
    json_add_text_member(out, "kernel", bytes_of_text(beat->kernel));
    json_add_text_member(out, "engine", bytes_of_text(beat->engine));
    json_add_number_member(out, "backlog", beat->backlog);
    json_add_number_member(out, "running", beat->running);
    if (*key)
        json_add_text_member(out, "key", bytes_of_text(key));
    buf_add_text(out, "}\n");
}

static int list_host(struct listing *self, struct source *source, const struct stream_info *stream,
                     struct error *err)
{
    event_destroy(TAKE(self->beat));
    event_destroy(TAKE(self->seal));

    int r = source->read(source, stream, err);
    if (r < 0 || !self->beat)
        return r;

    /* A bundle shows its hosts as they were when it was made. */
    bool is_silent = source->kind != SOURCE_BUNDLE &&
                     self->beat->time < clock_ns(CLOCK_REALTIME) - HOST_SILENCE_NS;
    const char *state = self->beat->kind_case == TT__EVENT__KIND_HOST_STOP ? "stopped"
                        : is_silent                                        ? "silent"
                                                                           : "running";
    (self->reading.json ? add_host_json : add_host_text)(self, state,
                                                         self->seal ? self->seal->seal->key : "");
    return 0;
}

static int list_hosts(struct listing *self, struct error *err)
{
    /* No task has this ID, so Kafka's reader keeps the hosts' records alone. */
    struct source_request request = {.task = "@", .sink = &self->sink, .hosts = true};
    const struct filter *filter = &self->reading.query.filter;
    CLEANUP(stream_info_free) struct stream_info stream = {0};
    CLEANUP(source_closep) struct source *source = NULL;
    int r = reader_open_source(&self->reading.query, &request, &source, err);
    bool has_host = false;

    while (r == 0 && (r = source->next_stream(source, &stream, err)) > 0) {
        bool is_listed =
            stream_is_hosts(&stream) && filter_match_host(filter, &stream) &&
            filter_match_period(filter, stream.summary.min_time, stream.summary.max_time);

        has_host |= is_listed;
        r = is_listed ? list_host(self, source, &stream, err) : 0;
    }
    add_table(self);
    if (r == 0 && source && !has_host)
        report("%s has no host's stream%s", source->name,
               reading_has_filter(&self->reading, 0) ? " that matches" : "");
    return r;
}

int cmd_hosts(int argc, char **argv)
{
    CLEANUP(listing_free)
    struct listing self = {
        .sink = {.wants = wants_tail, .record = take_record, .trouble = take_trouble}};
    struct error err;
    int option;

    while ((option = cli_next(&syntax, argc, argv)) > 0)
        if (reading_take(&self.reading, &syntax, option) != EXIT_OK)
            return EXIT_USAGE;
    if (option != CLI_END)
        return cli_exit_code(option);
    if (reading_has_filter(&self.reading,
                           1U << FILTER_HOST | 1U << FILTER_SINCE | 1U << FILTER_UNTIL))
        return cli_usage(&syntax, "only --host, --since and --until choose among hosts");
    return cli_expect_end(&syntax, argc, argv)
               ?: reading_prepare(&self.reading, &syntax)
                      ?: reading_finish(&self.reading, list_hosts(&self, &err), &err);
}
