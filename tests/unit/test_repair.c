/* Reliable broadcast's state machines, over a simulated network that loses, repeats and reorders.
 */
#include "mcast/repair.h"
#include "unit.h"

enum { RECEIVERS_MAX = 6, CHUNK = 10, CHUNKS_MAX = 5000, QUEUE_MAX = 4 * WINDOW_MAX, MAIL_MAX = 8 };

struct receiver {
    struct repair_receiver receiver;
    uint8_t stored[CHUNKS_MAX + 1];
    uint64_t queue[QUEUE_MAX]; /* its socket */
    size_t head, tail, room;
    struct {
        uint8_t bytes[REPAIR_ACK_MAX];
        size_t size;
    } mail[MAIL_MAX];
    size_t posted, delivered;
    int polls;
    size_t loss;         /* percent */
    uint64_t deaf_after; /* this many datagrams */
    long paused;         /* steps */
};

static struct world {
    struct repair_params params;
    struct repair_sender sender;
    struct repair_member members[RECEIVERS_MAX];
    struct receiver receivers[RECEIVERS_MAX];
    int count;
    bool shuffles, timely; /* timely: time passes only when nothing else can happen */
    uint64_t datagrams;
    int64_t now;
} world;

static size_t size_of(uint64_t index)
{
    return min_size(CHUNK, world.params.size - index * CHUNK);
}

static void set_up(int count, uint64_t size, uint64_t window)
{
    memset(&world, 0, sizeof world);
    world.count = count;
    world.params = (struct repair_params){size, CHUNK, window};
    for (int i = 0; i < count; i++) {
        struct receiver *receiver = &world.receivers[i];
        receiver->polls = (int)below(2); /* left over from the last broadcast */
        world.members[i].polls = (uint32_t)receiver->polls - 1;
        repair_receiver_start(&receiver->receiver, world.params, UINT32_MAX, false);
        receiver->room = QUEUE_MAX;
        receiver->deaf_after = UINT64_MAX;
    }
    repair_sender_start(&world.sender, world.params, world.members, count);
}

static void enqueue(struct receiver *receiver, uint64_t index)
{
    if (world.datagrams > receiver->deaf_after || below(100) < receiver->loss ||
        receiver->tail - receiver->head >= receiver->room)
        return;
    uint64_t *slot = &receiver->queue[receiver->tail % QUEUE_MAX];
    size_t waiting = receiver->tail++ - receiver->head;
    uint64_t *other = world.shuffles && waiting && !below(8)
                          ? &receiver->queue[(receiver->head + below(waiting)) % QUEUE_MAX]
                          : slot;
    *slot = *other;
    *other = index;
}

static void multicast(struct chunk_range range)
{
    range.count = 1 + below(min_size(range.count, 64));
    for (uint64_t index = range.first; index < range.first + range.count; index++) {
        world.datagrams++;
        for (int i = 0; i < world.count; i++) {
            struct receiver *receiver = &world.receivers[i];
            EXPECT(world.members[i].ended || index < receiver->receiver.have + world.params.window);
            enqueue(receiver, index);
            if (world.shuffles && !below(20))
                enqueue(receiver, index);
        }
    }
    repair_chunks_sent(&world.sender, range, world.now);
}

/* These return whether anything happened. */
static bool step_root(void)
{
    struct chunk_range range = repair_next_chunks(&world.sender);
    bool moved = range.count;

    if (range.count)
        multicast(range);
    for (int i = 0; i < world.count; i++) {
        struct receiver *receiver = &world.receivers[i];
        if (!range.count && repair_poll_due(&world.sender, &world.members[i]) <= world.now) {
            repair_poll_sent(&world.sender, &world.members[i]);
            moved = ++receiver->polls;
            EXPECT(receiver->polls <= 2);
        }
    }
    return moved;
}

