/* The latency and the bandwidth of one ordered pair, with the transfers of `perf lat` and `bw`. */
#include "bench/matrix/trial.h"

#include "bench/perf/transfer.h"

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
static int share_count(struct transfer *transfer, long *count)
{
    wu_job *job = transfer->coordinator->job;
    uint64_t word = htole64((uint64_t)*count);
    int rc = transfer->initiates
                 ? wu_isend(job, transfer->peer, TAG_COUNT, &word, sizeof word, transfer->requests)
                 : wu_irecv(job, transfer->peer, TAG_COUNT, &word, sizeof word, transfer->requests);

    if (rc == 0)
        rc = coordinator_wait(transfer->coordinator, transfer->requests, NULL, transfer->seconds);
    if (transfer->requests[0])
        coordinator_abandon(transfer->coordinator, transfer->peer, transfer->requests, 1);
    *count = (long)le64toh(word);
    return rc;
}

static int follow_batches(struct transfer *transfer, bool streams)
{
    double seconds;
    long count = 0;
    int rc;

    while ((rc = share_count(transfer, &count)) == 0 && count)
        if ((rc = transfer_run(transfer, streams, count, &seconds, NULL)) < 0)
            break;
    return rc;
}

static int lead_batch(struct transfer *transfer, long count, double *seconds,
                      struct histogram *latencies)
{
    int rc = share_count(transfer, &count);

    return rc < 0 ? rc : transfer_run(transfer, !latencies, count, seconds, latencies);
}

static void put_figure(struct trial *trial, const char *name, double value)
{
    json_object_set_new(trial->account, name, json_real(value));
}

static int lead_pings(struct trial *trial, struct transfer *transfer)
{
    struct histogram *latencies = allocate(1, sizeof *latencies);
    double seconds;
    int rc = lead_batch(transfer, WARM_PINGS, &seconds, latencies);

    if (rc == 0) {
        double count = fmax(FEWEST_PINGS, fmin(PING_SECONDS * WARM_PINGS / seconds, MOST_PINGS));
        memset(latencies, 0, sizeof *latencies);
        rc = lead_batch(transfer, (long)count, &seconds, latencies);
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
static int lead_stream(struct trial *trial, struct transfer *transfer)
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
        int rc = lead_batch(transfer, (long)count, &seconds, NULL);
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
        put_figure(trial, "bytes_per_s", counted * (double)transfer->size / (time - warm_at));
    return 0;
}

static int run_phase(struct trial *trial, struct transfer *transfer, bool streams,
                     const json_t *theirs)
{
    int rc = transfer_take_key(transfer, json_object_get(theirs, "key"));

    if (rc < 0)
        return rc;
    if (!transfer->initiates)
        return follow_batches(transfer, streams);
    rc = (streams ? lead_stream : lead_pings)(trial, transfer);
    return rc < 0 ? rc : share_count(transfer, &(long){0});
}

/* Its bench stays open, since the partner may not have finished. */
static void measure(struct trial *trial, struct transfer *transfer, size_t size, bool streams)
{
    struct test_options options = *trial->routine->options;

    options.verify &= streams;
    int rc = transfer_open(transfer, &trial->lane, trial->peer, size, &options, streams);
    transfer->initiates = trial->sends != (options.operation == OP_READ);
    if (rc < 0) {
        trial->outcome = UNTESTED;
        json_object_set_new(trial->account, "error", report_string(transfer_error(rc)));
    }
    double messages = streams ? MESSAGES_AT_WORST + (double)options.count : 0;
    json_t *theirs = trial_agree(trial, json_pack("{so}", "key", transfer_key(transfer)),
                                 2 * transfer->seconds + streams * options.duration +
                                     messages * (double)size / SLOWEST_RATE);
    if (theirs && (rc = run_phase(trial, transfer, streams, theirs)) < 0)
        trial_fail(trial, rc == -EINTR ? UNTESTED : STALLED, "a stream of messages of %s %s",
                   show_size(size).text, rc == -ETIMEDOUT ? "stalled" : "broke off");
    if (transfer->corrupt)
        trial_fail(trial, CORRUPT, "%ld message%s of %s arrived corrupt", transfer->corrupt,
                   plural(transfer->corrupt), show_size(size).text);
    json_decref(theirs);
}

void measure_pair(struct trial *trial)
{
    const struct routine *routine = trial->routine;
    struct transfer pings = {0}, stream = {0};

    measure(trial, &pings, SMALL_SIZE, false);
    /* Both ranks come here, even if one has just failed, so that they stay in step. */
    json_decref(trial_agree(trial, json_object(), trial->seconds));
    if (trial->outcome == PASSED) {
        measure(trial, &stream, routine->sizes[routine->count - 1], true);
        json_decref(trial_agree(trial, json_object(), 0));
    }
    transfer_close(&pings);
    transfer_close(&stream);
}
