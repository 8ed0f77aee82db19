/* Aborts a request at any step, and keeps its peer.
 *
 * The caller gets the buffer back at once, but the peer's frames may still name the request. So it
 * ends for the caller, and lingers in its channel with no buffer until the protocol has run out.
 * proto/rndv_state.h has the exchanges. */
#ifndef WIREUP_PROTO_ABORT_H
#define WIREUP_PROTO_ABORT_H

#include "proto/request.h"

/* Ends a request with -ECANCELED, and returns whether it has ended. It has not if an RDMA device
 * still uses its buffer: it then ends by itself, within peer_timeout. Nor has a generalized request
 * that lacks `on_abort`, which runs on. Safe in a callback. */
bool request_abort(struct wu_request *request);

/* As request_abort, and waits for the device. */
bool request_abort_and_wait(struct wu_request *request);

/* Aborts and frees a send or receive whose time has run out. Returns its result if it had ended, or
 * -ETIMEDOUT with a text. If it had not begun, that text ends with `effect`. */
int request_give_up(struct wu_request *request, wu_status *status, const char *effect);

/* Ends a request at any step, and frees it. */
void request_abandon(struct wu_request *request);

/* No device uses the request's buffer any more. Harmless if it has not been aborted. */
void abort_on_device_stopped(struct wu_request *request);

/* For request_end: the protocol has finished with an aborted request. */
void abort_finish(struct wu_request *request);

#endif
