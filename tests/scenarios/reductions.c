/* Reductions and all-to-all, on any number of ranks and hosts. */
#include "../../src/coll/thresholds.h"
#include "support/reduction.h"

#include <fenv.h>
#include <poll.h>

static int turn;

/* The turn varies the rest. */
static void reduce_in_turn(enum reduction_call call, int pairing, size_t count)
{
    turn++;
    reduce_and_check((struct reduction){call, pairing_type(pairing), pairing_op(pairing),
                                        .count = count, .root = turn / 5 % ranks,
                                        .in_place = turn / 7 % 2, .turn = turn});
}

/* The greatest count that is within `size` bytes, and the next. */
static void reduce_either_side(enum reduction_call call, int pairing, size_t size)
{
    size_t count = size / element_size(pairing_type(pairing));

    reduce_in_turn(call, pairing, count);
    reduce_in_turn(call, pairing, count + 1);
}

/* The argument is the number of hosts. Every pairing of a type and an operation is tried with 0, 1,
 * and either side of the first threshold. At the others they take turns, unless there is a second
 * argument. */
CASE(reductions_match_the_reference, .start = JOINED)
{
    size_t hosts = (size_t)number_argument(0), leaders = hosts == 1 ? (size_t)ranks : hosts;
    size_t doubling = hosts == 1 ? HOST_DOUBLING_MAX : NETWORK_DOUBLING_MAX;
    size_t block = hosts == 1 ? HOST_BLOCK_MAX : NETWORK_BLOCK_MAX;
    const struct {
        enum reduction_call call;
        size_t size;
    } thresholds[] = {
        {ALLREDUCE, HOST_PIECE},
        {ALLREDUCE, 2 * HOST_PIECE},
        {ALLREDUCE, leaders * RING_BLOCK_MIN - 1},
        {ALLREDUCE, leaders * block},
        {ALLREDUCE, hosts == 1 ? 0 : NETWORK_PIECE},
        {REDUCE, leaders * RING_BLOCK_MIN - 1},
        {REDUCE, REDUCE_SEGMENT_MAX},
        {REDUCE_SCATTER, HOST_PIECE},
        {REDUCE_SCATTER, block},
    };

    for (int pairing = 0; pairing < PAIRINGS; pairing++) {
        enum reduction_call call = (pairing + ranks) % 2 ? REDUCE : REDUCE_SCATTER;
        for (size_t count = 0; count <= 1; count++) {
            reduce_in_turn(ALLREDUCE, pairing, count);
            reduce_in_turn(call, pairing, count);
        }
        reduce_either_side(ALLREDUCE, pairing, doubling);
        reduce_either_side(call, pairing, call == REDUCE ? doubling : doubling / (size_t)ranks);
        for (size_t i = 0; i < COUNT(thresholds); i++)
            if (arguments[1] || (i * 8 + (size_t)ranks * 5 + hosts) % PAIRINGS == (size_t)pairing)
                reduce_either_side(thresholds[i].call, pairing, thresholds[i].size);
    }
}

/* So much that every lane takes several segments. */
CASE(reduce_many_segments, .start = JOINED)
{
    for (enum reduction_call call = 0; call < REDUCTION_CALLS; call++)
        for (int in_place = 0; in_place <= 1; in_place++)
            reduce_and_check((struct reduction){
                call, WU_FLOAT32, WU_SUM, .count = call == REDUCE_SCATTER ? 300001 : 900001,
                .root = ranks - 1, .in_place = in_place, .turn = ++turn});
}

/* Sums that depend on their order, with ranks that come late in turn, and one that rounds upwards.
 * It prints a hash, for the test to compare between ranks and between runs. */
