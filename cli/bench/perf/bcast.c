/* wireup perf bcast: rank 0 broadcasts each size to all the others, as the `broadcast` setting has
 * it done. */
#include "bench/coordinator/coordinator.h"
#include "bench/coordinator/pattern.h"
#include "bench/perf/pacer.h"
#include "common/terminal.h"
#include "multicast.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BUDGET 0.75 /* seconds for a figure, if the options set no limit */

struct bcast {
    struct coordinator *coordinator;
    const struct test_options *options;
    void *buffer;
    size_t size;
    uint64_t sequence;
    long corrupt;
};

static json_t *set_up(struct bcast *bcast, size_t size)
{
    free(bcast->buffer);
    bcast->buffer = malloc(size ? size : 1);
    bcast->size = size;
    bcast->corrupt = 0;
    if (bcast->buffer)
        pattern_spoil(bcast->buffer, size, bcast->sequence);
    return json_pack("{sb}", "ready", bcast->buffer != NULL);
}

/* The barrier makes the time that of the last rank to have the data. */
static int run_batch(struct bcast *bcast, long count)
{
    bool verify = bcast->options->verify, is_root = bcast->coordinator->rank == 0;

    for (; count > 0; count--, bcast->sequence++) {
        if (coordinator_must_stop(bcast->coordinator))
            return -EINTR;
        if (verify && is_root)
            pattern_fill(bcast->buffer, bcast->size, bcast->sequence);
        int rc = wu_broadcast(bcast->coordinator->job, 0, bcast->buffer, bcast->size);
        if (rc < 0)
            return rc;
        if (verify && !is_root)
            bcast->corrupt +=
                pattern_check(bcast->buffer, bcast->size, bcast->sequence) < bcast->size;
    }
    return wu_barrier(bcast->coordinator->job);
}

/* ---- Rank 0 ---- */

/* Has every rank make a buffer of `size`, and reports on its last. Returns whether all could. */
static bool change_size(struct bcast *bcast, size_t size, struct report *report)
{
    struct coordinator *coordinator = bcast->coordinator;
    struct words last = show_size(bcast->size);
    double deadline = now() + coordinator->limit + (double)size / 1e8;
    bool all = true;

    coordinator_order_all(coordinator, json_pack("{sI}", "size", (json_int_t)size));
    for (int rank = 0; rank < coordinator->size; rank++) {
        json_t *reply = rank ? coordinator_collect(coordinator, rank, deadline, RANK_DIED)
                             : set_up(bcast, size);
        long corrupt = (long)field_number(reply, "corrupt");
        if (corrupt)
            report_finding(report,
                           (struct finding){"corrupt", json_pack("[i]", rank),
                                            .advice =
                                                "Run wireup check and wireup perf mcast to see "
                                                "which paths are affected."},
                           "%ld broadcast%s of %s reached rank %d corrupt", corrupt,
                           plural(corrupt), last.text, rank);
        if (json_is_false(json_object_get(reply, "ready")) && all)
            report_failure(report, STATUS_CANNOT_RUN, NULL, "rank %d has no memory for %s", rank,
                           show_size(size).text);
        all &= json_is_true(json_object_get(reply, "ready"));
        json_decref(reply);
    }
    return all;
}

static void add_row(struct bcast *bcast, const struct pacer *pacer, struct report *report)
{
    wu_job *job = bcast->coordinator->job;
    const char *means = wu_peer_info(job, 0, "broadcast");
    bool is_tree = strcmp(means, "tree") == 0;
    double rate = (double)pacer->messages / pacer->seconds, bytes = rate * (double)bcast->size;
    double wanted = bcast->options->min_bandwidth;

    json_array_append_new(
        report->results,
        json_pack("{sI so ss sf sf sI}", "size", (json_int_t)bcast->size, "transport",
                  report_string(is_tree
                                    ? wu_peer_info(job, bcast->coordinator->size - 1, "transport")
                                    : means),
                  "method", is_tree ? "tree" : "multicast", "bytes_per_s", bytes, "messages_per_s",
                  rate, "messages", (json_int_t)pacer->messages));
    if (bytes < wanted)
        report_finding(report,
                       (struct finding){"slow", .advice = "A broadcast goes at the pace of the "
                                                          "slowest rank: wireup perf matrix and "
                                                          "wireup perf mcast can name it."},
                       "broadcasts of %s: %s is below the --min-bandwidth of %s",
                       show_size(bcast->size).text, show_rate(bytes).text, show_rate(wanted).text);
}

/* A failure that no lost rank explains is reported as it is. */
static void explain(struct coordinator *coordinator, struct report *report)
{
    char *why = new_text("%s", wu_error());
    bool interrupted = interrupt_signal();

    wu_poll(coordinator->job, NULL, 0, COORDINATOR_SLICE_MS);
    coordinator_poll_deaths(coordinator);
    if (!interrupted && coordinator_has_all(coordinator))
        report_failure(report, STATUS_CANNOT_RUN, NULL, "%s", why);
    free(why);
}

static bool measure(struct bcast *bcast, struct report *report, int done, int due)
{
    struct pacer pacer = pacer_start(bcast->options->count, bcast->options->duration, BUDGET);
    int rc = 0;

    for (long count; rc == 0 && (count = pacer_next(&pacer)) && !interrupt_signal();) {
        progress_show((done + pacer_fraction(&pacer)) / due, "broadcasting %s",
                      show_size(bcast->size).text);
        coordinator_order_all(bcast->coordinator, json_pack("{sI}", "count", (json_int_t)count));
        double began = now();
        if ((rc = run_batch(bcast, count)) == 0)
            pacer_record(&pacer, count, now() - began);
        else
            explain(bcast->coordinator, report);
    }
    if (pacer.messages)
        add_row(bcast, &pacer, report);
    return rc == 0;
}

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct report *report)
{
    const struct sizes *sizes = options_sizes(options);
    struct bcast bcast = {.coordinator = coordinator, .options = options};
    bool going = true;

    json_object_set_new(report->root, "verify", json_boolean(options->verify));
    for (int i = 0; i < sizes->count && going && !interrupt_signal(); i++)
        going = change_size(&bcast, sizes->bytes[i], report) &&
                measure(&bcast, report, i, sizes->count);
    change_size(&bcast, 0, report);
    report->complete &= going;
    free(bcast.buffer);
}

/* ---- The other ranks ---- */

static void follow(struct coordinator *coordinator, const struct test_options *options)
{
    struct bcast bcast = {.coordinator = coordinator, .options = options};

    for (json_t *order; (order = coordinator_next_order(coordinator, INFINITY));
         json_decref(order)) {
        json_int_t corrupt = bcast.corrupt;
        if (!json_object_get(order, "size")) {
            run_batch(&bcast, (long)field_number(order, "count")); /* a failure is rank 0's too */
            continue;
        }
        json_t *reply = set_up(&bcast, (size_t)field_number(order, "size"));
        json_object_set_new(reply, "corrupt", json_integer(corrupt));
        coordinator_reply(coordinator, reply);
    }
    free(bcast.buffer);
}

const struct test bcast_test = {lead, follow, .fewest_ranks = 2};
