#include "collectors/redact/mask.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "userspace/base/cleanup.h"

enum {
    /* JSON within JSON within JSON. */
    MAX_BACKSLASHES = 7,
    /* A URL within a URL within a URL. */
    MAX_PERCENTS = 3,
    /* Base64 may be wrapped, but a line's end after fewer characters holds nothing back. */
    WRAP_AFTER = 4,
    /* A shorter piece of base64 could turn up by chance. */
    MIN_PIECE = 16,
    /* Rare in ordinary text, and for most keys no more than their well-known prefix. */
    BEGINNING_SIZE = 6,
};

struct needle {
    char *text;
    bool may_wrap;
};

/* One attempt at one place. */
struct search {
    const char *end;
    /* The data ended where a match could have gone on. */
    bool is_open;
};

static int add_needle(struct mask *mask, const char *text, bool may_wrap)
{
    for (size_t i = 0; i < mask->count; i++) {
        if (!strcmp(mask->needles[i].text, text))
            return 0;
    }

    struct needle *needles = reallocarray(mask->needles, mask->count + 1, sizeof(*needles));
    if (!needles)
        return -ENOMEM;
    mask->needles = needles;
    needles[mask->count] = (struct needle){strdup(text), may_wrap};
    if (!needles[mask->count].text)
        return -ENOMEM;
    mask->count++;
    mask->starts[(unsigned char)*text] = true;
    mask->starts['\\'] = mask->starts['%'] = mask->starts['&'] = true;
    return 0;
}

static int add_wrapped(struct mask *mask, const char *text)
{
    int r = add_needle(mask, text, true);

    return r < 0 || strlen(text) < WRAP_AFTER + MIN_PIECE
               ? r
               : add_needle(mask, text + WRAP_AFTER, true);
}

/* The characters that depend on the secret alone, where `lead` other bytes of a group precede it.
 */
