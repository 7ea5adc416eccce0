#include "userspace/switch/switch_targets.h"

#include <fcntl.h>
#include <stdio.h>

#include "userspace/base/wire.h"
#include "userspace/kernel/cgroup.h"
#include "userspace/kernel/slot.h"
#include "userspace/task/brake.h"

#define OPEN_TASKS                                                                                \
    "SELECT task, resume FROM open_stream JOIN stream USING (id) WHERE task NOT LIKE '@%' ORDER " \
    "BY id"

struct lookup {
    bool found;
    struct whereabouts *whereabouts;
};

static int on_task(void *context, const struct reader_task *task, struct error *err)
{
    struct lookup *lookup = context;

    (void)err;
    lookup->found = true;
    if (!lookup->whereabouts || !task->start)
        return 0;

    const Tt__TaskStart *start = task->start->task_start;
    buf_add(&lookup->whereabouts->workdir, start->cwd.data, start->cwd.len);
    lookup->whereabouts->is_opaque = !strcmp(start->isolation, "gvisor");
    return 0;
}

static void on_trouble(void *context, const struct trouble *trouble)
{
    (void)context;
    report("%s", trouble->words);
}

static int look_up(const struct reader_query *query, struct lookup *lookup, struct error *err)
{
    struct reader_output output = {.task = on_task, .trouble = on_trouble, .context = lookup};

    return reader_tasks(query, &output, err);
}

static bool is_named(char *const *ids, const char *id)
{
    while (*ids && strcmp(*ids, id) != 0)
        ids++;
    return *ids;
}

static int is_chosen(const struct targets *targets, const char *id, char *const *ids,
                     const struct filter *filter, struct error *err)
{
    struct lookup lookup = {0};

    if (*ids || !filter)
        return !*ids || is_named(ids, id);

    struct reader_query query = {.state_dir = targets->state_dir, .task = id, .filter = *filter};
    int r = look_up(&query, &lookup, err);
    return r < 0 ? r : lookup.found;
}

/* -ENOENT where they are gone. */
static int open_cgroups(const Ctl__Adoptable *stored, struct target *target, struct error *err)
{
    AUTO_CLOSE int root_fd = cgroup_open(stored->cgroup_root, err);
    char name[32];

    if (root_fd < 0)
        return root_fd;
    snprintf(name, sizeof(name), SLOT_TASK_NAME, stored->serial);
    target->cgroup_fd = openat(root_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (target->cgroup_fd < 0)
        return error_sys(err, errno, "cannot open the cgroup %s/%s", stored->cgroup_root, name);
    snprintf(name, sizeof(name), SLOT_GATEWAY_NAME, stored->serial);
    target->gateway_fd = openat(root_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return 0;
}

static int add_target(struct targets *targets, sqlite3_stmt *row, struct error *err)
{
    const uint8_t *resume = sqlite3_column_blob(row, 1);
    AUTO_MESSAGE Ctl__Adoptable *stored =
        ctl__adoptable__unpack(NULL, sqlite3_column_bytes(row, 1), resume);
    struct target *list = reallocarray(targets->list, targets->count + 1, sizeof(*list));
    AUTO_FREE char *id = strdup(sql_text(row, 0));

    targets->list = list ?: targets->list;
    if (!list || !id)
        return error_sys(err, ENOMEM, "cannot list it");
    if (!stored)
        return error_set(err, EBADMSG, "its entry in the journal is damaged");
    list[targets->count] = (struct target){0};

    int r = open_cgroups(stored, &list[targets->count], err);
    if (r == 0)
        list[targets->count++].id = TAKE(id);
    return r == -ENOENT ? 0 : r;
}

static bool has_target(const struct targets *targets, const char *id, bool must_be_changed)
{
    for (size_t i = 0; i < targets->count; i++) {
        if (strcmp(targets->list[i].id, id) == 0)
            return !must_be_changed || targets->list[i].is_changed;
    }
    return false;
}

/* One task that cannot be reached does not spare the others. */
static int add_chosen(struct targets *targets, struct sql *sql, char *const *ids,
                      const struct filter *filter, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int r;

    for (r = sql_query(sql, &row, OPEN_TASKS, NULL); r > 0; r = sql_next(sql, row)) {
        int chosen = is_chosen(targets, sql_text(row, 0), ids, filter, err);

        if (chosen < 0 || (chosen && add_target(targets, row, err) < 0)) {
            report("task %s is left as it is: %s", sql_text(row, 0), err->text);
            targets->are_incomplete = true;
        }
    }
    return r < 0 ? sql_fail(sql, r, "read the journal", err) : 0;
}

int targets_find(struct targets *targets, char *const *ids, const struct filter *filter,
                 struct error *err)
{
    CLEANUP(sql_closep) struct sql *sql = NULL;
    int r = tables_open_reader(targets->state_dir, &sql, err);

    if (r == 0)
        r = add_chosen(targets, sql, ids, filter, err);
    if (r < 0 && r != -ENOENT)
        return r;
    for (; *ids; ids++) {
        if (!has_target(targets, *ids, false)) {
            report("no task %s is running in %s", *ids, targets->state_dir);
            targets->are_incomplete = true;
        }
    }
    return 0;
}

static int count_open(const struct targets *targets, struct sql *sql, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int count = 0, r;

    for (r = sql_query(sql, &row, OPEN_TASKS, NULL); r > 0; r = sql_next(sql, row))
        count += has_target(targets, sql_text(row, 0), true);
    return r < 0 ? sql_fail(sql, r, "read the journal", err) : count;
}

int targets_count_unsealed(const struct targets *targets, struct error *err)
{
    CLEANUP(sql_closep) struct sql *sql = NULL;
    int r = tables_open_reader(targets->state_dir, &sql, err);

    return r < 0 ? r : count_open(targets, sql, err);
}

static int count_frozen(struct sql *sql, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int count = 0, r;

    for (r = sql_query(sql, &row, OPEN_TASKS, NULL); r > 0; r = sql_next(sql, row)) {
        CLEANUP(targets_free) struct targets one = {0};

        if ((r = add_target(&one, row, err)) < 0)
            return r;
        count += one.count && brake_is_frozen(one.list->cgroup_fd) &&
                 !brake_is_condemned(one.list->cgroup_fd, NULL);
    }
    return r < 0 ? sql_fail(sql, r, "read the journal", err) : count;
}

int targets_count_frozen(const char *state_dir, struct error *err)
{
    CLEANUP(sql_closep) struct sql *sql = NULL;
    int r = tables_open_reader(state_dir, &sql, err);

    return r < 0 ? r : count_frozen(sql, err);
}

int targets_whereabouts(const struct targets *targets, const struct target *target,
                        struct whereabouts *out, struct error *err)
{
    struct reader_query query = {.state_dir = targets->state_dir, .task = target->id};
    int r = look_up(&query, &(struct lookup){.whereabouts = out}, err);

    if (r == 0 && (!out->workdir.size || out->workdir.data[0] != '/'))
        return error_set(err, ENOENT, "its history no longer names its working folder");
    return r;
}

void targets_free(struct targets *targets)
{
    for (size_t i = 0; i < targets->count; i++) {
        free(targets->list[i].id);
        cleanup_close(&targets->list[i].cgroup_fd);
        cleanup_close(&targets->list[i].gateway_fd);
    }
    free(targets->list);
}
