/* Flow control for eager messages, which bounds the memory that one rank can make another spend on
 * unexpected ones. It does no I/O.
 *
 * A sender spends credit on each eager message. The receiver frees that credit once the message is
 * received. It returns it in the header of any frame, or with a FRAME_CREDIT when much is owed.
 *
 * Messages that stay unreceived could hold all the credit, and force every later one into a
 * rendezvous. So the sender keeps a reserve. It starts to spend that once it sees that a small
 * message has been received ahead of the backlog. */
#ifndef WIREUP_PROTO_CREDIT_H
#define WIREUP_PROTO_CREDIT_H

#include "transport/thresholds.h"
#include "util/util.h"

enum {
    CREDIT_UNIT = 64,
    CREDIT_UNITS = CREDIT_WINDOW / CREDIT_UNIT,
    CREDIT_RETURN_AT = CREDIT_UNITS / 2,
    CREDIT_RESERVE = CREDIT_UNITS / 32,
    CREDIT_SCARCE = CREDIT_UNITS * 3 / 4, /* credit is scarce once this much is spent */
};
_Static_assert(CREDIT_UNITS <= UINT16_MAX, "a frame can return all of it");

/* All zeros is a fresh pair. */
struct credit {
    uint32_t spent;   /* as sender: not yet returned */
    uint32_t reserve; /* CREDIT_RESERVE while that may be spent */
    uint32_t held;    /* as receiver: what the other has spent, as far as we have seen */
    uint32_t owed;    /* the part of `held` that is free again */
};

/* The memory that an unexpected message takes: its queue entry, and its payload. A small payload is
 * rounded up to the size of its pool. */
static inline uint32_t credit_cost(size_t size)
{
    if (LIKELY(size <= UNEXPECTED_INLINE_MAX))
        return 1;
    if (size > BUFFERED_MAX)
        return (uint32_t)(size / CREDIT_UNIT + 2);
    return 1 + (size <= CREDIT_UNIT ? 1 : 1U << (64 - __builtin_clzll((size - 1) / CREDIT_UNIT)));
}

static inline bool credit_affords(const struct credit *credit, uint32_t cost)
{
    return credit->spent + cost <= CREDIT_UNITS - CREDIT_RESERVE + credit->reserve;
}

static inline bool credit_covers(const struct credit *credit, size_t size)
{
    return credit_affords(credit, credit_cost(size));
}

/* Call it when a small message that had to go as an RTS has been received. */
static inline void credit_open_reserve(struct credit *credit)
{
    if (credit->spent >= CREDIT_SCARCE)
        credit->reserve = CREDIT_RESERVE;
}

static inline void credit_spend(struct credit *credit, size_t size)
{
    credit->spent += credit_cost(size);
}

/* These two give false if the other rank breaks the rules. */
static inline bool credit_returned(struct credit *credit, uint32_t units)
{
    if (units > credit->spent)
        return false;
    credit->spent -= units;
    if (credit->spent < CREDIT_SCARCE)
        credit->reserve = 0;
    return true;
}

static inline bool credit_charge(struct credit *credit, size_t size)
{
    if (credit_cost(size) > CREDIT_UNITS - credit->held)
        return false;
    credit->held += credit_cost(size);
    return true;
}

/* Returns whether so much is owed that it should go now. */
static inline bool credit_free(struct credit *credit, size_t size)
{
    credit->owed += credit_cost(size);
    return credit->owed >= CREDIT_RETURN_AT;
}

/* Whether messages of this cost can be charged and freed at once, with nothing else to do. */
static inline bool credit_is_ample(const struct credit *credit, uint32_t cost)
{
    return credit->held + cost <= CREDIT_UNITS && credit->owed + cost < CREDIT_RETURN_AT;
}

/* Charges and frees a cost for which credit_is_ample holds. */
static inline void credit_charge_and_free(struct credit *credit, uint32_t cost)
{
    credit->held += cost;
    credit->owed += cost;
}

/* Settles what is owed, and gives the units for the next frame to carry. */
static inline uint16_t credit_repay(struct credit *credit)
{
    uint32_t units = credit->owed;

    credit->held -= units;
    credit->owed = 0;
    return (uint16_t)units;
}

/* These undo credit_spend and credit_repay, for a frame that was taken back unsent. */
static inline void credit_undo_spend(struct credit *credit, size_t size)
{
    credit->spent -= credit_cost(size);
}

static inline void credit_undo_repay(struct credit *credit, uint32_t units)
{
    credit->held += units;
    credit->owed += units;
}

#endif
