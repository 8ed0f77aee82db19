/* What each rank publishes at the join: enough to dial it, and to explain the path that results. */
#ifndef WIREUP_PEER_CARD_H
#define WIREUP_PEER_CARD_H

#include "util/address.h"
#include "util/place.h"
#include "util/settings.h"

enum { CARD_ADDRESSES_MAX = 32, CARD_HOST_MAX = 65 };

/* What the other ranks need in order to choose among a card's addresses. */
struct card_network {
    int speed;  /* as in struct interface */
    bool named; /* the user named this host or the root by this network */
};

struct card {
    struct place place;
    uint64_t socket_id;  /* random; names its local sockets */
    uint64_t run_dir_id; /* the same for one directory however it is mounted; 0 without one */
    uint8_t transports[TRANSPORTS_MAX];
    int transport_count;
    char host[CARD_HOST_MAX];
    int address_count;
    struct address addresses[CARD_ADDRESSES_MAX]; /* likeliest first, all with one port */
    struct card_network networks[CARD_ADDRESSES_MAX];
    bool restricted;           /* it listens on no other address */
    struct address advertised; /* one that NAT leads to it, with its own port; or all zeros */
};

void card_write(const struct card *card, struct writer *writer);

/* False for an absent rank's empty card, or a malformed one. Ignores fields added later. */
bool card_read(struct card *card, struct reader reader);

bool card_offers(const struct card *card, int transport);

bool card_has_address(const struct card *card, const struct address *address);

/* Whether two ranks can reach each other's local sockets. */
bool card_same_host(const struct card *a, const struct card *b);

#endif
