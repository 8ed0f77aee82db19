/* Makes the inputs of a reduction, and checks its result against the reference. */
#include "support/reduction.h"

#include <math.h>

/* The data repeats after this many elements, so that the reference is cheap. It is a prime, so a
 * block or a piece that goes to the wrong place is noticed. */
enum { PERIOD = 37 };

/* Sums and products of up to 9 of these floats are exact in every type. */
static uint64_t input_at(const struct reduction *reduction, int rank, size_t index)
{
    static const double usual[] = {1, -1, 2, -2, 0.5, -0.5, 1, 2};
    static const double unusual[] = {NAN, INFINITY, -INFINITY, 0.0, -0.0};
    uint64_t state = (uint64_t)reduction->turn << 32 | (uint64_t)rank << 16 | index;
    uint64_t random = next_random(&state) >> 8;

    if (!element_is_float(reduction->type))
        return (next_random(&state) | index % 2) >> (64 - 8 * element_size(reduction->type));
    return element_from(reduction->type, random % (size_t)(3 * ranks) == 0
                                             ? unusual[(random >> 16) % COUNT(unusual)]
                                             : usual[(random >> 16) % COUNT(usual)]);
}

static uint64_t result_at(const struct reduction *reduction, size_t index)
{
    uint64_t result = input_at(reduction, me, index);

    for (int rank = 0; rank < ranks; rank++)
        if (rank != me)
            result = element_combine(reduction->type, reduction->op, result,
                                     input_at(reduction, rank, index));
    return result;
}

void reduction_prepare(struct reduction *reduction)
{
    size_t each = element_size(reduction->type), shift = (size_t)reduction->turn % 3;

    check_context("call %d, type %d, op %d, count %zu, root %d, in place %d, turn %d",
                  reduction->call, reduction->type, reduction->op, reduction->count,
                  reduction->root, reduction->in_place, reduction->turn);
    reduction->out_size = reduction->count * each;
    reduction->in_size =
        reduction->out_size * (reduction->call == REDUCE_SCATTER ? (size_t)ranks : 1);
    reduction->in = buffer_new(reduction->in_size + shift) + shift;
    for (size_t i = 0; i < PERIOD && i * each < reduction->in_size; i++)
        element_store(reduction->type, reduction->in, i, input_at(reduction, me, i));
    for (size_t done = PERIOD * each, size = reduction->in_size; done < size; done *= 2)
        memcpy(reduction->in + done, reduction->in, done < size - done ? done : size - done);
    if (!reduction->in_place)
        reduction->out = buffer_new(reduction->out_size);
    else if (reduction->call == REDUCE_SCATTER && shift)
        reduction->out = reduction->in + (size_t)me * reduction->out_size;
    else
        reduction->out = reduction->in;
}

int reduction_call(const struct reduction *reduction, wu_request **request)
{
    const struct reduction r = *reduction;

    if (r.call == ALLREDUCE)
        return request ? wu_iallreduce(job, r.in, r.out, r.count, r.type, r.op, request)
                       : wu_allreduce(job, r.in, r.out, r.count, r.type, r.op);
    if (r.call == REDUCE)
        return request ? wu_ireduce(job, r.root, r.in, r.out, r.count, r.type, r.op, request)
                       : wu_reduce(job, r.root, r.in, r.out, r.count, r.type, r.op);
    return request ? wu_ireduce_scatter(job, r.in, r.out, r.count, r.type, r.op, request)
                   : wu_reduce_scatter(job, r.in, r.out, r.count, r.type, r.op);
}

static void check_repeats(const char *array, size_t size, size_t each)
{
    CHECK(size <= PERIOD * each || memcmp(array, array + PERIOD * each, size - PERIOD * each) == 0);
}

void reduction_check(const struct reduction *reduction)
{
    size_t each = element_size(reduction->type);
    size_t first = reduction->call == REDUCE_SCATTER ? (size_t)me * reduction->count : 0;
    bool has_result = reduction->call != REDUCE || reduction->root == me;

    if (has_result) {
        for (size_t i = 0; i < PERIOD && i < reduction->count; i++)
            EQUAL(element_load(reduction->type, reduction->out, i),
                  result_at(reduction, (first + i) % PERIOD));
        check_repeats(reduction->out, reduction->out_size, each);
    } else if (!reduction->in_place) {
        check_all_bytes(reduction->out, reduction->out_size, BLANK);
    }
    if (has_result && reduction->in_place)
        return;
    for (size_t i = 0; i < PERIOD && i < reduction->count; i++)
        EQUAL(element_load(reduction->type, reduction->in, i), input_at(reduction, me, i));
    check_repeats(reduction->in, reduction->in_size, each);
}

void reduction_free(struct reduction *reduction)
{
    size_t shift = (size_t)reduction->turn % 3;

    if (!reduction->in_place)
        buffer_free(reduction->out, reduction->out_size);
    check_all_bytes(reduction->in - shift, shift, BLANK);
    buffer_free(reduction->in - shift, reduction->in_size + shift);
}

void reduce_and_check(struct reduction reduction)
{
    wu_request *request;

    reduction_prepare(&reduction);
    if (reduction.turn % 2 && (reduction.turn / 2 + me) % 2)
        OK(outcome(reduction_call(&reduction, &request), &request));
    else
        OK(reduction_call(&reduction, NULL));
    reduction_check(&reduction);
    reduction_free(&reduction);
}
