/* Two ends of a stream, under random writes, reads, resets, silences and dials. */
#include "net/handshake.h"
#include "transport/stream.h"

#include "unit.h"

enum { TOTAL = 30000, PIECE_MAX = 700, LENDERS = 3, CONNECTIONS_MAX = 96, STEPS = 1500 };

/* One direction of a connection. A count is an item of its own, as it is a frame of its own. */
struct pipe {
    struct item {
        uint64_t count;
        size_t size; /* 0 for a count */
        uint8_t bytes[PIECE_MAX];
    } items[4];
    size_t first, used;
};

struct connection {
    struct pipe to[2];
    uint32_t number;
    bool awaits[2]; /* that end has yet to finish its handshake */
    bool is_reset, is_silent;
};

static struct end {
    struct stream stream;
    struct connection *connection;
    uint8_t lent[LENDERS][TOTAL];
} ends[2];

static struct connection connections[CONNECTIONS_MAX];
static size_t connection_count;

static uint8_t byte_at(int sender, uint64_t position)
{
    return (uint8_t)((position * 2654435761U >> 11) + (unsigned)sender);
}

static struct item *next_item(int sender)
{
    struct pipe *pipe = &ends[sender].connection->to[!sender];

    if (pipe->used == COUNT_OF(pipe->items))
        return NULL;
    return &pipe->items[(pipe->first + pipe->used++) % COUNT_OF(pipe->items)];
}

static void resend(struct stream *stream, struct item *item)
{
    struct iovec pieces[3];
    size_t count = stream_list_resend(stream, pieces, 1 + below(COUNT_OF(pieces)));
    size_t most = 1 + below(PIECE_MAX);

    EXPECT(count > 0);
    item->size = 0;
    for (size_t i = 0; i < count; i++) {
        size_t part = min_size(pieces[i].iov_len, most - item->size);
        memcpy(item->bytes + item->size, pieces[i].iov_base, part);
        item->size += part;
    }
    stream->position += item->size;
}

static void send_new(int self, struct item *item)
{
    struct stream *stream = &ends[self].stream;
    uint8_t *lender = below(2) ? ends[self].lent[below(LENDERS)] : NULL;

    item->size = min_size(1 + below(PIECE_MAX), TOTAL - stream->end);
    for (size_t i = 0; i < item->size; i++)
        item->bytes[i] = byte_at(self, stream->end + i);
    const void *kept = lender ? memcpy(lender + stream->end, item->bytes, item->size) : item->bytes;
    EXPECT(stream_keep(stream, kept, item->size, lender));
}

static void write_some(int self, bool is_idle)
{
    struct stream *stream = &ends[self].stream;
    bool has_bytes = stream->state == STREAM_FLOWING && stream->position < TOTAL;
    bool reports =
        stream_owes_count(stream, has_bytes) || (is_idle && stream->received != stream->reported);
    struct item *item = ends[self].connection && (reports || has_bytes) ? next_item(self) : NULL;

    if (item && reports)
        *item = (struct item){.count = stream_report(stream)};
    else if (item && stream_is_resending(stream))
        resend(stream, item);
    else if (item)
        send_new(self, item);
}

static void close_own(int self)
{
    if (ends[self].connection)
        ends[self].connection->is_reset = true;
    ends[self].connection = NULL;
    stream_interrupt(&ends[self].stream);
}

/* What has arrived before a reset may still be read, or may be lost. */
static void read_some(int self)
{
    struct stream *stream = &ends[self].stream;
    struct connection *connection = ends[self].connection;

    if (!connection || connection->is_silent)
        return;
    struct pipe *pipe = &connection->to[self];
    if (connection->is_reset && (!pipe->used || below(2)))
        close_own(self);
    if (!ends[self].connection || !pipe->used)
        return;
    const struct item *item = &pipe->items[pipe->first];
    pipe->first = (pipe->first + 1) % COUNT_OF(pipe->items);
    pipe->used--;
    EXPECT(item->size ? stream->state == STREAM_FLOWING : stream_acknowledge(stream, item->count));
    for (size_t i = 0; i < item->size; i++)
        EXPECT(item->bytes[i] == byte_at(!self, stream->received++));
}

static void finish_handshake(int self, struct connection *connection)
{
    if (!connection->awaits[self] || connection->is_silent)
        return;
    connection->awaits[self] = false;
    if (!stream_prefers(&ends[self].stream, connection->number)) {
        connection->is_reset = true;
        return;
    }
    close_own(self);
    ends[self].connection = connection;
    stream_adopt(&ends[self].stream, connection->number);
}

static void dial(int self)
{
    EXPECT(connection_count < CONNECTIONS_MAX);
    struct connection *connection = &connections[connection_count++];
    *connection = (struct connection){.number = stream_next_number(&ends[self].stream, self == 0),
                                      .awaits = {true, true}};
    finish_handshake(self, connection);
    EXPECT(ends[self].connection == connection);
}

