/* Opens and closes an interface, and registers memory in its domain. */
#include "ofi/transport/iface.h"

#include "util/text.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    RDM_RECEIVES = 64, /* whatever the number of ranks: the provider holds back the rest */
    OP_COUNT = 1024,   /* 16 ranks that have stopped may each hold a full window */
    REGISTERED_OP_COUNT = 128,
    /* On shm a read takes a few nanoseconds, so a rank that waits would spend most of its time
     * between reads, and notice a message late. */
    LOCAL_REREADS = 15,
    QUEUE_MAX = 32767, /* every device allows this many entries */
};

_Static_assert((int)FABRIC_PACKET <= CONTROL_PAYLOAD_MAX, "a packet can be repeated on the link");

struct fi_info *ofi_transport_hints(enum fi_ep_type type)
{
    struct fi_info *hints = fi_allocinfo();

    if (!hints)
        return NULL;
    hints->caps = FI_MSG | FI_RMA;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = type;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = type == FI_EP_RDM ? FI_RM_ENABLED : FI_RM_UNSPEC;
    /* MSG endpoints share their send buffers, so those cannot be bound to one. */
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  (type == FI_EP_RDM ? FI_MR_ENDPOINT : 0);
    return hints;
}

/* ---- Registration ---- */

static void deregister(struct mem_reg *base)
{
    struct ofi_mr *entry = ofi_mr_of(base);

    if (entry->path && --entry->path->transfer_regs)
        sleep_expect_transfer(entry->iface);
    CLOSE_FID(entry->region);
    list_remove(&entry->link);
    free(entry);
}

/* Keys that count up would let a stranger on the fabric guess them. */
static uint64_t new_key(struct ofi_iface *iface)
{
    size_t size = iface->client->selection.info->domain_attr->mr_key_size;

    iface->next_key += UINT64_C(0x9e3779b97f4a7c15);
    return size && size < 8 ? iface->next_key & ((UINT64_C(1) << 8 * size) - 1) : iface->next_key;
}

static int open_mr(struct ofi_mr *entry, size_t size, unsigned rights)
{
    struct ofi_iface *iface = entry->iface;
    uint64_t access = FI_SEND | FI_WRITE | (rights & MEM_LOCAL_WRITE ? FI_RECV | FI_READ : 0) |
                      (rights & MEM_REMOTE_READ ? FI_REMOTE_READ : 0) |
                      (rights & MEM_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);
    struct fid_mr *region;
    int rc = fi_mr_reg(iface->domain, entry->reg.memory, size, access, 0, new_key(iface), 0,
                       &region, NULL);

    if (rc < 0)
        return rc;
    entry->region = region;
    if (!(iface->memory_mode & FI_MR_ENDPOINT))
        return 0;
    rc = iface->endpoint ? fi_mr_bind(region, &iface->endpoint->fid, 0) : -FI_EOPBADSTATE;
    return rc < 0 ? rc : fi_mr_enable(region);
}

static struct mem_reg *register_memory(struct rdma_iface *rdma, void *memory, size_t size,
                                       unsigned rights)
{
    struct ofi_iface *iface = ofi_iface_of(rdma);
    struct ofi_mr *entry = calloc(1, sizeof *entry);
    int rc = -FI_ENOMEM;

    if (entry) {
        entry->reg = (struct mem_reg){.memory = memory, .release = deregister};
        entry->iface = iface;
        list_append(&iface->mrs, &entry->link);
        if ((rc = open_mr(entry, size, rights)) == 0) {
            entry->descriptor = fi_mr_desc(entry->region);
            entry->reg.key = fi_mr_key(entry->region);
            entry->reg.address = iface->memory_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
            return &entry->reg;
        }
        deregister(&entry->reg);
    }
    errno = ofi_error(rc, "%s on rank %d cannot register %zu bytes", ofi_provider(iface->client),
                      rdma->rank, size);
    if (rc == -FI_ENOMEM)
        error_set("%s. Raise the limit on locked memory (ulimit -l)", error_text());
    errno = -rc;
    return NULL;
}

