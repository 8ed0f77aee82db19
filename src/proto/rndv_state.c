/* The rendezvous state machines. */
#include "proto/rndv_state.h"

enum { PAGE = 4096 };

void rndv_sender_start(struct rndv_sender *sender, size_t size, bool is_put)
{
    *sender = (struct rndv_sender){is_put ? RNDV_AWAIT_FIN : RNDV_AWAIT_CTS, size, size};
}

bool rndv_sender_on_cts(struct rndv_sender *sender, struct rndv_part part)
{
    bool is_last = sender->step == RNDV_AWAIT_CTS && !part.serial;

    /* A buffer has one registration, so it can be in only one RDMA write. */
    if (!rndv_sender_awaits_frames(sender) || !part.size || part.size > sender->unrequested ||
        !range_fits(part.offset, part.size, sender->size) ||
        (part.method == RNDV_BY_RDMA && !is_last))
        return false;
    sender->unrequested -= part.size;
    sender->step = is_last ? RNDV_CLEARED : RNDV_AWAIT_FIN;
    return true;
}

bool rndv_sender_on_fin(struct rndv_sender *sender)
{
    if (!rndv_sender_awaits_frames(sender))
        return false;
    sender->step = RNDV_CONFIRMED;
    return true;
}

/* How much the receiver reads at once, leaving the rest to the sender. */
static size_t choose_head(const struct rndv_pair *pair, size_t wanted, struct rndv_options options)
{
    if (options.can_read && pair->sender_is_away)
        return wanted;
    if (!options.can_read || !options.read_pays)
        return 0;
    /* Only its owner writes to a region, so that closing it never waits for another rank. */
    if (!options.sender_can_write || options.is_put_target)
        return wanted;
    return min_size(round_up(wanted / 2, PAGE), wanted);
}

void rndv_receiver_start(struct rndv_receiver *receiver, struct rndv_pair *pair, size_t wanted,
                         struct rndv_options options)
{
    size_t head = choose_head(pair, wanted, options);

    *receiver = (struct rndv_receiver){.wanted = wanted, .head = head};
    if (head == wanted) {
        receiver->step = wanted ? RNDV_READ_HEAD : RNDV_AWAIT_DATA;
        receiver->owes_fin = !options.is_put_target;
    } else if (options.is_put_target) {
        receiver->method = RNDV_BY_FRAMES; /* the FIN goes with the verdict, as its request ends */
    } else if (options.can_read) {
        receiver->method = head ? RNDV_BY_SINGLE_COPY : RNDV_BY_FRAMES;
        receiver->serial = ++pair->last_serial;
        receiver->owes_fin = true;
    } else {
        receiver->method = options.rdma_pays ? RNDV_BY_RDMA : RNDV_BY_FRAMES;
    }
}

void rndv_receiver_expect(struct rndv_receiver *receiver, size_t size, bool owes_fin)
{
    *receiver = (struct rndv_receiver){
        .step = RNDV_AWAIT_DATA, .owes_fin = owes_fin, .wanted = size, .missing = size};
}

enum rndv_action rndv_receiver_next(struct rndv_receiver *receiver, struct rndv_part *part)
{
    size_t head = receiver->head, missing = receiver->missing;

    *part = (struct rndv_part){.size = head, .method = RNDV_BY_FRAMES, .serial = receiver->serial};
    switch (receiver->step) {
    case RNDV_ASK_FOR_TAIL:
        *part = (struct rndv_part){head, receiver->wanted - head, receiver->method, part->serial};
        receiver->missing += part->size;
        receiver->step = head ? RNDV_READ_HEAD : RNDV_AWAIT_DATA;
        return RNDV_SEND_CTS;
    case RNDV_READ_HEAD:
        return RNDV_READ;
    case RNDV_ASK_FOR_HEAD:
        receiver->missing += head;
        receiver->owes_fin = receiver->serial != 0; /* without one, this CTS ends the send */
        receiver->step = RNDV_AWAIT_DATA;
        return RNDV_SEND_CTS;
    case RNDV_READ_REST: /* the tail comes in order, so what is missing is its end */
        *part = (struct rndv_part){.offset = receiver->wanted - missing, .size = missing};
        return RNDV_READ;
    case RNDV_AWAIT_DATA:
        if (missing)
            return RNDV_WAIT;
        receiver->step = RNDV_RECEIVED;
        return receiver->owes_fin ? RNDV_SEND_FIN : RNDV_FINISH;
    default:
        return RNDV_FINISH;
    }
}

void rndv_receiver_on_read(struct rndv_receiver *receiver, struct rndv_pair *pair, bool worked)
{
    if (worked && receiver->step == RNDV_READ_REST) {
        receiver->missing = 0;
        pair->first_live_serial = receiver->serial + 1;
        pair->sender_is_away = true;
    }
    receiver->read_has_failed = !worked;
    receiver->step =
        !worked && receiver->step == RNDV_READ_HEAD ? RNDV_ASK_FOR_HEAD : RNDV_AWAIT_DATA;
}

bool rndv_receiver_accepts(const struct rndv_receiver *receiver, size_t offset, size_t size)
{
    return receiver->step == RNDV_AWAIT_DATA && size <= receiver->missing &&
           range_fits(offset, size, receiver->wanted);
}

void rndv_receiver_on_data(struct rndv_receiver *receiver, size_t size)
{
    receiver->missing -= size;
}

bool rndv_receiver_can_finish_alone(const struct rndv_receiver *receiver)
{
    return receiver->step == RNDV_AWAIT_DATA && receiver->serial && !receiver->read_has_failed;
}

void rndv_receiver_finish_alone(struct rndv_receiver *receiver)
{
    receiver->step = RNDV_READ_REST;
}
