/* Where a test's ranks come from, and joining them. */
#ifndef WIREUP_CLI_BENCH_TEAM_ORIGIN_H
#define WIREUP_CLI_BENCH_TEAM_ORIGIN_H

#include "bench/team/team.h"
#include "commands.h"

/* Whether a launcher, or a user with variables, started this process as a rank of the test. */
bool origin_is_rank(const struct options *options);

/* Whether this process is known to be one that writes --json and --csv. */
bool origin_saves(const struct options *options);

/* False for all but rank 0 of a launcher. Those share its command line, output and exit status, so
 * they leave all three to it. */
bool origin_speaks(void);

/* Checks the options that say where the ranks come from, and turns them into settings. `test` is
 * NULL if it will come from rank 0. Notes any mistake in the options. */
bool origin_prepare(struct options *options, const struct test *test);

/* Joins the job. `settings` is as for wu_join. On failure, the report says why. */
bool origin_join(struct team *team, const char *const *settings, struct report *report);

/* What ranks have in common if they are on one host, as the network sees hosts. */
struct words origin_place(void);

/* Whether this rank's settings rank shared memory above TCP. */
bool origin_prefers_shm(void);

/* That setting, in bytes. */
int origin_multicast_buffer(void);

#endif
