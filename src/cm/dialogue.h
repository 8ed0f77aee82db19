/* The handshake by which two clients of one name connect. It does no I/O.
 *
 * Both ends say the same things in the same order, so a crossing needs no tie-break: OFFER (what I
 * have), HELLO (my end is built), READY (it is linked to yours). Either may say CLOSE at any time,
 * and the other echoes it. What arrives between our CLOSE and its echo belongs to the old round. */
#ifndef WIREUP_CM_DIALOGUE_H
#define WIREUP_CM_DIALOGUE_H

#include "util/util.h"

/* These numbers travel. A NOTE is the driver's own, and may come at any time after the OFFER. */
enum word { WORD_OFFER = 1, WORD_HELLO, WORD_READY, WORD_NOTE, WORD_CLOSE };

enum step { STEP_NONE, STEP_OFFER, STEP_BUILD, STEP_HELLO, STEP_LINK, STEP_READY, STEP_CONNECTED };

/* All zeros is a fresh pair. The owner sets the flags. */
struct dialogue {
    bool wanted, built, linked;
    enum step step; /* the last one taken */
    enum word heard;
    unsigned echoes_due;
};

/* Returns the step to take now, if any. `answers`: the other end's OFFER is enough to begin. */
enum step dialogue_next(struct dialogue *dialogue, bool answers);

enum heard_as { HEARD_NEWS, HEARD_STALE, HEARD_JUNK };
enum heard_as dialogue_hear(struct dialogue *dialogue, enum word word);

/* Ends the round, for our own reasons or after hearing CLOSE. Returns whether to say CLOSE.
 * `spoke`: our OFFER has gone, which it has not if making it failed. */
bool dialogue_end(struct dialogue *dialogue, bool spoke);

#endif
