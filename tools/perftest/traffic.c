/* Posts and reaps. On iWARP a send that finds no receive ends the connection, so a stream of sends
 * goes by grants: the receiver counts the batches that it has posted again in a byte of the
 * sender's memory, which no device can write by halves. */
#include "perftest/traffic.h"

#include <sched.h>
#include <string.h>

enum { BATCH = 16, POLLS_BEFORE_YIELD = 1024, PROBE_MS = 10, WAIT_FOR_CAUSE_MS = 200 };
enum work { WORK_SEND = 1, WORK_RECEIVE, WORK_GRANT };

#define LOOK_SECONDS 0.001
#define PROBE_SECONDS 3.0

static uint64_t work_id(const struct link *link, const struct lane *lane, enum work work,
                        uint64_t covers)
{
    return covers << 32 | (uint64_t)(lane - link->lanes) << 8 | work;
}

static bool uses_grants(const struct plan *plan)
{
    return plan->verb == VERB_SEND && !plan->latency && plan->connection != CONNECTION_UD;
}

static uint64_t grant_size(uint64_t rx_depth)
{
    return (rx_depth + 3) / 4;
}

static uint32_t header_size(const struct link *link)
{
    return link->plan->connection == CONNECTION_UD ? GRH_BYTES : 0;
}

void traffic_check(const struct link *link)
{
    if (!*link->lost)
        return;
    peer_check(&peers[0], WAIT_FOR_CAUSE_MS);
    give_up(STATUS_FAULT, "%s", link->lost);
}

static _Noreturn void fail_work(const char *what, const char *why)
{
    if (peer_count == 1)
        peer_check(&peers[0], WAIT_FOR_CAUSE_MS);
    give_up(STATUS_FAULT, "%s failed, with %s at the other end: %s. `wireup check` tests the path",
            what, peers[0].name, why);
}

static void post_receive(struct link *link, struct lane *lane)
{
    struct ibv_sge piece = {(uintptr_t)link->in, (uint32_t)link->largest + header_size(link),
                            link->mr->lkey};
    struct ibv_recv_wr *bad,
        wr = {.wr_id = work_id(link, lane, WORK_RECEIVE, 1), .sg_list = &piece, .num_sge = 1};

    int error = lane->xrc_srq ? ibv_post_srq_recv(lane->xrc_srq, &wr, &bad)
                              : ibv_post_recv(lane->qp, &wr, &bad);
    if (error)
        fail_work("posting a receive", strerror(error < 0 ? -error : error));
}

static void post_send(struct lane *lane, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad;
    int error = ibv_post_send(lane->qp, wr, &bad);

    if (error)
        fail_work("posting a send", strerror(error < 0 ? -error : error));
}

static void grant(struct link *link, struct lane *lane)
{
    size_t index = (size_t)(lane - link->lanes);
    uint8_t due = (uint8_t)(lane->received / grant_size((uint64_t)link->plan->rx_depth));

    if (lane->granting || due == link->grants_out[index])
        return;
    struct ibv_sge piece = {(uintptr_t)&link->grants_out[index], 1, link->mr->lkey};
    struct ibv_send_wr wr = lane->address;
    wr.wr_id = work_id(link, lane, WORK_GRANT, 0);
    wr.sg_list = &piece;
    wr.num_sge = 1;
    wr.opcode = IBV_WR_RDMA_WRITE;
    wr.send_flags = IBV_SEND_SIGNALED;
    wr.wr.rdma.remote_addr = link->far.grants_in + index;
    link->grants_out[index] = due;
    lane->granting = true;
    post_send(lane, &wr);
}

bool traffic_has_room(struct link *link, struct lane *lane, long count)
{
    uint64_t end = lane->posted + (uint64_t)count;

    if (end - lane->completed > (uint64_t)link->plan->tx_depth)
        return false;
    if (end > lane->allowed) {
        uint8_t grants = __atomic_load_n(&link->grants_in[lane - link->lanes], __ATOMIC_RELAXED);
        lane->allowed += (uint8_t)(grants - lane->grants_seen) * grant_size(link->far.rx_depth);
        lane->grants_seen = grants;
    }
    return end <= lane->allowed;
}

void traffic_set_size(struct link *link, long size)
{
    link->piece = (struct ibv_sge){(uintptr_t)link->out, (uint32_t)size, link->mr->lkey};
}

