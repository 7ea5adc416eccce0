#include <inttypes.h>
#include <stdio.h>

#include "userspace/base/clock.h"
#include "userspace/base/moment.h"
#include "userspace/cli/kafka_options.h"
#include "userspace/store/topics.h"
#include "userspace/view/words.h"

enum {
    OPTION_RETENTION = 1,
    OPTION_PARTITIONS,
    OPTION_PRINT_ACLS,
    /* Every reader opens every partition; more than this is surely a slip. */
    MOST_PARTITIONS = 1000,
    MS_PER_DAY = 86400000,
};

static const struct cli_syntax syntax = {
    .name = "kafka init",
    .help =
        "Usage: tasktrail kafka init [OPTION]...\n"
        "\n"
        "Creates the topics PREFIX.agent, .sandbox, .network and .control. It is safe to\n"
        "repeat: a topic that exists is checked and never changed.\n"
        "\n"
        "  --retention TIME     How long Kafka keeps events, such as 400d (default: unlimited)\n"
        "  --partitions N       For each topic (default: 6)\n"
        "  --print-acls         Only print the commands that give a collector and an auditor\n"
        "                       the least rights that they need\n"
        "  --kafka BROKERS      Default: the settings'\n"
        "  --kafka-config FILE  librdkafka properties, NAME=VALUE on each line\n"
        "  --kafka-prefix NAME  Default: the settings', else tasktrail\n"
        "\n"
        "Example\n"
        "  tasktrail kafka init --kafka 127.0.0.1:9092 --retention 400d\n",
    .options =
        (const struct option[]){
            {"retention", required_argument, NULL, OPTION_RETENTION},
            {"partitions", required_argument, NULL, OPTION_PARTITIONS},
            {"print-acls", no_argument, NULL, OPTION_PRINT_ACLS},
            KAFKA_OPTIONS,
            {0},
        },
};

static int take_retention(struct topics_plan *plan)
{
    uint64_t length;

    if (strcmp(optarg, "unlimited") == 0)
        plan->retention_ms = TOPICS_UNLIMITED;
    else if (moment_parse_length(optarg, &length) == 0 && length)
        plan->retention_ms = (int64_t)(length / NS_PER_MS);
    else
        return cli_usage(&syntax,
                         "--retention: \"%s\" is not a time such as 12h, 400d or 7y, "
                         "or unlimited",
                         optarg);
    return EXIT_OK;
}

static int take_partitions(struct topics_plan *plan)
{
    long count = strtol(optarg, NULL, 10);

    if (optarg[strspn(optarg, "0123456789")] || count < 1 || count > MOST_PARTITIONS)
        return cli_usage(&syntax, "--partitions: \"%s\" is not a number from 1 to %d", optarg,
                         MOST_PARTITIONS);
    plan->partitions = (int)count;
    return EXIT_OK;
}

static void add_acl(struct buf *out, const struct kafka_settings *settings, const char *who,
                    const char *operation)
{
    char name[KAFKA_TOPIC_SIZE];

    buf_add_text(out, "kafka-acls.sh --bootstrap-server ");
    words_add_quoted(out, bytes_of_text(settings->brokers ?: "BROKERS"), 0);
    buf_printf(out, " --add \\\n  --allow-principal User:tasktrail-%s --operation %s", who,
               operation);
    for (unsigned i = 0; i < KAFKA_TOPICS; i++) {
        kafka_topic_name(settings, i, name);
        buf_printf(out, "%s --topic %s", i % 2 ? "" : " \\\n ", name);
    }
    buf_add_text(out, "\n");
}

static int print_acls(const struct kafka_settings *settings)
{
    CLEANUP(buf_free) struct buf out = {0};
    struct error err;

    if (kafka_check_prefix(kafka_prefix(settings), &err) < 0)
        return cli_fail(&err);
    buf_add_text(&out, "# Put your own principals in. Write and Read each imply Describe.\n"
                       "# A collector appends, and can do nothing else.\n");
    add_acl(&out, settings, "collector", "Write");
    buf_add_text(&out, "# An auditor reads, without a consumer group.\n");
    add_acl(&out, settings, "auditor", "Read");
    buf_add_text(&out, "# Whoever has Delete or AlterConfigs on these topics, or Alter or\n"
                       "# AlterConfigs on the cluster, can erase history.\n");
    return out.failed || fputs(out.data, stdout) < 0 ? EXIT_FAILED : EXIT_OK;
}

