/* wu_abort: the buffer comes back at any step, and the peer stays. */
#include "support/case.h"

enum { TAG = 1, AFTER = 8 /* the size of the message that follows an aborted one */ };

static void take_steps(uint64_t count)
{
    while (count--)
        OK(wu_poll(job, NULL, 0, 0));
}

/* It may have ended already. Returns whether it had succeeded. */
static bool abort_and_collect(wu_request **request)
{
    OK(wu_abort(*request));
    OK(wu_abort(*request));
    int rc = wu_wait(request, NULL, 0);
    CHECK(rc == 0 || rc == -ECANCELED);
    return rc == 0;
}

/* Takes the aborted messages that arrive, each whole and in order, and then the one after them. */
static void receive_survivors(wu_request *posted, char *buffer, size_t size, int count, int rank)
{
    wu_status status;

    for (int next = 0;; next = (int)status.tag + 1) {
        if (!posted)
            OK(wu_irecv(job, rank, WU_ANY_TAG, buffer, size, &posted));
        OK(wu_wait(&posted, &status, WU_FOREVER));
        CHECK(status.tag >= next);
        EQUAL(status.size, status.tag == count ? AFTER : size);
        payload_check(buffer, status.size, seed_of(0, status.tag));
        if (status.tag == count)
            return;
    }
}

static size_t size_for(int round)
{
    size_t sizes[] = {300000, 100000, repeats(1, 0) ? LARGE + LARGE / 2 : 200000, 1000};

    return sizes[(size_t)round % COUNT(sizes)];
}

CASE(an_aborted_send_is_received_whole_or_not_at_all, .ranks = 2)
{
    uint64_t dice = 1;

    for (int round = 0; round < repeats(24, 8); round++) {
        size_t size = size_for(round);
        char *buffer = me == 0 ? payload_new(size, seed_of(0, 0)) : buffer_new(size);
        wu_request *request;
        check_context("round %d", round);
        if (me == 1) {
            int rank = round % 3 ? 0 : WU_ANY_RANK;
            OK(wu_irecv(job, rank, WU_ANY_TAG, buffer, size, &request));
            OK(wu_barrier(job));
            receive_survivors(request, buffer, size, 1, rank);
        } else {
            struct iovec parts[] = {{buffer + size / 2, size / 2}, {buffer, size / 2}};
            OK(wu_barrier(job));
            if (round % 5 == 4) { /* the halves change places, so that they stay two parts */
                char *whole = payload_new(size, seed_of(0, 0));
                memcpy(parts[0].iov_base, whole, size / 2);
                memcpy(parts[1].iov_base, whole + size / 2, size / 2);
                buffer_free(whole, size);
            }
            OK(round % 5 == 4 ? wu_isendv(job, 1, 0, parts, 2, &request)
                              : wu_isend(job, 1, 0, buffer, size, &request));
            take_steps(next_random(&dice) % (2U << round % 7));
            abort_and_collect(&request);
            memset(buffer, 0, size);
            send_payload(1, 1, AFTER);
        }
        buffer_free(buffer, size);
    }
}

CASE(an_aborted_receive_gives_its_buffer_back, .ranks = 2)
{
    uint64_t dice = 2;

    for (int round = 0; round < repeats(16, 4); round++) {
        size_t size = size_for(round);
        check_context("round %d", round);
        if (me == 0) {
            send_payload(1, TAG, size);
            send_payload(1, TAG, AFTER);
            continue;
        }
        char *buffer = buffer_new(size);
        wu_request *request;
        OK(wu_probe(job, 0, TAG, NULL, WU_FOREVER));
        OK(wu_irecv(job, 0, TAG, buffer, size, &request));
        take_steps(next_random(&dice) % (1U << round % 7));
        if (abort_and_collect(&request))
            payload_check(buffer, size, seed_of(0, TAG));
        memset(buffer, BLANK, size);
        recv_payload(0, TAG, AFTER);
        check_all_bytes(buffer, size, BLANK);
        buffer_free(buffer, size);
    }
}

