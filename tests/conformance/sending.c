/* When a send may wait, and what its end means. */
#include "support/case.h"

CASE(an_ended_send_needs_no_further_call, .ranks = 2)
{
    for_each_size(size)
    {
        check_context("%zu bytes", size);
        if (me == 0) {
            send_payload(1, 1, size);
            await_mark(numbered("received", (long)size));
        } else {
            recv_payload(0, 1, size);
            mark(numbered("received", (long)size));
        }
    }
}

/* Batching must not hold back the tail of a burst. */
CASE(an_ended_burst_needs_no_further_call, .ranks = 2)
{
    enum { BURST = 3000, SIZE = 200 };
    if (me == 1) {
        for (int i = 0; i < BURST; i++)
            recv_payload(0, 1, SIZE);
        mark("received");
        return;
    }
    static wu_request *requests[BURST];
    char *data = payload_new(SIZE, seed_of(0, 1));
    for (int i = 0; i < BURST; i++)
        OK(wu_isend(job, 1, 1, data, SIZE, &requests[i]));
    finish_all(requests, BURST);
    buffer_free(data, SIZE);
    await_mark("received");
}

CASE(the_first_send_waits_until_the_rank_is_inside_a_call, .ranks = 2, .start = JOINED)
{
    if (me == 1) {
        mark("outside");
        await_mark("waited");
        serve_until_mark("sent");
        recv_payload(0, 1, 0);
        return;
    }
    wu_request *request;
    await_mark("outside");
    OK(wu_isend(job, 1, 1, NULL, 0, &request));
    EQUAL(wu_wait(&request, NULL, A_WHILE_MS), -ETIMEDOUT);
    mark("waited");
    OK(finish(&request));
    mark("sent");
}

/* Enough rounds to use up any credit that is not given back. */
CASE(sixteen_small_sends_wait_for_no_receive, .ranks = 2)
{
    for (int round = 0; round < 100; round++) {
        if (me == 0) {
            for (int i = 0; i < 16; i++)
                send_payload(1, i, SMALL);
            mark(numbered("sent", round));
            await_mark(numbered("received", round));
        } else {
            await_mark(numbered("sent", round));
            for (int i = 0; i < 16; i++)
                recv_payload(0, i, SMALL);
            mark(numbered("received", round));
        }
    }
}

static void small_send_behind(size_t size)
{
    enum { AHEAD = 15 };
    if (me == 1) {
        serve_until_mark(numbered("sent", (long)size));
        for (int i = 0; i < AHEAD; i++)
            recv_payload(0, 1, size);
        recv_payload(0, 2, SMALL);
        send_payload(0, 3, 0);
        return;
    }
    wu_request *requests[AHEAD];
    char *data = payload_new(size, seed_of(0, 1));
    for (int i = 0; i < AHEAD; i++)
        OK(wu_isend(job, 1, 1, data, size, &requests[i]));
    send_payload(1, 2, SMALL);
    mark(numbered("sent", (long)size));
    finish_all(requests, AHEAD);
    buffer_free(data, size);
    recv_payload(1, 3, 0);
}

CASE(a_small_send_does_not_wait_behind_larger_ones, .ranks = 2)
{
    for_each_size(size) if (size >= SMALL && size <= LARGE / 2) small_send_behind(size);
}

CASE(starting_never_blocks, .ranks = 2, .start = JOINED)
{
    enum { MOST = 2000, SIZE = 20000 };
    static wu_request *requests[MOST + 1];
    int each = repeats(MOST, 100);
    if (me == 1) {
        await_mark("started");
        for (int i = 0; i < each; i++)
            recv_payload(0, 1, SIZE);
        send_payload(0, 2, 0);
        return;
    }
    char *data = payload_new(SIZE, seed_of(0, 1));
    OK(wu_irecv(job, 1, 2, NULL, 0, &requests[each]));
    for (int i = 0; i < each; i++)
        OK(wu_isend(job, 1, 1, data, SIZE, &requests[i]));
    mark("started");
    finish_all(requests, (size_t)each + 1);
    buffer_free(data, SIZE);
}

CASE(every_waiting_call_advances_other_transfers, .ranks = 3)
{
    wu_request *send = NULL, *watch = NULL;
    wu_status status;
    char *data = payload_new(LARGE, seed_of(0, 1));
    if (me == 0)
        OK(wu_watch(job, 2, &watch));

    for (int way = 0; way < 6 && me != 2; way++) {
        const char *received = numbered("received", way);
        if (me == 1) {
            recv_payload(0, 1, LARGE);
            mark(received);
            continue;
        }
        OK(wu_isend(job, 1, 1, data, LARGE, &send));
        for (int ms = way % 2; access(received, F_OK) != 0;)
            if (way / 2 == 0)
                EQUAL(wu_wait(&watch, NULL, ms), -ETIMEDOUT);
            else if (way / 2 == 1)
                EQUAL(wu_wait_any(&watch, 1, &status, ms), -ETIMEDOUT);
            else
                EQUAL(wu_probe(job, 2, 9, &status, ms), -ETIMEDOUT);
        OK(finish(&send));
    }
    buffer_free(data, LARGE);
}

CASE(empty_sends_wait_for_a_receiver_that_falls_behind, .ranks = 2)
{
    enum { MOST_UNRECEIVED = 528 * 1024 / 64 }; /* as the docs state */
    long sent = 0;
    if (me == 1) {
        serve_until_mark("held back");
        OK(wu_recv(job, 0, 2, &sent, sizeof sent, NULL));
        while (sent--)
            recv_payload(0, 1, 0);
        return;
    }
    wu_request *request = NULL;
    while (!request) {
        AT_MOST(sent++, MOST_UNRECEIVED);
        OK(wu_isend(job, 1, 1, NULL, 0, &request));
        int rc = wu_wait(&request, NULL, A_WHILE_MS);
        CHECK(rc == 0 || rc == -ETIMEDOUT);
    }
    mark("held back");
    OK(wu_send(job, 1, 2, &sent, sizeof sent));
    OK(finish(&request));
}
