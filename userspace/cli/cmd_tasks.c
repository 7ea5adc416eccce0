#include "userspace/cli/reading.h"
#include "userspace/view/flat.h"
#include "userspace/view/task_table.h"
#include "userspace/view/words.h"

static const struct cli_syntax syntax = {
    .name = "tasks",
    .help = "Usage: tasktrail tasks [OPTION]...\n"
            "\n"
            "Lists tasks in order of start. A period selects the tasks that ran in it, and event\n"
            "filters select those with a matching event.\n"
            "\n" READING_HELP "\n"
            "Examples\n"
            "  tasktrail tasks --since 24h --denied\n"
            "  tasktrail tasks --name '*.example.org' --kafka 127.0.0.1:9092\n",
    .options = (const struct option[]){READING_OPTIONS, {0}},
};

struct listing {
    struct reading reading;
    struct task_table table;
};

static void listing_free(struct listing *listing)
{
    reading_free(&listing->reading);
    task_table_free(&listing->table);
}

static int on_task(void *context, const struct reader_task *task, struct error *err)
{
    struct listing *listing = context;

    if (listing->reading.json)
        flat_add_task(&listing->reading.out, task);
    else
        task_table_add(&listing->table, &listing->reading.out, task);
    return reading_flush_if_full(&listing->reading, err);
}

static void on_trouble(void *context, const struct trouble *trouble)
{
    reading_report(&((struct listing *)context)->reading, trouble);
}

static int print_tasks(struct listing *listing)
{
    struct reader_output output = {.task = on_task, .trouble = on_trouble, .context = listing};
    struct error err;

    listing->table.colour = words_use_colour(STDOUT_FILENO);

    int r = reader_tasks(&listing->reading.query, &output, &err);
    task_table_flush(&listing->table, &listing->reading.out);
    return reading_finish(&listing->reading, r, &err);
}

int cmd_tasks(int argc, char **argv)
{
    CLEANUP(listing_free) struct listing listing = {0};
    int option;

    while ((option = cli_next(&syntax, argc, argv)) > 0)
        if (reading_take(&listing.reading, &syntax, option) != EXIT_OK)
            return EXIT_USAGE;
    if (option != CLI_END)
        return cli_exit_code(option);
    if (optind < argc)
        return cli_usage(&syntax, "%s is not expected here: `tasktrail log TASK` shows one task",
                         argv[optind]);
    return reading_prepare(&listing.reading, &syntax) ?: print_tasks(&listing);
}
