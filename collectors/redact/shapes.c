/*
 * A task chooses the text, so every pattern here keeps two rules.
 *
 * It takes linear time. Whatever can fail is bounded, or cannot start again within the run that
 * it failed on, or skips that run.
 *
 * It hides one word at most: nothing that ends a word or starts a command in a shell. A private
 * key's lines are the one exception.
 *
 * A NUL parts two arguments. \K starts the secret.
 */
#include "collectors/redact/shapes.h"

/* clang-format off */
#define NOT_IN_WORD "\\x00-\\x20\\x7f\"'`;|&<>(){}\\\\"
#define CHAR "[^" NOT_IN_WORD "]"
/* It leaves the $ of a $( or a ${. */
#define WORD CHAR "+(?!(?<=\\$)[({])"
/* A URL's password may hold brackets and one ; or &. A command in it would need two. */
#define IN_USERINFO "(?:[^/@" NOT_IN_WORD "]|(?<!\\$)\\(|\\))"
#define QUOTE "[\"']"
#define GAP "(?:[ \\t]{1,8}+|\\x00)"
/* After a character that cannot be part of a token, or after a terminal's colour code. */
#define START "(?:(?<![A-Za-z0-9])|(?<=[0-9]m))"

#define VARIABLE "\\$[A-Z_]{2}"
#define PATH "(?:~|\\.\\.?)/|/(?:[a-z]{3,32}+/|[a-z*]{0,32}+(?!" CHAR "))"
#define URL "[a-z]{2,12}+://"
#define CALL "[a-z_][\\w.]{0,64}+(?:\\(|\\[" QUOTE ")"
#define FLAG "--?[A-Za-z][a-z-]{0,32}+(?![\\w-])"
#define PLAIN "(?i:true|false|null|none|option|flag|and|or|is|to)(?!" CHAR ")"
#define VALUE "(?-i)(?!=|\\[REDACTED:|" VARIABLE "|" PATH "|" URL "|" CALL "|" PLAIN ")\\K" WORD
/* Where prose could stand too, the value must look made by a machine. */
#define RANDOM "(?=" CHAR "{6})(?=" CHAR "{0,23}?[0-9]|" CHAR "{24})"

#define PASSWORD "(?:pass(?:word|wd|phrase)|(?<=[_-])(?:pass|pwd))"
#define NAMED "(?:token|secret|credentials?|(?:api|access|secret|private|account|auth|client|" \
    "signing|encryption|license|master)[_-]?key)"
/* NAME=x, NAME = "x", "NAME": "x" and NAME: x1y2z3. After `NAME= ` comes a command. */
#define ASSIGNED "(?:=" QUOTE "?|" QUOTE "?(?: {0,8}+:| {1,8}+:?=>?) {0,8}+(?:" QUOTE "|" RANDOM "))" VALUE
#define OPTION(name) "(?<![\\w-])--?(?!no-|ask-)(?:[a-z0-9]{1,16}+[_-]){0,3}" name GAP QUOTE \
    "?(?!(?-i)" FLAG ")" VALUE
/* A short option that means a password to this program alone. */
#define OPTION_OF(program, option) "\\b" program "(?=[ \\x00])(?:[^\\n;|&]*?[ \\x00]" option QUOTE \
    "?(?!" FLAG ")" VALUE "|[^\\n;|&]*+(*SKIP)(*FAIL))"

#define BASE64 "[A-Za-z0-9+/]"
#define BREAK "[\\s\\x00]{1,40}+"

