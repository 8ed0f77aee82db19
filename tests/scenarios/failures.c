/* Ranks that are killed, stopped or unreachable. */
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>

#include "support/case.h"

/* The rank named by the argument swaps large messages with each other until it is killed. Then the
 * survivors talk among themselves. */
CASE(stream_until_a_rank_dies, .parts = true)
{
    enum { SIZE = 32 << 20 };
    int victim = (int)number_argument(0);
    char *out = payload_new(SIZE, 1), *in = buffer_new(SIZE);
    int rc = 0;
    for (int round = 0; rc == 0; round++) {
        if (round == 1)
            printf("streaming %d\n", getpid());
        for (int rank = 0; rank < ranks && rc == 0; rank++) {
            if ((rank == victim) == (me == victim))
                continue;
            wu_request *send = NULL;
            int started = wu_isend(job, rank, 1, out, SIZE, &send);
            int received = wu_recv(job, rank, 1, in, SIZE, NULL);
            rc = outcome(started, &send);
            rc = rc ? rc : received;
        }
    }
    EQUAL(rc, -ECONNRESET);
    char name[32];
    snprintf(name, sizeof name, "rank %d", victim);
    CONTAINS(wu_error(), name);
    buffer_free(out, SIZE);
    buffer_free(in, SIZE);
    for (int rank = 0; rank < ranks; rank++)
        if (rank != victim)
            talk_with(rank);
    printf("survived\n");
}

/* Goes on until it is killed, and takes no death of another rank as a reason to end. */
CASE(talk_and_stay, .parts = true)
{
    wu_region *region;
    OK(wu_region_alloc(job, LARGE, WU_REMOTE_WRITE, &region));
    for (int rank = 0; rank < ranks; rank++)
        talk_with(rank);
    printf("staying %d\n", getpid());
    serve_until_mark("never");
}

CASE(talk_after_rank_0_dies, .start = JOINED, .parts = true)
{
    if (me == 0) {
        for (int rank = 1; rank < ranks; rank++)
            await_mark(numbered("joined", rank));
        printf("dying %d\n", getpid());
        raise(SIGKILL);
    }
    mark(numbered("joined", me));
    await_mark("dead");
    for (int rank = 1; rank < ranks; rank++)
        talk_with(rank);
    int rc = wu_send(job, 0, 1, NULL, 0);
    CHECK(rc < 0);
    CONTAINS(wu_error(), "rank 0");
    printf("rank 0 gives %s\n", strerrorname_np(-rc));
}

static void stop(void)
{
    printf("stopping\n");
    raise(SIGSTOP);
}

/* Ranks work in pairs. The odd rank of pair N stops after N steps of connecting, each of which
 * gives the other time to answer. The argument says who dials: "stopped", "other" or "both". */
CASE(stop_while_connecting, .start = JOINED)
{
    bool stops = me % 2;
    bool dials = strcmp(arguments[0], stops ? "other" : "stopped") != 0;
    int other = me ^ 1;
    wu_request *send = NULL;
    mark(numbered("joined", me));
    await_mark(numbered("joined", other));
    if (dials)
        OK(wu_isend(job, other, 1, NULL, 0, &send));
    for (int step = 0; step < me / 2; step++) {
        usleep(10000);
        OK(wu_poll(job, NULL, 0, 0));
    }
    if (stops)
        stop();
    if (strcmp(arguments[0], stops ? "stopped" : "other") != 0)
        recv_payload(other, 1, 0);
    OK(finish(&send));
    talk_with(other);
    expect_path(other);
}

/* The first and the last rank dial all the others, whose hosts vanish meanwhile. */
CASE(dial_hosts_that_vanish, .start = JOINED, .parts = true)
{
    wu_request *receives[64];
    puts("joined");
    await_mark("go");
    if (me != 0 && me != ranks - 1) {
        serve_until_mark(numbered("done", 0));
        serve_until_mark(numbered("done", ranks - 1));
        return;
    }
    CHECK(ranks <= (int)COUNT(receives));
    for (int rank = 1; rank < ranks - 1; rank++)
        OK(wu_irecv(job, rank, 1, NULL, 0, &receives[rank]));
    for (int rank = 1; rank < ranks - 1; rank++) {
        check_context("the receive from rank %d", rank);
        int rc = finish(&receives[rank]);
        CHECK(rc == -EHOSTUNREACH || rc == -ECONNRESET);
        char name[32];
        snprintf(name, sizeof name, "rank %d (", rank);
        CONTAINS(wu_error(), name);
    }
    mark(numbered("done", me));
}

/* Rank 1 stops with far more coming than its socket can hold; rank 2 merely waits for it. */
CASE(stop_in_a_transfer, .ranks = 3)
{
    enum { SIZE = 64 << 20 };
    if (me == 0)
        send_payload(1, 1, SIZE);
    if (me == 1) {
        char *buffer = buffer_new(SIZE);
        wu_request *request;
        wu_status status;
        OK(wu_probe(job, 0, 1, &status, WU_FOREVER));
        OK(wu_irecv(job, 0, 1, buffer, SIZE, &request));
        OK(wu_poll(job, NULL, 0, 0));
        stop();
        OK(finish(&request));
        payload_check(buffer, SIZE, seed_of(0, 1));
        buffer_free(buffer, SIZE);
    }
    for (int rank = 0; rank < ranks; rank++)
        talk_with(rank);
}

