/* Runs a job to its end: decides what a signal or a failed rank means for the rest. */
#ifndef WIREUP_CLI_LAUNCH_LAUNCHER_H
#define WIREUP_CLI_LAUNCH_LAUNCHER_H

#include "options/options.h"

enum { DEFAULT_RANKS = 2 };

/* In one of our own tests, rank 0 reports on the others and gives the status. Where the user cannot
 * have that from rank 0 itself, one of these is called, and gives the status instead. */
struct reporter {
    int (*no_report)(const void *arg, const char *why, enum status status);
    int (*from_afar)(const void *arg, const char *json, int status); /* rank 0 is elsewhere */
    const void *arg;
};

/* Runs options->program. `reporter` is NULL for a user's program. Returns the exit status, or a
 * negative errno. */
int launcher_run(struct options *options, const struct reporter *reporter);

/* Removes what an outer launcher or an earlier job by hand left in the environment. */
void launcher_forget_outer_job(void);

#endif
