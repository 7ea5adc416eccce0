#include "collectors/redact/redact.h"

#include <stdio.h>

#include "collectors/redact/scan_json.h"
#include "userspace/base/buf.h"

struct redaction_block {
    struct redaction_block *next;
    max_align_t data[];
};

/* Zeroed, and with a NUL after it. Null after a failure. */
static void *allocate(struct redaction *redaction, size_t size)
{
    struct redaction_block *block = calloc(1, sizeof(*block) + size + 1);

    if (!block) {
        redaction->failed = true;
        return NULL;
    }
    block->next = redaction->blocks;
    redaction->blocks = block;
    return block->data;
}

static void *copy_of(struct redaction *redaction, const void *data, size_t size)
{
    void *copy = allocate(redaction, size);

    return copy && data ? memcpy(copy, data, size) : copy;
}

void redaction_free(struct redaction *redaction)
{
    while (redaction->blocks) {
        struct redaction_block *next = redaction->blocks->next;

        free(redaction->blocks);
        redaction->blocks = next;
    }
}

static void add_marker(struct redaction *redaction, struct buf *out, uint8_t mark, size_t replaced)
{
    bool needs_quotes = mark & MARK_NEEDS_QUOTES;
    const char *quote = needs_quotes ? "\"" : "";
    char marker[48];
    long size = snprintf(marker, sizeof(marker), "%s[REDACTED:%s]%s", quote,
                         secret_kind_name(mark & ~MARK_NEEDS_QUOTES), quote);

    if (redaction->growth + size - (long)replaced > REDACT_MAX_GROWTH)
        size = snprintf(marker, sizeof(marker), "%s",
                        !needs_quotes  ? "*"
                        : replaced < 3 ? "0"
                                       : "\"*\"");
    redaction->growth += size - (long)replaced;
    buf_add(out, marker, size);
}

/* One marker for each run of marks. A text without any comes back as it is. */
static ProtobufCBinaryData replace(struct redaction *redaction, ProtobufCBinaryData text,
                                   const uint8_t *marks)
{
    CLEANUP(buf_free) struct buf out = {0};

    for (size_t at = 0, end = 0; at < text.len; at = end) {
        while (end < text.len && !marks[end] == !marks[at])
            end++;
        if (marks[at])
            add_marker(redaction, &out, marks[at], end - at);
        else if (end - at == text.len)
            return text;
        else
            buf_add(&out, text.data + at, end - at);
    }
    redaction->failed |= out.failed;
    return text.len ? bytes_of(copy_of(redaction, out.data, out.size), out.size) : text;
}

static ProtobufCBinaryData redact_text(struct redaction *redaction, ProtobufCBinaryData text,
                                       enum secret_kind named)
{
    uint8_t *marks = allocate(redaction, text.len);

    if (!marks)
        return text;
    scanner_mark(redaction->scanner, text, false, marks);
    scan_named_value(named, text, marks);
    return replace(redaction, text, marks);
}

static Tt__Content *redact_content(struct redaction *redaction, const Tt__Content *given)
{
    Tt__Content *content = given ? copy_of(redaction, given, sizeof(*given)) : NULL;

    if (content && content->value_case == TT__CONTENT__VALUE_TEXT) {
        content->text = redact_text(redaction, content->text, SECRET_NONE);
    } else if (content && content->value_case == TT__CONTENT__VALUE_JSON) {
        uint8_t *marks = allocate(redaction, content->json.len);

        if (marks && scan_json(redaction->scanner, content->json, marks) == 0)
            content->json = replace(redaction, content->json, marks);
        else
            redaction->failed = true;
    }
    return content;
}

static bool is_field_cut(const Tt__Event *event, const char *field)
{
    for (size_t i = 0; i < event->n_truncated; i++) {
        if (strcmp(event->truncated[i]->key, field) == 0)
            return true;
    }
    return false;
}

/* As one text, since an option and its value may be two arguments. */
static ProtobufCBinaryData *redact_argv(struct redaction *redaction,
                                        const ProtobufCBinaryData *given, size_t count, bool is_cut)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += given[i].len + 1;

    ProtobufCBinaryData *argv = copy_of(redaction, given, count * sizeof(*given));
    uint8_t *text = allocate(redaction, size), *marks = allocate(redaction, size);
    if (!count || !argv || !text || !marks)
        return argv;
    for (size_t i = 0, at = 0; i < count; at += given[i++].len + 1) {
        if (given[i].len)
            memcpy(text + at, given[i].data, given[i].len);
    }
    scanner_mark(redaction->scanner, bytes_of(text, size - 1), is_cut, marks);
    for (size_t i = 0, at = 0; i < count; at += given[i++].len + 1)
        argv[i] = replace(redaction, given[i], marks + at);
    return argv;
}

static void redact_labels(struct redaction *redaction, Tt__TaskStart *start)
{
    start->labels = copy_of(redaction, start->labels, start->n_labels * sizeof(void *));
    for (size_t i = 0; start->labels && i < start->n_labels; i++) {
        Tt__TaskStart__LabelsEntry *label = copy_of(redaction, start->labels[i], sizeof(*label));

        if (!label)
            return;

        ProtobufCBinaryData key = bytes_of_text(label->key), value = bytes_of_text(label->value);
        label->key = (char *)redact_text(redaction, key, SECRET_NONE).data;
        label->value = (char *)redact_text(redaction, value, scanner_judge_name(key)).data;
        start->labels[i] = label;
    }
}

