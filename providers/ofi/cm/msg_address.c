/* Where a MSG endpoint listens, and how it reaches a rank: by one fi_getinfo for that destination,
 * so that the provider picks the source address and the domain. */
#include "net/interfaces.h"
#include "ofi/cm/manager.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

static int look_up(const struct wu_fabric *fabric, const char *node, const char *service,
                   uint64_t flags, struct fi_info **info)
{
    struct fi_info *all = NULL;

    fabric->hints->addr_format = fabric->selection.info->addr_format;
    int rc = fi_getinfo(fabric->user.version, node, service, flags, fabric->hints, &all);
    if (rc < 0)
        return rc;
    fi_freeinfo(all->next);
    all->next = NULL;
    *info = all;
    return 0;
}

/* One passive endpoint serves several addresses only by listening on all. */
int get_listener_info(struct wu_fabric *fabric, struct fi_info **info)
{
    struct address any;
    int rc = 0;

    if (fabric->selection.address_count <= 1)
        return (*info = fi_dupinfo(fabric->selection.info)) ? 0 : fail_memory("a passive endpoint");
    if ((rc = look_up(fabric, NULL, "0", FI_SOURCE, info)) < 0)
        return fail_fabric(rc, "%s on rank %d cannot listen on several addresses (set interfaces)",
                           ofi_provider(fabric), fabric->client.manager->rank);
    address_from_text(fabric->selection.addresses[0].any.sa_family == AF_INET ? "0.0.0.0" : "::", 0,
                      &any);
    if ((*info)->src_addrlen >= any.size)
        memcpy((*info)->src_addr, &any.any, any.size);
    return 0;
}

/* The address of our end of the control link goes first: the other rank is known to reach it. */
void write_addresses(struct cm_conn *base, struct writer *offer)
{
    struct wu_fabric *fabric = fabric_of(base);
    const struct ofi_selection *selection = &fabric->selection;
    struct cm_location other = cm_locate(base->manager, base->rank);
    struct sockaddr_storage name;
    struct address listener = {0};

    memcpy(&name, fabric->name, sizeof name);
    put_sized(offer, fabric->name, fabric->name_size, 2);
    put_number(offer,
               ofi_ip(selection->info, &name, &listener) ? (uint64_t)address_port(&listener) : 0,
               2);
    put_number(offer, (uint64_t)selection->address_count, 1);
    for (int is_link = 1; is_link >= 0; is_link--)
        for (int i = 0; i < selection->address_count; i++)
            if (address_in_subnet(&selection->addresses[i], &other.link, 128) == is_link)
                put_address(offer, &selection->addresses[i]);
}

static bool is_own_address(const struct wu_fabric *fabric, const struct address *address)
{
    for (int i = 0; i < fabric->selection.address_count; i++)
        if (address_in_subnet(address, &fabric->selection.addresses[i], 128))
            return true;
    return false;
}

static int look_up_address(struct cm_conn *base, const struct address *address)
{
    struct ofi_conn *conn = base->state;
    char node[ADDRESS_TEXT_MAX], service[8];

    snprintf(service, sizeof service, "%d", address_port(address));
    address_text(address, conn->target);
    return look_up(fabric_of(base), address_ip_text(address, node), service, FI_NUMERICHOST,
                   &conn->info);
}

/* Returns why not, or NULL with the connection's `info` set. */
static const char *try_address(struct cm_conn *base, const struct address *address,
                               const struct cm_location *other)
{
    struct wu_fabric *fabric = fabric_of(base);
    struct ofi_conn *conn = base->state;
    struct address source;

    if (!other->same_host && (is_own_address(fabric, address) || address_is_loopback(address)))
        return "it is this host's own";
    int rc = look_up_address(base, address);
    if (rc < 0)
        return rc == -FI_ENODATA ? "the provider has no route" : fi_strerror(-rc);
    bool has_source = ofi_ip(conn->info, conn->info->src_addr, &source);
    if (has_source && (!fabric->is_restricted || is_own_address(fabric, &source)))
        return NULL;
    fi_freeinfo(conn->info);
    conn->info = NULL;
    return has_source ? "the device or interfaces setting excludes the way there"
                      : "the provider has no route";
}

/* For addresses that have no node and service. */
static int resolve_by_name(struct cm_conn *base, struct reader name)
{
    struct ofi_conn *conn = base->state;
    struct fi_info *info = conn->info = fi_dupinfo(fabric_of(base)->selection.info);

    if (!info)
        return fail_memory("a destination");
    free(info->dest_addr);
    info->dest_addrlen = name.left;
    if (!(info->dest_addr = calloc(1, name.left + ENDPOINT_NAME_MAX)))
        return fail_memory("a destination");
    get_bytes(&name, info->dest_addr, info->dest_addrlen);
    text_copy(conn->target, sizeof conn->target, "its passive endpoint");
    return 0;
}

int resolve_listener(struct cm_conn *base, struct reader *offer, const struct cm_location *other)
{
    struct reader name = get_sized(offer, 2);
    int port = (int)get_number(offer, 2), count = (int)get_number(offer, 1);
    char notes[ERROR_MAX] = "", text[ADDRESS_TEXT_MAX];

    if (!count && !offer->bad)
        return resolve_by_name(base, name);
    for (int i = 0; i < count; i++) {
        struct address address = get_address(offer, port);
        const char *why_not = offer->bad ? "it is malformed" : try_address(base, &address, other);
        if (!why_not)
            return 0;
        text_append(notes, sizeof notes, "%s%s: %s", i ? "; " : "", address_text(&address, text),
                    why_not);
    }
    return fail(EHOSTUNREACH, "%s on rank %d reaches no address of %s (%s)",
                ofi_provider(fabric_of(base)), base->manager->rank, other->name, notes);
}

/* With a software provider, a request to a listener on all addresses does not tell the domain. So
 * look up the route back to the connector. */
int resolve_connector(struct cm_conn *base, const struct fi_info *request)
{
    struct wu_fabric *fabric = fabric_of(base);
    struct ofi_conn *conn = base->state;
    struct address source;

    if (fabric->selection.address_count > 1 && fabric->quirks->is_software &&
        ofi_ip(request, request->dest_addr, &source) && look_up_address(base, &source) == 0)
        return 0;
    return (conn->info = fi_dupinfo(request)) ? 0 : fail_memory("a connection");
}
