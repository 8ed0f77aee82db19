/* wireup perf lat and bw: rank 0 measures each size with each other rank in turn. */
#include "bench/perf/pacer.h"
#include "bench/perf/summary.h"
#include "bench/perf/transfer.h"
#include "commands.h"
#include "common/terminal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Seconds that a run takes by default, and the bounds on one figure's share of them. */
#define RUN_BUDGET 3.0
#define LEAST_BUDGET 0.2
#define MOST_BUDGET 1.0

struct perf {
    struct coordinator *coordinator;
    const struct test_options *options;
    struct report *report;
    bool streams; /* bandwidth, not latency */
    struct histogram *latencies;
    json_t *rows;
    int figures_done, figures_due;
};

/* ---- Rank 0 ---- */

/* Has both sides make their buffers and exchange keys. */
static bool set_up(struct perf *perf, struct transfer *transfer, int peer, size_t size)
{
    struct coordinator *coordinator = perf->coordinator;
    int rc = transfer_open(transfer, coordinator, peer, size, perf->options, perf->streams);
    json_t *reply = NULL;

    if (rc == 0 && coordinator_order(coordinator, peer,
                                     json_pack("{sI so}", "size", (json_int_t)size, "key",
                                               transfer_key(transfer))))
        reply = coordinator_collect(coordinator, peer, now() + transfer->seconds, RANK_DIED);
    bool refused = json_object_get(reply, "error");
    if (reply && !refused)
        rc = transfer_take_key(transfer, json_object_get(reply, "key"));
    if (rc < 0 || refused)
        report_failure(perf->report, STATUS_CANNOT_RUN, NULL,
                       "rank %d cannot set up for messages of %s: %s", refused ? peer : 0,
                       show_size(size).text,
                       refused ? field_text(reply, "error") : transfer_error(rc));
    bool ready = reply && rc == 0 && !refused;
    json_decref(reply);
    return ready;
}

/* Sets how many messages the partner has found corrupt so far. */
static bool lead_batch(struct perf *perf, struct transfer *transfer, struct pacer *pacer,
                       long *corrupt)
{
    struct coordinator *coordinator = perf->coordinator;
    long count = pacer_next(pacer);
    double seconds = 0;

    if (!coordinator_order(coordinator, transfer->peer,
                           json_pack("{sI}", "count", (json_int_t)count)))
        return false;
    int rc = transfer_run(transfer, perf->streams, count, &seconds, perf->latencies);
    if (rc < 0) {
        coordinator_lose(coordinator, transfer->peer, rc);
        return false;
    }
    bool was_warm = pacer->warm;
    pacer_record(pacer, count, seconds);
    if (pacer->warm && !was_warm)
        memset(perf->latencies, 0, sizeof *perf->latencies);

    json_t *reply =
        coordinator_collect(coordinator, transfer->peer, now() + coordinator->limit, RANK_DIED);
    bool answered = reply;
    if (answered)
        *corrupt = (long)field_number(reply, "corrupt");
    json_decref(reply);
    return answered;
}

static json_t *microseconds(double seconds)
{
    return json_real(round(seconds * 1e10) / 1e4);
}

static json_t *figures(const struct perf *perf, const struct pacer *pacer, size_t size)
{
    const struct histogram *all = perf->latencies;
    double rate = (double)pacer->messages / pacer->seconds;

    if (perf->streams)
        return json_pack("{sf sf sI}", "bytes_per_s", rate * (double)size, "messages_per_s", rate,
                         "messages", (json_int_t)pacer->messages);
    return json_pack("{so so so so so so sI}", "median_us",
                     microseconds(histogram_quantile(all, 0.5)), "mean_us",
                     microseconds(all->sum / (double)all->count), "p99_us",
                     microseconds(histogram_quantile(all, 0.99)), "p999_us",
                     microseconds(histogram_quantile(all, 0.999)), "min_us", microseconds(all->min),
                     "max_us", microseconds(all->max), "messages", (json_int_t)all->count);
}

static void add_row(struct perf *perf, const struct transfer *transfer, const struct pacer *pacer)
{
    wu_job *job = perf->coordinator->job;
    int peer = transfer->peer, from = transfer->operation == OP_READ ? peer : 0;
    json_t *row = json_pack("{sI so so si si}", "size", (json_int_t)transfer->size, "transport",
                            report_string(wu_peer_info(job, peer, "transport")), "method",
                            report_string(wu_peer_info(job, peer, "method")), "from", from, "to",
                            peer - from);

    json_object_update_new(row, figures(perf, pacer, transfer->size));
    json_array_append_new(perf->rows, row);
}

