/* Between the files for MSG endpoints. */
#ifndef WIREUP_PROVIDERS_OFI_CM_MSG_H
#define WIREUP_PROVIDERS_OFI_CM_MSG_H

#include "ofi/cm/manager.h"

/* A connection request carries the connector's rank, and the token from the acceptor's offer. */
enum { KNOCK_SIZE = 4 + 8 };

/* events.c */
int events_open(struct ground *ground);
void events_close(struct ground *ground);

/* Has the queue read soon. Call it after anything that may change what the queue waits for. */
void events_expect(struct ground *ground);

/* reach.c: the listener's part of an offer; and the connector's use of it. */
int reach_listener_info(struct wu_fabric *fabric, struct fi_info **info);
void reach_offer(struct tie *tie, struct writer *offer);
int reach_listener(struct tie *tie, struct reader *offer, const struct whereabouts *other);

/* Sets the bond's `info` for the rank from which `request` has come. */
int reach_back(struct tie *tie, const struct fi_info *request);

/* msg.c. The first takes `request`. */
void msg_on_request(struct wu_fabric *fabric, struct fi_info *request, struct reader knock);
void msg_on_connected(struct bond *bond);
void msg_on_failure(struct bond *bond, const char *cause);

#endif