static int add_base64(struct mask *mask, const char *secret, size_t lead)
{
    size_t size = lead + strlen(secret);
    AUTO_FREE unsigned char *plain = calloc(1, size + 1);
    AUTO_FREE char *text = malloc(2 * size + 8);

    if (!plain || !text)
        return -ENOMEM;
    memcpy(plain + lead, secret, size - lead + 1);
    EVP_EncodeBlock((unsigned char *)text, plain, (int)size);
    text[size * 8 / 6] = '\0';

    char *own = text + (lead * 8 + 5) / 6;
    int r = add_wrapped(mask, own);
    for (char *at = own; (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
    return r < 0 ? r : add_wrapped(mask, own);
}

static int add_hex(struct mask *mask, const char *secret, bool in_capitals)
{
    CLEANUP(buf_free) struct buf text = {0};

    for (; *secret; secret++)
        buf_printf(&text, in_capitals ? "%02X" : "%02x", *secret);
    return text.failed || !text.data ? -ENOMEM : add_wrapped(mask, text.data);
}

static int add_beginning(struct mask *mask, const char *secret)
{
    AUTO_FREE char *beginning = strndup(secret, MIN(BEGINNING_SIZE, strlen(secret) / 3 + 1));

    if (!mask->beginnings)
        mask->beginnings = calloc(1, sizeof(*mask->beginnings));
    mask->longest = MAX(mask->longest, strlen(secret));
    return beginning && mask->beginnings ? add_needle(mask->beginnings, beginning, false) : -ENOMEM;
}

int mask_add(struct mask *mask, const char *secret)
{
    int r = add_beginning(mask, secret);

    if (r == 0)
        r = add_needle(mask, secret, false);
    for (size_t lead = 0; r == 0 && lead < 3; lead++)
        r = add_base64(mask, secret, lead);
    for (int capitals = 0; r == 0 && capitals < 2; capitals++)
        r = add_hex(mask, secret, capitals);
    return r;
}

/* These return the place after what they took, or null. They take null. */
static const char *take(struct search *search, const char *at, const char *word)
{
    for (; at && *word; at++, word++) {
        search->is_open |= at == search->end;
        if (at == search->end || tolower((unsigned char)*at) != *word)
            return NULL;
    }
    return at;
}

static const char *take_byte(struct search *search, const char *at, char byte)
{
    search->is_open |= at == search->end;
    return at && at < search->end && *at == byte ? at + 1 : NULL;
}

static const char *take_hex(struct search *search, const char *at, char byte)
{
    static const char digits[] = "0123456789abcdef";

    return take(search, at, (char[]){digits[byte >> 4 & 15], digits[byte & 15], '\0'});
}

static const char *take_backslashes(struct search *search, const char *at)
{
    const char *after = NULL;

    for (int i = 0; i < MAX_BACKSLASHES && (at = take_byte(search, at, '\\')); i++)
        after = at;
    return after;
}

static const char *take_percent(struct search *search, const char *at, char byte)
{
    const char *after = NULL;

    at = take_byte(search, at, '%');
    for (int i = 0; at && i < MAX_PERCENTS; i++) {
        after = take_hex(search, at, byte) ?: after;
        at = take(search, at, "25");
    }
    return after;
}

static const char *take_entity(struct search *search, const char *at, char byte)
{
    static const char *const names[128] = {
        ['&'] = "amp;", ['<'] = "lt;", ['>'] = "gt;", ['"'] = "quot;", ['\''] = "apos;"};
    char decimal[8];

    if (!(at = take_byte(search, at, '&')))
        return NULL;
    snprintf(decimal, sizeof(decimal), "#%d;", byte);
    return take(search, at, decimal)
               ?: take(search, take_hex(search, take(search, at, "#x"), byte), ";")
               ?: names[byte & 127] ? take(search, at, names[byte & 127]) : NULL;
}

static const char *take_escaped(struct search *search, const char *at, char byte)
{
    const char *after = take_backslashes(search, at);

    if (!after)
        return take_percent(search, at, byte) ?: take_entity(search, at, byte);
    if (byte == '\\')
        return take(search, after, "u005c") ?: take_byte(search, at + 1, '\\');
    return take_hex(search, take(search, after, "u00") ?: take(search, after, "x"), byte)
               ?: isalnum((unsigned char)byte) ? NULL
                                               : take_byte(search, after, byte);
}

/* Never null. */
static const char *skip_line_end(struct search *search, const char *at)
{
    at = take_byte(search, at, '\r') ?: take_byte(search, take_backslashes(search, at), 'r') ?: at;
    return take_byte(search, at, '\n') ?: take_byte(search, take_backslashes(search, at), 'n') ?: at;
}

/* Where a secret holds \, % or & itself, `as_written` reads each as that and not as an escape. */
static const char *match(struct search *search, const struct needle *needle, const char *at,
                         bool as_written)
{
    for (const char *next = needle->text; at && *next; next++) {
        if (needle->may_wrap && next - needle->text >= WRAP_AFTER)
            at = skip_line_end(search, at);

        const char *plain = take_byte(search, at, *next);
        if (plain && (as_written || !strchr("\\%&", *next)))
            at = plain;
        else
            at = take_escaped(search, at, *next) ?: plain ?: *next == ' ' ? take_byte(search, at, '+') : NULL;
    }
    return at;
}

/* Returns the size of the longest match. */
static size_t match_any(const struct mask *mask, struct search *search, const char *at)
{
    bool is_escape = *at == '\\' || *at == '%' || *at == '&';
    size_t longest = 0;

    for (size_t i = 0; i < mask->count; i++) {
        const struct needle *needle = &mask->needles[i];

        if (!is_escape && *at != *needle->text)
            continue;

        const char *end = match(search, needle, at, true);
        if (!end && !needle->may_wrap)
            end = match(search, needle, at, false);
        longest = end ? MAX(longest, (size_t)(end - at)) : longest;
    }
    return longest;
}

size_t mask_apply(const struct mask *mask, char *data, size_t size)
{
    size_t settled = size;

    for (size_t at = 0; mask->count && at < size; at++) {
        struct search search = {.end = data + size};
        size_t found =
            mask->starts[(unsigned char)data[at]] ? match_any(mask, &search, data + at) : 0;

        memset(data + at, '*', found);
        if (found)
            at += found - 1;
        else if (search.is_open)
            settled = MIN(settled, at);
    }
    return settled;
}

void mask_free(struct mask *mask)
{
    for (size_t i = 0; i < mask->count; i++)
        free(mask->needles[i].text);
    free(mask->needles);
    if (mask->beginnings)
        mask_free(mask->beginnings);
    free(mask->beginnings);
    *mask = (struct mask){0};
}
