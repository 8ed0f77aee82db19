/* The state machine by which two ranks agree on a transport, before any user data moves. It does no
 * I/O: each event returns actions, which path_setup.c carries out.
 *
 * The lower rank proposes its transports in order. Each end opens a path, the candidate, and gives
 * it a trial. If either end fails at any step, the reason is noted and the next proposal follows.
 *
 *     lower rank                 higher rank
 *     open      -- PROPOSE -->   open
 *     trial     <-- ACCEPT --    trial            or DECLINE, with a reason
 *               <-- PASSED --                     or DECLINE, with a reason
 *     use       -- CONFIRM -->   use
 *
 * PROPOSE carries the reasons so far, so both ranks end with the same. It also replaces any earlier
 * proposal. Every message has its proposal's serial number, so that late answers can be ignored. */
#ifndef WIREUP_PEER_PATH_SELECT_H
#define WIREUP_PEER_PATH_SELECT_H

#include "transport/frame.h"
#include "util/codec.h"
#include "util/error.h"
#include "util/settings.h"

enum { SELECT_TRIES_MAX = 4 }; /* of one transport, which may have several pairs of ports */

/* An attached pair has no numbers that both ends know. These stand for its lower and higher rank.
 */
enum { SELECT_LISTENER = -2, SELECT_ATTACHER = -1 };

enum select_state {
    SELECT_IDLE, /* there is no candidate */
    SELECT_OPENING,
    SELECT_PROPOSED,
    SELECT_ON_TRIAL,
    SELECT_PASSED, /* at this end */
    SELECT_BROKEN, /* at the higher rank, too late to decline */
    SELECT_OVER,
};

struct path_select {
    const struct settings *settings; /* for this rank's transports */
    int rank, other_rank;
    unsigned other_transports; /* the caller sets a bit for each that the other rank allows */
    bool is_held;              /* the caller sets this at the lower rank, to delay CONFIRM */

    enum select_state state;
    enum transport_id transport; /* the candidate's; in the end, the chosen one */
    int position;                /* of that transport in the lower rank's list */
    int tries;                   /* earlier proposals of that transport */
    uint32_t serial;
    bool other_passed;
    bool rdma_failed;        /* RDMA was there to use, and did not work */
    bool bad_setting;        /* a setting is to blame, and not the network */
    enum frame_type to_send; /* for SELECT_SEND */
    struct error failure;    /* for SELECT_FAIL, and for sending a DECLINE */
    char *refusals;          /* "no shm because ...; " for each better transport; may be NULL */
};

/* Each event returns a set of these, to be done in this order. At most one of the last four is set.
 * SELECT_OPEN and SELECT_TRY each lead to another event. */
enum {
    SELECT_CLOSE = 1, /* close the candidate, if there is one */
    SELECT_SEND = 2,  /* send `to_send`, with the payload from path_select_write */
    SELECT_OPEN = 4,  /* open a candidate of `transport`; then report "opened" or "failed" */
    SELECT_TRY = 8,   /* start its trial; in time report "passed" or "failed" */
    SELECT_USE = 16,  /* the candidate is the pair's path */
    SELECT_FAIL = 32, /* the pair gets no path */
};

/* `select` is all zeros, or is in use and starts afresh. */
void path_select_init(struct path_select *select, const struct settings *settings, int rank,
                      int other_rank);

/* At the lower rank only. */
unsigned path_select_start(struct path_select *select);

unsigned path_select_opened(struct path_select *select);
unsigned path_select_passed(struct path_select *select);

/* Whether nothing but `is_held` delays CONFIRM. The second call ends the hold. */
bool path_select_is_ready(const struct path_select *select);
unsigned path_select_release(struct path_select *select);

/* The candidate could not be opened, or has broken, and the error text says why. From an RDMA
 * transport, -ENODEV means that the host has no device, and -EINVAL that a setting is bad. With
 * `has_alternative` the lower rank proposes the same transport again. */
unsigned path_select_failed(struct path_select *select, int error, bool has_alternative);

/* `has_alternative` applies if the message is a DECLINE. */
unsigned path_select_receive(struct path_select *select, enum frame_type type,
                             struct reader payload, bool has_alternative);

void path_select_write(const struct path_select *select, struct writer *payload);

/* Appends a clause to `refusals`. */
void path_select_note(struct path_select *select, const char *clause);

static inline const char *path_select_refusals(const struct path_select *select)
{
    return select->refusals ? select->refusals : "";
}

void path_select_free(struct path_select *select);

#endif
