/* Completions, events, and the flushing of a QP that has failed. */
#include "fabric.h"

static void raise_event(const struct object *object, int pipe, enum ibv_event_type type)
{
    struct event event = {object->id, type};
    if (write(pipe, &event, sizeof event) < 0 && errno == EAGAIN && object->kind == CQ)
        report_violation(object->client, "thousands of completion events were never read");
}

void complete(struct object *cq, const struct completion *completion, bool solicited)
{
    struct ring *ring = cq->completions;
    if (ring->produced - ring->consumed == ring->capacity) {
        report_violation(cq->client, "CQ overrun: all %u entries are taken", ring->capacity);
        return;
    }
    *(struct completion *)ring_entry(ring, ring->produced) = *completion;
    /* Pairs with the owner's arming and then polling: one of us sees the other's store. */
    ring->produced++;
    int armed = ring->alert;
    if (armed == ARMED || (armed && (solicited || completion->wc.status != IBV_WC_SUCCESS))) {
        ring->alert = 0;
        raise_event(cq, cq->channel->pipe, 0);
    }
}

/* Only four of its fields are valid, so the others hold rubbish. */
static struct ibv_wc failure(const struct qp *qp, uint64_t wr_id, enum ibv_wc_status status)
{
    struct ibv_wc wc;
    memset(&wc, 0x5a, sizeof wc);
    wc.wr_id = wr_id;
    wc.status = status;
    wc.vendor_err = 0;
    wc.qp_num = qp->number;
    return wc;
}

void complete_send(struct qp *qp, enum ibv_wc_status status)
{
    struct object *handle = qp_handle(qp);
    const struct send_entry *work = ring_entry(handle->send.ring, handle->send.ring->consumed++);
    qp->waiting_since = 0;
    qp->unsignalled++;
    if (status == IBV_WC_SUCCESS && !(work->flags & IBV_SEND_SIGNALED))
        return;
    struct ibv_wc wc = {.wr_id = work->wr_id, .opcode = IBV_WC_SEND, .qp_num = qp->number};
    if (status != IBV_WC_SUCCESS) {
        wc = failure(qp, work->wr_id, status);
    } else if (work->opcode == IBV_WR_RDMA_READ) {
        wc.opcode = IBV_WC_RDMA_READ;
        wc.byte_len = work->length;
    } else if (work->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM) {
        wc.opcode = IBV_WC_RDMA_WRITE;
    }
    complete(handle->send_cq, &(struct completion){wc, handle->send.address, qp->unsignalled},
             false);
    qp->unsignalled = 0;
}

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
    each_in(handle, &qp->handles, struct object, sibling)
        raise_event(handle, handle->client->events, type);
}

void qp_flush(struct qp *qp)
{
    struct object *handle = qp_handle(qp);
    struct ring *sends = handle->send.ring, *receives = handle->recv.ring;
    while (sends && sends->consumed < sends->produced)
        complete_send(qp, IBV_WC_WR_FLUSH_ERR);
    if (!receives)
        return;
    receives->alert = 0;
    while (receives->consumed < receives->produced) {
        const struct recv_entry *receive = ring_entry(receives, receives->consumed++);
        struct ibv_wc wc = failure(qp, receive->wr_id, IBV_WC_WR_FLUSH_ERR);
        complete(handle->recv_cq, &(struct completion){wc, handle->recv.address, 1}, false);
    }
}

void qp_fail(struct qp *qp)
{
    if (qp->attr.qp_state == IBV_QPS_ERR)
        return;
    qp->attr.qp_state = qp->attr.cur_qp_state = IBV_QPS_ERR;
    qp_flush(qp);
    if (qp_handle(qp)->srq)
        qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}
