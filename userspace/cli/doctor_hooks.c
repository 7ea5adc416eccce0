#include "userspace/cli/doctor_hooks.h"

#include <glob.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "userspace/base/cleanup.h"

#define OVERRIDES "/etc/containers/oci/hooks.d"
#define DEFAULTS "/usr/share/containers/oci/hooks.d"

static bool is_ours(const json_t *hook)
{
    const json_t *args = json_object_get(hook, "args");
    const char *path = json_string_value(json_object_get(hook, "path")) ?: "";
    const char *name = json_string_value(json_array_get(args, 0)) ?: "";

    for (size_t i = 1; i < json_array_size(args); i++) {
        if (!strcmp(json_string_value(json_array_get(args, i)) ?: "", "oci-hook"))
            return strstr(path, "tasktrail") || strstr(name, "tasktrail");
    }
    return false;
}

static bool is_overridden(const char *file)
{
    char other[PATH_MAX];

    snprintf(other, sizeof(other), OVERRIDES "%s", strrchr(file, '/'));
    return strcmp(file, other) != 0 && access(other, F_OK) == 0;
}

/* Null where it can be run. */
static const char *program_problem(const char *path)
{
    struct stat status;

    if (*path != '/')
        return "is not absolute";
    if (stat(path, &status) < 0)
        return "does not exist, so Podman runs containers unrecorded";
    return S_ISREG(status.st_mode) && access(path, X_OK) == 0 ? NULL : "is no executable file";
}

/* Returns whether the file is a hook that works. One of ours that does not leaves a `problem`. */
static bool examine(const char *file, struct buf *problem)
{
    json_error_t error;
    json_auto_t *settings = json_load_file(file, 0, &error);
    const json_t *hook = json_object_get(settings, "hook");

    if (!settings && strstr(file, "tasktrail"))
        buf_printf(problem, "%s:%d: %s", file, error.line, error.text);
    if (!is_ours(hook))
        return false;

    const char *path = json_string_value(json_object_get(hook, "path")) ?: "";
    const char *why = program_problem(path);
    if (is_overridden(file))
        buf_printf(problem, "%s: a file of that name in " OVERRIDES " replaces it", file);
    else if (why)
        buf_printf(problem, "%s: its path %s %s", file, path, why);
    return !problem->size;
}

void doctor_add_hooks(struct facts *facts)
{
    CLEANUP(globfree) glob_t files = {0};
    size_t hook_count = 0, problem_count = 0;

    glob("{" OVERRIDES "," DEFAULTS "}/*.json", GLOB_BRACE, NULL, &files);

    AUTO_FREE char **hooks = calloc(files.gl_pathc + 1, sizeof(*hooks));
    AUTO_FREE char **problems = calloc(files.gl_pathc + 1, sizeof(*problems));
    facts->out.failed |= !hooks || !problems;
    if (!hooks || !problems)
        return;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        struct buf problem = {0};

        if (examine(files.gl_pathv[i], &problem))
            hooks[hook_count++] = files.gl_pathv[i];
        if (problem.data)
            problems[problem_count++] = problem.data;
        facts->out.failed |= problem.failed;
    }
    facts_list(facts, "oci_hooks", hooks, hook_count);
    if (!hook_count && !facts->json)
        facts_text(facts, "oci_hooks", "none that works in " OVERRIDES " or " DEFAULTS);
    facts_list(facts, "oci_hook_problems", problems, problem_count);
    while (problem_count)
        free(problems[--problem_count]);
}
