/* This rank's own address and listening sockets, and the addresses at which to dial another. */
#ifndef WIREUP_PEER_LOCAL_ADDRESS_H
#define WIREUP_PEER_LOCAL_ADDRESS_H

#include "bootstrap/boot.h"
#include "net/dialer.h"
#include "net/interfaces.h"
#include "net/listener.h"
#include "peer/peer_address.h"

/* Set `settings` and zero the rest. */
struct local_address {
    const struct settings *settings;
    struct join_addresses join;
    struct peer_address published;
    struct interfaces interfaces;      /* loaded when first needed */
    int sockets[LISTENER_SOCKETS_MAX]; /* listening, until the listener takes them */
    int socket_count;
    bool in_run_dir;
};

/* Listens as far as `reach` requires, and fills in `published`. */
int local_address_open(struct local_address *local, enum reach reach);
int local_address_hand_over(struct local_address *local, struct listener *listener);
void local_address_close(struct local_address *local);

/* For attached peers, local_address_open in steps. The first listens nowhere, and leaves the port
 * at 0. The last listens as for REACH_ANYWHERE. */
int local_address_describe(struct local_address *local);
int local_address_listen_on_unix(struct local_address *local);
int local_address_listen_on_tcp(struct local_address *local);

/* Removes the sockets that killed ranks left in run_dir. */
void local_address_sweep(const struct local_address *local);

/* A target's priority is the speed of the slower end's link in Mbit/s, or one of these. */
enum { PRIORITY_NAMED_SUBNET = LINK_SPEED_MAX + 1, PRIORITY_NAMED };

/* Another rank, and what the join has shown of the way to it. */
struct destination {
    struct peer_address published;
    struct address joined; /* an address of its host that the join used; or all zeros */
    bool translated;       /* NAT lies between that address and the rank */
};

/* Lists the addresses to dial, best first, and returns how many there are. Appends to `notes` what
 * it passed over, and why. */
int dial_targets_list(struct local_address *local, const struct destination *other,
                      struct dial_target all[DIAL_TARGETS_MAX], char notes[ERROR_MAX]);

/* The first of those: the rank's Unix sockets, if the pair should use one. */
int dial_targets_list_local(const struct local_address *local, const struct peer_address *other,
                            struct dial_target all[DIAL_TARGETS_MAX]);

/* Whether the rank is elsewhere, and offers only addresses that this host has too. */
bool dial_targets_are_all_local(const struct local_address *local,
                                const struct peer_address *other);

/* A rank's Unix sockets. The second is looked for in this rank's own run_dir. */
struct address abstract_socket_of(const struct peer_address *published);
struct address run_dir_socket_of(const struct local_address *local,
                                 const struct peer_address *published);

#endif
