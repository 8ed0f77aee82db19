/* The table of peers, and how a peer begins and ends. */
#include "peer/peer.h"

#include "transport/self.h"
#include "util/text.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { DRAIN_PASSES = 1024 };

struct joining {
    struct local_address *own, desk;
    const struct join_addresses *join;
};

static int write_card(void *arg, enum reach reach, struct writer *peer_address)
{
    struct joining *joining = arg;
    struct local_address *own = joining->own;

    own->join = *joining->join;
    int rc = local_address_open(own, reach);
    if (rc == 0)
        peer_address_write(&own->published, peer_address);
    return rc;
}

static int write_desk_card(void *arg, enum reach reach, struct writer *peer_address,
                           struct listener *listener)
{
    struct joining *joining = arg;
    struct local_address *desk = &joining->desk;
    int rc = write_card(&(struct joining){.own = desk, .join = joining->join}, reach, peer_address);

    return rc < 0 ? rc : local_address_hand_over(desk, listener);
}

static int find_targets(void *arg, struct reader bytes,
                        struct dial_target targets[DIAL_TARGETS_MAX])
{
    char notes[ERROR_MAX] = "";
    struct destination root = {0};

    if (!peer_address_read(&root.published, bytes))
        return fail(EPROTO, "its card is malformed");
    int count = dial_targets_list(((struct joining *)arg)->own, &root, targets, notes);
    return count ? count
                 : fail(EHOSTUNREACH, "no address leads to %s from here%s", root.published.host,
                        notes);
}

static int start_listening(struct peers *peers)
{
    struct local_address *local = &peers->local;

    if (local->socket_count == 0)
        return 0;
    peers->listener = (struct listener){.poller = &peers->worker->poller,
                                        .log = peers->log,
                                        .self = &peers->identity,
                                        .events = &link_listener_events,
                                        .peer_timeout = peers->settings->peer_timeout};
    int rc = listener_open(&peers->listener);
    return rc < 0 ? rc : local_address_hand_over(local, &peers->listener);
}

int peers_join(struct peers *peers, struct worker *worker, struct settings *settings,
               struct log *log, const struct boot_allgather *caller)
{
    static const struct boot_address_ops cards = {write_card, write_desk_card, find_targets};
    struct joining joining = {.own = &peers->local, .desk.settings = settings};
    struct boot boot = {.settings = settings,
                        .log = log,
                        .poller = &worker->poller,
                        .addresses = &cards,
                        .arg = &joining,
                        .allgather = caller};

    *peers = (struct peers){
        .worker = worker, .settings = settings, .log = log, .local.settings = settings};
    list_init(&peers->in_use);
    list_init(&peers->lingering);
    cm_open(&peers->manager);
    joining.join = &boot.join;
    if (caller)
        boot.join = destination_shared_own();
    int rc = boot_join(&boot);
    peers->local.join = boot.join;
    local_address_close(&joining.desk);
    peers->table = boot.table;
    if (rc < 0)
        return rc;
    log->rank = peers->rank = peers->identity.rank = boot.rank;
    peers->size = boot.table.size;
    memcpy(peers->identity.key, boot.secret, SECRET_SIZE);
    destination_share_own(peers);
    peers_open_cm(peers);
    peers->all = calloc((size_t)peers->size, sizeof(struct peer *));
    if (!peers->all)
        return fail_memory("the table of peers");
    for (int rank = 0; rank < peers->size; rank++)
        peers->gone += peers_is_absent(peers, rank);
    /* Yama lets only ancestors read our memory. This admits the launcher's other children too. */
    if (boot.launcher > 0 && settings->single_copy)
        prctl(PR_SET_PTRACER, (unsigned long)boot.launcher, 0UL, 0UL, 0UL);
    if (peers->rank == 0)
        local_address_sweep(&peers->local);
    return start_listening(peers);
}

void peers_close(struct peers *peers)
{
    destination_unshare_own(peers);
    listener_close(&peers->listener);
    local_address_close(&peers->local);
    list_each(node, &peers->in_use)
        peer_close_path(container_of(node, struct peer, in_use));
    cm_close(&peers->manager);
    for (struct list *node; (node = list_pop(&peers->in_use));) {
        struct peer *peer = container_of(node, struct peer, in_use);
        dial_stop(peer);
        timer_stop(&peer->hang_up);
        link_close_all(peer);
        free(peer->refusals);
        free(peer->skipped_network);
        free(peer->why);
        free(peer->last_method);
        free(peer);
    }
    for (struct list *node; (node = list_pop(&peers->lingering));)
        stream_close(container_of(node, struct control_link, link));
    tdestroy(peers->texts, free);
    free(peers->all);
    table_free(&peers->table);
    explicit_bzero(&peers->identity, sizeof peers->identity);
}

bool peers_is_absent(const struct peers *peers, int rank)
{
    return !table_entry(&peers->table, rank).peer_address.left;
}