CASE(sum_inexact_floats, .start = JOINED)
{
    static const size_t counts[] = {3, 1000, 9000, 100000};
    uint64_t hash = 0, state = (uint64_t)me;
    int late = (int)number_argument(0);

    if (me == late)
        fesetround(FE_UPWARD);
    for (size_t i = 0; i < COUNT(counts); i++) {
        uint32_t *values = malloc(counts[i] * sizeof *values);
        for (size_t at = 0; at < counts[i]; at++)
            values[at] = 0x3c000000 | (next_random(&state) & 0x83ffffff);
        values[0] = 0x7fc00001 + (uint32_t)me; /* NaNs that differ */
        if (me == (late + (int)i) % ranks)
            usleep(2000);
        OK(wu_allreduce(job, values, values, counts[i], WU_FLOAT32, WU_SUM));
        for (size_t at = 0; at < counts[i]; at++)
            hash = hash * 1000003 + values[at];
        free(values);
    }
    EQUAL(fegetround(), me == late ? FE_UPWARD : FE_TONEAREST);
    printf("hash %llx\n", (unsigned long long)hash);
}

CASE(a_large_allreduce_takes_little_memory, .start = JOINED)
{
    struct reduction large = {ALLREDUCE, WU_UINT64, WU_SUM, .count = (64 << 20) / 8,
                              .in_place = true};

    reduction_prepare(&large);
    long before_kib = self_status("VmRSS");
    OK(reduction_call(&large, NULL));
    printf("grew %ld KiB\n", self_status("VmHWM") - before_kib);
    AT_MOST(self_status("VmHWM") - before_kib, 8 * 1024 - 1);
    reduction_check(&large);
    reduction_free(&large);
}

/* The test counts what each host sends. */
CASE(allreduce_on_cue, .start = JOINED)
{
    await_mark("counting");
    reduce_and_check(
        (struct reduction){ALLREDUCE, WU_UINT8, WU_MAX, .count = (size_t)number_argument(0)});
    printf("reduced\n");
    await_mark("counted");
}

/* ---- All-to-all ---- */

enum pattern { MIXED, GATHER, SCATTER, NOTHING, PATTERNS };

static size_t part_size(enum pattern pattern, int sender, int receiver)
{
    static const size_t sizes[] = {1, 0, 70000, 41, 300000, 0, SMALL + 1};

    if (pattern == NOTHING || (pattern == GATHER && receiver) || (pattern == SCATTER && sender))
        return 0;
    return sizes[(sender * 3 + receiver) % (int)COUNT(sizes)] / (ranks > 9 ? 64 : 1);
}

CASE(alltoall_moves_parts_of_any_size, .start = JOINED)
{
    size_t size = 2 * (size_t)ranks * sizeof(struct iovec);
    struct iovec *to = calloc(1, size), *from = to + ranks, *copy = malloc(size);
    wu_request *request;

    for (enum pattern pattern = 0; pattern < PATTERNS; pattern++) {
        for (int rank = 0; rank < ranks; rank++) {
            size_t sent = part_size(pattern, me, rank), received = part_size(pattern, rank, me);
            to[rank] = (struct iovec){payload_new(sent, seed_of(me, rank)), sent};
            from[rank] = (struct iovec){buffer_new(received), received};
        }
        if (me % 2) {
            OK(wu_alltoall(job, to, from));
        } else {
            memcpy(copy, to, size);
            OK(wu_ialltoall(job, copy, copy + ranks, &request));
            memset(copy, 0xff, size);
            OK(finish(&request));
        }
        for (int rank = 0; rank < ranks; rank++) {
            payload_check(from[rank].iov_base, from[rank].iov_len, seed_of(rank, me));
            buffer_free(to[rank].iov_base, to[rank].iov_len);
            buffer_free(from[rank].iov_base, from[rank].iov_len);
        }
    }
    free(to);
    free(copy);
}

/* ---- Without blocking ---- */

enum { REDUCTIONS = 6, REQUESTS = REDUCTIONS + 3, BROADCAST_SIZE = 300000 };

struct batch {
    struct reduction reductions[REDUCTIONS];
    char *broadcast;
    int all[64];
    wu_request *requests[REQUESTS];
};

static void start_batch(struct batch *batch)
{
    wu_request **request = batch->requests;

    batch->broadcast = me == 1 ? payload_new(BROADCAST_SIZE, 1) : buffer_new(BROADCAST_SIZE);
    OK(wu_ibroadcast(job, 1, batch->broadcast, BROADCAST_SIZE, request++));
    for (int i = 0; i < REDUCTIONS; i++) {
        batch->reductions[i] = (struct reduction){i % REDUCTION_CALLS, WU_INT32, WU_SUM,
                                                  .count = i % 2 ? 5 : 100000, .turn = ++turn};
        reduction_prepare(&batch->reductions[i]);
        OK(reduction_call(&batch->reductions[i], request++));
    }
    OK(wu_iallgather(job, &me, sizeof me, batch->all, request++));
    OK(wu_ibarrier(job, request));
}

