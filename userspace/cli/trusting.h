/* Where the commands that verify get the keys that they trust. */
#pragma once

#include "userspace/store/trust.h"

int trusting_load_file(struct trust *trust, const char *path, struct error *err);

/*
 * Returns 1, or 0 without the host's own key: histories are then still checked, and their signer is
 * not trusted.
 */
int trusting_load_own_key(struct trust *trust, const char *state_dir, struct error *err);
