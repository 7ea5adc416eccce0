/* tasktrail run */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "userspace/base/clock.h"
#include "userspace/base/layout.h"
#include "userspace/base/state.h"
#include "userspace/base/text.h"
#include "userspace/cli/cli.h"
#include "userspace/cli/summary.h"
#include "userspace/policy/path.h"
#include "userspace/task/streams.h"
#include "userspace/task/supervisor.h"

/* Identities are repeated in every event, and labels in every listing. */
#define NAME_MAX_SIZE 256
#define LABEL_MAX_SIZE 1024
#define MAX_LABELS 64
#define UUID_TEXT_SIZE 37

enum {
    OPTION_TASK = 256,
    OPTION_USER,
    OPTION_AGENT,
    OPTION_LABEL,
    OPTION_POLICY,
    OPTION_AUDIT,
    OPTION_ENGINE,
    OPTION_WORKDIR,
    OPTION_UID,
    OPTION_IN,
    OPTION_OUT,
    OPTION_DETACH,
};

static const struct cli_syntax syntax = {
    .name = "run",
    .help =
        "Usage: tasktrail run [OPTION]... -- COMMAND [ARG]...\n"
        "       tasktrail run --detach [OPTION]... [-- COMMAND [ARG]...]\n"
        "\n"
        "Runs COMMAND as one task in a fresh sandbox, and records it. Needs root.\n"
        "\n"
        "  --task ID       The task's ID (default: a new UUID, which is printed)\n"
        "  --user NAME     On whose behalf it runs (default: the caller)\n"
        "  --agent NAME    Which agent it is (default: the command's name)\n"
        "  --label K=V     A label to find it by; may be repeated\n"
        "  --policy FILE   What it may do beyond the baseline\n"
        "  --audit         Record what the policy would deny, and let it pass\n"
        "  --engine NAME   auto (default), lsm or landlock\n"
        "  --workdir DIR   The working folder (default: a fresh one, destroyed afterwards)\n"
        "  --uid N         The user that the command runs as; never root\n"
        "  --detach        Print the task's ID and return once it runs; its output is dropped.\n"
        "                  Without COMMAND the task waits for `tasktrail exec`\n"
        "\n"
        "Exits with the command's code, 128+N for signal N, 125 for tasktrail's own failure,\n"
        "126 where the command cannot be run, and 127 where it is not found.\n"
        "\n"
        "Example:\n"
        "  sudo tasktrail run --task report-1 --workdir . -- python3 agent.py\n",
    .options =
        (const struct option[]){
            {"task", required_argument, NULL, OPTION_TASK},
            {"user", required_argument, NULL, OPTION_USER},
            {"agent", required_argument, NULL, OPTION_AGENT},
            {"label", required_argument, NULL, OPTION_LABEL},
            {"policy", required_argument, NULL, OPTION_POLICY},
            {"audit", no_argument, NULL, OPTION_AUDIT},
            {"engine", required_argument, NULL, OPTION_ENGINE},
            {"workdir", required_argument, NULL, OPTION_WORKDIR},
            {"uid", required_argument, NULL, OPTION_UID},
            {"in", required_argument, NULL, OPTION_IN},
            {"out", required_argument, NULL, OPTION_OUT},
            {"detach", no_argument, NULL, OPTION_DETACH},
            {0},
        },
    .stops_at_word = true,
};

struct run {
    struct task_order order;
    const char *policy_file;
    bool audit;
    bool had_denials;
    struct detach detach;
    char *labels[MAX_LABELS];
    char id[UUID_TEXT_SIZE];
    char workdir[PATH_MAX];
    char state_dir[PATH_MAX];
};

static bool is_plain_text(const char *text, size_t limit)
{
    size_t size = strlen(text);

    return size > 0 && size <= limit && text_is_utf8(text, size);
}

static int take_name(const char *option, const char **name, struct error *err)
{
    if (!is_plain_text(optarg, NAME_MAX_SIZE))
        return error_set(err, EINVAL, "%s takes 1 to %d bytes of UTF-8", option, NAME_MAX_SIZE);
    *name = optarg;
    return 0;
}

