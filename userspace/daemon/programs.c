#include "userspace/daemon/programs.h"

void programs_note(struct task *task, const Tt__Event *event)
{
    (void)task;
    (void)event;
}

bool programs_settle(struct task *task)
{
    (void)task;
    return true;
}

void programs_describe(struct task *task, Tt__TaskEnd *end)
{
    (void)task;
    (void)end;
}

void programs_free(struct programs *programs)
{
    (void)programs;
}
