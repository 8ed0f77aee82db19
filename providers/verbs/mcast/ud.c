/* The UD medium's data path. Datagrams are copied into registered slots to be sent, and are read
 * where the device put them. */
#include "verbs/mcast/ud.h"

#include <poll.h>

#define LINGER SECOND

static uint8_t *slot_of(const struct ud *ud, const struct ud_queue *slots, uint64_t count)
{
    return slots->memory + count % slots->depth * ud->stride + SLOT_LEAD;
}

/* A UD QP does not recover, so the first failure stands. */
static void note_failure(struct ud *ud, int error, const char *failure)
{
    if (ud->error)
        return;
    ud->error = error;
    ud->failure = failure;
}

static int tell_failure(const struct ud *ud)
{
    return fail(ud->error, "multicast on %s has failed (%s): check the device and its port",
                ud->endpoint.device, ud->failure);
}

/* Returns how many succeeded. */
static int poll_slots(struct ud *ud, const struct ud_queue *slots, struct ibv_wc done[BURST_MAX])
{
    int count = ibv_poll_cq(slots->cq, BURST_MAX, done), good = 0;

    while (good < count && LIKELY(done[good].status == IBV_WC_SUCCESS))
        good++;
    if (UNLIKELY(good != count))
        note_failure(ud, EIO,
                     count < 0 ? "its completions cannot be read"
                               : ibv_wc_status_str(done[good].status));
    return good;
}

/* An event that is left unread would keep the descriptor ready. */
static void read_events(struct ud *ud)
{
    struct ibv_cq *cq;
    void *slots;

    while (ud->in.armed || ud->out.armed) {
        if (ibv_get_cq_event(ud->channel, &cq, &slots) < 0) {
            if (errno == EIO)
                note_failure(ud, ENODEV, "the device has been removed");
            return;
        }
        ibv_ack_cq_events(cq, 1);
        ((struct ud_queue *)slots)->armed = false;
    }
}

/* ---- Sending ---- */

/* The last send of each burst is signalled, with the count of all that it completes. */
static size_t room_to_send(struct ud *ud)
{
    struct ibv_wc done[BURST_MAX];
    int count = poll_slots(ud, &ud->out, done);

    if (count)
        ud->out.completed = done[count - 1].wr_id;
    return ud->out.depth - (size_t)(ud->out.posted - ud->out.completed);
}

static int ud_send(struct mcast_endpoint *endpoint, const struct burst *burst)
{
    struct ud *ud = ud_of(endpoint);
    const wu_lane *lane = &ud->membership->lane;
    struct ibv_send_wr works[BURST_MAX], *bad;
    struct ibv_sge pieces[BURST_MAX];
    int count = (int)min_size((size_t)burst->count, room_to_send(ud));

    if (ud->error || !count)
        return ud->error ? tell_failure(ud) : 0;
    for (int i = 0; i < count; i++) {
        uint8_t *slot = slot_of(ud, &ud->out, ud->out.posted++);
        size_t size = burst_size_of(burst, i);
        bool last = i == count - 1;
        memcpy(slot, burst->headers[i], DATAGRAM_HEADER);
        memcpy(slot + DATAGRAM_HEADER, burst->data + (size_t)i * burst->each, size);
        pieces[i] =
            (struct ibv_sge){(uintptr_t)slot, (uint32_t)(DATAGRAM_HEADER + size), ud->mr->lkey};
        works[i] = (struct ibv_send_wr){
            .wr_id = ud->out.posted,
            .next = last ? NULL : &works[i + 1],
            .sg_list = &pieces[i],
            .num_sge = 1,
            .opcode = IBV_WR_SEND,
            .send_flags = (last ? IBV_SEND_SIGNALED : 0) |
                          (pieces[i].length <= lane->cap.max_inline_data ? IBV_SEND_INLINE : 0),
            .wr.ud = {lane->ah, lane->remote_qpn, lane->remote_qkey}};
    }
    if (ibv_post_send(ud->qp, works, &bad) == 0)
        return count;
    note_failure(ud, EIO, "a send was refused");
    return tell_failure(ud);
}

