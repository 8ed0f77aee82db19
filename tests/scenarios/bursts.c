/* Over shared memory, no message of a burst waits for the sender's next call. */
#include "support/case.h"

enum { MOST = 70 /* past several batches */ };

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
    for (long count = 1; count < MOST; count++) {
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
