#include "collectors/network/dns_search.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* As in the C library. */
    DEFAULT_NDOTS = 1,
    MAX_NDOTS = 15,
};

struct span {
    const char *at;
    size_t size;
};

/* Takes the text up to the first of `ends`, and that byte. */
static struct span take_until(struct span *rest, const char *ends)
{
    struct span taken = {rest->at, 0};

    while (taken.size < rest->size &&
           (!rest->at[taken.size] || !strchr(ends, rest->at[taken.size])))
        taken.size++;

    size_t used = MIN(taken.size + 1, rest->size);
    rest->at += used;
    rest->size -= used;
    return taken;
}

static bool take_prefix(struct span *word, const char *prefix)
{
    size_t size = strlen(prefix);

    if (word->size < size || memcmp(word->at, prefix, size) != 0)
        return false;
    *word = (struct span){word->at + size, word->size - size};
    return true;
}

static bool is_word(struct span word, const char *text)
{
    return take_prefix(&word, text) && !word.size;
}

static void add_domain(struct dns_search *search, struct span word)
{
    if (word.size && word.at[word.size - 1] == '.')
        word.size--;
    if (!word.size || word.size >= DNS_SEARCH_DOMAIN_SIZE ||
        search->count == DNS_SEARCH_MAX_DOMAINS)
        return;

    char *domain = search->domains[search->count];
    for (size_t i = 0; i < word.size; i++) {
        unsigned char c = word.at[i];
        bool parts_labels = c == '.' && i && i + 1 < word.size && word.at[i - 1] != '.';

        if (!isalnum(c) && c != '-' && c != '_' && !parts_labels)
            return;
        domain[i] = (char)tolower(c);
    }
    domain[word.size] = '\0';
    search->count++;
}

static void read_option(struct dns_search *search, struct span word)
{
    if (!take_prefix(&word, "ndots:"))
        return;
    search->ndots = 0;
    for (size_t i = 0; i < word.size && isdigit((unsigned char)word.at[i]); i++)
        search->ndots = MIN(search->ndots * 10 + (word.at[i] - '0'), MAX_NDOTS);
}

static void read_line(struct dns_search *search, struct span line)
{
    const char *blanks = " \t\r";
    struct span key = take_until(&line, blanks);
    bool is_list = is_word(key, "search") || is_word(key, "domain");

    if (is_list)
        search->count = 0;
    while (line.size) {
        struct span word = take_until(&line, blanks);

        if (is_list)
            add_domain(search, word);
        else if (is_word(key, "options"))
            read_option(search, word);
    }
}

void dns_search_parse(const char *text, size_t size, struct dns_search *out)
{
    out->count = 0;
    out->ndots = DEFAULT_NDOTS;
    for (struct span rest = {text, size}; rest.size;) {
        struct span line = take_until(&rest, "\n");

        read_line(out, take_until(&line, "#;"));
    }
}

void dns_search_format(const struct dns_search *search, struct buf *out)
{
    for (size_t i = 0; i < search->count; i++)
        buf_printf(out, "%s %s%s", i ? "" : "search", search->domains[i],
                   i + 1 == search->count ? "\n" : "");
    if (search->ndots != DEFAULT_NDOTS)
        buf_printf(out, "options ndots:%u\n", search->ndots);
}

size_t dns_search_stem(const struct dns_search *search, const char *name)
{
    const char *dot = name;

    while ((dot = strchr(dot, '.'))) {
        for (size_t i = 0; i < search->count; i++) {
            if (strcmp(dot + 1, search->domains[i]) == 0)
                return dot - name;
        }
        dot++;
    }
    return 0;
}
