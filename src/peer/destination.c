/* What the join has shown of the way to each rank, this one included. */
#include "peer/attach.h"

#include <pthread.h>

/* wu_join_with sees no addresses, so it takes those of a job that this process is still in. */
static struct {
    pthread_mutex_t lock;
    const struct peers *owner;
    struct join_addresses addresses;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_remote(const struct address *address)
{
    return address->size && !address_is_loopback(address);
}

/* `observer` is the entry of a rank that dialled the root. That address stands for the ranks
 * beside rank 0 too: those in its network namespace or, behind NAT, in other containers on its
 * host. */
static bool find(const struct peers *peers, int rank, const struct table_entry *observer,
                 struct destination *destination)
{
    struct table_entry entry = table_entry(&peers->table, rank);
    const struct place *place = &destination->published.place;
    struct peer_address root;

    if (!peer_address_read(&destination->published, entry.peer_address))
        return false;
    destination->translated = is_remote(&entry.rank_address);
    destination->joined = destination->translated ? entry.rank_address : (struct address){0};
    if (!is_remote(&observer->root_address) || !peers_address(peers, 0, &root))
        return true;
    bool same_kernel = ids_agree(place->kernel, root.place.kernel);
    if (rank == 0 || (same_kernel && ids_agree(place->net_ns, root.place.net_ns)) ||
        (same_kernel && observer->root_translated && !destination->translated)) {
        destination->joined = observer->root_address;
        destination->translated = observer->root_translated;
    }
    return true;
}

bool destination_find(const struct peers *peers, int rank, struct destination *destination)
{
    struct table_entry own = table_entry(&peers->table, peers->rank);

    if (rank < peers->size)
        return find(peers, rank, &own, destination);
    attached_destination(peers->all[rank], destination);
    return true;
}

bool destination_can_dial(const struct peer *peer)
{
    return !peer->attached || !peer->connect.is_lower;
}

void destination_name_ends(const struct peer *peer, struct dial *dial)
{
    dial->self = peer->attached ? &peer->attached->identity : &peer->peers->identity;
    dial->rank = peer->attached ? ATTACH_ID : peer->rank;
}

/* A rank that came from the far side of NAT knows the most. */
static struct table_entry best_observer(const struct table *table)
{
    struct table_entry best = {0};

    for (int rank = 0; rank < table->size && !best.root_translated; rank++) {
        struct table_entry each = table_entry(table, rank);
        if (is_remote(&each.root_address) && (!best.root_address.size || each.root_translated))
            best = each;
    }
    return best;
}

void destination_share_own(const struct peers *peers)
{
    struct join_addresses addresses = peers->local.join;
    struct table_entry observer = best_observer(&peers->table);
    struct destination own;

    if (!observer.root_address.size || !find(peers, peers->rank, &observer, &own))
        return;
    if (own.translated)
        addresses.translated = own.joined;
    else if (!is_remote(&addresses.own))
        addresses.own = own.joined;
    pthread_mutex_lock(&shared.lock);
    shared.owner = peers;
    shared.addresses = addresses;
    pthread_mutex_unlock(&shared.lock);
}

void destination_unshare_own(const struct peers *peers)
{
    pthread_mutex_lock(&shared.lock);
    if (shared.owner == peers)
        shared.addresses = (struct join_addresses){0};
    pthread_mutex_unlock(&shared.lock);
}

struct join_addresses destination_shared_own(void)
{
    pthread_mutex_lock(&shared.lock);
    struct join_addresses addresses = shared.addresses;
    pthread_mutex_unlock(&shared.lock);
    return addresses;
}
