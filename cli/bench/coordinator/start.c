/* wireup check and perf: takes part as a rank, or else starts the ranks, and then reports in place
 * of a rank 0 that is lost or on another host. */
#include "commands.h"

#include "bench/coordinator/afar.h"
#include "bench/coordinator/session.h"
#include "bench/coordinator/startup.h"
#include "launch/launcher.h"
#include "launch/local/spawn.h"
#include "output/load.h"

#include "util/error.h"

struct start {
    const struct command *command;
    struct options *options;
};

static int report_no_report(const void *arg, const char *why, enum status status)
{
    const struct start *start = arg;
    struct report report;

    report_open(&report, start->command->name, NULL);
    report_failure(&report, status, NULL, "%s", why);
    afar_explain_losses(&report, &start->options->placement);
    int exit_status = report_deliver(&report, &start->options->outputs);
    report_close(&report);
    return exit_status;
}

static int report_from_afar(const void *arg, const char *json, int status)
{
    const struct start *start = arg;
    const struct options *options = start->options;
    struct report report;

    if (report_parse(&report, json, "what it sent") < 0) {
        error_set("rank 0 gave no report: %s", error_text());
        return report_no_report(start, error_text(), STATUS_CANNOT_RUN);
    }
    report.status = (enum status)status;
    afar_explain_losses(&report, &options->placement);
    status = report_deliver(&report, &options->outputs);
    report_close(&report);
    return status;
}

/* On this host, each rank runs this same command line. */
static int start_ranks(const struct start *start)
{
    const struct test *test = start->command->test;
    struct options *options = start->options;
    bool afar = options->hosts.count > 0;

    options->command_line[0] = own_path();
    options->program = afar ? afar_command_line(start->command, options) : options->command_line;
    options->keep_going = test && test->allows_absent;
    /* Left to the scheduler, a pair often shares one CPU, and its latency grows tenfold. */
    if (options->binding == BIND_AUTO && test && test->takes_turns)
        options->binding = BIND_APART;
    spawn_forget_outer_job();
    int status = launcher_run(options_for_launch(options),
                              &(struct reporter){report_no_report, report_from_afar, start});
    if (afar)
        free_words(options->program);
    return status < 0 ? report_no_report(start, error_text(), STATUS_CANNOT_RUN) : status;
}

int test_main(const struct command *command, struct options *options)
{
    const struct test *test = command->test;
    const char *check_options =
        test && test->check_options ? test->check_options(&options->test) : NULL;

    if (check_options)
        options_refuse(options, "%s", check_options);
    if (check_options || !startup_prepare(options, test))
        return STATUS_USAGE;
    if (startup_saves(options) && !options_check_files(options))
        return STATUS_USAGE;
    if (startup_is_rank(options))
        return session_run(command, options);
    return start_ranks(&(struct start){command, options});
}
