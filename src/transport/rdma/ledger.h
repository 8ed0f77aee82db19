/* Flow control for packets that land in a pool of receive buffers shared by all peers. It does no
 * I/O.
 *
 * The pool is divided into seats of SEAT_PACKETS buffers. A sender uses the device only while it
 * has a seat, and never has more unacknowledged packets than that, so the pool cannot run dry.
 * Without a seat it sends the same packets over the control link, so an idle peer needs no buffer.
 */
#ifndef WIREUP_TRANSPORT_RDMA_LEDGER_H
#define WIREUP_TRANSPORT_RDMA_LEDGER_H

#include "util/util.h"

enum {
    ACK_EVERY = 16,
    /* A receiver that stops calling may owe ACK_EVERY - 1. The rest still lets 16 small sends end,
     * beside a few acknowledgements. */
    WINDOW_PACKETS = 38,
    SEAT_PACKETS = WINDOW_PACKETS + 2, /* two are for acknowledgements alone */
};

enum { NEWS_SEAT = 1, NEWS_RECALL = 2, NEWS_VACATED = 4 };
enum seat { SEAT_NONE, SEAT_TAKEN, SEAT_RECALLED };
enum route { ROUTE_NONE, ROUTE_DEVICE, ROUTE_LINK };

/* What each packet says. Packets are taken in the order of `number`, whatever their route. */
struct stamp {
    uint32_t number; /* so wide that a late repeat is never taken for a new packet */
    uint16_t taken;
    uint8_t news;
};

/* All zeros is a fresh pair without seats. The counts wrap. */
struct ledger {
    uint32_t sent, acknowledged; /* as sender */
    bool has_seat;
    uint32_t taken, told; /* as receiver */
    enum seat seat;       /* the other rank's, here */
    uint8_t news;         /* for the next packet */
};

static inline unsigned ledger_outstanding(const struct ledger *ledger)
{
    return (uint16_t)(ledger->sent - ledger->acknowledged);
}

static inline enum route ledger_route_data(const struct ledger *ledger)
{
    if (ledger_outstanding(ledger) >= WINDOW_PACKETS)
        return ROUTE_NONE;
    return ledger->has_seat ? ROUTE_DEVICE : ROUTE_LINK;
}

static inline bool ledger_owes(const struct ledger *ledger)
{
    return ledger->news || (uint16_t)(ledger->taken - ledger->told) >= ACK_EVERY;
}

/* For a packet with nothing but its stamp. One can always go, so two full windows cannot deadlock.
 */
static inline enum route ledger_route_stamp(const struct ledger *ledger)
{
    if (!ledger_owes(ledger))
        return ROUTE_NONE;
    return ledger->has_seat && ledger_outstanding(ledger) < SEAT_PACKETS ? ROUTE_DEVICE
                                                                         : ROUTE_LINK;
}

static inline struct stamp ledger_next_stamp(const struct ledger *ledger)
{
    return (struct stamp){ledger->sent, (uint16_t)ledger->taken, ledger->news};
}

/* The packet with the next stamp is on its way. */
static inline void ledger_sent(struct ledger *ledger)
{
    ledger->sent++;
    ledger->told = ledger->taken;
    ledger->news = 0;
}

/* Takes the packet whose number is `taken`. False if the other rank breaks the rules. */
static inline bool ledger_take(struct ledger *ledger, struct stamp stamp)
{
    if ((uint16_t)(stamp.taken - ledger->acknowledged) > ledger_outstanding(ledger))
        return false;
    ledger->acknowledged = stamp.taken;
    ledger->taken++;
    if (LIKELY(!stamp.news))
        return true;
    if (stamp.news & NEWS_VACATED) {
        if (ledger->seat != SEAT_RECALLED)
            return false;
        ledger->seat = SEAT_NONE;
    }
    ledger->has_seat |= stamp.news & NEWS_SEAT;
    if (stamp.news & NEWS_RECALL) {
        ledger->has_seat = false;
        ledger->news |= NEWS_VACATED;
    }
    return true;
}

static inline void ledger_give_seat(struct ledger *ledger)
{
    ledger->seat = SEAT_TAKEN;
    ledger->news |= NEWS_SEAT;
}

/* The seat is free once `seat` is SEAT_NONE again. */
static inline void ledger_recall_seat(struct ledger *ledger)
{
    ledger->seat = SEAT_RECALLED;
    ledger->news |= NEWS_RECALL;
}

#endif
