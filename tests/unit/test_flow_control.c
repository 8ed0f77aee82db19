/* The packet layer's flow control between two ranks, under random schedules. */
#include "transport/rdma/flow_control.h"
#include "unit.h"

enum { RING = 1024 };

/* Packets are taken in order, so one queue stands for both routes. */
struct end {
    struct flow_control flow;
    struct flight {
        struct flow_header header;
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
    enum packet_route route = end->to_send ? flow_route_data(&end->flow) : ROUTE_NONE;
    bool is_data = route != ROUTE_NONE;

    if (!is_data && (route = flow_route_ack(&end->flow)) == ROUTE_NONE)
        return false;
    other->inbox[other->last++ % RING] =
        (struct flight){flow_next_header(&end->flow), route == ROUTE_DEVICE, is_data};
    flow_sent(&end->flow);
    end->to_send -= is_data;
    other->buffers_in_use += route == ROUTE_DEVICE;
    EXPECT(other->last - other->first < 4 * RX_CREDIT_PACKETS);
    return true;
}

static bool take_one(int me)
{
    struct end *end = &ends[me];

    if (end->first == end->last)
        return false;
    struct flight flight = end->inbox[end->first++ % RING];
    EXPECT(flight.header.number == end->flow.received);
    EXPECT(flow_receive(&end->flow, flight.header));
    end->buffers_in_use -= flight.by_device;
    end->received += flight.is_data;
    return true;
}

static void check_buffers(void)
{
    for (int me = 0; me < 2; me++)
        EXPECT(ends[me].buffers_in_use <=
               (ends[me].flow.granted == RX_CREDIT_NONE ? 0 : RX_CREDIT_PACKETS));
}

static void move_credit(struct flow_control *flow)
{
    if (flow->granted == RX_CREDIT_NONE)
        flow_grant_credit(flow);
    else if (flow->granted == RX_CREDIT_GRANTED && !flow->flags)
        flow_recall_credit(flow);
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
        ends[me].flow = (struct flow_control){start, start, .received = start, .reported = start};
        ends[me].to_send = totals[me];
    }
    for (int turn = 0; turn < 200; turn++) {
        int me = (int)below(2);
        bool sends = below(2);
        if (below(10) == 0)
            move_credit(&ends[me].flow);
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
    struct flow_control flow = {.sent = 3};

    assert_false(flow_receive(&flow, (struct flow_header){.received = 4}));
    assert_false(flow_receive(&flow, (struct flow_header){.received = 3, .flags = FLOW_RETURN}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_buffer_is_missing_nothing_stalls_and_sixteen_sends_always_go),
        cmocka_unit_test(a_peer_that_breaks_the_rules_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
