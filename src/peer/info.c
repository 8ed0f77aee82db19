/* Facts about a peer, as text that stays valid until the job ends. */
#include "net/tls.h"
#include "peer/bulk_paths.h"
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

static const char *from_address(struct peers *peers, int rank, const char *name)
{
    char number[24] = "";
    struct peer_address address;
    uint64_t id = 0;

    if (!peers_address(peers, rank, &address))
        return NULL;
    if (strcmp(name, "host") == 0)
        return peers_keep(peers, address.host);
    if (strcmp(name, "user_namespace") == 0)
        id = address.place.user_ns;
    if (strcmp(name, "pid_namespace") == 0)
        id = address.place.pid_ns;
    if (id)
        text_append(number, sizeof number, "%" PRIu64, id);
    return peers_keep(peers, number);
}

static const char *from_ended(const struct peer *peer, const char *name)
{
    if (strcmp(name, "reason") == 0 && peer_is_gone(peer)) {
        peer_failure(peer);
        return peers_keep(peer->peers, error_text());
    }
    if (strcmp(name, "method") == 0)
        return peer->last_method;
    return strcmp(name, "transport") == 0 ? peer->last_transport : NULL;
}

/* An RDMA path that has failed over. */
static const char *from_link(struct peer *peer, const struct path *path, const char *name)
{
    struct path_info info = {0};

    if (strcmp(name, "transport") == 0)
        return tcp_transport.name;
    if (strcmp(name, "fallback") == 0 || strcmp(name, "reason") == 0)
        return peers_keep(peer->peers, error_detail(&path->device_failure));
    tcp_transport.describe(&(struct path){.link = path->link}, &info);
    return peers_keep(peer->peers, strcmp(name, "method") == 0 ? info.method : info.device);
}

static const char *from_path(struct peer *peer, struct path *path, const char *name)
{
    const char *refusals = path_select_refusals(&peer->select);
    bool fell_back = peer->select.rdma_failed && peer->select.transport == TRANSPORT_TCP;
    struct path_info info = {0};
    char reason[ERROR_MAX] = "";

    if (path_is_on_link(path))
        return from_link(peer, path, name);
    if (strcmp(name, "transport") == 0)
        return path->transport->name;
    if (strcmp(name, "fallback") == 0)
        return fell_back ? peers_keep(peer->peers, refusals) : NULL;
    path->transport->describe(path, &info);
    text_append(reason, sizeof reason, "%s%s", refusals, info.reason);
    return peers_keep(peer->peers, strcmp(name, "method") == 0   ? info.method
                                   : strcmp(name, "device") == 0 ? info.device
                                                                 : reason);
}

static const char *from_encryption(struct peer *peer, const char *name)
{
    const struct tls *tls = peer->link ? peer->link->connection.tls : NULL;
    char cipher[ERROR_MAX] = "";

    if (peer->state != PEER_CONNECTED)
        return NULL;
    if (strcmp(name, "encrypted") == 0)
        return !tls ? "no" : peer->select.transport == TRANSPORT_TCP ? "yes" : "control";
    if (tls)
        text_append(cipher, sizeof cipher, "%s%s", tls_cipher(tls),
                    tls_kernel_encrypts(tls) ? " (kernel TLS)" : "");
    return peers_keep(peer->peers, cipher);
}

/* Its byte counts differ each time, so keeping each text would take ever more memory. */
static const char *list_paths(const struct peer *peer)
{
    enum { LINE_MAX_SIZE = 128 };
    static _Thread_local char text[2 * PATHS_MAX * LINE_MAX_SIZE];

    *text = '\0';
    bulk_paths_describe(peer, text, sizeof text);
    return text;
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
    if (peer && (strcmp(name, "encrypted") == 0 || strcmp(name, "cipher") == 0))
        return from_encryption(peer, name);
    if (strcmp(name, "paths") == 0)
        return peer && peer->state == PEER_CONNECTED && peer->path ? list_paths(peer) : NULL;
    for (size_t i = 0; peer && i < COUNT_OF(of_path); i++)
        if (strcmp(name, of_path[i]) == 0)
            return peer->state == PEER_CONNECTED && peer->path ? from_path(peer, peer->path, name)
                                                               : from_ended(peer, name);
    return from_address(peers, rank, name);
}
