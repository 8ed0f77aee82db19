/* An encrypted connection over loopback: what it counts, what it holds, and what it refuses. */
#include "../support/heap.h"
#include "net/connection.h"
#include "net/socket.h"
#include "net/tls.h"
#include "unit.h"

#include <poll.h>
#include <unistd.h>

enum { STREAM_SIZE = 400 * KIB, PIECES = 4 };

static const uint8_t key[SECRET_SIZE] = {1}, other_key[SECRET_SIZE] = {2};
static struct connection sender, receiver;
static uint8_t stream[STREAM_SIZE], arrived[STREAM_SIZE];

static void await(int fd, short events)
{
    EXPECT(poll(&(struct pollfd){.fd = fd, .events = events}, 1, 60000) == 1);
}

static void connect_sockets(bool by_tcp)
{
    struct address address;
    int ends[2];

    if (by_tcp) {
        address_from_text("127.0.0.1", 0, &address);
        int listener = socket_listen(&address);
        EXPECT(socket_local_address(listener, &address));
        ends[0] = socket_connect(&address, NULL);
        await(listener, POLLIN);
        ends[1] = socket_accept(listener);
        connection_close(&(struct connection){.fd = listener});
        await(ends[0], POLLOUT);
        socket_tune(ends[0], 60000000000);
    } else {
        EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    }
    sender.fd = ends[0];
    receiver.fd = ends[1];
}

/* Leaves the receiver to read the last message of the handshake. */
static int begin_handshake(bool by_tcp, const uint8_t *receivers_key)
{
    EXPECT(tls_load() == 0);
    connect_sockets(by_tcp);
    sender.tls = tls_open(sender.fd, true, key);
    receiver.tls = tls_open(receiver.fd, false, receivers_key);
    EXPECT(tls_handshake(sender.tls) == -EAGAIN);
    await(receiver.fd, POLLIN);
    int rc = tls_handshake(receiver.tls);
    if (rc != -EAGAIN)
        return rc;
    await(sender.fd, POLLIN);
    return tls_handshake(sender.tls);
}

static void open_both(bool by_tcp)
{
    EXPECT(begin_handshake(by_tcp, key) == 0);
    await(receiver.fd, POLLIN);
    EXPECT(tls_handshake(receiver.tls) == 0);
}

static void close_both(void)
{
    connection_close(&sender);
    connection_close(&receiver);
}

static ssize_t write_bytes(const void *bytes, size_t size)
{
    return connection_write(&sender, &(struct iovec){(void *)bytes, size}, 1, -1);
}

static ssize_t read_bytes(void *bytes, size_t size)
{
    return connection_read(&receiver, &(struct iovec){bytes, size}, 1, NULL);
}

/* Pieces of every magnitude, some of them empty, which together are not. */
static void cut(uint8_t *bytes, size_t left, struct iovec pieces[PIECES])
{
    for (int i = 0; i < PIECES; i++) {
        size_t size = min_size(left, below((size_t)1 << below(18)) + (i == PIECES - 1));
        pieces[i] = (struct iovec){bytes, size};
        bytes += size;
        left -= size;
    }
}

/* Reads as a caller of the poller does: once if the socket is readable, and on while told to. */
static size_t read_what_is_announced(size_t received)
{
    struct iovec pieces[PIECES];

    while (received < STREAM_SIZE &&
           (connection_has_input(&receiver) ||
            poll(&(struct pollfd){.fd = receiver.fd, .events = POLLIN}, 1, 0) == 1)) {
        if (below(4) == 0)
            connection_set_polled(&receiver, below(2));
        cut(arrived + received, STREAM_SIZE - received, pieces);
        ssize_t got = connection_read(&receiver, pieces, PIECES, NULL);
        EXPECT(got > 0 || got == -EAGAIN);
        received += got > 0 ? (size_t)got : 0;
    }
    return received;
}

