/* A libfabric client's life, and what its two kinds of endpoint share. */
#include "ofi/cm/manager.h"

#include "util/signals.h"
#include "util/text.h"

#include <stdlib.h>

enum { PROVIDER_TEXT_MAX = 64 };

/* ---- Opening ---- */

static int set_key(uint8_t **key, size_t *size, const uint8_t uuid[UUID_SIZE])
{
    if (*size) /* the client has its own */
        return 0;
    if (!(*key = malloc(UUID_SIZE)))
        return fail_memory("the job's UUID");
    memcpy(*key, uuid, UUID_SIZE);
    *size = UUID_SIZE;
    return 0;
}

/* PSM's default is one constant, with which concurrent jobs collide. */
static int add_uuid(const struct wu_fabric *fabric, struct fi_info *info)
{
    struct fi_domain_attr *domain = info->domain_attr;

    if (!fabric->quirks->wants_uuid || domain->auth_key_size)
        return 0;
    int rc = set_key(&domain->auth_key, &domain->auth_key_size, fabric->uuid);
    return rc < 0 ? rc
                  : set_key(&info->ep_attr->auth_key, &info->ep_attr->auth_key_size, fabric->uuid);
}

/* The client's hints may lack whole parts, and its provider gives way to the setting. */
static int name_provider(struct fi_info *hints, const char *provider)
{
    if (!hints->fabric_attr && !(hints->fabric_attr = calloc(1, sizeof *hints->fabric_attr)))
        return fail_memory("hints");
    if (!*provider)
        return 0;
    free(hints->fabric_attr->prov_name);
    return (hints->fabric_attr->prov_name = strdup(provider)) ? 0 : fail_memory("hints");
}

static bool job_is_local(struct broker *broker)
{
    struct whereabouts own;

    broker->host->locate(broker, broker->rank, &own);
    return !own.address_count || address_is_loopback(&own.addresses[0]);
}

static int choose(struct wu_fabric *fabric, const struct settings *settings)
{
    struct broker *broker = fabric->client.broker;
    uint8_t secret[SECRET_SIZE];
    int rc;

    memcpy(secret, broker->job_secret, sizeof secret);
    secret_mix(secret, "uuid", "", 0);
    memcpy(fabric->uuid, secret, UUID_SIZE);
    fabric->tuning = library_start(broker->size, fabric->uuid, fabric->client.is_own);
    if (!(fabric->hints = fi_dupinfo(fabric->user.hints)))
        return fail_memory("hints");
    struct demand demand = {.version = fabric->user.version,
                            .hints = fabric->hints,
                            .device = settings->device,
                            .interfaces = settings->interfaces,
                            .is_local = job_is_local(broker),
                            .needs_hardware =
                                fabric->client.is_own && !settings_ask_for_fabric(settings),
                            .rank = broker->rank};
    if ((rc = name_provider(fabric->hints, settings->provider)) < 0 ||
        (rc = library_pick(&demand, &fabric->pick)) < 0)
        return rc;
    fabric->quirks = quirks_of(fabric_provider(fabric));
    fabric->is_restricted = *settings->device || *settings->interfaces;
    rc = name_provider(fabric->hints, fabric_provider(fabric));
    return rc < 0 ? rc : add_uuid(fabric, fabric->pick.info);
}

static void free_fabric(struct client *client)
{
    struct wu_fabric *fabric = container_of(client, struct wu_fabric, client);

    fabric->kind->close(fabric);
    grounds_retire(fabric);
    fi_freeinfo(fabric->pick.info);
    fi_freeinfo(fabric->hints);
    free(fabric);
}

int fabric_open(struct broker *broker, const char *name, const struct settings *settings,
                const wu_fabric_client *user, struct wu_fabric **out)
{
    struct wu_fabric *fabric = calloc(1, sizeof *fabric);
    struct handlers handlers;
    int rc;

    if (!fabric)
        return fail_memory("a libfabric client");
    fabric->user = *user;
    fabric->kind = user->hints->ep_attr->type == FI_EP_MSG ? &msg_kind : &rdm_kind;
    list_init(&fabric->grounds);
    if ((rc = grounds_prepare(broker)) < 0 ||
        (rc = client_open(&fabric->client, broker, &fabric->kind->driver, name, free_fabric)) < 0) {
        free(fabric);
        return rc;
    }
    *out = fabric;            /* `bind` may look */
    handlers_save(&handlers); /* shm takes some with its first endpoint */
    if ((rc = choose(fabric, settings)) == 0)
        rc = fabric->kind->open(fabric);
    handlers_restore(&handlers);
    if (rc < 0) {
        client_close(&fabric->client);
        *out = NULL;
        return rc;
    }
    client_start(&fabric->client, &(struct client_calls){user->arg, user->prepare, user->connected,
                                                         user->disconnected, user->progress});
    return 0;
}

