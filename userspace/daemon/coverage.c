#include "userspace/daemon/coverage.h"

enum standing {
    ABSENT,
    /* A rule: enforced, or only observed in audit mode. */
    RULE,
    ENFORCED,
    OBSERVED,
    UNSEEN,
    LIMIT,
};

static const struct {
    enum standing lsm, landlock;
    char *text;
} facts[] = {
    {RULE, RULE, "open"},
    {RULE, RULE, "exec"},
    {RULE, RULE, "change"},
    {RULE, RULE, "connect"},
    {RULE, RULE, "dns"},
    {RULE, OBSERVED, "unix sockets of the host, by path"},
    {ENFORCED, ENFORCED, "sandbox: namespaces, read-only host, seccomp, no privileges"},
    {OBSERVED, OBSERVED, "fork"},
    {OBSERVED, OBSERVED, "exit"},
    {UNSEEN, UNSEEN, "the content of files and connections"},
    {UNSEEN, UNSEEN, "stat, readlink, O_PATH opens, timestamps, and opens of missing files"},
    {UNSEEN, UNSEEN, "listening sockets, bytes sent, and the task's own unix sockets"},
    {UNSEEN, UNSEEN, "bytes for port 53 that are no DNS query, which never leave the task"},
    {UNSEEN, UNSEEN, "other system calls that seccomp refuses"},
    {ABSENT, UNSEEN, "datagrams sent to a unix socket of the host without a connect"},
    {LIMIT, LIMIT, "file rules go by path: another hard link or mount of a file has its own rules"},
    {LIMIT, LIMIT, "a name rule admits the name's addresses, and so other names that share them"},
    {LIMIT, LIMIT, "a denied name is not looked up, so an address rule can still reach its host"},
    {LIMIT, LIMIT, "where a name's address fails, the relay may reach another of that name"},
    {ABSENT, LIMIT,
     "a glob binds what the working folder and the policy's own paths hold at the start; other "
     "matches are only recorded"},
    {ABSENT, LIMIT, "a denied file that the host replaces during the task is only recorded"},
    {ABSENT, LIMIT, "refused calls and changes are recorded in the task's own words"},
    {ABSENT, LIMIT, "a thread that swaps a descriptor as it is opened can misname that open"},
};

static void add(char **list, size_t *count, char *text)
{
    list[(*count)++] = text;
}

int coverage_describe(bool is_lsm, unsigned landlock, const struct policy *policy, char **limits,
                      size_t limit_count, Tt__Coverage *coverage)
{
    bool audit = policy->audit;
    (void)landlock;
    size_t each = ARRAY_SIZE(facts);
    char **lists = calloc(4 * each + limit_count, sizeof(char *));

    if (!lists)
        return -ENOMEM;
    coverage->enforced = lists;
    coverage->observed = lists + each;
    coverage->unseen = lists + 2 * each;
    coverage->limits = lists + 3 * each;
    for (size_t i = 0; i < each; i++) {
        enum standing standing = is_lsm ? facts[i].lsm : facts[i].landlock;

        if (standing == ENFORCED || (standing == RULE && !audit))
            add(coverage->enforced, &coverage->n_enforced, facts[i].text);
        else if (standing == OBSERVED || standing == RULE)
            add(coverage->observed, &coverage->n_observed, facts[i].text);
        else if (standing == UNSEEN)
            add(coverage->unseen, &coverage->n_unseen, facts[i].text);
        else if (standing == LIMIT)
            add(coverage->limits, &coverage->n_limits, facts[i].text);
    }
    for (size_t i = 0; i < limit_count; i++)
        add(coverage->limits, &coverage->n_limits, limits[i]);
    return 0;
}

void coverage_free(Tt__Coverage *coverage)
{
    free(TAKE(coverage->enforced));
}
