/* Over shared memory, no message of a burst waits for the sender's next call. */
#include "support/case.h"

enum { SEVERAL_BATCHES = 70, MOST = 4000 /* within the ring, and the credit */ };

static long numbers[MOST];
static wu_request *requests[MOST];

static void start_sends(long count)
{
    for (long i = 0; i < count; i++) {
        numbers[i] = i;
        OK(wu_isend(job, 1, 1, &numbers[i], sizeof *numbers, &requests[i]));
    }
}

static void receive(long from, long to)
{
    for (long i = from, number; i < to; i++) {
        OK(wu_recv(job, 0, 1, &number, sizeof number, NULL));
        EQUAL(number, i);
    }
}

/* The receiver has time to fall asleep before the last message of each. */
CASE(start_bursts_and_make_no_further_call, .ranks = 2)
{
    for (long count = 1; count < SEVERAL_BATCHES; count++) {
        if (me == 1) {
            receive(0, count);
            mark(numbered("burst", count));
            receive(count, count + 1);
            mark(numbered("last", count));
            continue;
        }
        start_sends(count);
        await_mark(numbered("burst", count));
        usleep(2000);
        OK(wu_isend(job, 1, 1, &count, sizeof count, &requests[count]));
        await_mark(numbered("last", count));
        finish_all(requests, (size_t)count + 1);
    }
}

/* The receiver looks once, long after it took the burst. */
CASE(send_one_more_long_after_a_burst, .ranks = 2)
{
    long count = 10, number;

    if (me == 0) {
        start_sends(count);
        await_mark("burst");
        OK(wu_isend(job, 1, 1, &count, sizeof count, &requests[count]));
        mark("sent");
        await_mark("last");
        finish_all(requests, (size_t)count + 1);
        return;
    }
    receive(0, count);
    OK(wu_irecv(job, 0, 1, &number, sizeof number, requests));
    mark("burst");
    await_mark("sent");
    usleep(2000);
    OK(wu_wait(requests, NULL, 0));
    EQUAL(number, count);
    mark("last");
}

/* The test holds rank 1 still from when it sleeps until rank 0 is dead. */
CASE(die_in_a_burst_during_a_probe, .ranks = 2, .parts = true)
{
    if (me == 0) {
        await_mark("held");
        start_sends(MOST);
        OK(wu_send(job, 1, 2, NULL, 0));
        die();
    }
    printf("probing\n");
    OK(wu_probe(job, 0, 2, NULL, WU_FOREVER));
    receive(0, MOST);
}

CASE(die_in_a_burst, .ranks = 2, .parts = true)
{
    long count = number_argument(0), number;

    if (me == 0) {
        await_mark("outside");
        start_sends(count);
        die();
    }
    mark("outside");
    await_mark("dead");
    serve_until_state(0, "failed");
    receive(0, count);
    EQUAL(wu_recv(job, 0, 1, &number, sizeof number, NULL), -ECONNRESET);
}