int fabric_read_name(struct wu_fabric *fabric, struct fid *endpoint)
{
    fabric->name_size = sizeof fabric->name;
    int rc = fi_getname(endpoint, fabric->name, &fabric->name_size);

    return rc < 0 ? fail_fabric(rc, "rank %d cannot get the name of its %s endpoint",
                                fabric->client.broker->rank, fabric_provider(fabric))
                  : 0;
}

int fabric_enable(struct wu_fabric *fabric, struct tie *tie, const wu_route *route)
{
    struct broker *broker = fabric->client.broker;
    bool token = broker_call_begin(broker);
    int rc = fabric->user.bind(fabric->user.arg, tie ? tie->rank : WU_ANY_RANK, route);

    broker_call_end(broker, token);
    if (rc < 0 && fabric->client.is_own) /* it has set the text */
        return rc;
    if (rc < 0)
        return tie ? tie_refused(tie, "bind", rc)
                   : fail(-rc, "`bind` on rank %d refused the endpoint: %s", broker->rank,
                          fi_strerror(-rc));
    if ((rc = fi_enable(route->endpoint)) < 0)
        return fail_fabric(rc, "rank %d cannot enable its %s endpoint on %s%s", broker->rank,
                           fabric_provider(fabric), route->info->domain_attr->name,
                           rc == -FI_ENOMEM ? " (see ulimit -l)" : "");
    return 0;
}

const wu_route *fabric_route(const struct wu_fabric *fabric, int rank)
{
    const struct tie *tie = client_tie(&fabric->client, rank);

    return tie_is_prepared(tie) ? &((const struct bond *)tie->state)->route : NULL;
}

bool fabric_drops_peers(const struct wu_fabric *fabric)
{
    return fabric->kind == &msg_kind || (fabric->quirks->drops_peers && fabric->tuning.drops_peers);
}

/* ---- Ties ---- */

int bond_offer(struct tie *tie, struct writer *offer)
{
    struct wu_fabric *fabric = fabric_of(tie);
    const struct fi_info *info = fabric->pick.info;
    struct bond *bond = calloc(1, sizeof *bond);

    if (!bond)
        return fail_memory("a connection");
    bond->tie = tie;
    tie->state = bond;
    tie->method = tie_keep(tie, fabric_provider(fabric));
    put_sized(offer, fabric_provider(fabric), strlen(fabric_provider(fabric)), 1);
    put_number(offer, info->ep_attr->type, 1);
    put_number(offer, info->ep_attr->protocol, 4);
    put_number(offer, info->addr_format, 4);
    return 0;
}

static int refuse_choice(const struct tie *tie, const struct whereabouts *other,
                         const char *provider, enum fi_ep_type type)
{
    const struct wu_fabric *fabric = fabric_of(tie);
    char offers[ERROR_MAX] = "";

    library_append_providers(offers, sizeof offers);
    return fail(EINVAL,
                "rank %d chose %s (%s), but %s chose %s (%s): give both the same provider and "
                "endpoint. Rank %d has %s",
                tie->broker->rank, fabric_provider(fabric),
                endpoint_type_name(fabric->pick.info->ep_attr->type), other->name, provider,
                endpoint_type_name(type), tie->broker->rank, offers);
}

int bond_agree(struct tie *tie, struct reader *offer, struct whereabouts *other)
{
    const struct wu_fabric *fabric = fabric_of(tie);
    const struct fi_info *info = fabric->pick.info;
    struct reader name = get_sized(offer, 1);
    enum fi_ep_type type = (enum fi_ep_type)get_number(offer, 1);
    uint64_t protocol = get_number(offer, 4), format = get_number(offer, 4);
    char provider[PROVIDER_TEXT_MAX];

    tie->broker->host->locate(tie->broker, tie->rank, other);
    text_from_bytes(provider, sizeof provider, name.at, name.left);
    if (offer->bad)
        return fail(EPROTO, "%s sent a malformed offer", other->name);
    if (strcmp(provider, fabric_provider(fabric)) != 0 || type != info->ep_attr->type)
        return refuse_choice(tie, other, provider, type);
    if (protocol != info->ep_attr->protocol || format != info->addr_format)
        return fail(EHOSTUNREACH,
                    "%s has protocol %u and address format %u on rank %d, but %u and %u on %s: use "
                    "one libfabric, and set interfaces to subnets of one IP version",
                    provider, info->ep_attr->protocol, info->addr_format, tie->broker->rank,
                    (unsigned)protocol, (unsigned)format, other->name);
    if (fabric->quirks->is_local && !other->is_here && tie->rank != tie->broker->rank)
        return fail(EHOSTUNREACH,
                    "%s stays on one host, and %s is on another: choose another provider", provider,
                    other->name);
    return 0;
}

void bond_free(struct tie *tie)
{
    struct bond *bond = tie->state;

    timer_stop(&bond->vigil.timer);
    free(bond);
}
