/* Collectives that fail, because ranks disagree, die or leave. A failure ends a job's collectives
 * for good, so each trial has a job of its own. */
#include "support/reduction.h"

#include <sys/wait.h>

/* ---- Disagreement ---- */

enum { FEW = 3, SOME = 9000, MANY = 200000, RANKS_MAX = 8 };

static float *in, *out;

/* Not static arrays, because other scenarios run under a small limit on memory. */
static void allocate_buffers(void)
{
    CHECK(in = calloc((size_t)RANKS_MAX * MANY, sizeof *in));
    CHECK(out = calloc((size_t)RANKS_MAX * MANY, sizeof *out));
}

enum call { SUM, MAX, SUM_INTEGERS, TO_ROOT, SCATTER, BROADCAST, GATHER, BARRIER, FENCE, ALLTOALL };

struct arguments {
    enum call call;
    size_t count;
    int root;
};

/* Every part has FEW elements, but for the one that this rank sends to the next. */
static int alltoall(size_t count)
{
    struct iovec to[RANKS_MAX], from[RANKS_MAX];

    for (int rank = 0; rank < ranks; rank++) {
        to[rank] = (struct iovec){in, sizeof *in * (rank == (me + 1) % ranks ? count : FEW)};
        from[rank] = (struct iovec){out + (size_t)rank * FEW, sizeof *out * FEW};
    }
    return wu_alltoall(job, to, from);
}

static int make_call(struct arguments given)
{
    switch (given.call) {
    case TO_ROOT:
        return wu_reduce(job, given.root, in, out, given.count, WU_FLOAT32, WU_SUM);
    case SCATTER:
        return wu_reduce_scatter(job, in, out, given.count, WU_FLOAT32, WU_SUM);
    case BROADCAST:
        return wu_broadcast(job, given.root, out, given.count);
    case GATHER:
        return wu_allgather(job, in, given.count, out);
    case BARRIER:
        return wu_barrier(job);
    case FENCE:
        return wu_fence(job);
    case ALLTOALL:
        return alltoall(given.count);
    default:
        return wu_allreduce(job, in, out, given.count,
                            given.call == SUM_INTEGERS ? WU_INT32 : WU_FLOAT32,
                            given.call == MAX ? WU_MAX : WU_SUM);
    }
}

static const struct disagreement {
    struct arguments most, odd_one;
    const char *subject;
} disagreements[] = {
    {{SUM, FEW, 0}, {SUM, FEW + 1, 0}, "count"},
    {{SUM, FEW, 0}, {SUM, 0, 0}, "count"},
    {{SUM, 0, 0}, {SUM, MANY, 0}, "count"},
    {{SUM, MANY, 0}, {SUM, FEW, 0}, "count"},
    {{SUM, SOME, 0}, {SUM, MANY, 0}, "count"},
    {{SUM, MANY, 0}, {SUM, MANY - 1, 0}, "count"},
    {{SCATTER, SOME, 0}, {SCATTER, 0, 0}, "count"},
    {{SUM, FEW, 0}, {SUM_INTEGERS, FEW, 0}, "type"},
    {{SUM, MANY, 0}, {SUM_INTEGERS, MANY, 0}, "type"},
    {{SUM, 0, 0}, {MAX, 0, 0}, "operation"},
    {{SUM, MANY, 0}, {MAX, MANY, 0}, "operation"},
    {{TO_ROOT, FEW, 0}, {TO_ROOT, FEW, 1}, "root"},
    {{BROADCAST, FEW, 0}, {BROADCAST, FEW, 1}, "root"},
    {{BROADCAST, MANY, 1}, {BROADCAST, MANY, 0}, "root"},
    {{BROADCAST, 0, 0}, {BROADCAST, MANY, 0}, "size"},
    {{GATHER, MANY, 0}, {GATHER, 0, 0}, "size"},
    {{ALLTOALL, FEW, 0}, {ALLTOALL, 0, 0}, "size"},
    {{ALLTOALL, FEW, 0}, {ALLTOALL, MANY, 0}, "size"},
    {{SUM, MANY, 0}, {TO_ROOT, MANY, 0}, "call"},
    {{BARRIER, 0, 0}, {BROADCAST, MANY, 0}, "call"},
    {{FENCE, 0, 0}, {GATHER, 8, 0}, "call"},
    {{ALLTOALL, FEW, 0}, {SUM, 2, 0}, "call"},
};

/* No rank leaves before all have their errors, or some would report its leaving instead. */
static void meet_without_collectives(int absent)
{
    int host = absent == 0;

    for (int round = 0; round < 2; round++)
        for (int rank = 0; rank < ranks; rank++) {
            if (rank == absent || rank == me || (me != host && rank != host))
                continue;
            if ((me == host) == round)
                OK(wu_send(job, rank, 0, NULL, 0));
            else
                OK(wu_recv(job, rank, 0, NULL, 0, NULL));
        }
}