static void check_batch(struct batch *batch)
{
    payload_check(batch->broadcast, BROADCAST_SIZE, 1);
    buffer_free(batch->broadcast, BROADCAST_SIZE);
    for (int i = 0; i < REDUCTIONS; i++) {
        reduction_check(&batch->reductions[i]);
        reduction_free(&batch->reductions[i]);
    }
    for (int rank = 0; rank < ranks; rank++)
        EQUAL(batch->all[rank], rank);
}

static void sleep_in_event_loop(struct batch *batch)
{
    struct pollfd job_fd = {.fd = wu_fd(job), .events = POLLIN};
    wu_status ended;

    for (int i = 0; i < REQUESTS; i++)
        wu_detach(batch->requests[i], &batch->requests[i]);
    for (int next = 0; next < REQUESTS;) {
        if (wu_poll(job, &ended, 1, 0) == 1) {
            OK(ended.error);
            CHECK(ended.context == &batch->requests[next++]);
        } else if (wu_arm(job) == 0) {
            EQUAL(poll(&job_fd, 1, -1), 1);
        }
    }
}

/* They advance whatever the rank waits for: the last of them, a later collective, or a message. */
CASE(several_collectives_are_under_way, .start = JOINED)
{
    struct batch batch;
    char byte = 0;

    OK(wu_broadcast(job, 0, &byte, 1)); /* so that those below may go by multicast */
    for (int round = 0; round < 3; round++) {
        start_batch(&batch);
        if (round == 0 && me > 0)
            OK(wu_recv(job, me - 1, 0, NULL, 0, NULL));
        if (round == 1)
            OK(wu_barrier(job));
        if (round == 2)
            sleep_in_event_loop(&batch);
        for (int i = REQUESTS - 1; round < 2 && i >= 0; i--)
            OK(wu_wait(&batch.requests[i], NULL, i == REQUESTS - 1 ? WU_FOREVER : 0));
        if (round == 0 && me < ranks - 1)
            OK(wu_send(job, me + 1, 0, NULL, 0));
        check_batch(&batch);
    }
}

/* Only rank 0 makes a call between the start and the end. */
CASE(collectives_advance_with_no_call, .start = JOINED, .setting = "progress=thread")
{
    struct batch batch;
    char byte = 0;

    OK(wu_broadcast(job, 0, &byte, 1));
    start_batch(&batch);
    if (me > 0)
        await_mark("ended");
    finish_all(batch.requests, REQUESTS);
    if (me == 0)
        mark("ended");
    check_batch(&batch);
}

/* Rank 1 is absent. */
CASE(reduce_round_a_gap, .ranks = 4, .start = JOINED, .parts = true, .setting = "min_size=3")
{
    enum { MANY = 5000 };
    static int in[4 * MANY], out[MANY];
    int received[4] = {-1, -1, -1, -1};
    struct iovec to[4], from[4];

    for (int count = 1; count <= MANY; count += MANY - 1) {
        for (int i = 0; i < 4 * count; i++)
            in[i] = i + me;
        OK(wu_reduce_scatter(job, in, out, (size_t)count, WU_INT32, WU_SUM));
        for (int i = 0; i < count; i++)
            EQUAL(out[i], 3 * (me * count + i) + 5);
        OK(wu_reduce(job, 3, in, me == 3 ? out : NULL, (size_t)count, WU_INT32, WU_SUM));
        for (int i = 0; me == 3 && i < count; i++)
            EQUAL(out[i], 3 * i + 5);
    }
    for (int rank = 0; rank < 4; rank++) {
        to[rank] = (struct iovec){&in[rank], sizeof(int)};
        from[rank] = (struct iovec){&received[rank], sizeof(int)};
    }
    OK(wu_alltoall(job, to, from));
    CHECK(memcmp(received, (int[]){me, 0, me + 2, me + 3}, sizeof received) == 0);
}
