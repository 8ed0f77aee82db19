/* Ranks whose network fails for a while or for good, that poll rarely, or that exit. */
#include <pthread.h>
#include <signal.h>

#include "support/case.h"

enum { BULK = 32 << 20, PAUSE_US = 20000, TAG_DATA = 1, TAG_LAST };

/* ---- Each of these keeps a pair in one state until the outage is over, or a call fails. ---- */

static bool outage_is_over(void)
{
    return access("healed", F_OK) == 0;
}

static int stay_idle(int other, bool sends)
{
    (void)other;
    (void)sends;
    mark(numbered("ready", me));
    return 0;
}

/* Keepalives have been failing for a while when the first byte is written. */
static int send_late(int other, bool sends)
{
    mark(numbered("ready", me));
    if (!sends)
        return wu_recv(job, other, TAG_DATA, NULL, 0, NULL);
    await_mark("late");
    return wu_send(job, other, TAG_DATA, NULL, 0);
}

/* The sender's byte says whether another round follows. */
static int play_ping_pong(int other, bool sends)
{
    bool goes_on = true;
    int rc = 0;

    mark(numbered("ready", me));
    while (rc == 0 && goes_on) {
        usleep(PAUSE_US);
        goes_on = !outage_is_over();
        rc = sends ? wu_send(job, other, TAG_DATA, &goes_on, 1)
                   : wu_recv(job, other, TAG_DATA, &goes_on, 1, NULL);
        if (rc == 0)
            rc = sends ? wu_recv(job, other, TAG_DATA, NULL, 0, NULL)
                       : wu_send(job, other, TAG_DATA, NULL, 0);
    }
    return rc;
}

/* The receiver accepts more than its socket can hold, and makes no call while its sender waits. */
static int close_the_window(int other, bool sends)
{
    char *buffer = sends ? payload_new(BULK, 1) : buffer_new(BULK);
    wu_request *request;
    wu_status status;
    int rc;

    if (sends) {
        mark(numbered("ready", me));
        rc = wu_send(job, other, TAG_DATA, buffer, BULK);
        mark(numbered("ended", me));
    } else {
        OK(wu_probe(job, other, TAG_DATA, &status, WU_FOREVER));
        OK(wu_irecv(job, other, TAG_DATA, buffer, BULK, &request));
        OK(wu_poll(job, NULL, 0, 0));
        mark(numbered("ready", me));
        while (!outage_is_over() && access(numbered("ended", other), F_OK) != 0)
            usleep(PAUSE_US);
        if ((rc = finish(&request)) == 0)
            payload_check(buffer, BULK, 1);
    }
    buffer_free(buffer, BULK);
    return rc;
}

/* The pair has no path until the outage has begun. */
static int dial_in_the_outage(int other, bool sends)
{
    mark(numbered("ready", me));
    await_mark("cut");
    return sends ? wu_send(job, other, TAG_DATA, NULL, 0)
                 : wu_recv(job, other, TAG_DATA, NULL, 0, NULL);
}

/* Even ranks are on one host and odd ranks on the other. Every state has two pairs, which send in
 * opposite directions. */
CASE(meet_an_outage, .ranks = 20, .start = JOINED, .parts = true)
{
    int (*const states[])(int, bool) = {stay_idle, send_late, play_ping_pong, close_the_window,
                                        dial_in_the_outage};
    int (*const state)(int, bool) = states[me / 4];
    bool sends = me % 2 == me / 2 % 2;
    int other = me ^ 1;

    if (state != dial_in_the_outage)
        swap_payloads(other, TAG_DATA, 8);
    int rc = state(other, sends);
    while (rc == 0 && !outage_is_over()) {
        wu_status status;
        if ((rc = wu_probe(job, other, TAG_LAST, &status, A_WHILE_MS)) == -ETIMEDOUT)
            rc = 0;
    }
    if (rc == 0) {
        swap_payloads(other, TAG_LAST, 8);
        puts("survived");
        return;
    }
    EQUAL(rc, state == dial_in_the_outage ? -EHOSTUNREACH : -ECONNRESET);
    printf("failed: %s\n", wu_error());
}

/* ---- What has arrived, or has been sent, is not lost. ---- */

static void send_small(int count)
{
    for (int i = 0; i < count; i++)
        send_payload(0, i, SMALL);
}

static void receive_small(int count)
{
    for (int i = 0; i < count; i++)
        recv_payload(1, i, SMALL);
}

