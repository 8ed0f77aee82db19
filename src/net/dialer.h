/* Dials one process at several addresses, and gives one connection that passes the handshake. Local
 * addresses are tried in order. If none answers, the IP addresses are: one is chosen when it has
 * answered and all of a higher priority have failed. */
#ifndef WIREUP_NET_DIALER_H
#define WIREUP_NET_DIALER_H

#include "net/address.h"
#include "net/connection.h"
#include "net/handshake.h"
#include "progress/poller.h"
#include "util/error.h"

enum { DIAL_TARGETS_MAX = 40, DIAL_SKIPPED_MAX = 160 };

struct dial_target {
    struct address address;
    struct address source; /* to dial from; all zeros for any */
    bool certain;          /* if nobody listens here, the process is gone */
    int priority;          /* of an IP address; list them from the highest down */
};

/* In order of how much they tell. A dial ends with the highest that any address gave. */
enum dial_outcome {
    DIAL_UNREACHABLE,
    DIAL_REFUSED, /* nothing listens there, or a firewall rejects us */
    DIAL_TIMED_OUT,
    DIAL_WRONG_VERSION,
    DIAL_WRONG_KEY,
    DIAL_DROPPED,        /* it accepted and then closed, or is busy: dial again */
    DIAL_NO_RESOURCES,   /* at either end */
    DIAL_GONE,           /* from here on, they end the dial at once */
    DIAL_GAVE_UP,        /* it counts this rank as failed */
    DIAL_CANNOT_ENCRYPT, /* the settings differ, or an end lacks OpenSSL */
    DIAL_CONNECTED,
    DIAL_REFERRED, /* only with PURPOSE_REFERABLE. The connection serves just to read its addresses
                    */
};

struct dial_result {
    enum dial_outcome outcome;
    struct connection connection; /* when connected; the callback takes it over */
    uint32_t features;
    uint8_t referral[REFERRAL_SIZE];
    struct dial_target target; /* that it leads to, or else the best that has failed */
    char why[ERROR_MAX];       /* what happened at each address */
    /* When connected, and an address of a higher priority has failed: the first such, and how. */
    int skipped_priority;
    bool skipped_silent;
    char skipped[DIAL_SKIPPED_MAX]; /* otherwise empty */
};

struct dial {
    struct poller *poller;
    const struct identity *self;
    int rank;
    struct purpose purpose;
    /* Only the kernel's part is timed: a process that has been reached may take any time. */
    int64_t connect_timeout, peer_timeout;
    /* How long an address that has answered waits for silent ones of a higher priority. With 0, all
     * addresses are dialled at once and the first to answer is chosen. */
    int64_t grace;
    bool keeps_in_poller; /* see `left_in` of struct connection */
    /* Runs once, from the poller, after the dialer has been freed. */
    void (*done)(void *arg, const struct dial_result *result);
    void *arg;
};

struct dialer;

/* Returns NULL when out of memory. */
struct dialer *dialer_start(const struct dial *dial, const struct dial_target *targets, int count);

/* Stops a dial that has not ended, and sets *handle to NULL. Accepts NULL there. */
void dialer_cancel(struct dialer **handle);

#endif
