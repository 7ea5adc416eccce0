/* Anthropic's messages. */
#include "collectors/agent/model_api.h"

static void block_tools(raw_json block, bool from_model, tool_use_fn *found, void *context)
{
    raw_json type = raw_get(block, "type");

    if (raw_ends_with(type, "tool_use")) {
        found(context, &(struct tool_use){.id = raw_get(block, "id"),
                                          .name = raw_get(block, "name"),
                                          .content = raw_get(block, "input"),
                                          .remote = !raw_is(type, "tool_use")});
    } else if (from_model ? raw_ends_with(type, "_tool_result") : raw_is(type, "tool_result")) {
        raw_json content = raw_get(block, "content");

        found(context,
              &(struct tool_use){.is_result = true,
                                 .id = raw_get(block, "tool_use_id"),
                                 .content = content,
                                 .is_error = raw_type(raw_get(block, "is_error")) == 't' ||
                                             raw_ends_with(raw_get(content, "type"), "_error"),
                                 .remote = from_model});
    }
}

static void message_tools(raw_json message, tool_use_fn *found, void *context)
{
    for (struct raw_cursor at = raw_items(raw_get(message, "content")); raw_next(&at);)
        block_tools(at.value, false, found, context);
}

static void answer_tools(raw_json answer, tool_use_fn *found, void *context)
{
    for (struct raw_cursor at = raw_items(raw_get(answer, "content")); raw_next(&at);)
        block_tools(at.value, true, found, context);
}

static struct node *block_of(struct tree *tree, raw_json event)
{
    return assembly_item(tree, TREE_MEMBER(tree, tree_root(tree), "content"), event, "index");
}

static void take_delta(struct tree *tree, struct node *block, raw_json delta)
{
    for (struct raw_cursor at = raw_members(delta); raw_next(&at);) {
        if (raw_is(at.name, "partial_json"))
            tree_append_encoded(tree, TREE_MEMBER(tree, block, "input"), at.value);
        else if (raw_is(at.name, "citation"))
            tree_push(tree, TREE_MEMBER(tree, block, "citations"), at.value);
        else if (!raw_is(at.name, "type"))
            tree_append(tree, tree_member(tree, block, at.name), at.value);
    }
}

static void take_event(struct assembly *assembly, raw_json event)
{
    struct tree *tree = &assembly->tree;
    struct node *root = tree_root(tree);
    raw_json type = raw_get(event, "type");

    if (raw_is(type, "message_start")) {
        tree_update(tree, root, raw_get(event, "message"), "");
    } else if (raw_is(type, "content_block_start")) {
        tree_set(tree, block_of(tree, event), raw_get(event, "content_block"));
    } else if (raw_is(type, "content_block_delta")) {
        take_delta(tree, block_of(tree, event), raw_get(event, "delta"));
    } else if (raw_is(type, "message_delta")) {
        tree_update(tree, root, event, "type delta usage");
        tree_update(tree, root, raw_get(event, "delta"), "");
        tree_update(tree, TREE_MEMBER(tree, root, "usage"), raw_get(event, "usage"), "");
    } else if (raw_is(type, "error")) {
        tree_update(tree, root, event, "type");
    }
    assembly->ended = raw_is(type, "message_stop error");
}

const struct model_api model_api_messages = {
    .provider = "anthropic",
    .path = "/messages",
    .sure_path = "/v1/messages",
    .messages = "messages",
    .answer = "content",
    .cache_apart = true,
    .message_tools = message_tools,
    .answer_tools = answer_tools,
    .take_event = take_event,
};
