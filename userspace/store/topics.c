#include "userspace/store/topics.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "userspace/base/clock.h"

enum {
    CONNECT_TIMEOUT_MS = 10000,
    REQUEST_TIMEOUT_MS = 30000,
    RETRY_MS = 100,
    MOST_REPLICAS = 3,
};

DEFINE_CLEANUP(rd_kafka_queue_t *, rd_kafka_queue_destroy)
DEFINE_CLEANUP(rd_kafka_event_t *, rd_kafka_event_destroy)
DEFINE_CLEANUP(rd_kafka_AdminOptions_t *, rd_kafka_AdminOptions_destroy)
DEFINE_CLEANUP(rd_kafka_NewTopic_t *, rd_kafka_NewTopic_destroy)
DEFINE_CLEANUP(rd_kafka_ConfigResource_t *, rd_kafka_ConfigResource_destroy)
DEFINE_CLEANUP(const struct rd_kafka_metadata *, rd_kafka_metadata_destroy)

struct admin {
    struct kafka kafka;
    rd_kafka_queue_t *queue;
    rd_kafka_AdminOptions_t *options;
};

static void admin_close(struct admin *admin)
{
    rd_kafka_AdminOptions_destroyp(&admin->options);
    rd_kafka_queue_destroyp(&admin->queue);
    kafka_close(&admin->kafka);
}

static int admin_open(struct admin *admin, const struct kafka_settings *settings, struct error *err)
{
    int r = kafka_open(&admin->kafka, settings, KAFKA_ADMIN, NULL, err);
    char cause[256];

    if (r < 0)
        return r;
    admin->queue = rd_kafka_queue_new(admin->kafka.client);
    admin->options = rd_kafka_AdminOptions_new(admin->kafka.client, RD_KAFKA_ADMIN_OP_ANY);
    if (rd_kafka_AdminOptions_set_request_timeout(admin->options, REQUEST_TIMEOUT_MS, cause,
                                                  sizeof(cause)))
        return error_set(err, EINVAL, "cannot set up Kafka: %s", cause);
    return 0;
}

/* Returns the number of brokers. */
static int count_brokers(struct admin *admin, struct error *err)
{
    CLEANUP(rd_kafka_metadata_destroyp) const struct rd_kafka_metadata *metadata = NULL;
    rd_kafka_resp_err_t code = rd_kafka_metadata(admin->kafka.client, 0, admin->kafka.topics[0],
                                                 &metadata, CONNECT_TIMEOUT_MS);

    return code ? kafka_unreachable(&admin->kafka, code, err) : metadata->broker_cnt;
}

static int await_answer(struct admin *admin, rd_kafka_event_t **answer, struct error *err)
{
    *answer = rd_kafka_queue_poll(admin->queue, 2 * REQUEST_TIMEOUT_MS);
    if (!*answer)
        return kafka_unreachable(&admin->kafka, RD_KAFKA_RESP_ERR__TIMED_OUT, err);
    if (rd_kafka_event_error(*answer))
        return error_set(err, EIO, "Kafka at %s: %s", admin->kafka.brokers,
                         rd_kafka_event_error_string(*answer));
    return 0;
}

static void configure(rd_kafka_NewTopic_t *topic, const struct topics_plan *plan, int replicas)
{
    char retention[24];

    snprintf(retention, sizeof(retention), "%" PRId64, plan->retention_ms ?: TOPICS_UNLIMITED);
    /* Compaction would keep one event for each task. */
    rd_kafka_NewTopic_set_config(topic, "cleanup.policy", "delete");
    rd_kafka_NewTopic_set_config(topic, "retention.ms", retention);
    rd_kafka_NewTopic_set_config(topic, "retention.bytes", "-1");
    rd_kafka_NewTopic_set_config(topic, "unclean.leader.election.enable", "false");
    rd_kafka_NewTopic_set_config(topic, "min.insync.replicas",
                                 replicas == MOST_REPLICAS ? "2" : "1");
    /* The largest event must fit, whatever the brokers' default. */
    rd_kafka_NewTopic_set_config(topic, "max.message.bytes", "2097152");
    rd_kafka_NewTopic_set_config(topic, "message.timestamp.type", "CreateTime");
}

static int create(struct admin *admin, const struct topics_plan *plan, int replicas,
                  struct topic_state *state, struct error *err)
{
    CLEANUP(rd_kafka_event_destroyp) rd_kafka_event_t *answer = NULL;
    char cause[256];
    CLEANUP(rd_kafka_NewTopic_destroyp)
    rd_kafka_NewTopic_t *topic = rd_kafka_NewTopic_new(
        state->name, plan->partitions ?: TOPICS_DEFAULT_PARTITIONS, replicas, cause, sizeof(cause));
    size_t count;

    if (!topic)
        return error_set(err, EINVAL, "cannot create the topic %s: %s", state->name, cause);
    configure(topic, plan, replicas);
    rd_kafka_CreateTopics(admin->kafka.client, &topic, 1, admin->options, admin->queue);

