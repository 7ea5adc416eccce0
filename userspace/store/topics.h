/* Making the four topics. */
#pragma once

#include "userspace/store/kafka.h"

#define TOPICS_UNLIMITED (-1)
#define TOPICS_DEFAULT_PARTITIONS 6

struct topics_plan {
    /* 0 where the user did not choose: then unlimited, and the default. */
    int64_t retention_ms;
    int partitions;
};

/* A topic as the brokers describe it. */
struct topic_state {
    char name[KAFKA_TOPIC_SIZE];
    bool created;
    int partitions;
    int replicas;
    int64_t retention_ms;
    int64_t retention_bytes;
    bool compacted;
    bool unclean_election;
};

/* Makes those that are missing, and waits until they can be used. It changes none that exists. */
int topics_create(const struct kafka_settings *settings, const struct topics_plan *plan,
                  struct topic_state states[KAFKA_TOPICS], struct error *err);
