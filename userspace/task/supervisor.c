#include "userspace/task/supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "userspace/base/event.h"
#include "userspace/task/capabilities.h"
#include "userspace/task/command.h"
#include "userspace/task/hold.h"
#include "userspace/task/launch.h"
#include "userspace/task/pause.h"
#include "userspace/task/provenance.h"
#include "userspace/task/signals.h"
#include "userspace/task/watch.h"

#define OWN_FAILURE_STATUS W_EXITCODE(EXIT_OWN_FAILURE, 0)
#define EXIT_TIME_LIMIT 124
/* Should the registration itself be what kills collectors, it must not do so for ever. */
#define MAX_REGISTRATIONS 8

struct supervisor {
    const struct task_order *order;
    Ctl__Reply *hello;
    Ctl__Reply *registration;
    struct buf packed_policy;
    struct plan plan;
    int cgroup_fd;
    /* Keeps the programs loaded, even if their mount goes with the collector's namespace. */
    int pins_fd;
    struct pause pause;
    struct watch watch;
};

static void supervisor_free(struct supervisor *supervisor)
{
    watch_close(&supervisor->watch);
    pause_stop(&supervisor->pause);
    cleanup_close(&supervisor->cgroup_fd);
    cleanup_close(&supervisor->pins_fd);
    plan_free(&supervisor->plan);
    buf_free(&supervisor->packed_policy);
    wire_freep(&supervisor->registration);
    wire_freep(&supervisor->hello);
}

/* Returns whether the engine is lsm. */
static int choose_engine(enum engine_choice choice, const char *lsm_problem, struct error *err)
{
    if (choice == ENGINE_LSM && *lsm_problem)
        return error_set(
            err, ENOTSUP,
            "the lsm engine does not work here: %s. Leave out --engine to use landlock",
            lsm_problem);
    return choice != ENGINE_LANDLOCK && !*lsm_problem;
}

static int describe_start(const struct task_order *order, struct buf *out)
{
    CLEANUP(provenance_free) struct provenance provenance = {0};
    Tt__TaskStart start = TT__TASK_START__INIT;
    int r = provenance_describe(&provenance, order->policy, order->id, &start);

    if (order->porter && order->porter->describe)
        order->porter->describe(order->porter, &start);
    if (order->rerun_of)
        start.rerun_of = (char *)order->rerun_of;
    return r < 0 ? r : wire_encode(out, &start.base);
}

static int send_registration(struct supervisor *supervisor, struct error *err)
{
    const struct task_order *order = supervisor->order;
    CLEANUP(buf_free) struct buf told = {0};
    Ctl__Register start = CTL__REGISTER__INIT;
    Ctl__Request request = CTL__REQUEST__INIT;

    while (order->argv[start.n_argv])
        start.n_argv++;

    AUTO_FREE ProtobufCBinaryData *argv = calloc(start.n_argv + 1, sizeof(*argv));
    buf_reset(&supervisor->packed_policy);
    if (!argv || policy_pack(order->policy, &supervisor->packed_policy) < 0 ||
        describe_start(order, &told) < 0)
        return error_sys(err, ENOMEM, "cannot register the task");
    for (size_t i = 0; i < start.n_argv; i++)
        argv[i] = bytes_of_text(order->argv[i]);
    start.task = (char *)order->id;
    start.user = (char *)order->user;
    start.agent = (char *)order->agent;
    start.labels = order->labels;
    start.n_labels = order->label_count;
    start.argv = argv;
    start.start = bytes_of(told.data, told.size);
    start.workdir = bytes_of_text(order->workdir);
    start.policy = bytes_of(supervisor->packed_policy.data, supervisor->packed_policy.size);
    start.lsm = supervisor->plan.is_lsm;
    start.landlock = supervisor->plan.landlock;
    start.limits = supervisor->plan.limits;
    start.n_limits = supervisor->plan.limit_count;
    request.kind_case = CTL__REQUEST__KIND_START;
    request.start = &start;
    return state_ask(supervisor->watch.uplink.fd, &request, &supervisor->registration, err);
}

static int connect_collector(struct supervisor *supervisor, struct error *err)
{
    struct uplink *uplink = &supervisor->watch.uplink;

    cleanup_close(&uplink->fd);
    wire_freep(&supervisor->hello);
    supervisor->hello = NULL;
    uplink->fd = launch_connect(uplink->dir, true, &supervisor->hello, err);
    if (uplink->fd < 0)
        return uplink->fd;
    uplink->on_demand = supervisor->hello->collector->on_demand;
    return 0;
}

