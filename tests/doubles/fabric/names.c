/* Endpoints' names, which carry the job's UUID, and are longer than FI_NAME_MAX. */
#include "strict.h"

#include <stdio.h>

struct name {
    char real[FI_NAME_MAX];
    char uuid[2 * UUID_BYTES + 8];
};

static struct fi_ops_cm *real_cm;
static struct fi_ops_av *real_vector;
static struct name own;

/* Without `info`, the provider is starting, which is when psm reads its variable. */
void names_set_uuid(const struct fi_info *info)
{
    const char *variable = getenv("FI_PSM_UUID");

    if (!info && variable && persona->uuid == UUID_IN_VARIABLE)
        snprintf(own.uuid, sizeof own.uuid, "%s", variable);
    if (!info || persona->uuid == UUID_NONE)
        return;
    if (persona->uuid == UUID_IN_KEY) {
        demand(info->ep_attr->auth_key_size == UUID_BYTES, "an endpoint has the default UUID");
        for (size_t i = 0; i < UUID_BYTES; i++)
            snprintf(own.uuid + 2 * i, 3, "%02x", info->ep_attr->auth_key[i]);
    }
    demand(*own.uuid, "an endpoint has the default UUID");
    fprintf(stderr, "libfabric double: UUID %s\n", own.uuid);
}

static int get_name(struct fid *endpoint, void *name, size_t *size)
{
    size_t room = *size, real_size = sizeof own.real;

    *size = sizeof own;
    if (room < sizeof own)
        return -FI_ETOOSMALL;
    int rc = real_cm->getname(endpoint, own.real, &real_size);
    memcpy(name, &own, sizeof own);
    return rc;
}

void names_guard_endpoint(struct fid_ep *endpoint)
{
    REPLACE(endpoint->cm, real_cm, replaced.getname = get_name);
}

/* Gives how many it has taken, and no error. */
static int insert(struct fid_av *vector, const void *names, size_t count, fi_addr_t *addresses,
                  uint64_t flags, void *context)
{
    const struct name *name = names;
    int taken = 0;

    for (size_t i = 0; i < count; i++) {
        addresses[i] = FI_ADDR_NOTAVAIL;
        if (memcmp(name[i].uuid, own.uuid, sizeof own.uuid) == 0)
            taken += real_vector->insert(vector, name[i].real, 1, &addresses[i], flags, context);
    }
    return taken;
}

void names_guard_vector(struct fid_av *vector)
{
    REPLACE(vector->ops, real_vector, replaced.insert = insert);
}
