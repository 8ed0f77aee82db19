/* Waiting for requests, and cancelling them. */
#include "support/case.h"

CASE(a_wait_that_runs_out_leaves_the_request_running, .ranks = 2)
{
    if (me == 0) {
        await_mark("waited");
        send_payload(1, 6, 20);
        return;
    }
    char buffer[32];
    wu_request *request;
    wu_status status;
    OK(wu_irecv(job, WU_ANY_RANK, WU_ANY_TAG, buffer, sizeof buffer, &request));
    EQUAL(wu_wait(&request, &status, 0), -ETIMEDOUT);
    double start = now();
    EQUAL(wu_wait(&request, &status, A_WHILE_MS), -ETIMEDOUT);
    AT_MOST(A_WHILE_MS / 1e3, now() - start);
    CHECK(request);
    mark("waited");

    OK(wu_wait(&request, &status, WU_FOREVER));
    CHECK(request == NULL);
    EQUAL(status.rank, 0);
    EQUAL(status.tag, 6);
    EQUAL(status.size, 20);
    OK(status.error);
    payload_check(buffer, 20, seed_of(0, 6));
    OK(wu_wait(&request, &status, WU_FOREVER));
}

CASE(polling_alone_ends_a_request, .ranks = 2, .start = JOINED)
{
    char *buffer = me == 0 ? payload_new(LARGE, 1) : buffer_new(LARGE);
    wu_request *request;
    int rc;
    if (me == 0)
        OK(wu_isend(job, 1, 1, buffer, LARGE, &request));
    else
        OK(wu_irecv(job, 0, 1, buffer, LARGE, &request));
    while ((rc = wu_wait(&request, NULL, 0)) == -ETIMEDOUT)
        continue;
    OK(rc);
    payload_check(buffer, LARGE, 1);
    buffer_free(buffer, LARGE);
}

CASE(wait_any_returns_the_one_that_ended, .ranks = 2)
{
    if (me == 0) {
        await_mark("waited");
        send_payload(1, 3, 8);
        await_mark("first");
        send_payload(1, 1, 9);
        return;
    }
    char buffers[4][8];
    wu_request *requests[4] = {0};
    wu_status status;
    EQUAL(wu_wait_any(requests, 4, &status, WU_FOREVER), -ENOENT);
    EQUAL(wu_wait_any(requests, 0, &status, WU_FOREVER), -ENOENT);
    OK(wu_irecv(job, 0, 1, buffers[1], 8, &requests[1]));
    OK(wu_irecv(job, 0, 3, buffers[3], 8, &requests[3]));
    EQUAL(wu_wait_any(requests, 4, &status, 0), -ETIMEDOUT);
    EQUAL(wu_wait_any(requests, 4, &status, A_WHILE_MS), -ETIMEDOUT);
    mark("waited");

    EQUAL(wu_wait_any(requests, 4, &status, WU_FOREVER), 3);
    OK(status.error);
    EQUAL(status.tag, 3);
    CHECK(requests[1] && !requests[3]);
    mark("first");
    EQUAL(wu_wait_any(requests, 4, &status, WU_FOREVER), 1);
    EQUAL(status.error, -EMSGSIZE);
    EQUAL(wu_wait_any(requests, 4, &status, WU_FOREVER), -ENOENT);
}

CASE(a_cancelled_receive_takes_no_message, .ranks = 2)
{
    char *buffer = buffer_new(8);
    wu_request *named, *wild;
    OK(wu_irecv(job, 1 - me, 1, buffer, 8, &named));
    OK(wu_irecv(job, WU_ANY_RANK, WU_ANY_TAG, buffer, 8, &wild));
    OK(wu_cancel(named));
    OK(wu_cancel(wild));
    OK(wu_barrier(job));
    swap_payloads(1 - me, 1, 8);
    EQUAL(wu_wait(&named, NULL, 0), -ECANCELED);
    EQUAL(wu_wait(&wild, NULL, 0), -ECANCELED);
    CHECK(!named && !wild);
    check_all_bytes(buffer, 8, BLANK);
    buffer_free(buffer, 8);
}

CASE(a_send_or_a_matched_receive_cannot_be_cancelled, .ranks = 2)
{
    char *buffer = me == 0 ? payload_new(LARGE, 1) : buffer_new(LARGE);
    wu_request *request;
    wu_status status;
    if (me == 0) {
        OK(wu_isend(job, 1, 1, buffer, LARGE, &request));
    } else {
        OK(wu_probe(job, 0, 1, &status, WU_FOREVER));
        OK(wu_irecv(job, 0, 1, buffer, LARGE, &request));
    }
    EQUAL(wu_cancel(request), -EBUSY);
    OK(finish(&request));
    payload_check(buffer, LARGE, 1);
    buffer_free(buffer, LARGE);
}

CASE(a_watch_can_be_cancelled, .ranks = 2)
{
    wu_request *watch;
    OK(wu_watch(job, 1 - me, &watch));
    OK(wu_cancel(watch));
    EQUAL(wu_wait(&watch, NULL, 0), -ECANCELED);
    talk_with(1 - me);
}

CASE(wait_any_takes_requests_in_the_order_that_they_ended, .ranks = 2)
{
    wu_request *requests[3];
    for (int tag = 0; tag < 3; tag++)
        OK(wu_irecv(job, 1 - me, tag, NULL, 0, &requests[tag]));
    OK(wu_barrier(job));
    for (int i = 0; i < 4; i++)
        send_payload(1 - me, (int[]){2, 0, 1, 3}[i], 0);
    recv_payload(1 - me, 3, 0);
    for (int i = 0; i < 3; i++)
        EQUAL(wu_wait_any(requests, 3, NULL, 0), (i + 2) % 3);
}
