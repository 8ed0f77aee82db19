/* Judges the results of `perf mcast`: who lost what, and where. Each finding names all the
 * receivers that it is true of, and gives the figures of the worst. */
#include "bench/perf/mcast_rows.h"

#include <math.h>
#include <stdlib.h>

struct judge {
    struct report *report;
    const struct test_options *options;
    /* Of the last match. */
    json_t *ranks;
    const json_t *worst;
    size_t row_count;
    struct words who, which;
};

/* `score` is above 0 for the rows that match. Returns whether any does. */
static bool match(struct judge *judge, double (*score)(const json_t *, const struct test_options *))
{
    size_t index, limit = 1;
    const json_t *row;
    double highest = 0;

    json_array_foreach(judge->report->results, index, row)
        limit = (size_t)fmax((double)limit, field_number(row, "to") + 1);
    bool *blamed = allocate(limit, sizeof *blamed);
    judge->row_count = 0;
    json_array_foreach(judge->report->results, index, row) {
        double value = score(row, judge->options);
        judge->row_count += value > 0;
        blamed[(size_t)field_number(row, "to")] |= value > 0;
        if (value > highest) {
            highest = value;
            judge->worst = row;
        }
    }
    judge->ranks = judge->row_count ? marked_ranks(blamed, (int)limit) : NULL;
    free(blamed);
    if (!judge->ranks)
        return false;
    judge->who = show_ranks(judge->ranks);
    snprintf(judge->which.text, sizeof judge->which.text, "%sfrom rank %d to rank %d at %s",
             judge->row_count > 1 ? "at worst " : "", (int)field_number(judge->worst, "from"),
             (int)field_number(judge->worst, "to"),
             show_size((size_t)field_number(judge->worst, "size")).text);
    return true;
}

static bool never_heard(const json_t *row)
{
    return json_is_false(json_object_get(row, "reachable")) && field_number(row, "received") == 0;
}

static double network_loss(const json_t *row)
{
    return field_number(row, "lost") - field_number(row, "host_drops");
}

static double percent(const json_t *row, double count)
{
    return count > 0 ? 100 * count / field_number(row, "sent") : 0;
}

static bool fell_silent(const json_t *row)
{
    const json_t *intervals = json_object_get(row, "intervals");
    const json_t *last = json_array_get(intervals, json_array_size(intervals) - 1);
    double tail = field_number(row, "lost_at_end");

    return !never_heard(row) && tail >= OUTAGE_DATAGRAMS && network_loss(row) >= tail &&
           (field_number(row, "received") == 0 ||
            (field_number(row, "longest_gap_s") >= OUTAGE &&
             field_number(last, "at_s") - field_number(row, "last_heard_s") >= OUTAGE));
}

static bool is_deaf(const json_t *row)
{
    return never_heard(row) || fell_silent(row);
}

static double score_never_heard(const json_t *row, const struct test_options *options)
{
    (void)options;
    return never_heard(row);
}

static double score_fell_silent(const json_t *row, const struct test_options *options)
{
    (void)options;
    return fell_silent(row) ? field_number(row, "lost_at_end") : 0;
}

static double score_host_drops(const json_t *row, const struct test_options *options)
{
    (void)options;
    return percent(row, field_number(row, "host_drops"));
}

static double score_network_loss(const json_t *row, const struct test_options *options)
{
    (void)options;
    return is_deaf(row) ? 0 : percent(row, network_loss(row));
}

static double score_corrupt(const json_t *row, const struct test_options *options)
{
    (void)options;
    return field_number(row, "corrupt");
}

static double score_max_loss(const json_t *row, const struct test_options *options)
{
    return options->multicast.has_max_loss && !is_deaf(row)
               ? percent(row, field_number(row, "lost")) - options->multicast.max_loss
               : 0;
}

static double score_min_bandwidth(const json_t *row, const struct test_options *options)
{
    return is_deaf(row) ? 0 : options->min_bandwidth - field_number(row, "bytes_per_s");
}

static double score_max_latency(const json_t *row, const struct test_options *options)
{
    return options->max_latency > 0 ? field_number(row, "median_us") / 1e6 - options->max_latency
                                    : 0;
}

static double score_no_latency(const json_t *row, const struct test_options *options)
{
    return options->max_latency > 0 && !is_deaf(row) && field_number(row, "sent_per_s") > 0 &&
           !json_is_number(json_object_get(row, "median_us"));
}

static void judge_deafness(struct judge *judge)
{
    struct report *report = judge->report;

    if (match(judge, score_never_heard))
        report_finding(
            report,
            (struct finding){"deaf", judge->ranks,
                             .advice = "Look for a firewall that drops the group's "
                                       "datagrams, a switch that snoops with no querier, "
                                       "or the wrong interface (--set "
                                       "multicast_interface=NAME)."},
            "%s heard nothing from rank %d, not even its probes%s", judge->who.text,
            (int)field_number(judge->worst, "from"),
            judge->row_count > 1 && judge->row_count == json_array_size(report->results) &&
                    json_array_size(judge->ranks) > 1
                ? "; no receiver did, so look at the sender first"
                : "");
    if (match(judge, score_fell_silent))
        report_finding(
            report, (struct finding){"deaf", judge->ranks, .advice = QUERIER_ADVICE},
            "%s stopped hearing part-way: %s, loss began at %.1f s and lasted to the end",
            judge->who.text, judge->which.text, field_number(judge->worst, "last_heard_s"));
}

