/* Discovery, and the objects from the fabric down. */
#include "strict.h"

#include <rdma/providers/fi_prov.h>
#include <stdio.h>

#define REAL "tcp;ofi_rxm"
#define PINNED (FI_MR_ALLOCATED | FI_MR_PROV_KEY)

static const struct persona personas[] = {
    {"psm", FI_CONTEXT, 0, 63, UUID_IN_VARIABLE, false},
    {"psm2", FI_CONTEXT, 0, 60, UUID_IN_KEY, false},
    {"psm3", FI_CONTEXT, 0, 60, UUID_IN_KEY, false},
    {"efa", FI_CONTEXT2, PINNED | FI_MR_LOCAL | FI_MR_VIRT_ADDR, 63, UUID_NONE, false},
    {"cxi", 0, PINNED | FI_MR_ENDPOINT, 48, UUID_NONE, true},
};

const struct persona *persona;
struct peak_use peak_use;

static struct fi_ops_fabric *real_fabric;
static struct fi_ops_domain *real_domain;
static struct fi_ops *real_domain_base, *real_endpoint_base;
static uint32_t real_version;

void violation(const char *what)
{
    fprintf(stderr, "libfabric double: violation: %s\n", what);
    abort();
}

static void rename_provider(struct fi_info *info, const char *name)
{
    free(info->fabric_attr->prov_name);
    info->fabric_attr->prov_name = name ? strdup(name) : NULL;
}

static void move_key(uint8_t **key, size_t *size, const uint8_t *from, size_t from_size)
{
    free(*key);
    *key = from_size ? malloc(from_size) : NULL;
    *size = *key ? from_size : 0;
    if (*key)
        memcpy(*key, from, from_size);
}

struct fi_info *real_info(const struct fi_info *info)
{
    struct fi_info *real = info ? fi_dupinfo(info) : fi_allocinfo();

    demand(real, "out of memory");
    rename_provider(real, REAL);
    real->fabric_attr->prov_version = real_version;
    real->mode = real->tx_attr->mode = real->rx_attr->mode = 0;
    real->domain_attr->mr_mode = 0;
    real->ep_attr->type = FI_EP_RDM;
    real->ep_attr->mem_tag_format = 0;
    move_key(&real->domain_attr->auth_key, &real->domain_attr->auth_key_size, NULL, 0);
    move_key(&real->ep_attr->auth_key, &real->ep_attr->auth_key_size, NULL, 0);
    return real;
}

static bool can_serve(const struct fi_info *hints)
{
    int needed = persona->memory_mode;

    return (hints->ep_attr->type == FI_EP_RDM || hints->ep_attr->type == FI_EP_UNSPEC) &&
           (hints->mode & persona->mode) == persona->mode &&
           (hints->domain_attr->mr_mode & needed) == needed;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
                    const struct fi_info *hints, struct fi_info **found)
{
    if (hints && !can_serve(hints))
        return -FI_ENODATA;
    struct fi_info *asked = real_info(hints);
    int rc = fi_getinfo(version, node, service, flags & (FI_SOURCE | FI_NUMERICHOST), asked, found);
    fi_freeinfo(asked);
    for (struct fi_info *info = rc ? NULL : *found; info; info = info->next) {
        real_version = info->fabric_attr->prov_version;
        rename_provider(info, NULL);
        info->mode = info->tx_attr->mode = info->rx_attr->mode = persona->mode;
        info->domain_attr->mr_mode = persona->memory_mode;
        info->domain_attr->data_progress = FI_PROGRESS_MANUAL;
        info->ep_attr->mem_tag_format = UINT64_MAX >> (64 - persona->tag_bits);
        if (hints)
            move_key(&info->ep_attr->auth_key, &info->ep_attr->auth_key_size,
                     hints->ep_attr->auth_key, hints->ep_attr->auth_key_size);
    }
    return rc;
}

static int close_endpoint(struct fid *endpoint)
{
    demand(!memory_is_bound(endpoint), "an endpoint closes before a registration bound to it");
    return real_endpoint_base->close(endpoint);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint,
                         void *context)
{
    struct fi_info *real = real_info(info);
    int rc = real_domain->endpoint(domain, real, endpoint, context);

    fi_freeinfo(real);
    if (rc < 0)
        return rc;
    REPLACE((*endpoint)->fid.ops, real_endpoint_base, replaced.close = close_endpoint);
    names_set_uuid(info);
    names_guard_endpoint(*endpoint);
    data_guard_endpoint(*endpoint);
    return 0;
}

static int open_vector(struct fid_domain *domain, struct fi_av_attr *attributes,
                       struct fid_av **vector, void *context)
{
    int rc = real_domain->av_open(domain, attributes, vector, context);

    if (rc == 0)
        names_guard_vector(*vector);
    return rc;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes,
                      struct fid_cq **queue, void *context)
{
    if (attributes->wait_obj == FI_WAIT_FD && !persona->has_descriptor)
        return -FI_ENOSYS;
    demand(attributes->format == FI_CQ_FORMAT_CONTEXT || attributes->format == FI_CQ_FORMAT_MSG,
           "the double has no such format of completion");
    int rc = real_domain->cq_open(domain, attributes, queue, context);
    if (rc == 0)
        data_guard_queue(*queue);
    return rc;
}

static int close_domain(struct fid *domain)
{
    demand(real_domain_base->close(domain) == 0, "a domain closes before its objects");
    fprintf(stderr, "libfabric double: %zu receives, %zu bytes registered\n", peak_use.receives,
            peak_use.registered);
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    struct fi_info *real = real_info(info);
    int rc = real_fabric->domain(fabric, real, domain, context);

    fi_freeinfo(real);
    if (rc < 0)
        return rc;
    REPLACE((*domain)->ops, real_domain, replaced.endpoint = open_endpoint,
            replaced.av_open = open_vector, replaced.cq_open = open_queue);
    REPLACE((*domain)->fid.ops, real_domain_base, replaced.close = close_domain);
    memory_guard(*domain);
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context)
{
    struct fi_fabric_attr real = *attributes;
    char name[] = REAL;

    real.prov_name = name;
    real.prov_version = real_version;
    int rc = fi_fabric(&real, fabric, context);
    if (rc == 0)
        REPLACE((*fabric)->ops, real_fabric, replaced.domain = open_domain);
    return rc;
}

static void clean_up(void)
{
}

FI_EXT_INI;

/* Of two providers with one name, libfabric keeps the higher version. */
struct fi_provider *fi_prov_ini(void)
{
    static struct fi_provider provider = {.version = FI_VERSION(9999, 0),
                                          .fi_version = FI_VERSION(1, 17),
                                          .getinfo = get_info,
                                          .fabric = open_fabric,
                                          .cleanup = clean_up};
    const char *name = getenv("STRICT_PROVIDER");

    for (size_t i = 0; name && i < sizeof personas / sizeof *personas; i++)
        if (strcmp(name, personas[i].name) == 0)
            persona = &personas[i];
    if (!persona)
        return NULL;
    names_set_uuid(NULL);
    provider.name = persona->name;
    return &provider;
}
