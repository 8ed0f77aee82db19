/* The findings of `info`, and of every test of `perf` but `perf matrix`. */
#ifndef WIREUP_CLI_ANALYZE_PERF_H
#define WIREUP_CLI_ANALYZE_PERF_H

#include "options/options.h"
#include "result/result.h"

/* Each adds the findings of a test that has ended, once the result lists its ranks. The first is
 * for lat and bw, and also picks the slowest pair of each size. */
void judge_lat_bw(struct result *result, const struct test_options *options);
void judge_senders(struct result *result, const struct test_options *options);
void judge_bcast(struct result *result, const struct test_options *options);
void judge_allreduce(struct result *result, const struct test_options *options);
void judge_mcast(struct result *result, const struct test_options *options);

/* Whether the options ask how much the network carries, so that the senders go flat out. */
bool mcast_floods(const struct test_options *options);

/* For a standalone receiver, when the last run of `row->from` never announced its end. The run
 * was heard for `seconds`, and the group has been empty for `silence` seconds since. */
void judge_unfinished_run(struct result *result, const struct mcast_row *row, double seconds,
                          double silence);

/* Adds notes on whatever would hold a job back on this host. */
void judge_host(struct result *result, const struct host_info *host);

/* The search of --find-rate, in datagrams a second. Set `rate` to the most to try, or to 0 for as
 * fast as possible, and zero the rest. */
struct rate_search {
    double rate;      /* of the next trial */
    double good, bad; /* the highest that passed and the lowest that failed, or 0 */
    int trials;
    bool over;
};

/* Judges a trial by its rows and by its slowest sender's rate, and chooses the next. */
struct mcast_trial rate_search_record(struct rate_search *search, const struct mcast_rows *rows,
                                      double sent_per_s, double max_loss);

#endif
