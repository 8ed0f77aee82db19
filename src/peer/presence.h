/* This rank's card, the sockets at which it can be reached, and the addresses at which to dial
 * another. */
#ifndef WIREUP_PEER_PRESENCE_H
#define WIREUP_PEER_PRESENCE_H

#include "bootstrap/boot.h"
#include "net/dialer.h"
#include "net/link_speed.h"
#include "net/listener.h"
#include "peer/card.h"

/* Set `settings` and zero the rest. */
struct presence {
    const struct settings *settings;
    struct join_addresses join;
    struct card card;
    struct interfaces interfaces;      /* loaded when first needed */
    int sockets[LISTENER_SOCKETS_MAX]; /* listening, until the listener takes them */
    int socket_count;
    bool in_run_dir;
};

int presence_open(struct presence *presence, enum reach reach);
int presence_hand_over(struct presence *presence, struct listener *listener);
void presence_close(struct presence *presence);

/* Removes the sockets that killed ranks left in run_dir. */
void presence_sweep(const struct presence *presence);

/* A target's priority is the speed of the slower end's link in Mbit/s, or one of these. */
enum { PRIORITY_NAMED_SUBNET = LINK_SPEED_MAX + 1, PRIORITY_NAMED };

/* Another rank, and what the join has shown of the way to it. */
struct destination {
    struct card card;
    struct address joined; /* an address of its host that the join used; or all zeros */
    bool translated;       /* NAT lies between that address and the rank */
};

/* Lists the addresses to dial, best first, and returns how many there are. Appends to `notes` what
 * it passed over, and why. */
int presence_targets(struct presence *presence, const struct destination *other,
                     struct dial_target all[DIAL_TARGETS_MAX], char notes[ERROR_MAX]);

/* Whether the rank is elsewhere, and offers only addresses that this host has too. */
bool presence_shares_addresses(const struct presence *presence, const struct card *other);

/* ---- Between presence.c, addresses.c, local.c and targets.c. ---- */

enum address_class { ROUTED_V4, ROUTED_V6, LINK_LOCAL, LOOPBACK };
enum address_class address_class_of(const struct address *address);

/* Fills in the card's addresses. `advertised` holds what the setting of that name resolves to. */
int addresses_choose(struct presence *presence, const struct address *advertised, int count);

int local_listen(struct presence *presence);

/* The sockets of the rank with this card. The second is in our own run_dir. */
struct address local_abstract(const struct card *card);
struct address local_file(const struct presence *presence, const struct card *card);

#endif