static bool deliver_ack(int i)
{
    struct receiver *receiver = &world.receivers[i];

    if (receiver->delivered == receiver->posted)
        return false;
    size_t slot = receiver->delivered++ % MAIL_MAX;
    EXPECT(!world.members[i].ended);
    EXPECT(repair_take_ack(&world.sender, &world.members[i],
                           reader_on(receiver->mail[slot].bytes, receiver->mail[slot].size),
                           world.now) == 0);
    return true;
}

static bool step_receiver(struct receiver *receiver)
{
    bool polled = receiver->polls, moved = polled || receiver->head < receiver->tail;

    if (receiver->receiver.ended)
        return false;
    if (receiver->paused)
        return receiver->paused--;
    /* A poll may overtake datagrams on a network that reorders. */
    size_t batch = polled && !world.shuffles ? QUEUE_MAX : 1 + below(100);
    for (; batch && receiver->head < receiver->tail; batch--) {
        uint64_t index = receiver->queue[receiver->head++ % QUEUE_MAX];
        if (repair_take_chunk(&receiver->receiver, index, size_of(index)))
            EXPECT(receiver->stored[index]++ == 0);
    }
    if (polled) {
        receiver->polls--;
        repair_take_poll(&receiver->receiver);
    }
    if (receiver->posted - receiver->delivered == MAIL_MAX)
        return true;
    size_t slot = receiver->posted % MAIL_MAX;
    receiver->mail[slot].size = repair_write_ack(&receiver->receiver, receiver->mail[slot].bytes);
    receiver->posted += receiver->mail[slot].size > 0;
    return moved || receiver->mail[slot].size;
}

static void skip_to_the_next_poll(void)
{
    int64_t due = NEVER;

    for (int i = 0; i < world.count; i++)
        due = earlier(due, repair_poll_due(&world.sender, &world.members[i]));
    EXPECT(due != NEVER); /* or all would wait for ever */
    world.now = later(world.now, due);
}

static void run_to_the_end(void)
{
    for (long steps = 0; world.sender.remaining; steps++) {
        int i = (int)below((size_t)world.count);
        size_t choice = below(3);
        bool moved = choice == 0   ? step_root()
                     : choice == 1 ? deliver_ack(i)
                                   : step_receiver(&world.receivers[i]);
        for (i = 0; !moved && i < world.count; i++)
            moved = deliver_ack(i) || step_receiver(&world.receivers[i]);
        if (!moved && !step_root())
            skip_to_the_next_poll();
        if (!world.timely)
            world.now += (int64_t)below(MILLISECOND);
        EXPECT(steps < 2000000);
    }
    for (int i = 0; i < world.count; i++) {
        const struct repair_receiver *receiver = &world.receivers[i].receiver;
        EXPECT(receiver->ended && receiver->deaf == world.members[i].deaf);
        EXPECT(receiver->have == world.members[i].have);
        EXPECT(receiver->deaf ? receiver->have * CHUNK <= world.params.size
                              : receiver->have == chunk_count(&world.params));
        for (uint64_t index = 0; index < receiver->have; index++)
            EXPECT(world.receivers[i].stored[index]);
    }
}

static void set_up_at_random(void)
{
    uint64_t size = below(2) ? below((size_t)5 * CHUNK) : below((size_t)CHUNKS_MAX * CHUNK);

    set_up(1 + (int)below(RECEIVERS_MAX), size, below(2) ? WINDOW_MAX : 2 + below(300));
}

static void with_every_fault(void)
{
    set_up_at_random();
    world.shuffles = below(2);
    world.timely = below(2);
    for (int i = 0; i < world.count; i++) {
        struct receiver *receiver = &world.receivers[i];
        receiver->loss = (size_t[]){0, 1, 20, 60}[below(4)];
        receiver->room = below(4) ? QUEUE_MAX : 1 + below(200);
        receiver->paused = below(4) ? 0 : (long)below(3000);
        receiver->deaf_after = below(6) ? UINT64_MAX : below(CHUNKS_MAX);
    }
    run_to_the_end();
}

static void with_only_pauses(void)
{
    set_up_at_random();
    world.timely = below(2);
    world.receivers[0].paused = (long)below(3000);
    run_to_the_end();
    EXPECT(world.datagrams == chunk_count(&world.params));
}

