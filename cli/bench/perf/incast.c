/* wireup perf incast and alltoall: all senders stream at once, from a common start.
 *
 * Each size takes two orders. The first opens the streams, and the second runs them. */
#include "bench/perf/tests.h"

#include "analyze/perf.h"
#include "bench/perf/streams.h"
#include "common/terminal.h"

#include <stdlib.h>

struct incast_order {
    size_t size;
    struct rank_list lost;
};

struct incast_ready {
    bool has_memory;
};

static const struct field order_fields[] = {
    FIELD(struct incast_order, size), FIELD_ARRAY(struct incast_order, lost), {0}};
static const struct field ready_fields[] = {FIELD(struct incast_ready, has_memory), {0}};
static const struct field outcome_fields[] = {
    FIELD(struct streams_outcome, messages),
    FIELD(struct streams_outcome, seconds),
    FIELD(struct streams_outcome, corrupt),
    FIELD(struct streams_outcome, failed_with),
    {0},
};

/* ---- Rank 0 ---- */

/* One size. */
struct incast_run {
    struct coordinator *coordinator;
    const struct test_options *options;
    struct result *result;
    size_t size;
    struct streams_outcome *outcomes; /* by rank */
};

/* Returns when every rank has its paths open, so that none starts late. */
static struct streams *set_up(const struct incast_run *run)
{
    struct coordinator *coordinator = run->coordinator;
    struct incast_order order = {.size = run->size};

    for (int rank = 1; rank < coordinator->size; rank++)
        if (!coordinator_has(coordinator, rank))
            *ARRAY_ADD(order.lost) = rank;
    coordinator_order_all(coordinator, order_fields, &order);
    struct streams *streams = streams_open(coordinator, run->options, run->size, order.lost,
                                           coordinator->test == &incast_test);
    struct incast_ready ready = {streams != NULL};
    double deadline = now() + 2 * coordinator->limit;
    for (int rank = 0; rank < coordinator->size; rank++) {
        if (rank &&
            !coordinator_collect(coordinator, rank, deadline, RANK_DIED, ready_fields, &ready))
            continue;
        if (!ready.has_memory && run->result->complete)
            result_fail(run->result, STATUS_CANNOT_RUN, "Choose a smaller -s",
                        "rank %d has no memory for messages of %s", rank,
                        show_size(run->size).text);
    }
    free(order.lost.all);
    return streams;
}

/* A row for each sender, and their total over the time of the slowest. */
static void add_rows(const struct incast_run *run)
{
    struct perf_result *perf = &run->result->perf;
    double messages = 0, seconds = 0, rates = 0, squares = 0;
    int senders = 0;

    for (int rank = 0; rank < run->coordinator->size; rank++) {
        const struct streams_outcome *outcome = &run->outcomes[rank];
        if (outcome->seconds <= 0)
            continue;
        const char *transport = wu_peer_info(run->coordinator->job, rank ? rank : 1, "transport");
        struct perf_row *row = perf_add_row(&perf->senders, rank, NONE, run->size, transport);
        perf_row_set_rate(row, outcome->messages, outcome->seconds);
        senders++;
        messages += (double)outcome->messages;
        seconds = fmax(seconds, outcome->seconds);
        rates += row->messages_per_s;
        squares += row->messages_per_s * row->messages_per_s;
    }
    if (senders)
        *ARRAY_ADD(perf->totals) =
            (struct perf_total){.size = (int64_t)run->size,
                                .senders = senders,
                                .bytes_per_s = messages / seconds * (double)run->size,
                                .messages_per_s = messages / seconds,
                                .fairness = squares > 0 ? rates * rates / senders / squares : NAN};
}

static void add_errors(const struct incast_run *run, int rank)
{
    struct perf_result *perf = &run->result->perf;
    long corrupt = run->outcomes[rank].corrupt;
    int other = run->outcomes[rank].failed_with;

    if (corrupt)
        *ARRAY_ADD(perf->errors) = (struct perf_error){rank, NONE, run->size, corrupt};
    /* A lost rank has a finding of its own, and a failure that both ends saw gets only one. */
    if (other < 0 || other >= run->coordinator->size || !coordinator_has(run->coordinator, other) ||
        (other < rank && run->outcomes[other].failed_with == rank) || interrupt_signal())
        return;
    *ARRAY_ADD(perf->errors) = (struct perf_error){rank < other ? rank : other,
                                                   rank < other ? other : rank, .size = run->size};
}

static void measure(struct incast_run *run)
{
    struct coordinator *coordinator = run->coordinator;
    struct streams *streams = set_up(run);

    if (!run->result->complete || interrupt_signal()) {
        streams_close(streams);
        return;
    }
    coordinator_order_all(coordinator, order_fields, &(struct incast_order){0});
    double deadline = now() + streams_seconds(run->options, run->size, coordinator->size) +
                      2 * coordinator->limit;
    run->outcomes[0] = streams_run(streams);
    for (int rank = 1; rank < coordinator->size; rank++)
        if (!coordinator_collect(coordinator, rank, deadline, RANK_DIED, outcome_fields,
                                 &run->outcomes[rank]))
            run->outcomes[rank] = (struct streams_outcome){.failed_with = NONE};
    coordinator_poll_deaths(coordinator);
    add_rows(run);
    for (int rank = 0; rank < coordinator->size; rank++)
        add_errors(run, rank);
}

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct result *result)
{
    static const struct sizes usual = {1, {64 << 10}};
    const struct sizes *sizes = options->sizes.count ? &options->sizes : &usual;
    struct incast_run run = {coordinator, options, result,
                             .outcomes = allocate((size_t)coordinator->size, sizeof *run.outcomes)};

    result->verify = options->verify;
    for (int i = 0; i < sizes->count && result->complete && !interrupt_signal(); i++) {
        run.size = sizes->bytes[i];
        progress_show((double)i / sizes->count, "measuring %s", show_size(run.size).text);
        measure(&run);
    }
    result->complete &= coordinator_has_all(coordinator);
    free(run.outcomes);
}

/* ---- The other ranks ---- */

static void follow(struct coordinator *coordinator, const struct test_options *options)
{
    bool incast = coordinator->test == &incast_test;
    struct streams *streams = NULL;
    struct incast_order order;

    while (coordinator_next_order(coordinator, INFINITY, order_fields, &order)) {
        if (streams) {
            struct streams_outcome outcome = streams_run(streams);
            streams = NULL;
            coordinator_reply(coordinator, outcome_fields, &outcome);
        } else {
            streams = streams_open(coordinator, options, order.size, order.lost, incast);
            coordinator_reply(coordinator, ready_fields, &(struct incast_ready){streams != NULL});
        }
        free(order.lost.all);
    }
    streams_close(streams);
}

const struct test incast_test = {lead, follow, judge_senders, .fewest_ranks = 2};
const struct test alltoall_test = {lead, follow, judge_senders, .fewest_ranks = 2};