const struct shape secret_shapes[] = {
    {SECRET_ANTHROPIC, START "sk-ant-[\\w-]{20,}+"},
    {SECRET_OPENAI, START "sk-(?:(?:proj|svcacct|admin|None)-[\\w-]{20}|[A-Za-z0-9]{20})[\\w-]*+"},
    {SECRET_AWS_ID, START "(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}(?![A-Za-z0-9])"},
    /* It has no prefix, so it is known by its name, or by the ID before it. */
    {SECRET_AWS, "(?:(?i:secret_?(?:access_?)?key)|A[KS]IA[A-Z0-9]{16})[\"' \\t\\x00:=,]{1,8}+\\K"
        BASE64 "{40}(?!" BASE64 ")"},
    {SECRET_GITHUB, "gh[pousr]_[A-Za-z0-9]{30,}+|github_pat_\\w{30,}+"},
    {SECRET_GITLAB, START "gl(?:pat|ptt|dt|rt|cbt|ft|oas|soat|imt|agent)-[\\w-]{20,}+(?:\\.[0-9a-z]{2}\\.[0-9a-z]{9})?"},
    {SECRET_SLACK, "(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{10,}+|"
        "hooks\\.slack\\.com/services/\\w{1,16}+/\\w{1,16}+/\\K\\w{20,}+"},
    {SECRET_GOOGLE, START "(?:AIza[\\w-]{35,}+|ya29\\.[\\w.-]{20,}+|GOCSPX-[\\w-]{20,}+)"},
    {SECRET_STRIPE, START "(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}+"},
    {SECRET_HUGGING_FACE, START "hf_[A-Za-z0-9]{30,}+"},
    {SECRET_NPM, START "npm_[A-Za-z0-9]{36,}+"},
    {SECRET_PYPI, "pypi-Ag[\\w-]{40,}+"},
    {SECRET_API_KEY, START "(?:(?:gsk_|xai-|pplx-|r8_|sk-or-v1-|do[opr]_v1_|shp(?:at|ss|ca)_|lin_api_|"
        "ntn_|sbp_|dapi)[A-Za-z0-9]{32,}+|(?:dckr_pat_|hvs\\.|nvapi-|glsa_|tskey-)[\\w-]{24,}+|"
        "SG\\.[\\w-]{22}\\.[\\w-]{43})"},
    {SECRET_JWT, START "eyJ[\\w-]{8,}+(*SKIP)\\.[\\w-]*+\\.[\\w-]*+(?:\\.[\\w-]++\\.[\\w-]++)?"},
    /* Full lines of base64, and a short one only before the footer. */
    {SECRET_PRIVATE_KEY, "(?:-----BEGIN[A-Z0-9 \\x00]{1,16}PRIVATE[ \\x00]KEY(?: BLOCK)?-----"
        "(?:" BREAK "(?:Proc-Type|DEK-Info|Version|Comment): [^\\n]{1,80}+){0,4}+)"
        "[\\s\\x00]{0,40}+\\K" BASE64 "{40,}+={0,2}+"
        "(?:" BREAK BASE64 "{40,}+={0,2}+)*+(?:" BREAK "(?:[A-Za-z0-9+/=]{2}){1,20}+"
        "(?=(?:" BREAK "=" BASE64 "{4})?[\\s\\x00]{0,40}+-----END))?"},
    {SECRET_PRIVATE_KEY, "AGE-SECRET-KEY-1[A-Z0-9]{58}"},
    {SECRET_AUTHORIZATION, "(?i)authorization" QUOTE "? ?[:=][ \\x00]{0,8}+" QUOTE
        "?(?:(?:bearer|basic|token|negotiate|ntlm|api-?key|key|bot|oauth)" GAP "|[a-z]{2,16}+" GAP RANDOM
        "|" RANDOM ")" VALUE},
    {SECRET_AUTHORIZATION, "Bearer" GAP RANDOM "\\K[\\w.~+/=-]{16,}+"},
    {SECRET_COOKIE, "(?i)(?:cookie" QUOTE "?: ?" QUOTE "?|--cookie" GAP QUOTE "?|\\G(?!\\A); ?)[\\w.-]{1,64}+=" VALUE},
    /* Digits and then ? or # are a port, and what follows is not the host. Nor is it after an @. */
    {SECRET_PASSWORD, "://[^/:?#" NOT_IN_WORD "]*+:(?![0-9]*+[?#]|" VARIABLE ")\\K"
        "(?:" IN_USERINFO "++(?:[;&]" IN_USERINFO "*+)?(?:@[^/@?#" NOT_IN_WORD "]*+)*(?=@)|"
        "[^/@" NOT_IN_WORD "]++(?=[;&][^/@\\x00-\\x20]*+@))"},
    {SECRET_PASSWORD, "(?i)" PASSWORD ASSIGNED},
    {SECRET_PASSWORD, "(?i)" OPTION(PASSWORD)},
    /* A line of a settings file. */
    {SECRET_PASSWORD, "(?im)^[ \\t]{0,32}+[\\w.-]{0,32}?" PASSWORD "(?::| =) (?=" CHAR "{6,128}+\\r?$)" VALUE},
    /* A container's -u names a user and a group. */
    {SECRET_PASSWORD, "(?<![\\w-])(?:-[fsSLkv]{0,4}u" GAP "?|--(?:proxy-)?user(?:=|" GAP "))" QUOTE
        "?(?![0-9]{1,10}+:|root:root\\b|git@)\\w[\\w.@+-]{0,127}+:(?!//)" VALUE},
    {SECRET_PASSWORD, "-pass(?:in|out)?" GAP QUOTE "?pass:" VALUE},
    {SECRET_PASSWORD, OPTION_OF("(?:mysql|mariadb)(?:-?dump|-?admin)?", "-p")},
    {SECRET_PASSWORD, OPTION_OF("(?:docker|podman)[ \\x00]login", "-p" GAP)},
    {SECRET_PASSWORD, OPTION_OF("redis-cli", "-a" GAP)},
    {SECRET_PASSWORD, "sshpass" GAP "-p" GAP "?" QUOTE "?" VALUE},
    {SECRET_NAMED, "(?i)" NAMED ASSIGNED},
    {SECRET_NAMED, "(?i)" OPTION(NAMED)},
    {SECRET_NAMED, "(?i)(?:\\bx-[a-z-]{0,24}(?:key|token|secret)|api-key|private-token): ?" VALUE},
    {SECRET_NAMED, "(?:[?&](?:key|sig)|Signature|(?<=[A-Z])_KEY)=" QUOTE "?(?=" CHAR "{16})" RANDOM VALUE},
    {0},
};

