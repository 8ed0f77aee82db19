/* The handshake by which two clients of one name connect. It does no I/O.
 *
 * Both ends say the same things in the same order, so a crossing needs no tie-break: OFFER (what I
 * have), HELLO (my end is built), READY (it is linked to yours). Either may say CLOSE at any time,
 * and the other echoes it. What arrives between our CLOSE and its echo belongs to the old round. */
#ifndef WIREUP_CM_HANDSHAKE_H
#define WIREUP_CM_HANDSHAKE_H

#include "util/util.h"

/* These numbers travel. A NOTE is the driver's own, and may come at any time after the OFFER. */
enum cm_message_type { CM_MSG_OFFER = 1, CM_MSG_HELLO, CM_MSG_READY, CM_MSG_NOTE, CM_MSG_CLOSE };

enum cm_step {
    CM_STEP_NONE,
    CM_STEP_OFFER,
    CM_STEP_CREATE,
    CM_STEP_HELLO,
    CM_STEP_ACTIVATE,
    CM_STEP_READY,
    CM_STEP_CONNECTED
};

/* All zeros is a fresh pair. The owner sets the flags. */
struct cm_handshake {
    bool wanted, created, activated;
    enum cm_step step; /* the last one taken */
    enum cm_message_type received;
    unsigned echoes_due;
};

/* Returns the step to take now, if any. `accepts`: the other end's OFFER is enough to begin. */
enum cm_step cm_handshake_next(struct cm_handshake *handshake, bool accepts);

enum cm_validity { CM_VALID, CM_STALE, CM_INVALID };
enum cm_validity cm_handshake_receive(struct cm_handshake *handshake, enum cm_message_type type);

/* Ends the round, for our own reasons or after hearing CLOSE. Returns whether to say CLOSE.
 * `offer_sent`: our OFFER has gone, which it has not if making it failed. */
bool cm_handshake_end(struct cm_handshake *handshake, bool offer_sent);

#endif