/* Its owner then spoils the memory. */
static void reclaim(int self)
{
    uint8_t *lender = ends[self].lent[below(LENDERS)];

    EXPECT(stream_reclaim(&ends[self].stream, lender));
    memset(lender, 0, TOTAL);
}

static void take_random_step(void)
{
    int self = (int)below(2);
    size_t choice = below(200);
    struct connection *any =
        &connections[connection_count - 1 - below(min_size(connection_count, 3))];

    if (choice < 80)
        write_some(self, choice == 0);
    else if (choice < 160)
        read_some(self);
    else if (choice < 188)
        finish_handshake(self, any);
    else if (choice < 191)
        reclaim(self);
    else if (choice < 193)
        stream_trim(&ends[self].stream);
    else if (choice < 196)
        *(choice == 193 ? &any->is_silent : &any->is_reset) = true;
    else if (connection_count < CONNECTIONS_MAX / 2)
        dial(self);
}

static bool has_settled(const struct stream *stream)
{
    return stream->acknowledged == TOTAL && stream->received == TOTAL;
}

static void run_schedule(void)
{
    uint32_t first_number = below(2) ? 0 : PURPOSE_NUMBER_MAX - 5;

    connections[0] = (struct connection){0};
    connection_count = 1;
    for (int self = 0; self < 2; self++) {
        stream_init(&ends[self].stream);
        ends[self].stream.number = first_number;
        ends[self].connection = connections;
    }
    for (size_t steps = below(STEPS); steps; steps--)
        take_random_step();
    /* Only one end can dial from now on, as behind a firewall. */
    for (int dialler = (int)below(2), turn = 0;
         !has_settled(&ends[0].stream) || !has_settled(&ends[1].stream); turn++) {
        int self = turn % 2;
        EXPECT(turn < 10 * TOTAL / PIECE_MAX + STEPS);
        if (!ends[dialler].connection || ends[dialler].connection->is_silent)
            for (int tries = 0; tries == 0 || ends[dialler].connection->is_reset; tries++) {
                dial(dialler);
                finish_handshake(!dialler, ends[dialler].connection);
            }
        for (size_t i = 0; i < connection_count; i++)
            finish_handshake(self, &connections[i]);
        read_some(self);
        write_some(self, true);
    }
    for (int self = 0; self < 2; self++) {
        stream_trim(&ends[self].stream);
        stream_trim(&ends[self].stream);
        EXPECT(!ends[self].stream.copies.bytes && list_empty(&ends[self].stream.loans));
    }
}

TEST(every_byte_arrives_once_and_in_order)
{
    for_seeds(300, run_schedule);
}

TEST(an_impossible_count_is_refused)
{
    struct stream stream;

    stream_init(&stream);
    assert_true(stream_keep(&stream, "0123456789", 10, NULL));
    assert_false(stream_acknowledge(&stream, 11));
    assert_true(stream_acknowledge(&stream, 4));
    assert_false(stream_acknowledge(&stream, 3));
    stream_adopt(&stream, 2);
    assert_false(stream_acknowledge(&stream, 11));
    assert_true(stream_acknowledge(&stream, 6));
    assert_false(stream_acknowledge(&stream, 7)); /* which it has not been sent again yet */
    stream_free(&stream);
}

TEST(a_loan_is_not_copied_and_a_void_one_is_not_resent)
{
    static const char lent[] = "lent";
    struct iovec pieces[3];
    struct stream stream;

    stream_init(&stream);
    assert_true(stream_keep(&stream, "ab", 2, NULL) && stream_keep(&stream, lent, 4, lent) &&
                stream_keep(&stream, "cd", 2, NULL));
    assert_int_equal(stream.copies.size, 4);
    stream_adopt(&stream, 2);
    assert_true(stream_acknowledge(&stream, 1));
    assert_int_equal(stream_list_resend(&stream, pieces, 3), 3);
    assert_ptr_equal(pieces[1].iov_base, lent);
    stream_void_loans(&stream);
    assert_int_equal(stream_list_resend(&stream, pieces, 3), 1);
    stream_free(&stream);
}

TEST(the_ring_of_a_busy_stream_shrinks_after_a_burst)
{
    static const uint8_t burst[100 * KIB];
    struct stream stream;

    stream_init(&stream);
    assert_true(stream_keep(&stream, burst, sizeof burst, NULL));
    assert_true(stream_acknowledge(&stream, sizeof burst - 1));
    stream_trim(&stream);
    assert_true(stream.copies.capacity >= sizeof burst);
    assert_true(stream_keep(&stream, burst, 100, NULL));
    stream_trim(&stream);
    assert_true(stream.copies.capacity <= KIB && stream.copies.size == 101);
    stream_free(&stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_arrives_once_and_in_order),
        cmocka_unit_test(the_ring_of_a_busy_stream_shrinks_after_a_burst),
        cmocka_unit_test(an_impossible_count_is_refused),
        cmocka_unit_test(a_loan_is_not_copied_and_a_void_one_is_not_resent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
