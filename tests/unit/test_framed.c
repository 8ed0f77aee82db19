/* The framed connection, over a socket and over pipes. */
#include "net/framed.h"
#include "unit.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LAST_TYPE = 3, LARGE = 1 << 20, MAGIC = 0x01010107, NOT_ENDED = -1 };

static struct poller poller;
static struct framed_conn sender, receiver;
static uint8_t pattern[LARGE];
static int received, descriptors, end;

/* Messages are numbered in order, apart from the magic one, and hold a part of the pattern. */
static bool on_message(struct framed_conn *conn, struct framed_message *message)
{
    (void)conn;
    EXPECT(message->number == received++ || message->number == MAGIC);
    EXPECT(memcmp(message->body, pattern, message->size) == 0);
    descriptors += message->fd >= 0;
    return message->type != LAST_TYPE;
}

static void on_ended(struct framed_conn *conn, enum framed_end why)
{
    if (conn == &receiver)
        end = (int)why;
    framed_close(conn);
}

static void connect_ends(bool by_socket, int magic)
{
    static struct framed_protocol protocol = {LAST_TYPE, LARGE, 0, on_message, on_ended};
    int there[2], back[2];

    framed_close(&sender);
    framed_close(&receiver);
    protocol.magic = magic;
    received = descriptors = 0;
    end = NOT_ENDED;
    if (by_socket) {
        EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, there) == 0);
        back[0] = there[1];
        back[1] = there[0];
    } else {
        EXPECT(pipe(there) == 0 && pipe(back) == 0);
    }
    EXPECT(framed_open(&sender, &poller, back[0], there[1], &protocol) == 0);
    EXPECT(framed_open(&receiver, &poller, there[0], back[1], &protocol) == 0);
}

static void run_to_the_end(void)
{
    while (framed_busy(&sender))
        poller_run(&poller, NEVER);
    framed_shutdown(&sender);
    while (end == NOT_ENDED)
        poller_run(&poller, NEVER);
}

static void send_random_sizes(void)
{
    bool by_socket = below(2);
    int count = 12;

    connect_ends(by_socket, 0);
    for (int i = 0; i < count; i++) {
        size_t size = below(3) ? below(3) : below(LARGE + 1);
        if (i % 2)
            framed_send(&sender, 1, i, pattern, size);
        else
            framed_send_borrowed(&sender, 2, i, pattern, size, by_socket ? STDERR_FILENO : -1);
        if (below(2))
            poller_run(&poller, 0);
    }
    run_to_the_end();
    EXPECT(received == count && end == FRAMED_HUNG_UP);
    EXPECT(descriptors == (by_socket ? count / 2 : 0));
}

TEST(messages_arrive_whole_and_in_order_through_a_full_stream)
{
    for_seeds(10, send_random_sizes);
}

static void send_junk_first(void)
{
    uint8_t junk[40];
    size_t size = below(sizeof junk);

    connect_ends(false, MAGIC);
    for (size_t i = 0; i < size; i++)
        junk[i] = (uint8_t)below(3); /* much of it looks like the start of a header */
    EXPECT(write(sender.out, junk, size) == (ssize_t)size);
    framed_send(&sender, 1, MAGIC, pattern, 5);
    framed_send(&sender, 2, 1, NULL, 0);
    framed_drain(&receiver);
    EXPECT(received == 2 && end == NOT_ENDED);
}

TEST(what_comes_before_the_magic_number_is_skipped)
{
    for_seeds(100, send_junk_first);
}

TEST(a_bad_type_or_size_or_a_refused_message_is_garbled)
{
    static const uint8_t headers[][FRAMED_HEADER_SIZE] = {
        {0}, {LAST_TYPE + 1}, {1, 0, 0, 0, 0, 1, 0, LARGE >> 16}, {LAST_TYPE}};

    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        connect_ends(i % 2, 0);
        for (int byte = 0; byte < FRAMED_HEADER_SIZE; byte++) {
            assert_int_equal(end, NOT_ENDED);
            assert_int_equal(write(sender.out, &headers[i][byte], 1), 1);
            poller_run(&poller, 0);
        }
        assert_int_equal(end, FRAMED_GARBLED);
    }
}

TEST(a_failed_send_is_recorded_and_drops_the_queue)
{
    for (int by_socket = 0; by_socket < 2; by_socket++) {
        connect_ends(by_socket, 0);
        framed_close(&receiver);
        framed_send(&sender, 1, 0, pattern, LARGE);
        assert_int_equal(sender.send_error, EPIPE);
        assert_false(framed_busy(&sender));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_arrive_whole_and_in_order_through_a_full_stream),
        cmocka_unit_test(what_comes_before_the_magic_number_is_skipped),
        cmocka_unit_test(a_bad_type_or_size_or_a_refused_message_is_garbled),
        cmocka_unit_test(a_failed_send_is_recorded_and_drops_the_queue),
    };

    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)(i % 251);
    return poller_open(&poller) < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