static int take_label(struct run *run, struct error *err)
{
    size_t key_size = strcspn(optarg, "=");

    if (!key_size || !optarg[key_size] || !is_plain_text(optarg, LABEL_MAX_SIZE))
        return error_set(err, EINVAL, "--label takes KEY=VALUE in up to %d bytes of UTF-8, not %s",
                         LABEL_MAX_SIZE, optarg);
    if (run->order.label_count == MAX_LABELS)
        return error_set(err, EINVAL, "a task takes %d labels at most", MAX_LABELS);
    for (size_t i = 0; i < run->order.label_count; i++) {
        if (strncmp(run->labels[i], optarg, key_size + 1) == 0)
            return error_set(err, EINVAL, "the label %.*s is given twice", (int)key_size, optarg);
    }
    run->labels[run->order.label_count++] = optarg;
    return 0;
}

static int take_engine(struct run *run, struct error *err)
{
    static const char *const names[] = {
        [ENGINE_AUTO] = "auto", [ENGINE_LSM] = "lsm", [ENGINE_LANDLOCK] = "landlock"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (strcmp(optarg, names[i]) == 0) {
            run->order.engine = (enum engine_choice)i;
            return 0;
        }
    }
    return error_set(err, EINVAL, "--engine takes auto, lsm or landlock, not %s", optarg);
}

static int take_uid(struct run *run, struct error *err)
{
    unsigned long long uid = strtoull(optarg, NULL, 10);

    if (!*optarg || optarg[strspn(optarg, "0123456789")] || uid >= UINT32_MAX)
        return error_set(err, EINVAL, "--uid takes a user's number, not %s", optarg);
    if (uid == 0 || uid == GATEWAY_UID)
        return error_set(err, EINVAL, "--uid %llu is refused: a task never runs as %s", uid,
                         uid ? "its gateway's user" : "root");
    run->order.uid = uid;
    return 0;
}

static int take_option(struct run *run, int option, struct error *err)
{
    switch (option) {
    case OPTION_TASK:
        run->order.id = optarg;
        if (task_id_is_valid(optarg))
            return 0;
        return error_set(err, EINVAL,
                         "--task takes up to 128 letters, digits and . _ : - that start with a "
                         "letter or digit, not %s",
                         optarg);
    case OPTION_USER:
        return take_name("--user", &run->order.user, err);
    case OPTION_AGENT:
        return take_name("--agent", &run->order.agent, err);
    case OPTION_LABEL:
        return take_label(run, err);
    case OPTION_POLICY:
        if (run->policy_file)
            return error_set(err, EINVAL, "--policy is given twice, and a task has one policy");
        run->policy_file = optarg;
        return 0;
    case OPTION_AUDIT:
        run->audit = true;
        return 0;
    case OPTION_ENGINE:
        return take_engine(run, err);
    case OPTION_WORKDIR:
        run->order.workdir = optarg;
        return 0;
    case OPTION_UID:
        return take_uid(run, err);
    case OPTION_DETACH:
        run->order.detach = &run->detach;
        return 0;
    default:
        return error_set(err, ENOTSUP, "--%s is not supported by this version",
                         syntax.options[option - OPTION_TASK].name);
    }
}

/* Version 7: the time first, so that IDs sort by age. */
static int make_id(char id[UUID_TEXT_SIZE], struct error *err)
{
    unsigned long long ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
    uint16_t bits[5];

    if (getrandom(bits, sizeof(bits), 0) < 0)
        return error_sys(err, errno, "cannot make a task ID");
    snprintf(id, UUID_TEXT_SIZE, "%08llx-%04llx-7%03x-%04x-%04x%04x%04x", ms >> 16, ms & 0xffff,
             bits[0] & 0xfff, 0x8000 | (bits[1] & 0x3fff), bits[2], bits[3], bits[4]);
    return 0;
}

