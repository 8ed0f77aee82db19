/* wireup perf lat and bw: rank 0 measures each size with each other rank in turn. */
#include "bench/perf/tests.h"

#include "analyze/perf.h"
#include "bench/perf/pacer.h"
#include "bench/perf/transfer.h"
#include "common/terminal.h"

#include <stdlib.h>
#include <string.h>

/* Seconds that a run takes by default, and the bounds on one row's share of them. */
#define RUN_BUDGET 3.0
#define LEAST_BUDGET 0.2
#define MOST_BUDGET 1.0

/* To run a batch of `count` messages; or, if that is 0, to set up for a new size. */
struct transfer_order {
    long count;
    size_t size;
    struct bytes key;
};

struct transfer_reply {
    const char *error;
    struct bytes key;
    long corrupt; /* messages of this size so far */
};

static const struct field order_fields[] = {
    FIELD(struct transfer_order, count),
    FIELD(struct transfer_order, size),
    FIELD(struct transfer_order, key),
    {0},
};

static const struct field reply_fields[] = {
    FIELD(struct transfer_reply, error),
    FIELD(struct transfer_reply, key),
    FIELD(struct transfer_reply, corrupt),
    {0},
};

static enum transfer_mode mode_of(const struct coordinator *coordinator)
{
    return coordinator->test == &latency_test ? TRANSFER_PING_PONG : TRANSFER_STREAM;
}

/* ---- Rank 0 ---- */

struct lat_bw_test {
    struct coordinator *coordinator;
    const struct test_options *options;
    struct result *result;
    int rows_done, rows_due;

    /* For the row being measured: */
    struct transfer transfer;
    struct pacer pacer;
    struct histogram *latencies;
    struct transfer_reply reply; /* the peer's latest */
};

/* Has both sides make their buffers and exchange keys. */
static bool set_up(struct lat_bw_test *test, int peer, size_t size)
{
    struct coordinator *coordinator = test->coordinator;
    struct transfer *transfer = &test->transfer;
    struct transfer_reply *reply = &test->reply;
    int rc = transfer_open(transfer, coordinator, peer, size, test->options, mode_of(coordinator));
    struct transfer_order order = {.size = size, .key = transfer_key(transfer)};

    *reply = (struct transfer_reply){0};
    if (rc == 0 && (!coordinator_order(coordinator, peer, order_fields, &order) ||
                    !coordinator_collect(coordinator, peer, now() + transfer->seconds, RANK_DIED,
                                         reply_fields, reply)))
        return false;
    if (rc == 0 && !reply->error && (rc = transfer_take_key(transfer, &reply->key)) == 0)
        return true;
    result_fail(test->result, STATUS_CANNOT_RUN, NULL,
                "rank %d cannot set up for messages of %s: %s", reply->error ? peer : 0,
                show_size(size).text, reply->error ? reply->error : transfer_error(rc));
    return false;
}

static bool run_batch(struct lat_bw_test *test, int peer)
{
    struct coordinator *coordinator = test->coordinator;
    struct transfer_order order = {.count = pacer_next(&test->pacer)};
    bool was_warm = test->pacer.warm;
    double seconds = 0;

    if (!coordinator_order(coordinator, peer, order_fields, &order))
        return false;
    int rc = transfer_run(&test->transfer, order.count, &seconds, test->latencies);
    if (rc < 0) {
        coordinator_lose(coordinator, peer, rc);
        return false;
    }
    pacer_record(&test->pacer, order.count, seconds);
    if (test->pacer.warm && !was_warm)
        memset(test->latencies, 0, sizeof *test->latencies);
    return coordinator_collect(coordinator, peer, now() + coordinator->limit, RANK_DIED,
                               reply_fields, &test->reply);
}

static double microseconds(double seconds)
{
    return round(seconds * 1e10) / 1e4;
}