static void print_topic(const struct topic_state *state)
{
    CLEANUP(buf_free) struct buf time = {0};

    if (state->retention_ms < 0)
        buf_add_text(&time, "unlimited");
    else if (state->retention_ms % MS_PER_DAY == 0)
        buf_printf(&time, "%" PRId64 "d", state->retention_ms / MS_PER_DAY);
    else
        words_add_duration(&time, state->retention_ms);
    printf("%s %s: %d partition%s, %d replica%s, retention %s\n",
           state->created ? "created" : "found", state->name, state->partitions,
           state->partitions == 1 ? "" : "s", state->replicas, state->replicas == 1 ? "" : "s",
           time.data ?: "");
    fflush(stdout);
}

/* How a topic that was there already differs from what was asked for, or null. */
static const char *difference(const struct topic_state *state, const struct topics_plan *plan)
{
    if (state->compacted)
        return "is compacted, so it keeps one event of each task: set its cleanup.policy to delete";
    if (state->unclean_election)
        return "can lose acknowledged events: set its unclean.leader.election.enable to false";
    if (state->retention_bytes >= 0)
        return "drops events by size: set its retention.bytes to -1";
    if (plan->retention_ms && plan->retention_ms != state->retention_ms)
        return "has another retention than was asked for: set its retention.ms";
    if (plan->partitions && plan->partitions != state->partitions)
        return "has another number of partitions than was asked for";
    return NULL;
}

static int create_topics(const struct kafka_settings *settings, const struct topics_plan *plan)
{
    struct topic_state states[KAFKA_TOPICS];
    struct error err;
    int code = EXIT_OK;

    if (!settings->brokers)
        return cli_usage(&syntax, "no brokers are named: pass --kafka BROKERS, or set "
                                  "kafka.brokers in the settings");
    if (topics_create(settings, plan, states, &err) < 0)
        return cli_fail(&err);
    for (unsigned i = 0; i < KAFKA_TOPICS; i++) {
        const char *words = difference(&states[i], plan);

        print_topic(&states[i]);
        if (words) {
            report("%s was left as it is, and %s", states[i].name, words);
            code = EXIT_FAILED;
        }
    }
    return code;
}

int cmd_kafka(int argc, char **argv)
{
    CLEANUP(kafka_options_free) struct kafka_options kafka = {0};
    struct topics_plan plan = {0};
    bool acls = false;
    struct error err;
    int option, code = EXIT_OK;

    while (code == EXIT_OK && (option = cli_next(&syntax, argc, argv)) > 0) {
        if (option == OPTION_PRINT_ACLS)
            acls = true;
        else if (option == OPTION_RETENTION)
            code = take_retention(&plan);
        else if (option == OPTION_PARTITIONS)
            code = take_partitions(&plan);
        else
            code = kafka_options_take(&kafka, &syntax, option);
    }
    if (code != EXIT_OK || option != CLI_END)
        return code ?: cli_exit_code(option);
    if (optind < argc && strcmp(argv[optind], "check") == 0)
        return cli_usage(&syntax, "`kafka check` is not in this version");
    if (argc - optind != 1 || strcmp(argv[optind], "init") != 0)
        return cli_usage(&syntax, "expected `kafka init`, with options only");
    if (acls && (plan.retention_ms || plan.partitions))
        return cli_usage(&syntax, "--print-acls creates nothing, so it takes no --retention or "
                                  "--partitions");
    if (kafka_options_resolve(&kafka, &err) < 0)
        return cli_fail(&err);
    return acls ? print_acls(&kafka.resolved) : create_topics(&kafka.resolved, &plan);
}
