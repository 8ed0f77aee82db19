/* Where a MSG endpoint listens, and how it reaches a rank: by one fi_getinfo for that destination,
 * so that the provider picks the source address and the domain. */
#include "ofi/cm/msg.h"
#include "util/interfaces.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

static int look_up(const struct wu_fabric *fabric, const char *node, const char *service,
                   uint64_t flags, struct fi_info **info)
{
    struct fi_info *all = NULL;

    fabric->hints->addr_format = fabric->pick.info->addr_format;
    int rc = fi_getinfo(fabric->user.version, node, service, flags, fabric->hints, &all);
    if (rc < 0)
        return rc;
    fi_freeinfo(all->next);
    all->next = NULL;
    *info = all;
    return 0;
}

/* One passive endpoint serves several addresses only by listening on all. */
int reach_listener_info(struct wu_fabric *fabric, struct fi_info **info)
{
    struct address any;
    int rc = 0;

    if (fabric->pick.address_count <= 1)
        return (*info = fi_dupinfo(fabric->pick.info)) ? 0 : fail_memory("a passive endpoint");
    if ((rc = look_up(fabric, NULL, "0", FI_SOURCE, info)) < 0)
        return fail_fabric(rc, "%s on rank %d cannot listen on several addresses (set interfaces)",
                           fabric_provider(fabric), fabric->client.broker->rank);
    address_from_text(fabric->pick.addresses[0].any.sa_family == AF_INET ? "0.0.0.0" : "::", 0,
                      &any);
    if ((*info)->src_addrlen >= any.size)
        memcpy((*info)->src_addr, &any.any, any.size);
    return 0;
}

/* The address of our end of the control link goes first: the other rank is known to reach it. */
void reach_offer(struct tie *tie, struct writer *offer)
{
    struct wu_fabric *fabric = fabric_of(tie);
    const struct pick *pick = &fabric->pick;
    struct whereabouts other;
    struct sockaddr_storage name;
    struct address listener = {0};

    tie->broker->host->locate(tie->broker, tie->rank, &other);
    memcpy(&name, fabric->name, sizeof name);
    put_sized(offer, fabric->name, fabric->name_size, 2);
    put_number(offer,
               library_ip(pick->info, &name, &listener) ? (uint64_t)address_port(&listener) : 0, 2);
    put_number(offer, (uint64_t)pick->address_count, 1);
    for (int proved = 1; proved >= 0; proved--)
        for (int i = 0; i < pick->address_count; i++)
            if (address_in_subnet(&pick->addresses[i], &other.link, 128) == proved)
                put_address(offer, &pick->addresses[i]);
}

static bool is_own(const struct wu_fabric *fabric, const struct address *address)
{
    for (int i = 0; i < fabric->pick.address_count; i++)
        if (address_in_subnet(address, &fabric->pick.addresses[i], 128))
            return true;
    return false;
}

static int look_up_address(struct tie *tie, const struct address *address)
{
    struct bond *bond = tie->state;
    char node[ADDRESS_TEXT_MAX], service[8];

    snprintf(service, sizeof service, "%d", address_port(address));
    address_text(address, bond->target);
    return look_up(fabric_of(tie), address_ip_text(address, node), service, FI_NUMERICHOST,
                   &bond->info);
}

/* Returns why not, or NULL with the bond's `info` set. */
static const char *try_address(struct tie *tie, const struct address *address,
                               const struct whereabouts *other)
{
    struct wu_fabric *fabric = fabric_of(tie);
    struct bond *bond = tie->state;
    struct address source;

    if (!other->is_here && (is_own(fabric, address) || address_is_loopback(address)))
        return "it is this host's own";
    int rc = look_up_address(tie, address);
    if (rc < 0)
        return rc == -FI_ENODATA ? "the provider has no route" : fi_strerror(-rc);
    bool has_source = library_ip(bond->info, bond->info->src_addr, &source);
    if (has_source && (!fabric->is_restricted || is_own(fabric, &source)))
        return NULL;
    fi_freeinfo(bond->info);
    bond->info = NULL;
    return has_source ? "the device or interfaces setting excludes the way there"
                      : "the provider has no route";
}

/* For addresses that have no node and service. */
static int reach_by_name(struct tie *tie, struct reader name)
{
    struct bond *bond = tie->state;
    struct fi_info *info = bond->info = fi_dupinfo(fabric_of(tie)->pick.info);

    if (!info)
        return fail_memory("a destination");
    free(info->dest_addr);
    info->dest_addrlen = name.left;
    if (!(info->dest_addr = calloc(1, name.left + ENDPOINT_NAME_MAX)))
        return fail_memory("a destination");
    get_bytes(&name, info->dest_addr, info->dest_addrlen);
    text_copy(bond->target, sizeof bond->target, "its passive endpoint");
    return 0;
}

int reach_listener(struct tie *tie, struct reader *offer, const struct whereabouts *other)
{
    struct reader name = get_sized(offer, 2);
    int port = (int)get_number(offer, 2), count = (int)get_number(offer, 1);
    char notes[ERROR_MAX] = "", text[ADDRESS_TEXT_MAX];

    if (!count && !offer->bad)
        return reach_by_name(tie, name);
    for (int i = 0; i < count; i++) {
        struct address address = get_address(offer, port);
        const char *why_not = offer->bad ? "it is malformed" : try_address(tie, &address, other);
        if (!why_not)
            return 0;
        text_append(notes, sizeof notes, "%s%s: %s", i ? "; " : "", address_text(&address, text),
                    why_not);
    }
    return fail(EHOSTUNREACH, "%s on rank %d reaches no address of %s (%s)",
                fabric_provider(fabric_of(tie)), tie->broker->rank, other->name, notes);
}

/* A listener on all addresses gives a request the domain of none, unless it is a device's. */
int reach_back(struct tie *tie, const struct fi_info *request)
{
    struct wu_fabric *fabric = fabric_of(tie);
    struct bond *bond = tie->state;
    struct address source;

    if (fabric->pick.address_count > 1 && fabric->quirks->is_software &&
        library_ip(request, request->dest_addr, &source) && look_up_address(tie, &source) == 0)
        return 0;
    return (bond->info = fi_dupinfo(request)) ? 0 : fail_memory("a connection");
}
