/* wireup report: shows a saved result again. */
#include "analyze/baseline.h"
#include "analyze/matrix.h"
#include "commands.h"
#include "output/output.h"

#include "util/error.h"

/* A spread table has an entry for every pair, tested or not. */
#define SPREAD_MAX 2e7

static bool judge_again(struct result *result, struct options *options)
{
    struct thresholds thresholds = {options->test.min_bandwidth, options->test.max_latency};
    struct pairs *pairs = result->matrix.pairs;

    if (!pairs)
        return options_refuse(options, "only results of check and perf matrix can be judged again");
    if (!result->matrix.measured && (thresholds.min_bandwidth || thresholds.max_latency))
        return options_refuse(options,
                              "%s is a result of check, which has no figures for a threshold: "
                              "run perf matrix",
                              options->saved);
    if (result->matrix.abridged)
        return options_refuse(options,
                              "%s is abridged, and a verdict needs every pair: save the "
                              "result with --no-abridge",
                              options->saved);
    if ((double)pairs->ranks * pairs->ranks * pairs->rails > SPREAD_MAX)
        return options_refuse(options, "%s has too many ranks to be judged again", options->saved);
    pairs_spread(pairs);
    judge_pairs(result, thresholds);
    return true;
}

static bool compare(struct result *result, struct options *options)
{
    struct result old;

    if (result_load(&old, options->baseline) < 0)
        return options_refuse(options, "--baseline: %s", error_text());
    int rc = baseline_compare(result, &old, options->baseline);
    result_free(&old);
    return rc == 0 || options_refuse(options, "--baseline: %s", error_text());
}

int report_main(const struct command *command, struct options *options)
{
    bool judges = options->rejudge || options->test.min_bandwidth || options->test.max_latency;
    int status = STATUS_USAGE;
    struct result result;

    (void)command;
    if (!options->saved)
        options_refuse(options, "give the file that --json saved: wireup report FILE.json");
    if (!options_check_files(options))
        return status;
    if (result_load(&result, options->saved) < 0) {
        options_refuse(options, "%s", error_text());
        return status;
    }
    if (options->outputs.abridge == ABRIDGE_NEVER && result.matrix.abridged)
        say("warning: %s is abridged, and --no-abridge cannot bring its pairs back",
            options->saved);
    if (options->outputs.csv && result.matrix.abridged)
        say("warning: %s is abridged, so the CSV has only its suspect pairs", options->saved);
    if (options->outputs.csv && !result_has_rows(&result))
        options_refuse(options, "--csv: %s has no rows", options->saved);
    else if ((!judges || judge_again(&result, options)) &&
             (!options->baseline || compare(&result, options)))
        status = result_output_again(&result, &options->outputs);
    result_free(&result);
    return status;
}
