#include "collectors/network/http_answer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define MAX_UNIT (2 * HTTP_MAX_HEAD_KIB << 10)

const char *http_answer_field(const struct http_answer *answer, const char *name)
{
    for (size_t i = 0; i < answer->field_count; i++) {
        if (!strcasecmp(answer->fields[i].name, name))
            return answer->fields[i].value;
    }
    return NULL;
}

static char *trim(char *text)
{
    size_t size = strlen(text);

    while (size && strchr(" \t\r", text[size - 1]))
        text[--size] = '\0';
    return text + strspn(text, " \t");
}

static void note_field(struct http_answer *answer, const char *name, const char *value)
{
    answer->fields[answer->field_count++] = (struct http_field){name, value};
    if (!strcasecmp(name, "connection") && strcasestr(value, "close"))
        answer->keeps_connection = false;
    if (!strcasecmp(name, "content-encoding") && *value && strcasecmp(value, "identity") != 0)
        answer->is_encoded = true;
    if (!strcasecmp(name, "transfer-encoding") && strcasecmp(value, "chunked") != 0)
        answer->is_encoded = true;
}

static bool split_head(struct http_answer *answer)
{
    char *rest = answer->head.data + strspn(answer->head.data, "\r\n");
    char *line = trim(strsep(&rest, "\n"));

    answer->keeps_connection = !strncmp(line, "HTTP/1.1", strlen("HTTP/1.1"));
    strsep(&line, " ");
    strsep(&line, " ");
    answer->reason = line ? line : "";
    while ((line = strsep(&rest, "\n")) && *line && *line != '\r') {
        const char *name = strsep(&line, ":");

        if (!line || !*name || strpbrk(name, " \t") || answer->field_count == HTTP_MAX_FIELDS)
            return false;
        note_field(answer, name, trim(line));
    }
    return true;
}

static enum http_answer_step take_head(struct http_answer *answer)
{
    struct http_head head;

    if (strlen(answer->head.data) != answer->head.size ||
        http_parse_response((struct span){answer->head.data, answer->head.size}, &head) < 0 ||
        head.status == 101)
        return HTTP_ANSWER_BAD;
    if (head.status < 200) {
        answer->reader = (struct http_reader){0};
        buf_reset(&answer->head);
        return ++answer->extras > HTTP_MAX_FIELDS ? HTTP_ANSWER_BAD : HTTP_ANSWER_MORE;
    }
    if (!split_head(answer))
        return HTTP_ANSWER_BAD;
    if (answer->is_for_head)
        head.next = HTTP_HEAD;
    http_take_head(&answer->reader, &head);
    answer->status = head.status;
    answer->length = head.length;
    answer->ends_with_connection = head.next == HTTP_BODY && head.length == HTTP_ENDLESS;
    answer->is_whole = head.next == HTTP_HEAD;
    return HTTP_ANSWER_HEAD;
}

static enum http_answer_step take_line(struct http_answer *answer)
{
    answer->extras += answer->reader.part == HTTP_TRAILER;
    if (answer->extras > HTTP_MAX_FIELDS ||
        http_take_line(&answer->reader, (struct span){answer->line.data, answer->line.size}) < 0)
        return HTTP_ANSWER_BAD;
    buf_reset(&answer->line);
    answer->is_whole = answer->reader.part == HTTP_HEAD;
    return HTTP_ANSWER_MORE;
}

enum http_answer_step http_answer_feed(struct http_answer *answer, const char *data, size_t *size)
{
    struct http_reader *reader = &answer->reader;

    if (reader->part == HTTP_BODY || reader->part == HTTP_CHUNK) {
        *size = MIN(*size, reader->left);
        http_skip(reader, *size);
        answer->is_whole = reader->part == HTTP_HEAD;
        return HTTP_ANSWER_BODY;
    }

    struct buf *unit = reader->part == HTTP_HEAD ? &answer->head : &answer->line;
    bool is_whole = http_gather(reader, unit, data, size);
    if (unit->failed || unit->size > MAX_UNIT)
        return HTTP_ANSWER_BAD;
    if (!is_whole)
        return HTTP_ANSWER_MORE;
    return unit == &answer->head ? take_head(answer) : take_line(answer);
}

void http_answer_free(struct http_answer *answer)
{
    buf_free(&answer->head);
    buf_free(&answer->line);
}
