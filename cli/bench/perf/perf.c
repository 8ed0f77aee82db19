/* wireup perf lat and bw: rank 0 measures each size with each other rank in turn. */
#include "bench/perf/bench.h"
#include "bench/perf/pace.h"
#include "bench/perf/summary.h"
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
static bool set_up(struct perf *perf, struct bench *bench, int partner, size_t size)
{
    struct coordinator *coordinator = perf->coordinator;
    int rc = bench_open(bench, coordinator, partner, size, perf->options, perf->streams);
    json_t *reply = NULL;

    if (rc == 0 &&
        coordinator_order(coordinator, partner,
                          json_pack("{sI so}", "size", (json_int_t)size, "key", bench_key(bench))))
        reply = coordinator_collect(coordinator, partner, now() + bench->seconds, RANK_DIED);
    bool refused = json_object_get(reply, "error");
    if (reply && !refused)
        rc = bench_take_key(bench, json_object_get(reply, "key"));
    if (rc < 0 || refused)
        report_failure(perf->report, STATUS_CANNOT_RUN, NULL,
                       "rank %d cannot set up for messages of %s: %s", refused ? partner : 0,
                       show_size(size).text,
                       refused ? field_text(reply, "error") : bench_error(rc));
    bool ready = reply && rc == 0 && !refused;
    json_decref(reply);
    return ready;
}

/* Sets how many messages the partner has found corrupt so far. */
static bool lead_batch(struct perf *perf, struct bench *bench, struct pace *pace, long *corrupt)
{
    struct coordinator *coordinator = perf->coordinator;
    long count = pace_next(pace);
    double seconds = 0;

    if (!coordinator_order(coordinator, bench->partner,
                           json_pack("{sI}", "count", (json_int_t)count)))
        return false;
    int rc = bench_run(bench, perf->streams, count, &seconds, perf->latencies);
    if (rc < 0) {
        coordinator_lose(coordinator, bench->partner, rc);
        return false;
    }
    bool was_warm = pace->warm;
    pace_record(pace, count, seconds);
    if (pace->warm && !was_warm)
        memset(perf->latencies, 0, sizeof *perf->latencies);

    json_t *reply =
        coordinator_collect(coordinator, bench->partner, now() + coordinator->limit, RANK_DIED);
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

static json_t *figures(const struct perf *perf, const struct pace *pace, size_t size)
{
    const struct histogram *all = perf->latencies;
    double rate = (double)pace->messages / pace->seconds;

    if (perf->streams)
        return json_pack("{sf sf sI}", "bytes_per_s", rate * (double)size, "messages_per_s", rate,
                         "messages", (json_int_t)pace->messages);
    return json_pack("{so so so so so so sI}", "median_us",
                     microseconds(histogram_quantile(all, 0.5)), "mean_us",
                     microseconds(all->sum / (double)all->count), "p99_us",
                     microseconds(histogram_quantile(all, 0.99)), "p999_us",
                     microseconds(histogram_quantile(all, 0.999)), "min_us", microseconds(all->min),
                     "max_us", microseconds(all->max), "messages", (json_int_t)all->count);
}

static void add_row(struct perf *perf, const struct bench *bench, const struct pace *pace)
{
    wu_job *job = perf->coordinator->job;
    int partner = bench->partner, from = bench->operation == OP_READ ? partner : 0;
    json_t *row = json_pack("{sI so so si si}", "size", (json_int_t)bench->size, "transport",
                            report_string(wu_peer_info(job, partner, "transport")), "method",
                            report_string(wu_peer_info(job, partner, "method")), "from", from, "to",
                            partner - from);

    json_object_update_new(row, figures(perf, pace, bench->size));
    json_array_append_new(perf->rows, row);
}

static void measure(struct perf *perf, int partner, size_t size)
{
    static const char advice[] = "Run wireup check to see which paths are affected.";
    double budget = fmin(fmax(RUN_BUDGET / perf->figures_due, LEAST_BUDGET), MOST_BUDGET);
    struct pace pace = pace_start(perf->options->count, perf->options->duration, budget);
    struct bench bench;
    long corrupt = 0;

    for (bool going = set_up(perf, &bench, partner, size);
         going && pace_next(&pace) && !interrupt_signal();) {
        progress_show((perf->figures_done + pace_fraction(&pace)) / perf->figures_due,
                      "measuring %s with rank %d", show_size(size).text, partner);
        going = lead_batch(perf, &bench, &pace, &corrupt);
    }
    if (pace.messages)
        add_row(perf, &bench, &pace);
    corrupt += bench.corrupt;
    if (corrupt)
        report_finding(perf->report,
                       (struct finding){"corrupt", json_pack("[ii]", 0, partner), .advice = advice},
                       "%ld message%s of %s between ranks 0 and %d arrived corrupt", corrupt,
                       plural(corrupt), show_size(size).text, partner);
    bench_close(&bench);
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
    for (int partner = 1; partner < coordinator->size; partner++)
        for (int i = 0; i < sizes->count && report->complete && !interrupt_signal(); i++)
            if (coordinator_has(coordinator, partner))
                measure(&perf, partner, sizes->bytes[i]);
    report->complete &= coordinator_has_all(coordinator);
    summary_report(perf.rows, options, report);
    free(perf.latencies);
}

/* ---- The other ranks ---- */

static json_t *follow_set_up(struct coordinator *coordinator, struct bench *bench,
                             const json_t *order, const struct test_options *options, bool streams)
{
    bench_close(bench);
    int rc =
        bench_open(bench, coordinator, 0, (size_t)field_number(order, "size"), options, streams);
    if (rc == 0)
        rc = bench_take_key(bench, json_object_get(order, "key"));
    return rc < 0 ? json_pack("{so}", "error", report_string(bench_error(rc)))
                  : json_pack("{so}", "key", bench_key(bench));
}

static void follow(struct coordinator *coordinator, const struct test_options *options,
                   bool streams)
{
    struct bench bench = {0};
    double seconds;
    int rc = 0;

    for (json_t *order; rc == 0 && (order = coordinator_next_order(coordinator, INFINITY));
         json_decref(order)) {
        long count = (long)field_number(order, "count");
        if (!count || !bench.in)
            coordinator_reply(coordinator,
                              follow_set_up(coordinator, &bench, order, options, streams));
        else if ((rc = bench_run(&bench, streams, count, &seconds, NULL)) == 0)
            coordinator_reply(coordinator, json_pack("{sI}", "corrupt", (json_int_t)bench.corrupt));
    }
    bench_close(&bench);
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
