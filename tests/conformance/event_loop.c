/* Detached requests, and sleeping on the job's descriptor. */
#include <poll.h>
#include <sys/epoll.h>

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

/* The descriptor gives no second edge for input that was there before wu_arm. */
CASE(an_edge_triggered_loop_misses_nothing, .ranks = 2)
{
    enum { BURST = 200, SIZE = 4000 };
    int loop = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    char *buffer = buffer_new(SIZE);
    CHECK(epoll_ctl(loop, EPOLL_CTL_ADD, wu_fd(job), &event) == 0);
    for (int i = 0; i < repeats(10 * BURST, BURST); i++) {
        wu_request *request;
        wu_status status;
        if (me == i / BURST % 2)
            OK(wu_isend(job, 1 - me, 1, buffer, SIZE, &request));
        else
            OK(wu_irecv(job, 1 - me, 1, buffer, SIZE, &request));
        wu_detach(request, NULL);
        while (wu_poll(job, &status, 1, 0) == 0)
            if (wu_arm(job) == 0)
                EQUAL(epoll_wait(loop, &event, 1, -1), 1);
        OK(status.error);
    }
    buffer_free(buffer, SIZE);
    close(loop);
}

/* Polls and arms, as a loop does that has just looked and found nothing, until `has_happened`.
 * Nothing else will wake it, so a wu_arm that returns 0 for what wu_poll took in is a hang. */
static void sleep_until(bool (*has_happened)(void), const char *cue)
{
    CHECK(!has_happened());
    mark(cue);
    do {
        usleep(A_WHILE_MS * 1000 / 5); /* so that it happens between the look and the poll */
        OK(wu_poll(job, NULL, 0, 0));
        if (wu_arm(job) == 0)
            CHECK(readable(-1));
    } while (!has_happened());
}

static wu_request *kept;

static bool has_a_message(void)
{
    return wu_probe(job, WU_ANY_RANK, 1, NULL, 0) == 0;
}

static bool has_ended(void)
{
    return wu_wait(&kept, NULL, 0) == 0;
}

static bool has_failed(void)
{
    return strcmp(wu_peer_info(job, 1, "state"), "failed") == 0;
}

CASE(arming_reports_what_the_last_poll_took_in, .ranks = 2, .parts = true)
{
    if (me == 1) {
        await_mark("probed");
        send_payload(0, 1, 8);
        await_mark("tested");
        send_payload(0, 2, 0);
        await_mark("asked");
        die();
    }
    sleep_until(has_a_message, "probed");
    OK(wu_irecv(job, 1, 2, NULL, 0, &kept));
    sleep_until(has_ended, "tested");
    /* A message that stays unreceived is reported once, and does not keep the loop awake. */
    for (int wakeups = 0; wu_arm(job) != 0; wakeups++) {
        AT_MOST(wakeups, 10);
        OK(wu_poll(job, NULL, 0, 0));
    }
    sleep_until(has_failed, "asked");
}
