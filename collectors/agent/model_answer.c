#include "collectors/agent/model_answer.h"

#include "collectors/agent/event.h"

/* Of a plain answer, and of one event. Past what is stored, for the sake of its tool calls. */
#define MAX_READ (4 * (size_t)AGENT_CONTENT_MAX)

void model_answer_free(struct model_answer *answer)
{
    buf_free(&answer->text);
    buf_free(&answer->line);
    buf_free(&answer->data);
    buf_free(&answer->assembled);
    tree_free(&answer->assembly.tree);
    *answer = (struct model_answer){.api = answer->api};
}

static void note_fault(struct model_answer *answer, const char *fault)
{
    if (!answer->fault.text[0])
        error_set(&answer->fault, EINVAL, "cannot read the answer: %s", fault);
}

/* Returns whether all of it fitted. */
static bool keep(struct buf *buf, const void *data, size_t size, size_t limit)
{
    size_t room = buf->size < limit ? limit - buf->size : 0;

    if (size && room)
        buf_add(buf, data, size < room ? size : room);
    return size <= room && !buf->failed;
}

static void keep_for_event(struct model_answer *answer, struct buf *buf, const void *data,
                           size_t size)
{
    if (!keep(buf, data, size, MAX_READ))
        note_fault(answer, "an event is larger than 32 MiB");
}

static void take_event(struct model_answer *answer, bool is_cut)
{
    const struct buf *data = &answer->data;
    struct error err;
    raw_json event;

    if (!data->size || strspn(data->data, " \n") == data->size) {
        /* Only there to keep the connection open. */
    } else if (strncmp(data->data, "[DONE]", 6) == 0) {
        answer->ended = true;
    } else if (raw_check(bytes_of(data->data, data->size), false, &event, &err) == 0) {
        answer->api->take_event(&answer->assembly, event);
        answer->ended = answer->assembly.ended;
    } else if (!is_cut) {
        note_fault(answer, err.text);
    }
    buf_reset(&answer->data);
}

static void take_line(struct model_answer *answer)
{
    const char *line = answer->line.size ? answer->line.data : "";
    const char *end = line + answer->line.size;

    if (!answer->past_first_line && strncmp(line, "\xef\xbb\xbf", 3) == 0)
        line += 3;
    answer->past_first_line = true;
    if (line == end) {
        take_event(answer, false);
    } else if (strncmp(line, "data:", 5) == 0) {
        line += line[5] == ' ' ? 6 : 5;
        keep_for_event(answer, &answer->data, line, end - line);
        keep_for_event(answer, &answer->data, "\n", 1);
    }
    buf_reset(&answer->line);
}

static size_t feed_stream(struct model_answer *answer, ProtobufCBinaryData piece)
{
    size_t at = 0;

    while (at < piece.len && !answer->ended) {
        size_t start = at;

        while (at < piece.len && piece.data[at] != '\r' && piece.data[at] != '\n')
            at++;
        keep_for_event(answer, &answer->line, piece.data + start, at - start);
        answer->after_cr &= at == start;
        if (at == piece.len)
            break;
        if (!answer->after_cr || piece.data[at] == '\r')
            take_line(answer);
        answer->after_cr = piece.data[at++] == '\r';
    }
    return at;
}

/* Finds the value's end, so that its events can be stored before the client acts on it. */
static size_t feed_plain(struct model_answer *answer, ProtobufCBinaryData piece)
{
    size_t at = 0;

    while (at < piece.len && !answer->ended) {
        uint8_t c = piece.data[at++];

        if (answer->escaped)
            answer->escaped = false;
        else if (c == '"')
            answer->in_string = !answer->in_string;
        else if (answer->in_string)
            answer->escaped = c == '\\';
        else if (c == '{' || c == '[')
            answer->depth++;
        else if (c == '}' || c == ']')
            answer->ended = --answer->depth == 0;
    }
    return at;
}

size_t model_answer_feed(struct model_answer *answer, ProtobufCBinaryData piece)
{
    /* By the first byte, since servers mislabel their answers and clients do not mind. */
    for (size_t at = 0; !answer->form && at < piece.len; at++) {
        if (piece.data[at] > ' ')
            answer->form =
                piece.data[at] == '{' || piece.data[at] == '[' ? ANSWER_PLAIN : ANSWER_STREAM;
    }

    bool plain = answer->form == ANSWER_PLAIN;
    size_t taken = (plain ? feed_plain : feed_stream)(answer, piece);
    answer->size += taken;
    if (!keep(&answer->text, piece.data, taken, plain ? MAX_READ : AGENT_CONTENT_MAX) && plain)
        note_fault(answer, "it is larger than 32 MiB");
    return taken;
}

raw_json model_answer_finish(struct model_answer *answer)
{
    const struct buf *text = &answer->text;
    raw_json value = RAW_NONE;
    struct error err;

    if (answer->form == ANSWER_STREAM) {
        if (answer->line.size)
            take_line(answer);
        take_event(answer, true);
        if (answer->assembly.tree.full)
            note_fault(answer, "it is larger than 32 MiB, or has a list of over 4096 parts");
        if (answer->assembly.tree.root)
            text = &answer->assembled;
        tree_write(&answer->assembly.tree, &answer->assembled);
    }
    if (raw_check(bytes_of(text->data, text->size), false, &value, &err) < 0)
        note_fault(answer, err.text);
    return value;
}
