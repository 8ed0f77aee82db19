/* A port's PD, CQ and SRQ: sizing them, polling, sleeping, and their failure. */
#include "verbs/transport/iface.h"

#include "transport/rdma/packet.h"

#include <stdlib.h>

enum {
    FIRST_CREDITS = 16,
    AMPLE_CREDITS_MAX = 256,
    CREDITS_MAX = 512,
    CREDIT_BYTES = RX_CREDIT_PACKETS * VERBS_PACKET,
    OP_COUNT = 128,
    OTHER_COMPLETIONS = 4096, /* of sends, and of those that failing QPs flush */
    POLL_BATCH = 16,
    TAKE_POLLS = 64, /* about a microsecond */
    /* On mlx5, send queues of these depths lock 64 KiB and 16 KiB. */
    SEND_DEPTH = 96,
    SHORT_SEND_DEPTH = 32,
    SEND_QUEUE_BYTES = 64 * KIB,
    SOFT_ROCE_VENDOR = 0xffffff,
};

/* ---- Failure ---- */

/* Packets that the device has acknowledged may be lost with the queue, and their senders may have
 * no copies any more. So the paths cannot fail over. */
static void fail_iface(struct verbs_iface *iface, const char *queue)
{
    if (iface->has_failed)
        return;
    iface->has_failed = true;
    list_each(node, &iface->rdma.paths)
        rdma_path_break(container_of(node, struct rdma_path, in_iface),
                        fail(ECONNRESET,
                             "the %s of %s on rank %d has failed, and may have lost messages: see "
                             "that host's kernel log",
                             queue, iface->port->info.name, iface->rdma.rank));
}

static void on_device_event(struct device_listener *listener, const struct ibv_async_event *event)
{
    struct verbs_iface *iface = container_of(listener, struct verbs_iface, listener);

    if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
        closing_on_last_wqe(iface, event->element.qp);
    else if (event->event_type == IBV_EVENT_CQ_ERR && event->element.cq == iface->cq)
        fail_iface(iface, "completion queue");
    else if (event->event_type == IBV_EVENT_SRQ_ERR && event->element.srq == iface->srq)
        fail_iface(iface, "shared receive queue");
}

/* ---- Completions ---- */

static inline struct receive_buffer *buffer_of(const struct ibv_wc *completion)
{
    return (void *)(uintptr_t)completion->wr_id; // NOLINT(performance-no-int-to-ptr)
}

static inline void reuse(struct verbs_iface *iface, struct receive_buffer *buffer)
{
    if (LIKELY(iface->srq))
        receives_repost_later(iface, buffer);
    else
        receives_repost_to_qp(buffer);
}

static inline void take_packet(struct verbs_iface *iface, const struct ibv_wc *completion)
{
    struct receive_buffer *buffer = buffer_of(completion);
    bool has_come = completion->status == IBV_WC_SUCCESS;

    if (LIKELY(has_come))
        rdma_iface_receive(&iface->rdma, buffer->bytes, completion->byte_len);
    if (has_come || iface->srq)
        reuse(iface, buffer);
}

static bool poll_cq(struct rdma_iface *rdma)
{
    struct verbs_iface *iface = verbs_iface_of(rdma);
    struct ibv_wc completions[POLL_BATCH];
    int count = 1;

    if (UNLIKELY(iface->has_held))
        completions[0] = iface->held;
    else
        count = ibv_poll_cq(iface->cq, POLL_BATCH, completions);
    iface->has_held = false;
    if (count <= 0) {
        if (UNLIKELY(count))
            fail_iface(iface, "completion queue");
        return false;
    }
    for (const struct ibv_wc *each = completions; each < completions + count; each++) {
        if (is_send_id(each->wr_id))
            queue_complete(iface, each);
        else if (each->wr_id)
            take_packet(iface, each);
    }
    return true;
}

/* Polls for the next completion that is not a mere send's. False if none comes at once. */
static ALWAYS_INLINE bool poll_one(struct verbs_path *path, struct ibv_wc *completion)
{
    struct verbs_iface *iface = path->iface;

    for (int polls = 1;; polls++) {
        int count = ibv_poll_cq(iface->cq, 1, completion);
        if (LIKELY(count > 0) &&
            (LIKELY(!is_send_id(completion->wr_id)) || !queue_complete_quietly(path, completion)))
            return true;
        if (count < 0 || polls >= TAKE_POLLS ||
            (!count && worker_cpu_is_shared(iface->rdma.worker)))
            return false;
    }
}

/* A completion cannot be put back, so one that is not for this receive is held for the next poll.
 */
