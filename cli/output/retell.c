/* wireup report: shows a saved result again. */
#include "analyze/words.h"
#include "commands.h"
#include "output/baseline.h"
#include "output/load.h"

#include "util/error.h"

/* A spread table has an entry for every pair, tested or not. */
#define SPREAD_MAX 2e7

static bool judge_again(struct report *report, struct options *options)
{
    struct standards standards = {options->test.min_bandwidth, options->test.max_latency};
    struct pairs *pairs = report->pairs;

    if (!pairs)
        return options_refuse(options, "only results of check and perf matrix can be judged again");
    if (!report->layout->measures_pairs && (standards.min_bandwidth || standards.max_latency))
        return options_refuse(options,
                              "%s is a result of check, which has no figures for a threshold: "
                              "run perf matrix",
                              options->saved);
    if (report_is_abridged(report))
        return options_refuse(options,
                              "%s is abridged, and a verdict needs every pair: save the "
                              "result with --no-abridge",
                              options->saved);
    if ((double)pairs->ranks * pairs->ranks * pairs->rails > SPREAD_MAX)
        return options_refuse(options, "%s has too many ranks to be judged again", options->saved);
    pairs_spread(pairs);
    verdict_retract(report);
    verdict_report(report, standards);
    return true;
}

static bool compare(struct report *report, struct options *options)
{
    struct report old;

    if (report_load(&old, options->baseline) < 0)
        return options_refuse(options, "--baseline: %s", error_text());
    int rc = baseline_compare(report, &old, options->baseline);
    report_close(&old);
    return rc == 0 || options_refuse(options, "--baseline: %s", error_text());
}

int report_main(const struct command *command, struct options *options)
{
    bool judges = options->rejudge || options->test.min_bandwidth || options->test.max_latency;
    int status = STATUS_USAGE;
    struct report report;

    (void)command;
    if (!options->saved)
        options_refuse(options, "give the file that --json saved: wireup report FILE.json");
    if (!options_check_files(options))
        return status;
    if (report_load(&report, options->saved) < 0) {
        options_refuse(options, "%s", error_text());
        return status;
    }
    report.retold = true;
    if (options->outputs.abridge == ABRIDGE_NEVER && report_is_abridged(&report))
        say("warning: %s is abridged, and --no-abridge cannot bring its pairs back",
            options->saved);
    if (options->outputs.csv && report_is_abridged(&report))
        say("warning: %s is abridged, so the CSV has only its suspect pairs", options->saved);
    if (options->outputs.csv && !(report.layout && report.layout->columns))
        options_refuse(options, "--csv: %s has no rows", options->saved);
    else if ((!judges || judge_again(&report, options)) &&
             (!options->baseline || compare(&report, options)))
        status = report_deliver(&report, &options->outputs);
    report_close(&report);
    return status;
}
