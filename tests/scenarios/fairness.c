/* A small message passes a large transfer, and a long burst stays batched. Both are counted, in
 * calls or in packets, and not timed. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "support/case.h"

enum { BULK = 32 << 20, PIECES_MAX = 32, KEY_MAX = 256 };
enum { BULK_TAG, SMALL_TAG, KEY_TAG };

/* ---- Passing ---- */

/* The ranks poll once each, in turn. Returns whether rank 1's `request` has ended. */
static bool take_turns(wu_request **request)
{
    static long turn;

    turn++;
    if (me == 1)
        await_mark(numbered("polled-0", turn));
    OK(wu_poll(job, NULL, 0, 0));
    if (me == 1 && request && wu_wait(request, NULL, 0) == 0)
        mark(numbered("ended", turn));
    mark(numbered(me ? "polled-1" : "polled-0", turn));
    await_mark(numbered("polled-1", turn));
    return access(numbered("ended", turn), F_OK) == 0;
}

static size_t bytes_arrived(const char *buffer)
{
    size_t count = 0;

    for (size_t at = 0; at < BULK; at += 4096)
        count += buffer[at] ? 4096 : 0;
    return count;
}

/* The transfer has been started. `target` is where it goes, on the rank that has that memory. */
static void pass_it(const char *target, wu_request **transfers, size_t count)
{
    wu_request *small = NULL;

    take_turns(NULL);
    take_turns(NULL);
    OK(me == 0 ? wu_isend(job, 1, SMALL_TAG, NULL, 0, &small)
               : wu_irecv(job, 0, SMALL_TAG, NULL, 0, &small));
    while (!take_turns(&small))
        continue;
    if (target)
        AT_MOST(bytes_arrived(target), 0.75 * BULK);
    mark(numbered("counted", me));
    await_mark(numbered("counted", 1 - me));
    OK(finish(&small));
    finish_all(transfers, count);
    OK(wu_barrier(job));
    if (target)
        EQUAL(bytes_arrived(target), BULK);
    unlink(numbered("counted", me));
    OK(wu_barrier(job));
}

static void pass_messages(char *buffer, size_t count)
{
    wu_request *requests[PIECES_MAX];
    size_t size = BULK / count;

    check_context("%zu messages", count);
    memset(buffer, me == 0, BULK);
    for (size_t i = 0; me == 1 && i < count; i++)
        OK(wu_irecv(job, 0, BULK_TAG, buffer + i * size, size, &requests[i]));
    if (me == 1)
        mark(numbered("posted", (long)count));
    await_mark(numbered("posted", (long)count));
    for (size_t i = 0; me == 0 && i < count; i++)
        OK(wu_isend(job, 1, BULK_TAG, buffer + i * size, size, &requests[i]));
    pass_it(me == 1 ? buffer : NULL, requests, count);
}

/* The bytes go from rank 0 to rank 1 either way. */
static void pass_access(char *buffer, bool is_put, bool allocates)
{
    enum { BOTH = WU_REMOTE_READ | WU_REMOTE_WRITE };
    wu_region *region = NULL;
    wu_remote *remote = NULL;
    wu_request *request = NULL;
    char key[KEY_MAX];
    wu_status status;

    check_context("a %s, %s", is_put ? "put" : "get", allocates ? "allocated" : "registered");
    if (me == is_put) {
        OK(allocates ? wu_region_alloc(job, BULK, BOTH, &region)
                     : wu_region_register(job, buffer, BULK, BOTH, &region));
        buffer = wu_region_memory(region);
        OK(wu_send(job, 1 - me, KEY_TAG, key, (size_t)wu_region_key(region, key, sizeof key)));
    } else {
        OK(wu_recv(job, 1 - me, KEY_TAG, key, sizeof key, &status));
        OK(wu_remote_open(job, key, status.size, &remote));
        for (int i = 0; i < 2; i++) /* the memory is mapped by the second */
            OK(outcome(wu_get(remote, 0, key, 1, &request), &request));
    }
    memset(buffer, me == 0, BULK);
    OK(wu_barrier(job));
    mark(numbered("ready", 4 * is_put + 2 * allocates + me));
    await_mark(numbered("ready", 4 * is_put + 2 * allocates + 1 - me));
    if (remote)
        OK(is_put ? wu_put(remote, 0, buffer, BULK, &request)
                  : wu_get(remote, 0, buffer, BULK, &request));
    pass_it(me == 1 ? buffer : NULL, &request, 1);
    wu_remote_close(remote);
    OK(wu_region_close(region));
}

