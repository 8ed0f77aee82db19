/* The worker: waiting, callbacks and sources. */
#include "progress/worker.h"
#include "unit.h"

#include <poll.h>

static bool is_never_met(void *tests)
{
    ++*(int *)tests;
    return false;
}

/* How often a wait that fails tests its condition. */
static int tests_in_wait(struct worker *worker, int64_t span)
{
    int tests = 0;

    assert_false(worker_wait(worker, is_never_met, &tests, clock_after(span)));
    return tests;
}

/* A request can end outside a wait, as when a failing collective tells the other ranks. */
TEST(a_signal_from_before_a_wait_reaches_that_wait_and_no_other)
{
    struct worker worker;

    assert_int_equal(worker_open(&worker, 0), 0);
    worker_signal(&worker);
    assert_int_equal(tests_in_wait(&worker, MILLISECOND), 3);
    assert_int_equal(tests_in_wait(&worker, MILLISECOND), 2); /* at the start and the deadline */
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
    tests_in_wait(&worker, 50 * MILLISECOND);
    assert_int_equal(sleeps, 0);
    worker.spin_time = 10 * MILLISECOND;
    for (int64_t end = clock_after(60 * SECOND); !sleeps && clock_now() < end;)
        tests_in_wait(&worker, 10 * MILLISECOND);
    assert_true(sleeps > 0);
    worker_close(&worker);
}

static bool says_yes(struct poll_source *hook)
{
    (void)hook;
    return true;
}

/* Such a waiter never releases the lock, as during a large transfer. */
TEST(an_event_loop_hears_from_a_waiter_that_is_never_idle)
{
    static const struct poll_source_ops ops = {.poll = says_yes, .arm = says_yes};
    struct poll_source hook;
    struct worker worker;

    assert_int_equal(worker_open(&worker, 0), 0);
    struct pollfd loop = {.fd = worker_fd(&worker), .events = POLLIN};
    worker_add_hook(&worker, &hook, &ops);
    assert_true(worker_arm(&worker));
    worker.event_loop.sleeper++; /* as if another thread had armed it */
    assert_int_equal(poll(&loop, 1, 0), 0);
    tests_in_wait(&worker, MILLISECOND);
    assert_int_equal(poll(&loop, 1, 0), 1);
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
    static const int expected[] = {0, 7, CLOCK_SKIPS_MAX, CLOCK_SKIPS_MAX};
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

/* Signals in every pass. */
static struct counter {
    struct poll_source source;
    struct worker worker;
    int polls, arms;
} counter;

static bool count_poll(struct poll_source *source)
{
    (void)source;
    counter.polls++;
    worker_signal(&counter.worker);
    return true;
}

static bool count_arm(struct poll_source *source)
{
    (void)source;
    return ++counter.arms;
}

static void open_counter(void)
{
    static const struct poll_source_ops ops = {.poll = count_poll, .arm = count_arm};

    counter = (struct counter){0};
    assert_int_equal(worker_open(&counter.worker, 0), 0);
    source_init(&counter.source, &ops);
    worker_activate(&counter.worker, &counter.source);
}

static bool has_polled(void *times)
{
    return counter.polls >= *(int *)times;
}

TEST(a_wait_ends_with_its_condition_or_its_deadline)
{
    open_counter();
    assert_true(worker_wait(&counter.worker, has_polled, &(int){0}, NEVER));
    assert_int_equal(counter.polls, 0);
    assert_true(worker_wait(&counter.worker, has_polled, &(int){5}, NEVER));
    assert_int_equal(counter.polls, 5);
    assert_true(worker_wait(&counter.worker, has_polled, &(int){6}, 0));
    assert_false(worker_wait(&counter.worker, has_polled, &(int){8}, 0));
    /* Signals that never meet the condition do not put the deadline off. */
    assert_false(
        worker_wait(&counter.worker, has_polled, &(int){INT32_MAX}, clock_after(MILLISECOND)));
    worker_close(&counter.worker);
}

TEST(no_pass_starts_inside_a_callback)
{
    open_counter();
    worker_enter_callbacks(&counter.worker);
    worker_flush(&counter.worker); /* a nested bracket must not end the outer one */
    worker_progress(&counter.worker);
    assert_false(worker_wait(&counter.worker, has_polled, &(int){1}, NEVER));
    worker_leave_callbacks(&counter.worker);
    assert_true(worker_wait(&counter.worker, has_polled, &(int){1}, NEVER));
    worker_close(&counter.worker);
}

TEST(an_armed_source_is_not_polled_and_a_stopped_one_is_not_armed)
{
    open_counter();
    assert_true(worker_arm(&counter.worker));
    worker_progress(&counter.worker);
    assert_int_equal(counter.polls, 0);
    worker_activate(&counter.worker, &counter.source);
    source_stop(&counter.source);
    assert_true(worker_arm(&counter.worker));
    assert_int_equal(counter.arms, 1);
    assert_int_equal(worker_active_count(&counter.worker), 0);
    worker_close(&counter.worker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wait_ends_with_its_condition_or_its_deadline),
        cmocka_unit_test(no_pass_starts_inside_a_callback),
        cmocka_unit_test(an_armed_source_is_not_polled_and_a_stopped_one_is_not_armed),
        cmocka_unit_test(a_signal_from_before_a_wait_reaches_that_wait_and_no_other),
        cmocka_unit_test(a_wait_sleeps_only_after_the_spin_setting),
        cmocka_unit_test(an_event_loop_hears_from_a_waiter_that_is_never_idle),
        cmocka_unit_test(only_a_run_of_quick_calls_skips_the_clock)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
