/* Judges the figures of `perf lat` and `perf bw`. */
#include "bench/perf/summary.h"

static bool same_size(const json_t *a, const json_t *b)
{
    return json_equal(json_object_get(a, "size"), json_object_get(b, "size"));
}

/* A row has one of the two figures, and the other reads as 0. */
static bool is_slower(const json_t *a, const json_t *b)
{
    return field_number(a, "median_us") > field_number(b, "median_us") ||
           field_number(a, "messages_per_s") < field_number(b, "messages_per_s");
}

static bool misses(const json_t *row, const struct test_options *options)
{
    if (options->max_latency > 0)
        return field_number(row, "median_us") / 1e6 > options->max_latency;
    return field_number(row, "bytes_per_s") < options->min_bandwidth;
}

static void keep_if_slowest(json_t *results, json_t *row)
{
    size_t index = 0;

    while (index < json_array_size(results) && !same_size(json_array_get(results, index), row))
        index++;
    if (index == json_array_size(results))
        json_array_append(results, row);
    else if (is_slower(row, json_array_get(results, index)))
        json_array_set(results, index, row);
}

/* Rank 0 is in every pair, so it is cleared if any pair does well. */
static bool clears_rank_0(const json_t *rows, const json_t *row, const struct test_options *options)
{
    const json_t *other;
    size_t index;

    json_array_foreach(rows, index, other)
        if (same_size(other, row) && !misses(other, options))
            return true;
    return false;
}

static void report_miss(const json_t *rows, const json_t *row, const struct test_options *options,
                        struct report *report)
{
    int peer = (int)(field_number(row, "from") + field_number(row, "to"));
    bool latency = options->max_latency > 0;
    struct words got = latency ? show_seconds(field_number(row, "median_us") / 1e6)
                               : show_rate(field_number(row, "bytes_per_s"));
    struct words wanted =
        latency ? show_seconds(options->max_latency) : show_rate(options->min_bandwidth);
    struct finding finding = {
        "slow",
        clears_rank_0(rows, row, options) ? json_pack("[i]", peer) : json_pack("[ii]", 0, peer),
        .advice = "wireup check tells why this path was chosen. Look also for other load on the "
                  "hosts and the network."};

    report_finding(report, finding, "ranks 0 and %d over %s, messages of %s: %s is %s of %s", peer,
                   field_text(row, "transport"), show_size((size_t)field_number(row, "size")).text,
                   got.text, latency ? "above the --max-latency" : "below the --min-bandwidth",
                   wanted.text);
}

void summary_report(const json_t *rows, const struct test_options *options, struct report *report)
{
    json_t *row;
    size_t index;

    json_array_foreach(rows, index, row) {
        keep_if_slowest(report->results, row);
        if (misses(row, options))
            report_miss(rows, row, options, report);
    }
}
