/* A host as a client names it, in a TLS hello or an HTTP request. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HOST_MAX_NAME 253

struct host {
    /* In lower case, without a final dot. Empty for an IP address and for what is no name. */
    char name[HOST_MAX_NAME + 1];
    /* 0 where none is given. */
    uint16_t port;
};

/* Reads NAME, or with `has_port` also NAME:PORT. */
void host_parse(const char *text, size_t size, bool has_port, struct host *out);
