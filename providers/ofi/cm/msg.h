/* Between the files for MSG endpoints. */
#ifndef WIREUP_PROVIDERS_OFI_CM_MSG_H
#define WIREUP_PROVIDERS_OFI_CM_MSG_H

#include "ofi/cm/manager.h"

/* A connection request carries the connector's rank, and the token from the acceptor's offer. */
enum { CONNECT_DATA_SIZE = 4 + 8 };

/* events.c */
int events_open(struct ofi_domain *domain);
void events_close(struct ofi_domain *domain);

/* Has the queue read soon. Call it after anything that may change what the queue waits for. */
void events_poll_soon(struct ofi_domain *domain);

/* reach.c: the listener's part of an offer; and the connector's use of it. */
int get_listener_info(struct wu_fabric *fabric, struct fi_info **info);
void write_addresses(struct cm_conn *base, struct writer *offer);
int resolve_listener(struct cm_conn *base, struct reader *offer, const struct cm_location *other);

/* Sets the bond's `info` for the rank from which `request` has come. */
int resolve_connector(struct cm_conn *base, const struct fi_info *request);

/* msg.c. The first takes `request`. */
void msg_on_request(struct wu_fabric *fabric, struct fi_info *request, struct reader data);
void msg_on_connected(struct ofi_conn *conn);
void msg_on_failure(struct ofi_conn *conn, const char *cause);

#endif
