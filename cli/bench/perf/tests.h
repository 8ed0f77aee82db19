/* The tests of `perf`, apart from `perf matrix`, for the table of commands. */
#ifndef WIREUP_CLI_BENCH_PERF_TESTS_H
#define WIREUP_CLI_BENCH_PERF_TESTS_H

#include "bench/coordinator/coordinator.h"

extern const struct test latency_test, bandwidth_test, incast_test, alltoall_test;
extern const struct test mcast_test, bcast_test, allreduce_test;

/* The `main` of `perf mcast`, which goes on to test_main or to mcast_standalone_main. */
int mcast_main(const struct command *command, struct options *options);
int mcast_standalone_main(const struct command *command, struct options *options);

/* Sends or receives, and judges. It is all of mcast_standalone_main but the checks and output. */
void mcast_standalone_run(const struct test_options *options, struct result *result);

#endif
