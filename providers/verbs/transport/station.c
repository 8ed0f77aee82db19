/* A port's PD, CQ and SRQ: registration, receive buffers, polling and sleeping. */
#include "verbs/transport/station.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    FIRST_SEATS = 16,
    SEATS_MAX = 512,
    WORKS = 128,
    COMPLETIONS_BESIDES = 4096, /* of sends, and of those that failing QPs flush */
    POLL_BATCH = 16,
};

struct receive_slab {
    struct receive_slab *next;
    struct pin *pin;
    size_t size;
    struct receive_buffer buffers[];
};

/* ---- Memory ---- */

static void release_pin(struct pin *base)
{
    struct verbs_pin *pin = container_of(base, struct verbs_pin, pin);

    pin->station->pinned -= pin->mr->length;
    ibv_dereg_mr(pin->mr);
    free(pin);
}

static struct pin *pin_with(struct station *station, void *memory, size_t size, unsigned access)
{
    struct verbs_pin *pin = malloc(sizeof *pin);
    struct ibv_mr *mr = pin ? ibv_reg_mr(station->pd, memory, size, access) : NULL;

    if (!mr) {
        fail_locking(station->hub.rank,
                     station->opened ? station->pinned + size : hub_memory(&station->hub),
                     "register memory for RDMA");
        free(pin);
        return NULL;
    }
    station->pinned += size;
    *pin = (struct verbs_pin){.pin = {.memory = memory,
                                      .address = (uintptr_t)memory,
                                      .key = mr->rkey,
                                      .release = release_pin},
                              .mr = mr,
                              .station = station};
    return &pin->pin;
}

static struct pin *pin_memory(struct hub *hub, void *memory, size_t size, unsigned rights)
{
    struct station *station = station_of(hub);
    /* On iWARP, the answer to a read arrives as a remote write. */
    unsigned local_write =
        IBV_ACCESS_LOCAL_WRITE | (station->is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);

