/* Batches in a segment, with sender and reader taking random turns. */
#include "transport/shm/batch.h"
#include "transport/transport.h"
#include "unit.h"

enum { LARGEST = STREAMING_MIN * 5 / 4 };

static struct slot slots[RING_SLOTS], unused_slots[RING_SLOTS];
static struct shm_side sides[2];
static uint8_t bulk[SHM_BULK_BYTES];
static struct worker worker;
static struct shm sender, reader;
static uint64_t sent, received;
static size_t largest, larger_every;

static size_t length_of(uint64_t number)
{
    return number * 7 % ((number % larger_every ? TINY_MAX : largest) + 1);
}

static int on_whole(void *owner, const struct frame *frame, const void *payload)
{
    (void)owner;
    EXPECT(frame->type == FRAME_EAGER && frame->tag == received);
    EXPECT(frame->length == length_of(received));
    for (size_t i = 0; i < frame->length; i++)
        EXPECT(((const uint8_t *)payload)[i] == (uint8_t)(received + i));
    received++;
    return below(8) ? 0 : PATH_ENOUGH;
}

static int on_packed(void *owner, struct reader *packed)
{
    (void)owner;
    (void)packed;
    return 0;
}

/* Starts as if `count` slots had passed. */
static void reset(uint64_t count)
{
    static const struct path_events events = {.whole = on_whole, .packed = on_packed};

    for (uint64_t i = count; i < count + RING_SLOTS; i++)
        slots[i % RING_SLOTS].stamp = ring_stamp(i) - 1;
    sides[0] = (struct shm_side){0};
    sides[1] = (struct shm_side){.taken = (uint32_t)count};
    sender = (struct shm){.mine = &sides[0], .theirs = &sides[1], .bulk = bulk};
    reader = (struct shm){.mine = &sides[1], .theirs = &sides[0], .bulk = bulk};
    sender.in.slots = unused_slots;
    sender.out = (struct ring_writer){
        .slots = slots, .bulk = bulk, .taken = &sides[1].taken, .written = count, .freed = count};
    static uint32_t starts[RING_SLOTS];
    sender.out.starts = memset(starts, 0, sizeof starts);
    reader.in =
        (struct ring_reader){.slots = slots, .bulk = bulk, .taken = &sides[1].taken, .read = count};
    EXPECT(worker_open(&worker, 0) == 0);
    path_init(&sender.path, &shm_transport, &worker);
    path_init(&reader.path, &shm_transport, &worker);
    list_init(&sender.data);
    list_init(&reader.data);
    reader.path.events = &events;
    sent = received = 0;
    largest = TINY_MAX;
    larger_every = 1;
}

static void finish(void)
{
    path_finish(&sender.path);
    path_finish(&reader.path);
    worker_close(&worker);
}

/* As many as the ring takes. */
static void send_some(size_t count)
{
    uint8_t payload[LARGEST];

    for (; count; count--, sent++) {
        for (size_t i = 0; i < length_of(sent); i++)
            payload[i] = (uint8_t)(sent + i);
        if (!shm_inject(&sender.path, envelope_of(0, 0, length_of(sent), (int64_t)sent), payload))
            break;
    }
    EXPECT(!sender.path.failure.code);
}

static void drain(void)
{
    while (!reader.path.failure.code && shm_poll(&reader.path.source))
        continue;
}

static void take_turns(void)
{
    reset(below(2) ? 0 : UINT32_MAX - below(300));
    largest = below(3) ? below(LARGEST) : TINY_MAX;
    larger_every = below(2) ? 1 : 61;
    for (int turn = 0; turn < 300; turn++) {
        size_t action = below(8);
        if (action < 3) {
            send_some(below(below(20) ? 40 : 8000));
        } else if (action == 3) {
            worker_flush(&worker);
        } else if (action < 6) {
            shm_poll(&reader.path.source);
        } else if (action == 6) {
            EXPECT(!shm_arm(&reader.path.source) || received == sent);
            shm_disarm(&reader.path.source);
        } else {
            drain();
            EXPECT(received == sent);
        }
        EXPECT(!reader.path.failure.code);
    }
    finish();
}

TEST(each_message_comes_once_in_order_and_needs_no_flush)
{
    for_seeds(100, take_turns);
}

static uint64_t slots_for(size_t messages)
{
    reset(0);
    send_some(messages);
    worker_flush(&worker);
    drain();
    EXPECT(received == messages);
    finish();
    return sender.out.written;
}

TEST(a_burst_shares_slots)
{
    assert_int_equal(slots_for(BATCH_AFTER), BATCH_AFTER);
    assert_int_equal(slots_for(BATCH_AFTER + 10), BATCH_AFTER + 1);
}

/* Leaves a batch open, with one message of it not yet taken. Returns that message. */
static uint8_t *open_and_half_take(void)
{
    reset(0);
    send_some(BATCH_AFTER + 2);
    drain();
    uint8_t *last = sender.batch.end - sender.batch.room;
    send_some(1);
    return last;
}

static void expect_junk(void)
{
    drain();
    assert_int_equal(reader.path.failure.code, -EPROTO);
    assert_int_equal(received, BATCH_AFTER + 2);
    finish();
}

TEST(junk_in_a_batch_breaks_the_path)
{
    envelope_store(open_and_half_take(), envelope_of(0, 0, TINY_MAX + 1, 0));
    expect_junk();

    *open_and_half_take() = FRAME_DATA;
    expect_junk();

    open_and_half_take();
    sides[0].open_batch -= 1;
    expect_junk();

    open_and_half_take();
    sides[0].open_batch |= UINT32_MAX;
    expect_junk();

    open_and_half_take();
    sender.batch.open = bulk_pack(0, 8); /* less than has been taken */
    batch_close(&sender);
    expect_junk();

    open_and_half_take();
    sender.batch.end = NULL; /* so a message takes the slot that was the batch's */
    sender.batch.room = 0;
    sender.batch.streak = 0;
    send_some(1);
    expect_junk();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_message_comes_once_in_order_and_needs_no_flush),
        cmocka_unit_test(a_burst_shares_slots), cmocka_unit_test(junk_in_a_batch_breaks_the_path)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
