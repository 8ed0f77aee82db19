/* Posts work and reaps completions. On iWARP a send that finds no receive ends the connection, so a
 * stream of sends needs credits. The receiver counts the batches of receives that it has posted
 * again, and writes that count into the sender's memory. It is one byte, so no write can be
 * torn. */
#include "perftest/traffic.h"

#include <sched.h>
#include <string.h>

enum { BATCH = 16, POLLS_BEFORE_YIELD = 1024, PROBE_MS = 10, WAIT_FOR_CAUSE_MS = 200 };
enum work_kind { WORK_SEND = 1, WORK_RECEIVE, WORK_CREDIT };

#define CHECK_SECONDS 0.001
#define PROBE_SECONDS 3.0

static uint64_t work_id(const struct perftest_context *ctx, const struct perftest_lane *lane,
                        enum work_kind work, uint64_t covers)
{
    return covers << 32 | (uint64_t)(lane - ctx->lanes) << 8 | work;
}

static bool uses_credits(const struct perftest_params *params)
{
    return params->verb == VERB_SEND && !params->latency && params->connection != CONNECTION_UD;
}

static uint64_t credit_size(uint64_t rx_depth)
{
    return (rx_depth + 3) / 4;
}

static uint32_t header_size(const struct perftest_context *ctx)
{
    return ctx->params->connection == CONNECTION_UD ? GRH_BYTES : 0;
}

void traffic_check_qps(const struct perftest_context *ctx)
{
    if (!ctx->lost)
        return;
    remote_check(&remotes[0], WAIT_FOR_CAUSE_MS);
    give_up(STATUS_FAULT, "%s", ctx->lost);
}

static _Noreturn void fail_work(const char *what, const char *why)
{
    if (remote_count == 1)
        remote_check(&remotes[0], WAIT_FOR_CAUSE_MS);
    give_up(STATUS_FAULT, "%s failed, with %s at the other end: %s. `wireup check` tests the path",
            what, remotes[0].name, why);
}

static void post_receive(struct perftest_context *ctx, struct perftest_lane *lane)
{
    struct ibv_sge sge = {(uintptr_t)ctx->in, (uint32_t)ctx->largest + header_size(ctx),
                          ctx->mr->lkey};
    struct ibv_recv_wr *bad,
        wr = {.wr_id = work_id(ctx, lane, WORK_RECEIVE, 1), .sg_list = &sge, .num_sge = 1};

    int error = lane->xrc_srq ? ibv_post_srq_recv(lane->xrc_srq, &wr, &bad)
                              : ibv_post_recv(lane->qp, &wr, &bad);
    if (error)
        fail_work("posting a receive", strerror(error < 0 ? -error : error));
}

static void post_send(struct perftest_lane *lane, struct ibv_send_wr *wr)
{
    struct ibv_send_wr *bad;
    int error = ibv_post_send(lane->qp, wr, &bad);

    if (error)
        fail_work("posting a send", strerror(error < 0 ? -error : error));
}

static void return_credit(struct perftest_context *ctx, struct perftest_lane *lane)
{
    size_t index = (size_t)(lane - ctx->lanes);
    uint8_t due = (uint8_t)(lane->received / credit_size((uint64_t)ctx->params->rx_depth));

    if (lane->credit_in_flight || due == ctx->credits_out[index])
        return;
    struct ibv_sge sge = {(uintptr_t)&ctx->credits_out[index], 1, ctx->mr->lkey};
    struct ibv_send_wr wr = lane->address;
    wr.wr_id = work_id(ctx, lane, WORK_CREDIT, 0);
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = IBV_WR_RDMA_WRITE;
    wr.send_flags = IBV_SEND_SIGNALED;
    wr.wr.rdma.remote_addr = ctx->remote.credits_in + index;
    ctx->credits_out[index] = due;
    lane->credit_in_flight = true;
    post_send(lane, &wr);
}

bool traffic_has_room(struct perftest_context *ctx, struct perftest_lane *lane, long count)
{
    uint64_t end = lane->posted + (uint64_t)count;

    if (end - lane->completed > (uint64_t)ctx->params->tx_depth)
        return false;
    if (end > lane->allowed) {
        uint8_t credits = __atomic_load_n(&ctx->credits_in[lane - ctx->lanes], __ATOMIC_RELAXED);
        lane->allowed +=
            (uint8_t)(credits - lane->credits_seen) * credit_size(ctx->remote.rx_depth);
        lane->credits_seen = credits;
    }
    return end <= lane->allowed;
}

void traffic_set_size(struct perftest_context *ctx, long size)
{
    ctx->sge = (struct ibv_sge){(uintptr_t)ctx->out, (uint32_t)size, ctx->mr->lkey};
}

