/* OpenAI's responses. */
#include "collectors/agent/model_api.h"

static bool has_failed(raw_json item)
{
    return raw_is(raw_get(item, "status"), "failed") || raw_get_any(item, "error").len;
}

static struct tool_use call_of(raw_json item)
{
    raw_json name = raw_get_any(item, "name type");
    raw_json arguments = raw_get_any(item, "arguments");

    return (struct tool_use){
        .id = raw_get_any(item, "call_id id"),
        .name = name,
        .content = raw_get_any(item, "arguments input action actions operation code queries"),
        .encoded = arguments.len > 0,
        .remote = !raw_get_any(item, "call_id").len,
    };
}

static void message_tools(raw_json item, tool_use_fn *found, void *context)
{
    raw_json type = raw_get(item, "type");

    if (raw_ends_with(type, "_call")) {
        struct tool_use call = call_of(item);

        found(context, &call);
    } else if (raw_ends_with(type, "_call_output")) {
        found(context, &(struct tool_use){.is_result = true,
                                          .id = raw_get_any(item, "call_id id"),
                                          .content = raw_get(item, "output"),
                                          .is_error = has_failed(item)});
    }
}

static void answer_tools(raw_json answer, tool_use_fn *found, void *context)
{
    for (struct raw_cursor at = raw_items(raw_get(answer, "output")); raw_next(&at);) {
        message_tools(at.value, found, context);
        if (!raw_ends_with(raw_get(at.value, "type"), "_call"))
            continue;

        /* A tool that the provider runs has its call and its result in one item. */
        struct tool_use use = call_of(at.value);
        use.content = raw_get_any(at.value, "error output outputs result results");
        use.encoded = false;
        use.is_result = true;
        use.is_error = has_failed(at.value);
        if (use.remote &&
            (use.content.len || raw_is(raw_get(at.value, "status"), "completed failed")))
            found(context, &use);
    }
}

static struct node *item_of(struct tree *tree, raw_json event)
{
    return assembly_item(tree, TREE_MEMBER(tree, tree_root(tree), "output"), event, "output_index");
}

static struct node *part_of(struct tree *tree, raw_json event)
{
    struct node *item = item_of(tree, event);

    if (raw_get(event, "summary_index").len)
        return assembly_item(tree, TREE_MEMBER(tree, item, "summary"), event, "summary_index");
    return assembly_item(tree, TREE_MEMBER(tree, item, "content"), event, "content_index");
}

/* Deltas matter only where the stream is cut: each item comes again, whole, when it is done. */
static struct node *target_of(struct tree *tree, raw_json event, raw_json type)
{
    if (raw_ends_with(type, "_text.delta"))
        return TREE_MEMBER(tree, part_of(tree, event), "text");
    if (raw_ends_with(type, "refusal.delta"))
        return TREE_MEMBER(tree, part_of(tree, event), "refusal");
    if (raw_ends_with(type, "_arguments.delta"))
        return TREE_MEMBER(tree, item_of(tree, event), "arguments");
    if (raw_ends_with(type, "_input.delta"))
        return TREE_MEMBER(tree, item_of(tree, event), "input");
    if (raw_ends_with(type, "_code.delta"))
        return TREE_MEMBER(tree, item_of(tree, event), "code");
    return NULL;
}

static void take_event(struct assembly *assembly, raw_json event)
{
    struct tree *tree = &assembly->tree;
    bool first = !tree->root;
    struct node *root = tree_root(tree);
    raw_json type = raw_get(event, "type");
    raw_json response = raw_get_any(event, "response");

    if (response.len) {
        struct raw_cursor output = raw_items(raw_get(response, "output"));

        /* Some servers end with an empty `output`, having sent its items before. */
        tree_update(tree, root, response, raw_next(&output) || first ? "" : "output");
    } else if (raw_is(type, "response.output_item.added response.output_item.done")) {
        tree_set(tree, item_of(tree, event), raw_get(event, "item"));
    } else if (raw_ends_with(type, "_part.added") || raw_ends_with(type, "_part.done")) {
        tree_set(tree, part_of(tree, event), raw_get(event, "part"));
    } else if (raw_is(type, "error")) {
        raw_json inner = raw_get_any(event, "error");

        tree_set(tree, TREE_MEMBER(tree, root, "error"), inner.len ? inner : event);
    } else {
        tree_append(tree, target_of(tree, event, type), raw_get(event, "delta"));
    }
    assembly->ended = raw_is(type, "response.completed response.incomplete response.failed");
}

const struct model_api model_api_responses = {
    .provider = "openai",
    .path = "/responses",
    .sure_path = "/v1/responses",
    .messages = "input",
    .messages_optional = true,
    .answer = "output",
    .message_tools = message_tools,
    .answer_tools = answer_tools,
    .take_event = take_event,
};
