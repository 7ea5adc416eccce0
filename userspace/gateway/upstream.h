/* Asking the host's DNS servers one question. */
#pragma once

#include "collectors/network/dns.h"
#include "userspace/gateway/gateway.h"

struct upstreams {
    struct event_base *base;
    struct tt_destination *servers;
    size_t count;
    /* The last to answer is asked first, so a dead server costs one timeout and not one each. */
    size_t preferred;
};

int upstreams_init(struct upstreams *upstreams, const struct gateway *gateway, struct error *err);

/*
 * Fills the empty `answer`, or leaves it as it is where no server answers, and calls `done` later;
 * the call is gone by then. Both `query` and `answer` must last until then.
 */
struct upstream_call *upstream_ask(struct upstreams *upstreams, const struct dns_query *query,
                                   struct dns_answer *answer, void (*done)(void *context),
                                   void *context);

void upstream_cancel(struct upstream_call *call);
