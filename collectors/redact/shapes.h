/* What a secret looks like. docs/reference/events.md describes each. */
#pragma once

/* What a marker names. 0 is no secret. */
enum secret_kind {
    SECRET_NONE,
    SECRET_ANTHROPIC,
    SECRET_OPENAI,
    SECRET_AWS_ID,
    SECRET_AWS,
    SECRET_GITHUB,
    SECRET_GITLAB,
    SECRET_SLACK,
    SECRET_GOOGLE,
    SECRET_STRIPE,
    SECRET_HUGGING_FACE,
    SECRET_NPM,
    SECRET_PYPI,
    SECRET_API_KEY,
    SECRET_JWT,
    SECRET_PRIVATE_KEY,
    SECRET_AUTHORIZATION,
    SECRET_COOKIE,
    SECRET_PASSWORD,
    SECRET_NAMED,
    SECRET_POLICY,
    SECRET_CUT,
    SECRET_UNSCANNED,
};

const char *secret_kind_name(enum secret_kind kind);

struct shape {
    enum secret_kind kind;
    const char *pattern;
};

/* Each ends in {0}. Where two shapes overlap, the earlier one names the secret. */
extern const struct shape secret_shapes[];
/* These match the name of a JSON member, a variable or a label whose value is a secret. */
extern const struct shape secret_names[];
