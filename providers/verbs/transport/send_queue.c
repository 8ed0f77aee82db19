/* Posts works to a QP, and retires them. A completion retires all that was posted before it, so
 * only the last of a batch is signalled, and of inline sends only one in many. */
#include "util/sigpipe.h"
#include "verbs/transport/iface.h"

#include <stdlib.h>

enum { SIGNAL_EVERY = 32, BATCH_MAX = 16, COUNT_BITS = 0x7fffffff };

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
        queue->depth = SEND_DEPTH;
        list_init(&queue->ops);
    }
    queue->users++;
    path->queue = queue;
    return 0;
}

void queue_detach(struct verbs_path *path)
{
    struct verbs_send_queue *queue = path->queue;
    struct rdma_iface *rdma = &path->iface->rdma;

    /* Only failing a shared QP stops it from using this path's buffers. */
    if (queue->users > 1 && path->rdma.parts_out)
        qp_halt(queue->qp);
    while (rdma->provider->poll(rdma)) /* destroying the QP may remove its completions */
        continue;
    path->queue = NULL;
    if (--queue->users)
        return;
    for (struct list *node; (node = list_pop(&queue->ops));)
        rdma_op_done(rdma, container_of(node, struct rdma_op, link), false);
    handles_remove(&path->iface->queues, &queue->handle);
    free(queue);
}

/* ---- Posting ---- */

static inline int post(const struct verbs_path *path, struct ibv_send_wr *requests)
{
    NO_SIGPIPE_IF(path->iface->is_soft_iwarp);
    struct ibv_send_wr *bad;

    return ibv_post_send(path->queue->qp, requests, &bad);
}

static void fail_posting(struct verbs_path *path, int code)
{
    rdma_path_fail(&path->rdma, fail(ECONNRESET, "%s refused a work request: %s",
                                     path->iface->port->info.name, strerror(abs(code))));
}

bool queue_inject(struct rdma_path *base, const void *bytes, size_t size)
{
    struct verbs_path *path = verbs_path_of(base);
    struct verbs_send_queue *queue = path->queue;
    bool signals = queue->posted - queue->signalled >= SIGNAL_EVERY;
    struct ibv_sge piece = {.addr = (uintptr_t)bytes, .length = (uint32_t)size};
    struct ibv_send_wr request;

    if (UNLIKELY(!room_in(queue)))
        return false;
    request.wr_id = id_of(queue, queue->posted + 1);
    request.next = NULL;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_INLINE | (signals ? IBV_SEND_SIGNALED : 0);
    request.imm_data = 0;
    request.qp_type.xrc.remote_srqn = path->remote_srq;
    if (UNLIKELY(post(path, &request)))
        return false;
    queue->posted++;
    if (signals)
        queue->signalled = queue->posted;
    return true;
}

struct wr_batch {
    struct ibv_send_wr requests[BATCH_MAX + 1];
    struct ibv_sge pieces[BATCH_MAX + 1];
    int count;
};

/* Soft-iWARP lends the buffer of an unsignalled send to TCP, which may read it long after a later
 * request has completed. Its reads complete out of turn, so each is counted. */
static void signal_for_iwarp(struct verbs_send_queue *queue, struct ibv_send_wr *request)
{
    if (request->opcode != IBV_WR_RDMA_WRITE && !(request->send_flags & IBV_SEND_INLINE))
        request->send_flags |= IBV_SEND_SIGNALED;
    queue->reads_out += request->opcode == IBV_WR_RDMA_READ;
}

static struct ibv_send_wr *add_request(struct wr_batch *batch, struct verbs_path *path,
                                       enum ibv_wr_opcode opcode, const struct rdma_op *op)
{
    struct ibv_send_wr *request = &batch->requests[batch->count];