void traffic_post(struct perftest_context *ctx, struct perftest_lane *lane, long count, bool last)
{
    static const enum ibv_wr_opcode opcodes[] = {[VERB_SEND] = IBV_WR_SEND,
                                                 [VERB_WRITE] = IBV_WR_RDMA_WRITE,
                                                 [VERB_READ] = IBV_WR_RDMA_READ};
    uint32_t size = ctx->sge.length;

    for (struct ibv_send_wr *wr = ctx->list, *final = wr + count - 1; wr <= final; wr++) {
        wr->wr = lane->address.wr;
        wr->qp_type = lane->address.qp_type;
        wr->wr_id = work_id(ctx, lane, WORK_SEND, ++lane->unsignalled);
        wr->next = wr < final ? wr + 1 : NULL;
        wr->sg_list = &ctx->sge;
        wr->num_sge = size > 0;
        wr->opcode = opcodes[ctx->params->verb];
        wr->send_flags = size && size <= ctx->inline_size ? IBV_SEND_INLINE : 0;
        if (lane->unsignalled == (uint64_t)ctx->params->moderation || (last && wr == final)) {
            wr->send_flags |= IBV_SEND_SIGNALED;
            lane->unsignalled = 0;
        }
    }
    lane->posted += (uint64_t)count;
    post_send(lane, ctx->list);
}

static void take_completion(struct perftest_context *ctx, const struct ibv_wc *wc,
                            struct reaped *reaped)
{
    struct perftest_lane *lane = &ctx->lanes[(uint32_t)wc->wr_id >> 8];
    enum work_kind work = wc->wr_id & 0xff;

    if (wc->status != IBV_WC_SUCCESS)
        fail_work(work == WORK_RECEIVE ? "a receive" : "a transfer", ibv_wc_status_str(wc->status));
    if (work == WORK_SEND) {
        lane->completed += wc->wr_id >> 32;
        reaped->sent += (unsigned)(wc->wr_id >> 32);
        return;
    }
    if (work == WORK_RECEIVE) {
        /* A datagram of another size is a probe, is late, or comes from another program. */
        uint32_t size = wc->byte_len - header_size(ctx);
        ctx->probes_heard += size == 0;
        reaped->received += size && size == ctx->sge.length;
        lane->received++;
        post_receive(ctx, lane);
    } else {
        lane->credit_in_flight = false;
    }
    if (uses_credits(ctx->params))
        return_credit(ctx, lane);
}

struct reaped traffic_reap(struct perftest_context *ctx)
{
    struct ibv_wc wcs[BATCH];
    struct reaped reaped = {0};
    int count = ibv_poll_cq(ctx->cq, BATCH, wcs);

    if (count < 0)
        fail_work("polling", "the device reports an error");
    if (count)
        ctx->empty_polls = 0;
    for (int i = 0; i < count; i++)
        take_completion(ctx, &wcs[i], &reaped);
    return reaped;
}

/* The yield is for two sides, or a soft driver, on one CPU. A busy device answers sooner. */
bool traffic_idle(struct perftest_context *ctx)
{
    if (++ctx->empty_polls % POLLS_BEFORE_YIELD)
        return false;
    sched_yield();
    if (now() < ctx->next_check)
        return false;
    ctx->next_check = now() + CHECK_SECONDS;
    return true;
}

bool traffic_wait(struct perftest_context *ctx)
{
    if (!traffic_idle(ctx))
        return false;
    each_remote(remote) remote_check(remote, 0);
    traffic_check_qps(ctx);
    return true;
}

void traffic_drain(struct perftest_context *ctx)
{
    for (struct perftest_lane *lane = ctx->lanes; lane < ctx->lanes + ctx->params->qps; lane++)
        while (lane->completed < lane->posted)
            if (!traffic_reap(ctx).sent)
                traffic_wait(ctx);
}

static void reap_probes(struct perftest_context *ctx)
{
    uint64_t before;

    do {
        before = ctx->probes_heard;
        traffic_reap(ctx);
    } while (ctx->probes_heard > before);
}

/* A join may end before the switches forward the group. Empty datagrams go out until every side has
 * said that it receives them, or has timed out: the results then show that it received nothing. The
 * client says so last, so that no server stops taking probes while they still use up its receives.
 */
static void probe_groups(struct perftest_context *ctx)
{
    double deadline = now() + PROBE_SECONDS;
    bool told = false;

    traffic_set_size(ctx, 0);
    for (int next = 0; next < remote_count || !told;) {
        if (ctx->sends)
            traffic_post(ctx, ctx->lanes, 1, true);
        traffic_drain(ctx);
        reap_probes(ctx);
        bool may_report = !told && (!runs_as_client(ctx->params) || next == remote_count);
        if (may_report && (!ctx->receives || ctx->probes_heard || now() > deadline)) {
            remotes_send(NULL);
            told = true;
        } else if (next == remote_count) {
            remote_check(&remotes[0], PROBE_MS);
        } else if (remotes[next].gone || remote_receive(&remotes[next], PROBE_MS)) {
            next++;
        }
    }
    reap_probes(ctx);
}

void traffic_prepare(struct perftest_context *ctx)
{
    const struct perftest_params *params = ctx->params;
    uint64_t window = ctx->remote.rx_depth;

    if (uses_credits(params) && ctx->sends &&
        (uint64_t)params->post_list > window - credit_size(window) + 1)
        give_up(STATUS_USAGE, "-l is %ld, which is too many for the -r of %s, %u",
                params->post_list, remotes[0].name, ctx->remote.rx_depth);
    for (struct perftest_lane *lane = ctx->lanes; lane < ctx->lanes + params->qps; lane++) {
        lane->allowed = uses_credits(params) ? window : UINT64_MAX;
        for (long i = 0; ctx->receives && i < params->rx_depth; i++)
            post_receive(ctx, lane);
    }
    if (params->multicast) {
        remotes_barrier(params);
        probe_groups(ctx);
    }
}
