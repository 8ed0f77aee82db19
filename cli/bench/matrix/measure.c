/* The latency and the bandwidth of one ordered pair, with the transfers of `perf lat` and `bw`. */
#include "bench/matrix/trial.h"

#include "bench/perf/bench.h"

#include <endian.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A default matrix has two rounds for each rank, and each takes about twice these seconds. */
#define STREAM_SECONDS 0.05
#define PING_SECONDS 0.005
#define WARM_UP_SECONDS 0.025
#define LONGEST_BATCH_SECONDS 0.1

enum { WARM_PINGS = 4, FEWEST_PINGS = 12, MOST_PINGS = 200, BATCHES = 4, MESSAGES_AT_WORST = 16 };

/* The leader tells the other rank the length of each batch. 0 is the end. */
static int share_count(struct bench *bench, long *count)
{
    wu_job *job = bench->coordinator->job;
    uint64_t word = htole64((uint64_t)*count);
    int rc = bench->leads
                 ? wu_isend(job, bench->partner, TAG_COUNT, &word, sizeof word, bench->requests)
                 : wu_irecv(job, bench->partner, TAG_COUNT, &word, sizeof word, bench->requests);

    if (rc == 0)
        rc = coordinator_wait(bench->coordinator, bench->requests, NULL, bench->seconds);
    if (bench->requests[0])
        coordinator_abandon(bench->coordinator, bench->partner, bench->requests, 1);
    *count = (long)le64toh(word);
    return rc;
}

static int follow_batches(struct bench *bench, bool streams)
{
    double seconds;
    long count = 0;
    int rc;

    while ((rc = share_count(bench, &count)) == 0 && count)
        if ((rc = bench_run(bench, streams, count, &seconds, NULL)) < 0)
            break;
    return rc;
}

static int lead_batch(struct bench *bench, long count, double *seconds, struct histogram *latencies)
{
    int rc = share_count(bench, &count);

    return rc < 0 ? rc : bench_run(bench, !latencies, count, seconds, latencies);
}

static void put_figure(struct trial *trial, const char *name, double value)
{
    json_object_set_new(trial->account, name, json_real(value));
}

static int lead_pings(struct trial *trial, struct bench *bench)
{
    struct histogram *latencies = allocate(1, sizeof *latencies);
    double seconds;
    int rc = lead_batch(bench, WARM_PINGS, &seconds, latencies);

    if (rc == 0) {
        double count = fmax(FEWEST_PINGS, fmin(PING_SECONDS * WARM_PINGS / seconds, MOST_PINGS));
        memset(latencies, 0, sizeof *latencies);
        rc = lead_batch(bench, (long)count, &seconds, latencies);
    }
    if (rc == 0) {
        put_figure(trial, "median_us", 1e6 * histogram_quantile(latencies, 0.5));
        put_figure(trial, "min_us", 1e6 * latencies->min);
    }
    free(latencies);
    return rc;
}

/* A long --duration must not outlast rank 0. */
static bool is_wanted(const struct coordinator *coordinator)
{
    wu_poll(coordinator->job, NULL, 0, 0);
    return !interrupt_signal() &&
           strcmp(wu_peer_info(coordinator->job, 0, "state"), "connected") == 0;
}

/* Unlike those of `perf bw`, its limits and its rate go by the clock, with the gaps between
 * batches. Pairs that share CPUs would otherwise each take their full time, one after the other. */
static int lead_stream(struct trial *trial, struct bench *bench)
{
    const struct test_options *options = trial->routine->options;
    double duration = options->duration ? options->duration
                      : options->count  ? INFINITY
                                        : STREAM_SECONDS;
    double batch_seconds = fmin(duration / BATCHES, LONGEST_BATCH_SECONDS);
    double start = now(), warm_at = 0, time = start, sent = 0, count = 1, seconds;
    double counted = 0, most = options->count ? (double)options->count : INFINITY;

    while (counted < most && (!counted || time < warm_at + duration) &&
           is_wanted(trial->relay->coordinator)) {
        int rc = lead_batch(bench, (long)count, &seconds, NULL);
        if (rc < 0)
            return rc;
        time = now();
        sent += count;
        counted += warm_at ? count : 0;
        if (!warm_at && time > start + WARM_UP_SECONDS)
            warm_at = time;
        count = fmin(2 * count, ceil(sent / (time - start) * batch_seconds));
        count = fmin(count, most - counted);
    }
    if (counted)
        put_figure(trial, "bytes_per_s", counted * (double)bench->size / (time - warm_at));
    return 0;
}

static int run_phase(struct trial *trial, struct bench *bench, bool streams, const json_t *theirs)
{
    int rc = bench_take_key(bench, json_object_get(theirs, "key"));

    if (rc < 0)
        return rc;
    if (!bench->leads)
        return follow_batches(bench, streams);
    rc = (streams ? lead_stream : lead_pings)(trial, bench);
    return rc < 0 ? rc : share_count(bench, &(long){0});
}

/* Its bench stays open, since the partner may not have finished. */
static void measure(struct trial *trial, struct bench *bench, size_t size, bool streams)
{
    struct test_options options = *trial->routine->options;

    options.verify &= streams;
    int rc = bench_open(bench, &trial->lane, trial->peer, size, &options, streams);
    bench->leads = trial->sends != (options.operation == OP_READ);
    if (rc < 0) {
        trial->outcome = UNTESTED;
        json_object_set_new(trial->account, "error", report_string(bench_error(rc)));
    }
    double messages = streams ? MESSAGES_AT_WORST + (double)options.count : 0;
    json_t *theirs = trial_agree(trial, json_pack("{so}", "key", bench_key(bench)),
                                 2 * bench->seconds + streams * options.duration +
                                     messages * (double)size / SLOWEST_RATE);
    if (theirs && (rc = run_phase(trial, bench, streams, theirs)) < 0)
        trial_fail(trial, rc == -EINTR ? UNTESTED : STALLED, "a stream of messages of %s %s",
                   show_size(size).text, rc == -ETIMEDOUT ? "stalled" : "broke off");
    if (bench->corrupt)
        trial_fail(trial, CORRUPT, "%ld message%s of %s arrived corrupt", bench->corrupt,
                   plural(bench->corrupt), show_size(size).text);
    json_decref(theirs);
}

void measure_pair(struct trial *trial)
{
    const struct routine *routine = trial->routine;
    struct bench pings = {0}, stream = {0};

    measure(trial, &pings, SMALL_SIZE, false);
    /* Both ranks come here, even if one has just failed, so that they stay in step. */
    json_decref(trial_agree(trial, json_object(), trial->seconds));
    if (trial->outcome == PASSED) {
        measure(trial, &stream, routine->sizes[routine->count - 1], true);
        json_decref(trial_agree(trial, json_object(), 0));
    }
    bench_close(&pings);
    bench_close(&stream);
}
