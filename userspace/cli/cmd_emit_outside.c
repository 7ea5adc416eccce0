/* `emit --task` from outside the task, straight to the collector. */
#include <inttypes.h>
#include <poll.h>

#include "collectors/agent/stream.h"
#include "userspace/base/event.h"
#include "userspace/base/state.h"
#include "userspace/cli/cli.h"
#include "userspace/cli/cmd_emit.h"

struct sender {
    int fd;
    const char *task;
    struct agent_stream stream;
    struct buf event;
    bool had_bad_line;
};

static void sender_free(struct sender *sender)
{
    cleanup_close(&sender->fd);
    agent_stream_free(&sender->stream);
    buf_free(&sender->event);
}

/* A bad line is reported here. An error is the collector's, which would meet every later line. */
static int send_line(struct sender *sender, struct error *err)
{
    /* The sender is outside every task, so nothing about its process is recorded. */
    static const struct agent_origin origin = {0};
    Ctl__Record record = CTL__RECORD__INIT;
    Ctl__Request request = CTL__REQUEST__INIT;
    int r = agent_stream_take(&sender->stream, &origin, &sender->event, err);

    if (r < 0) {
        report("%s", err->text);
        sender->had_bad_line = true;
    }
    if (r <= 0)
        return 0;
    record.task = (char *)sender->task;
    record.event = bytes_of(sender->event.data, sender->event.size);
    request.kind_case = CTL__REQUEST__KIND_RECORD;
    request.record = &record;
    r = state_ask(sender->fd, &request, NULL, err);
    if (r < 0)
        return error_set(err, r, "line %" PRIu64 ": cannot record it, so emit stops here: %s",
                         sender->stream.number, err->text);
    return 0;
}

static ssize_t read_input(char *data, size_t size)
{
    for (;;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(STDIN_FILENO, data, size));

        if (got >= 0 || errno != EAGAIN)
            return got;
        poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
    }
}

static int send_input(struct sender *sender, struct error *err)
{
    char data[16384];
    ssize_t size;

    while ((size = read_input(data, sizeof(data))) > 0) {
        for (size_t at = 0; at < (size_t)size;) {
            at += agent_stream_feed(&sender->stream, data + at, size - at);

            int r = send_line(sender, err);
            if (r < 0)
                return r;
        }
    }
    if (size < 0)
        return error_sys(err, errno, "cannot read standard input");
    agent_stream_end(&sender->stream);
    return send_line(sender, err);
}

int cmd_emit_outside(int argc, char **argv)
{
    CLEANUP(sender_free) struct sender sender = {.fd = -1};
    struct error err;
    int code;

    if (!cmd_emit_options(argc, argv, &sender.task, &code))
        return code;
    if (!sender.task)
        return cmd_emit_needs_task();
    if (geteuid() != 0) {
        report("only root may record into a task from outside it: use sudo");
        return EXIT_FAILED;
    }
    sender.fd = state_connect(state_dir(), &err);
    if (sender.fd < 0 || send_input(&sender, &err) < 0)
        return cli_fail(&err);
    if (sender.stream.had_time)
        report(AGENT_TIME_NOTE);
    return sender.had_bad_line ? EXIT_FAILED : EXIT_OK;
}
