#include "collectors/agent/hook.h"

/* Those before FIRST_OTHER must be strings. */
enum {
    NAME,
    TOOL,
    ID,
    FIRST_OTHER,
    PROMPT = FIRST_OTHER,
    INPUT,
    RESPONSE,
    ERROR,
    ANSWER,
    DETAILS
};

static const char *const names[] = {
    [NAME] = "hook_event_name",
    [TOOL] = "tool_name",
    [ID] = "tool_use_id",
    [PROMPT] = "prompt",
    [INPUT] = "tool_input",
    [RESPONSE] = "tool_response",
    [ERROR] = "error",
    [ANSWER] = "last_assistant_message",
    [DETAILS] = "message",
    "reason",
    "source",
    "trigger",
    "agent_type",
    NULL,
};

struct payload {
    struct slice values[ARRAY_SIZE(names)];
    /* What the event borrows. */
    struct buf rooms[ARRAY_SIZE(names)];
    struct buf summary;
    Tt__Content content;
    union agent_body body;
};

static void payload_free(struct payload *payload)
{
    for (size_t i = 0; i < ARRAY_SIZE(payload->rooms); i++)
        buf_free(&payload->rooms[i]);
    buf_free(&payload->summary);
}

static ProtobufCBinaryData text_of(struct payload *payload, size_t member)
{
    return slice_text(payload->values[member], &payload->rooms[member]);
}

static Tt__Content *content_of(struct payload *payload, size_t member)
{
    return slice_content(payload->values[member], &payload->rooms[member], &payload->content);
}

static Tt__Event__KindCase make_call(struct payload *payload)
{
    Tt__ToolCall *call = &payload->body.tool_call;

    tt__tool_call__init(call);
    call->call_id = text_of(payload, ID);
    call->tool = text_of(payload, TOOL);
    call->arguments = content_of(payload, INPUT);
    return TT__EVENT__KIND_TOOL_CALL;
}

static Tt__Event__KindCase make_result(struct payload *payload, size_t member)
{
    Tt__ToolResult *result = &payload->body.tool_result;

    tt__tool_result__init(result);
    result->call_id = text_of(payload, ID);
    result->tool = text_of(payload, TOOL);
    result->result = content_of(payload, member);
    result->is_error = member == ERROR;
    return TT__EVENT__KIND_TOOL_RESULT;
}

static Tt__Event__KindCase make_message(struct payload *payload, const char *role,
                                        ProtobufCBinaryData text)
{
    tt__message__init(&payload->body.message);
    payload->body.message.role = bytes_of_text(role);
    payload->body.message.text = text;
    return TT__EVENT__KIND_MESSAGE;
}

/* "SessionEnd: logout" */
static ProtobufCBinaryData summarize(struct payload *payload)
{
    struct buf *summary = &payload->summary;

    for (size_t i = NAME; names[i]; i++) {
        if (i != NAME && i != TOOL && i != ERROR && i < DETAILS)
            continue;

        ProtobufCBinaryData words = text_of(payload, i);
        if (!words.len)
            continue;
        buf_add_text(summary, summary->size ? ": " : "");
        buf_add(summary, words.data, words.len);
    }
    return bytes_of(summary->data, summary->size);
}

static Tt__Event__KindCase make_body(struct payload *payload)
{
    struct slice name = payload->values[NAME];

    if (slice_says(name, "PreToolUse"))
        return make_call(payload);
    if (slice_says(name, "PostToolUse"))
        return make_result(payload, RESPONSE);
    if (slice_says(name, "PostToolUseFailure"))
        return make_result(payload, ERROR);
    if (slice_says(name, "UserPromptSubmit"))
        return make_message(payload, "user", text_of(payload, PROMPT));
    if (!slice_is_nothing(payload->values[ANSWER]))
        return make_message(payload, "assistant", text_of(payload, ANSWER));
    return make_message(payload, "hook", summarize(payload));
}

int hook_parse(struct slice text, const struct agent_origin *origin, struct buf *event,
               struct error *err)
{
    CLEANUP(payload_free) struct payload payload = {0};

    if (!slice_pick(text, names, payload.values) || slice_is_nothing(payload.values[NAME]))
        return 0;
    for (size_t i = 0; i < FIRST_OTHER; i++) {
        if (!slice_is_nothing(payload.values[i]) && !slice_starts(payload.values[i], '"'))
            return error_set(err, EINVAL, "`%s` must be a string", names[i]);
    }

    Tt__Event__KindCase kind = make_body(&payload);
    if (payload.summary.failed || agent_report_pack(kind, &payload.body, "hook", origin, event) < 0)
        return error_set(err, ENOMEM, "out of memory");
    return 1;
}
