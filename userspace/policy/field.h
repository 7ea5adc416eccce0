/* Reading a document's values by tables of keys, with errors that name file, line and key. */
#pragma once

#include <stdint.h>

#include "userspace/policy/document.h"

struct field {
    const char *file;
    unsigned line;
    /* Such as "files.deny"; empty for the whole document. */
    const char *name;
    const struct node *node;
    /* What is being filled in. */
    void *target;
    /* The key's own, from its table. */
    int argument;
    struct error *err;
};

typedef int field_reader(const struct field *field);

/* A table ends in {0}. */
struct field_key {
    const char *name;
    /* Null for a key that this version knows and refuses. */
    field_reader *read;
    int argument;
};

#define FIELD_NOT_SUPPORTED "not supported by this version"

/* Loads a file whose top level has these keys. */
int field_read_file(const char *file, const struct field_key *keys, void *target,
                    struct error *err);

/* For these three, a null is the same as no entries. */
int field_read_keys(const struct field *field, const struct field_key *keys);
int field_read_list(const struct field *field, field_reader *read_item);
/* A map of any keys to single values. */
int field_read_pairs(const struct field *field,
                     int (*read_pair)(const struct field *value, const char *key));

/* Fails unless the value is a single one, which is then field->node->text. */
int field_expect_text(const struct field *field);

/* Reads bytes with a unit, such as 50GiB, 1.5 GB or 4096B. */
int field_read_size(const struct field *field, uint64_t *bytes);

/* Appends a copy of `text`, or of `text`=`value`, to a list that ends in null or is null. */
int field_append(const struct field *field, char ***list, const char *text, const char *value);

/* Sets FILE:LINE: NAME: and the words, and returns -EINVAL. */
int field_fail(const struct field *field, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
