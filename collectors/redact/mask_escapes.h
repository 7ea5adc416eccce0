/* Reads a text through its JSON, percent and HTML escapes and its line wraps, for mask.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct unescaped {
    /* The caller gives each of these room for as many items as the text has bytes. */
    char *chars;
    /* Where in the text each character begins, and where it ends. */
    uint32_t *starts, *ends;

    size_t count;
    /* Where an escape begins that the text's end has cut; else the text's size. */
    size_t cut;
    /* A line's end follows the last character. */
    bool ends_line;
};

/* Backslashes and single line ends are left out, and a space is read as `+`. */
void mask_unescape(const char *text, size_t size, struct unescaped *out);
