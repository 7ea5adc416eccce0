#include "collectors/network/inspect.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "collectors/network/claim.h"
#include "userspace/base/address.h"
#include "userspace/policy/network.h"

#define NO_SERVER_NAME NAME_RULE_NEEDS "a TLS server name"
#define BAD_HELLO NAME_RULE_NEEDS "a well-formed TLS hello"
#define NO_HOST NAME_RULE_NEEDS "a name as the HTTP host"
#define BAD_REQUEST NAME_RULE_NEEDS "a well-formed HTTP/1 request with one host"

void inspect_start(struct inspector *inspector)
{
    inspector->exchanges.report = inspector->hooks->on_exchange;
    inspector->exchanges.context = inspector->context;
    inspector->is_impatient = !claim_can_be_denied(inspector->policy, inspector->by_name);
}

void inspect_end(struct inspector *inspector)
{
    exchanges_end(&inspector->exchanges);
    buf_free(&inspector->held);
}

static void drop_if_sent(struct inspector *inspector)
{
    if (!inspector->is_whole || inspector->sent < inspector->held.size)
        return;
    buf_free(&inspector->held);
    inspector->sent = inspector->cleared = 0;
    inspector->is_whole = false;
}

static void clear_unit(struct inspector *inspector)
{
    inspector->cleared = inspector->held.size;
    inspector->is_whole = true;
    drop_if_sent(inspector);
}

static void stop_looking(struct inspector *inspector)
{
    inspector->protocol = GUESS_OTHER;
    clear_unit(inspector);
}

static struct ruling judge(struct inspector *inspector, const char *name, uint16_t port,
                           const char *fault)
{
    struct ruling ruling = claim_judge(inspector->policy, inspector->by_name, name, port, fault);

    if (!ruling.verdict && *inspector->presumed_name &&
        (fault || strcmp(name, inspector->presumed_name) != 0)) {
        struct ruling by_name = claim_judge(inspector->policy, true, name, port, fault);

        if (by_name.verdict == TT_WOULD_DENY)
            ruling = by_name;
    }
    inspector->is_refused = ruling.verdict == TT_DENIED;
    if (*name && !inspector->is_refused)
        inspector->hooks->on_name(inspector->context, name);
    return ruling;
}

static void judge_hello(struct inspector *inspector, bool is_whole)
{
    struct host host = {0};
    bool is_bad = !is_whole || tls_server_name(&inspector->held, &host) < 0;
    const char *fault = is_bad ? BAD_HELLO : *host.name ? NULL : NO_SERVER_NAME;
    struct ruling ruling = judge(inspector, host.name, inspector->to.port, fault);

    if (ruling.verdict && ruling.verdict != TT_ALLOWED)
        inspector->hooks->on_objection(inspector->context, host.name, &ruling);
    if (inspector->is_refused)
        return;
    if (is_bad || tls_is_settled(&inspector->tls))
        stop_looking(inspector);
    else
        clear_unit(inspector);
}

static void conclude_request(struct inspector *inspector, struct exchange *exchange, bool is_bad)
{
    if (inspector->is_refused) {
        inspector->was_cut_short = exchange->bytes_in > 0;
        exchanges_finish(&inspector->exchanges, exchange);
    } else if (is_bad) {
        stop_looking(inspector);
    } else {
        clear_unit(inspector);
    }
}

static struct exchange *add_exchange(struct inspector *inspector, const struct http_head *head)
{
    char address[ADDRESS_TEXT_SIZE], origin[ADDRESS_TEXT_SIZE + sizeof("[]:65535")];

    snprintf(origin, sizeof(origin), tt_address_is_v4(&inspector->to.address) ? "%s:%u" : "[%s]:%u",
             address_format(&inspector->to.address, address), inspector->to.port);
    return exchanges_add(&inspector->exchanges, head, origin);
}

