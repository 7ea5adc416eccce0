#include "collectors/agent/mcp.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <utlist.h>

#include "collectors/agent/mcp_wire.h"

/* Of a request's ID, a call's ID and a tool's name, as they are held until the answer. */
#define WORD_MAX 256

struct word {
    size_t size;
    char data[WORD_MAX];
};

struct call {
    /* Empty for a call that asks for no answer. */
    struct word request;
    struct word id;
    struct word tool;
    /* It has its result, but the server may answer all the same. */
    bool cancelled;
    struct call *prev, *next;
};

struct mcp_session {
    char name[MCP_NAME_MAX + 1];
    uint64_t numbered;
    /* Oldest first. */
    struct call *calls;
    size_t count;
};

enum {
    ID,
    METHOD,
    PARAMS,
    RESULT,
    ERROR,
    MEMBERS
};

static void word_set(struct word *word, ProtobufCBinaryData text)
{
    word->size = MIN(text.len, WORD_MAX);
    if (word->size)
        memcpy(word->data, text.data, word->size);
}

/* 1 and "1" are different IDs, but a peer may spell either its own way. */
static void name_request(struct word *word, struct slice id)
{
    CLEANUP(buf_free) struct buf room = {0};
    ProtobufCBinaryData text = slice_text(id, &room);
    char spelling[WORD_MAX];

    snprintf(spelling, sizeof(spelling), "%s%.*s", slice_starts(id, '"') ? "\"" : "",
             (int)MIN(text.len, WORD_MAX), text.len ? (const char *)text.data : "");
    if (!slice_starts(id, '"') && strpbrk(spelling, ".eE"))
        snprintf(spelling, sizeof(spelling), "%.17g", strtod(spelling, NULL));
    word_set(word, bytes_of_text(spelling));
}

/* Where an ID is used again, a call that was not cancelled goes first. */
static struct call *find_call(const struct mcp_session *session, struct slice id)
{
    struct call *found = NULL;
    struct word request;

    name_request(&request, id);
    for (struct call *call = session->calls; call && request.size; call = call->next) {
        if (call->request.size != request.size ||
            memcmp(call->request.data, request.data, request.size) != 0)
            continue;
        if (!call->cancelled)
            return call;
        found = call;
    }
    return found;
}

static void forget(struct mcp_session *session, struct call *call)
{
    DL_DELETE(session->calls, call);
    session->count--;
    free(call);
}

static int send_body(const struct agent_output *output, Tt__Event__KindCase kind, void *body)
{
    CLEANUP(buf_free) struct buf event = {0};
    int r = agent_report_pack(kind, body, "mcp", &output->origin, &event);

    if (r == 0)
        output->record(output->context, &event);
    return r;
}

static int send_result(const struct agent_output *output, const struct call *call,
                       struct slice value, bool is_error)
{
    CLEANUP(buf_free) struct buf room = {0};
    Tt__ToolResult result = TT__TOOL_RESULT__INIT;
    Tt__Content content;

    result.call_id = bytes_of(call->id.data, call->id.size);
    result.tool = bytes_of(call->tool.data, call->tool.size);
    result.result = slice_content(value, &room, &content);
    result.is_error = is_error;
    return send_body(output, TT__EVENT__KIND_TOOL_RESULT, &result);
}

/* `why` is a JSON string. */
static int give_up(const struct agent_output *output, const struct call *call, const char *why)
{
    return call->cancelled ? 0 : send_result(output, call, (struct slice){why, strlen(why)}, true);
}

/* The client's own ID ties the call to the model call and the hooks that have it too. */
static void name_call(struct mcp_session *session, struct call *call, struct slice meta)
{
    static const char *const names[] = {"claudecode/toolUseId", "toolUseId", "toolCallId", NULL};
    CLEANUP(buf_free) struct buf room = {0};
    struct slice ids[ARRAY_SIZE(names)];

    slice_pick(meta, names, ids);
    for (size_t i = 0; names[i] && !call->id.size; i++) {
        if (slice_starts(ids[i], '"'))
            word_set(&call->id, slice_text(ids[i], &room));
    }
    if (!call->id.size)
        call->id.size =
            snprintf(call->id.data, WORD_MAX, "%s-%" PRIu64, session->name, ++session->numbered);
}

