/* Reliable broadcast's state machines, over a simulated network that loses, repeats and reorders.
 */
#include "mcast/repair.h"
#include "unit.h"

enum { RECEIVERS_MAX = 6, CHUNK = 10, CHUNKS_MAX = 5000, QUEUE_MAX = 4 * WINDOW_MAX, MAIL_MAX = 8 };

struct receiver {
    struct intake intake;
    uint8_t stored[CHUNKS_MAX + 1];
    uint64_t queue[QUEUE_MAX]; /* its socket */
    size_t head, tail, room;
    struct {
        uint8_t bytes[RECEIPT_MAX];
        size_t size;
    } mail[MAIL_MAX];
    size_t posted, delivered;
    int prods;
    size_t loss;         /* percent */
    uint64_t deaf_after; /* this many datagrams */
    long paused;         /* steps */
};

static struct world {
    struct terms terms;
    struct outflow outflow;
    struct follower followers[RECEIVERS_MAX];
    struct receiver receivers[RECEIVERS_MAX];
    int count;
    bool shuffles, timely; /* timely: time passes only when nothing else can happen */
    uint64_t datagrams;
    int64_t now;
} world;

static size_t size_of(uint64_t index)
{
    return min_size(CHUNK, world.terms.size - index * CHUNK);
}