/* Rank 0 has more to read than one call takes, when it finds that rank 1's host has vanished. */
CASE(receive_from_a_vanished_host, .ranks = 2, .parts = true)
{
    enum { MESSAGES = 400 };
    if (me == 1) {
        await_mark("computing");
        send_small(MESSAGES);
        puts("sent");
        await_mark("overdue");
        die();
    }
    wu_request *send;
    mark("computing");
    await_mark("cut");
    OK(wu_isend(job, 1, TAG_DATA, NULL, 0, &send));
    puts("written");
    await_mark("overdue");
    receive_small(MESSAGES);
    REFUSED(wu_recv(job, 1, TAG_DATA, NULL, 0, NULL), ECONNRESET, "peer_timeout");
}

CASE(leave_in_an_outage, .ranks = 2, .parts = true)
{
    puts("connected");
    if (me == 0) {
        receive_small(10);
        return;
    }
    await_mark("cut");
    send_small(10);
}

enum { SENT_BEFORE_EXIT = 100 };

static void *send_and_end(void *arg)
{
    send_small(SENT_BEFORE_EXIT);
    OK(wu_poll(job, NULL, 0, A_WHILE_MS));
    return arg;
}

static void *send_and_wait(void *arg)
{
    send_and_end(arg);
    mark("sent");
    wu_recv(job, 0, TAG_LAST, NULL, 0, NULL);
    return arg;
}

static void on_signal(int number)
{
    (void)number;
    exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): programs do */
}

static void exit_as_told(const char *how)
{
    pthread_t thread;

    if (strcmp(how, "after_a_thread") == 0) {
        OK(-pthread_create(&thread, NULL, send_and_end, NULL));
        OK(-pthread_join(thread, NULL));
    } else if (strcmp(how, "beside_a_thread") == 0) {
        OK(-pthread_create(&thread, NULL, send_and_wait, NULL));
        await_mark("sent");
    } else if (strcmp(how, "in_a_signal_handler") == 0) {
        signal(SIGALRM, on_signal);
        send_small(SENT_BEFORE_EXIT);
        ualarm(PAUSE_US, 0);
        wu_recv(job, 0, TAG_LAST, NULL, 0, NULL);
    } else {
        send_small(SENT_BEFORE_EXIT);
    }
    exit(0);
}

/* For a slow link: input keeps reaching rank 1, which exits while its sends are on their way. */
CASE(send_and_exit, .ranks = 2, .parts = true)
{
    if (me == 1)
        exit_as_told(arguments[0]);
    for (int i = 0; i < SENT_BEFORE_EXIT; i++) {
        recv_payload(1, i, SMALL);
        wu_send(job, 1, TAG_DATA, NULL, 0);
    }
    EQUAL(wu_recv(job, 1, TAG_DATA, NULL, 0, NULL), -ECONNRESET);
    SAME_TEXT(wu_peer_info(job, 1, "state"), "failed");
}

static void *wait_for_ever(void *arg)
{
    wu_recv(job, 0, TAG_LAST, NULL, 0, NULL);
    return arg;
}

/* The test answers rank 1's last message with a reset. */
CASE(meet_a_reset_and_exit_beside_a_thread, .ranks = 2, .parts = true)
{
    enum { LAST_SIZE = 2000 };
    pthread_t thread;

    if (me == 0) {
        recv_payload(1, TAG_DATA, 8);
        puts("connected");
        recv_payload(1, TAG_DATA, LAST_SIZE);
        return;
    }
    send_payload(0, TAG_DATA, 8);
    OK(-pthread_create(&thread, NULL, wait_for_ever, NULL));
    await_mark("cut");
    usleep(PAUSE_US);
    send_payload(0, TAG_DATA, LAST_SIZE);
    exit(0);
}

static void talk_and_leave(void)
{
    talk_with(1 - me);
    leave();
    puts("left");
}

CASE(leave_in_an_exit_handler, .ranks = 2, .start = NOT_JOINED)
{
    OK(atexit(talk_and_leave));
    join();
    exit(0);
}

/* ---- Rank 0 dials, and makes a call only once in the argument's milliseconds. ---- */

CASE(poll_rarely, .ranks = 2, .start = JOINED)
{
    wu_request *send;
    int rc;

    if (me == 1) {
        serve_until_mark("sent");
        recv_payload(0, TAG_DATA, 0);
        return;
    }
    OK(wu_isend(job, 1, TAG_DATA, NULL, 0, &send));
    while ((rc = wu_wait(&send, NULL, 0)) == -ETIMEDOUT)
        usleep((useconds_t)number_argument(0) * 1000);
    OK(rc);
    mark("sent");
}
