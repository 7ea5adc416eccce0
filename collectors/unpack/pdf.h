/* A PDF's streams, found by their keywords and decoded, and the text that a page's stream shows. */
#pragma once

#include "userspace/base/buf.h"
#include "userspace/base/event.h"

bool pdf_is_encrypted(ProtobufCBinaryData pdf);

/*
 * Puts the first stream after *at that is no image or font into `out`, and moves *at past it.
 * Returns 1, or 0 at the end; -EFBIG past `limit` bytes, and -EBADMSG where it cannot be decoded.
 */
int pdf_next_stream(ProtobufCBinaryData pdf, size_t *at, size_t limit, struct buf *out);

/* Appends the strings of a page's stream, with those of one line joined. */
void pdf_extract(ProtobufCBinaryData page, struct buf *text);
