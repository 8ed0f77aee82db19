/* Opens fabrics and domains. They stay open until the job ends, because the queues and
 * registrations that a program made in them may outlive its client. */
#include "ofi/cm/manager.h"

#include <stdlib.h>

static void close_domain(struct cm_resource *resource)
{
    struct ofi_domain *domain = container_of(resource, struct ofi_domain, resource);

    CLOSE_FID(domain->domain);
    CLOSE_FID(domain->fabric);
    fi_freeinfo(domain->info);
    free(domain);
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

    domain->info = fi_dupinfo(info);
    int rc =
        domain->info ? fi_fabric(domain->info->fabric_attr, &domain->fabric, NULL) : -FI_ENOMEM;
    if (rc < 0) {
        domain->fabric = NULL;
        close_domain(&domain->resource);
        return fail_fabric(rc, "rank %d cannot open fabric %s of %s", fabric->client.manager->rank,
                           info->fabric_attr->name, ofi_provider(fabric));
    }
    list_append(&fabric->domains, &domain->link);
    domain->resource.close = close_domain;
    /* At the head of the list, so that it closes after all that was made in it. */
    list_append(fabric->client.manager->resources.next, &domain->resource.link);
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
