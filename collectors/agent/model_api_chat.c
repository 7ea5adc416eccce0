/* OpenAI's chat completions. */
#include "collectors/agent/model_api.h"

static void find_call(raw_json id, raw_json function, tool_use_fn *found, void *context)
{
    raw_json arguments = raw_get(function, "arguments");

    found(context,
          &(struct tool_use){.id = id,
                             .name = raw_get(function, "name"),
                             .content = arguments.len ? arguments : raw_get(function, "input"),
                             .encoded = arguments.len > 0});
}

static void message_tools(raw_json message, tool_use_fn *found, void *context)
{
    if (raw_is(raw_get(message, "role"), "tool function")) {
        found(context, &(struct tool_use){.is_result = true,
                                          .id = raw_get(message, "tool_call_id"),
                                          .name = raw_get(message, "name"),
                                          .content = raw_get(message, "content")});
        return;
    }
    for (struct raw_cursor at = raw_items(raw_get(message, "tool_calls")); raw_next(&at);)
        find_call(raw_get(at.value, "id"), raw_get_any(at.value, "function custom"), found,
                  context);

    raw_json legacy = raw_get(message, "function_call");
    if (raw_type(legacy) == '{')
        find_call(RAW_NONE, legacy, found, context);
}

static void answer_tools(raw_json answer, tool_use_fn *found, void *context)
{
    for (struct raw_cursor at = raw_items(raw_get(answer, "choices")); raw_next(&at);)
        message_tools(raw_get(at.value, "message"), found, context);
}

/* Some servers repeat these in every delta, or send them empty. */
static bool is_label(raw_json name)
{
    return raw_is(name, "role id type name");
}

static void merge(struct tree *tree, struct node *object, raw_json delta)
{
    for (struct raw_cursor at = raw_members(delta); raw_next(&at);) {
        if (raw_is(at.name, "index tool_calls") || (is_label(at.name) && at.value.len == 2))
            continue;

        struct node *member = tree_member(tree, object, at.name);
        if (raw_type(at.value) == '{')
            merge(tree, member, at.value);
        else if (!is_label(at.name))
            tree_append(tree, member, at.value);
        else if (raw_type(at.value))
            tree_set(tree, member, at.value);
    }
}

static void take_calls(struct assembly *assembly, struct node *message, raw_json calls)
{
    struct tree *tree = &assembly->tree;

    for (struct raw_cursor at = raw_items(calls); raw_next(&at);) {
        uint64_t index;

        if (!raw_count(raw_get(at.value, "index"), &index))
            index = assembly->calls += raw_get_any(at.value, "id").len > 2;
        merge(tree, tree_item(tree, TREE_MEMBER(tree, message, "tool_calls"), index), at.value);
    }
}

static void take_choice(struct assembly *assembly, struct node *choices, raw_json piece)
{
    struct tree *tree = &assembly->tree;
    struct node *choice = assembly_item(tree, choices, piece, "index");
    raw_json delta = raw_get(piece, "delta");
    raw_json logprobs = raw_get_any(piece, "logprobs");

    tree_update(tree, choice, piece, logprobs.len ? "delta message logprobs" : "delta message");
    if (logprobs.len)
        merge(tree, TREE_MEMBER(tree, choice, "logprobs"), logprobs);

    struct node *message = TREE_MEMBER(tree, choice, "message");
    merge(tree, message, delta);
    TREE_MEMBER(tree, message, "content");
    take_calls(assembly, message, raw_get(delta, "tool_calls"));
    assembly->whole = raw_get_any(piece, "finish_reason").len > 2;
}

static void take_event(struct assembly *assembly, raw_json event)
{
    struct tree *tree = &assembly->tree;
    struct node *root = tree_root(tree);

    /* `obfuscation` is padding that hides each token's length. */
    tree_update(tree, root, event, "choices object obfuscation");
    tree_set(tree, TREE_MEMBER(tree, root, "object"), bytes_of_text("\"chat.completion\""));
    for (struct raw_cursor at = raw_items(raw_get(event, "choices")); raw_next(&at);)
        take_choice(assembly, TREE_MEMBER(tree, root, "choices"), at.value);
}

const struct model_api model_api_chat = {
    .provider = "openai",
    .path = "/chat/completions",
    .sure_path = "/chat/completions",
    .messages = "messages",
    .answer = "choices",
    .message_tools = message_tools,
    .answer_tools = answer_tools,
    .take_event = take_event,
};