void traffic_post(struct link *link, struct lane *lane, long count, bool last)
{
    static const enum ibv_wr_opcode opcodes[] = {[VERB_SEND] = IBV_WR_SEND,
                                                 [VERB_WRITE] = IBV_WR_RDMA_WRITE,
                                                 [VERB_READ] = IBV_WR_RDMA_READ};
    uint32_t size = link->piece.length;

    for (struct ibv_send_wr *wr = link->list, *final = wr + count - 1; wr <= final; wr++) {
        wr->wr = lane->address.wr;
        wr->qp_type = lane->address.qp_type;
        wr->wr_id = work_id(link, lane, WORK_SEND, ++lane->unsignalled);
        wr->next = wr < final ? wr + 1 : NULL;
        wr->sg_list = &link->piece;
        wr->num_sge = size > 0;
        wr->opcode = opcodes[link->plan->verb];
        wr->send_flags = size && size <= link->inline_size ? IBV_SEND_INLINE : 0;
        if (lane->unsignalled == (uint64_t)link->plan->moderation || (last && wr == final)) {
            wr->send_flags |= IBV_SEND_SIGNALED;
            lane->unsignalled = 0;
        }
    }
    lane->posted += (uint64_t)count;
    post_send(lane, link->list);
}

static void take(struct link *link, const struct ibv_wc *wc, struct reaped *reaped)
{
    struct lane *lane = &link->lanes[(uint32_t)wc->wr_id >> 8];
    enum work work = wc->wr_id & 0xff;

    if (wc->status != IBV_WC_SUCCESS)
        fail_work(work == WORK_RECEIVE ? "a receive" : "a transfer", ibv_wc_status_str(wc->status));
    if (work == WORK_SEND) {
        lane->completed += wc->wr_id >> 32;
        reaped->sent += (unsigned)(wc->wr_id >> 32);
        return;
    }
    if (work == WORK_RECEIVE) {
        /* A datagram of another size is a probe, is late, or is a stranger's. */
        uint32_t size = wc->byte_len - header_size(link);
        link->probes_heard += size == 0;
        reaped->received += size && size == link->piece.length;
        lane->received++;
        post_receive(link, lane);
    } else {
        lane->granting = false;
    }
    if (uses_grants(link->plan))
        grant(link, lane);
}

struct reaped traffic_reap(struct link *link)
{
    struct ibv_wc wcs[BATCH];
    struct reaped reaped = {0};
    int count = ibv_poll_cq(link->cq, BATCH, wcs);

    if (count < 0)
        fail_work("polling", "the device reports an error");
    if (count)
        link->empty_polls = 0;
    for (int i = 0; i < count; i++)
        take(link, &wcs[i], &reaped);
    return reaped;
}

/* The yield is for two sides, or a soft driver, on one CPU. A busy device answers sooner. */
bool traffic_idle(struct link *link)
{
    if (++link->empty_polls % POLLS_BEFORE_YIELD)
        return false;
    sched_yield();
    if (now() < link->next_look)
        return false;
    link->next_look = now() + LOOK_SECONDS;
    return true;
}

bool traffic_wait(struct link *link)
{
    if (!traffic_idle(link))
        return false;
    each_peer(peer)
        peer_check(peer, 0);
    traffic_check(link);
    return true;
}

void traffic_drain(struct link *link)
{
    for (struct lane *lane = link->lanes; lane < link->lanes + link->plan->qps; lane++)
        while (lane->completed < lane->posted)
            if (!traffic_reap(link).sent)
                traffic_wait(link);
}

static void reap_probes(struct link *link)
{
    uint64_t before;

    do {
        before = link->probes_heard;
        traffic_reap(link);
    } while (link->probes_heard > before);
}

/* A join may end before the switches forward the group. Empty datagrams go out until every side
 * has said that it hears them, or has lost patience: the results then show it as deaf. The client
 * speaks last, so that no server stops taking probes while they still use up its receives. */
static void probe_groups(struct link *link)
{
    double deadline = now() + PROBE_SECONDS;
    bool told = false;

    traffic_set_size(link, 0);
    for (int next = 0; next < peer_count || !told;) {
        if (link->sends)
            traffic_post(link, link->lanes, 1, true);
        traffic_drain(link);
        reap_probes(link);
        bool may_speak = !told && (!plan_is_client(link->plan) || next == peer_count);
        if (may_speak && (!link->receives || link->probes_heard || now() > deadline)) {
            peers_tell(NULL);
            told = true;
        } else if (next == peer_count) {
            peer_check(&peers[0], PROBE_MS);
        } else if (peers[next].gone || peer_heard(&peers[next], PROBE_MS)) {
            next++;
        }
    }
    reap_probes(link);
}

void traffic_prepare(struct link *link)
{
    const struct plan *plan = link->plan;
    uint64_t window = link->far.rx_depth;

    if (uses_grants(plan) && link->sends &&
        (uint64_t)plan->post_list > window - grant_size(window) + 1)
        give_up(STATUS_USAGE, "-l is %ld, which is too many for the -r of %s, %u", plan->post_list,
                peers[0].name, link->far.rx_depth);
    for (struct lane *lane = link->lanes; lane < link->lanes + plan->qps; lane++) {
        lane->allowed = uses_grants(plan) ? window : UINT64_MAX;
        for (long i = 0; link->receives && i < plan->rx_depth; i++)
            post_receive(link, lane);
    }
    if (plan->multicast) {
        peers_start_together(plan);
        probe_groups(link);
    }
}