/* They are more than the credit, a ring or a socket's buffer takes, so one is left half written. */
CASE(sends_are_aborted_while_their_receiver_makes_no_call, .ranks = 2)
{
    enum { COUNT = 12, SIZE = 60000 };
    char *buffers[COUNT];
    wu_request *requests[COUNT];

    if (me == 1) {
        char *buffer = buffer_new(SIZE);
        mark("outside");
        await_mark("aborted");
        receive_survivors(NULL, buffer, SIZE, COUNT, 0);
        buffer_free(buffer, SIZE);
        return;
    }
    await_mark("outside");
    for (int i = 0; i < COUNT; i++) {
        buffers[i] = payload_new(SIZE, seed_of(0, i));
        OK(wu_isend(job, 1, i, buffers[i], SIZE, &requests[i]));
    }
    take_steps(10);
    for (int i = 0; i < COUNT; i++) {
        int which = i * 5 % COUNT;
        bool has_succeeded = abort_and_collect(&requests[which]);
        CHECK(!has_succeeded || which < COUNT - 1);
        buffer_free(buffers[which], SIZE);
    }
    mark("aborted");
    send_payload(1, COUNT, AFTER);
}

/* The sender finds the request for the bytes only after the receive has ended. */
CASE(a_receive_is_aborted_while_its_sender_makes_no_call, .ranks = 2, .slow = true)
{
    char *buffer = me == 0 ? payload_new(LARGE, 1) : buffer_new(LARGE);
    wu_request *request;

    if (me == 0) {
        OK(wu_isend(job, 1, TAG, buffer, LARGE, &request));
        serve_until_mark("announced");
        mark("outside");
        await_mark("aborted");
        OK(finish(&request));
        send_payload(1, TAG, AFTER);
    } else {
        OK(wu_probe(job, 0, TAG, NULL, WU_FOREVER));
        mark("announced");
        await_mark("outside");
        OK(wu_irecv(job, 0, TAG, buffer, LARGE, &request));
        CHECK(!abort_and_collect(&request));
        memset(buffer, BLANK, LARGE);
        mark("aborted");
        recv_payload(0, TAG, AFTER);
        check_all_bytes(buffer, LARGE, BLANK);
    }
    buffer_free(buffer, LARGE);
}

static void abort_accesses(wu_remote *remote, size_t size)
{
    char *buffer = buffer_new(size);
    uint64_t dice = 3;
    wu_request *request;

    for (int round = 0; round < repeats(16, 4); round++) {
        size_t part = size_for(round / 2) < size ? size_for(round / 2) : size;
        memset(buffer, 1, part);
        OK(round % 2 ? wu_get(remote, 0, buffer, part, &request)
                     : wu_put(remote, 0, buffer, part, &request));
        take_steps(next_random(&dice) % (1U << round % 5));
        abort_and_collect(&request);
        memset(buffer, BLANK, part);
        send_payload(0, TAG, AFTER);
        recv_payload(0, TAG, AFTER);
        check_all_bytes(buffer, part, BLANK);
    }
    OK(outcome(wu_get(remote, 0, buffer, size, &request), &request));
    CHECK(!memchr(buffer, BLANK, size)); /* no put has read its buffer after the abort */
    buffer_free(buffer, size);
}

CASE(puts_and_gets_are_aborted, .ranks = 2)
{
    enum { BOTH = WU_REMOTE_READ | WU_REMOTE_WRITE };
    size_t size = size_for(2);
    char *memory = calloc(1, size), key[WU_HELLO_MAX];

    for (int allocates = 0; allocates < 2; allocates++) {
        wu_region *region;
        wu_remote *remote;
        wu_status status;
        if (me == 1) {
            OK(wu_recv(job, 0, TAG, key, sizeof key, &status));
            OK(wu_remote_open(job, key, status.size, &remote));
            abort_accesses(remote, size);
            wu_remote_close(remote);
            OK(wu_barrier(job));
            continue;
        }
        OK(allocates ? wu_region_alloc(job, size, BOTH, &region)
                     : wu_region_register(job, memory, size, BOTH, &region));
        OK(wu_send(job, 1, TAG, key, (size_t)wu_region_key(region, key, sizeof key)));
        for (int round = 0; round < repeats(16, 4); round++) {
            recv_payload(1, TAG, AFTER);
            send_payload(1, TAG, AFTER);
        }
        OK(wu_barrier(job));
        OK(wu_region_close(region));
    }
    free(memory);
}
