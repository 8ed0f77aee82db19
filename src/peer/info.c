/* Facts about a peer, as text that stays valid until the job ends. */
#include "peer/peer.h"
#include "util/text.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Keeps one copy of each text, so that asking again costs no memory. */
const char *peers_keep(struct peers *peers, const char *text)
{
    if (!text || !*text)
        return NULL;
    char **kept = tfind(text, &peers->texts, compare);
    if (kept)
        return *kept;
    char *copy = strdup(text);
    if (copy && tsearch(copy, &peers->texts, compare))
        return copy;
    free(copy);
    return NULL;
}

static const char *from_card(struct peers *peers, int rank, const char *name)
{
    char number[24] = "";
    struct peer_address peer_address;
    uint64_t id = 0;

    if (!peers_address(peers, rank, &peer_address))
        return NULL;
    if (strcmp(name, "host") == 0)
        return peers_keep(peers, peer_address.host);
    if (strcmp(name, "user_namespace") == 0)
        id = peer_address.place.user_ns;
    if (strcmp(name, "pid_namespace") == 0)
        id = peer_address.place.pid_ns;
    if (id)
        text_append(number, sizeof number, "%" PRIu64, id);
    return peers_keep(peers, number);
}

static const char *from_path(struct peer *peer, const char *name)
{
    char method[ERROR_MAX] = "", reason[ERROR_MAX] = "", whole[ERROR_MAX] = "";
    struct path *path = peer->state == PEER_CONNECTED ? peer->path : NULL;

    if (strcmp(name, "transport") == 0)
        return path ? path->transport->name : peer->last_transport;
    if (path)
        path->transport->describe(path, method, reason);
    if (strcmp(name, "method") == 0)
        return path ? peers_keep(peer->peers, method) : peer->last_method;
    if (strcmp(name, "fallback") == 0)
        return peer->choice.fell && path && path->transport == &tcp_transport
                   ? peers_keep(peer->peers, peer->refusals)
                   : NULL;
    if (strcmp(name, "device") == 0 && path && path->transport->device)
        return peers_keep(peer->peers, path->transport->device(path));
    if (strcmp(name, "device") == 0)
        return path && path->transport == &tcp_transport && peer->link->is_tcp
                   ? peers_keep(peer->peers, method)
                   : NULL;
    if (!path)
        return peer->why;
    text_append(whole, sizeof whole, "%s%s", peer->refusals ? peer->refusals : "", reason);
    return peers_keep(peer->peers, whole);
}

const char *peers_info(struct peers *peers, int rank, const char *name)
{
    static const char *const states[] = {"idle", "connecting", "connected",
                                         "left", "failed",     "absent"};
    static const char *const of_path[] = {"transport", "method", "device", "reason", "fallback"};
    struct peer *peer = peers->all[rank];

    if (rank == peers->rank || peers_is_absent(peers, rank)) {
        if ((peer = peers_get(peers, rank)))
            peer_want(peer); /* neither has anyone to dial */
    }
    if (strcmp(name, "state") == 0)
        return states[peer ? peer->state : PEER_IDLE];
    for (size_t i = 0; i < COUNT_OF(of_path); i++)
        if (strcmp(name, of_path[i]) == 0)
            return peer ? from_path(peer, name) : NULL;
    return from_card(peers, rank, name);
}
