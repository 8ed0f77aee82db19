/* Posts operations to a QP, and retires them. A completion retires all that was posted before it,
 * so only the last of a batch is signalled, and of inline sends only one in many.
 *
 * A write completes once the other adapter has acknowledged it, which may be before its bytes have
 * crossed the PCIe bus there. Only a later read or send on the same QP waits for them. So each
 * write is followed by its report, or else its batch ends with a read of one byte. */
#include "util/signals.h"
#include "verbs/transport/iface.h"

#include <stdlib.h>

enum {
    OP_REQUESTS_MAX = 3, /* that one operation adds to a batch: a write, its report, and a fence */
    BATCH_MAX = 15 + OP_REQUESTS_MAX,
    COUNT_BITS = 0x7fffffff,
};

static uint64_t id_of(const struct verbs_send_queue *queue, uint32_t count)
{
    return (uint64_t)queue->handle << 32 | count << 1 | 1;
}

static uint32_t room_in(const struct verbs_send_queue *queue)
{
    return queue->depth - (queue->posted - queue->retired);
}

int queue_attach(struct verbs_path *path, const wu_lane *lane)
{
    struct handles *queues = &path->iface->queues;
    struct verbs_send_queue *queue = NULL;

    for (uint32_t i = 0; path->iface->is_xrc && !queue && i < queues->capacity; i++)
        if ((queue = handles_find(queues, i)) && queue->qp != lane->qp)
            queue = NULL;
    if (!queue) {
        if (!(queue = calloc(1, sizeof *queue)) || !(queue->handle = handles_add(queues, queue))) {
            free(queue);
            return -ENOMEM;
        }
        queue->qp = lane->qp;
        queue->qp->qp_context = queue;
        queue->iface = path->iface;
        queue->depth = path->iface->send_depth;
        queue->signal_every = queue->depth / 3;
        list_init(&queue->ops);
        list_init(&queue->in_closing);
    }
    queue->users++;
    path->queue = queue;
    path->inline_send = (struct ibv_send_wr){.wr_id = id_of(queue, 0),
                                             .sg_list = &path->inline_piece,
                                             .num_sge = 1,
                                             .opcode = IBV_WR_SEND};
    if (!path->iface->srq)
        receives_fill(&path->rdma);
    return 0;
}

void queue_detach(struct verbs_path *path)
{
    struct verbs_send_queue *queue = path->queue;
    struct rdma_iface *rdma = &path->iface->rdma;

    /* Only failing a shared QP stops it from using this path's buffers. */
    if (queue->users > 1 && path->rdma.parts_out)
        qp_halt(queue->qp);
    verbs_iface_drain(path->iface); /* destroying the QP may remove its completions */
    path->queue = NULL;
    if (--queue->users)
        return;
    for (struct list *node; (node = list_pop(&queue->ops));)
        rdma_op_done(rdma, container_of(node, struct rdma_op, link), false);
    handles_remove(&path->iface->queues, &queue->handle);
    closing_begin(path, queue);
}

/* ---- Posting ---- */

static inline int post(const struct verbs_path *path, struct ibv_send_wr *requests)
{
    NO_SIGPIPE_IF(path->iface->rdma.is_soft_iwarp);
    struct ibv_send_wr *bad;

    return ibv_post_send(path->queue->qp, requests, &bad);
}

static void fail_posting(struct verbs_path *path, int code)
{
    rdma_path_fail(&path->rdma, fail(ECONNRESET, "%s refused a work request: %s",
                                     path->iface->port->info.name, strerror(abs(code))));
}

static NEVER_INLINE int post_inline_send(struct verbs_path *path)
{
    return post(path, &path->inline_send);
}

