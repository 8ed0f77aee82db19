/* The peer layer's services to the RDMA connection manager. */
#include "net/socket.h"
#include "peer/attach.h"
#include "util/fd.h"
#include "util/text.h"

_Static_assert(1 + CM_NAME_SIZE + CM_MESSAGE_MAX <= CONTROL_PAYLOAD_MAX, "a message fits a frame");

static struct peers *peers_of(struct conn_manager *manager)
{
    return container_of(manager, struct peers, manager);
}

static int want(struct conn_manager *manager, int rank)
{
    struct peer *peer = peers_get(peers_of(manager), rank);

    if (!peer)
        return fail_memory("a peer");
    peer_want(peer);
    return peer_is_gone(peer) ? peer_failure(peer) : peer->state == PEER_CONNECTED;
}

static void send_message(struct conn_manager *manager, int rank, enum cm_message_type type,
                         struct reader bytes)
{
    struct peer *peer = peers_of(manager)->all[rank];

    if (peer->link && !peer_is_gone(peer))
        control_link_post(peer->link, (struct frame){.type = FRAME_CM, .cm_type = type}, bytes, -1);
}

static void locate(struct conn_manager *manager, int rank, struct cm_location *location)
{
    struct peers *peers = peers_of(manager);
    struct peer *peer = peers->all[rank];
    char name[PEER_NAME_MAX];
    struct peer_address address;

    *location = (struct cm_location){0};
    text_copy(location->name, sizeof location->name, peer_name(peers, rank, name));
    if (peer && peer->link && peer->link->is_tcp)
        location->link = peer->link->local;
    if (!peers_address(peers, rank, &address))
        return;
    if (rank == peers->rank && peers->attachments) /* a job on one host publishes only loopback */
        address = peers->attachments->local.published;
    location->same_host = ids_agree(address.place.kernel, peers->local.published.place.kernel);
    location->address_count = (int)earlier(address.address_count, CM_ADDRESSES_MAX);
    memcpy(location->addresses, address.addresses,
           (size_t)location->address_count * sizeof *address.addresses);
}

static const char *keep(struct conn_manager *manager, const char *text)
{
    return peers_keep(peers_of(manager), text);
}

static bool is_lower(struct conn_manager *manager, int rank)
{
    return peers_of(manager)->all[rank]->connect.is_lower;
}

void peers_open_cm(struct peers *peers)
{
    static const struct cm_peer_ops ops = {want, send_message, locate, keep, is_lower};
    struct conn_manager *manager = &peers->manager;

    manager->worker = peers->worker;
    manager->settings = peers->settings;
    manager->log = peers->log;
    manager->rank = peers->rank;
    manager->size = manager->peers_expected = peers->size;
    manager->peer_ops = &ops;
    memcpy(manager->job_secret, peers->identity.key, SECRET_SIZE);
    secret_mix(manager->job_secret, "cm", "", 0);
}