static void set_up(int count, uint64_t size, uint64_t window)
{
    memset(&world, 0, sizeof world);
    world.count = count;
    world.terms = (struct terms){size, CHUNK, window};
    for (int i = 0; i < count; i++) {
        struct receiver *receiver = &world.receivers[i];
        receiver->prods = (int)below(2); /* left over from the last broadcast */
        world.followers[i].prods = (uint32_t)receiver->prods - 1;
        intake_start(&receiver->intake, world.terms, UINT32_MAX, false);
        receiver->room = QUEUE_MAX;
        receiver->deaf_after = UINT64_MAX;
    }
    outflow_start(&world.outflow, world.terms, world.followers, count);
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

static void multicast(struct run run)
{
    run.count = 1 + below(min_size(run.count, 64));
    for (uint64_t index = run.first; index < run.first + run.count; index++) {
        world.datagrams++;
        for (int i = 0; i < world.count; i++) {
            struct receiver *receiver = &world.receivers[i];
            EXPECT(world.followers[i].ended || index < receiver->intake.have + world.terms.window);
            enqueue(receiver, index);
            if (world.shuffles && !below(20))
                enqueue(receiver, index);
        }
    }
    outflow_sent(&world.outflow, run, world.now);
}

/* These return whether anything happened. */
static bool step_root(void)
{
    struct run run = outflow_next(&world.outflow);
    bool moved = run.count;

    if (run.count)
        multicast(run);
    for (int i = 0; i < world.count; i++) {
        struct receiver *receiver = &world.receivers[i];
        if (!run.count && outflow_prod_due(&world.outflow, &world.followers[i]) <= world.now) {
            outflow_prodded(&world.outflow, &world.followers[i]);
            moved = ++receiver->prods;
            EXPECT(receiver->prods <= 2);
        }
    }
    return moved;
}

static bool deliver_receipt(int i)
{
    struct receiver *receiver = &world.receivers[i];

    if (receiver->delivered == receiver->posted)
        return false;
    size_t slot = receiver->delivered++ % MAIL_MAX;
    EXPECT(!world.followers[i].ended);
    EXPECT(outflow_receipt(&world.outflow, &world.followers[i],
                           reader_on(receiver->mail[slot].bytes, receiver->mail[slot].size),
                           world.now) == 0);
    return true;
}

static bool step_receiver(struct receiver *receiver)
{
    bool prodded = receiver->prods, moved = prodded || receiver->head < receiver->tail;

    if (receiver->intake.ended)
        return false;
    if (receiver->paused)
        return receiver->paused--;
    /* A prod may overtake datagrams on a network that reorders. */
    size_t batch = prodded && !world.shuffles ? QUEUE_MAX : 1 + below(100);
    for (; batch && receiver->head < receiver->tail; batch--) {
        uint64_t index = receiver->queue[receiver->head++ % QUEUE_MAX];
        if (intake_chunk(&receiver->intake, index, size_of(index)))
            EXPECT(receiver->stored[index]++ == 0);
    }
    if (prodded) {
        receiver->prods--;
        intake_prod(&receiver->intake);
    }
    if (receiver->posted - receiver->delivered == MAIL_MAX)
        return true;
    size_t slot = receiver->posted % MAIL_MAX;
    receiver->mail[slot].size = intake_receipt(&receiver->intake, receiver->mail[slot].bytes);
    receiver->posted += receiver->mail[slot].size > 0;
    return moved || receiver->mail[slot].size;
}

static void skip_to_the_next_prod(void)
{
    int64_t due = NEVER;

    for (int i = 0; i < world.count; i++)
        due = earlier(due, outflow_prod_due(&world.outflow, &world.followers[i]));
    EXPECT(due != NEVER); /* or all would wait for ever */
    world.now = later(world.now, due);
}

static void run_to_the_end(void)
{
    for (long steps = 0; world.outflow.remaining; steps++) {
        int i = (int)below((size_t)world.count);
        size_t choice = below(3);
        bool moved = choice == 0   ? step_root()
                     : choice == 1 ? deliver_receipt(i)
                                   : step_receiver(&world.receivers[i]);
        for (i = 0; !moved && i < world.count; i++)
            moved = deliver_receipt(i) || step_receiver(&world.receivers[i]);
        if (!moved && !step_root())
            skip_to_the_next_prod();
        if (!world.timely)
            world.now += (int64_t)below(MILLISECOND);
        EXPECT(steps < 2000000);
    }
    for (int i = 0; i < world.count; i++) {
        const struct intake *intake = &world.receivers[i].intake;
        EXPECT(intake->ended && intake->deaf == world.followers[i].deaf);
        EXPECT(intake->have == world.followers[i].have);
        EXPECT(intake->deaf ? intake->have * CHUNK <= world.terms.size
                            : intake->have == chunk_count(&world.terms));
        for (uint64_t index = 0; index < intake->have; index++)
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
    EXPECT(world.datagrams == chunk_count(&world.terms));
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
        EXPECT(!world.followers[i].deaf);
}

static void with_one_deaf(void)
{
    set_up(3, (uint64_t)CHUNKS_MAX * CHUNK, WINDOW_MAX);
    world.timely = true;
    world.receivers[1].deaf_after = 0;
    run_to_the_end();
    EXPECT(!world.followers[0].deaf && world.followers[1].deaf && !world.followers[2].deaf);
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
    struct intake intake;

    intake_start(&intake, (struct terms){20, CHUNK, 2}, 0, false);
    assert_false(intake_chunk(&intake, UINT64_MAX, CHUNK));
    assert_false(intake_chunk(&intake, 2, 0)); /* beyond the window */
    assert_false(intake_chunk(&intake, 0, CHUNK - 1));
    assert_true(intake_chunk(&intake, 0, CHUNK));
    assert_true(intake_chunk(&intake, 1, CHUNK));
    assert_false(intake_chunk(&intake, 2, CHUNK)); /* the root has more */
    assert_false(intake_chunk(&intake, 3, 0));
    assert_true(intake_chunk(&intake, 2, 0));
}

static void with_a_damaged_receipt(void)
{
    uint8_t bytes[RECEIPT_MAX] = {0};
    struct receiver *receiver = &world.receivers[0];

    set_up(1, (uint64_t)CHUNKS_MAX * CHUNK, WINDOW_MAX);
    outflow_sent(&world.outflow, outflow_next(&world.outflow), 0);
    intake_chunk(&receiver->intake, 1 + below(200), CHUNK);
    size_t size = intake_receipt(&receiver->intake, bytes);
    bytes[below(size)] = (uint8_t)below(256);
    if (outflow_receipt(&world.outflow, world.followers, reader_on(bytes, size - below(2)), 0) < 0)
        EXPECT_TEXT("same collective calls");
    struct run run = outflow_next(&world.outflow);
    EXPECT(run.first + run.count <= chunk_count(&world.terms));
    EXPECT(world.followers[0].have <= world.outflow.sent);
}

TEST(a_damaged_receipt_leads_to_no_chunk_outside_the_data)
{
    for_seeds(1000, with_a_damaged_receipt);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_chunk_arrives_once_whatever_happens),
        cmocka_unit_test(without_loss_each_chunk_is_sent_once),
        cmocka_unit_test(one_repair_serves_all_who_lack_it),
        cmocka_unit_test(a_deaf_receiver_costs_the_others_little),
        cmocka_unit_test(a_chunk_of_another_broadcast_is_refused),
        cmocka_unit_test(a_damaged_receipt_leads_to_no_chunk_outside_the_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