/* ---- Opening and closing ---- */

/* Every rank has a credit from the start. An RDM provider holds back what finds no buffer, and each
 * MSG endpoint has a pool of its own. */
static int add_receives(struct rdma_iface *rdma, int count)
{
    struct ofi_iface *iface = ofi_iface_of(rdma);
    struct rx_pool *pool;

    (void)count;
    return iface->endpoint ? rx_pool_open(iface, iface->endpoint, RDM_RECEIVES, &pool) : 0;
}

/* Under ofi_rxm the protocol does not say, so ask the kernel. A domain has its device's name. */
static bool device_says(const struct fi_info *info, const char *attribute, const char *words)
{
    char path[PATH_MAX], text[128] = "";

    snprintf(path, sizeof path, "/sys/class/infiniband/%s/%s", info->domain_attr->name, attribute);
    return text_read_file(path, text, sizeof text) > 0 && strstr(text, words);
}

static void describe_iface(struct ofi_iface *iface, const struct fi_info *info)
{
    static const struct rdma_iface_ops provider = {add_receives, register_memory, queue_inject,
                                                   queue_post,   queue_poll,      sleep_arm};
    const struct ofi_quirks *quirks = iface->quirks;
    struct conn_manager *manager = iface->client->client.manager;
    size_t inject_max = min_size(info->tx_attr->inject_size, PACKET_INJECT_MAX);

    iface->rdma = (struct rdma_iface){
        .provider = &provider,
        .worker = manager->worker,
        .log = manager->log,
        .rank = manager->rank,
        .packet_size = quirks->packet_size ? quirks->packet_size : FABRIC_PACKET,
        .inject_max = quirks->sends_unattended ? inject_max : 0,
        .rma_max = info->ep_attr->max_msg_size,
        .op_count = iface->memory_mode & FI_MR_LOCAL ? REGISTERED_OP_COUNT : OP_COUNT,
        .first_credits = manager->peers_expected,
        .credits_max = manager->peers_expected,
        .is_iwarp =
            info->ep_attr->protocol == FI_PROTO_IWARP || device_says(info, "node_type", "RNIC"),
        .is_soft_iwarp = device_says(info, "node_desc", "Software iWARP"),
        .registration_is_slow = quirks->pins_memory,
        .acks_by_link = quirks->only_queues,
        .needs_resend = !quirks->auto_progress};
}

/* With FI_WAIT_FD the tcp provider of 1.17 keeps its sockets in an epoll set, which makes each
 * message a tenth slower than polling a few. Later releases do so whatever is asked. */
static enum ofi_wait_mode best_wait_mode(const struct ofi_iface *iface, bool is_rdm)
{
    if (!iface->quirks->has_wait_fd && iface->quirks->name)
        return WAIT_BY_POLLING;
    return iface->quirks->prefers_pollfd && !is_rdm &&
                   iface->rdma.credits_max <= POLLFD_RANKS_MAX && fi_version() < FI_VERSION(1, 18)
               ? WAIT_ON_POLLFDS
               : WAIT_ON_FD;
}

