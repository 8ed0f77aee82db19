/* Flow control for packets that land in a receive pool which all peers share. It does no I/O.
 *
 * A receive credit is the right to RX_CREDIT_PACKETS buffers of the pool. A sender uses the device
 * only while it holds one, and never has more unacknowledged packets than that, so the pool cannot
 * run dry. Without a credit it sends the same packets over the control link, so an idle peer needs
 * no buffer. The receiver grants credits, and may recall one from an idle sender, who then returns
 * it.
 *
 * This is about the device's buffers only. The credits in proto/ limit unexpected messages. */
#ifndef WIREUP_TRANSPORT_RDMA_FLOW_CONTROL_H
#define WIREUP_TRANSPORT_RDMA_FLOW_CONTROL_H

#include "util/util.h"

enum {
    ACK_EVERY = 16,
    /* A receiver that stops calling may leave ACK_EVERY - 1 packets unacknowledged. The rest of the
       window still lets 16 small sends end, beside a few acknowledgements. */
    WINDOW_PACKETS = 38,
    RX_CREDIT_PACKETS = WINDOW_PACKETS + 2, /* two are for acknowledgements alone */
};

enum { FLOW_GRANT = 1, FLOW_RECALL = 2, FLOW_RETURN = 4 };
enum rx_credit { RX_CREDIT_NONE, RX_CREDIT_GRANTED, RX_CREDIT_RECALLED };
enum packet_route { ROUTE_NONE, ROUTE_DEVICE, ROUTE_LINK };

/* What each packet carries. Packets are delivered in order of `number`, whatever their route. */
struct flow_header {
    uint32_t number;   /* so wide that a late duplicate is never taken for a new packet */
    uint16_t received; /* acknowledges the packets before this number */
    uint8_t flags;
};

/* All zeros is a new pair, without credits. The counts wrap. */
struct flow_control {
    uint32_t sent, acknowledged; /* as sender */
    bool has_credit;
    uint32_t received, reported; /* as receiver */
    enum rx_credit granted;      /* the credit that the other rank holds here */
    uint8_t flags;               /* for the next packet */
};

static inline unsigned flow_outstanding(const struct flow_control *flow)
{
    return (uint16_t)(flow->sent - flow->acknowledged);
}

static inline enum packet_route flow_route_data(const struct flow_control *flow)
{
    if (flow_outstanding(flow) >= WINDOW_PACKETS)
        return ROUTE_NONE;
    return flow->has_credit ? ROUTE_DEVICE : ROUTE_LINK;
}

static inline bool flow_owes_ack(const struct flow_control *flow)
{
    return flow->flags || (uint16_t)(flow->received - flow->reported) >= ACK_EVERY;
}

/* The route of a bare acknowledgement. One can always go, so two full windows cannot deadlock. */
static inline enum packet_route flow_route_ack(const struct flow_control *flow)
{
    if (!flow_owes_ack(flow))
        return ROUTE_NONE;
    return flow->has_credit && flow_outstanding(flow) < RX_CREDIT_PACKETS ? ROUTE_DEVICE
                                                                          : ROUTE_LINK;
}

static inline struct flow_header flow_next_header(const struct flow_control *flow)
{
    return (struct flow_header){flow->sent, (uint16_t)flow->received, flow->flags};
}

/* The packet with flow_next_header is on its way. */
static inline void flow_sent(struct flow_control *flow)
{
    flow->sent++;
    flow->reported = flow->received;
    flow->flags = 0;
}

/* Accounts for the next packet in order. False if the other rank breaks the rules. */
static inline bool flow_receive(struct flow_control *flow, struct flow_header header)
{
    if ((uint16_t)(header.received - flow->acknowledged) > flow_outstanding(flow))
        return false;
    flow->acknowledged = header.received;
    flow->received++;
    if (LIKELY(!header.flags))
        return true;
    if (header.flags & FLOW_RETURN) {
        if (flow->granted != RX_CREDIT_RECALLED)
            return false;
        flow->granted = RX_CREDIT_NONE;
    }
    flow->has_credit |= header.flags & FLOW_GRANT;
    if (header.flags & FLOW_RECALL) {
        flow->has_credit = false;
        flow->flags |= FLOW_RETURN;
    }
    return true;
}

static inline void flow_grant_credit(struct flow_control *flow)
{
    flow->granted = RX_CREDIT_GRANTED;
    flow->flags |= FLOW_GRANT;
}

/* The credit has been returned once `granted` is RX_CREDIT_NONE again. */
static inline void flow_recall_credit(struct flow_control *flow)
{
    flow->granted = RX_CREDIT_RECALLED;
    flow->flags |= FLOW_RECALL;
}

#endif
