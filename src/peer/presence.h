/* This rank's card, the sockets at which it can be reached, and the addresses at which to dial
 * another. */
#ifndef WIREUP_PEER_PRESENCE_H
#define WIREUP_PEER_PRESENCE_H

#include "base/dialer.h"
#include "base/interfaces.h"
#include "base/listener.h"
#include "boot/boot.h"
#include "peer/card.h"

/* Set `settings` and zero the rest. */
struct presence {
    const struct settings *settings;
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

/* Returns how many there are. Appends to `notes` what it passed over, and why. */
int presence_targets(struct presence *presence, const struct card *other,
                     struct dial_target all[DIAL_TARGETS_MAX], char notes[ERROR_MAX]);

/* ---- Between presence.c, local.c and targets.c. ---- */

enum address_class { ROUTED_V4, ROUTED_V6, LINK_LOCAL, LOOPBACK };
enum address_class address_class_of(const struct address *address);

int local_listen(struct presence *presence);

/* The sockets of the rank with this card. The second is in our own run_dir. */
struct address local_abstract(const struct card *card);
struct address local_file(const struct presence *presence, const struct card *card);

#endif
