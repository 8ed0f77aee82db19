/* A launcher whose ranks are on several hosts. Each host has a branch (run_server_open), which
 * keeps a desk for its own ranks and reports to the head. The head decides each join, and sends its
 * outcome once to each host. The caller carries their messages: whole, in order, and privately. */
#ifndef WIREUP_BOOTSTRAP_HEAD_H
#define WIREUP_BOOTSTRAP_HEAD_H

#include "bootstrap/run_server.h"

struct run_aggregator;

/* `link` goes to every branch. A branch that starts late must get what was sent before, in order.
 */
int run_aggregator_open(struct poller *poller, int size, struct run_link link,
                        struct run_aggregator **out);
void run_aggregator_close(struct run_aggregator *aggregator);

/* For run_server_open. It is the job's secret: keep it off command lines. */
const char *run_aggregator_token(const struct run_aggregator *aggregator);

/* Takes a message from any branch. Junk gives -EPROTO. */
int run_aggregator_receive(struct run_aggregator *aggregator, const void *bytes, size_t size);

/* As run_server_rank_ended, for a rank whose host is lost. Branches report their own. */
void run_aggregator_rank_ended(struct run_aggregator *aggregator, int rank, const char *how);

/* ---- Between a branch and the head. ---- */

/* Up: one of these, the number of outcomes that the branch has had (4 bytes), and a body.
 * Down: an errno (4 bytes), then its text; or 0, then the table. */
enum run_report {
    REPORT_JOINED = 1,
    REPORT_HUNG_UP /* a ticket */,
    REPORT_ENDED /* a rank, and text */
};

#endif
