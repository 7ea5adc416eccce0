/* The text of XML or HTML as a reader sees it, with the runs of one paragraph or cell joined. */
#pragma once

#include "userspace/base/buf.h"
#include "userspace/base/event.h"

/* Appends no more bytes than the markup has. */
void markup_extract(ProtobufCBinaryData markup, struct buf *text);
