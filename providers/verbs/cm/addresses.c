/* Finds the IP addresses of an iWARP or InfiniBand port, whose GIDs do not tell. */
#include "util/text.h"
#include "verbs/cm/port.h"

#include <rdma/rdma_cma.h>
#include <stdio.h>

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

void port_find_addresses(struct verbs_port *port, const struct interfaces *interfaces)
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
