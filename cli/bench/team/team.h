/* The ranks of a test. Rank 0 gives orders and collects replies, as JSON objects.
 *
 * It uses no collective, so a rank that is absent, dies or hangs costs the test that rank alone.
 * Orders and replies go one at a time and fit one packet, so that they pass even where a wrong MTU
 * stops large messages. */
#ifndef WIREUP_CLI_BENCH_TEAM_TEAM_H
#define WIREUP_CLI_BENCH_TEAM_TEAM_H

#include "output/report.h"

#include <errno.h>
#include <wireup/wireup.h>

/* Tags from this one on are the tests' own. */
enum { TEAM_FIRST_TAG = 16 };

enum presence {
    PRESENT,
    CUT_OFF, /* alive, but a test has jammed its path to rank 0, and reports that itself */
    ABSENT,
    UNREACHED,
    DIED,
};

struct member {
    enum presence presence;
    char *why; /* it is not present */
    wu_request *watch;
    int node; /* the lowest rank on its host */
    bool wants_report, prefers_shm;
};

struct team {
    wu_job *job;
    int rank, size;
    double limit;           /* seconds in which a path opens, or the library says why not */
    struct member *members; /* on rank 0 */
    json_t *farewell;       /* on the others: rank 0's last order */
    json_t *counters;       /* of this host's ports, when the test began */
    double give_up_at;      /* once a signal has come */
};

void team_open(struct team *team, wu_job *job, double limit);

/* Leaves the job. */
void team_close(struct team *team);

/* Whether a signal came long enough ago. A batch must ask, since its path may have turned slow. */
bool team_must_stop(struct team *team);

/* The rest of a wait that has outlasted TEAM_SLICE_MS. */
int team_wait_long(struct team *team, wu_request **request, wu_status *status, double seconds);

enum { TEAM_SLICE_MS = 50 };

/* As wu_wait, and gives -EINTR soon after a signal. Then, and on -ETIMEDOUT, the request runs on.
 */
static inline int team_wait(struct team *team, wu_request **request, wu_status *status,
                            double seconds)
{
    int rc = wu_wait(request, status, TEAM_SLICE_MS);

    return rc == -ETIMEDOUT ? team_wait_long(team, request, status, seconds) : rc;
}

/* Ends the path to `rank` and collects these requests to it, so that their buffers are free. */
void team_abandon(struct team *team, int rank, wu_request **requests, size_t count);

/* ---- Rank 0. When a call fails, it notes what became of the rank. ---- */

static inline bool team_has(const struct team *team, int rank)
{
    return team->members[rank].presence == PRESENT;
}

bool team_has_all(const struct team *team);

/* Whether it is the lowest rank that is present on its host. */
bool team_speaks_for_host(const struct team *team, int rank);

/* Connects to all the others at once. */
void team_gather(struct team *team);

/* These consume `order`. */
bool team_order(struct team *team, int rank, json_t *order);
void team_order_all(struct team *team, json_t *order);

/* The reply, or NULL. If none comes by `deadline`, the rank becomes `silent`: DIED or CUT_OFF. */
json_t *team_collect(struct team *team, int rank, double deadline, enum presence silent);

/* Notes that an operation with `rank` has just failed with `error`. */
void team_lose(struct team *team, int rank, int error);

/* Notes the deaths that no order has run into. */
void team_count_heads(struct team *team);

/* Adds the ranks to the report, and findings for those that were lost; unless it has them. */
void team_describe(struct team *team, struct report *report);

/* Adds the counters of errors and drops that have risen on any host. */
void team_describe_counters(struct team *team, struct report *report);

/* ---- The other ranks ---- */

/* NULL when the test is over: see `farewell`, which is NULL if rank 0 was lost. */
json_t *team_next_order(struct team *team, double deadline);

/* Consumes `reply`. */
void team_reply(struct team *team, json_t *reply);

#endif
