/* Measures what other programs send to a standalone group. The public API only counts those
 * datagrams, so this uses the group's inner hook. */
#ifndef WIREUP_CLI_BENCH_FEEDS_FEEDS_H
#define WIREUP_CLI_BENCH_FEEDS_FEEDS_H

#include "result/perf.h"

#include <wireup/wireup.h>

struct feeds;

/* From now on each wu_group_recv also measures the feeds. Times count from this call. */
struct feeds *feeds_watch(wu_group *group);

/* The datagrams of all feeds so far. */
uint64_t feeds_received(const struct feeds *feeds);

/* Says what each feed has brought since the last call. */
void feeds_show_second(struct feeds *feeds, long second);

/* Adds the feeds to the result, and frees them. At `empty_at` the group last had nothing left. */
void feeds_finish(struct feeds *feeds, double empty_at, struct perf_result *perf);

#endif
