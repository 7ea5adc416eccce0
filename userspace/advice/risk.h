/* What deserves a second look before a rule grants it. */
#pragma once

#include "userspace/advice/remedy.h"

struct risk {
    /* Null for none. */
    const char *words;
    /* Too dangerous to grant unless a person decides so. */
    bool is_grave;
};

/* A folder that holds far more than any one workload's files: /, /var, a home. */
bool risk_is_broad(const char *path);

/* Whether the path's name says that it holds a secret. */
struct risk risk_of_secret(const char *path);

/* `kind` is REMEDY_READ, REMEDY_WRITE, REMEDY_EXEC or REMEDY_UNIX. */
struct risk risk_of_path(enum remedy_kind kind, const char *path);

struct risk risk_of_address(const struct tt_address *address, uint16_t port);
