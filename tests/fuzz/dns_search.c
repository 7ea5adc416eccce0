/* A resolv.conf. The task's copy must mean what the gateway took from it. */
#include "collectors/network/dns_search.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf copy = {0};
    struct dns_search search, again;

    dns_search_parse((const char *)data, size, &search);
    dns_search_format(&search, &copy);
    dns_search_parse(copy.data, copy.size, &again);
    REQUIRE(again.count == search.count && again.ndots == search.ndots);
    for (size_t i = 0; i < search.count; i++) {
        char name[DNS_SEARCH_DOMAIN_SIZE + 2];

        REQUIRE(strcmp(again.domains[i], search.domains[i]) == 0);
        snprintf(name, sizeof(name), "a.%s", search.domains[i]);
        REQUIRE(dns_search_stem(&search, name) == 1);
    }
    return 0;
}
