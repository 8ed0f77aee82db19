/* RDM: one endpoint reaches every rank. A tie swaps the two names, and each goes into the address
 * vector, so nothing listens or accepts. */
#include "ofi/cm/manager.h"
#include "util/sigpipe.h"

#include <stdlib.h>

/* A name in the vector. It stays between rounds, since inserting one twice is undefined. */
struct resident {
    fi_addr_t address;
    size_t size;
    uint8_t name[]; /* and a NUL, for providers that read it as a string */
};

static int open_rdm(struct wu_fabric *fabric)
{
    struct fi_info *info = fabric->pick.info;
    size_t ranks = (size_t)fabric->client.broker->size;
    struct fi_av_attr vector = {.type = FI_AV_TABLE, .count = ranks};
    struct fid_av *opened;
    struct fid_ep *endpoint;
    struct ground *ground;
    int rc;

    fabric->residents = calloc(ranks, sizeof(struct resident *));
    fabric->rank_at = calloc(ranks, sizeof *fabric->rank_at);
    if (!fabric->residents || !fabric->rank_at)
        return fail_memory("an address vector");
    if ((rc = ground_get(fabric, info, true, &ground)) < 0)
        return rc;
    if ((rc = fi_av_open(ground->domain, &vector, &opened, NULL)) < 0)
        return fail_fabric(rc, "rank %d cannot open an address vector of %s for %zu ranks",
                           fabric->client.broker->rank, fabric_provider(fabric), ranks);
    fabric->vector = opened;
    if ((rc = fi_endpoint(ground->domain, info, &endpoint, NULL)) == 0) {
        fabric->shared = (wu_route){info, ground->fabric, ground->domain, endpoint, FI_ADDR_UNSPEC};
        rc = fi_ep_bind(endpoint, &opened->fid, 0);
    }
    if (rc < 0)
        return fail_fabric(rc, "rank %d cannot open an endpoint of %s on %s",
                           fabric->client.broker->rank, fabric_provider(fabric),
                           info->domain_attr->name);
    rc = fabric_enable(fabric, NULL, &fabric->shared);
    return rc < 0 ? rc : fabric_read_name(fabric, &endpoint->fid);
}

void rdm_halt(struct wu_fabric *fabric)
{
    NO_SIGPIPE;

    CLOSE_FID(fabric->shared.endpoint);
}

static void close_rdm(struct wu_fabric *fabric)
{
    rdm_halt(fabric);
    CLOSE_FID(fabric->vector);
    for (int rank = 0; fabric->residents && rank < fabric->client.broker->size; rank++)
        free(fabric->residents[rank]);
    free(fabric->residents);
    free(fabric->rank_at);
}

static bool lives_at(const struct wu_fabric *fabric, int rank, fi_addr_t address)
{
    return fabric->residents[rank] && fabric->residents[rank]->address == address;
}

/* A table gives small numbers, but nothing promises that. */
int rdm_rank_at(const struct wu_fabric *fabric, fi_addr_t address)
{
    int size = fabric->residents ? fabric->client.broker->size : 0;

    if (address < (fi_addr_t)size)
        return lives_at(fabric, fabric->rank_at[address], address) ? fabric->rank_at[address]
                                                                   : -ENOENT;
    for (int rank = 0; rank < size; rank++)
        if (lives_at(fabric, rank, address))
            return rank;
    return -ENOENT;
}

static void evict(struct wu_fabric *fabric, int rank)
{
    if (!fabric->residents[rank])
        return;
    NO_SIGPIPE; /* ofi_rxm closes its hidden connection */
    fi_av_remove(fabric->vector, &fabric->residents[rank]->address, 1, 0);
    free(fabric->residents[rank]);
    fabric->residents[rank] = NULL;
}

static int admit(struct wu_fabric *fabric, int rank, struct reader name, fi_addr_t *address)
{
    struct resident *resident = fabric->residents[rank];

    if (resident && resident->size == name.left &&
        memcmp(resident->name, name.at, name.left) == 0) {
        *address = resident->address;
        return 0;
    }
    evict(fabric, rank);
    /* The provider takes the size from the format, so a short name must not end the memory. */
    if (!(resident = calloc(1, sizeof *resident + (name.left | fabric->name_size) + 1)))
        return fail_memory("an address");
    resident->size = name.left;
    get_bytes(&name, resident->name, resident->size);
    int count = fi_av_insert(fabric->vector, resident->name, 1, &resident->address, 0, NULL);
    if (count != 1 || resident->address == FI_ADDR_NOTAVAIL) {
        free(resident);
        return fail_fabric(count < 0 ? count : -FI_EADDRNOTAVAIL,
                           "%s on rank %d does not take the address of rank %d",
                           fabric_provider(fabric), fabric->client.broker->rank, rank);
    }
    fabric->residents[rank] = resident;
    *address = resident->address;
    if (resident->address < (fi_addr_t)fabric->client.broker->size)
        fabric->rank_at[resident->address] = rank;
    return 0;
}

static int offer(struct tie *tie, struct writer *writer)
{
    struct wu_fabric *fabric = fabric_of(tie);
    int rc = bond_offer(tie, writer);

    put_sized(writer, fabric->name, fabric->name_size, 2);
    return rc;
}

static int check_name(const struct tie *tie, struct reader name, const struct whereabouts *other)
{
    const struct wu_fabric *fabric = fabric_of(tie);

    if (name.bad || !name.left)
        return fail(EPROTO, "%s sent a malformed offer", other->name);
    if (tie->rank != tie->broker->rank && name.left == fabric->name_size &&
        memcmp(name.at, fabric->name, name.left) == 0)
        return fail(EHOSTUNREACH,
                    "%s gave the endpoints of rank %d and %s the same name, as it may in separate "
                    "pid or network namespaces: choose another provider, or set interfaces",
                    fabric_provider(fabric), tie->broker->rank, other->name);
    return 0;
}

static int build(struct tie *tie, struct reader theirs)
{
    struct wu_fabric *fabric = fabric_of(tie);
    struct bond *bond = tie->state;
    struct whereabouts other;
    int rc = bond_agree(tie, &theirs, &other);

    if (rc < 0)
        return rc;
    struct reader name = get_sized(&theirs, 2);
    bond->route = fabric->shared;
    if ((rc = check_name(tie, name, &other)) < 0 ||
        (rc = admit(fabric, tie->rank, name, &bond->route.address)) < 0)
        return rc;
    tie->device = tie_keep(tie, fabric->pick.info->domain_attr->name);
    tie_built(tie);
    tie_linked(tie);
    return 0;
}

static void release(struct tie *tie)
{
    struct wu_fabric *fabric = fabric_of(tie);

    if (fabric->client.is_own && fabric_drops_peers(fabric))
        evict(fabric, tie->rank);
    bond_free(tie);
}

const struct endpoint_kind rdm_kind = {
    {.name = "fabric", .offer = offer, .build = build, .note = vigil_note, .release = release},
    open_rdm,
    close_rdm};
