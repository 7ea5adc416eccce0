/* The keys of a policy file. A new section is a row in `sections` and a function to read it. */
#include <string.h>

#include "userspace/base/text.h"
#include "userspace/policy/brokers.h"
#include "userspace/policy/field.h"
#include "userspace/policy/glob.h"
#include "userspace/policy/network.h"
#include "userspace/policy/pattern.h"
#include "userspace/policy/strings.h"
#include "userspace/policy/variables.h"

/* Well below TT_RULE_MAX, with the baseline. */
#define MAX_RULES 20000
/* Each is one more pass of the collector over every argument and all agent content. */
#define MAX_PATTERNS 64

static int read_version(const struct field *field)
{
    int r = field_expect_text(field);

    if (r == 0 && strcmp(field->node->text, "1") != 0 && strcmp(field->node->text, "1.0") != 0)
        return field_fail(field, "\"%.80s\" is " FIELD_NOT_SUPPORTED ", which reads version 1",
                          field->node->text);
    return r;
}

static int read_mode(const struct field *field)
{
    struct policy *policy = field->target;
    int r = field_expect_text(field);

    if (r < 0)
        return r;
    policy->audit = !strcmp(field->node->text, "audit");
    if (!policy->audit && strcmp(field->node->text, "enforce") != 0)
        return field_fail(field, "expected enforce or audit, not \"%.80s\"", field->node->text);
    return 0;
}

/* What a word processor or a web page leaves at a rule's edge would make it match nothing. */
static const char *edge_problem(const char *text)
{
    uint32_t c = 0;

    text_decode(text, strlen(text), &c);
    if (c >= 0x2018 && c <= 0x201f)
        return "use straight quotes, not curly ones";
    if (c == ' ' || c == 0xa0 || (c >= 0x2000 && c <= 0x200d) || c == 0x202f || c == 0x3000 ||
        text_is_control(c))
        return "it starts or ends with a space or an invisible character";
    return NULL;
}

static const char *text_problem(const char *text)
{
    if (!*text)
        return "the rule is empty";

    const char *last = text + strlen(text) - 1;
    while (last > text && (*last & 0xc0) == 0x80)
        last--;
    if (edge_problem(text))
        return edge_problem(text);
    return last > text && last[-1] == '\\' ? NULL : edge_problem(last);
}

static int read_rule(const struct field *field)
{
    struct policy *policy = field->target;
    int r = field_expect_text(field);

    if (r < 0)
        return r;
    if (policy->rule_count == MAX_RULES)
        return field_fail(field, "a policy holds at most %d rules", MAX_RULES);

    struct rule *rule = policy_add_rule(policy, field->argument, ORIGIN_POLICY, field->node->text);
    if (!rule)
        return field_fail(field, "%s", strerror(ENOMEM));
    rule->line = field->line;

    const char *problem = text_problem(rule->text);
    if (!problem && rule_is_for_files(rule))
        problem = glob_problem(rule->text);
    else if (!problem && network_parse_rule(rule, field->err) < 0)
        problem = field->err->text;
    return problem ? policy_fail(policy, rule, field->err, "%s", problem) : 0;
}

static int read_rules(const struct field *field)
{
    struct policy *policy = field->target;

    if (field->argument == RULE_EXEC_ALLOW)
        policy->exec_allowlist = true;
    return field_read_list(field, read_rule);
}

static int read_files(const struct field *field)
{
    static const struct field_key keys[] = {
        {"read", read_rules, RULE_READ},
        {"write", read_rules, RULE_WRITE},
        {"read_only", read_rules, RULE_READ_ONLY},
        {"deny", read_rules, RULE_DENY},
        {0},
    };

    return field_read_keys(field, keys);
}

static int read_exec(const struct field *field)
{
    static const struct field_key keys[] = {
        {"allow", read_rules, RULE_EXEC_ALLOW},
        {"deny", read_rules, RULE_EXEC_DENY},
        {0},
    };

    return field_read_keys(field, keys);
}

/* For a key with one value that works, and one that is known and refused. */
static int read_only_choice(const struct field *field, const char *works, const char *refused)
{
    int r = field_expect_text(field);

    if (r < 0 || !strcmp(field->node->text, works))
        return r;
    if (!strcmp(field->node->text, refused))
        return field_fail(field, "%s is " FIELD_NOT_SUPPORTED, refused);
    return field_fail(field, "expected %s, not \"%.80s\"", works, field->node->text);
}

static int read_namespace(const struct field *field)
{
    struct policy *policy = field->target;
    int r = field_expect_text(field);

    if (r < 0)
        return r;
    policy->host_network = !strcmp(field->node->text, "host");
    if (!policy->host_network && strcmp(field->node->text, "private") != 0)
        return field_fail(field, "expected private or host, not \"%.80s\"", field->node->text);
    return 0;
}

