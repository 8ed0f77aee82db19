/* Facts about a peer, as text that stays valid while its number stands for it. */
#include "net/tls.h"
#include "peer/attach.h"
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
static const char *keep_in(void **texts, const char *text)
{
    if (!text || !*text)
        return NULL;
    char **kept = tfind(text, texts, compare);
    if (kept)
        return *kept;
    char *copy = strdup(text);
    if (copy && tsearch(copy, texts, compare))
        return copy;
    free(copy);
    return NULL;
}

const char *peers_keep(struct peers *peers, const char *text)
{
    return keep_in(&peers->texts, text);
}

/* Attached peers come and go without end, so their texts go with them. */
static const char *keep_about(const struct peer *peer, const char *text)
{
    return keep_in(peer->attached ? &peer->attached->texts : &peer->peers->texts, text);
}

static const char *from_address(struct peers *peers, int rank, const char *name)
{
    char number[24] = "";
    const struct peer *peer = peers->all[rank];
    struct peer_address address;
    uint64_t id = 0;

    if (!peers_address(peers, rank, &address))
        return NULL;
    if (strcmp(name, "user_namespace") == 0)
        id = address.place.user_ns;
    if (strcmp(name, "pid_namespace") == 0)
        id = address.place.pid_ns;
    if (id)
        text_append(number, sizeof number, "%" PRIu64, id);
    const char *text = strcmp(name, "host") == 0 ? address.host : number;
    return peer ? keep_about(peer, text) : peers_keep(peers, text);
}

static const char *from_ended(const struct peer *peer, const char *name)
{
    if (strcmp(name, "reason") == 0 && peer_is_gone(peer)) {
        peer_failure(peer);
        return keep_about(peer, error_text());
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
        return keep_about(peer, error_detail(&path->device_failure));
    tcp_transport.describe(&(struct path){.link = path->link}, &info);
    return keep_about(peer, strcmp(name, "method") == 0 ? info.method : info.device);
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
        return fell_back ? keep_about(peer, refusals) : NULL;
    path->transport->describe(path, &info);
    text_append(reason, sizeof reason, "%s%s", refusals, info.reason);
    return keep_about(peer, strcmp(name, "method") == 0   ? info.method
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
    return keep_about(peer, cipher);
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