CASE(ranks_disagree, .start = NOT_JOINED, .parts = true)
{
    allocate_buffers();
    char words[64];

    for (int i = 0; i < (int)COUNT(disagreements); i++) {
        const struct disagreement *trial = &disagreements[i];
        check_context("trial %d", i);
        join();
        snprintf(words, sizeof words, "the ranks disagree on the %s: ", trial->subject);
        REFUSED(make_call(me == i % ranks ? trial->odd_one : trial->most), EINVAL, words);
        printf("%s\n", wu_error());
        REFUSED(wu_barrier(job), EINVAL, "because an earlier collective did");
        meet_without_collectives(-1);
        leave();
    }
}

/* ---- Death ---- */

/* Ranks on other hosts that had yet to dial the victim would keep trying for peer_timeout. */
static void join_and_connect(void)
{
    join();
    for (int rank = 0; rank < ranks; rank++)
        OK(wu_connect(job, rank, WU_FOREVER));
    OK(wu_barrier(job));
    meet_without_collectives(-1);
}

/* The victim is a child process. Each of its polls takes about one step, since the others have time
 * to catch up in between. */
static void die_after_polls(struct reduction reduction, int polls)
{
    wu_request *request;
    int status;
    pid_t child = fork();

    if (child > 0) {
        EQUAL(waitpid(child, &status, 0), child);
        EQUAL(status, 0);
        return;
    }
    join_and_connect();
    reduction_prepare(&reduction);
    if (polls >= 0)
        OK(reduction_call(&reduction, &request));
    for (; polls > 0; polls--) {
        usleep(300);
        wu_wait(&request, NULL, 0);
    }
    die();
}

static void survive(struct reduction reduction, int victim)
{
    wu_request *requests[2];
    char words[32];
    wu_status status;

    join_and_connect();
    reduction_prepare(&reduction);
    OK(reduction_call(&reduction, &requests[0]));
    OK(wu_ibarrier(job, &requests[1]));
    int rc = finish(&requests[0]);
    if (rc == 0)
        reduction_check(&reduction);
    else
        EQUAL(rc, -ECONNRESET);
    printf("%s\n", rc ? "failed" : "ended");
    reduction_free(&reduction);
    REFUSED(wu_wait(&requests[1], &status, WU_FOREVER), ECONNRESET, "wu_barrier failed");
    EQUAL(status.rank, victim);
    snprintf(words, sizeof words, "rank %d ", victim);
    CONTAINS(wu_error(), words);
    meet_without_collectives(victim);
    leave();
}

/* Before the call, and at each stage of recursive doubling, of halving, and of both rings. */
CASE(a_rank_dies_at_each_stage, .start = NOT_JOINED, .parts = true)
{
    allocate_buffers();
    static const int polls[] = {-1, 0, 1, 2, 3, 5, 8, 13, 21};
    static const struct reduction reductions[] = {
        {ALLREDUCE, WU_FLOAT32, WU_SUM, .count = FEW},
        {ALLREDUCE, WU_FLOAT32, WU_SUM, .count = SOME},
        {REDUCE, WU_FLOAT32, WU_SUM, .count = MANY / 2},
        {REDUCE_SCATTER, WU_FLOAT32, WU_SUM, .count = SOME},
    };

    join(); /* to learn the rank */
    OK(wu_barrier(job));
    leave();
    for (int i = 0; i < (int)(COUNT(reductions) * COUNT(polls)); i++) {
        struct reduction reduction = reductions[i / (int)COUNT(polls)];
        reduction.turn = i;
        if (me == i % ranks)
            die_after_polls(reduction, polls[i % (int)COUNT(polls)]);
        else
            survive(reduction, i % ranks);
    }
}

/* ---- Sub-jobs ---- */

/* Ranks 0 and 1 meet in the check and leave at once. Ranks 2 and 3 come only after that. */
CASE(a_disagreement_outruns_the_leaving_that_follows, .ranks = 4)
{
    allocate_buffers();
    wu_job *part;
    int value = 0;

    OK(wu_split(job, 0, me, &part));
    for (int early = 0; me >= 2 && early < 2; early++)
        OK(wu_recv(job, early, 0, NULL, 0, NULL));
    REFUSED(wu_allreduce(part, &value, &value, 1, WU_INT32, me ? WU_SUM : WU_MAX), EINVAL,
            "disagree on the operation");
    OK(wu_leave(part));
    for (int late = 2; me < 2 && late < 4; late++)
        OK(wu_send(job, late, 0, NULL, 0));
}

/* The members are in another order than in the job. Leaving frees a call that is under way. */
CASE(reduce_in_a_subjob, .start = JOINED)
{
    allocate_buffers();
    static const size_t counts[] = {FEW, SOME, MANY};
    wu_job *whole = job, *part;
    wu_request *request;

    OK(wu_split(job, 0, me % 2 ? me : -me, &part));
    job = part;
    me = wu_rank(part);
    for (int turn = 0; turn < 9; turn++)
        reduce_and_check((struct reduction){turn % 3, WU_BFLOAT16, WU_SUM, .root = 1,
                                            .count = counts[turn / 3], .turn = turn});
    job = whole;
    OK(wu_barrier(job));
    if (me > 0)
        OK(wu_iallreduce(part, in, out, MANY, WU_FLOAT32, WU_SUM, &request));
    OK(wu_barrier(job));
    OK(wu_leave(part));
    me = wu_rank(job);
    OK(wu_barrier(job));
}