static void fill_identities(struct run *run)
{
    struct task_order *order = &run->order;
    const char *path = order->argv[0] ?: "";
    const char *slash = strrchr(path, '/');
    const char *command = slash ? slash + 1 : path;
    const char *caller = getenv("SUDO_USER");

    if (!order->agent)
        order->agent = is_plain_text(command, NAME_MAX_SIZE) ? command : "unknown";
    if (!order->user)
        order->user = caller && is_plain_text(caller, NAME_MAX_SIZE) ? caller : "root";
}

static int resolve_workdir(struct run *run, struct error *err)
{
    const char *given = run->order.workdir;
    struct stat st;

    run->order.workdir = given ? run->workdir : TASK_FRESH_WORKDIR;
    if (!given)
        return 0;
    if (!realpath(given, run->workdir) || stat(run->workdir, &st) < 0)
        return error_sys(err, errno, "--workdir %s", given);
    if (!S_ISDIR(st.st_mode))
        return error_sys(err, ENOTDIR, "--workdir %s", given);
    if (path_is_within(TASK_DIR, run->workdir) || path_is_within(run->workdir, TASK_DIR) ||
        path_is_within(run->workdir, "/proc") || path_is_within(run->workdir, "/sys") ||
        strcmp(run->workdir, "/dev") == 0)
        return error_set(err, EINVAL, "--workdir %s is a folder that the sandbox needs for itself",
                         given);
    return 0;
}

/* Both processes return: the caller's at the task's start, and the supervisor at its end. */
static int supervise_detached(struct run *run, struct error *err)
{
    int status, r = detach_fork(&run->detach, &status, err);

    if (r != 0)
        return r < 0 ? r : supervisor_run(&run->order, &run->had_denials, err);
    if (status >= 0 && WIFSIGNALED(status))
        return error_set(err, EIO, "the task's supervisor died: %s", strsignal(WTERMSIG(status)));
    if (status >= 0)
        return status;
    signal(SIGPIPE, SIG_IGN);
    if (puts(run->order.id) < 0 || fflush(stdout) != 0)
        return error_sys(err, errno, "task %s runs, but its ID cannot be printed", run->order.id);
    return 0;
}

static int run_task(struct run *run, struct error *err)
{
    CLEANUP(policy_freep) struct policy *policy = NULL;
    struct task_order *order = &run->order;
    int r;

    streams_occupy();
    if ((r = policy_load(run->policy_file, &policy, err)) < 0 ||
        (r = cli_need_root("run", err)) < 0 || (r = resolve_workdir(run, err)) < 0 ||
        (r = state_prepare(run->state_dir, err)) < 0)
        return r;
    policy->audit |= run->audit;
    r = policy_resolve(policy, &(struct policy_places){order->workdir, run->state_dir}, err);
    if (r < 0)
        return r;
    if (!order->id) {
        if ((r = make_id(run->id, err)) < 0)
            return r;
        order->id = run->id;
        order->announces = !order->detach;
    }
    fill_identities(run);
    order->policy = policy;
    order->state_dir = run->state_dir;
    order->labels = run->labels;
    r = order->detach ? supervise_detached(run, err)
                      : supervisor_run(order, &run->had_denials, err);
    order->policy = NULL;
    return r;
}

int cmd_run(int argc, char **argv)
{
    struct run run = {0};
    struct error err;
    int option;

    while ((option = cli_next(&syntax, argc, argv)) > 0) {
        if (take_option(&run, option, &err) < 0) {
            cli_usage(&syntax, "%s", err.text);
            return EXIT_RUN_FAILED;
        }
    }
    if (option != CLI_END)
        return option == CLI_HELP ? EXIT_OK : EXIT_RUN_FAILED;
    if (optind == argc && !run.order.detach) {
        cli_usage(&syntax, "name a command after --");
        return EXIT_RUN_FAILED;
    }
    run.order.argv = argv + optind;

    int status = run_task(&run, &err);
    if (status < 0)
        cli_fail(&err);
    else if (run.had_denials)
        summary_print(run.state_dir, run.order.id, NULL, 0);
    detach_close(&run.detach);
    if (status < 0)
        return EXIT_RUN_FAILED;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
