/* How the living ranks of a job agree on who they are. A state machine without I/O.
 *
 * The coordinator is the lowest rank that is not gone. Each other rank tells it HERE. It sends them
 * a PROPOSE with the set of survivors, waits for every ACK, and sends COMMIT. If it goes, the next
 * rank takes over, and proposes again whatever it had accepted itself.
 *
 * No rank decides before every living rank has accepted that set. So each later coordinator
 * proposes the same set, and a rank that has decided can simply count as gone. */
#ifndef WIREUP_SUBJOB_AGREEMENT_H
#define WIREUP_SUBJOB_AGREEMENT_H

#include "util/util.h"

enum agreement_message { AGREE_HERE, AGREE_PROPOSE, AGREE_ACK, AGREE_COMMIT };

enum agreement_action {
    AGREEMENT_SEND,    /* `message` to `other`. A PROPOSE carries `proposal` */
    AGREEMENT_RECEIVE, /* `message` from `other`. Put a PROPOSE's set in `proposal` */
    AGREEMENT_ACCEPT,  /* be ready for other ranks to act on `proposal` */
    AGREEMENT_DECIDE,  /* the result is `proposal` */
};

struct agreement {
    enum agreement_action action; /* what to do next */
    enum agreement_message message;
    int other;
    uint8_t *proposal; /* a set of ranks */
    bool has_proposal;

    int rank, size, coordinator;
    uint8_t *followers; /* the coordinator's set of the ranks that are not gone */
};

static inline size_t rank_set_size(int ranks)
{
    return ((size_t)ranks + 7) / 8;
}

static inline bool rank_set_has(const uint8_t *set, int rank)
{
    return set[rank / 8] >> rank % 8 & 1;
}

/* `sets` has room for two sets of `size` ranks. */
void agreement_start(struct agreement *agreement, int rank, int size, uint8_t *sets);

/* The action is done. */
void agreement_advance(struct agreement *agreement);

/* A send or receive has failed, because `other` has died, left or decided. */
void agreement_other_is_gone(struct agreement *agreement);

#endif
