/* Takes the secrets out of an event. docs/reference/events.md says from which fields, and why. */
#pragma once

#include "collectors/redact/scan.h"

/*
 * How much longer markers may make one event, which must still fit a Kafka record. Past that a
 * secret becomes one `*`.
 */
#define REDACT_MAX_GROWTH (16 << 10)

/* Start from {0}. */
struct redaction {
    struct scanner *scanner;
    /* What the redacted event points at. */
    struct redaction_block *blocks;
    long growth;
    bool failed;
};

/*
 * Points the event at a redacted copy of its kind's message, which lasts as long as `redaction`.
 * After a failure the event must not be stored.
 */
int redact_event(struct redaction *redaction, struct scanner *scanner, Tt__Event *event);
/* The same for one text, as if it were a field of an agent's event. */
int redact_field(struct redaction *redaction, struct scanner *scanner, ProtobufCBinaryData *text);
void redaction_free(struct redaction *redaction);
