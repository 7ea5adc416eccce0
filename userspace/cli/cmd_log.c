#include <poll.h>

#include "userspace/base/clock.h"
#include "userspace/base/state.h"
#include "userspace/cli/reading.h"
#include "userspace/view/flat.h"
#include "userspace/view/timeline.h"
#include "userspace/view/words.h"

enum {
    OPTION_FOLLOW = 1,
    OPTION_ALL,
    /* How long a follower holds a folded run back, in case it grows. */
    FOLD_PATIENCE_MS = 200,
};

static const struct cli_syntax syntax = {
    .name = "log",
    .help = "Usage: tasktrail log [TASK] [OPTION]...\n"
            "\n"
            "Prints the events of one task, or of all tasks in order of start. @HOST in place of\n"
            "TASK names a host's own stream.\n"
            "\n"
            "  --follow             Go on as events come: until TASK ends, or for ever\n"
            "  --all                In text, also show seals and heartbeats; fold and shorten "
            "nothing\n" READING_HELP "\n"
            "Examples\n"
            "  tasktrail log build-42\n"
            "  tasktrail log --denied --since 7d --kafka 127.0.0.1:9092 --format json\n",
    .options =
        (const struct option[]){
            {"follow", no_argument, NULL, OPTION_FOLLOW},
            {"all", no_argument, NULL, OPTION_ALL},
            READING_OPTIONS,
            {0},
        },
};

struct log {
    struct reading reading;
    struct timeline timeline;
    uint64_t holding_since_ms;
};

static void log_free(struct log *log)
{
    reading_free(&log->reading);
    timeline_free(&log->timeline);
}

/* People see seals, pieces, repeats of a call and the hosts' own streams only on request. */
static bool is_bookkeeping(const struct log *log, const struct reader_event *item)
{
    return log->timeline.fold &&
           (item->event->kind_case == TT__EVENT__KIND_SEAL ||
            item->event->kind_case == TT__EVENT__KIND_BLOB || item->event->same_as ||
            (stream_is_hosts(item->stream) && !log->reading.query.task));
}

static int on_event(void *context, const struct reader_event *item, struct error *err)
{
    struct log *log = context;

    if (log->reading.json)
        flat_add_event(&log->reading.out, item->event);
    else if (!is_bookkeeping(log, item))
        timeline_add(&log->timeline, &log->reading.out, item->event);
    return reading_flush_if_full(&log->reading, err);
}

static int on_idle(void *context, struct error *err)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    struct log *log = context;
    uint64_t now = clock_ms();

    if (log->holding_since_ms && now - log->holding_since_ms >= FOLD_PATIENCE_MS)
        timeline_flush(&log->timeline, &log->reading.out);
    log->holding_since_ms = log->timeline.folded_events ? log->holding_since_ms ?: now : 0;

    int r = reading_flush(&log->reading, err);
    /* With `| head`, end when the reader has gone, not at the next event. */
    return r < 0 ? r : poll(&output, 1, 0) > 0 && (output.revents & (POLLERR | POLLHUP));
}

static void on_trouble(void *context, const struct trouble *trouble)
{
    struct log *log = context;

    timeline_flush(&log->timeline, &log->reading.out);
    reading_report(&log->reading, trouble);
}

static int print_events(struct log *log)
{
    struct reader_output output = {
        .event = on_event, .idle = on_idle, .trouble = on_trouble, .context = log};
    struct error err;

    log->timeline.colour = words_use_colour(STDOUT_FILENO);
    log->timeline.fold = !log->timeline.whole && !filter_picks_events(&log->reading.query.filter);

    int r = reader_events(&log->reading.query, &output, &err);
    timeline_flush(&log->timeline, &log->reading.out);
    return reading_finish(&log->reading, r, &err);
}

int cmd_log(int argc, char **argv)
{
    CLEANUP(log_free) struct log log = {0};
    int option;

    while ((option = cli_next(&syntax, argc, argv)) > 0) {
        if (option == OPTION_FOLLOW)
            log.reading.query.follow = true;
        else if (option == OPTION_ALL)
            log.timeline.whole = true;
        else if (reading_take(&log.reading, &syntax, option) != EXIT_OK)
            return EXIT_USAGE;
    }
    if (option != CLI_END)
        return cli_exit_code(option);
    if (argc - optind > 1)
        return cli_usage(&syntax, "%s is one task too many", argv[optind + 1]);
    if (optind < argc && argv[optind][0] != HOST_STREAM_MARK && !task_id_is_valid(argv[optind]))
        return cli_usage(&syntax, "\"%s\" is not a task ID", argv[optind]);
    log.reading.query.task = argv[optind];
    return reading_prepare(&log.reading, &syntax) ?: print_events(&log);
}
