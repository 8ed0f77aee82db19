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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(news_from_before_a_wait_ends_that_wait_and_no_other),
        cmocka_unit_test(a_wait_sleeps_only_after_the_spin_setting)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