    int r = await_answer(admin, &answer, err);
    if (r < 0)
        return r;

    const rd_kafka_topic_result_t **results =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(answer), &count);
    rd_kafka_resp_err_t code =
        count ? rd_kafka_topic_result_error(*results) : RD_KAFKA_RESP_ERR__BAD_MSG;
    state->created = !code;
    if (!code || code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS)
        return 0;
    return error_set(err, EIO, "cannot create the topic %s: %s", state->name,
                     (count ? rd_kafka_topic_result_error_string(*results) : NULL)
                         ?: rd_kafka_err2str(code));
}

/* Brokers learn of a new topic, and choose its leaders, a moment after it is made. */
static int read_layout(struct admin *admin, unsigned index, struct topic_state *state,
                       struct error *err)
{
    CLEANUP(rd_kafka_metadata_destroyp) const struct rd_kafka_metadata *metadata = NULL;
    rd_kafka_resp_err_t code = rd_kafka_metadata(admin->kafka.client, 0, admin->kafka.topics[index],
                                                 &metadata, CONNECT_TIMEOUT_MS);

    if (code)
        return kafka_unreachable(&admin->kafka, code, err);

    const rd_kafka_metadata_topic_t *topic = metadata->topics;
    bool ready = metadata->topic_cnt == 1 && !topic->err && topic->partition_cnt > 0;
    for (int i = 0; ready && i < topic->partition_cnt; i++)
        ready = topic->partitions[i].leader >= 0;
    if (!ready)
        return error_set(err, EAGAIN, "the topic %s exists, but is not ready", state->name);
    state->partitions = topic->partition_cnt;
    state->replicas = topic->partitions->replica_cnt;
    return 0;
}

static void take_setting(struct topic_state *state, const char *name, const char *value)
{
    if (strcmp(name, "retention.ms") == 0)
        state->retention_ms = strtoll(value, NULL, 10);
    else if (strcmp(name, "retention.bytes") == 0)
        state->retention_bytes = strtoll(value, NULL, 10);
    else if (strcmp(name, "cleanup.policy") == 0)
        state->compacted = strstr(value, "compact");
    else if (strcmp(name, "unclean.leader.election.enable") == 0)
        state->unclean_election = strcmp(value, "true") == 0;
}

static int read_settings(struct admin *admin, struct topic_state *state, struct error *err)
{
    CLEANUP(rd_kafka_event_destroyp) rd_kafka_event_t *answer = NULL;
    CLEANUP(rd_kafka_ConfigResource_destroyp)
    rd_kafka_ConfigResource_t *request =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, state->name);
    size_t count;

    rd_kafka_DescribeConfigs(admin->kafka.client, &request, 1, admin->options, admin->queue);

    int r = await_answer(admin, &answer, err);
    if (r < 0)
        return r;

    const rd_kafka_ConfigResource_t **results = rd_kafka_DescribeConfigs_result_resources(
        rd_kafka_event_DescribeConfigs_result(answer), &count);
    rd_kafka_resp_err_t code =
        count ? rd_kafka_ConfigResource_error(*results) : RD_KAFKA_RESP_ERR__BAD_MSG;
    if (code)
        return error_set(err, code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ? EAGAIN : EIO,
                         "the topic %s exists, but its settings cannot be read: %s", state->name,
                         rd_kafka_err2str(code));

    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(*results, &count);
    for (size_t i = 0; i < count; i++)
        take_setting(state, rd_kafka_ConfigEntry_name(entries[i]),
                     rd_kafka_ConfigEntry_value(entries[i]) ?: "");
    return 0;
}

static int describe(struct admin *admin, unsigned index, struct topic_state *state,
                    struct error *err)
{
    for (uint64_t deadline = clock_ms() + REQUEST_TIMEOUT_MS;;) {
        int r = read_layout(admin, index, state, err);

        if (r == 0)
            r = read_settings(admin, state, err);
        if (r != -EAGAIN || clock_ms() >= deadline)
            return r;
        rd_kafka_poll(admin->kafka.client, RETRY_MS);
    }
}

int topics_create(const struct kafka_settings *settings, const struct topics_plan *plan,
                  struct topic_state states[KAFKA_TOPICS], struct error *err)
{
    CLEANUP(admin_close) struct admin admin = {0};
    int r = admin_open(&admin, settings, err);
    int brokers = r < 0 ? r : count_brokers(&admin, err);

    r = MIN(brokers, 0);
    for (unsigned i = 0; r == 0 && i < KAFKA_TOPICS; i++) {
        states[i] = (struct topic_state){0};
        kafka_topic_name(settings, i, states[i].name);
        r = create(&admin, plan, MIN(MAX(brokers, 1), MOST_REPLICAS), &states[i], err);
    }
    for (unsigned i = 0; r == 0 && i < KAFKA_TOPICS; i++)
        r = describe(&admin, i, &states[i], err);
    return r;
}
