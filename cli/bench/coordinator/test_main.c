/* wireup check and perf: takes part as a rank, or else starts the ranks, and then reports in place
 * of a rank 0 that is lost or on another host. */
#include "bench/coordinator/session.h"
#include "bench/coordinator/startup.h"
#include "launch/local/spawn.h"
#include "output/output.h"

#include "util/error.h"

#include <string.h>

struct test_launch {
    const struct command *command;
    struct options *options;
};

static int output_failure(const void *arg, const char *why, enum status status)
{
    const struct test_launch *start = arg;
    struct result result = result_new(start->command->name);

    result_fail(&result, status, NULL, "%s", why);
    find_lost_hosts(&result, &start->options->placement);
    int exit_status = result_output(&result, &start->options->outputs);
    result_free(&result);
    return exit_status;
}

static int output_remote_result(const void *arg, const char *json, int status)
{
    const struct test_launch *start = arg;
    const struct options *options = start->options;
    struct result result;

    if (result_parse(&result, json, "what it sent") < 0) {
        error_set("rank 0 gave no report: %s", error_text());
        return output_failure(start, error_text(), STATUS_CANNOT_RUN);
    }
    result.status = (enum status)status;
    find_lost_hosts(&result, &options->placement);
    status = result_output(&result, &options->outputs);
    result_free(&result);
    return status;
}

/* For ranks on other hosts, which hand their result to this process as JSON. It has no settings,
 * and so no key. Free it with free_words. */
static char **remote_command_line(const struct command *command, const struct options *options)
{
    enum { OTHER_WORDS = 6 };
    char **words = allocate(options->test_words.count + OTHER_WORDS, sizeof *words), **next = words;
    const char *space = strchrnul(command->name, ' ');
    const struct outputs *outputs = &options->outputs;

    *next++ = new_text("wireup");
    *next++ = new_text("%.*s", (int)(space - command->name), command->name);
    if (*space)
        *next++ = new_text("%s", space + 1);
    array_each(word, options->test_words)
        *next++ = new_text("%s", *word);
    /* All that is saved here is made from that JSON. */
    if (command->options & TAKES_ABRIDGE &&
        (outputs->csv || outputs->html || outputs->abridge == ABRIDGE_NEVER))
        *next++ = new_text("--no-abridge");
    *next = new_text("--json=-");
    return words;
}

/* On this host, each rank runs this same command line. */
static int start_ranks(const struct test_launch *start)
{
    const struct test *test = start->command->test;
    struct options *options = start->options;
    bool is_remote = options->hosts.count > 0;

    options->command_line[0] = own_path();
    options->program =
        is_remote ? remote_command_line(start->command, options) : options->command_line;
    options->keep_going = test && test->allows_absent;
    /* Left to the scheduler, a pair often shares one CPU, and its latency grows tenfold. */
    if (options->binding == BIND_AUTO && test && test->takes_turns)
        options->binding = BIND_APART;
    spawn_forget_outer_job();
    int status = launcher_run(options_for_launch(options),
                              &(struct reporter){output_failure, output_remote_result, start});
    if (is_remote)
        free_words(options->program);
    return status < 0 ? output_failure(start, error_text(), STATUS_CANNOT_RUN) : status;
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
    return start_ranks(&(struct test_launch){command, options});
}
