/* What the page shows, as JSON. Lists hold lists, not objects, to keep a long history small. */
#include <inttypes.h>

#include "userspace/store/field.h"
#include "userspace/view/describe.h"
#include "userspace/view/json.h"
#include "userspace/view/page_parts.h"
#include "userspace/view/prose.h"
#include "userspace/view/timeline.h"
#include "userspace/view/totals.h"
#include "userspace/view/words.h"

enum {
    /* An event up to this size has its words in full. */
    WHOLE_SIZE = 4096,
    /* For the texts that no chain quotes: a browser parses this much in a moment. */
    TEXT_LIMIT = 32 << 20,
    NS_PER_US = 1000,
};

struct writer {
    struct buf *out;
    const struct story *story;
    struct page_causes causes;
    size_t text_size;
};

static void writer_free(struct writer *writer)
{
    page_causes_free(&writer->causes);
}

static void add_escaped(struct buf *out, const struct buf *text)
{
    json_add_comma(out);
    json_add_string(out, bytes_of(text->data, text->size));
    out->failed |= text->failed;
}

void page_add_string(struct buf *out, ProtobufCBinaryData text)
{
    CLEANUP(buf_free) struct buf escaped = {0};

    words_add(&escaped, text, 0);
    add_escaped(out, &escaped);
}

static void add_lines(struct buf *out, const struct buf *text)
{
    json_add_comma(out);
    buf_add_text(out, "[");
    for (size_t at = 0, length; at < text->size; at += length + 1) {
        const char *line = text->data + at, *end = memchr(line, '\n', text->size - at);

        length = end ? (size_t)(end - line) : text->size - at;
        page_add_string(out, bytes_of(line, length - (length && line[length - 1] == '\r')));
    }
    buf_add_text(out, "]");
    out->failed |= text->failed;
}

static void add_process(struct buf *out, const struct story_item *item, const Tt__Process *process)
{
    ProtobufCBinaryData exe = process ? process->exe : bytes_of(NULL, 0);

    page_add_string(out, bytes_of_text(item->process ? item->process->id : ""));
    buf_printf(out, ",%" PRIu32, process ? (process->pid ?: process->ns_pid) : 0);
    page_add_string(out, bytes_base_name(exe));
}

static void add_words(struct buf *out, const struct story_item *item, const Tt__Event *event)
{
    bool has_prose =
        event->layer == TT__LAYER__LAYER_AGENT && item->kind != TT__EVENT__KIND_TOOL_CALL;
    CLEANUP(buf_free) struct buf words = {0};

    timeline_add_words(&(struct timeline){.whole = !has_prose && item->size <= WHOLE_SIZE}, &words,
                       event);
    words_cut(&words, words.size - !words.failed);
    add_escaped(out, &words);
}

/* Its lines, or true where there was no room for them. */
static void add_text(struct writer *writer, const struct story_item *item, const Tt__Event *event)
{
    CLEANUP(buf_free) struct buf text = {0};

    if (event->layer != TT__LAYER__LAYER_AGENT || !prose_add_event(&text, event))
        return;
    if (!writer->causes.is_quoted[item - writer->story->items]) {
        if (writer->text_size + text.size > TEXT_LIMIT) {
            buf_add_text(writer->out, ",true");
            return;
        }
        writer->text_size += text.size;
    }
    add_lines(writer->out, &text);
}

static const char *mark_of(const Tt__Event *event)
{
    if (event->verdict == TT__VERDICT__VERDICT_DENIED)
        return "denied";
    if (event->verdict == TT__VERDICT__VERDICT_WOULD_DENY)
        return "would-deny";
    if (event->kind_case == TT__EVENT__KIND_GAP)
        return "gap";
    if (event->layer == TT__LAYER__LAYER_AGENT && event->source != TT__SOURCE__SOURCE_OBSERVED)
        return "reported";
    if (timeline_is_routine(event) || event->kind_case == TT__EVENT__KIND_FORK ||
        (event->kind_case == TT__EVENT__KIND_EXIT &&
         event->exit->status_case == TT__EXIT__STATUS_EXIT_CODE && !event->exit->exit_code))
        return "routine";
    return "";
}

