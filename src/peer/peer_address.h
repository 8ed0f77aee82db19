/* What each rank publishes at the join: enough to dial it, and to explain the path that results. */
#ifndef WIREUP_PEER_PEER_ADDRESS_H
#define WIREUP_PEER_PEER_ADDRESS_H

#include "util/address.h"
#include "util/place.h"
#include "util/settings.h"

enum { PEER_IPS_MAX = 32, PEER_HOST_MAX = 65 };

/* What the other ranks need in order to choose among a card's addresses. */
struct network_info {
    int speed;  /* as in struct interface */
    bool named; /* the user named this host or the root by this network */
};

struct peer_address {
    struct place place;
    uint64_t socket_id;  /* random; names its local sockets */
    uint64_t run_dir_id; /* the same for one directory however it is mounted; 0 without one */
    uint8_t transports[TRANSPORTS_MAX];
    int transport_count;
    char host[PEER_HOST_MAX];
    int address_count;
    struct address addresses[PEER_IPS_MAX]; /* likeliest first, all with one port */
    struct network_info networks[PEER_IPS_MAX];
    bool restricted;           /* it listens on no other address */
    struct address advertised; /* one that NAT leads to it, with its own port; or all zeros */
};

void peer_address_write(const struct peer_address *peer_address, struct writer *writer);

/* False for an absent rank's empty card, or a malformed one. Ignores fields added later. */
bool peer_address_read(struct peer_address *peer_address, struct reader reader);

bool peer_address_offers(const struct peer_address *peer_address, int transport);

bool peer_address_has_ip(const struct peer_address *peer_address, const struct address *address);

/* Whether two ranks can reach each other's local sockets. */
bool peer_address_same_host(const struct peer_address *a, const struct peer_address *b);

#endif
