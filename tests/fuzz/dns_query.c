/* A task's DNS query. Nothing of it but the name and type may reach the upstream. */
#include "collectors/network/dns.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct dns_answer refusal = {.rcode = LDNS_RCODE_REFUSED};
    AUTO_BUF struct buf upstream = {0};
    AUTO_BUF struct buf reply = {0};
    struct dns_query query, again;

    if (dns_query_parse(data, size, &query) < 0)
        return 0;
    REQUIRE(strspn(query.name, "abcdefghijklmnopqrstuvwxyz0123456789-_.\\") == strlen(query.name));
    REQUIRE(dns_reply_build(&query, &refusal, query.udp_size, &reply) == 0);
    REQUIRE(reply.size <= query.udp_size && memcmp(reply.data, data, 2) == 0);
    if (query.problem != LDNS_RCODE_NOERROR)
        return 0;
    REQUIRE(dns_query_build(&query, 7, false, &upstream) == 0);
    REQUIRE(upstream.size == LDNS_HEADER_SIZE + query.wire_name_size + 4);
    REQUIRE(dns_query_parse(upstream.data, upstream.size, &again) == 0);
    REQUIRE(again.id == 7 && again.type == query.type && strcmp(again.name, query.name) == 0);
    return 0;
}
