/* What a job holds of this host's RDMA devices. */
#include "verbs/cm/rdma.h"

#include "util/fd.h"
#include "util/place.h"
#include "verbs/cm/manager.h"

#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RANKS_SAMPLED = 16 };

int make_non_blocking(int fd)
{
    return fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static void close_adapter(struct adapter *adapter)
{
    poller_remove(&adapter->rdma->broker->engine->poller, &adapter->events);
    if (adapter->xrcd)
        ibv_close_xrcd(adapter->xrcd);
    if (adapter->xrc_file)
        unlink(adapter->xrc_file);
    free(adapter->xrc_file);
    ibv_close_device(adapter->context);
    adapter->context = NULL;
}

static void close_rdma(struct tenant *tenant)
{
    struct rdma *rdma = container_of(tenant, struct rdma, tenant);

    if (rdma->channel) {
        poller_remove(&rdma->broker->engine->poller, &rdma->channel_watch);
        rdma_destroy_event_channel(rdma->channel);
    }
    for (int i = 0; rdma->adapters && i < rdma->ports.device_count; i++)
        if (rdma->adapters[i].context)
            close_adapter(&rdma->adapters[i]);
    free(rdma->adapters);
    ports_free(&rdma->ports);
    free(rdma);
}

int rdma_of_job(struct broker *broker, int gid_index, struct rdma **out)
{
    static const char key;
    struct tenant *tenant = broker_tenant(broker, &key);
    struct rdma *rdma =
        tenant ? container_of(tenant, struct rdma, tenant) : calloc(1, sizeof *rdma);

    if (!(*out = rdma))
        return fail_memory("the RDMA devices");
    if (tenant)
        return 0;
    rdma->tenant = (struct tenant){.key = &key, .close = close_rdma};
    rdma->broker = broker;
    int rc = ports_load(&rdma->ports, gid_index);
    if (rc == 0 &&
        !(rdma->adapters = calloc((size_t)rdma->ports.device_count, sizeof *rdma->adapters)))
        rc = fail_memory("the RDMA devices");
    if (rc < 0)
        close_rdma(&rdma->tenant);
    else
        list_append(&broker->tenants, &rdma->tenant.link);
    return rc;
}

/* ---- Adapters ---- */

static void on_device_event(struct watch *watch, uint32_t events)
{
    struct adapter *adapter = container_of(watch, struct adapter, events);
    struct broker *broker = adapter->rdma->broker;
    const char *name = ibv_get_device_name(adapter->context->device);
    struct ibv_async_event event;

    while (ibv_get_async_event(adapter->context, &event) == 0) {
        enum ibv_event_type type = event.event_type;
        bool of_qp = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                     type == IBV_EVENT_QP_ACCESS_ERR;
        error_set("%s on rank %d reports: %s", name, broker->rank, ibv_event_type_str(type));
        if (of_qp || type == IBV_EVENT_DEVICE_FATAL)
            manager_suspect(adapter, of_qp ? event.element.qp : NULL);
        else if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_CQ_ERR ||
                 type == IBV_EVENT_SRQ_ERR)
            log_say(broker->log, LOG_WARNING, "%s", error_text());
        ibv_ack_async_event(&event);
    }
    if (events & (EPOLLHUP | EPOLLERR) || errno == EIO) /* the device has been removed */
        poller_remove(&broker->engine->poller, watch);
}

int rdma_adapter(struct rdma *rdma, const struct port *port, struct adapter **out)
{
    struct adapter *adapter = *out = &rdma->adapters[port->device - rdma->ports.devices];

    if (adapter->context)
        return 0;
    *adapter = (struct adapter){.rdma = rdma, .context = ibv_open_device(port->device->verbs)};
    if (!adapter->context)
        return fail_errno("cannot open %s", port->facts.name);
    make_non_blocking(adapter->context->async_fd);
    int rc = poller_add(&rdma->broker->engine->poller, &adapter->events, adapter->context->async_fd,
                        EPOLLIN, on_device_event);
    if (rc < 0)
        close_adapter(adapter);
    return rc;
}