uint64_t verbs_take(struct path *base, int64_t tag, void *buffer, size_t capacity)
{
    struct verbs_path *path = verbs_path_of(rdma_path_of(base));
    struct verbs_iface *iface = path->iface;
    struct ibv_wc *held = &iface->held;
    uint64_t head = 0;

    if (UNLIKELY(iface->has_held || !list_empty(&iface->rdma.blocked) || !poll_one(path, held)))
        return 0;
    if (LIKELY(held->status == IBV_WC_SUCCESS && held->wr_id && !is_send_id(held->wr_id)))
        head = rdma_path_take_packet(&path->rdma, reader_on(buffer_of(held)->bytes, held->byte_len),
                                     tag, buffer, capacity);
    if (UNLIKELY(!head)) {
        iface->has_held = true;
        iface->armed = false;
        return 0;
    }
    reuse(iface, buffer_of(held));
    rdma_path_taken(&path->rdma);
    return head;
}

void verbs_iface_drain(struct verbs_iface *iface)
{
    while (poll_cq(&iface->rdma))
        continue;
}

static bool arm_cq(struct rdma_iface *rdma)
{
    struct verbs_iface *iface = verbs_iface_of(rdma);

    if (iface->armed || iface->has_failed)
        return true;
    iface->armed = ibv_req_notify_cq(iface->cq, 0) == 0;
    /* A completion that came before the request brings no event. */
    if (poll_cq(rdma))
        iface->armed = false;
    return iface->armed;
}

static void on_channel_ready(struct watch *watch, uint32_t events)
{
    struct verbs_iface *iface = container_of(watch, struct verbs_iface, watch);
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(iface->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    else if (events & (EPOLLHUP | EPOLLERR) || errno == EIO) /* the device has been removed */
        poller_remove(&iface->rdma.worker->poller, watch);
    iface->armed = false;
    rdma_iface_wake(&iface->rdma);
}

/* ---- Opening and closing ---- */

/* No call reports the limit on inline data, so try until a QP is accepted. Intel's devices take 101
 * bytes and Broadcom's 96. HiSilicon's accept any size, and grant less. */
static size_t find_inline_max(struct verbs_iface *iface)
{
    static const uint32_t sizes[] = {220, 128, 101, 96, 80, 64, 48, 32};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct ibv_qp_init_attr attr = {.send_cq = iface->cq,
                                        .recv_cq = iface->cq,
                                        .cap = {1, 1, 1, 1, .max_inline_data = sizes[i]},
                                        .qp_type = IBV_QPT_RC};
        struct ibv_qp *qp = ibv_create_qp(iface->pd, &attr);
        if (qp) {
            ibv_destroy_qp(qp);
            return min_size(sizes[i], attr.cap.max_inline_data);
        }
    }
    return 0;
}

static struct ibv_srq *create_srq(struct verbs_iface *iface, uint32_t depth)
{
    struct ibv_srq_attr attr = {.max_wr = depth, .max_sge = 1};
    struct ibv_srq_init_attr_ex xrc = {.attr = attr,
                                       .comp_mask = IBV_SRQ_INIT_ATTR_TYPE |
                                                    IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ |
                                                    IBV_SRQ_INIT_ATTR_PD,
                                       .srq_type = IBV_SRQT_XRC,
                                       .pd = iface->pd,
                                       .cq = iface->cq};

    if (!iface->is_xrc)
        return ibv_create_srq(iface->pd, &(struct ibv_srq_init_attr){.attr = attr});
    xrc.xrcd = adapter_xrcd(iface->adapter);
    return xrc.xrcd ? ibv_create_srq_ex(iface->pd->context, &xrc) : NULL;
}

/* The queues are made for no more buffers than half of the limit on locked memory holds. */
static int limit_credits(const struct ibv_device_attr *limits, int ranks, size_t lockable)
{
    int receives = limits->max_cqe - OTHER_COMPLETIONS;
    size_t wanted = min_size(min_size((size_t)ranks + 3, CREDITS_MAX), lockable / 2 / CREDIT_BYTES);

    if (limits->max_srq && limits->max_srq_wr < receives)
        receives = limits->max_srq_wr;
    int possible = (receives - SPARE_RECEIVES) / QP_RECEIVES;
    if (wanted < FIRST_CREDITS || ranks < FIRST_CREDITS)
        wanted = FIRST_CREDITS;
    return possible < (int)wanted ? possible : (int)wanted;
}

