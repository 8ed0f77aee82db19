/* What an attach reads: the address that the program gives, and the messages between the two ends.
 *
 *     attaching process            listener
 *                  -- REQUEST -->
 *                  <-- WELCOME --  or REFUSAL, or GO_LOCAL
 *
 * GO_LOCAL answers a request over TCP from the listener's own host. The attaching process then
 * starts again on a Unix socket, which shared memory needs. If it cannot reach that socket, it
 * sends REQUEST_HERE on the first link. */
#ifndef WIREUP_PEER_ATTACH_MESSAGE_H
#define WIREUP_PEER_ATTACH_MESSAGE_H

#include "net/dialer.h"
#include "peer/peer_address.h"
#include "transport/frame.h"

enum attach_message_type {
    ATTACH_REQUEST,
    ATTACH_REQUEST_HERE,
    ATTACH_WELCOME,
    ATTACH_GO_LOCAL,
    ATTACH_REFUSAL, /* too many attaches wait to be accepted */
};

/* What the attaching process says in the hello of a later connection, to name the pair. The number
 * is the listener's for it. That may be used again, so a random token goes with it. */
struct attach_ticket {
    int number;
    uint32_t token;
};

/* The payload of a FRAME_ATTACH is the type (1 byte), the ticket (4 and 4), and its sender's peer
 * address. */
struct attach_message {
    enum attach_message_type type;
    struct attach_ticket ticket; /* in a WELCOME */
    struct peer_address address;
    struct reader address_bytes;
};

/* An error has a text. */
int attach_message_read(struct attach_message *message, const struct frame *frame,
                        struct reader payload);

enum { ATTACH_ADDRESSES_MAX = 4 };

/* A listener's address: the path of a socket, or host:port for each of its networks. */
struct attach_address {
    struct host_port all[ATTACH_ADDRESSES_MAX];
    int count;
};

/* An error has a text. */
int attach_address_parse(struct attach_address *address, const char *text);

/* Where to dial a listener, best first. */
struct attach_targets {
    char text[SETTING_TEXT_MAX];
    struct dial_target all[DIAL_TARGETS_MAX];
    int count;
};

/* It may wait for DNS. An error has a text. */
int attach_targets_resolve(struct attach_targets *targets, const char *text);

#endif
