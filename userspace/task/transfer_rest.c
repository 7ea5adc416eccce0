/* The inputs that task_start has no room for: one entry stands for a list of them in blobs. */
#include <openssl/sha.h>
#include <stdio.h>

#include "collectors/agent/event.h"
#include "userspace/base/hex.h"
#include "userspace/task/transfer_parts.h"

/* As sha256sum writes it. Nothing redacts a blob later. */
static void add_line(struct buf *lines, struct searcher *searcher, const Tt__File *file)
{
    AUTO_FREE char *path = strndup((const char *)file->path.data, file->path.len);

    if (!path) {
        lines->failed = true;
        return;
    }
    searcher_mask(searcher, path);
    buf_printf(lines, "%s%s  ", strpbrk(path, "\\\n") ? "\\" : "", file->sha256);
    for (const char *at = path; *at; at++) {
        if (*at == '\\' || *at == '\n')
            buf_add_text(lines, *at == '\n' ? "\\n" : "\\\\");
        else
            buf_add(lines, at, 1);
    }
    buf_add_text(lines, "\n");
}

static int describe_rest(struct transfer *transfer, size_t count)
{
    const struct buf *lines = &transfer->rest_lines;
    char sha256[DIGEST_HEX_SIZE], note[80];
    uint8_t sum[SHA256_DIGEST_LENGTH];
    Tt__File file = TT__FILE__INIT;

    if (lines->failed || !SHA256((const uint8_t *)lines->data, lines->size, sum))
        return -ENOMEM;
    hex_encode(sum, sizeof(sum), sha256);
    snprintf(note, sizeof(note), "a list of %zu more files", count);
    file.path = bytes_of_text(".");
    file.sha256 = sha256;
    file.size = lines->size;
    file.kept = true;
    file.note = note;
    return file_list_add(&transfer->rest, &file);
}

int inputs_fit(struct transfer *transfer, struct error *err)
{
    CLEANUP(searcher_freep) struct searcher *searcher = NULL;
    Tt__File **rest = transfer->admitted;
    size_t count = 0;

    for (size_t bytes = 0; *rest && (bytes += file_list_cost(*rest)) <= LIST_MAX_BYTES;)
        rest++;
    if (!*rest)
        return 0;

    /* The task is registered even if this fails, and that record has to fit too. */
    Tt__File *file = TAKE(*rest);
    int r = searcher_new(SCAN_SECRETS, transfer->policy->redact, NULL, &searcher, err);
    if (r < 0)
        return r;
    for (; file; file = rest[++count]) {
        add_line(&transfer->rest_lines, searcher, file);
        file->kept = false;
    }
    if (transfer->rest_lines.size > AGENT_CONTENT_MAX)
        return error_set(err, E2BIG,
                         "--in: the list of these files is larger than %u MiB. Pack them into an "
                         "archive, or use --workdir",
                         AGENT_CONTENT_MAX >> 20);
    if (describe_rest(transfer, count) < 0)
        return error_sys(err, ENOMEM, "cannot list the inputs");
    rest[0] = transfer->rest.files[0];
    rest[1] = NULL;
    if (transfer->policy->keeps_inputs)
        report("warning: the content of the last %zu inputs is not kept, since one record cannot "
               "name them",
               count);
    return 0;
}