static int add_event(struct writer *writer, const struct story_line *line)
{
    const struct story_item *item = line->item;
    CLEANUP(event_destroyp) Tt__Event *event = story_event(writer->story, item);
    struct buf *out = writer->out;
    char layer[FIELD_ENUM_SIZE];

    if (!event)
        return -ENOMEM;

    const ProtobufCFieldDescriptor *kind = field_of_kind(event);
    json_add_comma(out);
    buf_printf(out, "[%" PRIu64 ",%" PRIu64 ",\"%s\",\"%s\",\"%s\",%u,%zu,%" PRIu64, item->seq,
               item->time / NS_PER_US, field_enum_name(&tt__layer__descriptor, event->layer, layer),
               kind ? kind->name : "unknown", mark_of(event), line->depth,
               writer->causes.chain_of[item - writer->story->items],
               item->call ? item->call->seq : 0);
    add_process(out, item, event->process);
    add_words(out, item, event);
    add_text(writer, item, event);
    buf_add_text(out, "]");
    return 0;
}

static int add_events(struct writer *writer)
{
    AUTO_FREE struct story_line *lines = NULL;
    size_t count = 0;
    int r = story_arrange(writer->story, &lines, &count);

    buf_add_text(writer->out, ",\"events\":[");
    for (size_t i = 0; r == 0 && i < count; i++)
        r = add_event(writer, &lines[i]);
    buf_add_text(writer->out, "]");
    return r;
}

static void add_processes(struct buf *out, const struct story *story)
{
    buf_add_text(out, ",\"processes\":[");
    for (const struct story_process *at = story->processes; at; at = at->hh.next) {
        json_add_comma(out);
        buf_printf(out, "[%" PRIu64, at->exec_seq);
        page_add_string(out, bytes_of_text(at->id));
        page_add_string(out, bytes_of_text(at->parent ? at->parent->id : ""));
        buf_add_text(out, "]");
    }
    buf_add_text(out, "]");
}

static void add_transferred(struct buf *out, const struct totals *totals)
{
    struct transferred at;

    buf_add_text(out, ",\"transferred\":[");
    for (size_t i = 0; (at = totals_transferred(totals, i)).file; i++) {
        CLEANUP(buf_free) struct buf facts = {0};

        json_add_comma(out);
        buf_printf(out, "[%" PRIu64, at.seq);
        page_add_string(out, at.file->path);
        describe_file(&facts, at.file, at.is_input, false);
        add_escaped(out, &facts);
        buf_add_text(out, "]");
    }
    buf_add_text(out, "]");
}

static int add_totals(struct buf *out, const struct story *story)
{
    CLEANUP(totals_free) struct totals totals = {0};
    int r = totals_make(&totals, story);

    add_transferred(out, &totals);
    buf_add_text(out, ",\"files\":[");
    for (const struct file_total *file = totals.files; file; file = file->hh.next) {
        json_add_comma(out);
        buf_printf(out, "[%" PRIu64, file->first_seq);
        page_add_string(out, bytes_of(file->path, file->size));

        CLEANUP(buf_free) struct buf ops = {0};
        totals_add_ops(&ops, file->ops);
        add_escaped(out, &ops);
        buf_add_text(out, "]");
    }
    buf_add_text(out, "],\"destinations\":[");
    for (const struct destination_total *to = totals.destinations; to; to = to->hh.next) {
        json_add_comma(out);
        buf_printf(out, "[%" PRIu64, to->first_seq);
        page_add_string(out, bytes_of(to->label, to->size));
        buf_printf(out, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]", to->bytes_out,
                   to->bytes_in, to->connections, to->blocked);
    }
    buf_add_text(out, "]");
    return r;
}

static int add_heading(struct buf *out, const struct page *page)
{
    CLEANUP(event_destroyp) Tt__Event *first = story_event(page->story, page->story->items);

    if (!first)
        return -ENOMEM;
    buf_printf(out, "\"around\":%" PRIu64 ",\"identity\":[", page->around ? page->around->seq : 0);
    page_add_string(out, bytes_of_text(first->task));
    page_add_string(out, bytes_of_text(first->user));
    page_add_string(out, bytes_of_text(first->agent));
    page_add_string(out, bytes_of_text(first->host));
    buf_printf(out, "],\"verdict\":[\"%s\"", page->verdict->name);
    page_add_string(out, bytes_of_text(page->verdict->key));
    add_lines(out, &page->verdict->remarks);
    add_lines(out, page->troubles);
    buf_add_text(out, "]");
    return 0;
}

int page_add_data(struct buf *out, const struct page *page)
{
    CLEANUP(writer_free) struct writer writer = {.out = out, .story = page->story};

    buf_add_text(out, "{");

    int r = page_causes_find(&writer.causes, page)
                ?: add_heading(out, page) ?: add_events(&writer) ?: add_totals(out, page->story);
    add_processes(out, page->story);
    buf_printf(out, ",\"chains\":[%s]}", writer.causes.json.data ?: "");
    return r ?: out->failed ? -ENOMEM : 0;
}
