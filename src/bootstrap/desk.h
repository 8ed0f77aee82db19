/* The root of a join, in rank 0 or in a launcher: ranks check in here and learn the outcome.
 *
 * It holds a rank's connection while descriptors allow, and otherwise tells it to come back. Ranks
 * on this host share one copy of a large table. Others pass it down a tree (relay.h), and the desk
 * serves whoever that does not reach. */
#ifndef WIREUP_BOOTSTRAP_DESK_H
#define WIREUP_BOOTSTRAP_DESK_H

#include "bootstrap/roster.h"
#include "net/listener.h"

/* The desk's feature bits in the handshake. */
enum { DESK_LOCAL = 1, /* all ranks are on this host */ DESK_RELAY = 2 /* use the tree */ };

struct desk {
    struct listener listener; /* add sockets to it */
    struct identity identity;
    struct roster roster;
    struct list visits;
    int visit_count;
    struct timer timer;
    int shared_table; /* a memfd, or -1 */
    bool tree_stalled;
    /* If set, somebody else decides. It gets each new check-in, and the ticket of each that hangs
     * up. */
    void (*seat_changed)(struct desk *desk, bool taken, struct reader bytes);
    bool repeats;  /* serves one join after another */
    bool finished; /* otherwise: every rank has the outcome, or never will */
};

int desk_open(struct desk *desk, struct poller *poller, const struct log *log,
              const uint8_t key[SECRET_SIZE], int size, bool local);
void desk_close(struct desk *desk);

/* Call after changing the roster. */
void desk_update(struct desk *desk);

/* Call after roster_adopt. */
void desk_announce(struct desk *desk);

/* How long a rank that is told to come back stays away. One in the tree may take several. */
int64_t desk_interval(int size);
enum { DESK_INTERVALS_MAX = 6 };

#endif
