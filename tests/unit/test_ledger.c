/* The packet layer's flow control between two ranks, under random schedules. */
#include "transport/rdma/ledger.h"
#include "unit.h"

enum { RING = 1024 };

/* Packets are taken in order, so one queue stands for both routes. */
struct end {
    struct ledger ledger;
    struct flight {
        struct stamp stamp;
        bool by_device, is_data;
    } inbox[RING];
    unsigned first, last;
    int buffers_in_use;
    long to_send, received;
};

static struct end ends[2];

static bool send_one(int me)
{
    struct end *end = &ends[me], *other = &ends[!me];
    enum route route = end->to_send ? ledger_route_data(&end->ledger) : ROUTE_NONE;
    bool is_data = route != ROUTE_NONE;

    if (!is_data && (route = ledger_route_stamp(&end->ledger)) == ROUTE_NONE)
        return false;
    other->inbox[other->last++ % RING] =
        (struct flight){ledger_next_stamp(&end->ledger), route == ROUTE_DEVICE, is_data};
    ledger_sent(&end->ledger);
    end->to_send -= is_data;
    other->buffers_in_use += route == ROUTE_DEVICE;
    EXPECT(other->last - other->first < 4 * SEAT_PACKETS);
    return true;
}

static bool take_one(int me)
{
    struct end *end = &ends[me];

    if (end->first == end->last)
        return false;
    struct flight flight = end->inbox[end->first++ % RING];
    EXPECT(flight.stamp.number == end->ledger.taken);
    EXPECT(ledger_take(&end->ledger, flight.stamp));
    end->buffers_in_use -= flight.by_device;
    end->received += flight.is_data;
    return true;
}

static void check_buffers(void)
{
    for (int me = 0; me < 2; me++)
        EXPECT(ends[me].buffers_in_use <= (ends[me].ledger.seat == SEAT_NONE ? 0 : SEAT_PACKETS));
}

static void move_seat(struct ledger *ledger)
{
    if (ledger->seat == SEAT_NONE)
        ledger_give_seat(ledger);
    else if (ledger->seat == SEAT_TAKEN && !ledger->news)
        ledger_recall_seat(ledger);
}

static void run_until_quiet(void)
{
    for (long steps = 0; send_one(0) || send_one(1) || take_one(0) || take_one(1); steps++) {
        check_buffers();
        EXPECT(steps < 1000000);
    }
}

static void traffic(void)
{
    long totals[2] = {(long)below(2000), (long)below(2000)};
    uint16_t start = (uint16_t)(UINT16_MAX - below(1000)); /* so that the counts wrap */

    memset(ends, 0, sizeof ends);
    for (int me = 0; me < 2; me++) {
        ends[me].ledger = (struct ledger){start, start, .taken = start, .told = start};
        ends[me].to_send = totals[me];
    }
    for (int turn = 0; turn < 200; turn++) {
        int me = (int)below(2);
        bool sends = below(2);
        if (below(10) == 0)
            move_seat(&ends[me].ledger);
        for (size_t i = below(60); i > 0 && (sends ? send_one(me) : take_one(me)); i--)
            check_buffers();
    }
    run_until_quiet();
    EXPECT(ends[1].received == totals[0] && ends[0].received == totals[1]);

    /* Rank 1 now stops calling, and rank 0 still takes all that it had sent. */
    ends[1].to_send = (long)below(100);
    while (send_one(1) || take_one(0) || send_one(0))
        continue;
    ends[0].to_send = 16;
    while (send_one(0))
        check_buffers();
    EXPECT(ends[0].to_send == 0);
}

TEST(no_buffer_is_missing_nothing_stalls_and_sixteen_sends_always_go)
{
    for_seeds(3000, traffic);
}

TEST(a_peer_that_breaks_the_rules_is_noticed)
{
    struct ledger ledger = {.sent = 3};

    assert_false(ledger_take(&ledger, (struct stamp){.taken = 4}));
    assert_false(ledger_take(&ledger, (struct stamp){.taken = 3, .news = NEWS_VACATED}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_buffer_is_missing_nothing_stalls_and_sixteen_sends_always_go),
        cmocka_unit_test(a_peer_that_breaks_the_rules_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