static void add_row(struct lat_bw_test *test, int peer, size_t size)
{
    const struct histogram *latencies = test->latencies;
    wu_job *job = test->coordinator->job;
    int from = test->options->operation == OP_READ ? peer : 0;
    struct perf_row *row = perf_add_row(&test->result->perf.pairs, from, peer - from, size,
                                        wu_peer_info(job, peer, "transport"));

    row->method = keep_text(wu_peer_info(job, peer, "method"));
    if (test->transfer.mode == TRANSFER_STREAM) {
        perf_row_set_rate(row, test->pacer.messages, test->pacer.seconds);
        return;
    }
    row->messages = (int64_t)latencies->count;
    row->median_us = microseconds(histogram_quantile(latencies, 0.5));
    row->mean_us = microseconds(latencies->sum / (double)latencies->count);
    row->p99_us = microseconds(histogram_quantile(latencies, 0.99));
    row->p999_us = microseconds(histogram_quantile(latencies, 0.999));
    row->min_us = microseconds(latencies->min);
    row->max_us = microseconds(latencies->max);
}

static void measure(struct lat_bw_test *test, int peer, size_t size)
{
    double budget = fmin(fmax(RUN_BUDGET / test->rows_due, LEAST_BUDGET), MOST_BUDGET);

    test->pacer = pacer_start(test->options->count, test->options->duration, budget);
    for (bool going = set_up(test, peer, size);
         going && pacer_next(&test->pacer) && !interrupt_signal();) {
        progress_show((test->rows_done + pacer_fraction(&test->pacer)) / test->rows_due,
                      "measuring %s with rank %d", show_size(size).text, peer);
        going = run_batch(test, peer);
    }
    if (test->pacer.messages)
        add_row(test, peer, size);
    long corrupt = test->transfer.corrupt + test->reply.corrupt;
    if (corrupt)
        *ARRAY_ADD(test->result->perf.errors) = (struct perf_error){0, peer, size, corrupt};
    transfer_close(&test->transfer);
    test->rows_done++;
}

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct result *result)
{
    const struct sizes *sizes = options_sizes(options);
    struct lat_bw_test test = {.coordinator = coordinator,
                               .options = options,
                               .result = result,
                               .rows_due = sizes->count * (coordinator->size - 1),
                               .latencies = allocate(1, sizeof(struct histogram))};

    if (options->max_latency >= 1)
        say("warning: --max-latency is %g seconds; for microseconds write %gus",
            options->max_latency, options->max_latency);
    result->op = operation_names[options->operation];
    result->verify = options->verify;
    for (int peer = 1; peer < coordinator->size; peer++)
        for (int i = 0; i < sizes->count && result->complete && !interrupt_signal(); i++)
            if (coordinator_has(coordinator, peer))
                measure(&test, peer, sizes->bytes[i]);
    result->complete &= coordinator_has_all(coordinator);
    free(test.latencies);
}

/* ---- The other ranks ---- */

static void follow(struct coordinator *coordinator, const struct test_options *options)
{
    struct transfer transfer = {0};
    struct transfer_order order;
    double seconds;

    while (coordinator_next_order(coordinator, INFINITY, order_fields, &order)) {
        struct transfer_reply reply = {0};
        if (!order.count || !transfer.in) {
            transfer_close(&transfer);
            int rc =
                transfer_open(&transfer, coordinator, 0, order.size, options, mode_of(coordinator));
            if (rc < 0 || (rc = transfer_take_key(&transfer, &order.key)) < 0)
                reply.error = transfer_error(rc);
            else
                reply.key = transfer_key(&transfer);
        } else if (transfer_run(&transfer, order.count, &seconds, NULL) < 0) {
            break;
        }
        reply.corrupt = transfer.corrupt;
        coordinator_reply(coordinator, reply_fields, &reply);
    }
    transfer_close(&transfer);
}

const struct test latency_test = {lead, follow, judge_lat_bw, .fewest_ranks = 2,
                                  .takes_turns = true};
const struct test bandwidth_test = {lead, follow, judge_lat_bw, .fewest_ranks = 2,
                                    .takes_turns = true};