    batch->pieces[batch->count] =
        (struct ibv_sge){(uintptr_t)op->local, (uint32_t)op->size,
                         container_of(op->pin, struct verbs_mr, pin)->mr->lkey};
    *request = (struct ibv_send_wr){.wr_id = id_of(path->queue, ++path->queue->posted),
                                    .next = request + 1,
                                    .sg_list = &batch->pieces[batch->count++],
                                    .num_sge = 1,
                                    .opcode = opcode,
                                    .wr.rdma = {op->address, (uint32_t)op->key},
                                    .qp_type.xrc.remote_srqn = path->remote_srq};
    if (opcode != IBV_WR_RDMA_READ && op->size <= path->iface->rdma.inject_max)
        request->send_flags = IBV_SEND_INLINE;
    if (path->iface->is_iwarp)
        signal_for_iwarp(path->queue, request);
    return request;
}

/* iWARP completes a write once it has left. A read that follows it is answered once it is in place.
 */
static void add_fence(struct wr_batch *batch, struct verbs_path *path, const struct rdma_op *write)
{
    struct rdma_iface *rdma = &path->iface->rdma;

    add_request(batch, path, IBV_WR_RDMA_READ,
                &(struct rdma_op){.local = write->buffer + rdma->packet_size - 1,
                                  .size = 1,
                                  .pin = rdma->buffers,
                                  .address = path->rdma.probe_address,
                                  .key = path->rdma.probe_key});
}

/* Moves works from `ready` to `taken`. Returns whether one of them must wait for a completion. */
static bool fill_batch(struct wr_batch *batch, struct verbs_path *path, struct list *taken)
{
    static const enum ibv_wr_opcode opcodes[] = {
        [OP_SEND] = IBV_WR_SEND, [OP_WRITE] = IBV_WR_RDMA_WRITE, [OP_READ] = IBV_WR_RDMA_READ};
    const struct rdma_op *unfenced = NULL;
    bool waits = false;

    while (!list_empty(&path->rdma.ready) && batch->count < BATCH_MAX && room_in(path->queue) > 1) {
        struct rdma_op *op = container_of(list_pop(&path->rdma.ready), struct rdma_op, link);
        unsigned flags = add_request(batch, path, opcodes[op->kind], op)->send_flags;
        waits |= op->kind != OP_SEND || !(flags & IBV_SEND_INLINE);
        if (op->kind == OP_WRITE && path->iface->is_iwarp)
            unfenced = op;
        list_append(taken, &op->link);
    }
    if (unfenced)
        add_fence(batch, path, unfenced);
    return waits;
}

static bool post_batch(struct verbs_path *path)
{
    struct verbs_send_queue *queue = path->queue;
    struct wr_batch batch;
    struct list taken;

    batch.count = 0;
    list_init(&taken);
    bool waits = fill_batch(&batch, path, &taken);
    if (!batch.count)
        return false;
    batch.requests[batch.count - 1].next = NULL;
    if (waits || queue->posted - queue->signalled > SIGNAL_EVERY) {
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
            rdma_op_end_sends(op);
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

/* On soft-iWARP a send completes once it has left, even if a read before it has had no answer yet.
 * So while reads are out, only their own completions retire anything. */
static void advance(struct verbs_send_queue *queue, const struct ibv_wc *completion)
{
    uint32_t count =
        queue->retired + ((((uint32_t)completion->wr_id >> 1) - queue->retired) & COUNT_BITS);

    if (count - queue->retired > queue->completed - queue->retired)
        queue->completed = count;
    if (queue->reads_out && completion->opcode == IBV_WC_RDMA_READ) {
        queue->reads_out--;
        queue->retired = count;
    }
    if (!queue->reads_out)
        queue->retired = queue->completed;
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
    advance(queue, completion);
    while (!list_empty(&queue->ops)) {
        struct rdma_op *op = container_of(queue->ops.next, struct rdma_op, link);
        if ((int32_t)(queue->retired - (uint32_t)op->scratch[0]) < 0)
            break;
        list_pop(&queue->ops);
        rdma_op_done(&iface->rdma, op, true);
    }
}
