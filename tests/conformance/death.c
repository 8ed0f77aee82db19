/* A dead rank ends the operations that name it, and nothing else. */
#include "support/case.h"

/* No time limit can be what ends a wait here. */
#define DEATH .parts = true, .setting = "peer_timeout=600"

CASE(death_ends_the_requests_that_name_the_rank, .ranks = 3, DEATH)
{
    if (me == 1) {
        await_mark("started");
        die();
    }
    if (me == 2) {
        await_mark("noticed");
        send_payload(0, 3, 0);
        talk_with(0);
        return;
    }
    char *data = buffer_new(LARGE);
    wu_request *doomed[3], *wild;
    wu_status status;
    OK(wu_isend(job, 1, 1, data, LARGE, &doomed[0]));
    OK(wu_irecv(job, 1, 2, NULL, 0, &doomed[1]));
    OK(wu_watch(job, 1, &doomed[2]));
    OK(wu_irecv(job, WU_ANY_RANK, 3, NULL, 0, &wild));
    mark("started");
    for (size_t i = 0; i < COUNT(doomed); i++) {
        EQUAL(wu_wait(&doomed[i], &status, WU_FOREVER), -ECONNRESET);
        EQUAL(status.error, -ECONNRESET);
        EQUAL(status.rank, 1);
        CONTAINS(wu_error(), "rank 1");
    }
    EQUAL(wu_wait(&wild, NULL, 0), -ETIMEDOUT);
    mark("noticed");
    OK(finish(&wild));
    talk_with(2);
    buffer_free(data, LARGE);
}

CASE(a_failed_rank_stays_failed, .ranks = 2, DEATH)
{
    wu_request *request;
    wu_status status;
    if (me == 1)
        die();
    for (int i = 0; i < 2; i++) {
        EQUAL(wu_recv(job, 1, 1, NULL, 0, NULL), -ECONNRESET);
        EQUAL(wu_probe(job, 1, 1, &status, WU_FOREVER), -ECONNRESET);
        EQUAL(wu_send(job, 1, 1, NULL, 0), -ECONNRESET);
        EQUAL(wu_connect(job, 1, WU_FOREVER), -ECONNRESET);
        EQUAL(outcome(wu_isend(job, 1, 1, NULL, 0, &request), &request), -ECONNRESET);
        EQUAL(outcome(wu_irecv(job, 1, 1, NULL, 0, &request), &request), -ECONNRESET);
        EQUAL(outcome(wu_watch(job, 1, &request), &request), -ECONNRESET);
        SAME_TEXT(wu_peer_info(job, 1, "state"), "failed");
    }
}

CASE(death_ends_a_blocked_send, .ranks = 2, DEATH)
{
    wu_status status;
    if (me == 1) {
        OK(wu_probe(job, 0, 1, &status, WU_FOREVER));
        die();
    }
    char *data = buffer_new(LARGE);
    EQUAL(wu_send(job, 1, 1, data, LARGE), -ECONNRESET);
    buffer_free(data, LARGE);
}

/* Rank 1 dies. What a process has posted to an RDMA device dies with it, so there rank 1 first
 * waits until all that it has sent has arrived. */
static void lose_rank_1_after_its_sends(void)
{
    enum { LAST = 99 };
    const char *transport = wu_peer_info(job, 1 - me, "transport");
    if (transport && strcmp(transport, "verbs") == 0) {
        (me ? send_payload : recv_payload)(1 - me, LAST, 0);
        (me ? await_mark : mark)("arrived");
    }
    if (me == 1)
        die();
    serve_until_state(1, "failed");
}

CASE(what_arrived_outlives_its_sender, .ranks = 2, DEATH)
{
    for (int tag = 0; me == 1 && tag < 16; tag++)
        send_payload(0, tag, SMALL);
    lose_rank_1_after_its_sends();
    for (int tag = 16; tag-- > 0;)
        recv_payload(1, tag, SMALL);
    EQUAL(wu_recv(job, 1, WU_ANY_TAG, NULL, 0, NULL), -ECONNRESET);
}

CASE(an_unfinished_send_dies_with_its_sender, .ranks = 2, DEATH)
{
    char *buffer = buffer_new(LARGE);
    wu_request *request;
    wu_status status;
    if (me == 1) {
        OK(wu_isend(job, 0, 1, buffer, LARGE, &request));
        serve_until_mark("announced");
        die();
    }
    OK(wu_probe(job, 1, 1, &status, WU_FOREVER));
    mark("announced");
    serve_until_state(1, "failed");
    EQUAL(wu_recv(job, 1, 1, buffer, LARGE, NULL), -ECONNRESET);
    buffer_free(buffer, LARGE);
}

