/* The counting of `perf mcast`, on a clock of the test's own. */
#include "bench/perf/sequence_stats.h"
#include "unit.h"

#include <math.h>

static struct sequence_stats stats;

static void expect_intervals_to_add_up(void)
{
    uint64_t received = 0, lost = 0;

    EXPECT(stats.interval_count <= INTERVALS_MAX);
    for (int i = 0; i < stats.interval_count; i++) {
        EXPECT(stats.intervals[i].lost <= stats.lost);
        received += stats.intervals[i].received;
        lost += stats.intervals[i].lost;
    }
    EXPECT(received == stats.received && lost == stats.lost);
    EXPECT(received + lost == stats.next - stats.first);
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
    sequence_stats_start(&stats, first, 0);
    for (uint64_t at = 0; at < COUNT; at += below(500) ? 1 : below(300)) {
        uint64_t index = below(20) ? at : at - below(min_size(at + 1, 5000));
        EXPECT(sequence_stats_add(&stats, first + index, true, time += step) == !came[index]);
        duplicated += came[index];
        received += !came[index];
        reordered += !came[index] && index < highest;
        highest = index > highest ? index : highest;
        came[index] = 1;
    }
    sequence_stats_end(&stats, first + COUNT, time + step);
    EXPECT(stats.received == received && stats.lost == COUNT - received);
    EXPECT(stats.duplicated == duplicated && stats.reordered == reordered && !stats.corrupt);
    expect_intervals_to_add_up();
}

TEST(the_counts_are_those_of_a_full_record)
{
    for_seeds(40, with_every_fault);
}

TEST(a_run_of_a_year_overflows_nothing)
{
    const uint64_t per_hour = UINT64_C(3600) * 100000000, hours = 365 * UINT64_C(24);

    sequence_stats_start(&stats, 0, 0);
    stats.next = stats.received = stats.intervals[0].received = UINT32_MAX - 5;
    stats.interval_count = 1;
    for (uint64_t hour = 1; hour <= hours; hour++)
        assert_true(sequence_stats_add(&stats, hour * per_hour, true, (double)hour * 3600));
    sequence_stats_end(&stats, (hours + 1) * per_hour, (double)(hours + 1) * 3600);
    assert_int_equal(stats.received, UINT32_MAX - 5 + hours);
    assert_true(stats.interval_count > INTERVALS_MAX / 2);
    assert_true(stats.width * stats.interval_count >= (double)(hours + 1) * 3600);
    expect_intervals_to_add_up();
}

TEST(a_silence_to_the_end_is_loss_from_when_it_began)
{
    sequence_stats_start(&stats, 0, 0);
    for (uint64_t number = 0; number < 1000; number++)
        sequence_stats_add(&stats, number, true, (double)(number + 1) / 1000);
    sequence_stats_end(&stats, 3000, 2.9999);
    assert_int_equal(stats.tail, 2000);
    assert_true(stats.lost_at == 1);
    assert_int_equal(stats.interval_count, 30);
    for (int i = 0; i < 30; i++)
        assert_in_range(stats.intervals[i].lost, i < 10 ? 0 : 99, i < 10 ? 0 : 101);
    expect_intervals_to_add_up();
}

TEST(what_is_of_no_use_changes_no_other_count)
{
    sequence_stats_start(&stats, 100, 0);
    assert_false(sequence_stats_add(&stats, 99, true, 0));                 /* of the run before */
    assert_false(sequence_stats_add(&stats, UINT64_C(1) << 40, false, 0)); /* a damaged number */
    assert_true(sequence_stats_add(&stats, 101 + SEQUENCE_WINDOW, true, 0));
    assert_false(sequence_stats_add(&stats, 101, true, 0)); /* too late to tell from a duplicate */
    assert_true(sequence_stats_add(&stats, 102, false, 0));
    assert_int_equal(stats.corrupt, 2);
    assert_int_equal(stats.received, 2);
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
