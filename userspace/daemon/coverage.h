/* What each engine enforces, only observes, and cannot see. */
#pragma once

#include "userspace/base/event.h"
#include "userspace/base/wire.h"
#include "userspace/policy/policy.h"

/* Of the request, only the engine, the attachment and the limits count. Those are borrowed. */
int coverage_describe(const Ctl__Register *request, const struct policy *policy,
                      Tt__Coverage *coverage);
void coverage_free(Tt__Coverage *coverage);
