/* A list of patterns in a policy file. */
#pragma once

#include "userspace/policy/field.h"

int pattern_list_read(const struct field *field, char ***list);