/* Each by itself and by its name, which stays readable. */
static void redact_env(struct redaction *redaction, Tt__TaskStart *start)
{
    start->env = copy_of(redaction, start->env, start->n_env * sizeof(*start->env));
    for (size_t i = 0; start->env && i < start->n_env; i++) {
        ProtobufCBinaryData pair = start->env[i];
        const uint8_t *equals = pair.len ? memchr(pair.data, '=', pair.len) : NULL;
        uint8_t *marks = allocate(redaction, pair.len);

        if (!marks)
            return;
        scanner_mark(redaction->scanner, pair, false, marks);
        if (equals) {
            size_t at = equals + 1 - pair.data;
            ProtobufCBinaryData value = bytes_of(equals + 1, pair.len - at);

            scanner_mark(redaction->scanner, value, false, marks + at);
            scan_named_value(scanner_judge_name(bytes_of(pair.data, at - 1)), value, marks + at);
        }
        start->env[i] = replace(redaction, pair, marks);
    }
}

static Tt__File **redact_files(struct redaction *redaction, Tt__File **given, size_t count)
{
    Tt__File **files = copy_of(redaction, given, count * sizeof(void *));

    for (size_t i = 0; files && i < count; i++) {
        Tt__File *file = files[i] = copy_of(redaction, given[i], sizeof(*file));

        if (!file)
            break;
        file->path = redact_text(redaction, file->path, SECRET_NONE);
        file->note = (char *)redact_text(redaction, bytes_of_text(file->note), SECRET_NONE).data;
    }
    return files;
}

static void redact_start(struct redaction *redaction, Tt__TaskStart *start, bool is_cut)
{
    redact_labels(redaction, start);
    redact_env(redaction, start);
    start->argv = redact_argv(redaction, start->argv, start->n_argv, is_cut);
    start->policy = redact_content(redaction, start->policy);
    start->inputs = redact_files(redaction, start->inputs, start->n_inputs);
    if (start->image && (start->image = copy_of(redaction, start->image, sizeof(Tt__Image))))
        start->image->name = redact_text(redaction, start->image->name, SECRET_NONE);
}

/* By the schema, so that a new field is redacted from the start. */
static void redact_agent_fields(struct redaction *redaction, ProtobufCMessage *body)
{
    for (unsigned i = 0; i < body->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &body->descriptor->fields[i];
        void *place = (char *)body + field->offset;

        if (field->type == PROTOBUF_C_TYPE_BYTES && field->label == PROTOBUF_C_LABEL_REPEATED)
            *(ProtobufCBinaryData **)place =
                redact_argv(redaction, *(ProtobufCBinaryData **)place,
                            *(size_t *)((char *)body + field->quantifier_offset), false);
        else if (field->type == PROTOBUF_C_TYPE_BYTES)
            *(ProtobufCBinaryData *)place =
                redact_text(redaction, *(ProtobufCBinaryData *)place, SECRET_NONE);
        else if (field->descriptor == &tt__content__descriptor)
            *(Tt__Content **)place = redact_content(redaction, *(Tt__Content **)place);
    }
}

int redact_field(struct redaction *redaction, struct scanner *scanner, ProtobufCBinaryData *text)
{
    redaction->scanner = scanner;
    *text = redact_text(redaction, *text, SECRET_NONE);
    return redaction->failed ? -ENOMEM : 0;
}

int redact_event(struct redaction *redaction, struct scanner *scanner, Tt__Event *event)
{
    bool is_agent = event_layer(event->kind_case) == TT__LAYER__LAYER_AGENT;

    if (!is_agent && event->kind_case != TT__EVENT__KIND_EXEC &&
        event->kind_case != TT__EVENT__KIND_HTTP &&
        event->kind_case != TT__EVENT__KIND_TASK_START &&
        event->kind_case != TT__EVENT__KIND_TASK_END)
        return 0;

    /* The kinds share one union of pointers. */
    const ProtobufCMessage *given = (const ProtobufCMessage *)event->exec;
    void *body = copy_of(redaction, given, given->descriptor->sizeof_message);
    if (!body)
        return -ENOMEM;
    redaction->scanner = scanner;
    event->exec = body;
    if (is_agent) {
        redact_agent_fields(redaction, body);
    } else if (event->kind_case == TT__EVENT__KIND_EXEC) {
        Tt__Exec *exec = body;

        exec->argv = redact_argv(redaction, exec->argv, exec->n_argv, is_field_cut(event, "argv"));
    } else if (event->kind_case == TT__EVENT__KIND_HTTP) {
        Tt__Http *http = body;
        const ProtobufCBinaryData *url =
            redact_argv(redaction, &http->url, 1, is_field_cut(event, "url"));

        if (url)
            http->url = *url;
        /* Of a malformed request, it is whatever came first. */
        http->method = redact_text(redaction, http->method, SECRET_NONE);
    } else if (event->kind_case == TT__EVENT__KIND_TASK_END) {
        Tt__TaskEnd *end = body;

        end->outputs = redact_files(redaction, end->outputs, end->n_outputs);
        end->programs = redact_files(redaction, end->programs, end->n_programs);
    } else {
        redact_start(redaction, body, is_field_cut(event, "argv"));
    }
    return redaction->failed ? -ENOMEM : 0;
}
