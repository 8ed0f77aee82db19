/* The table of commands. A new command or test is one row. */
#ifndef WIREUP_CLI_COMMANDS_H
#define WIREUP_CLI_COMMANDS_H

#include "options/options.h"
#include "output/report.h"

struct coordinator;

/* Work for a team of ranks. Rank 0 leads and reports; the others carry out its orders. */
struct test {
    void (*lead)(struct coordinator *coordinator, const struct test_options *options,
                 struct report *report);
    void (*follow)(struct coordinator *coordinator, const struct test_options *options);
    /* Returns what is wrong with the options, or NULL. May be NULL. */
    const char *(*check_options)(const struct test_options *options);
    int fewest_ranks;
    bool allows_absent; /* goes on without ranks that never join */
    bool takes_turns;   /* only rank 0 and one other are busy at a time */
};

struct command {
    const char *name; /* one or two words */
    const char *summary;
    const char *help; /* what follows the summary: details and examples */
    unsigned options; /* option groups */
    /* Returns the exit status, or notes a mistake in the options. */
    int (*main)(const struct command *command, struct options *options);
    const struct test *test;
    const struct layout *layout;
};

/* Ends with a row that has no name. */
extern const struct command commands[];

const struct command *command_find(const char *name);

int run_main(const struct command *command, struct options *options);
int info_main(const struct command *command, struct options *options);
int report_main(const struct command *command, struct options *options);
int test_main(const struct command *command, struct options *options);

extern const struct test check_test, latency_test, bandwidth_test;
extern const struct test matrix_test, incast_test, alltoall_test;

/* For the whole command if `command` is NULL. */
void help_print(const struct command *command);

#endif
