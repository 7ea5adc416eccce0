/* Finding secrets. The result is a mark, an enum secret_kind, for each byte of a text. */
#pragma once

#include <stdbool.h>

#include "collectors/redact/shapes.h"
#include "userspace/base/error.h"
#include "userspace/base/event.h"

/* The built-in shapes, and one policy's patterns. All of them must stay on one thread. */
struct scanner;

/* `patterns` ends in null, or is null. */
int scanner_new(char *const *patterns, struct scanner **out, struct error *err);
void scanner_free(struct scanner *scanner);
DEFINE_CLEANUP(struct scanner *, scanner_free)

/* From now on everything is SECRET_UNSCANNED: for a task whose patterns are lost. */
void scanner_blind(struct scanner *scanner);

/* From now on it looks for its own patterns alone. */
void scanner_drop_shapes(struct scanner *scanner);

/*
 * Adds to the marks, which cover whole characters and never a NUL. A NUL parts the text, as it
 * does arguments. `is_cut` says that the text went on. What cannot be searched is marked too.
 */
void scanner_mark(struct scanner *scanner, ProtobufCBinaryData text, bool is_cut, uint8_t *marks);

/* The kind of secret that a value of this name is, if any. */
enum secret_kind scanner_judge_name(ProtobufCBinaryData name);
