#include "tests/unit/store_support.h"

static int count_note(UNUSED const struct stream_info *stream, UNUSED uint64_t last_seq,
                      void *notes)
{
    ++*(int *)notes;
    return 0;
}

/* Prunes until nothing more goes, and returns the number of notes. */
static int prune(struct prune_plan plan)
{
    int notes = 0, r;

    plan.last_block = plan.last_block ?: INT64_MAX;
    plan.note = count_note;
    plan.context = &notes;
    while ((r = journal_prune(journal, &plan)) > 0)
        commit();
    assert_int_equal(r, 0);
    return notes;
}

static uint64_t pruned_seq(int64_t id)
{
    CLEANUP(stream_info_free) struct stream_info info = {0};

    assert_int_equal(journal_find_stream(journal, id, &info), 1);
    return info.pruned_seq;
}

/* Each gets a block in every commit, and no seal. Their ids count from 1. */
static void write_side_by_side(int tasks, int commits)
{
    struct journal_stream *streams[200];
    char name[16];

    for (int i = 0; i < tasks; i++) {
        snprintf(name, sizeof(name), "t%d", i);
        streams[i] = begin(name, "ann", "red");
    }
    for (int round = 0; round < commits; round++) {
        for (int i = 0; i < tasks; i++)
            open_file(streams[i], "/x", TT__VERDICT__VERDICT_ALLOWED);
        commit();
    }
    for (int i = 0; i < tasks; i++)
        end(streams[i]);
    commit();
}

static void many_tasks_at_once_still_expire(UNUSED void **state)
{
    write_side_by_side(200, 30);
    assert_int_equal(prune((struct prune_plan){.before_time = T0}), 0);
    assert_int_equal(prune((struct prune_plan){.before_time = UINT64_MAX}), 200);
    assert_int_equal(pruned_seq(200), 32);
}

static void room_is_made_where_the_oldest_blocks_hold_no_seal(UNUSED void **state)
{
    write_side_by_side(3, 10);
    assert_int_equal(prune((struct prune_plan){.bytes = 1}), 3);
}

static void what_kafka_lacks_stays(UNUSED void **state)
{
    const int64_t spared = 1;

    write_side_by_side(3, 2);
    /* The ninth and last block is the third task's end. */
    assert_int_equal(prune((struct prune_plan){
                         .bytes = 1, .last_block = 8, .spared = &spared, .spared_count = 1}),
                     1);
    assert_int_equal(pruned_seq(1), 0);
    assert_int_equal(pruned_seq(2), 4);
    assert_int_equal(pruned_seq(3), 0);
}

static void only_the_named_hosts_stream_is_pruned(UNUSED void **state)
{
    end(begin("@old", "", ""));
    end(begin("@new", "", ""));
    commit();
    assert_int_equal(prune((struct prune_plan){.before_time = UINT64_MAX}), 0);
    assert_int_equal(prune((struct prune_plan){.before_time = UINT64_MAX, .host_stream = 2}), 1);
    assert_int_equal(pruned_seq(1), 0);
    assert_int_equal(pruned_seq(2), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(many_tasks_at_once_still_expire),
        STORE_TEST(room_is_made_where_the_oldest_blocks_hold_no_seal),
        STORE_TEST(what_kafka_lacks_stays),
        STORE_TEST(only_the_named_hosts_stream_is_pruned),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
