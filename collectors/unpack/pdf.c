#include "collectors/unpack/pdf.h"

#define ZLIB_CONST
#include <ctype.h>
#include <sys/param.h>
#include <zlib.h>

#include "userspace/base/cleanup.h"

#define INFLATE_SIZE (64U << 10)
#define MAX_FILTERS 4
/* In thousandths of the font's size: a wider gap between two strings is a space. */
#define WORD_GAP 180

static const uint8_t *find(const uint8_t *at, const uint8_t *end, const char *word)
{
    return at < end ? memmem(at, end - at, word, strlen(word)) : NULL;
}

static bool is_regular(uint8_t c)
{
    return c > ' ' && !strchr("()<>[]{}/%", c);
}

/* Returns what follows a name, and the space after it. */
static const uint8_t *find_name(const uint8_t *at, const uint8_t *end, const char *name)
{
    while ((at = find(at, end, name))) {
        at += strlen(name);
        if (at < end && is_regular(*at))
            continue;
        while (at < end && isspace(*at))
            at++;
        return at;
    }
    return NULL;
}

bool pdf_is_encrypted(ProtobufCBinaryData pdf)
{
    const uint8_t *at = pdf.data, *end = pdf.data + pdf.len;

    while ((at = find_name(at, end, "/Encrypt")) && at < end) {
        if (isdigit(*at) || *at == '<')
            return true;
    }
    return false;
}

static int inflate_all(ProtobufCBinaryData in, size_t limit, struct buf *out)
{
    z_stream stream = {.next_in = in.data, .avail_in = MIN(in.len, UINT32_MAX)};
    int r = inflateInit(&stream);

    while (r == Z_OK && out->size <= limit && (stream.next_out = buf_reserve(out, INFLATE_SIZE))) {
        stream.avail_out = INFLATE_SIZE;
        r = inflate(&stream, Z_NO_FLUSH);
        buf_grew(out, INFLATE_SIZE - stream.avail_out);
    }
    inflateEnd(&stream);
    return r == Z_STREAM_END || r == Z_OK ? 0 : -EBADMSG;
}

static void add_group(struct buf *out, uint32_t group, size_t size)
{
    uint8_t bytes[] = {group >> 24, group >> 16, group >> 8, group};

    buf_add(out, bytes, size);
}

static void decode_ascii85(ProtobufCBinaryData in, size_t limit, struct buf *out)
{
    uint64_t group = 0;
    size_t count = 0;

    for (size_t i = 0; i < in.len && in.data[i] != '~' && out->size <= limit; i++) {
        if (in.data[i] == 'z')
            add_group(out, 0, 4);
        if (in.data[i] < '!' || in.data[i] > 'u')
            continue;
        group = group * 85 + (in.data[i] - '!');
        if (++count == 5)
            add_group(out, TAKE_VALUE(group, 0), TAKE_VALUE(count, 0) - 1);
    }
    for (size_t i = count; i < 5; i++)
        group = group * 85 + 84;
    add_group(out, group, count ? count - 1 : 0);
}

/* Returns how many bytes it has read, with the closing `>`. */
static size_t decode_hex(ProtobufCBinaryData in, struct buf *out)
{
    size_t i = 0, count = 0;

    for (uint8_t byte = 0; i < in.len && in.data[i++] != '>';) {
        int c = tolower(in.data[i - 1]);

        if (!isxdigit(c))
            continue;
        byte = byte << 4 | (isdigit(c) ? c - '0' : c - 'a' + 10);
        buf_add(out, &byte, count++ % 2);
    }
    return i;
}

static int decode(ProtobufCBinaryData filter, ProtobufCBinaryData in, size_t limit, struct buf *out)
{
    int r = 0;

    if (bytes_are(filter, "/FlateDecode"))
        r = inflate_all(in, limit, out);
    else if (bytes_are(filter, "/ASCII85Decode"))
        decode_ascii85(in, limit, out);
    else if (bytes_are(filter, "/ASCIIHexDecode"))
        decode_hex(in, out);
    else
        r = -EBADMSG;
    return out->failed || out->size > limit ? -EFBIG : r;
}

/* `at` is at the value of /Filter: a name, or a list of them. */
static int decode_all(const uint8_t *at, const uint8_t *end, ProtobufCBinaryData in, size_t limit,
                      struct buf *out)
{
    CLEANUP(buf_free) struct buf last = {0};
    bool is_list = at < end && *at == '[';

    at += is_list;
    for (int count = 0; count < MAX_FILTERS; count++) {
        while (at < end && isspace(*at))
            at++;
        if (at == end || *at == ']') {
            buf_add(out, in.data, count ? 0 : MIN(in.len, limit));
            return 0;
        }
        if (count) {
            buf_free(&last);
            last = TAKE_VALUE(*out, (struct buf){0});
            in = bytes_of(last.data, last.size);
        }

        const uint8_t *name = at++;
        while (at < end && is_regular(*at))
            at++;

        int r = decode(bytes_of(name, at - name), in, limit, out);
        if (r < 0 || !is_list)
            return r;
    }
    return -EBADMSG;
}

