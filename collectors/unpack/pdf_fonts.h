/*
 * Which characters a PDF's glyph numbers stand for, by its fonts' ToUnicode tables. A font's name
 * is taken to mean one font in the whole file, as it does unless files were merged.
 */
#pragma once

#include "userspace/base/buf.h"
#include "userspace/base/event.h"

struct pdf_cmap {
    /* Of a glyph number, in bytes. */
    size_t width;
    /* ASCII, with a letter for all beyond it; 0 where the table is silent. */
    char characters[UINT16_MAX + 1];
};

/* Start from {0}. Each member is an array of entries that only pdf_fonts.c knows. */
struct pdf_fonts {
    struct buf cmaps, fonts, names;
};

/* Fails only for want of room. `limit` is as for pdf_next_stream(). */
int pdf_fonts_load(struct pdf_fonts *fonts, ProtobufCBinaryData pdf, size_t limit);
void pdf_fonts_free(struct pdf_fonts *fonts);

/* `name` has no slash. Returns null where that font has no table. */
const struct pdf_cmap *pdf_fonts_find(const struct pdf_fonts *fonts, const char *name);

#define PDF_MAX_NAME 48