static int create_queues(struct verbs_iface *iface)
{
    struct rdma_iface *rdma = &iface->rdma;
    struct ibv_context *context = iface->adapter->context;
    int depth = rdma->credits_max * QP_RECEIVES + SPARE_RECEIVES;

    if (rdma->credits_max < 1)
        return fail(EOPNOTSUPP, "the queues of %s on rank %d are too short", iface->port->info.name,
                    rdma->rank);
    if (!(iface->pd = ibv_alloc_pd(context)) ||
        !(iface->channel = ibv_create_comp_channel(context)) ||
        !(iface->cq = ibv_create_cq(context, depth + OTHER_COMPLETIONS, NULL, iface->channel, 0)) ||
        (!rdma->credit_granted && !(iface->srq = create_srq(iface, (uint32_t)depth))))
        return fail_locking(rdma->rank, rdma_iface_memory(rdma) + MIB, "create its RDMA queues");
    rdma->inject_max = find_inline_max(iface);
    /* On iWARP, a completion does not show that the report has arrived. */
    rdma->sends_reports = !rdma->is_iwarp && rdma->inject_max >= REPORT_SIZE;
    make_non_blocking(iface->channel->fd);
    return poller_add(&rdma->worker->poller, &iface->watch, iface->channel->fd, EPOLLIN,
                      on_channel_ready);
}

void verbs_iface_close(struct verbs_iface *iface)
{
    poller_remove(&iface->rdma.worker->poller, &iface->watch);
    list_remove(&iface->listener.link);
    closing_finish_all(iface);
    if (iface->srq)
        ibv_destroy_srq(iface->srq);
    if (iface->cq)
        ibv_destroy_cq(iface->cq);
    if (iface->channel)
        ibv_destroy_comp_channel(iface->channel);
    receives_free(iface);
    if (iface->rdma.any_memory)
        iface->rdma.any_memory->release(iface->rdma.any_memory);
    rdma_iface_close(&iface->rdma);
    if (iface->pd)
        ibv_dealloc_pd(iface->pd);
    handles_free(&iface->queues);
    free(iface);
}

static bool is_soft_roce(const struct verbs_port *port)
{
    return port->device->limits.vendor_id == SOFT_ROCE_VENDOR;
}

/* A software driver pays a system call for each packet, and little for a registration. */
static bool is_soft(const struct verbs_port *port)
{
    return is_soft_roce(port) || port_is_soft_iwarp(port);
}

static struct rdma_iface describe_iface(const struct conn_manager *manager,
                                        const struct verbs_port *port, size_t lockable)
{
    static const struct rdma_iface_ops provider = {
        receives_add, memory_register_for, queue_inject, queue_post, poll_cq, arm_cq};
    int credits = limit_credits(&port->device->limits, manager->peers_expected, lockable);
    size_t ample = min_size(lockable / 4 / CREDIT_BYTES, AMPLE_CREDITS_MAX);

    return (struct rdma_iface){
        .provider = &provider,
        .worker = manager->worker,
        .log = manager->log,
        .rank = manager->rank,
        .packet_size = VERBS_PACKET,
        .rma_max = port->attr.max_msg_sz ? port->attr.max_msg_sz : MAX_TRANSFER,
        /* Soft-RoCE answers a read at once with all its packets, and loses some of a long one. */
        .read_max = is_soft_roce(port) ? 16 * KIB : 0,
        .op_count = OP_COUNT,
        .first_credits = credits < FIRST_CREDITS ? credits : FIRST_CREDITS,
        .credits_max = credits,
        .ample_credits = credits < (int)ample ? credits : (int)ample,
        .credit_granted = port->device->limits.max_srq ? NULL : receives_fill,
        .registration_is_slow = !is_soft(port),
        .pipelines = !is_soft(port),
        .is_iwarp = port->info.kind == LINK_IWARP,
        .is_soft_iwarp = port_is_soft_iwarp(port)};
}

int verbs_iface_open(struct verbs_devices *devices, const struct verbs_port *port,
                     struct verbs_iface **out)
{
    struct conn_manager *manager = devices->manager;
    struct verbs_iface *iface = malloc(sizeof *iface);
    int rc;

    if (!iface)
        return fail_memory("an RDMA port");
    size_t lockable = locked_memory_limit();
    bool has_room = (size_t)manager->peers_expected * SEND_QUEUE_BYTES <= lockable / 4;
    *iface = (struct verbs_iface){.rdma = describe_iface(manager, port, lockable),
                                  .port = port,
                                  .adapter = adapter_of(devices, port),
                                  .watch.fd = -1,
                                  .listener.on_event = on_device_event,
                                  .is_xrc = manager->settings->cm == CM_XRC,
                                  .is_soft = is_soft(port),
                                  .send_depth = has_room ? SEND_DEPTH : SHORT_SEND_DEPTH};
    list_init(&iface->closing);
    list_append(&iface->adapter->listeners, &iface->listener.link);
    if ((rc = create_queues(iface)) < 0 || (rc = rdma_iface_open(&iface->rdma)) < 0) {
        verbs_iface_close(iface);
        return rc;
    }
    if (manager->settings->on_demand_paging)
        iface->rdma.any_memory = memory_register_all(iface);
    iface->opened = true;
    *out = iface;
    return 0;
}
