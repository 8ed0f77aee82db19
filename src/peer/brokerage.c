/* What the peers do for the connection managers' broker. */
#include "net/socket.h"
#include "peer/peer.h"
#include "util/fd.h"
#include "util/text.h"

_Static_assert(1 + TIE_NAME_SIZE + LETTER_MAX <= CONTROL_PAYLOAD_MAX, "a letter fits a frame");

static struct peers *peers_of(struct broker *broker)
{
    return container_of(broker, struct peers, broker);
}

static int want(struct broker *broker, int rank)
{
    struct peer *peer = peers_get(peers_of(broker), rank);

    if (!peer)
        return fail_memory("a peer");
    peer_want(peer);
    return peer_is_gone(peer) ? peer_failure(peer) : peer->state == PEER_CONNECTED;
}

static void send_word(struct broker *broker, int rank, enum word word, struct reader bytes)
{
    struct peer *peer = peers_of(broker)->all[rank];

    if (peer->link && !peer_is_gone(peer))
        stream_post(peer->link, (struct frame){.type = FRAME_TIE, .id = word}, bytes, -1);
}

static void locate(struct broker *broker, int rank, struct whereabouts *whereabouts)
{
    struct peers *peers = peers_of(broker);
    struct peer *peer = peers->all[rank];
    char name[PEER_NAME_MAX];
    struct card card;

    *whereabouts = (struct whereabouts){0};
    text_copy(whereabouts->name, sizeof whereabouts->name, peer_name(peers, rank, name));
    if (peer && peer->link && peer->link->is_tcp)
        socket_local_address(peer->link->watch.fd, &whereabouts->link);
    if (!peers_card(peers, rank, &card))
        return;
    whereabouts->is_here = ids_agree(card.place.kernel, peers->presence.card.place.kernel);
    whereabouts->address_count = (int)earlier(card.address_count, BROKER_ADDRESSES_MAX);
    memcpy(whereabouts->addresses, card.addresses,
           (size_t)whereabouts->address_count * sizeof *card.addresses);
}

static const char *keep(struct broker *broker, const char *text)
{
    return peers_keep(peers_of(broker), text);
}

void peers_open_broker(struct peers *peers)
{
    static const struct broker_host host = {want, send_word, locate, keep};
    struct broker *broker = &peers->broker;

    broker->engine = peers->engine;
    broker->settings = peers->settings;
    broker->log = peers->log;
    broker->rank = peers->rank;
    broker->size = peers->size;
    broker->host = &host;
    memcpy(broker->job_secret, peers->identity.key, SECRET_SIZE);
    secret_mix(broker->job_secret, "broker", "", 0);
}
