/* The collectives. Five ranks make no tree or ring come out even. */
#include "support/reduction.h"

static const size_t sizes[] = {0, 1, 13, SMALL + 1, 70000, LARGE + 3};

CASE(a_barrier_holds_until_the_last_arrives, .ranks = 5, .start = JOINED)
{
    for (int last = 0; last < ranks; last++) {
        if (me == last) {
            serve_for(10);
            mark(numbered("arrived", last));
        }
        OK(wu_barrier(job));
        OK(access(numbered("arrived", last), F_OK));
    }
}

static void allgather_sizes(void)
{
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        char *mine = payload_new(size, seed_of(me, (int64_t)i));
        char *all = buffer_new(size * (size_t)ranks);
        check_context("%zu bytes", size);
        OK(wu_allgather(job, mine, size, all));
        for (int rank = 0; rank < ranks; rank++)
            payload_check(all + size * (size_t)rank, size, seed_of(rank, (int64_t)i));
        buffer_free(mine, size);
        buffer_free(all, size * (size_t)ranks);
    }
}

static void broadcast_sizes(void)
{
    for (int root = 0; root < ranks; root++)
        for (size_t i = 0; i < COUNT(sizes); i++) {
            uint64_t seed = seed_of(root, (int64_t)i);
            char *buffer = me == root ? payload_new(sizes[i], seed) : buffer_new(sizes[i]);
            check_context("%zu bytes from rank %d", sizes[i], root);
            OK(wu_broadcast(job, root, buffer, sizes[i]));
            payload_check(buffer, sizes[i], seed);
            buffer_free(buffer, sizes[i]);
        }
}

CASE(allgather_orders_by_rank, .ranks = 5, .start = JOINED)
{
    allgather_sizes();
}

CASE(broadcast_works_from_every_root, .ranks = 5, .start = JOINED)
{
    broadcast_sizes();
}

/* By recursive doubling, by halving, and round a ring. */
CASE(reductions_work_in_each_way, .ranks = 3, .start = JOINED)
{
    static const size_t counts[] = {3, 5000, 100001};

    for (int turn = 0; turn < 9; turn++)
        reduce_and_check((struct reduction){turn % 3, WU_FLOAT32, WU_SUM, .count = counts[turn / 3],
                                            .root = 1, .in_place = turn % 2, .turn = turn});
}

CASE(collectives_work_for_one_rank, .ranks = 1)
{
    allgather_sizes();
    broadcast_sizes();
    OK(wu_fence(job));
}

CASE(collectives_in_a_row_do_not_mix, .ranks = 4)
{
    for (int i = 0; i < repeats(500, 30); i++) {
        int value = me == i % ranks ? i : -1, mine = i + me, all[4];
        OK(wu_broadcast(job, i % ranks, &value, sizeof value));
        EQUAL(value, i);
        OK(wu_allgather(job, &mine, sizeof mine, all));
        for (int rank = 0; rank < 4; rank++)
            EQUAL(all[rank], i + rank);
    }
}

CASE(wildcards_never_see_collectives, .ranks = 3)
{
    wu_request *request;
    wu_status status;
    OK(wu_irecv(job, WU_ANY_RANK, WU_ANY_TAG, NULL, 0, &request));
    if (me == 0)
        EQUAL(wu_probe(job, WU_ANY_RANK, WU_ANY_TAG, &status, A_WHILE_MS), -ETIMEDOUT);
    allgather_sizes();
    OK(wu_fence(job));
    OK(wu_cancel(request));
    EQUAL(finish(&request), -ECANCELED);
}

CASE(unreceived_messages_do_not_starve_collectives, .ranks = 2)
{
    enum { MOST = 3000 };
    static wu_request *requests[MOST];
    int queued = repeats(MOST, 600);
    char *data = payload_new(SMALL, seed_of(me, 1));
    for (int i = 0; i < queued; i++)
        OK(wu_isend(job, 1 - me, 1, data, SMALL, &requests[i]));
    OK(wu_barrier(job));
    allgather_sizes();
    broadcast_sizes();
    OK(wu_fence(job));
    for (int i = 0; i < queued; i++)
        recv_payload(1 - me, 1, SMALL);
    finish_all(requests, (size_t)queued);
    buffer_free(data, SMALL);
}

