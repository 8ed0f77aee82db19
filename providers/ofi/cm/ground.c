/* Fabrics and domains. A client's queues and registrations may outlive it, so the job keeps these.
 */
#include "ofi/cm/manager.h"

#include <stdlib.h>

struct estate {
    struct tenant tenant;
    struct list grounds;
};

static const char estate_key;

static void close_ground(struct ground *ground)
{
    list_remove(&ground->link);
    CLOSE_FID(ground->domain);
    CLOSE_FID(ground->fabric);
    fi_freeinfo(ground->info);
    free(ground);
}

static void close_estate(struct tenant *tenant)
{
    struct estate *estate = container_of(tenant, struct estate, tenant);

    list_each(node, &estate->grounds)
        close_ground(container_of(node, struct ground, link));
    free(estate);
}

int grounds_prepare(struct broker *broker)
{
    if (broker_tenant(broker, &estate_key))
        return 0;
    struct estate *estate = malloc(sizeof *estate);
    if (!estate)
        return fail_memory("libfabric's domains");
    estate->tenant = (struct tenant){.key = &estate_key, .close = close_estate};
    list_init(&estate->grounds);
    list_append(broker->tenants.next, &estate->tenant.link); /* first, so that it closes last */
    return 0;
}

void grounds_retire(struct wu_fabric *fabric)
{
    struct tenant *tenant = broker_tenant(fabric->client.broker, &estate_key);

    for (struct list *node; (node = list_pop(&fabric->grounds));)
        list_append(&container_of(tenant, struct estate, tenant)->grounds, node);
}

static bool same_name(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static struct ground *find(const struct wu_fabric *fabric, const struct fi_info *info)
{
    list_each(node, &fabric->grounds) {
        struct ground *ground = container_of(node, struct ground, link);
        if (same_name(ground->info->fabric_attr->name, info->fabric_attr->name) &&
            same_name(ground->info->domain_attr->name, info->domain_attr->name))
            return ground;
    }
    return NULL;
}

static int open_ground(struct wu_fabric *fabric, const struct fi_info *info, struct ground **out)
{
    struct ground *ground = calloc(1, sizeof *ground);

    if (!ground)
        return fail_memory("a fabric");
    ground->owner = fabric;
    ground->watch.fd = -1;
    list_append(&fabric->grounds, &ground->link);
    ground->info = fi_dupinfo(info);
    int rc =
        ground->info ? fi_fabric(ground->info->fabric_attr, &ground->fabric, NULL) : -FI_ENOMEM;
    if (rc < 0) {
        ground->fabric = NULL;
        close_ground(ground);
        return fail_fabric(rc, "rank %d cannot open fabric %s of %s", fabric->client.broker->rank,
                           info->fabric_attr->name, fabric_provider(fabric));
    }
    *out = ground;
    return 0;
}

int ground_get(struct wu_fabric *fabric, const struct fi_info *info, bool needs_domain,
               struct ground **out)
{
    struct ground *ground = find(fabric, info);
    struct fid_domain *domain;
    int rc = ground ? 0 : open_ground(fabric, info, &ground);

    if (rc < 0)
        return rc;
    *out = ground;
    if (!needs_domain || ground->domain)
        return 0;
    if ((rc = fi_domain(ground->fabric, ground->info, &domain, NULL)) < 0)
        return fail_fabric(rc, "rank %d cannot open domain %s of %s", fabric->client.broker->rank,
                           info->domain_attr->name, fabric_provider(fabric));
    ground->domain = domain;
    return 0;
}
