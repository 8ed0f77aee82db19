/* Waiting. */
#include "transport/engine.h"
#include "unit.h"

/* A request can end outside a wait, as when a failing collective tells the other ranks. */
TEST(news_from_before_a_wait_ends_that_wait_and_no_other)
{
    struct engine engine;

    assert_int_equal(engine_open(&engine), 0);
    engine.news = true;
    assert_true(engine_wait(&engine, clock_after(60 * SECOND)));
    assert_false(engine_wait(&engine, clock_after(MILLISECOND)));
    engine_close(&engine);
}

static int sleeps;

static bool moves_nothing(struct pump *pump)
{
    (void)pump;
    return false;
}

static bool count_sleep(struct pump *pump)
{
    (void)pump;
    return ++sleeps;
}

TEST(a_wait_sleeps_only_after_the_spin_setting)
{
    struct pump pump = {.poll = moves_nothing, .arm = count_sleep};
    struct engine engine;

    assert_int_equal(engine_open(&engine), 0);
    list_append(&engine.pumps, &pump.link);
    engine.spin = 600 * SECOND;
    engine.busy = true;
    assert_false(engine_wait(&engine, clock_after(50 * MILLISECOND)));
    assert_int_equal(sleeps, 0);
    engine.spin = 10 * MILLISECOND;
    for (int64_t end = clock_after(60 * SECOND); !sleeps && clock_now() < end;)
        engine_wait(&engine, clock_after(10 * MILLISECOND));
    assert_true(sleeps > 0);
    engine_close(&engine);
}

/* How many calls may skip the clock, after this one has read it. */
static int calls_rushed(struct engine *engine)
{
    int count = 0;

    do
        engine->tick = clock_tick();
    while (!engine_is_fresh(engine));
    while (engine_rushes(engine))
        count++;
    return count;
}

TEST(only_a_run_of_quick_calls_skips_the_clock)
{
    static const int expected[] = {0, 1, 3, 7, RUSH_MAX, RUSH_MAX};
    void (*const enders[])(struct engine *) = {engine_flush, engine_keep_up, engine_flush};
    struct engine engine;

    assert_int_equal(engine_open(&engine), 0);
    for (size_t run = 0; run < sizeof enders / sizeof *enders; run++) {
        for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
            assert_int_equal(calls_rushed(&engine), expected[i]);
        while (clock_tick() == engine.tick)
            continue;
        assert_false(engine_is_fresh(&engine));
        enders[run](&engine);
    }
    engine_close(&engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(news_from_before_a_wait_ends_that_wait_and_no_other),
        cmocka_unit_test(a_wait_sleeps_only_after_the_spin_setting),
        cmocka_unit_test(only_a_run_of_quick_calls_skips_the_clock)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
