/* The text that a stream of a PDF page shows. */
#pragma once

#include "collectors/unpack/pdf_fonts.h"

/* Appends the page's strings, with those of one line joined. */
/* `choice` is as for pdf_fonts_find(). Returns how many choices it takes to try each table. */
size_t pdf_extract(ProtobufCBinaryData content, const struct pdf_fonts *fonts, size_t choice,
                   struct buf *text);
