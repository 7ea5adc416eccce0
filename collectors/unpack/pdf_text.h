/* The text that a stream of a PDF page shows. */
#pragma once

#include "collectors/unpack/pdf_fonts.h"

/* Appends the page's strings, with those of one line joined. */
void pdf_extract(ProtobufCBinaryData content, const struct pdf_fonts *fonts, struct buf *text);
