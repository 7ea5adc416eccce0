/* What the page's files share. page.js reads the data that they write. */
#pragma once

#include "userspace/view/page.h"

/* The chains of causes that a page holds. Start from {0}. */
struct page_causes {
    /* JSON: a list's elements. */
    struct buf json;
    size_t count;
    /* By place in the story's items: 1 + the number of its chain or 0, and whether one quotes it.
     */
    size_t *chain_of;
    bool *is_quoted;
};

int page_causes_find(struct page_causes *causes, const struct page *page);
void page_causes_free(struct page_causes *causes);

/* One JSON object. */
int page_add_data(struct buf *out, const struct page *page);

/* A JSON element, in which controls are spelled out as on a terminal. */
void page_add_string(struct buf *out, ProtobufCBinaryData text);
