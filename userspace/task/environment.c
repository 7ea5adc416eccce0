#include "userspace/task/environment.h"

#include <stdio.h>
#include <string.h>

#include "userspace/base/layout.h"
#include "userspace/policy/brokers.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static int pass(char **callers, const char *name)
{
    size_t size = strlen(name);

    for (; callers && *callers; callers++) {
        if (strncmp(*callers, name, size) == 0 && (*callers)[size] == '=')
            return putenv(*callers);
    }
    return 0;
}

/* One port serves them all, so each has its number before its path. */
static int set_broker(const struct broker *broker, size_t number)
{
    CLEANUP(buf_free) struct buf url = {0};
    const char *key_env = broker->texts[BROKER_KEY_ENV], *written = broker->texts[BROKER_URL];

    buf_printf(&url, TASK_BROKER_URL "/%zu%s%s", number, broker->base,
               written[strlen(written) - 1] == '/' ? "/" : "");
    if (url.failed || setenv(broker->texts[BROKER_ENV], url.data, 1) < 0)
        return -1;
    return key_env ? setenv(key_env, BROKER_PLACEHOLDER, 1) : 0;
}

int environment_enter(const struct policy *policy, const char *task_id, bool has_terminal)
{
    CLEANUP(buf_free) struct buf path = {0};
    char **callers = environ;
    static char *nothing[] = {NULL};
    size_t count = 0;

    /* putenv() may reuse the array that it grew before, so the caller's is copied first. */
    while (callers && callers[count])
        count++;

    AUTO_FREE char **copy = calloc(count + 1, sizeof(*copy));
    if (!copy)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        copy[i] = callers[i];
    environ = nothing;

    int failed = setenv("PATH", SYSTEM_PATH, 1) | setenv("HOME", TASK_HOME, 1) |
                 setenv("OTEL_EXPORTER_OTLP_ENDPOINT", TASK_OTLP_URL, 1) |
                 setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", 1) |
                 (has_terminal ? pass(copy, "TERM") : 0);
    for (char **name = policy->env_pass; name && *name; name++)
        failed |= pass(copy, *name);
    for (char **pair = policy->env_set; pair && *pair; pair++)
        failed |= putenv(*pair);
    for (size_t i = 0; i < policy->broker_count; i++)
        failed |= set_broker(&policy->brokers[i], i);
    buf_printf(&path, TASK_BIN_DIR ":%s", getenv("PATH"));
    if (failed || path.failed || setenv("PATH", path.data, 1) < 0 ||
        setenv("TASKTRAIL_TASK", task_id, 1) < 0 || setenv("TASKTRAIL_OUT", TASK_OUT, 1) < 0)
        return -ENOMEM;
    return 0;
}
