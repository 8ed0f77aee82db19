/* What `perf mcast` does alike in a job and standalone: open the group, choose the load, and turn
 * counts into rows. */
#ifndef WIREUP_CLI_BENCH_PERF_MCAST_COMMON_H
#define WIREUP_CLI_BENCH_PERF_MCAST_COMMON_H

#include "bench/perf/mcast_sender.h"
#include "bench/perf/sequence_stats.h"
#include "options/options.h"
#include "result/result.h"

/* As wu_group_open, with the address and the transport that the options give. */
int mcast_open(wu_job *job, const struct test_options *options, const char *role, wu_group **group);

/* Reports the failure of mcast_open. */
void mcast_open_failed(struct result *result, int error);

/* Describes the group in the result. Returns the sizes to send: none, with a failure reported, if
 * one is too large. */
struct sizes mcast_begin(struct result *result, wu_group *group,
                         const struct test_options *options);

/* `usual` is the duration if the options set no limit. */
struct mcast_load mcast_load_for(const struct test_options *options, size_t size, double usual);

/* Fills a row from the statistics of a run that has ended. `sender` is the group's number for it,
 * and *drops_before carries the host's drops over from that sender's last run. */
void mcast_row_set_counts(struct mcast_row *row, const struct sequence_stats *stats,
                          wu_group *group, int sender, int64_t *drops_before);

void mcast_row_set_rate(struct mcast_row *row, uint64_t datagrams, double seconds);

#endif
