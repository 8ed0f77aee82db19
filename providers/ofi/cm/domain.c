/* Fabrics and domains. A client's queues and registrations may outlive it, so the job keeps these.
 */
#include "ofi/cm/manager.h"

#include <stdlib.h>

struct kept_domains {
    struct cm_resource resource;
    struct list domains;
};

static const char kept_key;

static void close_domain(struct ofi_domain *domain)
{
    list_remove(&domain->link);
    CLOSE_FID(domain->domain);
    CLOSE_FID(domain->fabric);
    fi_freeinfo(domain->info);
    free(domain);
}

static void close_kept_domains(struct cm_resource *resource)
{
    struct kept_domains *kept = container_of(resource, struct kept_domains, resource);

    list_each(node, &kept->domains)
        close_domain(container_of(node, struct ofi_domain, link));
    free(kept);
}

int ofi_domains_init(struct conn_manager *manager)
{
    if (cm_find_resource(manager, &kept_key))
        return 0;
    struct kept_domains *kept = malloc(sizeof *kept);
    if (!kept)
        return fail_memory("libfabric's domains");
    kept->resource = (struct cm_resource){.key = &kept_key, .close = close_kept_domains};
    list_init(&kept->domains);
    list_append(manager->resources.next, &kept->resource.link); /* first, so that it closes last */
    return 0;
}

void ofi_domains_keep(struct wu_fabric *fabric)
{
    struct cm_resource *resource = cm_find_resource(fabric->client.manager, &kept_key);

    for (struct list *node; (node = list_pop(&fabric->domains));)
        list_append(&container_of(resource, struct kept_domains, resource)->domains, node);
}

static bool same_name(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static struct ofi_domain *find(const struct wu_fabric *fabric, const struct fi_info *info)
{
    list_each(node, &fabric->domains) {
        struct ofi_domain *domain = container_of(node, struct ofi_domain, link);
        if (same_name(domain->info->fabric_attr->name, info->fabric_attr->name) &&
            same_name(domain->info->domain_attr->name, info->domain_attr->name))
            return domain;
    }
    return NULL;
}

static int open_domain(struct wu_fabric *fabric, const struct fi_info *info,
                       struct ofi_domain **out)
{
    struct ofi_domain *domain = calloc(1, sizeof *domain);

    if (!domain)
        return fail_memory("a fabric");
    domain->owner = fabric;
    domain->watch.fd = -1;
    list_append(&fabric->domains, &domain->link);
    domain->info = fi_dupinfo(info);
    int rc =
        domain->info ? fi_fabric(domain->info->fabric_attr, &domain->fabric, NULL) : -FI_ENOMEM;
    if (rc < 0) {
        domain->fabric = NULL;
        close_domain(domain);
        return fail_fabric(rc, "rank %d cannot open fabric %s of %s", fabric->client.manager->rank,
                           info->fabric_attr->name, ofi_provider(fabric));
    }
    *out = domain;
    return 0;
}

int ofi_domain_get(struct wu_fabric *fabric, const struct fi_info *info, bool needs_domain,
                   struct ofi_domain **out)
{
    struct ofi_domain *domain = find(fabric, info);
    struct fid_domain *opened;
    int rc = domain ? 0 : open_domain(fabric, info, &domain);

    if (rc < 0)
        return rc;
    *out = domain;
    if (!needs_domain || domain->domain)
        return 0;
    if ((rc = fi_domain(domain->fabric, domain->info, &opened, NULL)) < 0)
        return fail_fabric(rc, "rank %d cannot open domain %s of %s", fabric->client.manager->rank,
                           info->domain_attr->name, ofi_provider(fabric));
    domain->domain = opened;
    return 0;
}
