/* wireup perf bcast and allreduce: all ranks make one collective call again and again, for each
 * size. Rank 0 broadcasts by the method that the `broadcast` setting chooses; the sum is of floats.
 */
#include "bench/perf/tests.h"

#include "analyze/perf.h"
#include "bench/coordinator/pattern.h"
#include "bench/perf/pacer.h"
#include "common/terminal.h"

#include <stdlib.h>
#include <string.h>

#define BUDGET 0.75 /* seconds for each size, if the options set no limit */

/* To run `count` calls, with no reply; or, if that is 0, to set up for a new size. */
struct batch_order {
    long count;
    size_t size;
};

struct batch_reply {
    bool has_memory;
    long corrupt; /* calls of the size before */
};

static const struct field order_fields[] = {
    FIELD(struct batch_order, count), FIELD(struct batch_order, size), {0}};
static const struct field reply_fields[] = {
    FIELD(struct batch_reply, has_memory), FIELD(struct batch_reply, corrupt), {0}};

struct collective_run {
    struct coordinator *coordinator;
    const struct test_options *options;
    void *buffer; /* for a sum: the result, and then the input */
    size_t size;
    uint64_t sequence;
    long corrupt;
};

static bool sums(const struct collective_run *test)
{
    return test->coordinator->test == &allreduce_test;
}

/* Ranks add to this a small number of their own. Even the sum of a million is exact. */
static int shared_term(const struct collective_run *test, size_t index)
{
    return (int)((index + 1000003 * test->sequence) * UINT64_C(0x9e3779b97f4a7c15) >> 61);
}

static void fill_terms(const struct collective_run *test)
{
    size_t count = test->size / sizeof(float);
    float *terms = (float *)test->buffer + count;

    for (size_t i = 0; i < count; i++)
        terms[i] = (float)(shared_term(test, i) + 1 + test->coordinator->rank % 2);
}

static bool sums_are_right(const struct collective_run *test)
{
    const float *results = test->buffer;
    int ranks = test->coordinator->size;
    int own_terms = ranks + ranks / 2;

    for (size_t i = 0; i < test->size / sizeof(float); i++)
        if (results[i] != (float)(ranks * shared_term(test, i) + own_terms))
            return false;
    return true;
}

static struct batch_reply set_up(struct collective_run *test, size_t size)
{
    long corrupt = test->corrupt;

    free(test->buffer);
    test->buffer = calloc(sums(test) ? 2 : 1, size ? size : 1);
    test->size = size;
    test->corrupt = 0;
    if (test->buffer)
        pattern_spoil(test->buffer, size, test->sequence);
    if (test->buffer && sums(test))
        fill_terms(test);
    return (struct batch_reply){test->buffer != NULL, corrupt};
}

static int broadcast_once(struct collective_run *test)
{
    bool verify = test->options->verify, is_root = test->coordinator->rank == 0;

    if (verify && is_root)
        pattern_fill(test->buffer, test->size, test->sequence);
    int rc = wu_broadcast(test->coordinator->job, 0, test->buffer, test->size);
    if (rc == 0 && verify && !is_root)
        test->corrupt += pattern_check(test->buffer, test->size, test->sequence) < test->size;
    return rc;
}

static int sum_once(struct collective_run *test)
{
    size_t count = test->size / sizeof(float);
    float *results = test->buffer;

    if (test->options->verify)
        fill_terms(test);
    int rc =
        wu_allreduce(test->coordinator->job, results + count, results, count, WU_FLOAT32, WU_SUM);
    if (rc == 0 && test->options->verify)
        test->corrupt += !sums_are_right(test);
    return rc;
}

/* It ends with a barrier, so it lasts until the slowest rank has the data. */
static int run_batch(struct collective_run *test, long count)
{
    for (; count > 0; count--, test->sequence++) {
        if (coordinator_must_stop(test->coordinator))
            return -EINTR;
        int rc = sums(test) ? sum_once(test) : broadcast_once(test);
        if (rc < 0)
            return rc;
    }
    return wu_barrier(test->coordinator->job);
}

/* ---- Rank 0 ---- */

/* Has every rank make a buffer of `size`, and say what arrived corrupt in its old one. Returns
 * whether all could. */
