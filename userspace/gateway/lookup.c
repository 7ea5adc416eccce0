#include "userspace/gateway/lookup.h"

#include <string.h>
#include <utlist.h>

#include "userspace/base/address.h"
#include "userspace/base/clock.h"
#include "userspace/gateway/channel.h"
#include "userspace/gateway/names.h"
#include "userspace/policy/network.h"

struct lookup {
    struct lookups *owner;
    lookup_done_fn *done;
    void *context;
    size_t reply_limit;
    uint64_t time;
    Tt__Verdict verdict;
    Tt__DeniedBy denied_by;
    const char *rule;
    struct upstream_call *call;
    struct dns_query query;
    struct dns_answer answer;
    struct lookup *prev, *next;
};

int lookups_init(struct lookups *lookups, struct gateway *gateway, struct error *err)
{
    *lookups = (struct lookups){.gateway = gateway};
    return upstreams_init(&lookups->upstreams, gateway, err);
}

static void reply(struct lookup *lookup)
{
    CLEANUP(buf_free) struct buf message = {0};
    int r = dns_reply_build(&lookup->query, &lookup->answer, lookup->reply_limit, &message);

    DL_DELETE(lookup->owner->active, lookup);
    lookup->owner->count--;
    lookup->done(lookup->context, r < 0 ? NULL : message.data, message.size);
    dns_answer_clear(&lookup->answer);
    free(lookup);
}

static void remember_addresses(const struct lookup *lookup)
{
    if (lookup->query.type != LDNS_RR_TYPE_A && lookup->query.type != LDNS_RR_TYPE_AAAA)
        return;
    /* Backwards, because the latest is tried first. */
    for (size_t i = lookup->answer.count; i-- > 0;) {
        const ProtobufCBinaryData *text = &lookup->answer.texts[i];
        struct tt_address address;

        if (address_parse((const char *)text->data, text->len, &address) == 0)
            names_add(lookup->owner->gateway->names, lookup->query.name, &address);
    }
}

static void on_recorded(void *context, const char *refusal)
{
    struct lookup *lookup = context;

    lookup->owner->unrecorded = refusal != NULL;
    if (refusal)
        dns_answer_clear(&lookup->answer);
    remember_addresses(lookup);
    reply(lookup);
}

static void record(struct lookup *lookup, const struct dns_answer *answer)
{
    struct dns_event draft;

    dns_event_fill(&draft, &lookup->query, answer);
    draft.event.time = lookup->time;
    draft.event.verdict = lookup->verdict;
    draft.event.denied_by = lookup->denied_by;
    draft.event.rule = (ProtobufCBinaryData){strlen(lookup->rule), (uint8_t *)lookup->rule};

    AUTO_FREE uint8_t *packed = malloc(tt__event__get_packed_size(&draft.event));
    int r = packed ? channel_record(lookup->owner->gateway->channel, packed,
                                    tt__event__pack(&draft.event, packed), on_recorded, lookup)
                   : -ENOMEM;
    if (r < 0)
        on_recorded(lookup, strerror(-r));
}

static void on_answered(void *context)
{
    struct lookup *lookup = context;

    lookup->call = NULL;
    record(lookup, &lookup->answer);
}

static void refuse_form(struct lookup *lookup, ldns_pkt_rcode rcode)
{
    lookup->verdict = TT__VERDICT__VERDICT_DENIED;
    lookup->denied_by = TT__DENIED_BY__DENIED_BY_SANDBOX;
    lookup->rule = rcode == LDNS_RCODE_FORMERR ? "malformed DNS query" : "unsupported DNS query";
    lookup->answer.rcode = rcode;
}

static void judge(struct lookup *lookup)
{
    const struct policy *policy = lookup->owner->gateway->policy;
    const struct dns_query *query = &lookup->query;

    if (query->problem) {
        refuse_form(lookup, query->problem);
        return;
    }

    struct tt_judgement judgement = network_judge_name(policy, query->name, strlen(query->name));
    lookup->verdict = judgement.verdict;
    lookup->rule = policy_rule_label(policy, judgement.rule);
    if (judgement.verdict != TT_ALLOWED)
        lookup->denied_by = TT__DENIED_BY__DENIED_BY_POLICY;
    if (judgement.verdict == TT_DENIED)
        lookup->answer.rcode = LDNS_RCODE_NXDOMAIN;
    else if (query->type == LDNS_RR_TYPE_AXFR || query->type == LDNS_RR_TYPE_IXFR)
        refuse_form(lookup, LDNS_RCODE_NOTIMPL);
}

static void proceed(struct lookup *lookup)
{
    struct lookups *lookups = lookup->owner;
    bool passes = lookup->verdict != TT__VERDICT__VERDICT_DENIED;

    if (passes && !lookups->ended && !lookups->unrecorded)
        lookup->call =
            upstream_ask(&lookups->upstreams, &lookup->query, &lookup->answer, on_answered, lookup);
    if (!lookup->query.wire_name_size)
        reply(lookup);
    else if (!lookup->call)
        record(lookup, passes && lookups->ended ? NULL : &lookup->answer);
}

void lookup_start(struct lookups *lookups, const void *message, size_t size, bool by_tcp,
                  lookup_done_fn *done, void *context)
{
    struct lookup *lookup = calloc(1, sizeof(*lookup));

    if (!lookup || dns_query_parse(message, size, &lookup->query) < 0) {
        free(lookup);
        done(context, NULL, 0);
        return;
    }
    lookup->owner = lookups;
    lookup->done = done;
    lookup->context = context;
    lookup->reply_limit = by_tcp ? DNS_MAX_MESSAGE : lookup->query.udp_size;
    lookup->time = clock_ns(CLOCK_REALTIME);
    lookup->answer.rcode = LDNS_RCODE_SERVFAIL;
    DL_APPEND(lookups->active, lookup);
    lookups->count++;
    judge(lookup);
    proceed(lookup);
}

void lookups_end(struct lookups *lookups)
{
    lookups->ended = true;
    for (struct lookup *lookup = lookups->active, *next; lookup; lookup = next) {
        next = lookup->next;
        if (lookup->call) {
            upstream_cancel(TAKE(lookup->call));
            record(lookup, NULL);
        }
    }
}
