/* A launcher whose ranks are on several hosts. Each host has a branch (launch_open_branch), which
 * keeps a desk for its own ranks and reports to the head. The head decides each join, and sends its
 * outcome once to each host. The caller carries their messages: whole, in order, and privately. */
#ifndef WIREUP_BOOTSTRAP_HEAD_H
#define WIREUP_BOOTSTRAP_HEAD_H

#include "bootstrap/launch.h"

struct head;

/* `link` goes to every branch. A branch that starts late must get what was sent before, in order.
 */
int head_open(struct poller *poller, int size, struct launch_link link, struct head **out);
void head_close(struct head *head);

/* For launch_open_branch. It is the job's secret: keep it off command lines. */
const char *head_token(const struct head *head);

/* Takes a message from any branch. Junk gives -EPROTO. */
int head_receive(struct head *head, const void *bytes, size_t size);

/* As launch_rank_ended, for a rank whose host is lost. Branches report their own. */
void head_rank_ended(struct head *head, int rank, const char *how);

/* ---- Between a branch and the head. ---- */

/* Up: one of these, the number of outcomes that the branch has had (4 bytes), and a body.
 * Down: an errno (4 bytes), then its text; or 0, then the table. */
enum report {
    REPORT_CHECK_IN = 1,
    REPORT_HUNG_UP /* a ticket */,
    REPORT_ENDED /* a rank, and text */
};

#endif