/* Ranks 1 and 2 die, rank 3 leaves, and rank 4 speaks once both deaths have been reported. */
static void wildcard_meets_deaths(bool probe)
{
    if (me == 1 || me == 2)
        die();
    if (me == 4) {
        await_mark("reported");
        send_payload(0, 1, 0);
    }
    if (me != 0)
        return;

    wu_status seen[3];
    serve_until_state(3, "left");
    for (int i = 0; i < 3; i++) {
        if (i == 2)
            mark("reported");
        int rc = probe ? wu_probe(job, WU_ANY_RANK, 1, &seen[i], WU_FOREVER)
                       : wu_recv(job, WU_ANY_RANK, 1, NULL, 0, &seen[i]);
        EQUAL(rc, i < 2 ? -ECONNRESET : 0);
    }
    EQUAL(1 << seen[0].rank | 1 << seen[1].rank, 1 << 1 | 1 << 2);
    EQUAL(seen[2].rank, 4);
}

CASE(a_wildcard_receive_reports_each_death_once, .ranks = 5, DEATH)
{
    wildcard_meets_deaths(false);
}

CASE(a_wildcard_probe_reports_each_death_once, .ranks = 5, DEATH)
{
    wildcard_meets_deaths(true);
}

CASE(a_wildcard_receive_fails_when_all_others_have_left, .ranks = 3, DEATH)
{
    if (me == 0)
        EQUAL(wu_recv(job, WU_ANY_RANK, WU_ANY_TAG, NULL, 0, NULL), -ECONNRESET);
}

CASE(a_wildcard_request_outlives_the_sender_that_it_matched, .ranks = 3, DEATH)
{
    char *buffer = buffer_new(LARGE);
    wu_request *requests[2];
    wu_status status;
    if (me == 1) {
        OK(wu_isend(job, 0, 5, buffer, LARGE, &requests[0]));
        send_payload(0, 6, 0);
        await_mark("announced");
        die();
    } else if (me == 2) {
        await_mark("noticed");
        send_payload(0, 7, 8);
        send_payload(0, 7, 9);
    } else {
        recv_payload(1, 6, 0);
        mark("announced");
        usleep(A_WHILE_MS * 1000); /* whether or not it has died by now, it sends no more */
        OK(wu_irecv(job, WU_ANY_RANK, WU_ANY_TAG, buffer, LARGE, &requests[0]));
        OK(wu_irecv(job, WU_ANY_RANK, 7, buffer + 64, 64, &requests[1]));
        serve_until_state(1, "failed");
        mark("noticed");
        for (size_t i = 0; i < 2; i++) {
            OK(wu_wait(&requests[i], &status, WU_FOREVER));
            EQUAL(status.rank, 2);
            EQUAL(status.size, 8 + i);
        }
    }
    buffer_free(buffer, LARGE);
}

CASE(a_wildcard_probe_does_not_hide_a_lost_message, .ranks = 2, DEATH)
{
    char *buffer = buffer_new(LARGE);
    wu_request *request;
    wu_status status;
    if (me == 1) {
        OK(wu_isend(job, 0, 5, buffer, LARGE, &request));
        send_payload(0, 5, 8);
    }
    lose_rank_1_after_its_sends();
    OK(wu_probe(job, WU_ANY_RANK, 5, &status, 0));
    EQUAL(status.size, 8);
    EQUAL(wu_recv(job, 1, 5, buffer, LARGE, NULL), -ECONNRESET);
    recv_payload(1, 5, 8);
    buffer_free(buffer, LARGE);
}

CASE(sends_that_ended_survive_a_disconnect, .ranks = 2, .parts = true, .setting = "timeout=0.2",
     .start = JOINED, .slow = true)
{
    char bytes[SMALL] = {0};
    wu_request *request;
    long count = 0;
    connect_pair();
    if (me == 0) {
        while (wu_send(job, 1, 1, bytes, sizeof bytes) == 0)
            count++;
        OK(wu_disconnect(job, 1));
        mark(numbered("sent", count));
        mark("broken");
        serve_until_mark("counted");
        return;
    }
    await_mark("broken");
    OK(wu_isend(job, 0, 2, NULL, 0, &request)); /* input resets a socket that is closed */
    while (wu_recv(job, 0, 1, bytes, sizeof bytes, NULL) == 0)
        count++;
    OK(access(numbered("sent", count), F_OK));
    mark("counted");
}

/* Each lost message undoes one match, and the receive then meets the next lost message. */
static void lose_a_backlog(bool leaves)
{
    int count = repeats(40000, 12000);
    wu_request *request;
    if (me == 1) {
        for (int i = 0; i < count; i++) {
            OK(wu_isend(job, 0, 1, "12345678", 8, &request));
            wu_detach(request, NULL);
        }
        send_payload(0, 2, 0);
        await_mark("announced");
        if (!leaves)
            die();
        return;
    }
    recv_payload(1, 2, 0);
    mark("announced");
    usleep(A_WHILE_MS * 1000); /* whether or not it has gone by now, it sends no more */
    char heard[8];
    int received = 0, rc;
    while ((rc = wu_recv(job, WU_ANY_RANK, 1, heard, sizeof heard, NULL)) == 0)
        received++;
    EQUAL(rc, -ECONNRESET);
    CHECK(received > 0 && received <= count);
}

CASE(death_with_a_backlog_of_unfinished_sends, .ranks = 2, DEATH, .slow = true)
{
    lose_a_backlog(false);
}

CASE(leaving_like_death_with_a_backlog_of_unfinished_sends, .ranks = 2, DEATH, .slow = true)
{
    lose_a_backlog(true);
}
