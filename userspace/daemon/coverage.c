#include "userspace/daemon/coverage.h"

#include "userspace/task/landlock.h"

enum standing {
    ABSENT,
    /* A rule: enforced, or only observed in audit mode. */
    RULE,
    ENFORCED,
    OBSERVED,
    UNSEEN,
    LIMIT,
};

/* The circumstances of a task. A fact holds where all of its own are met. */
enum circumstance {
    ALWAYS = 0,
    PRIVATE = 1 << 0,
    HOST = 1 << 1,
    CAPPED = 1 << 2,
    NAMES_SOCKETS = 1 << 3,
    /* Whether the engine can deny unix sockets of each kind. */
    DENIES_PATHS = 1 << 4,
    SEES_PATHS = 1 << 5,
    DENIES_ABSTRACT = 1 << 6,
    SEES_ABSTRACT = 1 << 7,
    BROKERED = 1 << 8,
    /* The policy's limits. */
    MEMORY = 1 << 9,
    CPU = 1 << 10,
    PIDS = 1 << 11,
    DISK = 1 << 12,
    TIME = 1 << 13,
    CONTROLLED = 1 << 14,
};

static const struct {
    enum standing lsm, landlock;
    unsigned when;
    char *text;
} facts[] = {
    {RULE, RULE, ALWAYS, "open"},
    {RULE, RULE, ALWAYS, "exec"},
    {RULE, RULE, ALWAYS, "change"},
    {RULE, RULE, ALWAYS, "connect"},
    {RULE, RULE, ALWAYS, "dns"},
    {RULE, RULE, CAPPED, "max_bytes_out"},
    {RULE, RULE, PRIVATE, "TLS server name and HTTP host, under a name rule"},
    {RULE, RULE, BROKERED, "the methods and paths of brokers"},
    {OBSERVED, OBSERVED, BROKERED, "requests, model calls and tool calls that pass a broker"},
    {LIMIT, LIMIT, BROKERED,
     "a broker masks its secret in the usual encodings, but not in every form that an upstream "
     "could give it"},
    {RULE, RULE, DENIES_PATHS, "unix sockets of the host, by path"},
    {ABSENT, OBSERVED, SEES_PATHS, "unix sockets of the host, by path"},
    {RULE, RULE, HOST | DENIES_ABSTRACT, "abstract unix sockets of the host"},
    {ABSENT, OBSERVED, HOST | SEES_ABSTRACT, "abstract unix sockets of the host"},
    {RULE, UNSEEN, HOST, "connections from outside to the task's abstract unix sockets"},
    {ENFORCED, ENFORCED, ALWAYS, "sandbox: namespaces, read-only host, seccomp, no privileges"},
    {ENFORCED, ENFORCED, MEMORY, "limits.memory"},
    {ENFORCED, ENFORCED, CPU, "limits.cpu"},
    {ENFORCED, ENFORCED, PIDS, "limits.pids"},
    {ENFORCED, ENFORCED, DISK, "limits.disk"},
    {ENFORCED, ENFORCED, TIME, "limits.time"},
    {OBSERVED, OBSERVED, ALWAYS, "fork"},
    {OBSERVED, OBSERVED, ALWAYS, "exit"},
    {OBSERVED, OBSERVED, ALWAYS, "flow"},
    {OBSERVED, OBSERVED, ALWAYS, "listen"},
    {OBSERVED, OBSERVED, PRIVATE, "http"},
    {UNSEEN, UNSEEN, HOST, "HTTP requests and TLS server names, since there is no relay"},
    {UNSEEN, UNSEEN, ALWAYS, "the content of files and connections, and all inside TLS"},
    {UNSEEN, UNSEEN, ALWAYS,
     "stat, readlink, O_PATH opens, timestamps, and attempts on missing files and unix sockets"},
    {UNSEEN, UNSEEN, ALWAYS, "bytes on unix sockets, and connections to the task's own"},
    {UNSEEN, UNSEEN, ALWAYS, "other system calls that seccomp refuses"},
    {ABSENT, UNSEEN, ALWAYS,
     "a datagram that reaches a unix socket without a connect, unless addressed as a rule has it; "
     "and those after the first of a sendmmsg"},
    {LIMIT, LIMIT, ALWAYS,
     "file rules go by path: another hard link or mount of a file has its own rules"},
    {LIMIT, LIMIT, PRIVATE,
     "but for TLS and HTTP, a name rule admits the name's addresses, and so other names that share "
     "them"},
    {LIMIT, LIMIT, HOST,
     "a name rule admits the name's addresses, and so other names that share them"},
    {LIMIT, LIMIT, ALWAYS,
     "a denied name is not looked up, so an address rule can still reach its host"},
    {LIMIT, LIMIT, PRIVATE,
     "where a name's address fails, the relay may reach another of that name"},
    {LIMIT, LIMIT, HOST,
     "the task can occupy the host's ports and abstract socket names, and take packets on a port "
     "that its owner lets be shared"},
    {LIMIT, LIMIT, CAPPED,
     "max_bytes_out counts payload and DNS, but not headers, timing or bytes to unix sockets"},
    {LIMIT, LIMIT, CONTROLLED,
     "the task's gateway and supervisor, and the collector's work for it, are outside its limits"},
    {LIMIT, LIMIT, MEMORY,
     "limits.memory counts what the task writes to its scratch space, but not its inputs, nor "
     "socket buffers under cgroup v1"},
    {LIMIT, LIMIT, DISK,
     "limits.disk binds the task's own scratch space, but not --workdir or files.write"},
    {LIMIT, LIMIT, DISK,
     "a task that is refused space and frees it at once, or is refused one large fallocate, may go "
     "on without disk_limit"},
    {LIMIT, LIMIT, CAPPED | HOST, "past max_bytes_out, a TCP write stalls before it fails"},
    {LIMIT, LIMIT, ALWAYS,
     "an outside process can connect to a socket that the task binds in a folder of the host"},
    {LIMIT, LIMIT, NAMES_SOCKETS,
     "a named unix socket can hand the task descriptors that no rule binds"},
    {LIMIT, LIMIT, NAMES_SOCKETS,
     "a named unix socket that its server makes anew may be out of reach"},
    {LIMIT, ABSENT, NAMES_SOCKETS,
     "a unix socket goes by its path in its server's mount namespace"},
    {ABSENT, LIMIT, ALWAYS,
     "a glob binds what the working folder and the policy's own paths hold at the start; other "
     "matches are only recorded"},
    {ABSENT, LIMIT, ALWAYS,
     "a denied file that the host replaces during the task is only recorded"},
    {ABSENT, LIMIT, ALWAYS, "refused calls and changes are recorded in the task's own words"},
    {ABSENT, LIMIT, ALWAYS,
     "a thread that swaps a descriptor during an open, connect or listen can misname or hide it"},
    {LIMIT, ABSENT, ALWAYS,
     "a thread that swaps a descriptor during a listen can misname or hide it"},
};