static int read_cap(const struct field *field)
{
    CLEANUP(buf_free) struct buf label = {0};
    struct policy *policy = field->target;
    int r = field_read_size(field, &policy->max_bytes_out);

    if (r < 0)
        return r;
    buf_printf(&label, POLICY_CAP_PREFIX "%s", field->node->text);
    if (label.failed)
        return field_fail(field, "%s", strerror(ENOMEM));
    free(policy->cap_label);
    policy->cap_label = TAKE(label.data);
    return 0;
}

static int read_network(const struct field *field)
{
    static const struct field_key keys[] = {
        {"allow", read_rules, RULE_NETWORK_ALLOW},
        {"deny", read_rules, RULE_NETWORK_DENY},
        {"namespace", read_namespace, 0},
        {"max_bytes_out", read_cap, 0},
        {0},
    };

    return field_read_keys(field, keys);
}

/* `other` is the list that the name is not going into. */
static int check_variable(const struct field *field, const char *name, char *const *other)
{
    int r = variables_check_name(field, name);

    if (r < 0)
        return r;
    if (variables_has(other, name))
        return field_fail(field, "%.80s is in both env.pass and env.set: keep one", name);
    return 0;
}

static int read_passed(const struct field *field)
{
    struct policy *policy = field->target;
    int r = field_expect_text(field);

    if (r == 0)
        r = check_variable(field, field->node->text, policy->env_set);
    if (r < 0 || variables_has(policy->env_pass, field->node->text))
        return r;
    return field_append(field, &policy->env_pass, field->node->text, NULL);
}

static int read_assigned(const struct field *value, const char *name)
{
    struct policy *policy = value->target;
    int r = check_variable(value, name, policy->env_pass);

    return r < 0 ? r : field_append(value, &policy->env_set, name, value->node->text);
}

static int read_env_pass(const struct field *field)
{
    return field_read_list(field, read_passed);
}

static int read_env_set(const struct field *field)
{
    return field_read_pairs(field, read_assigned);
}

static int read_env(const struct field *field)
{
    static const struct field_key keys[] = {
        {"pass", read_env_pass, 0},
        {"set", read_env_set, 0},
        {0},
    };

    return field_read_keys(field, keys);
}

static int read_when_full(const struct field *field)
{
    struct policy *policy = field->target;
    int r = field_expect_text(field);

    if (r < 0)
        return r;
    policy->drops = !strcmp(field->node->text, "drop");
    if (!policy->drops && strcmp(field->node->text, "pause") != 0)
        return field_fail(field, "expected pause or drop, not \"%.80s\"", field->node->text);
    return 0;
}

static int read_pattern(const struct field *field)
{
    struct policy *policy = field->target;
    int r = field_expect_text(field);

    if (r < 0)
        return r;
    if (strings_count(policy->redact) == MAX_PATTERNS)
        return field_fail(field, "a policy holds at most %d patterns", MAX_PATTERNS);

    const char *text = field->node->text;
    /* Such a pattern is valid, and would never match. */
    if (strchr(text, '\b'))
        return field_fail(field,
                          "in double quotes \\b is a backspace: write \\\\b, or use single quotes");
    if (*text && text_problem(text))
        return field_fail(field, "%s", text_problem(text));
    if (pattern_check(text, field->err) < 0)
        return field_fail(field, "%s", field->err->text);
    return field_append(field, &policy->redact, text, NULL);
}

static int read_patterns(const struct field *field)
{
    return field_read_list(field, read_pattern);
}

static int read_content(const struct field *field)
{
    struct policy *policy = field->target;
    int r = field_expect_text(field);

    if (r < 0)
        return r;
    policy->hashes_content = !strcmp(field->node->text, "hash");
    if (!policy->hashes_content && strcmp(field->node->text, "full") != 0)
        return field_fail(field, "expected full or hash, not \"%.80s\"", field->node->text);
    return 0;
}

static int read_inputs(const struct field *field)
{
    return read_only_choice(field, "digest", "content");
}

static int read_record(const struct field *field)
{
    static const struct field_key keys[] = {
        {"when_full", read_when_full, 0},
        {"redact", read_patterns, 0},
        {"content", read_content, 0},
        {"inputs", read_inputs, 0},
        {0},
    };

    return field_read_keys(field, keys);
}

static const struct field_key sections[] = {
    {"version", read_version, 0},
    {"mode", read_mode, 0},
    {"files", read_files, 0},
    {"exec", read_exec, 0},
    {"network", read_network, 0},
    {"brokers", brokers_read, 0},
    {"env", read_env, 0},
    {"record", read_record, 0},
    /* Refused, so that nobody relies on them. */
    {"limits", NULL, 0},
    {"transfer", NULL, 0},
    {0},
};

int policy_load(const char *file, struct policy **out, struct error *err)
{
    CLEANUP(policy_freep) struct policy *policy = calloc(1, sizeof(*policy));

    if (!policy || (file && !(policy->file = strdup(file))))
        return error_sys(err, ENOMEM, "cannot read the policy");

    int r = file ? field_read_file(file, sections, policy, err) : 0;
    if (r < 0 || (r = brokers_check(policy, err)) < 0)
        return r;
    *out = TAKE(policy);
    return 0;
}