static void judge_head(struct inspector *inspector, bool is_whole)
{
    struct span text = {inspector->held.data ?: "", inspector->held.size};
    struct http_head head;
    bool is_bad = http_parse_request(text, &head) < 0 || !is_whole;
    const char *fault = is_bad || head.is_ambiguous ? BAD_REQUEST
                        : *head.host.name           ? NULL
                                                    : NO_HOST;
    bool leads_on = span_is(head.method, "CONNECT") && head.host.port;
    struct exchange *exchange = add_exchange(inspector, &head);

    if (!exchange) {
        inspector->is_refused = inspector->was_cut_short = true;
        return;
    }
    exchange->ruling =
        judge(inspector, head.host.name, leads_on ? head.host.port : inspector->to.port, fault);
    exchange->bytes_out = inspector->sent;
    http_take_head(&inspector->http, &head);
    conclude_request(inspector, exchange, is_bad);
}

static void judge_line(struct inspector *inspector, bool is_whole)
{
    struct exchange *exchange = exchanges_sending(&inspector->exchanges);
    struct span line = {inspector->held.data, inspector->held.size};
    bool is_bad = !is_whole || http_take_line(&inspector->http, line) < 0;

    if (is_bad && (inspector->by_name || *inspector->presumed_name))
        exchange->ruling = judge(inspector, "", 0, BAD_REQUEST);
    conclude_request(inspector, exchange, is_bad);
}

static void judge_unit(struct inspector *inspector, bool is_whole)
{
    if (inspector->protocol == GUESS_TLS)
        judge_hello(inspector, is_whole);
    else if (inspector->http.part == HTTP_HEAD)
        judge_head(inspector, is_whole);
    else
        judge_line(inspector, is_whole);
}

static size_t feed_start(struct inspector *inspector, const void *data, size_t size)
{
    inspector->protocol = sniff(&inspector->sniffer, data, size);
    if (inspector->protocol == GUESS_OPEN) {
        buf_add(&inspector->held, data, size);
        if (inspector->held.size >= INSPECT_MAX_HELD) {
            inspector->has_dropped_start = inspector->is_impatient = true;
            clear_unit(inspector);
        }
        return size;
    }
    if (inspector->protocol == GUESS_OTHER)
        stop_looking(inspector);
    else if (inspector->has_dropped_start)
        judge_unit(inspector, false);
    inspector->is_impatient = !claim_can_be_denied(inspector->policy, inspector->by_name);
    return 0;
}

static size_t feed_unit(struct inspector *inspector, const void *data, size_t size)
{
    enum tls_step step = TLS_MORE;
    bool is_whole = false;

    if (inspector->protocol == GUESS_TLS)
        step = tls_gather(&inspector->tls, &inspector->held, data, &size);
    else
        is_whole = http_gather(&inspector->http, &inspector->held, data, &size);
    if (step == TLS_RECORD)
        clear_unit(inspector);
    else if (is_whole || step == TLS_HELLO)
        judge_unit(inspector, true);
    else if (step == TLS_MALFORMED || inspector->held.size >= INSPECT_MAX_HELD)
        judge_unit(inspector, false);
    return size;
}

size_t inspect_feed(struct inspector *inspector, const void *data, size_t size)
{
    size_t taken = 0;

    size = MIN(size, INSPECT_MAX_HELD - inspector->held.size);
    if (inspector->protocol == GUESS_OPEN)
        taken = feed_start(inspector, data, size);
    while (taken < size && !inspector->is_whole && !inspector->is_refused &&
           inspector->protocol != GUESS_OTHER && !inspector->held.failed)
        taken += feed_unit(inspector, (const char *)data + taken, size - taken);
    if (inspector->held.failed)
        inspector->is_refused = inspector->was_cut_short = true;
    if (inspector->is_impatient)
        inspect_hurry(inspector);
    return taken;
}

bool inspect_can_hurry(const struct inspector *inspector)
{
    bool is_strict = inspector->by_name && !inspector->policy->audit;

    return inspector->cleared < inspector->held.size && !inspector->is_refused &&
           (inspector->protocol == GUESS_OPEN || !is_strict);
}