/* With six receivers that each lose a fifth, a chunk takes 2.02 sends on average at best. */
static void with_a_fifth_lost(void)
{
    set_up(RECEIVERS_MAX, (uint64_t)CHUNKS_MAX * CHUNK, WINDOW_MAX);
    world.timely = true;
    for (int i = 0; i < world.count; i++)
        world.receivers[i].loss = 20;
    run_to_the_end();
    EXPECT(world.datagrams < 2.3 * CHUNKS_MAX);
    for (int i = 0; i < world.count; i++)
        EXPECT(!world.members[i].deaf);
}

static void with_one_deaf(void)
{
    set_up(3, (uint64_t)CHUNKS_MAX * CHUNK, WINDOW_MAX);
    world.timely = true;
    world.receivers[1].deaf_after = 0;
    run_to_the_end();
    EXPECT(!world.members[0].deaf && world.members[1].deaf && !world.members[2].deaf);
    EXPECT(world.datagrams < 1.1 * CHUNKS_MAX);
}

TEST(every_chunk_arrives_once_whatever_happens)
{
    for_seeds(600, with_every_fault);
}

TEST(without_loss_each_chunk_is_sent_once)
{
    for_seeds(200, with_only_pauses);
}

TEST(one_repair_serves_all_who_lack_it)
{
    for_seeds(20, with_a_fifth_lost);
}

TEST(a_deaf_receiver_costs_the_others_little)
{
    for_seeds(20, with_one_deaf);
}

TEST(a_chunk_of_another_broadcast_is_refused)
{
    struct repair_receiver receiver;

    repair_receiver_start(&receiver, (struct repair_params){20, CHUNK, 2}, 0, false);
    assert_false(repair_take_chunk(&receiver, UINT64_MAX, CHUNK));
    assert_false(repair_take_chunk(&receiver, 2, 0)); /* beyond the window */
    assert_false(repair_take_chunk(&receiver, 0, CHUNK - 1));
    assert_true(repair_take_chunk(&receiver, 0, CHUNK));
    assert_true(repair_take_chunk(&receiver, 1, CHUNK));
    assert_false(repair_take_chunk(&receiver, 2, CHUNK)); /* the root has more */
    assert_false(repair_take_chunk(&receiver, 3, 0));
    assert_true(repair_take_chunk(&receiver, 2, 0));
}

static void with_a_damaged_ack(void)
{
    uint8_t bytes[REPAIR_ACK_MAX] = {0};
    struct receiver *receiver = &world.receivers[0];

    set_up(1, (uint64_t)CHUNKS_MAX * CHUNK, WINDOW_MAX);
    repair_chunks_sent(&world.sender, repair_next_chunks(&world.sender), 0);
    repair_take_chunk(&receiver->receiver, 1 + below(200), CHUNK);
    size_t size = repair_write_ack(&receiver->receiver, bytes);
    bytes[below(size)] = (uint8_t)below(256);
    if (repair_take_ack(&world.sender, world.members, reader_on(bytes, size - below(2)), 0) < 0)
        EXPECT_TEXT("same collective calls");
    struct chunk_range range = repair_next_chunks(&world.sender);
    EXPECT(range.first + range.count <= chunk_count(&world.params));
    EXPECT(world.members[0].have <= world.sender.sent);
}

TEST(a_damaged_ack_leads_to_no_chunk_outside_the_data)
{
    for_seeds(1000, with_a_damaged_ack);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_chunk_arrives_once_whatever_happens),
        cmocka_unit_test(without_loss_each_chunk_is_sent_once),
        cmocka_unit_test(one_repair_serves_all_who_lack_it),
        cmocka_unit_test(a_deaf_receiver_costs_the_others_little),
        cmocka_unit_test(a_chunk_of_another_broadcast_is_refused),
        cmocka_unit_test(a_damaged_ack_leads_to_no_chunk_outside_the_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
