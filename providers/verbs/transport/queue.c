/* Posts works to a QP, and retires them. A completion retires all that was posted before it, so
 * only the last of a batch is signalled, and of inline sends only one in many. */
#include "util/sigpipe.h"
#include "verbs/transport/station.h"

#include <stdlib.h>

enum { SIGNAL_EVERY = 32, BATCH_MAX = 16, COUNT_BITS = 0x7fffffff };

static uint64_t id_of(const struct send_queue *queue, uint32_t count)
{
    return (uint64_t)queue->handle << 32 | count << 1 | 1;
}

static uint32_t room_in(const struct send_queue *queue)
{
    return queue->depth - (queue->posted - queue->retired);
}

int queue_attach(struct verbs_path *path, const wu_lane *lane)
{
    struct handles *queues = &path->station->queues;
    struct send_queue *queue = NULL;

    for (uint32_t i = 0; path->station->is_xrc && !queue && i < queues->capacity; i++)
        if ((queue = handles_find(queues, i)) && queue->qp != lane->qp)
            queue = NULL;
    if (!queue) {
        if (!(queue = calloc(1, sizeof *queue)) || !(queue->handle = handles_add(queues, queue))) {
            free(queue);
            return -ENOMEM;
        }
        queue->qp = lane->qp;
        queue->depth = SEND_DEPTH;
        list_init(&queue->works);
    }
    queue->users++;
    path->queue = queue;
    return 0;
}

void queue_detach(struct verbs_path *path)
{
    struct send_queue *queue = path->queue;
    struct hub *hub = &path->station->hub;

    /* Only failing a shared QP stops it from using this path's buffers. */
    if (queue->users > 1 && path->packets.parts_out)
        qp_halt(queue->qp);
    while (hub->carrier->poll(hub)) /* destroying the QP may remove its completions */
        continue;
    path->queue = NULL;
    if (--queue->users)
        return;
    for (struct list *node; (node = list_pop(&queue->works));)
        work_done(hub, container_of(node, struct work, link), false);
    handles_remove(&path->station->queues, &queue->handle);
    free(queue);
}

/* ---- Posting ---- */

static inline int post(const struct verbs_path *path, struct ibv_send_wr *requests)
{
    NO_SIGPIPE_IF(path->station->is_soft_iwarp);
    struct ibv_send_wr *bad;

    return ibv_post_send(path->queue->qp, requests, &bad);
}

static void fail_posting(struct verbs_path *path, int code)
{
    packet_path_fail(&path->packets,
                     fail(ECONNRESET, "%s refused a work request: %s",
                          path->station->cm->port->facts.name, strerror(abs(code))));
}

