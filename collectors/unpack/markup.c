#include "collectors/unpack/markup.h"

#include <ctype.h>
#include <stdio.h>

/* Local names of OOXML, OpenDocument, HTML and SVG. Each has a space on both sides. */
#define INLINE_NAMES                                                                               \
    " t r fld hyperlink ins del delText instrText fldSimple smartTag sdt sdtContent moveTo span a" \
    " b i u s em strong font mark small code tspan "
#define BREAK_NAMES " br cr tab line-break p div li td th tr "
#define MAX_ENTITY 12
#define NO_BREAK_SPACE 0xa0

struct reader {
    const char *at, *end;
    struct buf *text;
    /* The open elements, and how many of them, from the outermost, hold text. */
    size_t depth, holding;
};

static bool skip(struct reader *reader, const char *word)
{
    size_t size = strlen(word);
    bool matches = (size_t)(reader->end - reader->at) >= size && !memcmp(reader->at, word, size);

    reader->at += matches ? size : 0;
    return matches;
}

/* Moves past the next `mark`, and returns what stood before it. */
static ProtobufCBinaryData take_until(struct reader *reader, const char *mark)
{
    const char *start = reader->at;
    const char *found = memmem(start, reader->end - start, mark, strlen(mark));

    reader->at = found ? found + strlen(mark) : reader->end;
    return bytes_of(start, (found ?: reader->end) - start);
}

static void add_text(struct reader *reader, const void *text, size_t size)
{
    buf_add(reader->text, text, size);
    reader->holding = reader->depth;
}

/* The search knows only a few characters beyond ASCII, so the others become one letter. */
static void take_entity(struct reader *reader)
{
    static const char *const names[] = {"amp;", "lt;", "gt;", "quot;", "apos;", "nbsp;"};
    char digits[MAX_ENTITY] = "", *rest, c = '&';

    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        if (skip(reader, names[i])) {
            add_text(reader, &"&<>\"' "[i], 1);
            return;
        }
    }
    for (size_t i = 0; i + 1 < sizeof(digits) && reader->at + i < reader->end; i++)
        digits[i] = reader->at[i];

    bool is_hex = tolower((uint8_t)digits[1]) == 'x';
    unsigned long code = strtoul(digits + 1 + is_hex, &rest, is_hex ? 16 : 10);
    if (*digits == '#' && *rest == ';' && code) {
        reader->at += rest + 1 - digits;
        c = (char)(code == NO_BREAK_SPACE ? ' ' : code < 0x80 ? code : 'x');
    }
    add_text(reader, &c, 1);
}

static void take_text(struct reader *reader)
{
    const char *start = reader->at;
    bool is_blank = true;

    while (reader->at < reader->end && *reader->at != '<' && *reader->at != '&')
        is_blank &= isspace((uint8_t)*reader->at++) != 0;
    /* Indentation between two tags is no text. */
    if (!is_blank || !memchr(start, '\n', reader->at - start))
        add_text(reader, start, reader->at - start);
}

/* Moves past the tag, and writes its local name between two spaces. Returns whether it is empty. */
static bool take_tag(struct reader *reader, char *word, size_t room)
{
    const char *name = reader->at;
    char quote = '\0';

    for (; reader->at < reader->end && !strchr(" \t\r\n/>", *reader->at); reader->at++)
        name = *reader->at == ':' ? reader->at + 1 : name;
    snprintf(word, room, " %.*s ", (int)(reader->at - name < (long)room ? reader->at - name : 0),
             name);
    for (; reader->at < reader->end && (quote || *reader->at != '>'); reader->at++) {
        if (*reader->at == quote)
            quote = '\0';
        else if (!quote && reader->at[-1] == '=' && (*reader->at == '"' || *reader->at == '\''))
            quote = *reader->at;
    }

    bool is_empty = reader->at[-1] == '/';
    skip(reader, ">");
    return is_empty;
}

/* Two cells are never joined, which would make numbers that neither holds. */
static void take_element(struct reader *reader)
{
    char word[32];
    bool closes = skip(reader, "/"), is_empty = take_tag(reader, word, sizeof(word));

    if (closes && reader->depth) {
        if (reader->holding >= reader->depth--) {
            reader->holding = reader->depth;
            buf_add_text(reader->text, strstr(INLINE_NAMES, word) ? "" : "\n");
        }
    } else if (!closes) {
        reader->depth += !is_empty;
        /* OpenDocument's `text:s` is a space. */
        if (is_empty && strcmp(word, " s ") == 0)
            buf_add_text(reader->text, " ");
        else if (strstr(BREAK_NAMES, word) && reader->text->size &&
                 reader->text->data[reader->text->size - 1] != '\n')
            buf_add_text(reader->text, "\n");
    }
}

void markup_extract(ProtobufCBinaryData markup, struct buf *text)
{
    const char *start = (const char *)markup.data;
    struct reader reader = {.at = start, .end = markup.len ? start + markup.len : start, text};

    while (reader.at < reader.end) {
        if (skip(&reader, "<![CDATA[")) {
            ProtobufCBinaryData literal = take_until(&reader, "]]>");

            add_text(&reader, literal.data, literal.len);
        } else if (skip(&reader, "<!--")) {
            take_until(&reader, "-->");
        } else if (skip(&reader, "<?") || skip(&reader, "<!")) {
            take_until(&reader, ">");
        } else if (skip(&reader, "<")) {
            take_element(&reader);
        } else if (skip(&reader, "&")) {
            take_entity(&reader);
        } else {
            take_text(&reader);
        }
    }
}
