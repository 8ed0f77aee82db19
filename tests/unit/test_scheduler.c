/* The scheduler and the choice of streams, on simulated links. */
#include "proto/scheduler.h"
#include "proto/streams.h"
#include "unit.h"

enum { QUEUE_MAX = 4096 };

/* It sends one fragment after another, and each acknowledgement comes `delay` later. */
struct link {
    double megabits;
    int64_t delay, free_at;
    struct {
        size_t size;
        int64_t sent_at, acknowledged_at;
    } queue[QUEUE_MAX];
    size_t first, end, carried;
};

static struct link links[PATHS_MAX];
static struct scheduler scheduler;
static int link_count;
static unsigned ready;
static int64_t now, receiver_returns_at;

static void start(void)
{
    scheduler = (struct scheduler){0};
    link_count = 0;
    ready = 0;
    now = SECOND;
    receiver_returns_at = 0;
}

static void add_link(double megabits, int64_t delay, int network)
{
    struct link *link = &links[link_count];

    link->megabits = megabits;
    link->delay = delay;
    link->free_at = 0;
    link->first = link->end = link->carried = 0;
    ready |= 1U << link_count;
    scheduler_reset(&scheduler, link_count++, network);
}

static void send_on(int index, size_t size)
{
    struct link *link = &links[index];

    EXPECT(ready >> index & 1 && link->end - link->first < QUEUE_MAX);
    link->free_at = later(later(link->free_at, now), receiver_returns_at) +
                    (int64_t)(8000 * (double)size / link->megabits);
    link->queue[link->end % QUEUE_MAX].size = size;
    link->queue[link->end % QUEUE_MAX].sent_at = now;
    link->queue[link->end++ % QUEUE_MAX].acknowledged_at = link->free_at + link->delay;
    link->carried += size;
    scheduler_sent(&scheduler, index, size, now);
}

static bool take_acknowledgement(void)
{
    int64_t soonest = NEVER;
    int index = -1;

    for (int i = 0; i < link_count; i++)
        if (links[i].first < links[i].end &&
            links[i].queue[links[i].first % QUEUE_MAX].acknowledged_at < soonest)
            soonest = links[index = i].queue[links[i].first % QUEUE_MAX].acknowledged_at;
    if (index < 0)
        return false;
    size_t first = links[index].first++ % QUEUE_MAX;
    now = soonest;
    scheduler_acknowledged(&scheduler, index, links[index].queue[first].size,
                           links[index].queue[first].sent_at, now);
    return true;
}

/* Sends messages one after the other, and returns the rate in Mbit/s. */
static double transfer(size_t size, int count)
{
    int64_t began = now;

    for (int i = 0; i < link_count; i++)
        links[i].carried = 0;
    for (size_t left = size; count; left = size, count--) {
        do {
            struct scheduler_demand demand = {left, min_size(left, MIB), (1U << link_count) - 1,
                                              ready};
            struct scheduler_choice choice;
            while (left && (choice = scheduler_next(&scheduler, demand, now)).size) {
                EXPECT(choice.size <= demand.fragment_max);
                send_on(choice.path, choice.size);
                demand.backlog = left -= choice.size;
                demand.fragment_max = min_size(left, MIB);
            }
        } while (take_acknowledgement());
        EXPECT(left == 0 && scheduler.in_flight == 0);
    }
    size_t total = 0;
    for (int i = 0; i < link_count; i++)
        total += links[i].carried;
    return 8000 * (double)total / (double)(now - began);
}

static void unequal_links(void)
{
    double best = 100.0 * (double)(1 << below(10)), sum = 0;

    start();
    for (int i = 0, count = 1 + (int)below(6); i < count; i++) {
        double megabits = best / (1 + (double)below(70) / 10);
        add_link(megabits, (int64_t)(5 + below(100)) * MICROSECOND, i);
        sum += megabits;
    }
    size_t size = (size_t)(sum * 125 * 20) + MIB + below(MIB); /* 20 ms, or more */
    transfer(size, 4);
    EXPECT(transfer(size, 4) > 0.93 * sum);
}

TEST(paths_add_up)
{
    for_seeds(40, unequal_links);
}

static void one_slow_link(void)
{
    size_t size = (size_t)128 * KIB + below(MIB);

    start();
    add_link(1000, 50 * MICROSECOND, 0);
    double alone = transfer(size, 20);
    add_link((double)(5 + below(300)), 50 * MICROSECOND, 1);
    transfer(size, 60);
    EXPECT(transfer(size, 20) > 0.9 * alone);
}

TEST(a_slow_path_does_not_hold_back_a_fast_one)
{
    for_seeds(40, one_slow_link);
}

TEST(a_network_under_a_tenth_gets_nothing_until_it_is_measured_again)
{
    start();
    add_link(900, 50 * MICROSECOND, 0);
    add_link(10000, 50 * MICROSECOND, 1);
    transfer((size_t)16 * MIB, 8);
    transfer((size_t)16 * MIB, 50);
    EXPECT(links[0].carried == 0);
    links[0].megabits = 10000;
    now += 2 * SECOND;
    transfer((size_t)16 * MIB, 2);
    EXPECT(transfer((size_t)16 * MIB, 10) > 19000);
}

