/* Rank 1 turns faulty and spoils what it shares with rank 0, which must lose that peer alone. */
#include <sys/socket.h>

#include "support/case.h"

/* The argument is a byte to repeat, or above 255 a seed. */
static void spoil(char *memory, size_t size)
{
    long junk = number_argument(0);
    if (junk <= 255)
        memset(memory, (int)junk, size);
    else
        payload_fill(memory, size, (uint64_t)junk);
}

static void spoil_sockets(void)
{
    static char junk[32768];
    int spoilt = 0;
    spoil(junk, sizeof junk);
    for (int fd = STDERR_FILENO + 1; fd < DESCRIPTORS; fd++)
        if (is_connected_socket(fd))
            spoilt += send(fd, junk, sizeof junk, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
    EQUAL(spoilt, 1);
}

static void spoil_segments(void)
{
    CHECK(each_segment(spoil) > 0);
}

static void survive(void (*misbehave)(void))
{
    if (me != 0) {
        talk_with(0);
        if (me == 2) {
            talk_with(0);
            return;
        }
        await_mark("ready");
        misbehave();
        mark("spoilt");
        await_mark("survived");
        die();
    }
    talk_with(1);
    talk_with(2);
    expect_path(1);
    mark("ready");
    await_mark("spoilt");

    char *buffer = buffer_new(LARGE);
    EQUAL(wu_recv(job, 1, WU_ANY_TAG, buffer, LARGE, NULL), -ECONNRESET);
    printf("%s\n", wu_error());
    CONTAINS(wu_error(), "rank 1");
    SAME_TEXT(wu_peer_info(job, 1, "state"), "failed");
    buffer_free(buffer, LARGE);
    talk_with(2);
    mark("survived");
}

CASE(survive_junk_on_a_socket, .ranks = 3, .start = JOINED, .parts = true)
{
    survive(spoil_sockets);
}

CASE(survive_junk_in_a_segment, .ranks = 3, .start = JOINED, .parts = true)
{
    survive(spoil_segments);
}

static uint64_t dice;

/* Only where there is data already: most of a segment is never looked at. */
static void flip_bits(char *memory, size_t size)
{
    for (int i = 0; i < 200; i++) {
        volatile char *byte = memory + next_random(&dice) % size;
        if (*byte)
            *byte = (char)(*byte ^ 1 << next_random(&dice) % 8);
    }
}

/* Junk that is nearly right gets past the first check. It may also pass for a message or for none,
 * so all that rank 0 can be asked is to keep within its buffers, and to serve rank 2. */
CASE(survive_flipped_bits_in_a_segment, .ranks = 3, .start = JOINED, .parts = true)
{
    enum { SIZE = 100000 };
    char *buffer = buffer_new(SIZE);
    wu_request *request;
    dice = (uint64_t)number_argument(0);
    if (me == 1) {
        talk_with(0);
        await_mark("ready");
        for (int i = 0; i < 50; i++) {
            OK(wu_isend(job, 0, i, buffer, next_random(&dice) % (i % 10 ? 300 : SIZE), &request));
            OK(wu_poll(job, NULL, 0, 0));
        }
        for (int i = 0; i < 200; i++)
            CHECK(each_segment(flip_bits) > 0);
        die();
    }
    if (me == 0) {
        talk_with(1);
        mark("ready");
        await_mark("dead");
        for (int i = 0; wu_recv(job, 1, WU_ANY_TAG, buffer, SIZE / 2, NULL) != -ECONNRESET; i++)
            AT_MOST(i, 100000);
    }
    talk_with(2 - me);
    buffer_free(buffer, SIZE);
}