    return pin_with(station, memory, size,
                    (rights & PIN_LOCAL_WRITE ? local_write : 0) |
                        (rights & PIN_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                        (rights & PIN_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0));
}

/* ---- Receives ---- */

static void repost(struct station *station)
{
    struct ibv_recv_wr requests[REPOST_BATCH], *bad;
    struct ibv_sge pieces[REPOST_BATCH];
    int count = station->spent_count;

    for (int i = 0; i < count; i++) {
        struct receive_buffer *buffer = station->spent[i];
        pieces[i] = (struct ibv_sge){(uintptr_t)buffer->bytes, VERBS_PACKET, buffer->lkey};
        requests[i] = (struct ibv_recv_wr){.wr_id = (uintptr_t)buffer,
                                           .next = i + 1 < count ? &requests[i + 1] : NULL,
                                           .sg_list = &pieces[i],
                                           .num_sge = 1};
    }
    station->spent_count = 0;
    /* The SRQ has room for every buffer, so this fails only with the device, and then all does. */
    if (count)
        ibv_post_srq_recv(station->srq, requests, &bad);
}

static inline void give_back(struct station *station, struct receive_buffer *buffer)
{
    station->spent[station->spent_count++] = buffer;
    if (station->spent_count == REPOST_BATCH)
        repost(station);
}

static int add_receives(struct hub *hub, int count)
{
    struct station *station = station_of(hub);
    size_t size = (size_t)count * VERBS_PACKET;
    struct receive_slab *slab = malloc(sizeof *slab + (size_t)count * sizeof *slab->buffers);
    uint8_t *memory =
        slab ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
             : MAP_FAILED;

    if (memory == MAP_FAILED) {
        free(slab);
        return fail_memory("receive buffers");
    }
    *slab = (struct receive_slab){station->slabs,
                                  pin_with(station, memory, size, IBV_ACCESS_LOCAL_WRITE), size};
    if (!slab->pin) {
        munmap(memory, size);
        free(slab);
        return -ENOMEM;
    }
    station->slabs = slab;
    for (int i = 0; i < count; i++) {
        slab->buffers[i] =
            (struct receive_buffer){memory + (size_t)i * VERBS_PACKET,
                                    container_of(slab->pin, struct verbs_pin, pin)->mr->lkey};
        give_back(station, &slab->buffers[i]);
    }
    repost(station);
    return 0;
}

/* ---- Completions ---- */

static bool poll_queue(struct hub *hub)
{
    struct station *station = station_of(hub);
    struct ibv_wc completions[POLL_BATCH];
    int count = ibv_poll_cq(station->cq, POLL_BATCH, completions);

    for (const struct ibv_wc *each = completions; each < completions + count; each++) {
        struct receive_buffer *buffer =
            (void *)(uintptr_t)each->wr_id; // NOLINT(performance-no-int-to-ptr)
        if (is_send_id(each->wr_id)) {
            queue_complete(station, each);
        } else if (buffer) {
            if (LIKELY(each->status == IBV_WC_SUCCESS))
                hub_receive(hub, buffer->bytes, each->byte_len);
            give_back(station, buffer);
        }
    }
    return count > 0;
}

static bool arm_queue(struct hub *hub)
{
    struct station *station = station_of(hub);

    if (station->armed)
        return true;
    station->armed = ibv_req_notify_cq(station->cq, 0) == 0;
    /* What came before that brings no event. */
    if (poll_queue(hub))
        station->armed = false;
    return station->armed;
}

static void on_channel_ready(struct watch *watch, uint32_t events)
{
    struct station *station = container_of(watch, struct station, watch);
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(station->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    else if (events & (EPOLLHUP | EPOLLERR) || errno == EIO) /* the device has been removed */
        poller_remove(&station->hub.engine->poller, watch);
    station->armed = false;
    hub_wake(&station->hub);
}

/* ---- Life ---- */

/* No call gives this limit. */
static size_t find_inline_max(struct station *station)
{
    static const uint32_t sizes[] = {220, 128, 80, 64, 48};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct ibv_qp_init_attr attr = {.send_cq = station->cq,
                                        .recv_cq = station->cq,
                                        .cap = {1, 1, 1, 1, .max_inline_data = sizes[i]},
                                        .qp_type = IBV_QPT_RC};
        struct ibv_qp *qp = ibv_create_qp(station->pd, &attr);
        if (qp) {
            ibv_destroy_qp(qp);
            return sizes[i];
        }
    }
    return 0;
}

static struct ibv_srq *create_srq(struct station *station, uint32_t depth)
{
    struct ibv_srq_attr attr = {.max_wr = depth, .max_sge = 1};
    struct ibv_srq_init_attr_ex xrc = {.attr = attr,
                                       .comp_mask = IBV_SRQ_INIT_ATTR_TYPE |
                                                    IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ |
                                                    IBV_SRQ_INIT_ATTR_PD,
                                       .srq_type = IBV_SRQT_XRC,
                                       .pd = station->pd,
                                       .cq = station->cq};

