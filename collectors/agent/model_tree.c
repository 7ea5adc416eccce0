#include "collectors/agent/model_tree.h"

#include "collectors/agent/event.h"

/* Children are searched one by one. No answer has so many choices, blocks or calls. */
#define MAX_CHILDREN 4096
#define MAX_SIZE (4 * (size_t)AGENT_CONTENT_MAX)

struct node {
    struct node *next;
    struct buf name;
    uint64_t index;
    /* '{' or '[' where it has been taken apart into children; else `text` is all of it. */
    char opened;
    struct node *children;
    struct buf text;
    bool encoded;
};

static void clear(struct tree *tree, struct node *node)
{
    while (node->children) {
        struct node *child = node->children;

        node->children = child->next;
        clear(tree, child);
        tree->size -= sizeof(*child) + child->name.size;
        buf_free(&child->name);
        free(child);
    }
    tree->size -= node->text.size;
    buf_free(&node->text);
    node->text = (struct buf){0};
    node->opened = 0;
    node->encoded = false;
}

void tree_free(struct tree *tree)
{
    if (tree->root)
        clear(tree, tree->root);
    free(tree->root);
    *tree = (struct tree){0};
}

static raw_json bytes_in(const struct buf *buf)
{
    return bytes_of(buf->data, buf->size);
}

/* Comes before any change to `buf`, so that running out of room leaves it whole. */
static bool make_room(struct tree *tree, struct buf *buf, size_t size)
{
    if (tree->size + size > MAX_SIZE || !buf_reserve(buf, size))
        tree->full = true;
    return !tree->full;
}

static void add(struct tree *tree, struct buf *buf, const void *data, size_t size)
{
    buf_add(buf, data, size);
    tree->size += size;
}

static struct node *insert(struct tree *tree, struct node **place, raw_json name, uint64_t index)
{
    struct node *node = calloc(1, sizeof(*node));

    if (!node || tree->size > MAX_SIZE || (name.len && !make_room(tree, &node->name, name.len))) {
        if (node)
            buf_free(&node->name);
        free(node);
        tree->full = true;
        return NULL;
    }
    if (name.len)
        add(tree, &node->name, name.data, name.len);
    tree->size += sizeof(*node);
    node->index = index;
    node->next = *place;
    return *place = node;
}

struct node *tree_root(struct tree *tree)
{
    return tree->root ? tree->root : insert(tree, &tree->root, RAW_NONE, 0);
}

void tree_set(struct tree *tree, struct node *node, raw_json value)
{
    if (!node || !value.len || tree->full)
        return;
    clear(tree, node);
    if (make_room(tree, &node->text, value.len))
        add(tree, &node->text, value.data, value.len);
}

static bool open_as(struct tree *tree, struct node *node, char type)
{
    if (!node || tree->full)
        return false;
    if (node->opened == type)
        return true;

    CLEANUP(buf_free) struct buf text = TAKE_VALUE(node->text, (struct buf){0});
    struct raw_cursor at = (type == '{' ? raw_members : raw_items)(bytes_in(&text));
    tree->size -= text.size;
    clear(tree, node);
    node->opened = type;
    for (uint64_t i = 0; !tree->full && raw_next(&at); i++)
        tree_set(tree, type == '{' ? tree_member(tree, node, at.name) : tree_item(tree, node, i),
                 at.value);
    return !tree->full;
}

/* By name where there is one, else by index. */
static struct node *child(struct tree *tree, struct node *parent, raw_json name, uint64_t index)
{
    struct node **place = &parent->children;
    size_t passed = 0;

    for (; *place && (*place)->index <= index; place = &(*place)->next, passed++) {
        if (name.len ? raw_compare(bytes_in(&(*place)->name), name, false) == 0
                     : (*place)->index == index)
            return *place;
    }
    for (const struct node *rest = *place; rest; rest = rest->next)
        passed++;
    tree->full |= passed >= MAX_CHILDREN;
    return tree->full ? NULL : insert(tree, place, name, index);
}

struct node *tree_member(struct tree *tree, struct node *object, raw_json name)
{
    return open_as(tree, object, '{') ? child(tree, object, name, 0) : NULL;
}

struct node *tree_item(struct tree *tree, struct node *array, uint64_t index)
{
    return open_as(tree, array, '[') ? child(tree, array, RAW_NONE, index) : NULL;
}

void tree_update(struct tree *tree, struct node *object, raw_json members, const char *except)
{
    for (struct raw_cursor at = raw_members(members); raw_next(&at);) {
        if (raw_is(at.name, except))
            continue;

        struct node *member = tree_member(tree, object, at.name);
        if (raw_type(at.value))
            tree_set(tree, member, at.value);
    }
}

/* Puts `inner` before the closing quote or bracket. */
static void extend(struct tree *tree, struct node *node, const char *comma, raw_json inner)
{
    if (!make_room(tree, &node->text, inner.len + 1))
        return;

    char closer = node->text.data[--node->text.size];
    tree->size--;
    add(tree, &node->text, comma, strlen(comma));
    add(tree, &node->text, inner.data, inner.len);
    add(tree, &node->text, &closer, 1);
}

void tree_push(struct tree *tree, struct node *array, raw_json item)
{
    if (!array || !item.len)
        return;
    if (raw_type(bytes_in(&array->text)) != '[')
        tree_set(tree, array, bytes_of_text("[]"));
    if (tree->full)
        return;

    const char *first = array->text.data + 1 + strspn(array->text.data + 1, " \t\r\n");
    extend(tree, array, *first == ']' ? "" : ",", item);
}

void tree_append(struct tree *tree, struct node *node, raw_json value)
{
    char type = raw_type(value);

    if (!node || !type)
        return;
    if (type != raw_type(bytes_in(&node->text)) || (type != '"' && type != '['))
        tree_set(tree, node, value);
    else if (type == '"')
        extend(tree, node, "", bytes_of(value.data + 1, value.len - 2));
    else
        for (struct raw_cursor at = raw_items(value); raw_next(&at);)
            tree_push(tree, node, at.value);
}

void tree_append_encoded(struct tree *tree, struct node *node, raw_json string)
{
    if (!node || raw_type(string) != '"' || string.len == 2)
        return;
    tree_append(tree, node, string);
    node->encoded = true;
}

static void write_leaf(const struct node *node, struct buf *out)
{
    CLEANUP(buf_free) struct buf decoded = {0};
    raw_json value = node->text.size ? bytes_in(&node->text) : bytes_of_text("null");
    struct error ignored;

    if (node->encoded) {
        raw_decode(value, &decoded);
        raw_check(bytes_in(&decoded), false, &value, &ignored);
    }
    buf_add(out, value.data, value.len);
}

static void write_node(const struct node *node, struct buf *out)
{
    if (!node->opened) {
        write_leaf(node, out);
        return;
    }
    buf_add(out, &node->opened, 1);
    for (const struct node *each = node->children; each; each = each->next) {
        if (each->name.size) {
            buf_add(out, each->name.data, each->name.size);
            buf_add_text(out, ":");
        }
        write_node(each, out);
        buf_add_text(out, each->next ? "," : "");
    }
    buf_add_text(out, node->opened == '{' ? "}" : "]");
}

void tree_write(const struct tree *tree, struct buf *out)
{
    if (tree->root)
        write_node(tree->root, out);
}
