/* The commands `perf mcast` and `perf bcast`. */
#ifndef WIREUP_CLI_MULTICAST_H
#define WIREUP_CLI_MULTICAST_H

#include "commands.h"

extern const char mcast_help[], bcast_help[];
extern const struct test mcast_test, bcast_test;
extern const struct layout mcast_layout, bcast_layout;

int mcast_main(const struct command *command, struct options *options);

void standalone_run(const struct test_options *options, struct report *report);

#endif