bool queue_inject(struct packet_path *base, const void *bytes, size_t size)
{
    struct verbs_path *path = verbs_path_of(base);
    struct send_queue *queue = path->queue;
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

struct batch {
    struct ibv_send_wr requests[BATCH_MAX + 1];
    struct ibv_sge pieces[BATCH_MAX + 1];
    int count;
};

/* Soft-iWARP lends the buffer of an unsignalled send to TCP, which may read it long after a later
 * request has completed. Its reads complete out of turn, so each is counted. */
static void signal_for_iwarp(struct send_queue *queue, struct ibv_send_wr *request)
{
    if (request->opcode != IBV_WR_RDMA_WRITE && !(request->send_flags & IBV_SEND_INLINE))
        request->send_flags |= IBV_SEND_SIGNALED;
    queue->reads_out += request->opcode == IBV_WR_RDMA_READ;
}

static struct ibv_send_wr *add_request(struct batch *batch, struct verbs_path *path,
                                       enum ibv_wr_opcode opcode, const struct work *work)
{
    struct ibv_send_wr *request = &batch->requests[batch->count];

    batch->pieces[batch->count] =
        (struct ibv_sge){(uintptr_t)work->local, (uint32_t)work->size,
                         container_of(work->pin, struct verbs_pin, pin)->mr->lkey};
    *request = (struct ibv_send_wr){.wr_id = id_of(path->queue, ++path->queue->posted),
                                    .next = request + 1,
                                    .sg_list = &batch->pieces[batch->count++],
                                    .num_sge = 1,
                                    .opcode = opcode,
                                    .wr.rdma = {work->address, (uint32_t)work->key},
                                    .qp_type.xrc.remote_srqn = path->remote_srq};
    if (opcode != IBV_WR_RDMA_READ && work->size <= path->station->hub.inject_max)
        request->send_flags = IBV_SEND_INLINE;
    if (path->station->is_iwarp)
        signal_for_iwarp(path->queue, request);
    return request;
}

/* iWARP completes a write once it has left. A read that follows it is answered once it is in place.
 */
static void add_fence(struct batch *batch, struct verbs_path *path, const struct work *write)
{
    struct hub *hub = &path->station->hub;

    add_request(batch, path, IBV_WR_RDMA_READ,
                &(struct work){.local = write->buffer + hub->packet_size - 1,
                               .size = 1,
                               .pin = hub->buffers,
                               .address = path->packets.probe_address,
                               .key = path->packets.probe_key});
}

/* Moves works from `ready` to `taken`. Returns whether one of them must wait for a completion. */
static bool fill_batch(struct batch *batch, struct verbs_path *path, struct list *taken)
{
    static const enum ibv_wr_opcode opcodes[] = {[WORK_SEND] = IBV_WR_SEND,
                                                 [WORK_WRITE] = IBV_WR_RDMA_WRITE,
                                                 [WORK_READ] = IBV_WR_RDMA_READ};
    const struct work *unfenced = NULL;
    bool waits = false;

    while (!list_empty(&path->packets.ready) && batch->count < BATCH_MAX &&
           room_in(path->queue) > 1) {
        struct work *work = container_of(list_pop(&path->packets.ready), struct work, link);
        unsigned flags = add_request(batch, path, opcodes[work->kind], work)->send_flags;
        waits |= work->kind != WORK_SEND || !(flags & IBV_SEND_INLINE);
        if (work->kind == WORK_WRITE && path->station->is_iwarp)
            unfenced = work;
        list_append(taken, &work->link);
    }
    if (unfenced)
        add_fence(batch, path, unfenced);
    return waits;
}

static bool post_batch(struct verbs_path *path)
{
    struct send_queue *queue = path->queue;
    struct batch batch;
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
        struct work *work = container_of(node, struct work, link);
        work->scratch[0] = last;
        if (waits || code)
            list_append(&queue->works, node);
        if (waits && !code)
            work_gone(work);
        else if (!code)
            work_done(&path->station->hub, work, true);
    }
    return !code;
}

void queue_post(struct packet_path *base)
{
    while (!list_empty(&base->ready) && post_batch(verbs_path_of(base)))
        continue;
}

/* ---- Retiring ---- */

static void fail_paths(struct station *station, const struct send_queue *queue,
                       enum ibv_wc_status status)
{
    list_each(node, &station->hub.paths) {
        struct verbs_path *path = container_of(node, struct verbs_path, packets.in_hub);
        if (path->queue != queue)
            continue;
        if (status == IBV_WC_RETRY_EXC_ERR)
            error_set("it does not answer over RDMA");
        else if (status == IBV_WC_REM_ACCESS_ERR)
            error_set("it refused an RDMA access, as it does after a region has been closed");
        else
            error_set("an RDMA transfer failed: %s", ibv_wc_status_str(status));
        packet_path_fail(&path->packets, -ECONNRESET);
    }
}

/* On soft-iWARP a send completes once it has left, even if a read before it has had no answer yet.
 * So while reads are out, only their own completions retire anything. */
static void advance(struct send_queue *queue, const struct ibv_wc *completion)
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

void queue_complete(struct station *station, const struct ibv_wc *completion)
{
    struct send_queue *queue = handles_find(&station->queues, (uint32_t)(completion->wr_id >> 32));

    if (UNLIKELY(!queue || queue->qp->qp_num != completion->qp_num)) /* its QP has been destroyed */
        return;
    if (UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        fail_paths(station, queue, completion->status);
        return;
    }
    advance(queue, completion);
    while (!list_empty(&queue->works)) {
        struct work *work = container_of(queue->works.next, struct work, link);
        if ((int32_t)(queue->retired - (uint32_t)work->scratch[0]) < 0)
            break;
        list_pop(&queue->works);
        work_done(&station->hub, work, true);
    }
}