CASE(pass_large_transfers, .ranks = 2)
{
    char *buffer = malloc(BULK);

    CHECK(buffer);
    pass_messages(buffer, 1);
    pass_messages(buffer, PIECES_MAX);
    for (int way = 0; way < 4; way++)
        pass_access(buffer, way & 1, way & 2);
    free(buffer);
}

/* ---- Bursts ---- */

enum { BURST = 20000, BATCH = 100, MESSAGE = 1000 };
enum receiver { KEEPS_UP, COMES_LATE, POSTS_FIRST, RECEIVERS };

static long count_packets(void)
{
    long count = 0;

    for (int fd = 0; fd < DESCRIPTORS; fd++) {
        struct tcp_info info;
        socklen_t size = sizeof info;
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
            count += info.tcpi_data_segs_out + info.tcpi_data_segs_in;
    }
    return count;
}

static char (*messages)[MESSAGE];
static wu_request *requests[BURST];

static void send_batch(int first, int count, enum receiver receiver)
{
    if (receiver == POSTS_FIRST)
        OK(wu_recv(job, 1, SMALL_TAG, NULL, 0, NULL));
    for (int i = first; i < first + count; i++) {
        memcpy(messages[i], &i, sizeof i);
        OK(wu_isend(job, 1, BULK_TAG, messages[i], MESSAGE, &requests[i]));
    }
    if (receiver == COMES_LATE)
        OK(wu_send(job, 1, SMALL_TAG, NULL, 0));
    finish_all(requests + first, (size_t)count);
    OK(wu_recv(job, 1, SMALL_TAG, NULL, 0, NULL));
}

static void receive_batch(int first, int count, enum receiver receiver)
{
    for (int i = first; receiver == POSTS_FIRST && i < first + count; i++)
        OK(wu_irecv(job, 0, BULK_TAG, messages[i], MESSAGE, &requests[i]));
    if (receiver == POSTS_FIRST)
        OK(wu_send(job, 0, SMALL_TAG, NULL, 0));
    if (receiver == COMES_LATE)
        OK(wu_recv(job, 0, SMALL_TAG, NULL, 0, NULL));
    for (int i = first; i < first + count; i++) {
        OK(receiver == POSTS_FIRST ? finish(&requests[i])
                                   : wu_recv(job, 0, BULK_TAG, messages[i], MESSAGE, NULL));
        CHECK(memcmp(messages[i], &i, sizeof i) == 0);
        memset(messages[i], 0xff, sizeof i);
    }
    OK(wu_send(job, 0, SMALL_TAG, NULL, 0));
}

static long packets_for(int batch, enum receiver receiver)
{
    long before = count_packets();

    for (int first = 0; first < BURST; first += batch)
        (me == 0 ? send_batch : receive_batch)(first, batch, receiver);
    return count_packets() - before;
}

/* Over TCP. Past the credit, each payload may travel twice, and its announcement is answered. */
CASE(burst_past_the_credit, .ranks = 2)
{
    CHECK(messages = calloc(BURST, MESSAGE));
    long in_batches = packets_for(BATCH, KEEPS_UP);

    for (enum receiver receiver = 0; receiver < RECEIVERS; receiver++) {
        long at_once = packets_for(BURST, receiver);
        printf("receiver %d: %ld packets, and %ld in batches\n", receiver, at_once, in_batches);
        AT_MOST(at_once, 4 * in_batches);
    }
}
