/*
 * The FILE that a command is told to write, one at a time. A regular file has mode 0600, and gets
 * its name once it is whole and on disk. `-` is standard output. A device, a pipe or a link such as
 * /dev/stdout is written to, never replaced.
 */
#pragma once

#include "userspace/base/buf.h"
#include "userspace/base/error.h"

/* Fills the file. It sets `err` where it fails. */
typedef int output_writer(void *context, int fd, struct error *err);

int output_write(const char *path, output_writer *writer, void *context, struct error *err);
int output_save(const char *path, const struct buf *content, struct error *err);

/* Sets `err` to "cannot write ...". */
int output_fail(const char *path, int code, struct error *err);
