/* One run of a test: the ranks meet, rank 0 hands out the plan, they work, and rank 0 reports. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_SESSION_H
#define WIREUP_CLI_BENCH_COORDINATOR_SESSION_H

#include "options/options.h"

/* Takes this rank's part, after startup_prepare. Returns the exit status. */
int session_run(const struct command *command, struct options *options);

#endif