/* verbs cannot tell when a queue overflows, so it has room for all that can be posted. */
static int open_cq(struct ofi_iface *iface, bool is_rdm)
{
    int fixed = iface->rdma.op_count + (is_rdm ? RDM_RECEIVES : 0);
    int most = (QUEUE_MAX - fixed) / RECEIVES_EACH, ranks = iface->rdma.credits_max;
    int endpoints = is_rdm ? 0 : ranks < most ? ranks : most;
    struct fi_cq_attr attributes = {.size = (size_t)(fixed + endpoints * RECEIVES_EACH),
                                    .format = FI_CQ_FORMAT_MSG};
    static const enum fi_wait_obj objects[] = {[WAIT_BY_POLLING] = FI_WAIT_NONE,
                                               [WAIT_ON_FD] = FI_WAIT_FD,
                                               [WAIT_ON_POLLFDS] = FI_WAIT_POLLFD};
    struct fid_cq *queue;
    int rc = -FI_ENOSYS;

    iface->paths_max = !is_rdm && iface->quirks->auto_progress ? endpoints : ranks;
    for (int wait_mode = best_wait_mode(iface, is_rdm); rc < 0 && wait_mode >= 0; wait_mode--) {
        iface->wait_mode = (enum ofi_wait_mode)wait_mode;
        attributes.wait_obj = objects[wait_mode];
        rc = fi_cq_open(iface->domain, &attributes, &queue, NULL);
    }
    if (rc < 0)
        return fail_fabric(rc, "%s on rank %d cannot open a completion queue of %zu entries",
                           ofi_provider(iface->client), iface->rdma.rank, attributes.size);
    iface->cq = queue;
    if (iface->wait_mode == WAIT_ON_FD && fi_control(&queue->fid, FI_GETWAIT, &iface->wait_fd))
        iface->wait_mode = WAIT_BY_POLLING;
    return 0;
}

/* What fi_cxi(7) advises where registrations come and go. Only builds with cxi have the header that
 * names these commands. A release without them refuses, which is harmless. */
static void forbid_stale_keys(struct fid_domain *domain)
{
    enum { CXI_FIRST = -(0xccc << 16), CXI_SET_MR_MATCH_EVENTS = 3, CXI_SET_OPTIMIZED_MRS = 5 };

    fi_control(&domain->fid, CXI_FIRST + CXI_SET_MR_MATCH_EVENTS, &(bool){true});
    fi_control(&domain->fid, CXI_FIRST + CXI_SET_OPTIMIZED_MRS, &(bool){false});
}

int ofi_iface_open(struct wu_fabric *client, const wu_route *route, struct ofi_iface **out)
{
    struct ofi_iface *iface = malloc(sizeof *iface);
    bool is_rdm = route->info->ep_attr->type == FI_EP_RDM;

    if (!iface)
        return fail_memory("a libfabric domain");
    *iface = (struct ofi_iface){.client = client,
                                .quirks = client->quirks,
                                .fabric = route->fabric,
                                .domain = route->domain,
                                .endpoint = is_rdm ? route->endpoint : NULL,
                                .memory_mode = route->info->domain_attr->mr_mode,
                                .send_flags = FI_COMPLETION | (client->quirks->sends_unattended
                                                                   ? FI_INJECT_COMPLETE
                                                                   : FI_TRANSMIT_COMPLETE),
                                .rereads = client->quirks->is_local ? LOCAL_REREADS : 0,
                                .watch.fd = -1};
    secret_random(&iface->next_key, sizeof iface->next_key);
    list_init(&iface->mrs);
    list_init(&iface->pools);
    list_init(&iface->unposted);
    list_init(&iface->retired_ops);
    describe_iface(iface, route->info);
    if (iface->quirks->is_over_sockets)
        iface->flagged_inject_max = route->info->tx_attr->inject_size;
    if (iface->quirks->reuses_keys)
        forbid_stale_keys(iface->domain);
    int rc = open_cq(iface, is_rdm);
    if (rc < 0)
        free(iface);
    else
        *out = iface;
    return rc;
}

void ofi_iface_unbind(struct ofi_iface *iface)
{
    list_each(node, &iface->pools)
        rx_pool_retire(iface, container_of(node, struct rx_pool, link));
    list_each(node, &iface->mrs)
        if (iface->memory_mode & FI_MR_ENDPOINT) /* the endpoint cannot close before them */
            CLOSE_FID(container_of(node, struct ofi_mr, link)->region);
    iface->endpoint = NULL;
}

void ofi_iface_close(struct ofi_iface *iface)
{
    sleep_unwatch(iface);
    timer_stop(&iface->poll_timer);
    rx_pools_free_retired(iface);
    rdma_iface_close(&iface->rdma);
    CLOSE_FID(iface->cq);
    free(iface);
}
