/* The ranks of a test. Rank 0 gives orders and collects replies, as JSON objects.
 *
 * It uses no collective, so a rank that is absent, dies or hangs costs the test that rank alone.
 * Orders and replies go one at a time and fit one packet, so that they pass even where a wrong MTU
 * stops large messages. */
#ifndef WIREUP_CLI_BENCH_COORDINATOR_COORDINATOR_H
#define WIREUP_CLI_BENCH_COORDINATOR_COORDINATOR_H

#include "output/report.h"

#include <errno.h>
#include <wireup/wireup.h>

/* Tags from this one on are the tests' own. */
enum { COORDINATOR_FIRST_TAG = 16 };

enum presence {
    RANK_PRESENT,
    RANK_CUT_OFF, /* alive, but a test has jammed its path to rank 0, and reports that itself */
    RANK_ABSENT,
    RANK_UNREACHED,
    RANK_DIED,
};

struct member {
    enum presence presence;
    char *why; /* it is not present */
    wu_request *watch;
    int node; /* the lowest rank on its host */
    bool wants_report, prefers_shm;
};

struct coordinator {
    wu_job *job;
    int rank, size;
    double limit;           /* seconds in which a path opens, or the library says why not */
    struct member *members; /* on rank 0 */
    json_t *farewell;       /* on the others: rank 0's last order */
    json_t *counters;       /* of this host's ports, when the test began */
    double give_up_at;      /* once a signal has come */
};

void coordinator_open(struct coordinator *coordinator, wu_job *job, double limit);

/* Leaves the job. */
void coordinator_close(struct coordinator *coordinator);

/* Whether a signal came long enough ago. A batch must ask, since its path may have turned slow. */
bool coordinator_must_stop(struct coordinator *coordinator);

/* The rest of a wait that has outlasted COORDINATOR_SLICE_MS. */
int coordinator_wait_long(struct coordinator *coordinator, wu_request **request, wu_status *status,
                          double seconds);

enum { COORDINATOR_SLICE_MS = 50 };

/* As wu_wait, and gives -EINTR soon after a signal. Then, and on -ETIMEDOUT, the request runs on.
 */
static inline int coordinator_wait(struct coordinator *coordinator, wu_request **request,
                                   wu_status *status, double seconds)
{
    int rc = wu_wait(request, status, COORDINATOR_SLICE_MS);

    return rc == -ETIMEDOUT ? coordinator_wait_long(coordinator, request, status, seconds) : rc;
}

/* Ends the path to `rank` and collects these requests to it, so that their buffers are free. */
void coordinator_abandon(struct coordinator *coordinator, int rank, wu_request **requests,
                         size_t count);

/* ---- Rank 0. When a call fails, it notes what became of the rank. ---- */

static inline bool coordinator_has(const struct coordinator *coordinator, int rank)
{
    return coordinator->members[rank].presence == RANK_PRESENT;
}

bool coordinator_has_all(const struct coordinator *coordinator);

/* Whether it is the lowest rank that is present on its host. */
bool coordinator_is_first_on_host(const struct coordinator *coordinator, int rank);

/* Connects to all the others at once. */
void coordinator_connect(struct coordinator *coordinator);

/* These consume `order`. */
bool coordinator_order(struct coordinator *coordinator, int rank, json_t *order);
void coordinator_order_all(struct coordinator *coordinator, json_t *order);

/* The reply, or NULL. If none comes by `deadline`, the rank becomes `silent`: DIED or RANK_CUT_OFF.
 */
json_t *coordinator_collect(struct coordinator *coordinator, int rank, double deadline,
                            enum presence silent);

/* Notes that an operation with `rank` has just failed with `error`. */
void coordinator_lose(struct coordinator *coordinator, int rank, int error);

/* Notes the deaths that no order has run into. */
void coordinator_poll_deaths(struct coordinator *coordinator);

/* Adds the ranks to the report, and findings for those that were lost; unless it has them. */
void coordinator_add_ranks(struct coordinator *coordinator, struct report *report);

/* Adds the counters of errors and drops that have risen on any host. */
void coordinator_add_counters(struct coordinator *coordinator, struct report *report);

/* ---- The other ranks ---- */

/* NULL when the test is over: see `farewell`, which is NULL if rank 0 was lost. */
json_t *coordinator_next_order(struct coordinator *coordinator, double deadline);

/* Consumes `reply`. */
void coordinator_reply(struct coordinator *coordinator, json_t *reply);

#endif