const struct shape secret_names[] = {
    {SECRET_PASSWORD, "(?i)" PASSWORD "\\z"},
    {SECRET_AUTHORIZATION, "(?i)authorization\\z"},
    {SECRET_COOKIE, "(?i)\\A(?:set-)?cookie\\z"},
    {SECRET_NAMED, "(?i)" NAMED "\\z"},
    {0},
};
/* clang-format on */

const char *secret_kind_name(enum secret_kind kind)
{
    static const char *const names[] = {
        [SECRET_ANTHROPIC] = "anthropic-key",
        [SECRET_OPENAI] = "openai-key",
        [SECRET_AWS_ID] = "aws-key-id",
        [SECRET_AWS] = "aws-secret-key",
        [SECRET_GITHUB] = "github-token",
        [SECRET_GITLAB] = "gitlab-token",
        [SECRET_SLACK] = "slack-token",
        [SECRET_GOOGLE] = "google-key",
        [SECRET_STRIPE] = "stripe-key",
        [SECRET_HUGGING_FACE] = "huggingface-token",
        [SECRET_NPM] = "npm-token",
        [SECRET_PYPI] = "pypi-token",
        [SECRET_API_KEY] = "api-key",
        [SECRET_JWT] = "jwt",
        [SECRET_PRIVATE_KEY] = "private-key",
        [SECRET_AUTHORIZATION] = "authorization",
        [SECRET_COOKIE] = "cookie",
        [SECRET_PASSWORD] = "password",
        [SECRET_NAMED] = "secret",
        [SECRET_POLICY] = "policy",
        [SECRET_CUT] = "cut",
        [SECRET_UNSCANNED] = "unscanned",
    };

    return names[kind];
}