static void measure(struct perf *perf, int peer, size_t size)
{
    static const char advice[] = "Run wireup check to see which paths are affected.";
    double budget = fmin(fmax(RUN_BUDGET / perf->figures_due, LEAST_BUDGET), MOST_BUDGET);
    struct pacer pacer = pacer_start(perf->options->count, perf->options->duration, budget);
    struct transfer transfer;
    long corrupt = 0;

    for (bool going = set_up(perf, &transfer, peer, size);
         going && pacer_next(&pacer) && !interrupt_signal();) {
        progress_show((perf->figures_done + pacer_fraction(&pacer)) / perf->figures_due,
                      "measuring %s with rank %d", show_size(size).text, peer);
        going = lead_batch(perf, &transfer, &pacer, &corrupt);
    }
    if (pacer.messages)
        add_row(perf, &transfer, &pacer);
    corrupt += transfer.corrupt;
    if (corrupt)
        report_finding(perf->report,
                       (struct finding){"corrupt", json_pack("[ii]", 0, peer), .advice = advice},
                       "%ld message%s of %s between ranks 0 and %d arrived corrupt", corrupt,
                       plural(corrupt), show_size(size).text, peer);
    transfer_close(&transfer);
    perf->figures_done++;
}

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct report *report, bool streams)
{
    const struct sizes *sizes = options_sizes(options);
    struct perf perf = {.coordinator = coordinator,
                        .options = options,
                        .report = report,
                        .streams = streams,
                        .latencies = allocate(1, sizeof(struct histogram)),
                        .rows = json_array(),
                        .figures_due = sizes->count * (coordinator->size - 1)};

    json_object_update_new(report->root,
                           json_pack("{ss sb so}", "op", operation_names[options->operation],
                                     "verify", options->verify, "pairs", perf.rows));
    for (int peer = 1; peer < coordinator->size; peer++)
        for (int i = 0; i < sizes->count && report->complete && !interrupt_signal(); i++)
            if (coordinator_has(coordinator, peer))
                measure(&perf, peer, sizes->bytes[i]);
    report->complete &= coordinator_has_all(coordinator);
    summary_report(perf.rows, options, report);
    free(perf.latencies);
}

/* ---- The other ranks ---- */

static json_t *follow_set_up(struct coordinator *coordinator, struct transfer *transfer,
                             const json_t *order, const struct test_options *options, bool streams)
{
    transfer_close(transfer);
    int rc = transfer_open(transfer, coordinator, 0, (size_t)field_number(order, "size"), options,
                           streams);
    if (rc == 0)
        rc = transfer_take_key(transfer, json_object_get(order, "key"));
    return rc < 0 ? json_pack("{so}", "error", report_string(transfer_error(rc)))
                  : json_pack("{so}", "key", transfer_key(transfer));
}

static void follow(struct coordinator *coordinator, const struct test_options *options,
                   bool streams)
{
    struct transfer transfer = {0};
    double seconds;
    int rc = 0;

    for (json_t *order; rc == 0 && (order = coordinator_next_order(coordinator, INFINITY));
         json_decref(order)) {
        long count = (long)field_number(order, "count");
        if (!count || !transfer.in)
            coordinator_reply(coordinator,
                              follow_set_up(coordinator, &transfer, order, options, streams));
        else if ((rc = transfer_run(&transfer, streams, count, &seconds, NULL)) == 0)
            coordinator_reply(coordinator,
                              json_pack("{sI}", "corrupt", (json_int_t)transfer.corrupt));
    }
    transfer_close(&transfer);
}

static void lead_latency(struct coordinator *coordinator, const struct test_options *options,
                         struct report *report)
{
    if (options->max_latency >= 1)
        say("warning: --max-latency is %g seconds; for microseconds write %gus",
            options->max_latency, options->max_latency);
    lead(coordinator, options, report, false);
}

static void follow_latency(struct coordinator *coordinator, const struct test_options *options)
{
    follow(coordinator, options, false);
}

static void lead_bandwidth(struct coordinator *coordinator, const struct test_options *options,
                           struct report *report)
{
    lead(coordinator, options, report, true);
}

static void follow_bandwidth(struct coordinator *coordinator, const struct test_options *options)
{
    follow(coordinator, options, true);
}

const struct test latency_test = {lead_latency, follow_latency, .fewest_ranks = 2,
                                  .takes_turns = true};
const struct test bandwidth_test = {lead_bandwidth, follow_bandwidth, .fewest_ranks = 2,
                                    .takes_turns = true};
