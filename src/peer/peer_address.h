/* A peer address is what a rank publishes when it joins: enough to dial it, and to explain the path
 * that results. */
#ifndef WIREUP_PEER_PEER_ADDRESS_H
#define WIREUP_PEER_PEER_ADDRESS_H

#include "net/address.h"
#include "util/place.h"
#include "util/settings.h"

enum { PEER_IPS_MAX = 32, PEER_HOST_MAX = 65 };

/* What the other ranks need in order to choose among a rank's IP addresses. */
struct network_info {
    int speed;     /* as in struct interface */
    bool named;    /* the user named this host or the root by this network */
    uint16_t link; /* equal for addresses that share a cable: see interface_link */
};

struct peer_address {
    struct place place;
    uint64_t incarnation; /* random: a process that restarts, or joins again, has another */
    uint64_t socket_id;   /* random; names its Unix sockets */
    uint64_t run_dir_id;  /* the same for one directory however it is mounted; 0 without one */
    uint8_t transports[TRANSPORTS_MAX];
    int transport_count;
    int segments_up_to; /* the setting, as it applies */
    char host[PEER_HOST_MAX];
    int address_count;
    struct address addresses[PEER_IPS_MAX]; /* likeliest first, all with one port */
    struct network_info networks[PEER_IPS_MAX];
    bool restricted;           /* it listens on no other address */
    struct address advertised; /* NAT forwards it to the rank; or all zeros */
};

void peer_address_write(const struct peer_address *peer, struct writer *writer);

/* False if the bytes are malformed, or empty, as an absent rank's are. */
bool peer_address_read(struct peer_address *peer, struct reader reader);

bool peer_address_offers(const struct peer_address *peer, int transport);

bool peer_address_has_ip(const struct peer_address *peer, const struct address *address);

/* Whether two ranks can reach each other's Unix sockets. */
bool peer_address_same_host(const struct peer_address *a, const struct peer_address *b);

#endif
