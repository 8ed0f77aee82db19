/* Waiting. */
#include "progress/worker.h"
#include "unit.h"

/* A request can end outside a wait, as when a failing collective tells the other ranks. */
TEST(a_signal_from_before_a_wait_ends_that_wait_and_no_other)
{
    struct worker worker;

    assert_int_equal(worker_open(&worker, 0), 0);
    worker_signal(&worker);
    assert_true(worker_wait(&worker, NULL, NULL, clock_after(60 * SECOND)));
    assert_false(worker_wait(&worker, NULL, NULL, clock_after(MILLISECOND)));
    worker_close(&worker);
}

static int sleeps;

static bool moves_nothing(struct poll_source *hook)
{
    (void)hook;
    return false;
}

static bool count_sleep(struct poll_source *hook)
{
    (void)hook;
    return ++sleeps;
}

TEST(a_wait_sleeps_only_after_the_spin_setting)
{
    static const struct poll_source_ops ops = {.poll = moves_nothing, .arm = count_sleep};
    struct poll_source hook;
    struct worker worker;

    assert_int_equal(worker_open(&worker, 0), 0);
    worker_add_hook(&worker, &hook, &ops);
    worker.spin_time = 600 * SECOND;
    worker_note_traffic(&worker);
    assert_false(worker_wait(&worker, NULL, NULL, clock_after(50 * MILLISECOND)));
    assert_int_equal(sleeps, 0);
    worker.spin_time = 10 * MILLISECOND;
    for (int64_t end = clock_after(60 * SECOND); !sleeps && clock_now() < end;)
        worker_wait(&worker, NULL, NULL, clock_after(10 * MILLISECOND));
    assert_true(sleeps > 0);
    worker_close(&worker);
}

/* How many calls may skip the clock, after this one has read it. */
static int calls_that_skip(struct worker *worker)
{
    int count = 0;

    do
        worker->poller_tick = clock_tick();
    while (!worker_tick_unchanged(worker));
    while (worker_skip_clock(worker))
        count++;
    return count;
}

TEST(only_a_run_of_quick_calls_skips_the_clock)
{
    static const int expected[] = {0, 1, 3, 7, CLOCK_SKIPS_MAX, CLOCK_SKIPS_MAX};
    void (*const enders[])(struct worker *) = {worker_flush, worker_progress_if_due, worker_flush};
    struct worker worker;

    assert_int_equal(worker_open(&worker, 0), 0);
    for (size_t run = 0; run < sizeof enders / sizeof *enders; run++) {
        for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
            assert_int_equal(calls_that_skip(&worker), expected[i]);
        while (clock_tick() == worker.poller_tick)
            continue;
        assert_false(worker_tick_unchanged(&worker));
        enders[run](&worker);
    }
    worker_close(&worker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_from_before_a_wait_ends_that_wait_and_no_other),
        cmocka_unit_test(a_wait_sleeps_only_after_the_spin_setting),
        cmocka_unit_test(only_a_run_of_quick_calls_skips_the_clock)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