bool peers_address(const struct peers *peers, int rank, struct peer_address *peer_address)
{
    return peer_address_read(peer_address, table_entry(&peers->table, rank).peer_address);
}

const char *peer_name(const struct peers *peers, int rank, char text[PEER_NAME_MAX])
{
    struct peer_address peer_address;

    snprintf(text, PEER_NAME_MAX, "rank %d", rank);
    if (peers_address(peers, rank, &peer_address))
        text_append(text, PEER_NAME_MAX, " (%s)", peer_address.host);
    return text;
}

struct peer *peers_get(struct peers *peers, int rank)
{
    struct peer *peer = peers->all[rank];

    if (peer || !(peer = calloc(1, sizeof *peer)))
        return peer;
    peer->rank = rank;
    peer->peers = peers;
    peer->connect.is_lower = peers->rank < rank;
    list_init(&peer->links);
    list_append(&peers->in_use, &peer->in_use);
    if (peers_is_absent(peers, rank)) {
        peer->state = PEER_ABSENT;
        peer->error = fail(EHOSTUNREACH,
                           "rank %d is absent: it had not come by join_timeout, and the job "
                           "went on without it under min_size",
                           rank);
        peer->why = strdup(error_text());
        simul_connect_end(&peer->connect);
    }
    return peers->all[rank] = peer;
}

static void connect_self(struct peer *peer)
{
    peer->path = self_open(peer->peers->worker);
    if (peer->path)
        peer_connected(peer);
    else
        peer_end(peer, PEER_FAILED, fail_memory("the path from a rank to itself"));
}

void peer_want(struct peer *peer)
{
    if (peer->state > PEER_CONNECTING || !simul_connect_want(&peer->connect))
        return;
    peer->state = PEER_CONNECTING;
    if (peer->rank == peer->peers->rank)
        connect_self(peer);
    else
        dial_schedule(peer);
}

void peer_connected(struct peer *peer)
{
    struct peers *peers = peer->peers;

    peer->state = PEER_CONNECTED;
    peer->path->broken = link_on_broken;
    peer->path->keeper = peer;
    worker_signal(peers->worker);
    int rc = peers->events->connected(peers->arg, peer);
    if (rc < 0) {
        path_break(peer->path, rc);
        return;
    }
    path_activate(peer->path);
    cm_peer_connected(&peers->manager, peer->rank);
    if (peers->log->level >= LOG_INFO) {
        char method[ERROR_MAX] = "", reason[ERROR_MAX] = "";
        peer->path->transport->describe(peer->path, method, reason);
        log_say(peers->log, LOG_INFO, "connected to rank %d over %s (%s): %s%s", peer->rank,
                peer->path->transport->name, method, peer->refusals ? peer->refusals : "", reason);
    }
}

void peer_close_path(struct peer *peer)
{
    struct path *path = peer->path;

    peer->path = NULL;
    if (path)
        path->transport->close(path);
}

/* Frames that the rank put in shared memory outlive its link. */
static void take_last_frames(struct peer *peer)
{
    struct path *path = peer->path;
    char method[ERROR_MAX] = "", reason[ERROR_MAX] = "";

    peer->peers->events->ending(peer->peers->arg, peer);
    for (int i = 0; i < DRAIN_PASSES && path->events; i++)
        if (!worker_poll_source(path->worker, &path->source))
            break;
    path->transport->describe(path, method, reason);
    peer->last_transport = path->transport->name;
    peer->last_method = *method ? strdup(method) : NULL;
}

void peer_end(struct peer *peer, enum peer_state state, int error)
{
    struct peers *peers = peer->peers;
    bool was_connected = peer->state == PEER_CONNECTED;
    char name[PEER_NAME_MAX];

    if (peer_is_gone(peer))
        return;
    peer_name(peers, peer->rank, name);
    if (state == PEER_LEFT)
        error_set("%s has left the job, so rank %d can no longer talk to it", name, peers->rank);
    else
        error_set("rank %d %s %s: %s", peers->rank, was_connected ? "lost" : "cannot reach", name,
                  error_text());
    peer->why = strdup(error_text());
    log_say(peers->log, state == PEER_LEFT ? LOG_DEBUG : LOG_INFO, "%s", error_text());
    peer->error = error;
    peer->died = was_connected && state == PEER_FAILED && !peer->connect.over;
    peer->state = state;
    peers->gone++;
    simul_connect_end(&peer->connect);
    if (was_connected)
        take_last_frames(peer);
    dial_stop(peer);
    peer_close_path(peer);
    link_linger(peer);
    link_close_all(peer);
    worker_signal(peers->worker);
    peers->events->ended(peers->arg, peer);
    cm_peer_lost(&peers->manager, peer->rank, error, peer->why ? peer->why : "the rank is gone");
}

int peer_failure(const struct peer *peer)
{
    return peer->why ? fail(-peer->error, "%s", peer->why)
                     : fail(-peer->error, "rank %d is gone", peer->rank);
}
