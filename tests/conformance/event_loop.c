/* Detached requests, and sleeping on the job's descriptor. */
#include <poll.h>

#include "support/case.h"

static bool readable(int timeout_ms)
{
    struct pollfd watch = {.fd = wu_fd(job), .events = POLLIN};
    int count = poll(&watch, 1, timeout_ms);
    CHECK(count >= 0);
    return count > 0;
}

/* As an event loop would: never sleeps inside the library, so a lost wake-up is a hang. */
static wu_status next_ended(void)
{
    wu_status status;
    for (int count; (count = wu_poll(job, &status, 1, 0)) != 1;) {
        OK(count);
        int rc = wu_arm(job);
        if (rc == 0)
            CHECK(readable(-1));
        else
            EQUAL(rc, -EAGAIN);
    }
    return status;
}

CASE(poll_reports_each_detached_request_once, .ranks = 2)
{
    enum { TOTAL = 10, CAPACITY = 3 };
    int reports[TOTAL] = {0};
    char buffers[TOTAL][8];
    wu_status ended[CAPACITY];

    for (int tag = 0; tag < TOTAL; tag++) {
        wu_request *request;
        OK(wu_irecv(job, 1 - me, tag, buffers[tag], 8, &request));
        wu_detach(request, &reports[tag]);
    }
    EQUAL(wu_poll(job, ended, CAPACITY, 0), 0);
    OK(wu_barrier(job));
    for (int tag = 0; tag < TOTAL; tag++)
        send_payload(1 - me, tag, tag == 4 ? 9 : 8);

    for (int seen = 0; seen < TOTAL;) {
        int count = wu_poll(job, ended, CAPACITY, WU_FOREVER);
        CHECK(count >= 0 && count <= CAPACITY);
        for (int i = 0; i < count; i++, seen++) {
            int64_t tag = ended[i].tag;
            CHECK(tag >= 0 && tag < TOTAL && ended[i].context == &reports[tag]);
            EQUAL(++reports[tag], 1);
            EQUAL(ended[i].rank, 1 - me);
            EQUAL(ended[i].error, tag == 4 ? -EMSGSIZE : 0);
            payload_check(buffers[tag], 8, seed_of(1 - me, tag));
        }
    }
    EQUAL(wu_poll(job, ended, CAPACITY, A_WHILE_MS), 0);
}

CASE(a_request_that_has_ended_can_be_detached, .ranks = 2)
{
    wu_request *request;
    wu_status status;
    OK(wu_irecv(job, 1 - me, 1, NULL, 0, &request));
    send_payload(1 - me, 1, 0);
    swap_payloads(1 - me, 2, 0);
    wu_detach(request, &status);
    EQUAL(wu_arm(job), -EAGAIN);
    EQUAL(wu_poll(job, &status, 1, 0), 1);
    CHECK(status.context == &status);
}

CASE(poll_returns_when_a_kept_request_ends, .ranks = 2)
{
    if (me == 0) {
        await_mark("posted");
        send_payload(1, 1, 0);
        await_mark("ended");
        return;
    }
    wu_request *request;
    wu_status status;
    OK(wu_irecv(job, 0, 1, NULL, 0, &request));
    mark("posted");
    EQUAL(wu_poll(job, &status, 1, WU_FOREVER), 0);
    OK(wu_wait(&request, NULL, 0));
    mark("ended");
}

static void bounce(size_t size, int sender)
{
    char *buffer = me == sender ? payload_new(size, size) : buffer_new(size);
    wu_request *request;
    if (me == sender)
        OK(wu_isend(job, 1 - me, 1, buffer, size, &request));
    else
        OK(wu_irecv(job, sender, 1, buffer, size, &request));
    wu_detach(request, buffer);
    wu_status status = next_ended();
    OK(status.error);
    CHECK(status.context == buffer);
    payload_check(buffer, size, size);
    buffer_free(buffer, size);
}

CASE(the_descriptor_alone_drives_connecting_and_every_size, .ranks = 2, .start = JOINED)
{
    for_each_size(size)
    {
        check_context("%zu bytes", size);
        bounce(size, 0);
        bounce(size, 1);
    }
    for (int i = 0; i < repeats(5000, 200); i++)
        bounce(8, i % 2);
}

CASE(the_descriptor_is_quiet_until_there_is_work, .ranks = 2, .parts = true)
{
    if (me == 1) {
        await_mark("quiet");
        die();
    }
    wu_request *watch;
    OK(wu_watch(job, 1, &watch));
    wu_detach(watch, NULL);
    for (int wakeups = 0; wu_arm(job) != 0 || readable(A_WHILE_MS); wakeups++) {
        AT_MOST(wakeups, 10);
        OK(wu_poll(job, NULL, 0, 0));
    }
    mark("quiet");
    wu_status status = next_ended();
    EQUAL(status.error, -ECONNRESET);
    EQUAL(status.rank, 1);
}