/* If the collector that died had stored the registration, the next answers with that one. */
static int register_again(struct supervisor *supervisor, struct error *err)
{
    wire_freep(&supervisor->registration);
    supervisor->registration = NULL;

    int r = connect_collector(supervisor, err);
    return r < 0 ? r : send_registration(supervisor, err);
}

/* The paths lead through the collector's process, so -EPIPE says that it died. */
static int open_registered(struct supervisor *supervisor, struct error *err)
{
    const Ctl__Registered *registered = supervisor->registration->registered;
    Ctl__Request request = CTL__REQUEST__INIT;
    Ctl__Hello hello = CTL__HELLO__INIT;

    AUTO_CLOSE int gateway_fd = open(registered->gateway_cgroup, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int task_fd = open(registered->task_cgroup, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int pins_fd = open(registered->pins, O_PATH | O_CLOEXEC);
    /* The lock tells a later collector that this task still has its supervisor. */
    if (gateway_fd < 0 || task_fd < 0 || pins_fd < 0 || flock(task_fd, LOCK_EX) < 0) {
        int cause = errno;

        request.kind_case = CTL__REQUEST__KIND_HELLO;
        request.hello = &hello;

        int r = state_ask(supervisor->watch.uplink.fd, &request, NULL, err);
        return r < 0 ? r : error_sys(err, cause, "cannot open the task's cgroups");
    }
    supervisor->watch.warden.cgroup_fd = TAKE_FD(gateway_fd);
    supervisor->cgroup_fd = TAKE_FD(task_fd);
    supervisor->pins_fd = TAKE_FD(pins_fd);
    return 0;
}

/* Names the first limit, where the collector is too old for it. Otherwise returns `r`. */
static int check_limits_are_known(const struct supervisor *supervisor, int r, struct error *err)
{
    const struct policy *policy = supervisor->order->policy;
    bool is_old =
        r < 0 ? r == -EPROTONOSUPPORT : !supervisor->registration->registered->applies_limits;

    for (enum limit_kind kind = 0; is_old && kind < LIMIT_KINDS; kind++) {
        if (!policy->limits[kind].value)
            continue;
        error_set(err, ENOTSUP,
                  "the running collector (%s) is too old for this policy: restart it, or run "
                  "`tasktrail stop`",
                  supervisor->hello->collector->version);
        return limits_refuse(policy, kind, -ENOTSUP, err);
    }
    return r;
}

static int register_task(struct supervisor *supervisor, struct error *err)
{
    const struct task_order *order = supervisor->order;

    supervisor->watch.uplink.dir = order->state_dir;
    supervisor->watch.uplink.task_id = order->id;

    int r = connect_collector(supervisor, err);
    if (r < 0)
        return r;
    if (supervisor->hello->collector->settings_changed)
        report("warning: the settings have changed, but the running collector keeps its old ones "
               "until `tasktrail stop`");

    r = choose_engine(order->engine, supervisor->hello->collector->lsm_problem, err);
    if (r < 0 ||
        (r = plan_make(&supervisor->plan, order->policy, order->workdir, r, order->uid, err)) < 0)
        return r;
    r = -EPIPE;
    for (int tries = 0; r == -EPIPE && tries < MAX_REGISTRATIONS; tries++) {
        r = tries ? register_again(supervisor, err) : send_registration(supervisor, err);
        if (r == 0)
            r = open_registered(supervisor, err);
    }
    return check_limits_are_known(supervisor, r, err);
}

/* Nothing is lost where a task that has its own command cannot be entered. */
static int open_door(struct supervisor *supervisor, struct error *err)
{
    const struct task_order *order = supervisor->order;
    struct door *door = &supervisor->watch.door;
    int r = door_open(door, order->state_dir, order->id, err);

    door->welcome.uid = supervisor->plan.uid;
    door->welcome.gid = supervisor->plan.gid;
    if (order->detach)
        return r < 0 ? r : detach_open_log(order->detach, order->state_dir, order->id, err);
    if (r < 0)
        report("warning: `exec` cannot reach this task: %s", err->text);
    return 0;
}

static int release_task(struct supervisor *supervisor, struct error *err)
{
    const struct task_order *order = supervisor->order;
    int code = sandbox_release(&supervisor->watch.sandbox);

    /* The command's first exec does this too. Without one, a guest's fork would go unrecorded. */
    if (code == 0)
        supervisor->pause.task->armed = 1;
    if (!order->detach)
        return 0;
    if (code < 0)
        return error_set(err, code, "the sandbox died as it started");
    if (code > 0)
        command_report(order->argv[0], order->workdir, code);
    return code ? 0 : detach_complete(order->detach, err);
}

static int start_task(struct supervisor *supervisor, struct error *err)
{
    const Ctl__Registered *registered = supervisor->registration->registered;
    const struct plan *plan = &supervisor->plan;
    struct watch *watch = &supervisor->watch;
    struct porter *porter = supervisor->order->porter;
    int r;

    watch->policy = plan->policy;
    watch->cgroup_fd = supervisor->cgroup_fd;
    watch->pause = &supervisor->pause;
    watch->warden.listeners = watch->sandbox.listeners;
    watch->warden.policy = bytes_of(supervisor->packed_policy.data, supervisor->packed_policy.size);
    watch->warden.collector = supervisor->hello->collector;

    struct sandbox_spec spec = {plan, supervisor->order->id, supervisor->order->argv,
                                &watch->streams, supervisor->cgroup_fd};
    watch->streams.is_detached = supervisor->order->detach;
    /* From here on a signal is the task's, and this process lives to record its end. */
    if ((r = watch->signal_fd = signals_take(err)) < 0 ||
        (r = hold_check(supervisor->order->state_dir, err)) < 0 ||
        (r = streams_open(&watch->streams, plan->uid, plan->gid, err)) < 0 ||
        (r = sandbox_start(&watch->sandbox, &spec, err)) < 0 ||
        (r = limits_open(&watch->limits, plan->policy, supervisor->cgroup_fd, &watch->sandbox,
                         err)) < 0 ||
        (porter && porter->bring && (r = porter->bring(porter, watch, plan, err)) < 0) ||
        (r = open_door(supervisor, err)) < 0 ||
        (r = pause_start(&supervisor->pause, supervisor->pins_fd, registered->serial,
                         supervisor->cgroup_fd, err)) < 0 ||
        (r = streams_start(&watch->streams, err)) < 0)
        return r;
    return release_task(supervisor, err);
}

int supervisor_run(const struct task_order *order, bool *had_denials, struct error *err)
{
    CLEANUP(supervisor_free)
    struct supervisor supervisor = {.order = order,
                                    .plan = PLAN_INIT,
                                    .cgroup_fd = -1,
                                    .pins_fd = -1,
                                    .pause = PAUSE_INIT,
                                    .watch = WATCH_INIT};
    struct error ignored;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    int r = capabilities_check(err);
    if (r == 0)
        r = register_task(&supervisor, err);
    if (!supervisor.registration)
        return r;
    if (order->announces)
        report("task %s", order->id);
    if (r == 0)
        r = start_task(&supervisor, err);
    if (r < 0) {
        sandbox_close(&supervisor.watch.sandbox);
        watch_finish(&supervisor.watch, OWN_FAILURE_STATUS, true, &ignored);
        return r;
    }

    int status = watch_task(&supervisor.watch, err);
    /* The task's slot is about to be someone else's. */
    pause_stop(&supervisor.pause);
    if (status < 0)
        return status;

    struct porter *porter = order->porter;
    struct error fetch_problem;
    int fetched =
        porter && porter->fetch ? porter->fetch(porter, &supervisor.watch, &fetch_problem) : 0;
    r = watch_finish(&supervisor.watch, status, false, err);
    if (r < 0)
        return r;
    if (fetched < 0) {
        *err = fetch_problem;
        return fetched;
    }
    if (strcmp(supervisor.watch.end.reason, "time_limit") == 0)
        status = W_EXITCODE(EXIT_TIME_LIMIT, 0);
    *had_denials = supervisor.watch.had_denials;
    /* The command wrote to a pipe, and so could not see the error that would have failed it. */
    streams_close(&supervisor.watch.streams);
    return status == 0 && streams_lost_output(&supervisor.watch.streams) ? OWN_FAILURE_STATUS
                                                                         : status;
}
