#include "collectors/redact/scan.h"

#include <sys/param.h>

#include "collectors/redact/decoded.h"
#include "userspace/policy/pattern.h"
#include "userspace/policy/strings.h"

enum {
    /* Each level of escapes is one more pass. At this depth a quote has 15 backslashes. */
    MAX_LEVELS = 4,
    /* How far before a cut an unfinished secret may start: more than a private key takes. */
    CUT_REACH = 8 << 10,
    /* A shorter start of a secret gives nothing away, and ordinary text often ends in one. */
    CUT_MIN_SIZE = 5,
    MAX_NAME_SIZE = 256,
    MAX_BUILT_IN = 48,
    JIT_STACK_SIZE = 1 << 20,
    HEAP_LIMIT_KIB = 16 << 10,
    /*
     * PCRE2's own limit starts anew at each place in the text, so it would let a policy's pattern
     * take quadratic time. This one counts the bytes that a match moves over, and each step.
     */
    WORK_AT_FIRST = 1 << 20,
    WORK_PER_BYTE = 256,
    WORK_PER_STEP = 16,
};

struct scanner {
    pcre2_code **patterns;
    size_t count;
    bool is_blind;
    bool has_no_shapes;
};

/* One pattern's pass over a text. */
struct search {
    ProtobufCBinaryData text;
    uint8_t *marks;
    bool is_cut;
};

static struct {
    bool is_ready;
    pcre2_code *shapes[MAX_BUILT_IN];
    pcre2_code *names[MAX_BUILT_IN];
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
    int64_t work_left;
    size_t position;
} shared;

static int count_work(pcre2_callout_block *step, __attribute__((unused)) void *context)
{
    shared.work_left -= WORK_PER_STEP + labs((long)step->current_position - (long)shared.position);
    shared.position = step->current_position;
    return shared.work_left < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

static pcre2_code *compile(const char *pattern, uint32_t options)
{
    size_t offset;
    int problem;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &problem, &offset, NULL);

    /* Where the JIT is not to be had, the interpreter gives the same results. */
    if (code)
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    return code;
}

static bool compile_table(const struct shape *table, pcre2_code *codes[MAX_BUILT_IN])
{
    for (size_t i = 0; table[i].pattern; i++) {
        if (i == MAX_BUILT_IN || (!codes[i] && !(codes[i] = compile(table[i].pattern, 0))))
            return false;
    }
    return true;
}

static bool prepare_shared(void)
{
    shared.match = shared.match ?: pcre2_match_data_create(1, NULL);
    shared.context = shared.context ?: pcre2_match_context_create(NULL);
    shared.stack = shared.stack ?: pcre2_jit_stack_create(JIT_STACK_SIZE, JIT_STACK_SIZE, NULL);
    if (!shared.match || !shared.context)
        return false;
    pcre2_jit_stack_assign(shared.context, NULL, shared.stack);
    pcre2_set_callout(shared.context, count_work, NULL);
    pcre2_set_heap_limit(shared.context, HEAP_LIMIT_KIB);
    shared.is_ready =
        compile_table(secret_shapes, shared.shapes) && compile_table(secret_names, shared.names);
    return shared.is_ready;
}

int scanner_new(char *const *patterns, struct scanner **out, struct error *err)
{
    CLEANUP(scanner_freep) struct scanner *scanner = calloc(1, sizeof(*scanner));
    size_t count = strings_count(patterns);

    if (!scanner || !(scanner->patterns = calloc(count + 1, sizeof(pcre2_code *))) ||
        (!shared.is_ready && !prepare_shared()))
        return error_sys(err, ENOMEM, "cannot prepare redaction");
    for (; scanner->count < count; scanner->count++) {
        scanner->patterns[scanner->count] = compile(patterns[scanner->count], PATTERN_OPTIONS);
        if (!scanner->patterns[scanner->count])
            return error_set(err, EINVAL, "cannot compile pattern %zu of record.redact",
                             scanner->count + 1);
    }
    *out = TAKE(scanner);
    return 0;
}

void scanner_free(struct scanner *scanner)
{
    if (!scanner)
        return;
    for (size_t i = 0; i < scanner->count; i++)
        pcre2_code_free(scanner->patterns[i]);
    free(scanner->patterns);
    free(scanner);
}

void scanner_blind(struct scanner *scanner)
{
    scanner->is_blind = true;
}

void scanner_drop_shapes(struct scanner *scanner)
{
    scanner->has_no_shapes = true;
}