/* Rank 1 comes too late. */
CASE(an_aborted_collective_fails_everywhere_and_keeps_the_peer, .ranks = 2, .parts = true)
{
    char *buffer = buffer_new(LARGE);
    wu_request *requests[3];
    wu_status status;

    if (me == 0) {
        OK(wu_ibroadcast(job, 0, buffer, LARGE, &requests[0]));
        OK(wu_ibarrier(job, &requests[1]));
        OK(wu_ibarrier(job, &requests[2]));
        OK(wu_abort(requests[2]));
        REFUSED(wu_wait(&requests[2], NULL, 0), ECANCELED, "wu_barrier failed");
        EQUAL(wu_wait(&requests[0], NULL, A_WHILE_MS), -ETIMEDOUT);
        OK(wu_abort(requests[0]));
        REFUSED(wu_wait(&requests[0], &status, 0), ECANCELED, "while waiting for rank 1");
        EQUAL(status.rank, 1);
        REFUSED(wu_wait(&requests[1], NULL, 0), ECANCELED, "an earlier collective");
        mark("aborted");
    } else {
        await_mark("aborted");
        EQUAL(wu_broadcast(job, 0, buffer, LARGE), -ECONNRESET);
    }
    buffer_free(buffer, LARGE);
    talk_with(1 - me);
}

CASE(leaving_abandons_collectives, .ranks = 2, .parts = true)
{
    struct reduction sum = {ALLREDUCE, WU_INT32, WU_SUM, .count = LARGE / 4};
    wu_request *requests[2];

    reduction_prepare(&sum);
    OK(reduction_call(&sum, &requests[0]));
    if (me == 0) {
        OK(wu_ibarrier(job, &requests[1]));
        leave();
        mark("left");
    } else {
        serve_until_mark("left");
        EQUAL(finish(&requests[0]), -ECONNRESET);
    }
    reduction_free(&sum);
}

/* Survivors stay in the job until all have returned, so that no rank's leaving frees another. */
static void survive(int victim, int (*collective)(void))
{
    if (me == victim)
        die();
    int rc = collective();
    CHECK(rc == 0 || rc == -ECONNRESET);
    mark(numbered("returned", me));
    for (int rank = 0; rank < ranks; rank++)
        if (rank != victim)
            serve_until_mark(numbered("returned", rank));

    char byte = 0, all[5];
    EQUAL(wu_barrier(job), -ECONNRESET);
    CHECK(wu_broadcast(job, me, &byte, 1) < 0);
    CHECK(wu_allgather(job, &byte, 1, all) < 0);
    CHECK(wu_fence(job) < 0);
    for (int rank = 0; rank < ranks; rank++)
        if (rank != victim)
            talk_with(rank);
}

static int barrier(void)
{
    int rc = wu_barrier(job);
    CHECK(rc < 0);
    return rc;
}

static int fence(void)
{
    OK(wu_publish(job, WU_SCOPE_ALL, "key", "value", 5));
    return wu_fence(job);
}

static char large[6][LARGE];

static int large_allgather(void)
{
    return wu_allgather(job, large[5], LARGE, large);
}

static int large_broadcast(void)
{
    return wu_broadcast(job, 0, large, LARGE);
}

CASE(a_death_fails_a_barrier_but_not_messages, .ranks = 5, .parts = true)
{
    survive(3, barrier);
}

CASE(a_death_ends_a_fence, .ranks = 5, .parts = true)
{
    survive(0, fence);
}

CASE(a_death_ends_an_allgather, .ranks = 5, .parts = true)
{
    survive(4, large_allgather);
}

CASE(a_death_on_the_way_ends_a_broadcast, .ranks = 5, .parts = true)
{
    survive(2, large_broadcast);
}

CASE(the_death_of_the_root_ends_a_broadcast, .ranks = 5, .parts = true)
{
    survive(0, large_broadcast);
}
