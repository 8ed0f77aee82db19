/* Ranks that broadcast, by whichever means the `broadcast` setting names. */
#include "support/case.h"

static int broadcast(int root, size_t size, int64_t turn)
{
    char *buffer = me == root ? payload_new(size, seed_of(root, turn)) : buffer_new(size);
    int rc = wu_broadcast(job, root, buffer, size);

    check_context("%zu bytes from rank %d in turn %lld", size, root, (long long)turn);
    if (rc == 0)
        payload_check(buffer, size, seed_of(root, turn));
    buffer_free(buffer, size);
    return rc;
}

/* Around a notice of the tree, a chunk on Ethernet, and a segment. */
CASE(broadcast_from_changing_roots, .start = JOINED)
{
    static const size_t sizes[] = {0,    1,    12,    13,    14,     1432,   1451,   1452,
                                   1453, 2904, 65536, 92928, 262143, 262144, 262145, 3000001};

    for (size_t turn = 0; turn < 2 * COUNT(sizes); turn++)
        OK(broadcast((int)(turn * 2 / 3) % ranks, sizes[turn % COUNT(sizes)], (int64_t)turn));
    OK(wu_broadcast(job, 0, NULL, 0));
}

/* Each argument is a size that rank 0 broadcasts, once the test has set the mark for that turn. */
CASE(broadcast_on_cue, .start = JOINED)
{
    for (int turn = 0; arguments[turn]; turn++) {
        await_mark(numbered("turn", turn));
        OK(broadcast(0, (size_t)number_argument(turn), turn));
        printf("done %d\n", turn);
    }
}

/* The last rank stays away from a broadcast that is far larger than its buffer. */
CASE(broadcast_to_a_paused_rank, .start = JOINED)
{
    enum { SIZE = 20 << 20 };

    OK(broadcast(0, 8, 0));
    if (me == ranks - 1)
        usleep(700000);
    char *buffer = me == 0 ? payload_new(SIZE, 1) : buffer_new(SIZE);
    OK(wu_broadcast(job, 0, buffer, SIZE));
    payload_check(buffer, SIZE, 1);
    buffer_free(buffer, SIZE);
}

/* The test kills a rank. */
CASE(broadcast_until_a_death, .start = JOINED, .parts = true)
{
    int rc = 0;

    for (int turn = 0; rc == 0; turn++) {
        rc = broadcast(0, LARGE, turn);
        if (turn == 1)
            printf("under way\n");
    }
    printf("%s %s\n", strerrorname_np(-rc), wu_error());
    CHECK(wu_barrier(job) < 0);
}

/* The root has the first argument's size, and the last rank the second's. */
CASE(broadcast_of_unequal_sizes, .start = JOINED, .parts = true)
{
    int rc = broadcast(0, (size_t)number_argument(me == ranks - 1), 0);

    CHECK(rc < 0 || me < ranks - 1);
    if (rc < 0)
        printf("%s\n", wu_error());
    CHECK(wu_barrier(job) < 0);
}

/* The last rank never comes to the second broadcast. */
CASE(broadcast_times_out, .ranks = 3, .start = JOINED, .parts = true)
{
    OK(broadcast(0, 8, 0));
    if (me == 2) {
        await_mark("gave-up");
        return;
    }
    int rc = broadcast(0, 30 << 20, 1);
    CHECK(rc == -ETIMEDOUT || rc == -ECONNRESET);
    if (me == 0)
        mark("gave-up");
}