/* ---- Receiving ---- */

/* A device drops a datagram that finds no buffer, and does not count that for the QP. But it can
 * have done so only after filling the last buffer posted: now, or before the latest were added. */
static void gather(struct ud *ud, uint64_t posted_before)
{
    struct ibv_wc done[BURST_MAX];
    struct ud_queue *in = &ud->in;

    for (int count = BURST_MAX; count == BURST_MAX;) {
        count = poll_slots(ud, in, done);
        for (int i = 0; i < count; i++) {
            ud->arrived[done[i].wr_id] =
                (struct mcast_packet){.bytes = slot_of(ud, in, done[i].wr_id),
                                      .size = done[i].byte_len - GRH_SIZE,
                                      .drops = ud->shortages};
            in->completed++;
            ud->shortages += in->completed == posted_before || in->completed == in->posted;
        }
    }
}

void ud_replenish(struct ud *ud)
{
    struct ibv_recv_wr works[BURST_MAX], *bad;
    struct ibv_sge pieces[BURST_MAX];
    struct ud_queue *in = &ud->in;

    for (size_t count; (count = min_size(ud->taken + in->depth - in->posted, BURST_MAX));) {
        for (size_t i = 0; i < count; i++, in->posted++) {
            pieces[i] =
                (struct ibv_sge){(uintptr_t)slot_of(ud, in, in->posted) - GRH_SIZE,
                                 (uint32_t)(ud->stride - SLOT_LEAD + GRH_SIZE), ud->mr->lkey};
            works[i] = (struct ibv_recv_wr){.wr_id = in->posted % in->depth,
                                            .next = i + 1 < count ? &works[i + 1] : NULL,
                                            .sg_list = &pieces[i],
                                            .num_sge = 1};
        }
        if (ibv_post_recv(ud->qp, works, &bad))
            note_failure(ud, EIO, "a receive was refused");
    }
}

static int ud_receive(struct mcast_endpoint *endpoint, struct mcast_packet packets[BURST_MAX])
{
    struct ud *ud = ud_of(endpoint);
    uint64_t posted_before = ud->in.posted;
    int count = 0;

    ud_replenish(ud);
    gather(ud, posted_before);
    while (count < BURST_MAX && ud->taken < ud->in.completed)
        packets[count++] = ud->arrived[ud->taken++ % ud->in.depth];
    if (count)
        return count;
    read_events(ud);
    return ud->error ? tell_failure(ud) : 0;
}

static uint32_t ud_drops(struct mcast_endpoint *endpoint)
{
    return ud_of(endpoint)->shortages;
}

/* ---- Sleeping ---- */

static void ask_for_event(struct ud *ud, struct ud_queue *slots)
{
    if (!slots->armed && ibv_req_notify_cq(slots->cq, 0))
        note_failure(ud, EIO, "it gives no completion events");
    slots->armed = true;
}

/* What completed before the asking brings no event, so each queue is looked at again. */
static uint32_t ud_arm(struct mcast_endpoint *endpoint, enum group_role awaited)
{
    struct ud *ud = ud_of(endpoint);

    read_events(ud);
    if (awaited & ROLE_SEND) {
        ask_for_event(ud, &ud->out);
        if (room_to_send(ud))
            return 0;
    }
    if (awaited & ROLE_RECEIVE) {
        ask_for_event(ud, &ud->in);
        gather(ud, ud->in.posted);
        if (ud->taken < ud->in.completed)
            return 0;
    }
    return ud->error ? 0 : EPOLLIN;
}

void ud_linger(struct ud *ud)
{
    int64_t deadline = clock_after(LINGER);

    while (ud->out.completed < ud->out.posted && room_to_send(ud) < ud->out.depth && !ud->error &&
           clock_now() < deadline)
        poll(NULL, 0, 1);
}

const struct mcast_transport wu_medium = {ud_open, ud_close, ud_send, ud_receive, ud_arm, ud_drops};
