/* The `timeout` setting, and blocking calls that could never end. */
#include "support/case.h"
#include "support/threads.h"

/* Short, so these cases use requests wherever a call is meant to succeed. */
#define TIMEOUT .setting = "timeout=0.1", .start = JOINED, .parts = true

static void transfer(int64_t tag)
{
    char *buffer = me == 0 ? payload_new(100, 1) : buffer_new(100);
    wu_request *request;
    wu_status status;
    if (me == 0)
        OK(wu_isend(job, 1, tag, buffer, 100, &request));
    else
        OK(wu_irecv(job, 0, WU_ANY_TAG, buffer, 100, &request));
    OK(wu_wait(&request, &status, 600000));
    EQUAL(status.tag, tag);
    payload_check(buffer, 100, 1);
    buffer_free(buffer, 100);
}

CASE(a_receive_that_times_out_has_no_effect, .ranks = 2, TIMEOUT)
{
    char *buffer = buffer_new(100);
    connect_pair();
    if (me == 1) {
        double start = now();
        EQUAL(wu_recv(job, 0, 1, buffer, 100, NULL), -ETIMEDOUT);
        AT_MOST(0.1, now() - start);
        SAME_TEXT(wu_peer_info(job, 0, "state"), "connected");
        mark("timed-out");
    }
    await_mark("timed-out");
    transfer(1);
    check_all_bytes(buffer, 100, BLANK);
    buffer_free(buffer, 100);
}

CASE(a_send_that_times_out_before_it_began_has_no_effect, .ranks = 2, TIMEOUT)
{
    if (me == 0) {
        await_mark("outside");
        EQUAL(wu_send(job, 1, 1, "lost", 4), -ETIMEDOUT);
        mark("timed-out");
    } else {
        mark("outside");
        await_mark("timed-out");
    }
    connect_pair();
    transfer(2);
}

CASE(a_send_that_times_out_after_it_began_keeps_the_peer, .ranks = 2, TIMEOUT)
{
    char *buffer = buffer_new(LARGE);
    connect_pair();
    if (me == 0) {
        REFUSED(wu_send(job, 1, 1, buffer, LARGE), ETIMEDOUT, "whole or not at all");
        mark("timed-out");
    }
    buffer_free(buffer, LARGE);
    await_mark("timed-out");
    transfer(2);
    SAME_TEXT(wu_peer_info(job, 1 - me, "state"), "connected");
    mark(numbered("looked", me));
    serve_until_mark(numbered("looked", 1 - me));
}

CASE(no_request_times_out, .ranks = 2, TIMEOUT)
{
    char *buffer = me == 0 ? payload_new(LARGE, 1) : buffer_new(LARGE);
    wu_request *request;
    connect_pair();
    if (me == 0) {
        OK(wu_isend(job, 1, 1, buffer, LARGE, &request));
        EQUAL(wu_wait(&request, NULL, 250), -ETIMEDOUT);
        CHECK(request);
        mark("waited");
    } else {
        await_mark("waited");
        OK(wu_irecv(job, 0, 1, buffer, LARGE, &request));
    }
    OK(wu_wait(&request, NULL, 600000));
    payload_check(buffer, LARGE, 1);
    buffer_free(buffer, LARGE);
}

CASE(a_collective_times_out, .ranks = 2, TIMEOUT)
{
    connect_pair();
    if (me == 0) {
        REFUSED(wu_barrier(job), ETIMEDOUT, "every later collective fails too");
        CHECK(wu_barrier(job) < 0);
        mark("timed-out");
    }
    await_mark("timed-out");
    transfer(1);
}

CASE(a_blocking_call_outwaits_peer_timeout, .ranks = 2, .setting = "peer_timeout=0.1")
{
    if (me == 0)
        usleep(300000);
    talk_with(1 - me);
}

/* Any other thread might send it, for all that the library knows: a provider's too. */
CASE(a_receive_from_oneself_with_nothing_sent_fails, .ranks = 2)
{
    if (self_status("Threads") == 1 + has_progress_thread())
        EQUAL(wu_recv(job, me, 1, NULL, 0, NULL), -EDEADLK);
    else
        EQUAL(wu_probe(job, me, 1, NULL, 1), -ETIMEDOUT);
    talk_with(1 - me);
}
