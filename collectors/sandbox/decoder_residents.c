/* The records of processes that join or leave an attached task. */
#include "collectors/sandbox/draft.h"

int decode_enter(struct draft *draft)
{
    static char *const reasons[] = {
        [TT_ENTRY_FOUND] = "it was running when its cgroup was attached",
        [TT_ENTRY_MOVED] = "it was put into the task's cgroup",
        [TT_ENTRY_RUNTIME] = "it was put into the container, and is judged once it runs a program",
    };
    const struct tt_record *record = draft->record;
    Tt__Action action = TT__ACTION__INIT;
    struct tt_parent parent;

    if (draft_take_struct(draft, &parent, sizeof(parent)) < 0 ||
        record->detail >= ARRAY_SIZE(reasons))
        return -EBADMSG;
    if (parent.pid)
        draft->process = processes_fork(&draft->decoder->processes, record->pid, record->start,
                                        parent.pid, parent.start);
    if (!draft->process || process_set_exe(draft->process, draft_take_field(draft, 1, "exe")) < 0)
        return -ENOMEM;
    action.action = ACTION_ENTER;
    action.reason = reasons[record->detail];
    return draft_deliver(draft, TT__EVENT__KIND_ACTION, &action);
}

int decode_leave(struct draft *draft)
{
    Tt__Action action = TT__ACTION__INIT;

    action.action = ACTION_LEAVE;
    action.reason = "it left the task's cgroup, and is neither judged nor recorded any more";

    int r = draft_deliver(draft, TT__EVENT__KIND_ACTION, &action);
    processes_exit(&draft->decoder->processes, draft->process, &(Tt__Usage)TT__USAGE__INIT);
    return r;
}