static bool change_size(struct collective_run *test, size_t size, struct result *result)
{
    struct coordinator *coordinator = test->coordinator;
    double deadline = now() + coordinator->limit + (double)size / 1e8;
    size_t old_size = test->size;
    bool all_ready = true;

    coordinator_order_all(coordinator, order_fields, &(struct batch_order){.size = size});
    struct batch_reply reply = set_up(test, size);
    for (int rank = 0; rank < coordinator->size; rank++) {
        if (rank &&
            !coordinator_collect(coordinator, rank, deadline, RANK_DIED, reply_fields, &reply)) {
            all_ready = false;
            continue;
        }
        if (reply.corrupt)
            *ARRAY_ADD(result->perf.errors) =
                (struct perf_error){rank, NONE, old_size, reply.corrupt};
        if (!reply.has_memory && all_ready)
            result_fail(result, STATUS_CANNOT_RUN, "Choose a smaller -s",
                        "rank %d has no memory for %s", rank, show_size(size).text);
        all_ready &= reply.has_memory;
    }
    return all_ready;
}

static void add_row(const struct collective_run *test, const struct pacer *pacer,
                    struct result *result)
{
    wu_job *job = test->coordinator->job;
    const char *means = wu_peer_info(job, 0, "broadcast");
    bool is_multicast = !sums(test) && strcmp(means, "tree") != 0;
    struct perf_row *row =
        perf_add_row(&result->perf.rows, NONE, NONE, test->size,
                     is_multicast ? means : wu_peer_info(job, wu_size(job) - 1, "transport"));

    row->method = sums(test) ? "float32 sum" : is_multicast ? "multicast" : "tree";
    perf_row_set_rate(row, pacer->messages, pacer->seconds);
    if (sums(test))
        row->mean_us = 1e6 / row->messages_per_s;
}

/* Reports the library's error, unless a signal or a lost rank explains it. */
static void report_failed_batch(struct coordinator *coordinator, struct result *result)
{
    const char *why = keep_text(wu_error());
    bool interrupted = interrupt_signal();

    wu_poll(coordinator->job, NULL, 0, COORDINATOR_SLICE_MS);
    coordinator_poll_deaths(coordinator);
    if (!interrupted && coordinator_has_all(coordinator))
        result_fail(result, STATUS_CANNOT_RUN, NULL, "%s", why);
}

static bool measure(struct collective_run *test, struct result *result, int done, int due)
{
    struct pacer pacer = pacer_start(test->options->count, test->options->duration, BUDGET);
    int rc = 0;

    for (long count; rc == 0 && (count = pacer_next(&pacer)) && !interrupt_signal();) {
        progress_show((done + pacer_fraction(&pacer)) / due, "%s %s",
                      sums(test) ? "summing" : "broadcasting", show_size(test->size).text);
        coordinator_order_all(test->coordinator, order_fields,
                              &(struct batch_order){.count = count});
        double began = now();
        if ((rc = run_batch(test, count)) == 0)
            pacer_record(&pacer, count, now() - began);
        else
            report_failed_batch(test->coordinator, result);
    }
    if (pacer.messages)
        add_row(test, &pacer, result);
    return rc == 0;
}

/* A sum takes whole floats. */
static size_t usable_size(const struct collective_run *test, size_t size)
{
    return sums(test) ? (size + sizeof(float) - 1) / sizeof(float) * sizeof(float) : size;
}

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct result *result)
{
    const struct sizes *sizes = options_sizes(options);
    struct collective_run test = {.coordinator = coordinator, .options = options};
    bool going = true;

    result->verify = options->verify;
    for (int i = 0; i < sizes->count && going && !interrupt_signal(); i++)
        going = change_size(&test, usable_size(&test, sizes->bytes[i]), result) &&
                measure(&test, result, i, sizes->count);
    change_size(&test, 0, result);
    result->complete &= going;
    free(test.buffer);
}

/* ---- The other ranks ---- */

static void follow(struct coordinator *coordinator, const struct test_options *options)
{
    struct collective_run test = {.coordinator = coordinator, .options = options};
    struct batch_order order;

    while (coordinator_next_order(coordinator, INFINITY, order_fields, &order)) {
        if (order.count) {
            run_batch(&test, order.count); /* if it fails here, it fails on rank 0 too */
        } else {
            struct batch_reply reply = set_up(&test, order.size);
            coordinator_reply(coordinator, reply_fields, &reply);
        }
    }
    free(test.buffer);
}

const struct test bcast_test = {lead, follow, judge_bcast, .fewest_ranks = 2};
const struct test allreduce_test = {lead, follow, judge_allreduce, .fewest_ranks = 2};