/* Whether two or more receivers have that sender and size, and all lost about as many. */
static bool is_shared(const struct judge *judge)
{
    const json_t *worst = judge->worst, *row;
    size_t index, alike = 0;

    json_array_foreach(judge->report->results, index, row) {
        if (field_number(row, "from") != field_number(worst, "from") ||
            field_number(row, "size") != field_number(worst, "size") || is_deaf(row))
            continue;
        if (network_loss(row) < 0.98 * network_loss(worst))
            return false;
        alike++;
    }
    return alike > 1;
}

static void judge_network_loss(struct judge *judge)
{
    const json_t *worst = judge->worst;
    bool shared = is_shared(judge), outage = field_number(worst, "longest_gap_s") >= OUTAGE &&
                                             network_loss(worst) >= OUTAGE_DATAGRAMS;
    const char *advice = outage ? QUERIER_ADVICE
                         : shared
                             ? "Every receiver lost as many, so look at the sender's link and "
                               "its switch port. --find-rate finds a rate without loss."
                             : "Look at the counters of that host's interface and switch port. "
                               "--find-rate finds a rate without loss.";

    report_finding(judge->report, (struct finding){"loss", judge->ranks, advice, .harmless = true},
                   "%s lost datagrams %s: %s, %.0f (%.3g%%), with the first at %.1f s",
                   judge->who.text,
                   json_is_null(json_object_get(worst, "host_drops")) ? "in the network or the host"
                                                                      : "in the network",
                   judge->which.text, network_loss(worst), percent(worst, network_loss(worst)),
                   field_number(worst, "first_loss_s"));
}

static void judge_thresholds(struct judge *judge)
{
    const struct test_options *options = judge->options;
    struct report *report = judge->report;

    if (match(judge, score_max_loss))
        report_finding(report, (struct finding){"loss", judge->ranks, .advice = ""},
                       "%s lost more than the --max-loss of %g%%: %s, %.3g%%", judge->who.text,
                       options->multicast.max_loss, judge->which.text,
                       percent(judge->worst, field_number(judge->worst, "lost")));
    if (match(judge, score_min_bandwidth))
        report_finding(report, (struct finding){"slow", judge->ranks, .advice = ""},
                       "%s stayed below the --min-bandwidth of %s: %s, %s", judge->who.text,
                       show_rate(options->min_bandwidth).text, judge->which.text,
                       show_rate(field_number(judge->worst, "bytes_per_s")).text);
    if (match(judge, score_max_latency))
        report_finding(report, (struct finding){"slow", judge->ranks, .advice = ""},
                       "%s had a median above the --max-latency of %s: %s, %s", judge->who.text,
                       show_seconds(options->max_latency).text, judge->which.text,
                       show_seconds(field_number(judge->worst, "median_us") / 1e6).text);
    if (match(judge, score_no_latency))
        report_finding(report,
                       (struct finding){"slow", judge->ranks,
                                        .advice = "Receivers are timed in turn: give a --rate, and "
                                                  "a larger --count or --duration."},
                       "%s gave no sample of latency, so --max-latency cannot be checked: %s",
                       judge->who.text, judge->which.text);
}

void mcast_judge(struct report *report, const struct test_options *options)
{
    struct judge judge = {.report = report, .options = options};

    judge_deafness(&judge);
    if (match(&judge, score_corrupt))
        report_finding(report,
                       (struct finding){"corrupt", judge.ranks,
                                        .advice =
                                            "Checksums should stop this: try with checksum "
                                            "offload off (ethtool -K), and suspect the memory "
                                            "of adapters and switches."},
                       "%s got corrupt datagrams: %s, %.0f", judge.who.text, judge.which.text,
                       field_number(judge.worst, "corrupt"));
    if (match(&judge, score_host_drops))
        report_finding(report,
                       (struct finding){"loss", judge.ranks,
                                        "The receiver fell behind and its socket filled. Lower "
                                        "--rate, or raise multicast_buffer and net.core.rmem_max.",
                                        .harmless = true},
                       "%s dropped datagrams in the receiving host itself: %s, %.0f (%.3g%%)",
                       judge.who.text, judge.which.text, field_number(judge.worst, "host_drops"),
                       score_host_drops(judge.worst, options));
    if (match(&judge, score_network_loss))
        judge_network_loss(&judge);
    judge_thresholds(&judge);
}

void mcast_note_foreign(struct report *report, const json_t *counts)
{
    json_t *ranks = json_array(), *count;
    json_int_t most = 0;
    size_t rank;

    json_array_foreach(counts, rank, count) {
        if (json_integer_value(count) > 0)
            json_array_append_new(ranks, json_integer((json_int_t)rank));
        if (json_integer_value(count) > most)
            most = json_integer_value(count);
    }
    json_object_set(json_object_get(report->root, "group"), "foreign", (json_t *)counts);
    if (most)
        report_finding(
            report,
            (struct finding){"foreign", NULL,
                             "Something else sends to this address: choose another "
                             "--group.",
                             .harmless = true},
            "%s got up to %lld datagram%s from outside this test, which no figure counts",
            show_ranks(ranks).text, (long long)most, plural((long)most));
    json_decref(ranks);
}

void mcast_note_pace(struct report *report, int rank, const struct mcast_load *load,
                     double sent_per_s)
{
    if (sent_per_s < 0.9 * load->rate && !interrupt_signal())
        report_finding(
            report,
            (struct finding){"slow", json_pack("[i]", rank), "Its link or its CPU allows no more.",
                             .harmless = true},
            "rank %d sent only %.0f datagrams of %s a second, where --rate asks for %.0f", rank,
            sent_per_s, show_size(load->size).text, load->rate);
}