void inspect_hurry(struct inspector *inspector)
{
    if (!inspect_can_hurry(inspector))
        return;
    inspector->cleared = inspector->held.size;
    inspector->is_impatient |= inspector->protocol == GUESS_OPEN;
}

void inspect_feed_end(struct inspector *inspector)
{
    if (inspector->is_refused || inspector->is_whole || !inspector->held.size)
        return;
    if (inspector->protocol == GUESS_OPEN || inspector->http.blanks == inspector->held.size)
        clear_unit(inspector);
    else
        judge_unit(inspector, false);
}

struct span inspect_cleared(const struct inspector *inspector)
{
    if (inspector->is_refused || inspector->sent == inspector->cleared)
        return (struct span){0};
    return (struct span){inspector->held.data + inspector->sent,
                         inspector->cleared - inspector->sent};
}

size_t inspect_unseen_out(const struct inspector *inspector)
{
    if (inspector->is_refused)
        return 0;
    if (inspector->protocol == GUESS_OTHER)
        return SIZE_MAX;
    return inspector->protocol == GUESS_TLS ? inspector->tls.left : inspector->http.left;
}

bool inspect_is_waiting(const struct inspector *inspector)
{
    return inspector->protocol == GUESS_HTTP && exchanges_are_waiting(&inspector->exchanges);
}

void inspect_sent(struct inspector *inspector, size_t size)
{
    struct exchange *exchange = exchanges_sending(&inspector->exchanges);

    if (inspector->sent < inspector->cleared) {
        inspector->sent += size;
        drop_if_sent(inspector);
    } else if (inspector->protocol == GUESS_TLS) {
        inspector->tls.left -= size;
    } else if (inspector->protocol == GUESS_HTTP) {
        http_skip(&inspector->http, size);
    }
    if (!exchange)
        return;
    exchange->bytes_out += size;
    exchange->is_sent = inspector->protocol == GUESS_HTTP && inspector->http.part == HTTP_HEAD &&
                        !inspector->held.size;
    exchanges_settle(&inspector->exchanges);
}

size_t inspect_unseen_in(const struct inspector *inspector)
{
    const struct exchanges *exchanges = &inspector->exchanges;

    if (inspector->protocol == GUESS_TLS)
        return inspector->tls.answer_size < TLS_ANSWER_SIZE ? 0 : SIZE_MAX;
    return exchanges->all && !exchanges->is_lost ? exchanges->reader.left : SIZE_MAX;
}

void inspect_received(struct inspector *inspector, const void *data, size_t size)
{
    if (inspector->protocol == GUESS_TLS && data)
        tls_note_answer(&inspector->tls, data, size);
    else if (inspector->protocol == GUESS_HTTP || inspector->exchanges.all)
        exchanges_answer(&inspector->exchanges, data, size);
    if (inspector->is_refused || inspector->protocol == GUESS_OTHER)
        return;
    if (inspector->exchanges.has_switched || tls_is_settled(&inspector->tls)) {
        exchanges_end(&inspector->exchanges);
        stop_looking(inspector);
    }
}

void inspect_received_end(struct inspector *inspector)
{
    inspector->exchanges.is_lost = true;
    exchanges_settle(&inspector->exchanges);
}

bool inspect_is_over(const struct inspector *inspector)
{
    return inspector->is_refused && !inspector->exchanges.all;
}

struct span inspect_last_words(const struct inspector *inspector)
{
    /* A fatal access_denied. */
    static const char alert[] = {TLS_ALERT, 3, 3, 0, 2, 2, 49};
    static const char forbidden[] = "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\n"
                                    "Content-Length: 47\r\nConnection: close\r\n\r\n"
                                    "tasktrail: the policy does not allow this host\n";

    if (inspector->was_cut_short || inspector->exchanges.is_lost)
        return (struct span){0};
    return inspector->protocol == GUESS_TLS ? (struct span){alert, sizeof(alert)}
                                            : (struct span){forbidden, sizeof(forbidden) - 1};
}