TEST(a_slow_network_does_not_stand_in_for_one_that_is_only_full)
{
    start();
    add_link(900, 50 * MICROSECOND, 0);
    add_link(10000, 50 * MICROSECOND, 1);
    transfer((size_t)16 * MIB, 8);
    send_on(1, MIB);
    struct scheduler_demand demand = {.backlog = MIB, .fragment_max = MIB, .open = 3, .ready = 1};
    EXPECT(scheduler_next(&scheduler, demand, now).size == 0);
}

TEST(a_fast_network_is_not_judged_by_its_first_round_trip)
{
    start();
    add_link(100, 50 * MICROSECOND, 0);
    transfer((size_t)4 * MIB, 1);
    add_link(100, 80 * MILLISECOND, 1);
    EXPECT(transfer((size_t)32 * MIB, 1) > 160);
}

TEST(streams_of_one_network_are_judged_together)
{
    start();
    add_link(1000, 50 * MICROSECOND, 0);
    for (int i = 0; i < 4; i++)
        add_link(80, 50 * MICROSECOND, 1);
    transfer((size_t)16 * MIB, 2);
    EXPECT(transfer((size_t)16 * MIB, 2) > 1250);
}

TEST(a_receiver_that_computes_makes_no_path_look_slow)
{
    start();
    add_link(1000, 50 * MICROSECOND, 0);
    add_link(1000, 50 * MICROSECOND, 1);
    transfer((size_t)4 * MIB, 10);
    receiver_returns_at = now + 20 * SECOND;
    transfer(KIB, 1); /* which only one path carries */
    EXPECT(transfer((size_t)4 * MIB, 10) > 1700);
}

TEST(long_links_are_filled)
{
    start();
    add_link(10000, 100 * MILLISECOND, 0);
    add_link(5000, 60 * MILLISECOND, 1);
    transfer((size_t)1024 * MIB, 2);
    EXPECT(transfer((size_t)4096 * MIB, 1) > 0.85 * 15000);
}

TEST(a_path_that_is_never_ready_stops_nothing)
{
    start();
    add_link(100, 50 * MICROSECOND, 0);
    add_link(10000, 50 * MICROSECOND, 1);
    transfer((size_t)64 * MIB, 4);
    ready = 1;
    EXPECT(transfer((size_t)4 * MIB, 2) > 90);
}

/* Sends for `span` under a cap for each stream, and returns the share of that time for which it
 * used `expected` streams. */
static double share_with(struct streams *streams, double cap, double limit, int64_t link_speed,
                         int64_t span, int expected)
{
    int64_t step = 5 * MILLISECOND, right = 0;

    for (int64_t end = now + span; now < end; now += step) {
        double rate = cap * streams->count < limit ? cap * streams->count : limit;
        rate *= 0.9 + (double)below(200) / 1000;
        streams_note(streams, (size_t)(rate * (double)step / 8000), step, link_speed, now);
        EXPECT(streams->count >= 1 && streams->count <= STREAMS_MAX);
        right += streams->count == expected ? step : 0;
    }
    return (double)right / (double)span;
}

static void caps_come_and_go(void)
{
    struct streams streams;
    int needed = 1 << below(4);

    start();
    streams_init(&streams);
    EXPECT(share_with(&streams, 5000, 5000.0 * needed, 100000, 20 * SECOND, needed) > 0.9);
    share_with(&streams, 50000, 50000, 100000, 100 * SECOND, 1);
    EXPECT(share_with(&streams, 50000, 50000, 100000, 20 * SECOND, 1) > 0.95);
}

TEST(streams_are_added_only_while_they_help)
{
    for_seeds(8, caps_come_and_go);
}

TEST(a_full_link_gets_no_second_stream)
{
    struct streams streams;

    start();
    streams_init(&streams);
    EXPECT(share_with(&streams, 9400, 9400, 10000, 20 * SECOND, 1) == 1);
    EXPECT(!streams_are_of_use(&streams, now));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_add_up),
        cmocka_unit_test(a_slow_path_does_not_hold_back_a_fast_one),
        cmocka_unit_test(a_network_under_a_tenth_gets_nothing_until_it_is_measured_again),
        cmocka_unit_test(a_slow_network_does_not_stand_in_for_one_that_is_only_full),
        cmocka_unit_test(a_fast_network_is_not_judged_by_its_first_round_trip),
        cmocka_unit_test(streams_of_one_network_are_judged_together),
        cmocka_unit_test(a_receiver_that_computes_makes_no_path_look_slow),
        cmocka_unit_test(long_links_are_filled),
        cmocka_unit_test(a_path_that_is_never_ready_stops_nothing),
        cmocka_unit_test(streams_are_added_only_while_they_help),
        cmocka_unit_test(a_full_link_gets_no_second_stream),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