/* Ranks share a domain by opening one inode. The name is the job's secret, and the first rank to
 * leave removes it; one that comes later then has a domain apart, which costs only QPs. */
static int open_xrc_file(struct adapter *adapter, struct stat *file)
{
    const struct broker *broker = adapter->rdma->broker;
    const char *directories[] = {broker->settings->run_dir, "/dev/shm", "/tmp"};
    const char *device = ibv_get_device_name(adapter->context->device);
    uint8_t hash[SECRET_SIZE];
    char name[33];

    memcpy(hash, broker->job_secret, sizeof hash);
    secret_mix(hash, "xrc", device, strlen(device));
    secret_hex(name, hash, 16);
    for (size_t i = !*directories[0]; i < COUNT_OF(directories); i++) {
        char *path;
        if (asprintf(&path, "%s/wireup-xrc-%s", directories[i], name) < 0)
            break;
        int fd =
            FD_OPEN(open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
        if (fd >= 0 && fstat(fd, file) == 0 && file->st_uid == geteuid()) {
            adapter->xrc_file = path;
            return fd;
        }
        fd_close(&fd);
        free(path);
    }
    return -1;
}

struct ibv_xrcd *adapter_xrcd(struct adapter *adapter)
{
    struct rdma *rdma = adapter->rdma;
    const struct device *device = &rdma->ports.devices[adapter - rdma->adapters];
    struct stat file;

    if (adapter->xrcd || adapter->xrc_file || !(device->limits.device_cap_flags & IBV_DEVICE_XRC))
        return adapter->xrcd;
    struct ibv_xrcd_init_attr attr = {.comp_mask =
                                          IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                      .fd = open_xrc_file(adapter, &file),
                                      .oflags = O_CREAT};
    if (attr.fd >= 0)
        adapter->xrc_domain = (uint64_t)file.st_dev << 40 ^ file.st_ino;
    else /* a domain of this rank's own */
        secret_random(&adapter->xrc_domain, sizeof adapter->xrc_domain);
    adapter->xrcd = ibv_open_xrcd(adapter->context, &attr);
    fd_close(&attr.fd);
    return adapter->xrcd;
}

/* ---- A port for a client that has no one peer ---- */

static enum reach_kind reach_of(const struct port_facts *own, const struct whereabouts *other)
{
    struct port_facts guess = {.kind = own->kind, .source_count = other->address_count};

    if (own->kind == LINK_INFINIBAND)
        return REACHED_IN_SUBNET;
    for (int i = 0; i < other->address_count; i++)
        guess.sources[i] =
            (struct port_source){.ip = other->addresses[i], .type = own->sources[0].type};
    return facts_best_pair(own, &guess, other->is_here, true).reach;
}

int rdma_choose_port(struct rdma *rdma, const struct settings *settings, struct port **chosen)
{
    _Static_assert((int)BROKER_ADDRESSES_MAX <= SOURCES_MAX, "each address makes a source");
    struct broker *broker = rdma->broker;
    struct port *usable[USABLE_PORTS_MAX];
    int count = ports_usable(&rdma->ports, settings, usable, USABLE_PORTS_MAX);
    uint64_t best = 0;

    if (count < 0)
        return count;
    *chosen = usable[0];
    for (int i = 0; count > 1 && i < count; i++) {
        struct port_facts facts = port_offer(usable[i], settings);
        uint64_t reached = 0;
        for (int rank = 0; rank < broker->size; rank += 1 + broker->size / RANKS_SAMPLED) {
            struct whereabouts other;
            broker->host->locate(broker, rank, &other);
            reached += reach_of(&facts, &other) >= REACHED_BY_ROUTER;
        }
        uint64_t merit = reached << 32 | facts.gigabits << 1 | facts.is_near;
        if (merit > best)
            *chosen = usable[i];
        best = merit > best ? merit : best;
    }
    return 0;
}