/* Pixels spell numbers by chance, and a font names its makers' addresses. */
static bool is_image_or_font(const uint8_t *at, const uint8_t *end)
{
    static const char *const marks[] = {"/Image",         "/BitsPerComponent", "/Length1",
                                        "/CIDFontType0C", "/Type1C",           "/OpenType"};

    for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
        if (find_name(at, end, marks[i]) && !find_name(at, end, "/Form"))
            return true;
    }
    return false;
}

/* The keyword follows a dictionary, and ends its line. */
static bool is_stream_keyword(const uint8_t *start, const uint8_t *word, const uint8_t *end)
{
    const uint8_t *after = word + strlen("stream");

    while (word > start && isspace(word[-1]))
        word--;
    return word > start && word[-1] == '>' && after < end && isspace(*after);
}

int pdf_next_stream(ProtobufCBinaryData pdf, size_t *at, size_t limit, struct buf *out)
{
    const uint8_t *start = pdf.data + *at, *end = pdf.data + pdf.len;

    for (const uint8_t *word = start; (word = find(word, end, "stream"));) {
        if (!is_stream_keyword(start, word, end)) {
            word++;
            continue;
        }
        for (const uint8_t *object; (object = find(start, word, "endobj"));)
            start = object + strlen("endobj");

        const uint8_t *data = word + strlen("stream");
        data += data < end && *data == '\r';
        data += data < end && *data == '\n';

        const uint8_t *stop = find(data, end, "endstream");
        if (!stop)
            return -EBADMSG;
        /* An empty stream has only a line end. */
        if (stop - data <= 2 || is_image_or_font(start, word)) {
            start = word = stop + strlen("endstream");
            continue;
        }

        const uint8_t *filter = find_name(start, word, "/Filter") ?: word;
        *at = stop + strlen("endstream") - pdf.data;
        buf_reset(out);
        if ((size_t)(stop - data) > limit)
            return -EFBIG;
        return decode_all(filter, word, bytes_of(data, stop - data), limit, out) ?: 1;
    }
    return 0;
}

/* `at` is past the opening parenthesis. Returns what follows the closing one. */
static const uint8_t *take_string(const uint8_t *at, const uint8_t *end, struct buf *text)
{
    for (size_t depth = 1; at < end;) {
        uint8_t c = *at++;

        if (c == '\\' && at < end && isdigit(*at)) {
            c = 0;
            for (int i = 0; i < 3 && at < end && isdigit(*at); i++)
                c = c * 8 + (*at++ - '0');
        } else if (c == '\\' && at < end) {
            c = *at++;
            c = c == '\n' || c == '\r' ? '\0' : c && strchr("nrtbf", c) ? ' ' : c;
        } else if (c == '(') {
            depth++;
        } else if (c == ')' && !--depth) {
            break;
        }
        buf_add(text, &c, 1);
    }
    return at;
}

/* Takes a number or an operator, and returns what follows it. */
static const uint8_t *take_word(const uint8_t *at, const uint8_t *end, bool is_in_list,
                                struct buf *text)
{
    char word[16] = "";

    for (size_t size = 0; at < end && is_regular(*at); at++) {
        if (size + 1 < sizeof(word))
            word[size++] = (char)*at;
    }
    if (is_in_list)
        buf_add_text(text, strtol(word, NULL, 10) < -WORD_GAP ? " " : "");
    else if (!strcasecmp(word, "Td") || !strcmp(word, "Tm") || !strcmp(word, "T*") ||
             !strcmp(word, "ET") || !strcmp(word, "'"))
        buf_add_text(text, "\n");
    return at;
}

void pdf_extract(ProtobufCBinaryData page, struct buf *text)
{
    const uint8_t *end = page.len ? page.data + page.len : page.data;
    const uint8_t *at = find(page.data, end, "BT") ?: end;
    size_t kept = text->size, first = text->size;
    bool is_in_list = false;

    while (at < end) {
        uint8_t c = *at++;

        if (c == '(')
            at = take_string(at, end, text);
        else if (c == '<' && at < end && *at == '<')
            at++;
        else if (c == '<')
            at += decode_hex(bytes_of(at, end - at), text);
        else if (c == '[' || c == ']')
            is_in_list = c == '[';
        else if (is_regular(c))
            at = take_word(at - 1, end, is_in_list, text);
    }
    /* A font with two bytes for each character puts a NUL before each ASCII one. */
    for (size_t i = first; i < text->size; i++) {
        if (text->data[i])
            text->data[kept++] = text->data[i];
    }
    if (text->data)
        text->data[text->size = kept] = '\0';
}
