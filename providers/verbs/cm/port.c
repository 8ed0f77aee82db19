/* Reads this host's RDMA devices and ports. */
#include "verbs/cm/port.h"

#include "util/error.h"
#include "util/text.h"

#include <limits.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- Sources ---- */

static struct address address_of_gid(const union ibv_gid *gid)
{
    struct sockaddr_in6 socket = {.sin6_family = AF_INET6};
    struct address address = {0};

    memcpy(&socket.sin6_addr, gid->raw, sizeof gid->raw);
    address_from_socket((struct sockaddr *)&socket, &address);
    return address;
}

/* Lower is better: RoCE v2 before v1, and within each IPv4, then IPv6, then link-local. */
static int preference_of(const struct port_source *source)
{
    return 4 * (source->type == IBV_GID_TYPE_ROCE_V1) +
           (address_is_link_local(&source->ip) ? 2 : source->ip.any.sa_family == AF_INET6);
}

static void add_source(struct port_info *info, const struct port_source *source, int wanted)
{
    int at = info->source_count;

    if (at == SOURCES_MAX) {
        int victim = at - 1 - (info->sources[at - 1].gid_index == wanted);
        if (source->gid_index != wanted &&
            preference_of(source) >= preference_of(&info->sources[victim]))
            return;
        info->sources[victim] = info->sources[--at];
    }
    info->source_count = at + 1;
    for (; at > 0 && preference_of(&info->sources[at - 1]) > preference_of(source); at--)
        info->sources[at] = info->sources[at - 1];
    info->sources[at] = *source;
}

static void read_gids(struct verbs_port *port, struct ibv_context *context,
                      const struct interfaces *interfaces, int wanted)
{
    for (int index = 0; index < port->attr.gid_tbl_len && index <= UINT8_MAX; index++) {
        struct ibv_gid_entry entry;
        /* A table may have holes. */
        if (ibv_query_gid_ex(context, port->number, (uint32_t)index, &entry, 0) ||
            (!entry.gid.global.interface_id && !entry.gid.global.subnet_prefix))
            continue;
        struct port_source source = {.gid = entry.gid,
                                     .gid_index = index,
                                     .type = entry.gid_type,
                                     .interface = entry.ndev_ifindex};
        if (port->info.kind == LINK_ROCE) {
            source.ip = address_of_gid(&entry.gid);
            const struct interface *interface = interfaces_find(interfaces, &source.ip);
            source.prefix = interface ? interface->prefix : 128;
        }
        add_source(&port->info, &source, wanted);
    }
}

static void read_pkeys(struct verbs_port *port, struct ibv_context *context)
{
    struct port_info *info = &port->info;

    for (int index = 0; index < port->attr.pkey_tbl_len && info->pkey_count < PKEYS_MAX; index++) {
        __be16 pkey;
        if (ibv_query_pkey(context, port->number, index, &pkey) ||
            !(be16toh(pkey) & PKEY_PARTITION))
            continue;
        port->pkey_indexes[info->pkey_count] = index;
        info->pkeys[info->pkey_count++] = be16toh(pkey);
    }
}

/* A port may have both kinds of key for a partition, and limited members do not hear each other. */
int port_pkey_index(const struct verbs_port *port, uint16_t pkey)
{
    uint16_t best = 0; /* a full membership is the larger number */
    int index = -1;

    for (int i = 0; i < port->info.pkey_count; i++) {
        if (!((port->info.pkeys[i] ^ pkey) & PKEY_PARTITION) && port->info.pkeys[i] > best) {
            best = port->info.pkeys[i];
            index = port->pkey_indexes[i];
        }
    }
    return index;
}

/* ---- The IP addresses of an iWARP or InfiniBand port, which its GIDs do not tell ---- */

static bool is_ipoib(const struct interface *interface)
{
    char path[64], type[8];

    snprintf(path, sizeof path, "/sys/class/net/%s/type", interface->name);
    return text_read_file(path, type, sizeof type) > 0 && strcmp(type, "32") == 0;
}

/* Binding without listening takes no traffic. */
static bool leads_to(const struct interface *interface, const struct verbs_port *port)
{
    struct address address = interface->address;
    struct rdma_cm_id *id;

    if (address.any.sa_family == AF_INET6 && address_is_link_local(&address))
        address.v6.sin6_scope_id = if_nametoindex(interface->name);
    if (address_is_loopback(&address) || rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) < 0)
        return false;
    bool leads =
        rdma_bind_addr(id, &address.any) == 0 && id->verbs && id->port_num == port->number &&
        strcmp(ibv_get_device_name(id->verbs->device), ibv_get_device_name(port->device->verbs)) ==
            0;
    rdma_destroy_id(id);
    return leads;
}

