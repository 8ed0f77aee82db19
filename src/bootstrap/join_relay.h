/* Gathers requests up a tree, so that the root need not hold a connection, nor run TLS, for each
 * host.
 *
 * Once the root has a few clients, it answers the hello of a further one with a referral to one of
 * them, its relay. The caller becomes that relay's child, and speaks to it as to a server. The
 * relay passes on in batches what its children say, up to their word that they have the table. This
 * too is only a short cut: a child that is refused, or whose relay hangs up or falls silent, dials
 * the root.
 */
#ifndef WIREUP_BOOTSTRAP_JOIN_RELAY_H
#define WIREUP_BOOTSTRAP_JOIN_RELAY_H

#include "bootstrap/host_group.h"

enum { RELAY_CHILDREN_MAX = 256, JOIN_RELAYED_MAX = 2 * JOIN_MEMBERS_MAX };

#define RELAY_SILENCE_MAX (3 * SECOND)
/* Nobody is referred later than this before a deadline, so that there is time to come back. */
#define REFERRAL_MARGIN (RELAY_SILENCE_MAX + 2 * SECOND)

struct referral {
    struct address relay;
    struct root_route seen; /* the caller's connection as the root sees it, which shows any NAT */
};

void put_referral(struct writer *writer, const struct referral *referral);
struct referral get_referral(struct reader *reader);

/* One message of a child, as the root gets it. */
struct relayed {
    int child;              /* from 1 on */
    struct root_route seen; /* from its referral */
    struct reader requests; /* empty: it no longer speaks through this relay */
};

struct relayed get_relayed(struct reader *reader);

/* All zeros is a closed relay, which takes no children. */
struct join_relay {
    struct boot *boot;
    struct framed_conn *root;
    struct list children;
    int last_number;
    struct writer batch; /* without memory until the first child */
    struct timer batch_timer, heartbeat;
    int64_t heard_at; /* when a child last said anything */
    bool has_sent_table;
};

/* Close it when `root` closes. That hangs up on the children. */
void join_relay_open(struct join_relay *relay, struct boot *boot, struct framed_conn *root);
void join_relay_close(struct join_relay *relay);

/* Takes over a child's connection, also if it has no room for it. */
void join_relay_take(struct join_relay *relay, struct connection connection);

bool join_relay_has_children(const struct join_relay *relay);

/* Passes a JOIN_NOT_TAKEN down to the child that it is for. */
void join_relay_pass_down(struct join_relay *relay, const struct framed_message *message);

/* Sends boot->table to the children that the tree has missed so far. */
void join_relay_send_table(struct join_relay *relay);

/* Once boot->table is there: waits until the root has been told that the children have it too, or
 * until they have been silent for a few seconds. */
void join_relay_finish(struct join_relay *relay);

#endif
