/* Ranks whose network fails under them. */
#include "support/case.h"

enum { BULK = 64 << 20 };

/* Rank 1's host vanishes. The argument says what rank 0 does meanwhile: "idle" waits for a message,
 * "sending" streams, and "late" sends its next message only afterwards. */
CASE(outlive_a_host, .ranks = 3, .parts = true)
{
    char *buffer = buffer_new(LARGE);
    int rc = 0;
    printf("connected\n");
    if (me == 0 && strcmp(arguments[0], "late") == 0) {
        await_mark("vanished");
        OK(wu_send(job, 1, 2, buffer, 8));
    }
    while (me == 0 && rc == 0 && strcmp(arguments[0], "sending") == 0)
        rc = wu_send(job, 1, 1, buffer, LARGE);
    while (rc == 0)
        rc = wu_recv(job, me == 1 ? 0 : 1, 1, buffer, LARGE, NULL);
    printf("%s %s\n", strerrorname_np(-rc), wu_error());
    buffer_free(buffer, LARGE);
    if (me != 1)
        talk_with(2 - me);
}

/* Rank 1 accepts a transfer that its socket cannot hold, and then makes no call. */
CASE(compute_with_a_full_window, .ranks = 2)
{
    if (me == 0) {
        send_payload(1, 1, BULK);
        return;
    }
    char *buffer = buffer_new(BULK);
    wu_request *request;
    wu_status status;
    OK(wu_probe(job, 0, 1, &status, WU_FOREVER));
    OK(wu_irecv(job, 0, 1, buffer, BULK, &request));
    OK(wu_poll(job, NULL, 0, 0));
    printf("computing\n");
    await_mark("computed");
    OK(finish(&request));
    payload_check(buffer, BULK, seed_of(0, 1));
    buffer_free(buffer, BULK);
}

/* Only the rank that the argument names dials; the other waits in calls that name nobody. */
CASE(dial_one_way, .ranks = 2, .start = JOINED, .parts = true)
{
    if (me != number_argument(0)) {
        serve_until_mark("tried");
        return;
    }
    int rc = wu_connect(job, 1 - me, WU_FOREVER);
    printf("%s %s\n", rc ? strerrorname_np(-rc) : "ok", rc ? wu_error() : "");
    mark("tried");
}

/* Opens no path, so that the join's own traffic is all there is. */
CASE(only_join, .start = JOINED, .parts = true)
{
    printf("joined %d of %d\n", me, ranks);
}

/* The arguments are the two ranks. */
CASE(one_rank_dials_another, .start = JOINED, .parts = true)
{
    printf("joined %d of %d\n", me, ranks);
    if (me == number_argument(0)) {
        OK(wu_connect(job, (int)number_argument(1), WU_FOREVER));
        mark("dialled");
    } else if (me == number_argument(1)) {
        serve_until_mark("dialled");
    }
}

CASE(stay_connected)
{
    printf("connected\n");
    await_mark("seen");
}