static void find_addresses(struct verbs_port *port, const struct interfaces *interfaces)
{
    struct port_info *info = &port->info;
    bool is_iwarp = info->kind == LINK_IWARP;

    for (int i = 0; i < interfaces->count && info->source_count < SOURCES_MAX; i++) {
        const struct interface *interface = &interfaces->all[i];
        if (!(is_iwarp || (info->source_count && is_ipoib(interface))) ||
            !leads_to(interface, port))
            continue;
        struct port_source source =
            is_iwarp ? (struct port_source){.gid_index = -1} : info->sources[0];
        source.ip = interface->address;
        source.prefix = interface->prefix;
        source.interface = if_nametoindex(interface->name);
        info->sources[info->source_count++] = source;
    }
}

/* ---- Ports ---- */

static unsigned gigabits_of(const struct ibv_port_attr *attr)
{
    /* The width and the speed are each one bit of their field, whose position indexes these. */
    static const unsigned lanes[] = {1, 4, 8, 12, 2}, speeds[] = {2, 4, 8, 10, 14, 25, 50, 100};
    unsigned width = attr->active_width ? (unsigned)__builtin_ctz(attr->active_width) : 0;

    return attr->active_speed && width < COUNT_OF(lanes)
               ? lanes[width] * speeds[__builtin_ctz(attr->active_speed)]
               : 0;
}

static int numa_node_of(const struct ibv_device *device)
{
    char path[PATH_MAX], text[16];
    long node;

    snprintf(path, sizeof path, "%s/device/numa_node", device->ibdev_path);
    return text_read_file(path, text, sizeof text) > 0 && text_to_int(text, 0, INT_MAX, &node)
               ? (int)node
               : -1;
}

static void read_port(struct verbs_port *port, struct ibv_context *context,
                      const struct interfaces *interfaces, int gid_index)
{
    struct port_info *info = &port->info;
    struct ibv_device *device = port->device->verbs;
    unsigned cpu, node;

    snprintf(info->name, sizeof info->name, "%s:%d", ibv_get_device_name(device), port->number);
    info->kind = device->transport_type == IBV_TRANSPORT_IWARP      ? LINK_IWARP
                 : port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ? LINK_ROCE
                                                                    : LINK_INFINIBAND;
    info->mtu = port->attr.active_mtu;
    info->lid = port->attr.lid;
    info->gigabits = gigabits_of(&port->attr);
    info->is_near =
        syscall(SYS_getcpu, &cpu, &node, NULL) == 0 && (int)node == port->device->numa_node;
    info->needs_grh = info->kind == LINK_ROCE || port->attr.flags & IBV_QPF_GRH_REQUIRED;
    if (info->kind != LINK_IWARP) {
        read_pkeys(port, context);
        read_gids(port, context, interfaces, gid_index);
    }
    if (info->kind != LINK_ROCE)
        find_addresses(port, interfaces);
}

static int read_device(struct verbs_ports *ports, struct verbs_device *device,
                       const struct interfaces *interfaces, int gid_index)
{
    struct ibv_context *context = ibv_open_device(device->verbs);
    int rc = context ? ibv_query_device(context, &device->limits) : errno ? errno : EIO;
    size_t count = (size_t)ports->count + device->limits.phys_port_cnt;
    struct verbs_port *all = rc ? NULL : realloc(ports->all, (count + 1) * sizeof *all);

    if (rc && !*ports->unopened)
        snprintf(ports->unopened, sizeof ports->unopened, "%s cannot be opened: %s",
                 ibv_get_device_name(device->verbs), strerror(rc));
    device->numa_node = numa_node_of(device->verbs);
    for (int number = 1; all && number <= device->limits.phys_port_cnt; number++) {
        struct verbs_port *port = &all[ports->count];
        *port = (struct verbs_port){.device = device, .number = (uint8_t)number};
        if (ibv_query_port(context, port->number, &port->attr))
            continue;
        read_port(port, context, interfaces, gid_index);
        ports->count++;
    }
    if (all)
        ports->all = all;
    if (context)
        ibv_close_device(context);
    return rc || all ? 0 : fail_memory("the RDMA ports");
}

int ports_load(struct verbs_ports *ports, int gid_index)
{
    struct interfaces interfaces;

    *ports = (struct verbs_ports){0};
    /* Without this, an old kernel could give a forked child the pages that a device is using. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
        ibv_fork_init();
    ports->list = ibv_get_device_list(&ports->device_count);
    if (!ports->list || !ports->device_count)
        return fail(ENODEV,
                    "there is no RDMA device (its driver, or its provider from "
                    "ibverbs-providers, may be missing; a container needs /dev/infiniband)");
    if (!(ports->devices = calloc((size_t)ports->device_count, sizeof *ports->devices)))
        return fail_memory("the RDMA devices");
    int rc = interfaces_load(&interfaces);
    if (rc < 0)
        return rc;
    for (int i = 0; rc == 0 && i < ports->device_count; i++) {
        ports->devices[i].verbs = ports->list[i];
        rc = read_device(ports, &ports->devices[i], &interfaces, gid_index);
    }
    interfaces_free(&interfaces);
    return rc;
}

void ports_free(struct verbs_ports *ports)
{
    if (ports->list)
        ibv_free_device_list(ports->list);
    free(ports->devices);
    free(ports->all);
    *ports = (struct verbs_ports){0};
}
