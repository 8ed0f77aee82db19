/* The counting of `perf mcast`, on a clock of the test's own. */
#include "bench/perf/sequence_stats.h"
#include "unit.h"

#include <math.h>

static struct sequence_stats tally;

static void expect_intervals_to_add_up(void)
{
    uint64_t received = 0, lost = 0;

    EXPECT(tally.interval_count <= INTERVALS_MAX);
    for (int i = 0; i < tally.interval_count; i++) {
        EXPECT(tally.intervals[i].lost <= tally.lost);
        received += tally.intervals[i].received;
        lost += tally.intervals[i].lost;
    }
    EXPECT(received == tally.received && lost == tally.lost);
    EXPECT(received + lost == tally.next - tally.first);
}

/* Against the plain way of counting, across the points where 32 bits would wrap. */
static void with_every_fault(void)
{
    enum { COUNT = 150000 };
    static uint8_t came[COUNT];
    uint64_t first = (uint64_t[]){0, UINT32_MAX - 70000, INT64_MAX - COUNT}[below(3)];
    uint64_t received = 0, duplicated = 0, reordered = 0, highest = 0;
    double time = 0, step = pow(10, (double)below(8) - 7);

    memset(came, 0, sizeof came);
    sequence_stats_start(&tally, first, 0);
    for (uint64_t at = 0; at < COUNT; at += below(500) ? 1 : below(300)) {
        uint64_t index = below(20) ? at : at - below(min_size(at + 1, 5000));
        EXPECT(sequence_stats_add(&tally, first + index, true, time += step) == !came[index]);
        duplicated += came[index];
        received += !came[index];
        reordered += !came[index] && index < highest;
        highest = index > highest ? index : highest;
        came[index] = 1;
    }
    sequence_stats_end(&tally, first + COUNT, time + step);
    EXPECT(tally.received == received && tally.lost == COUNT - received);
    EXPECT(tally.duplicated == duplicated && tally.reordered == reordered && !tally.corrupt);
    expect_intervals_to_add_up();
}

TEST(the_counts_are_those_of_a_full_record)
{
    for_seeds(40, with_every_fault);
}

TEST(a_run_of_a_year_overflows_nothing)
{
    const uint64_t per_hour = UINT64_C(3600) * 100000000, hours = 365 * UINT64_C(24);

    sequence_stats_start(&tally, 0, 0);
    tally.next = tally.received = tally.intervals[0].received = UINT32_MAX - 5;
    tally.interval_count = 1;
    for (uint64_t hour = 1; hour <= hours; hour++)
        assert_true(sequence_stats_add(&tally, hour * per_hour, true, (double)hour * 3600));
    sequence_stats_end(&tally, (hours + 1) * per_hour, (double)(hours + 1) * 3600);
    assert_int_equal(tally.received, UINT32_MAX - 5 + hours);
    assert_true(tally.interval_count > INTERVALS_MAX / 2);
    assert_true(tally.width * tally.interval_count >= (double)(hours + 1) * 3600);
    expect_intervals_to_add_up();
}

TEST(a_silence_to_the_end_is_loss_from_when_it_began)
{
    sequence_stats_start(&tally, 0, 0);
    for (uint64_t number = 0; number < 1000; number++)
        sequence_stats_add(&tally, number, true, (double)(number + 1) / 1000);
    sequence_stats_end(&tally, 3000, 2.9999);
    assert_int_equal(tally.tail, 2000);
    assert_true(tally.lost_at == 1);
    assert_int_equal(tally.interval_count, 30);
    for (int i = 0; i < 30; i++)
        assert_in_range(tally.intervals[i].lost, i < 10 ? 0 : 99, i < 10 ? 0 : 101);
    expect_intervals_to_add_up();
}

TEST(what_is_of_no_use_changes_no_other_count)
{
    sequence_stats_start(&tally, 100, 0);
    assert_false(sequence_stats_add(&tally, 99, true, 0));                 /* of the run before */
    assert_false(sequence_stats_add(&tally, UINT64_C(1) << 40, false, 0)); /* a damaged number */
    assert_true(sequence_stats_add(&tally, 101 + SEQUENCE_WINDOW, true, 0));
    assert_false(sequence_stats_add(&tally, 101, true, 0)); /* too late to tell from a duplicate */
    assert_true(sequence_stats_add(&tally, 102, false, 0));
    assert_int_equal(tally.corrupt, 2);
    assert_int_equal(tally.received, 2);
    expect_intervals_to_add_up();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_counts_are_those_of_a_full_record),
        cmocka_unit_test(a_run_of_a_year_overflows_nothing),
        cmocka_unit_test(a_silence_to_the_end_is_loss_from_when_it_began),
        cmocka_unit_test(what_is_of_no_use_changes_no_other_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
