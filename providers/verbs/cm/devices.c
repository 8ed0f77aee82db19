/* Opens this host's RDMA devices for a job, and handles their asynchronous events. */
#include "verbs/cm/devices.h"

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

static void close_adapter(struct verbs_adapter *adapter)
{
    poller_remove(&adapter->devices->manager->worker->poller, &adapter->events);
    if (adapter->xrcd)
        ibv_close_xrcd(adapter->xrcd);
    if (adapter->xrc_file)
        unlink(adapter->xrc_file);
    free(adapter->xrc_file);
    ibv_close_device(adapter->context);
    adapter->context = NULL;
}

static void close_devices(struct cm_resource *resource)
{
    struct verbs_devices *devices = container_of(resource, struct verbs_devices, resource);

    if (devices->channel) {
        poller_remove(&devices->manager->worker->poller, &devices->channel_watch);
        rdma_destroy_event_channel(devices->channel);
    }
    for (int i = 0; devices->adapters && i < devices->ports.device_count; i++)
        if (devices->adapters[i].context)
            close_adapter(&devices->adapters[i]);
    free(devices->adapters);
    ports_free(&devices->ports);
    free(devices);
}

int verbs_devices_get(struct conn_manager *manager, int gid_index, struct verbs_devices **out)
{
    static const char key;
    struct cm_resource *resource = cm_find_resource(manager, &key);
    struct verbs_devices *devices = resource
                                        ? container_of(resource, struct verbs_devices, resource)
                                        : calloc(1, sizeof *devices);

    if (!(*out = devices))
        return fail_memory("the RDMA devices");
    if (resource)
        return 0;
    devices->resource = (struct cm_resource){.key = &key, .close = close_devices};
    devices->manager = manager;
    int rc = ports_load(&devices->ports, gid_index);
    if (rc == 0 && !(devices->adapters =
                         calloc((size_t)devices->ports.device_count, sizeof *devices->adapters)))
        rc = fail_memory("the RDMA devices");
    if (rc < 0)
        close_devices(&devices->resource);
    else
        list_append(&manager->resources, &devices->resource.link);
    return rc;
}

/* ---- Adapters ---- */

static void on_device_event(struct watch *watch, uint32_t events)
{
    struct verbs_adapter *adapter = container_of(watch, struct verbs_adapter, events);
    struct conn_manager *manager = adapter->devices->manager;
    const char *name = ibv_get_device_name(adapter->context->device);
    struct ibv_async_event event;

    while (ibv_get_async_event(adapter->context, &event) == 0) {
        enum ibv_event_type type = event.event_type;
        bool of_qp = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                     type == IBV_EVENT_QP_ACCESS_ERR;
        error_set("%s on rank %d reports: %s", name, manager->rank, ibv_event_type_str(type));
        if (of_qp || type == IBV_EVENT_DEVICE_FATAL)
            verbs_cm_report_error(adapter, of_qp ? event.element.qp : NULL);
        else if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_CQ_ERR ||
                 type == IBV_EVENT_SRQ_ERR)
            log_say(manager->log, LOG_WARNING, "%s", error_text());
        ibv_ack_async_event(&event);
    }
    if (events & (EPOLLHUP | EPOLLERR) || errno == EIO) /* the device has been removed */
        poller_remove(&manager->worker->poller, watch);
}

int verbs_adapter_open(struct verbs_devices *devices, const struct verbs_port *port)
{
    struct verbs_adapter *adapter = adapter_of(devices, port);

    if (adapter->context)
        return 0;
    *adapter =
        (struct verbs_adapter){.devices = devices, .context = ibv_open_device(port->device->verbs)};
    if (!adapter->context)
        return fail_errno("cannot open %s", port->info.name);
    make_non_blocking(adapter->context->async_fd);
    int rc = poller_add(&devices->manager->worker->poller, &adapter->events,
                        adapter->context->async_fd, EPOLLIN, on_device_event);
    if (rc < 0)
        close_adapter(adapter);
    return rc;
}

/* Ranks share an XRC domain by opening the same file. Its name comes from the job's secret, and the
 * first rank to leave removes it. A rank that comes later then gets a separate domain, which only
 * costs more QPs. */
static int open_xrc_file(struct verbs_adapter *adapter, struct stat *file)
{
    const struct conn_manager *manager = adapter->devices->manager;
    const char *directories[] = {manager->settings->run_dir, "/dev/shm", "/tmp"};
    const char *device = ibv_get_device_name(adapter->context->device);
    uint8_t hash[SECRET_SIZE];
    char name[33];

    memcpy(hash, manager->job_secret, sizeof hash);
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

struct ibv_xrcd *adapter_xrcd(struct verbs_adapter *adapter)
{
    struct verbs_devices *devices = adapter->devices;
    const struct verbs_device *device = &devices->ports.devices[adapter - devices->adapters];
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

/* ---- Choosing one port for all ranks ---- */

static enum reachability reach_of(const struct port_info *own, const struct cm_location *other)
{
    struct port_info guess = {.kind = own->kind, .source_count = other->address_count};

    if (own->kind == LINK_INFINIBAND)
        return REACHED_IN_SUBNET;
    for (int i = 0; i < other->address_count; i++)
        guess.sources[i] =
            (struct port_source){.ip = other->addresses[i], .type = own->sources[0].type};
    return port_info_best_pair(own, &guess, other->same_host, true).reach;
}

int verbs_choose_port(struct verbs_devices *devices, const struct settings *settings,
                      struct verbs_port **chosen)
{
    _Static_assert((int)CM_ADDRESSES_MAX <= SOURCES_MAX, "each address makes a source");
    struct conn_manager *manager = devices->manager;
    struct verbs_port *usable[USABLE_PORTS_MAX];
    int count = ports_usable(&devices->ports, settings, usable, USABLE_PORTS_MAX);
    uint64_t best = 0;

    if (count < 0)
        return count;
    *chosen = usable[0];
    for (int i = 0; count > 1 && i < count; i++) {
        struct port_info info = port_allowed_info(usable[i], settings);
        uint64_t reached = 0;
        for (int rank = 0; rank < manager->size; rank += 1 + manager->size / RANKS_SAMPLED) {
            struct cm_location other = cm_locate(manager, rank);
            reached += reach_of(&info, &other) >= REACHED_BY_ROUTER;
        }
        uint64_t score = reached << 32 | info.gigabits << 1 | info.is_near;
        if (score > best)
            *chosen = usable[i];
        best = score > best ? score : best;
    }
    return 0;
}
