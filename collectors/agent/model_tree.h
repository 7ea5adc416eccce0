/* A JSON value that is put together from a stream's pieces, each kept in its own spelling. */
#pragma once

#include "collectors/agent/model_json.h"

struct node;

/* Start from {0}. Past a limit it sets `full`; nodes are then null, which every function takes. */
struct tree {
    struct node *root;
    size_t size;
    bool full;
};

void tree_free(struct tree *tree);
struct node *tree_root(struct tree *tree);

/* These make what is missing, and turn a value of another type into an object or an array. */
struct node *tree_member(struct tree *tree, struct node *object, raw_json name);
struct node *tree_item(struct tree *tree, struct node *array, uint64_t index);
#define TREE_MEMBER(tree, object, name) tree_member(tree, object, bytes_of_text("\"" name "\""))

void tree_set(struct tree *tree, struct node *node, raw_json value);
/* Sets each member of `members` but those named in `except`. A null replaces nothing. */
void tree_update(struct tree *tree, struct node *object, raw_json members, const char *except);
/* Adds a string to the node's string, or an array's items to its array. Other values replace it. */
void tree_append(struct tree *tree, struct node *node, raw_json value);
void tree_push(struct tree *tree, struct node *array, raw_json item);
/* Like tree_append(), for a string that will spell JSON. It is written as that, once it does. */
void tree_append_encoded(struct tree *tree, struct node *node, raw_json string);

void tree_write(const struct tree *tree, struct buf *out);