static int take_call(struct mcp_session *session, const struct slice *message,
                     const struct agent_output *output)
{
    CLEANUP(buf_free) struct buf tool = {0};
    CLEANUP(buf_free) struct buf arguments = {0};
    struct call *call = calloc(1, sizeof(*call));
    Tt__ToolCall body = TT__TOOL_CALL__INIT;
    struct slice params[3];
    Tt__Content content;
    int r = 0;

    if (!call)
        return -ENOMEM;
    if (session->count == MCP_MAX_CALLS) {
        r = give_up(output, session->calls, "\"no longer awaited: too many calls are under way\"");
        forget(session, session->calls);
    }
    slice_pick(message[PARAMS], (const char *const[]){"name", "arguments", "_meta", NULL}, params);
    name_request(&call->request, message[ID]);
    name_call(session, call, params[2]);
    body.call_id = bytes_of(call->id.data, call->id.size);
    body.tool = slice_text(params[0], &tool);
    body.arguments = slice_content(params[1], &arguments, &content);
    word_set(&call->tool, body.tool);
    DL_APPEND(session->calls, call);
    session->count++;
    return send_body(output, TT__EVENT__KIND_TOOL_CALL, &body) ?: r;
}

static int take_cancellation(struct mcp_session *session, const struct slice *message,
                             const struct agent_output *output)
{
    struct slice id;

    slice_pick(message[PARAMS], (const char *const[]){"requestId", NULL}, &id);

    struct call *call = find_call(session, id);
    if (!call)
        return 0;

    int r = give_up(output, call, "\"cancelled by the client\"");
    call->cancelled = true;
    return r;
}

static int take_answer(struct mcp_session *session, const struct slice *message,
                       const struct agent_output *output)
{
    struct call *call = find_call(session, message[ID]);
    bool failed = !slice_is_nothing(message[ERROR]);
    struct slice is_error;

    if (!call)
        return 0;
    slice_pick(message[RESULT], (const char *const[]){"isError", NULL}, &is_error);

    int r = send_result(output, call, message[failed ? ERROR : RESULT],
                        failed || slice_is(is_error, "true"));
    forget(session, call);
    return r;
}

/* Each side numbers its own requests, so only the server's answers can be to a tool call. */
static int take_message(struct mcp_session *session, bool from_client, struct slice text,
                        const struct agent_output *output)
{
    static const char *const names[] = {"id", "method", "params", "result", "error", NULL};
    struct slice message[MEMBERS];

    if (!slice_pick(text, names, message))
        return 0;
    if (from_client && slice_says(message[METHOD], "tools/call"))
        return take_call(session, message, output);
    if (from_client && slice_says(message[METHOD], "notifications/cancelled"))
        return take_cancellation(session, message, output);
    if (!from_client && (message[RESULT].size || message[ERROR].size))
        return take_answer(session, message, output);
    return 0;
}

static int send_note(const struct agent_output *output, struct slice words)
{
    Tt__Message note = TT__MESSAGE__INIT;

    note.role = bytes_of_text("mcp");
    note.text = bytes_of(words.data, words.size);
    return send_body(output, TT__EVENT__KIND_MESSAGE, &note);
}

static int take_batch(struct mcp_session *session, bool from_client, struct slice rest,
                      const struct agent_output *output, struct error *err)
{
    struct slice message;
    int r = 0;

    for (size_t count = 0; r == 0 && slice_next(&rest, NULL, &message) > 0; count++) {
        if (count == MCP_MAX_BATCH) {
            error_set(err, E2BIG, "a batch was read only as far as its first %d messages",
                      MCP_MAX_BATCH);
            return send_note(output, (struct slice){err->text, strlen(err->text)}) ?: -E2BIG;
        }
        r = take_message(session, from_client, message, output);
    }
    return r;
}

int mcp_take(struct mcp_session *session, struct slice line, const struct agent_output *output,
             struct error *err)
{
    bool from_client = slice_starts(line, MCP_FROM_CLIENT);
    int r;

    if (!line.size)
        return 0;

    struct slice text = slice_trim(agent_skip_mark((struct slice){line.data + 1, line.size - 1}));
    if (slice_starts(line, MCP_NOTE))
        r = send_note(output, text);
    else if (slice_starts(text, '['))
        r = take_batch(session, from_client, text, output, err);
    else
        r = take_message(session, from_client, text, output);
    return r == -ENOMEM ? error_set(err, r, "out of memory") : r;
}

int mcp_end(struct mcp_session *session, const struct agent_output *output, struct error *err)
{
    int r = 0;

    while (session->calls) {
        r = give_up(output, session->calls, "\"no answer was recorded before the server ended\"")
                ?: r;
        forget(session, session->calls);
    }
    return r < 0 ? error_set(err, r, "out of memory") : 0;
}

struct mcp_session *mcp_new(struct slice name)
{
    struct mcp_session *session = calloc(1, sizeof(*session));

    if (session)
        memcpy(session->name, name.data, MIN(name.size, MCP_NAME_MAX));
    return session;
}

void mcp_free(struct mcp_session *session)
{
    while (session && session->calls)
        forget(session, session->calls);
    free(session);
}
