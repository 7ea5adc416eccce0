/* A policy file: an error names its line, and what is accepted reads back from its own JSON. */
#include "userspace/policy/policy.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(policy_freep) struct policy *policy = NULL;
    CLEANUP(policy_freep) struct policy *again = NULL;
    AUTO_BUF struct buf json = {0};
    AUTO_BUF struct buf json_again = {0};
    const char *file = fuzz_file(data, size);
    struct error err;

    if (policy_load(file, &policy, &err) < 0) {
        REQUIRE(fuzz_names_line(&err, file));
        return 0;
    }
    REQUIRE(policy_to_json(policy, &json) == 0 && fuzz_is_safe(&json));

    /* Aliases and escapes can make the JSON larger than a file may be. */
    int r = policy_load(fuzz_file(json.data, json.size), &again, &err);
    REQUIRE(r == (json.size > 1 << 20 ? -EFBIG : 0));
    if (r < 0)
        return 0;
    REQUIRE(policy_to_json(again, &json_again) == 0 && fuzz_same_bufs(&json, &json_again));
    REQUIRE(again->rule_count == policy->rule_count);
    return 0;
}