    if (!station->is_xrc)
        return ibv_create_srq(station->pd, &(struct ibv_srq_init_attr){.attr = attr});
    xrc.xrcd = adapter_xrcd(station->cm->adapter);
    return xrc.xrcd ? ibv_create_srq_ex(station->pd->context, &xrc) : NULL;
}

static int limit_seats(const struct ibv_device_attr *limits, int ranks)
{
    int receives = limits->max_cqe - COMPLETIONS_BESIDES;
    int seats = ((limits->max_srq_wr < receives ? limits->max_srq_wr : receives) - SPARE_RECEIVES) /
                SEAT_PACKETS;
    int wanted = ranks < FIRST_SEATS ? FIRST_SEATS : ranks < SEATS_MAX ? ranks + 3 : SEATS_MAX;

    return limits->max_srq ? seats < wanted ? seats : wanted : 0;
}

static int create_queues(struct station *station)
{
    struct hub *hub = &station->hub;
    struct ibv_context *context = station->cm->adapter->context;
    int depth = hub->seats_max * SEAT_PACKETS + SPARE_RECEIVES;

    if (hub->seats_max < 1)
        return fail(ENODEV, "%s of rank %d has no shared receive queues",
                    station->cm->port->facts.name, hub->rank);
    if (!(station->pd = ibv_alloc_pd(context)) ||
        !(station->channel = ibv_create_comp_channel(context)) ||
        !(station->cq =
              ibv_create_cq(context, depth + COMPLETIONS_BESIDES, NULL, station->channel, 0)) ||
        !(station->srq = create_srq(station, (uint32_t)depth)))
        return fail_locking(hub->rank, hub_memory(hub) + MIB, "create its RDMA queues");
    hub->inject_max = find_inline_max(station);
    make_non_blocking(station->channel->fd);
    return poller_add(&hub->engine->poller, &station->watch, station->channel->fd, EPOLLIN,
                      on_channel_ready);
}

static void close_station(struct tenant *tenant)
{
    struct station *station = container_of(tenant, struct station, tenant);

    if (station->cm)
        client_close(&station->cm->client);
    poller_remove(&station->hub.engine->poller, &station->watch);
    if (station->srq)
        ibv_destroy_srq(station->srq);
    if (station->cq)
        ibv_destroy_cq(station->cq);
    if (station->channel)
        ibv_destroy_comp_channel(station->channel);
    for (struct receive_slab *slab; (slab = station->slabs); free(slab)) {
        void *memory = slab->pin->memory;
        station->slabs = slab->next;
        release_pin(slab->pin);
        munmap(memory, slab->size);
    }
    hub_close(&station->hub);
    if (station->pd)
        ibv_dealloc_pd(station->pd);
    handles_free(&station->queues);
    free(station);
}

/* Soft-RoCE answers a read at once with all its packets, and loses some of a long one. */
static size_t limit_reads(const struct ibv_device_attr *limits)
{
    enum { SOFT_ROCE_VENDOR = 0xffffff };

    return limits->vendor_id == SOFT_ROCE_VENDOR ? 16 * KIB : 0;
}

static struct hub describe_hub(const struct broker *broker, const struct port *port)
{
    static const struct carrier carrier = {add_receives, pin_memory, queue_inject,
                                           queue_post,   poll_queue, arm_queue};
    int seats = limit_seats(&port->device->limits, broker->size);

    return (struct hub){.carrier = &carrier,
                        .engine = broker->engine,
                        .log = broker->log,
                        .rank = broker->rank,
                        .size = broker->size,
                        .packet_size = VERBS_PACKET,
                        .access_max = port->attr.max_msg_sz ? port->attr.max_msg_sz : MAX_TRANSFER,
                        .read_max = limit_reads(&port->device->limits),
                        .work_count = WORKS,
                        .first_seats = seats < FIRST_SEATS ? seats : FIRST_SEATS,
                        .seats_max = seats,
                        .has_rma = true,
                        .acts_alone = true};
}

int station_get(struct rdma *rdma, struct port *port, wu_cm_client client, struct station **out)
{
    struct broker *broker = rdma->broker;
    struct tenant *tenant = broker_tenant(broker, port);
    struct station *station =
        tenant ? container_of(tenant, struct station, tenant) : malloc(sizeof *station);
    int rc;

    if (!(*out = station))
        return fail_memory("an RDMA port");
    if (tenant)
        return 0;
    *station = (struct station){.hub = describe_hub(broker, port),
                                .tenant = {.key = port, .close = close_station},
                                .watch.fd = -1,
                                .is_xrc = broker->settings->cm == CM_XRC,
                                .is_iwarp = port->facts.kind == LINK_IWARP,
                                .is_soft_iwarp = port_is_soft_iwarp(port)};
    if ((rc = manager_open(rdma, NULL, broker->settings, port, &station->cm)) < 0 ||
        (rc = create_queues(station)) < 0 || (rc = hub_open(&station->hub)) < 0) {
        close_station(&station->tenant);
        return rc;
    }
    station->opened = true;
    list_append(&broker->tenants, &station->tenant.link);
    client.arg = station;
    manager_start(station->cm, &client);
    return 0;
}
