#include "userspace/cli/verifying.h"

int verifying_open(struct verifying *self, const struct reader_query *query,
                   struct verify_request request, struct error *err)
{
    request.task = query->task;
    request.filter = &query->filter;
    request.now = clock_ns(CLOCK_REALTIME);
    self->verifier = verifier_open(&request);
    if (!self->verifier)
        return error_sys(err, ENOMEM, "cannot verify");

    struct source_request wanted = verifier_source_request(self->verifier);
    return reader_open_source(query, &wanted, &self->source, err);
}

int verifying_run(struct verifying *self, struct error *err)
{
    return verifier_run(self->verifier, self->source, &self->totals, err);
}

void verifying_close(struct verifying *self)
{
    source_closep(&self->source);
    verifier_closep(&self->verifier);
}
