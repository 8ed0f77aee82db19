/* Where a test's ranks come from, and joining them. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_STARTUP_H
#define WIREUP_CLI_BENCH_COORDINATOR_STARTUP_H

#include "bench/coordinator/coordinator.h"

/* Whether a launcher, or a user with variables, started this process as a rank of the test. */
bool startup_is_rank(const struct options *options);

/* In a Slurm job of several nodes, makes those the hosts, unless the command line or a launcher
 * says where the ranks come from. Notes any mistake in the options. */
void startup_use_allocation(struct options *options);

/* Whether it is a rank that a launcher has started through ssh, and reports to that launcher. */
bool startup_has_agent(void);

/* Whether this process is known to be one that writes --json and --csv. */
bool startup_saves(const struct options *options);

/* Whether this process prints its errors and gives an exit status. Under a launcher only rank 0
 * does, since all ranks share one command line and one output. */
bool startup_prints(void);

/* Checks the options that say where the ranks come from, and turns them into settings. `test` is
 * NULL if it will come from rank 0. Notes any mistake in the options. */
bool startup_prepare(struct options *options, const struct test *test);

/* However little a test sends, it must try shared memory, and report a pair that can have none. */
#define STARTUP_SEGMENTS_AT_ONCE "segments_up_to=1048576"

/* Joins the job. `settings` is as for wu_join. On failure, the result says why. */
bool startup_join(struct coordinator *coordinator, const char *const *settings,
                  struct result *result);

/* What ranks have in common if they are on one host, as the network sees hosts. */
struct words startup_host_id(void);

/* Whether this rank's settings rank shared memory above TCP. */
bool startup_prefers_shm(void);

/* The multicast_buffer setting, in bytes. */
int startup_multicast_buffer(void);

#endif
