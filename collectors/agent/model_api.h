/* What differs between the model APIs. Every value here is raw JSON, and may be missing. */
#pragma once

#include "collectors/agent/model_tree.h"

struct tool_use {
    raw_json id;
    raw_json name;
    /* Of a call, its arguments; of a result, that. */
    raw_json content;
    bool is_result;
    bool is_error;
    /* The content is a string that should spell JSON. */
    bool encoded;
    /* The provider runs the tool, so no request will bring its result. */
    bool remote;
};

typedef void tool_use_fn(void *context, const struct tool_use *use);

/* A streamed answer, on its way to the shape of an unstreamed one. */
struct assembly {
    struct tree tree;
    /* The event that ends the stream has come. */
    bool ended;
    /* Nothing is missing if the stream stops here. */
    bool whole;
    /* For chat servers that do not number their tool calls. */
    uint64_t calls;
};

struct model_api {
    const char *provider;
    /* How its path ends, and a longer ending that no other API shares. */
    const char *path;
    const char *sure_path;
    /* The request's member with the conversation, and whether that may be a string or missing. */
    const char *messages;
    bool messages_optional;
    /* The member that every good answer has. */
    const char *answer;
    /* Whether the count of input tokens leaves out the cached ones. */
    bool cache_apart;

    void (*message_tools)(raw_json message, tool_use_fn *found, void *context);
    void (*answer_tools)(raw_json answer, tool_use_fn *found, void *context);
    void (*take_event)(struct assembly *assembly, raw_json event);
};

extern const struct model_api model_api_chat;
extern const struct model_api model_api_responses;
extern const struct model_api model_api_messages;

/* The item of `array` that the event's member `name` numbers; the first where it has none. */
static inline struct node *assembly_item(struct tree *tree, struct node *array, raw_json event,
                                         const char *name)
{
    uint64_t index = 0;

    raw_count(raw_get(event, name), &index);
    return tree_item(tree, array, index);
}
