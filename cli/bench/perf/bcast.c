/* wireup perf bcast: rank 0 broadcasts each size to all the others, by the method that the
 * `broadcast` setting chooses. */
#include "bench/perf/tests.h"

#include "analyze/perf.h"
#include "bench/coordinator/pattern.h"
#include "bench/perf/pacer.h"
#include "common/terminal.h"

#include <stdlib.h>
#include <string.h>

#define BUDGET 0.75 /* seconds for each size, if the options set no limit */

/* To run `count` broadcasts, with no reply; or, if that is 0, to set up for a new size. */
struct bcast_order {
    long count;
    size_t size;
};

struct bcast_reply {
    bool has_memory;
    long corrupt; /* broadcasts of the size before */
};

static const struct field order_fields[] = {
    FIELD(struct bcast_order, count), FIELD(struct bcast_order, size), {0}};
static const struct field reply_fields[] = {
    FIELD(struct bcast_reply, has_memory), FIELD(struct bcast_reply, corrupt), {0}};

struct bcast_state {
    struct coordinator *coordinator;
    const struct test_options *options;
    void *buffer;
    size_t size;
    uint64_t sequence;
    long corrupt;
};

static struct bcast_reply set_up(struct bcast_state *test, size_t size)
{
    long corrupt = test->corrupt;

    free(test->buffer);
    test->buffer = malloc(size ? size : 1);
    test->size = size;
    test->corrupt = 0;
    if (test->buffer)
        pattern_spoil(test->buffer, size, test->sequence);
    return (struct bcast_reply){test->buffer != NULL, corrupt};
}

/* It ends with a barrier, so it lasts until the slowest rank has the data. */
static int run_batch(struct bcast_state *test, long count)
{
    bool verify = test->options->verify, is_root = test->coordinator->rank == 0;

    for (; count > 0; count--, test->sequence++) {
        if (coordinator_must_stop(test->coordinator))
            return -EINTR;
        if (verify && is_root)
            pattern_fill(test->buffer, test->size, test->sequence);
        int rc = wu_broadcast(test->coordinator->job, 0, test->buffer, test->size);
        if (rc < 0)
            return rc;
        if (verify && !is_root)
            test->corrupt += pattern_check(test->buffer, test->size, test->sequence) < test->size;
    }
    return wu_barrier(test->coordinator->job);
}

/* ---- Rank 0 ---- */

/* Has every rank make a buffer of `size`, and say what arrived corrupt in its old one. Returns
 * whether all could. */
static bool change_size(struct bcast_state *test, size_t size, struct result *result)
{
    struct coordinator *coordinator = test->coordinator;
    double deadline = now() + coordinator->limit + (double)size / 1e8;
    size_t old_size = test->size;
    bool all_ready = true;

    coordinator_order_all(coordinator, order_fields, &(struct bcast_order){.size = size});
    struct bcast_reply reply = set_up(test, size);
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

static void add_row(const struct bcast_state *test, const struct pacer *pacer,
                    struct result *result)
{
    wu_job *job = test->coordinator->job;
    const char *means = wu_peer_info(job, 0, "broadcast");
    bool is_tree = strcmp(means, "tree") == 0;
    struct perf_row *row =
        perf_add_row(&result->perf.rows, NONE, NONE, test->size,
                     is_tree ? wu_peer_info(job, wu_size(job) - 1, "transport") : means);

    row->method = is_tree ? "tree" : "multicast";
    perf_row_set_rate(row, pacer->messages, pacer->seconds);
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

static bool measure(struct bcast_state *test, struct result *result, int done, int due)
{
    struct pacer pacer = pacer_start(test->options->count, test->options->duration, BUDGET);
    int rc = 0;

    for (long count; rc == 0 && (count = pacer_next(&pacer)) && !interrupt_signal();) {
        progress_show((done + pacer_fraction(&pacer)) / due, "broadcasting %s",
                      show_size(test->size).text);
        coordinator_order_all(test->coordinator, order_fields,
                              &(struct bcast_order){.count = count});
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

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct result *result)
{
    const struct sizes *sizes = options_sizes(options);
    struct bcast_state test = {.coordinator = coordinator, .options = options};
    bool going = true;

    result->verify = options->verify;
    for (int i = 0; i < sizes->count && going && !interrupt_signal(); i++)
        going =
            change_size(&test, sizes->bytes[i], result) && measure(&test, result, i, sizes->count);
    change_size(&test, 0, result);
    result->complete &= going;
    free(test.buffer);
}

/* ---- The other ranks ---- */

static void follow(struct coordinator *coordinator, const struct test_options *options)
{
    struct bcast_state test = {.coordinator = coordinator, .options = options};
    struct bcast_order order;

    while (coordinator_next_order(coordinator, INFINITY, order_fields, &order)) {
        if (order.count) {
            run_batch(&test, order.count); /* if it fails here, it fails on rank 0 too */
        } else {
            struct bcast_reply reply = set_up(&test, order.size);
            coordinator_reply(coordinator, reply_fields, &reply);
        }
    }
    free(test.buffer);
}

const struct test bcast_test = {lead, follow, judge_bcast, .fewest_ranks = 2};