static void send_a_stream(void)
{
    struct iovec pieces[PIECES];
    size_t sent = 0, received = 0;
    int room = 1 << (11 + below(8));

    open_both(false);
    setsockopt(sender.fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    memset(arrived, 0, sizeof arrived);
    while (sent < STREAM_SIZE) {
        if (below(8) == 0)
            tls_renew_key_after(sender.tls, (uint32_t)below(3));
        connection_set_polled(&sender, below(2));
        cut(stream + sent, STREAM_SIZE - sent, pieces);
        size_t offered = 0, committed = connection_committed(&sender);
        for (int i = 0; i < PIECES; i++)
            offered += pieces[i].iov_len;
        if (offered < committed) {
            pieces[PIECES - 1].iov_len += committed - offered;
            offered = committed;
        }
        ssize_t written = connection_write(&sender, pieces, PIECES, -1);
        EXPECT(written > 0 ? (size_t)written <= offered : written == -EAGAIN);
        sent += written > 0 ? (size_t)written : 0;
        EXPECT(sent + connection_committed(&sender) <= STREAM_SIZE);
        if (sent == STREAM_SIZE || below(3) == 0)
            EXPECT((received = read_what_is_announced(received)) == sent);
    }
    EXPECT(connection_committed(&sender) == 0 && memcmp(stream, arrived, STREAM_SIZE) == 0);
    close_both();
}

TEST(exactly_what_was_counted_arrives_through_full_sockets_and_key_updates)
{
    for (size_t i = 0; i < STREAM_SIZE; i++)
        stream[i] = (uint8_t)below(256);
    for_seeds(60, send_a_stream);
}

TEST(a_write_never_counts_more_than_it_was_offered)
{
    size_t sent = 0, received = 0;
    ssize_t rc;

    open_both(false);
    while ((rc = write_bytes(stream + sent, STREAM_SIZE - sent)) > 0)
        sent += (size_t)rc;
    EXPECT(connection_committed(&sender) > 0);
    while (connection_committed(&sender)) {
        received = read_what_is_announced(received);
        rc = write_bytes(stream + sent, 1000);
        EXPECT(rc > 0 && rc <= 1000);
        sent += (size_t)rc;
    }
    EXPECT(read_what_is_announced(received) == sent && memcmp(stream, arrived, sent) == 0);
    close_both();
}

TEST(the_handshake_leaves_what_follows_it_in_the_socket)
{
    EXPECT(begin_handshake(false, key) == 0 && write_bytes("first", 5) == 5);
    EXPECT(tls_handshake(receiver.tls) == 0);
    await(receiver.fd, POLLIN);
    EXPECT(read_bytes(arrived, 100) == 5);
    EXPECT(read_bytes(arrived, 100) == -EAGAIN);
    close_both();
}

TEST(another_key_fails_the_handshake)
{
    assert_int_equal(begin_handshake(false, other_key), -EBADMSG);
    close_both();
}

TEST(a_hang_up_in_the_handshake_raises_no_signal)
{
    EXPECT(tls_load() == 0);
    connect_sockets(false);
    connection_close(&receiver);
    sender.tls = tls_open(sender.fd, true, key);
    int rc = tls_handshake(sender.tls);
    EXPECT(rc < 0 && rc != -EAGAIN);
    close_both();
}

/* Three records of one size are taken off the socket, and put back changed. */
static void tamper(void)
{
    enum { PLAIN = 10 };
    uint8_t wire[200];

    open_both(false);
    for (size_t i = 0; i < 3; i++)
        EXPECT(write_bytes(stream + i * PLAIN, PLAIN) == PLAIN);
    size_t size = (size_t)read(receiver.fd, wire, sizeof wire), record = size / 3;
    size_t at = record + below(record), got = 0, how = below(4);
    if (how == 0)
        wire[at] ^= (uint8_t)(1 << below(8));
    else if (how == 1) /* replayed */
        memcpy(wire + record, wire, record);
    else if (how == 2) /* left out */
        memcpy(wire + record, wire + 2 * record, record);
    else
        memmove(wire + at + 1, wire + at, size++ - at), wire[at] ^= 0xff;
    EXPECT(write(sender.fd, wire, size) == (ssize_t)size);
    connection_close(&sender);
    ssize_t rc;
    while ((rc = read_bytes(arrived + got, 100)) > 0 || rc == -EAGAIN)
        got += rc > 0 ? (size_t)rc : 0;
    EXPECT(got == PLAIN && memcmp(arrived, stream, PLAIN) == 0);
    /* A length that has grown makes it wait for bytes that never come. */
    EXPECT(rc == -EBADMSG || (rc == 0 && (at == record + 3 || at == record + 4)));
    EXPECT(read_bytes(arrived, 100) == rc && !connection_has_input(&receiver));
    close_both();
}

TEST(nothing_is_delivered_from_a_changed_record_on)
{
    for_seeds(150, tamper);
}

TEST(the_end_of_the_stream_differs_from_a_reset)
{
    for (int resets = 0; resets < 2; resets++) {
        open_both(true);
        setsockopt(sender.fd, SOL_SOCKET, SO_LINGER, &(struct linger){resets, 0},
                   sizeof(struct linger));
        connection_close(&sender);
        await(receiver.fd, POLLIN);
        assert_int_equal(read_bytes(arrived, 1), resets ? -ECONNRESET : 0);
        close_both();
    }
}

/* The receiver's window closes in the middle of a record. Then the sender vanishes. */
static void lose_the_unacknowledged(void)
{
    size_t written = 0, received = 0, size = 1 + below(40000);
    ssize_t rc;

    open_both(true);
    setsockopt(sender.fd, SOL_SOCKET, SO_SNDBUF, &(int){20000}, sizeof(int));
    while ((rc = write_bytes(stream, size + 2000)) > 0)
        written += (size_t)rc;
    size_t at_risk = connection_unacknowledged(&sender);
    setsockopt(sender.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    connection_close(&sender);
    while ((rc = read_bytes(arrived, sizeof arrived)) > 0 || rc == -EAGAIN)
        received += rc > 0 ? (size_t)rc : 0;
    EXPECT(received <= written && received + at_risk >= written);
    close_both();
}

TEST(no_more_is_lost_than_was_called_unacknowledged)
{
    for_seeds(30, lose_the_unacknowledged);
}

TEST(an_idle_connection_holds_no_buffer)
{
    enum { PAIRS = 20 };
    struct connection kept[2 * PAIRS];
    long before = heap_in_use();

    for (int i = 0; i < PAIRS; i++) {
        open_both(false);
        EXPECT(write_bytes(stream, 50000) == 50000 && read_bytes(arrived, 60000) == 50000);
        EXPECT(read_bytes(arrived, 1) == -EAGAIN);
        kept[i] = sender;
        kept[PAIRS + i] = receiver;
    }
    long each = (heap_in_use() - before) / (2L * PAIRS);
    print_message("%ld bytes each\n", each);
    assert_true(each < 24L * KIB); /* OpenSSL 3.6 takes 21, and each of its buffers over 16 */
    for (int i = 0; i < 2 * PAIRS; i++)
        connection_close(&kept[i]);
}

/* Polling stops at each place in a record, and the rest of that comes afterwards. */
TEST(the_buffers_of_a_polled_connection_go_once_it_is_idle)
{
    enum { PLAIN = 10, RECORD = 32 };
    uint8_t wire[RECORD];

    open_both(false);
    long before = heap_in_use();
    for (ssize_t first = 1; first <= RECORD; first++) {
        connection_set_polled(&receiver, true);
        EXPECT(connection_write(&receiver, &(struct iovec){stream, 1}, 1, -1) == 1);
        EXPECT(write_bytes(stream, PLAIN) == PLAIN && read(receiver.fd, wire, RECORD) == RECORD);
        EXPECT(write(sender.fd, wire, (size_t)first) == first);
        size_t got = first == RECORD;
        EXPECT(read_bytes(arrived, 1) == (got ? 1 : -EAGAIN));
        connection_set_polled(&receiver, false);
        EXPECT(write(sender.fd, wire + first, RECORD - (size_t)first) == RECORD - first);
        EXPECT(read_bytes(arrived + got, 100) == (ssize_t)(PLAIN - got));
        EXPECT(memcmp(arrived, stream, PLAIN) == 0 && heap_in_use() - before < 8L * KIB);
    }
    connection_set_polled(&receiver, true);
    EXPECT(write_bytes(stream, PLAIN) == PLAIN && read_bytes(arrived, 100) == PLAIN);
    connection_set_polled(&receiver, false);
    EXPECT(heap_in_use() - before < 8L * KIB);
    close_both();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exactly_what_was_counted_arrives_through_full_sockets_and_key_updates),
        cmocka_unit_test(a_write_never_counts_more_than_it_was_offered),
        cmocka_unit_test(the_handshake_leaves_what_follows_it_in_the_socket),
        cmocka_unit_test(another_key_fails_the_handshake),
        cmocka_unit_test(a_hang_up_in_the_handshake_raises_no_signal),
        cmocka_unit_test(nothing_is_delivered_from_a_changed_record_on),
        cmocka_unit_test(the_end_of_the_stream_differs_from_a_reset),
        cmocka_unit_test(no_more_is_lost_than_was_called_unacknowledged),
        cmocka_unit_test(an_idle_connection_holds_no_buffer),
        cmocka_unit_test(the_buffers_of_a_polled_connection_go_once_it_is_idle),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
