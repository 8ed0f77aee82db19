/* A ring's slots and bulk space, with writer and reader taking random turns. */
#include "transport/shm/ring.h"
#include "unit.h"

static struct slot slots[RING_SLOTS];
static uint8_t bulk[SHM_BULK_BYTES];
static _Atomic uint32_t taken;
static uint32_t heads[RING_SLOTS];
static struct ring_writer writer;
static struct ring_reader reader;

/* Starts as if `count` slots had passed. */
static void reset(uint64_t count)
{
    for (int i = 0; i < RING_SLOTS; i++)
        slots[i].stamp = ring_stamp(count) - 1;
    taken = (uint32_t)count;
    writer = (struct ring_writer){
        .slots = slots, .bulk = bulk, .taken = &taken, .written = count, .freed = count};
    writer.starts = memset(heads, 0, sizeof heads);
    reader = (struct ring_reader){.slots = slots, .bulk = bulk, .taken = &taken, .read = count};
}

static bool write_one(size_t size)
{
    struct slot *slot = ring_claim(&writer);
    uint8_t *room = slot && size ? ring_claim_bulk(&writer, size) : bulk;

    if (!slot || !room) {
        EXPECT(!ring_bulk_is_cold(&writer)); /* or idling would hide new room from shm_arm */
        return false;
    }
    EXPECT(room + size <= bulk + sizeof bulk);
    memset(room, (int)(writer.written % 251), size);
    ring_publish(&writer, slot, size ? bulk_pack((size_t)(room - bulk), size) : 0);
    if (size)
        ring_expect_bulk(&writer, below(8) ? size : below(SHM_BULK_BYTES), below(2));
    return true;
}

static void idle(size_t polls)
{
    for (; polls && ring_bulk_is_cold(&writer); polls--)
        ring_warm_bulk(&writer);
}

static void read_one(void)
{
    struct slot *slot;

    EXPECT(ring_peek(&reader, &slot) == (reader.read < writer.written ? RING_READY : RING_EMPTY));
    if (reader.read == writer.written)
        return;
    const uint8_t *bytes = bulk + bulk_offset(slot->bulk);
    size_t size = bulk_size(slot->bulk);
    EXPECT(!size || (*bytes == reader.read % 251 && memcmp(bytes, bytes + 1, size - 1) == 0));
    ring_consume(&reader, 0);
}

/* Spoils what the writer says that it no longer needs. */
static void shrink(void)
{
    size_t kept = ring_shrink(&writer);

    memset(bulk + kept, 0xff, sizeof bulk - kept);
}

static void schedule(void)
{
    static const uint64_t starts[] = {0, (UINT64_C(1) << 32) - RING_SLOTS,
                                      (UINT64_C(1) << 40) - 2 * RING_SLOTS};
    size_t largest = below(2) ? SHM_CHUNK : 1 + below(SHM_CHUNK);

    reset(starts[below(COUNT_OF(starts))]);
    writer.first = reader.first = (unsigned)below(RING_SLOTS);
    for (int turn = 0; turn < 60; turn++) {
        size_t longest_run = below(3) ? 2 * RING_SLOTS : 8;
        for (size_t n = below(longest_run); n; n--) {
            size_t small = below(2) * below(SHM_WARMED_MAX + 1);
            EXPECT(write_one(below(4) ? largest - below(largest) / 8 : small) ||
                   reader.read < writer.written);
            ring_warm_small(&writer);
            idle(below(2));
        }
        for (size_t n = below(longest_run); n; n--) {
            read_one();
            idle(below(2));
        }
        if (!below(4))
            shrink();
        ring_warm_small(&writer);
    }
    EXPECT(!writer.corrupt);
}

TEST(nothing_is_overwritten_and_an_empty_ring_has_room)
{
    for_seeds(100, schedule);
}

TEST(a_reader_that_keeps_up_leaves_most_pages_untouched)
{
    reset(0);
    for (int i = 0; i < 10000; i++) {
        assert_true(write_one(1 + below(SHM_CHUNK)));
        assert_true(writer.head <= SHM_BULK_BYTES / 4);
        read_one();
        idle(below(16));
    }
}

/* However far it has got, the writer then has room for all that credit allows. */
static void trail_and_stop(void)
{
    size_t size = CREDIT_WINDOW / (RING_SLOTS / 2) + below(SHM_CHUNK / 2), behind = 1 + below(3);

    reset(0);
    for (size_t n = behind + below(300); n; n--) {
        EXPECT(write_one(size));
        EXPECT(writer.head <= 16 * (behind + 1) * size);
        if (writer.written > behind)
            read_one();
    }
    for (size_t sent = 0; sent < CREDIT_WINDOW; sent += size)
        EXPECT(write_one(size));
    while (reader.read < writer.written)
        read_one();
}

TEST(pages_follow_a_small_backlog_and_a_large_one_still_fits)
{
    for_seeds(200, trail_and_stop);
}

TEST(a_stream_of_large_frames_uses_the_whole_area_and_one_at_a_time_do_not)
{
    reset(0);
    assert_true(write_one(SHM_CHUNK));
    for (int i = 0; i < 200; i++) { /* the reader is always one payload behind */
        assert_true(write_one(i % 2 ? SHM_CHUNK : 1000));
        read_one();
    }
    assert_true(writer.peak > SHM_BULK_BYTES - SHM_CHUNK);

    reset(0);
    for (int i = 0; i < 100; i++) {
        for (int chunk = 0; chunk < 3; chunk++)
            assert_true(write_one(SHM_CHUNK));
        while (reader.read < writer.written)
            read_one();
        writer.has_paused = true;
    }
    assert_true(writer.peak <= SHM_BULK_BYTES / 4);
}

TEST(an_idle_writer_takes_exactly_the_lines_of_its_next_payload)
{
    enum { SIZE = 10000, UNTOUCHED = 0xff };

    reset(0);
    for (int i = 0; i < 100; i++) { /* several times round */
        assert_true(write_one(SIZE));
        ring_expect_bulk(&writer, SIZE, false);
        idle(100);
        assert_true(ring_bulk_is_cold(&writer)); /* the reader has not caught up */
        read_one();
        memset(bulk, UNTOUCHED, sizeof bulk);
        idle(100);
        assert_false(ring_bulk_is_cold(&writer));
        assert_non_null(ring_claim(&writer));
        uint32_t head = writer.head;
        size_t next = (size_t)(ring_claim_bulk(&writer, SIZE) - bulk);
        writer.head = head;
        for (size_t at = 0; at < sizeof bulk; at += CACHE_LINE)
            assert_int_equal(bulk[at] != UNTOUCHED, at >= next && at < next + SIZE);
    }
}

TEST(junk_from_either_end_is_noticed)
{
    struct slot *slot;

    reset(0);
    slots[0].stamp = 77;
    assert_int_equal(ring_peek(&reader, &slot), RING_CORRUPT);
    assert_true(write_one(0));
    taken = 2;
    assert_false(ring_refresh(&writer));
    assert_true(writer.corrupt);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_overwritten_and_an_empty_ring_has_room),
        cmocka_unit_test(a_reader_that_keeps_up_leaves_most_pages_untouched),
        cmocka_unit_test(pages_follow_a_small_backlog_and_a_large_one_still_fits),
        cmocka_unit_test(a_stream_of_large_frames_uses_the_whole_area_and_one_at_a_time_do_not),
        cmocka_unit_test(an_idle_writer_takes_exactly_the_lines_of_its_next_payload),
        cmocka_unit_test(junk_from_either_end_is_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
