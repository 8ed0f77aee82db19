/* What `perf mcast` has in common in a job and standalone: its group, its load and its results. */
#ifndef WIREUP_CLI_BENCH_PERF_MCAST_ROWS_H
#define WIREUP_CLI_BENCH_PERF_MCAST_ROWS_H

#include "bench/perf/mcast_sender.h"
#include "bench/perf/sequence_stats.h"
#include "options/options.h"
#include "result/result.h"

/* A silence this long, with this many datagrams lost in it, is no accident. */
#define OUTAGE 0.5
enum { OUTAGE_DATAGRAMS = 20 };

#define QUERIER_ADVICE                                                                           \
    "A switch that snoops IGMP or MLD forgets the members when no querier asks them: turn on a " \
    "querier in the switch or the router, or turn snooping off."

/* As wu_group_open, with the address and the transport that the options give. */
int mcast_open(wu_job *job, const struct test_options *options, const char *role, wu_group **group);

/* Reports the failure of mcast_open. */
void mcast_refuse(struct report *report, int error);

/* Describes the group in the report. Returns the sizes to send: none, with a failure reported, if
 * one is too large. */
struct sizes mcast_begin(struct report *report, wu_group *group,
                         const struct test_options *options);

/* `usual` is the duration if the options set no limit. */
struct mcast_load mcast_load_for(const struct test_options *options, size_t size, double usual);

/* A result whose figures are all null. `to` may be negative, for none. */
json_t *mcast_row(wu_group *group, int from, int to, size_t size);
void mcast_row_add_tally(json_t *row, const struct sequence_stats *tally, int64_t host_drops);
void mcast_row_add_rate(json_t *row, uint64_t datagrams, double seconds);

/* How many of an ended tally's losses were in this host, or a negative number if that is unknown.
 * `counted` carries over from that sender's last run. */
int64_t mcast_host_drops(wu_group *group, int rank, const struct sequence_stats *tally,
                         int64_t *counted);

/* Adds the findings that the results call for. */
void mcast_judge(struct report *report, const struct test_options *options);

/* Notes it if a sender fell well short of its load's rate. */
void mcast_note_pace(struct report *report, int rank, const struct mcast_load *load,
                     double sent_per_s);

/* `counts` has, by rank, the datagrams that came to the group's address from outside the test. */
void mcast_note_foreign(struct report *report, const json_t *counts);

#endif
