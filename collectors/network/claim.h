/* Judging the name that a client gives inside a connection. */
#pragma once

#include "collectors/network/exchanges.h"
#include "userspace/policy/policy.h"

/*
 * `name` may be empty. `fault` says why it cannot be relied on, or is null. Without `by_name`
 * only a deny rule objects.
 */
struct ruling claim_judge(const struct policy *policy, bool by_name, const char *name,
                          uint16_t port, const char *fault);

/* Whether claim_judge() can deny anything. */
bool claim_can_be_denied(const struct policy *policy, bool by_name);
