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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(news_from_before_a_wait_ends_that_wait_and_no_other)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
