/* One rank with many peers, idle or busy. */
#include "support/case.h"

/* Rank 0 meets the others in turn, and holds after as many as each argument says. */
CASE(gather_idle_peers, .start = JOINED)
{
    char **stop = arguments;
    if (me > 0) {
        recv_payload(0, 1, 8);
        send_payload(0, 1, 8);
        recv_payload(0, 2, 0);
        return;
    }
    for (int rank = 1; rank < ranks; rank++) {
        send_payload(rank, 1, 8);
        recv_payload(rank, 1, 8);
        expect_path(rank);
        if (*stop && rank == strtol(*stop, NULL, 10)) {
            printf("holding %d\n", rank);
            serve_until_mark(numbered("counted", rank));
            stop++;
        }
    }
    for (int rank = 1; rank < ranks; rank++)
        send_payload(rank, 2, 0);
}

/* All send to rank 0 at once, and it often makes no call for a while. */
CASE(converge_on_rank_0, .start = JOINED)
{
    static const size_t sizes[] = {0, 8, 200, SMALL, 3000, 8, 20000, 8};
    enum { MESSAGES = 96 };
    char *data[MESSAGES];
    wu_request *sends[MESSAGES];

    for (int i = 0; me == 0 && i < MESSAGES; i++) {
        if (i % 8 == 1)
            usleep(A_WHILE_MS * 1000 / 5);
        for (int rank = 1; rank < ranks; rank++)
            recv_payload(rank, i, sizes[i % COUNT(sizes)]);
    }
    if (me == 0)
        return;
    for (int i = 0; i < MESSAGES; i++) {
        data[i] = payload_new(sizes[i % COUNT(sizes)], seed_of(me, i));
        OK(wu_isend(job, 0, i, data[i], sizes[i % COUNT(sizes)], &sends[i]));
    }
    finish_all(sends, MESSAGES);
    expect_path(0);
    for (int i = 0; i < MESSAGES; i++)
        buffer_free(data[i], sizes[i % COUNT(sizes)]);
}

/* Rank 1 sends as many messages as the first argument says, of the size that the second does, and
 * leaves while rank 2 makes no call. Whatever rank 2 then owes it must not harm the path to rank 0.
 */
CASE(outlive_a_neighbours_leaving, .ranks = 3, .parts = true)
{
    long count = number_argument(0);
    size_t size = (size_t)number_argument(1);

    if (me == 1) {
        await_mark("quiet");
        for (long i = 0; i < count; i++)
            send_payload(2, i, size);
        leave();
        mark("left");
    } else if (me == 2) {
        /* The library looks at its sockets least often while it is busy. */
        for (int i = 0; i < 100; i++)
            swap_payloads(0, 1, 8);
        mark("quiet");
        await_mark("left");
        for (long i = 0; i < count; i++)
            recv_payload(1, i, size);
        send_payload(0, 2, SMALL);
    } else {
        for (int i = 0; i < 100; i++)
            swap_payloads(2, 1, 8);
        recv_payload(2, 2, SMALL);
    }
}