bool queue_inject(struct rdma_path *base, const void *bytes, size_t size)
{
    struct verbs_path *path = verbs_path_of(base);
    struct verbs_send_queue *queue = path->queue;
    struct ibv_send_wr *request = &path->inline_send;

    if (UNLIKELY(!room_in(queue)))
        return false;
    path->inline_piece.addr = (uintptr_t)bytes;
    path->inline_piece.length = (uint32_t)size;
    request->send_flags = IBV_SEND_INLINE;
    if (UNLIKELY(++queue->posted - queue->signalled > queue->signal_every)) {
        request->wr_id = id_of(queue, queue->posted); /* the others complete only with an error */
        request->send_flags |= IBV_SEND_SIGNALED;
        queue->signalled = queue->posted;
    }
    int code = UNLIKELY(base->iface->is_soft_iwarp)
                   ? post_inline_send(path)
                   : ibv_post_send(queue->qp, request, &path->refused);
    if (UNLIKELY(code))
        fail_posting(path, code);
    return !code;
}

struct wr_batch {
    struct ibv_send_wr requests[BATCH_MAX];
    struct ibv_sge pieces[BATCH_MAX];
    int count;
    const struct rdma_op *unfenced; /* a write that no report or read follows */
};

static struct ibv_send_wr *add_request(struct wr_batch *batch, struct verbs_path *path,
                                       enum ibv_wr_opcode opcode, const uint8_t *local, size_t size,
                                       struct mem_reg *reg)
{
    struct ibv_send_wr *request = &batch->requests[batch->count];
    bool is_inline = opcode != IBV_WR_RDMA_READ && size <= path->iface->rdma.inject_max;

    batch->pieces[batch->count] = (struct ibv_sge){
        (uintptr_t)local, (uint32_t)size, container_of(reg, struct verbs_mr, reg)->mr->lkey};
    *request = (struct ibv_send_wr){.wr_id = id_of(path->queue, ++path->queue->posted),
                                    .next = request + 1,
                                    .sg_list = &batch->pieces[batch->count++],
                                    .num_sge = 1,
                                    .opcode = opcode,
                                    .send_flags = is_inline ? IBV_SEND_INLINE : 0,
                                    .qp_type.xrc.remote_srqn = path->remote_srq};
    return request;
}

/* Returns whether the operation must wait for a completion, as all but an inline send must. */
static bool add_op(struct wr_batch *batch, struct verbs_path *path, const struct rdma_op *op)
{
    static const enum ibv_wr_opcode opcodes[] = {
        [OP_SEND] = IBV_WR_SEND, [OP_WRITE] = IBV_WR_RDMA_WRITE, [OP_READ] = IBV_WR_RDMA_READ};
    const struct rdma_iface *rdma = &path->iface->rdma;
    struct ibv_send_wr *request =
        add_request(batch, path, opcodes[op->kind], op->local, op->size, op->reg);
    bool is_inline = request->send_flags;

    request->wr.rdma.remote_addr = op->address;
    request->wr.rdma.rkey = (uint32_t)op->key;
    /* Soft-iWARP lends the buffer of an unsignalled send to TCP, which may read it long after a
     * later request has completed. */
    if (rdma->is_soft_iwarp && op->kind != OP_WRITE && !is_inline)
        request->send_flags = IBV_SEND_SIGNALED;
    if (op->has_report)
        add_request(batch, path, IBV_WR_SEND, op->report, REPORT_SIZE, rdma->buffers);
    else if (op->kind != OP_SEND && !rdma->is_iwarp) /* transport/rdma/iwarp.c fences there */
        batch->unfenced = op->kind == OP_WRITE ? op : NULL;
    return op->kind != OP_SEND || !is_inline;
}

/* The byte lands in the write's own send buffer, which the device has read by then. */
static void add_fence(struct wr_batch *batch, struct verbs_path *path)
{
    struct ibv_send_wr *request = add_request(
        batch, path, IBV_WR_RDMA_READ, batch->unfenced->buffer, 1, path->iface->rdma.buffers);

    request->wr.rdma.remote_addr = path->rdma.probe_address;
    request->wr.rdma.rkey = (uint32_t)path->rdma.probe_key;
}

