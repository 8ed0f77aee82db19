/* A test whose ranks are on other hosts. Rank 0 hands its report to the launcher, which adds what
 * only it knows, and shows and saves it on the user's machine. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_AFAR_H
#define WIREUP_CLI_BENCH_COORDINATOR_AFAR_H

#include "commands.h"

/* The ranks' command line, which has no settings and so no key. Free it with free_words. */
char **afar_command_line(const struct command *command, const struct options *options);

/* Names the hosts that were lost, and why, in place of ranks that merely never joined. */
void afar_explain_losses(struct report *report, const struct placement *placement);

#endif