static bool is_inside_character(ProtobufCBinaryData text, size_t at)
{
    return at > 0 && at < text.len && (text.data[at] & 0xc0) == 0x80 && text.data[at - 1] >= 0x80;
}

static void mark(const struct search *search, size_t start, size_t end, enum secret_kind kind)
{
    for (int i = 0; i < 3; i++) {
        start -= is_inside_character(search->text, start);
        end += is_inside_character(search->text, end);
    }
    for (size_t at = start; at < end; at++) {
        if (search->text.data[at] && !search->marks[at])
            search->marks[at] = kind;
    }
}

/* Marks each match from `at` on, and with PCRE2_PARTIAL_HARD one that the text's end interrupts. */
static void mark_from(const struct search *search, const pcre2_code *code, enum secret_kind kind,
                      size_t at, uint32_t options)
{
    const size_t *found = pcre2_get_ovector_pointer(shared.match);
    size_t size = search->text.len;

    while (at < size) {
        shared.position = at;

        int r = pcre2_match(code, search->text.data, size, at, options | PCRE2_NOTEMPTY,
                            shared.match, shared.context);
        if (r == PCRE2_ERROR_PARTIAL && size - found[0] >= CUT_MIN_SIZE)
            mark(search, found[0], size, SECRET_CUT);
        else if (r < 0 && r != PCRE2_ERROR_PARTIAL && r != PCRE2_ERROR_NOMATCH)
            mark(search, 0, size, SECRET_UNSCANNED);
        if (r < 0)
            return;
        mark(search, found[0], found[1], kind);
        at = MAX(found[1], at + 1);
    }
}

static void mark_matches(const struct search *search, const pcre2_code *code, enum secret_kind kind)
{
    size_t size = search->text.len;

    mark_from(search, code, kind, 0, 0);
    if (search->is_cut && !search->marks[size - 1])
        mark_from(search, code, kind, size - MIN(size, CUT_REACH), PCRE2_PARTIAL_HARD);
}

/* Each part alone, so that a pattern's .* stays within one argument. */
static void mark_by_policy(const struct scanner *scanner, const struct search *whole)
{
    for (size_t at = 0, size; scanner->count && at < whole->text.len; at += size + 1) {
        size = strnlen((const char *)whole->text.data + at, whole->text.len - at);

        struct search part = {bytes_of(whole->text.data + at, size), whole->marks + at,
                              whole->is_cut && at + size == whole->text.len};
        for (size_t i = 0; size && i < scanner->count; i++) {
            shared.work_left = MAX(shared.work_left, 0) + (int64_t)size * WORK_PER_BYTE;
            mark_matches(&part, scanner->patterns[i], SECRET_POLICY);
            if (shared.work_left < 0)
                break;
        }
    }
}

static void mark_level(const struct scanner *scanner, const struct search *search, unsigned level)
{
    CLEANUP(decoded_free) struct decoded inner = {0};
    ProtobufCBinaryData text = search->text;

    for (size_t i = 0; !scanner->has_no_shapes && secret_shapes[i].pattern; i++)
        mark_matches(search, shared.shapes[i], secret_shapes[i].kind);
    mark_by_policy(scanner, search);
    if (level == MAX_LEVELS ||
        (!memchr(text.data, '\\', text.len) && !memchr(text.data, '%', text.len)))
        return;
    if (decoded_init(&inner, text.len) < 0) {
        mark(search, 0, text.len, SECRET_UNSCANNED);
        return;
    }
    decoded_add(&inner, text.data, 0, text.len, true);
    if (inner.size == text.len)
        return;
    mark_level(scanner,
               &(struct search){bytes_of(inner.text, inner.size), inner.marks, search->is_cut},
               level + 1);
    decoded_mark_source(&inner, search->marks);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written through `search` */
void scanner_mark(struct scanner *scanner, ProtobufCBinaryData text, bool is_cut, uint8_t *marks)
{
    struct search search = {text, marks, is_cut};

    shared.work_left = WORK_AT_FIRST;
    if (scanner->is_blind)
        mark(&search, 0, text.len, SECRET_UNSCANNED);
    else if (text.len)
        mark_level(scanner, &search, 0);
}

enum secret_kind scanner_judge_name(ProtobufCBinaryData name)
{
    for (size_t i = 0; name.len && name.len <= MAX_NAME_SIZE && secret_names[i].pattern; i++) {
        if (pcre2_match(shared.names[i], name.data, name.len, 0, 0, shared.match, shared.context) !=
            PCRE2_ERROR_NOMATCH)
            return secret_names[i].kind;
    }
    return SECRET_NONE;
}
