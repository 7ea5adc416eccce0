/* A query type, and an upstream's answer for a.example. The task's reply must be whole and fit. */
#include "collectors/network/dns.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t question[] = "\0\x09\1\0\0\1\0\0\0\0\0\0\1a\7example\0\0\1\0\1";
    CLEANUP(dns_answer_clear) struct dns_answer answer = {.rcode = LDNS_RCODE_SERVFAIL};
    CLEANUP(ldns_pkt_freep) ldns_pkt *packet = NULL;
    AUTO_BUF struct buf reply = {0};
    struct dns_query query;
    struct dns_event event;

    fuzz_take(&data, &size, &question[sizeof(question) - 4], 1);
    REQUIRE(dns_query_parse(question, sizeof(question) - 1, &query) == 0);
    if (query.problem != LDNS_RCODE_NOERROR)
        return 0;
    if (dns_answer_parse(&query, 7, data, size, &answer) != DNS_ANSWERED) {
        REQUIRE(answer.count == 0);
        return 0;
    }
    REQUIRE(data[0] == 0 && data[1] == 7 && answer.count <= DNS_MAX_ANSWERS);
    dns_event_fill(&event, &query, &answer);
    REQUIRE(event.dns.n_answers == answer.count);
    REQUIRE(dns_reply_build(&query, &answer, query.udp_size, &reply) == 0 &&
            reply.size <= query.udp_size);
    REQUIRE(ldns_wire2pkt(&packet, (uint8_t *)reply.data, reply.size) == LDNS_STATUS_OK);
    REQUIRE(ldns_pkt_id(packet) == 9 &&
            (ldns_pkt_tc(packet) || ldns_pkt_ancount(packet) == answer.count));
    return 0;
}