/* For a slow link: rank 0 leaves, with input unread, while its last message is still on the way. */
CASE(send_and_leave, .ranks = 2, .parts = true)
{
    if (me == 0) {
        send_payload(1, 1, LARGE / 2);
        return;
    }
    wu_request *receive;
    char *buffer = buffer_new(LARGE / 2);
    int rc;
    OK(wu_irecv(job, 0, 1, buffer, LARGE / 2, &receive));
    while ((rc = wu_wait(&receive, NULL, 20)) == -ETIMEDOUT) {
        wu_request *chatter;
        if (wu_isend(job, 0, 2, "unread", 6, &chatter) == 0)
            wu_detach(chatter, NULL);
    }
    OK(rc);
    payload_check(buffer, LARGE / 2, seed_of(0, 1));
    buffer_free(buffer, LARGE / 2);
}

/* Rank 0 makes no call between each death and the send that must notice it. */
static void send_after_each_death(bool last_words)
{
    pid_t own = getpid(), pids[3];
    wu_request *request;
    OK(wu_allgather(job, &own, sizeof own, pids));
    if (me > 0) {
        await_mark(numbered("die", me));
        if (last_words)
            send_payload(0, 1, 8);
        die();
    }
    for (int rank = 1; rank < ranks; rank++) {
        struct pollfd end = {(int)syscall(SYS_pidfd_open, pids[rank], 0), POLLIN, 0};
        CHECK(end.fd >= 0);
        if (last_words) /* it sleeps, and so asks to be woken through the link */
            OK(wu_poll(job, NULL, 0, A_WHILE_MS));
        mark(numbered("die", rank));
        EQUAL(poll(&end, 1, -1), 1);
        close(end.fd);
        usleep(A_WHILE_MS * 1000); /* a busy rank looks at its sockets once in a clock tick */
        EQUAL(rank == 1 ? wu_send(job, rank, 1, NULL, 0)
                        : outcome(wu_isend(job, rank, 1, NULL, 0, &request), &request),
              -ECONNRESET);
        if (last_words)
            recv_payload(rank, 1, 8);
    }
}

CASE(send_first_after_a_death, .ranks = 3, .parts = true)
{
    send_after_each_death(false);
}

CASE(send_first_after_last_words, .ranks = 3, .parts = true)
{
    send_after_each_death(true);
}

/* Rank 0 only polls, for long enough that a TCP path takes its socket out of the epoll set. */
static void exchange_without_sleeping(void)
{
    for (int turn = 0; turn < 100; turn++) {
        if (me == 1) {
            recv_payload(0, 1, 0);
            send_payload(0, 1, 0);
            continue;
        }
        wu_request *request;
        OK(wu_irecv(job, 1, 1, NULL, 0, &request));
        send_payload(1, 1, 0);
        while (wu_wait(&request, NULL, 0) == -ETIMEDOUT)
            sched_yield();
        CHECK(!request);
    }
}

static void sleep_arm_and_send_after_exchanges(pid_t other)
{
    struct pollfd end = {(int)syscall(SYS_pidfd_open, other, 0), POLLIN, 0};

    exchange_without_sleeping();
    mark("sleeps");
    recv_payload(1, 2, 8);

    exchange_without_sleeping();
    while (wu_arm(job) != 0)
        OK(wu_poll(job, NULL, 0, 0));
    mark("armed");
    await_mark("sent");
    EQUAL(poll(&(struct pollfd){wu_fd(job), POLLIN, 0}, 1, A_WHILE_MS), 1);
    recv_payload(1, 2, 8);

    exchange_without_sleeping();
    mark("die");
    EQUAL(poll(&end, 1, -1), 1);
    close(end.fd);
    usleep(A_WHILE_MS * 1000);
    EQUAL(wu_send(job, 1, 1, NULL, 0), -ECONNRESET);
    recv_payload(1, 2, 8);
}

CASE(a_rank_that_has_only_polled_misses_nothing, .ranks = 2, .parts = true)
{
    pid_t own = getpid(), pids[2];

    OK(wu_allgather(job, &own, sizeof own, pids));
    if (me == 0) {
        sleep_arm_and_send_after_exchanges(pids[1]);
        return;
    }
    exchange_without_sleeping();
    await_mark("sleeps");
    usleep(A_WHILE_MS * 1000);
    send_payload(0, 2, 8);

    exchange_without_sleeping();
    await_mark("armed");
    send_payload(0, 2, 8);
    mark("sent");

    exchange_without_sleeping();
    await_mark("die");
    send_payload(0, 2, 8);
    die();
}

/* Returns rank 0's request for a send that has ended, once rank 1 has been gone for longer than any
 * tick of the kernel's coarse clock. */
static wu_request *send_and_let_it_leave(bool flush)
{
    wu_request *request = NULL;
    if (me == 1) {
        recv_payload(0, 1, 0);
        await_mark("outside");
        leave();
        mark("gone");
        return NULL;
    }
    OK(wu_isend(job, 1, 1, NULL, 0, &request));
    if (flush)
        OK(wu_poll(job, NULL, 0, 0));
    mark("outside");
    await_mark("gone");
    usleep(25000);
    return request;
}

CASE(collect_an_old_request, .ranks = 2, .parts = true)
{
    wu_request *ended = send_and_let_it_leave(true);
    if (me == 0) {
        OK(wu_wait(&ended, NULL, 0));
        SAME_TEXT(wu_peer_info(job, 1, "state"), "left");
    }
}

CASE(go_on_with_an_old_burst, .ranks = 2, .parts = true)
{
    wu_request *first = send_and_let_it_leave(false), *second;
    if (me == 0) {
        EQUAL(outcome(wu_isend(job, 1, 1, NULL, 0, &second), &second), -ECONNRESET);
        OK(finish(&first));
    }
}
