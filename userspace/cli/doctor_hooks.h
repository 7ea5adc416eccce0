/* What `doctor` says about the hooks that Podman and CRI-O read. */
#pragma once

#include "userspace/cli/facts.h"

/*
 * Adds `oci_hooks`, the files that would run `oci-hook`, and `oci_hook_problems`. Only reads.
 * Returns whether every hook that is installed takes effect.
 */
bool doctor_add_hooks(struct facts *facts, bool has_lsm);