static const unsigned of_limit[LIMIT_KINDS] = {
    [LIMIT_MEMORY] = MEMORY | CONTROLLED,
    [LIMIT_CPU] = CPU | CONTROLLED,
    [LIMIT_PIDS] = PIDS | CONTROLLED,
    [LIMIT_DISK] = DISK,
    [LIMIT_TIME] = TIME,
};

static unsigned circumstances_of(bool is_lsm, unsigned landlock, const struct policy *policy)
{
    unsigned met = (policy->host_network ? HOST : PRIVATE) | (policy->cap_label ? CAPPED : 0);

    met |= is_lsm || landlock >= LANDLOCK_WITH_UNIX_PATHS ? DENIES_PATHS : SEES_PATHS;
    met |= is_lsm || landlock >= LANDLOCK_WITH_SCOPES ? DENIES_ABSTRACT : SEES_ABSTRACT;
    met |= policy->broker_count ? BROKERED : 0;
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
        met |= policy->limits[kind].value ? of_limit[kind] : 0;
    for (size_t i = 0; i < policy->rule_count; i++)
        met |= policy->rules[i].kind == RULE_UNIX_ALLOW ? NAMES_SOCKETS : 0;
    return met;
}

static void add(char **list, size_t *count, char *text)
{
    list[(*count)++] = text;
}

int coverage_describe(bool is_lsm, unsigned landlock, const struct policy *policy, char **limits,
                      size_t limit_count, Tt__Coverage *coverage)
{
    bool audit = policy->audit;
    unsigned met = circumstances_of(is_lsm, landlock, policy);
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

        if (facts[i].when & ~met)
            continue;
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