/* Moves operations from `ready` to `taken`. Returns whether one must wait for a completion. */
static bool fill_batch(struct wr_batch *batch, struct verbs_path *path, struct list *taken)
{
    bool waits = false;

    batch->count = 0;
    batch->unfenced = NULL;
    while (!list_empty(&path->rdma.ready) && batch->count + OP_REQUESTS_MAX <= BATCH_MAX &&
           room_in(path->queue) >= OP_REQUESTS_MAX) {
        struct list *node = list_pop(&path->rdma.ready);
        waits |= add_op(batch, path, container_of(node, struct rdma_op, link));
        list_append(taken, node);
    }
    if (batch->unfenced)
        add_fence(batch, path);
    return waits;
}

static bool post_batch(struct verbs_path *path)
{
    struct verbs_send_queue *queue = path->queue;
    struct wr_batch batch;
    struct list taken;

    list_init(&taken);
    bool waits = fill_batch(&batch, path, &taken);
    if (!batch.count)
        return false;
    batch.requests[batch.count - 1].next = NULL;
    if (waits || queue->posted - queue->signalled > queue->signal_every) {
        batch.requests[batch.count - 1].send_flags |= IBV_SEND_SIGNALED;
        queue->signalled = queue->posted;
    }
    int code = post(path, batch.requests);
    if (code)
        fail_posting(path, code);
    uint32_t last = queue->posted;
    for (struct list *node; (node = list_pop(&taken));) {
        struct rdma_op *op = container_of(node, struct rdma_op, link);
        op->scratch[0] = last;
        if (waits || code)
            list_append(&queue->ops, node);
        if (waits && !code)
            end_sends(&op->frames, 0);
        else if (!code)
            rdma_op_done(&path->iface->rdma, op, true);
    }
    return !code;
}

void queue_post(struct rdma_path *base)
{
    while (!list_empty(&base->ready) && post_batch(verbs_path_of(base)))
        continue;
}

/* ---- Retiring ---- */

static void fail_paths(struct verbs_iface *iface, const struct verbs_send_queue *queue,
                       enum ibv_wc_status status)
{
    list_each(node, &iface->rdma.paths) {
        struct verbs_path *path = container_of(node, struct verbs_path, rdma.in_iface);
        if (path->queue != queue)
            continue;
        if (status == IBV_WC_RETRY_EXC_ERR)
            error_set("it does not answer over RDMA");
        else if (status == IBV_WC_REM_ACCESS_ERR)
            error_set("it refused an RDMA access, as it does after a region has been closed");
        else
            error_set("an RDMA transfer failed: %s", ibv_wc_status_str(status));
        rdma_path_fail(&path->rdma, -ECONNRESET);
    }
}

void queue_complete(struct verbs_iface *iface, const struct ibv_wc *completion)
{
    struct verbs_send_queue *queue =
        handles_find(&iface->queues, (uint32_t)(completion->wr_id >> 32));

    if (UNLIKELY(!queue || queue->qp->qp_num != completion->qp_num)) /* its QP has been destroyed */
        return;
    if (UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        fail_paths(iface, queue, completion->status);
        return;
    }
    queue->retired += (((uint32_t)completion->wr_id >> 1) - queue->retired) & COUNT_BITS;
    while (!list_empty(&queue->ops)) {
        struct rdma_op *op = container_of(queue->ops.next, struct rdma_op, link);
        if ((int32_t)(queue->retired - (uint32_t)op->scratch[0]) < 0)
            break;
        list_pop(&queue->ops);
        rdma_op_done(&iface->rdma, op, true);
    }
}

bool queue_complete_quietly(struct verbs_path *path, const struct ibv_wc *completion)
{
    const struct verbs_send_queue *queue = path->queue;

    if (!queue || completion->wr_id >> 32 != queue->handle ||
        completion->status != IBV_WC_SUCCESS || !list_empty(&queue->ops))
        return false;
    queue_complete(path->iface, completion);
    return true;
}
