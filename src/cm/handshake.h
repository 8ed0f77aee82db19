/* The handshake by which two clients of one name connect, as a state machine without I/O.
 *
 * Both ends send the same messages in the same order, so it does not matter if both start at once:
 *   OFFER  the ports or the provider that I have
 *   HELLO  my QPs or my endpoint exist, and my client is prepared
 *   READY  they are connected to yours
 * Either end may send CLOSE at any time, and the other echoes it. What arrives between our CLOSE
 * and its echo belongs to the round that has ended, and is dropped. */
#ifndef WIREUP_CM_HANDSHAKE_H
#define WIREUP_CM_HANDSHAKE_H

#include "util/util.h"

/* These numbers are sent. A NOTE is the driver's own, and may come at any time after the OFFER. */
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

/* All zeros is the initial state. The owner sets the three flags. */
struct cm_handshake {
    bool wanted, created, activated;
    enum cm_step step;             /* the last one taken */
    enum cm_message_type received; /* the last one, notes aside */
    unsigned echoes_due;
};

/* Returns the step to take now, if any. `accepts`: the other end's OFFER is enough to begin. */
enum cm_step cm_handshake_next(struct cm_handshake *handshake, bool accepts);

enum cm_validity { CM_VALID, CM_STALE, CM_INVALID };
enum cm_validity cm_handshake_receive(struct cm_handshake *handshake, enum cm_message_type type);

/* Ends the round, for our own reasons or after receiving CLOSE. Returns whether to send CLOSE.
 * `offer_sent` is false if the OFFER step was taken but failed. */
bool cm_handshake_end(struct cm_handshake *handshake, bool offer_sent);

#endif
