/* The choice between one copy and two. The times are nanoseconds, as measured on an AMD EPYC. */
#include "transport/shm/copy_select.h"
#include "unit.h"
#include "util/clock.h"

enum { NEAR = 600, FAR = 3500, CHUNKS_NOTED = 9 /* in a message of 1 MiB */ };

static const struct copy_times slow_kernel = {.kernel = 1500, .own = 350};
static _Atomic uint32_t usual;

/* How many of these messages take one copy. The others take `chunk_time` for each chunk. */
static int single_copies(struct copy_times times, int messages, int64_t chunk_time)
{
    static unsigned turns;
    int count = 0;

    while (messages--) {
        bool single = copy_select_single(times, usual, &turns);
        count += single;
        for (int i = 0; !single && i < CHUNKS_NOTED; i++)
            copy_select_note(&usual, chunk_time);
    }
    return count;
}

TEST(a_quick_or_unknown_kernel_takes_every_message)
{
    usual = 0;
    assert_int_equal(single_copies((struct copy_times){700, 350}, 200, NEAR), 200);
    assert_int_equal(single_copies((struct copy_times){0}, 200, NEAR), 200);
}

TEST(the_choice_follows_ranks_that_are_parted_and_come_back)
{
    usual = 0;
    assert_int_equal(single_copies(slow_kernel, 200, NEAR), 0);
    assert_int_equal(single_copies(slow_kernel, 1, FAR), 0);
    assert_int_equal(single_copies(slow_kernel, 10 * COPY_SELECT_RETRY_EVERY, FAR),
                     10 * (COPY_SELECT_RETRY_EVERY - 1));
    single_copies(slow_kernel, COPY_SELECT_RETRY_EVERY, NEAR);
    assert_int_equal(single_copies(slow_kernel, 200, NEAR), 0);
}

TEST(one_interrupted_copy_changes_nothing)
{
    usual = NEAR;
    copy_select_note(&usual, 60 * SECOND);
    assert_int_equal(single_copies(slow_kernel, 200, NEAR), 0);
}

TEST(junk_in_the_segment_is_forgotten)
{
    usual = UINT32_MAX;
    single_copies(slow_kernel, 8 * COPY_SELECT_RETRY_EVERY, NEAR);
    assert_int_equal(single_copies(slow_kernel, 200, NEAR), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quick_or_unknown_kernel_takes_every_message),
        cmocka_unit_test(the_choice_follows_ranks_that_are_parted_and_come_back),
        cmocka_unit_test(one_interrupted_copy_changes_nothing),
        cmocka_unit_test(junk_in_the_segment_is_forgotten),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
