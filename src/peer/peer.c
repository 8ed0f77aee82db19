/* The table of peers, and how a peer begins and ends. */
#include "peer/peer.h"

#include "peer/attach.h"
#include "peer/bulk_paths.h"
#include "util/fd.h"
#include "util/text.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { DRAIN_PASSES = 1024 };

/* What the bootstrap's callbacks need. A bootstrap server in this rank listens apart from it. */
struct joining {
    struct local_address *own, server;
    const struct join_addresses *join;
};

static int write_own_address(void *arg, enum reach reach, struct writer *address)
{
    struct joining *joining = arg;
    struct local_address *own = joining->own;

    own->join = *joining->join;
    int rc = local_address_open(own, reach);
    if (rc == 0)
        peer_address_write(&own->published, address);
    return rc;
}

static int write_server_address(void *arg, enum reach reach, struct writer *address,
                                struct listener *listener)
{
    struct joining *joining = arg;
    struct local_address *server = &joining->server;
    int rc =
        write_own_address(&(struct joining){.own = server, .join = joining->join}, reach, address);

    return rc < 0 ? rc : local_address_hand_over(server, listener);
}

static int find_targets(void *arg, struct reader bytes,
                        struct dial_target targets[DIAL_TARGETS_MAX])
{
    char notes[ERROR_MAX] = "";
    struct destination root = {0};

    if (!peer_address_read(&root.published, bytes))
        return fail(EPROTO, "its address is malformed");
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
                                        .keeps_in_poller = true,
                                        .gives_up = true,
                                        .peer_timeout = peers->settings->peer_timeout};
    int rc = listener_open(&peers->listener);
    return rc < 0 ? rc : local_address_hand_over(local, &peers->listener);
}

int peers_join(struct peers *peers, struct worker *worker, struct settings *settings,
               struct log *log, const struct boot_allgather *caller)
{
    static const struct boot_address_ops address_ops = {write_own_address, write_server_address,
                                                        find_targets};
    struct joining joining = {.own = &peers->local, .server.settings = settings};
    struct boot boot = {.settings = settings,
                        .log = log,
                        .poller = &worker->poller,
                        .addresses = &address_ops,
                        .arg = &joining,
                        .allgather = caller};

    *peers = (struct peers){.worker = worker,
                            .settings = settings,
                            .log = log,
                            .local.settings = settings,
                            .held_port = -1};
    list_init(&peers->in_use);
    list_init(&peers->lingering);
    cm_open(&peers->manager);
    joining.join = &boot.join;
    if (caller)
        boot.join = destination_shared_own();
    int rc = boot_join(&boot);
    peers->local.join = boot.join;
    local_address_close(&joining.server);
    peers->table = boot.table;
    if (rc < 0)
        return rc;
    log->rank = peers->rank = peers->identity.rank = boot.rank;
    peers->identity.incarnation = (uint32_t)peers->local.published.incarnation;
    peers->size = boot.table.size;
    peers->identity.encrypt = settings->encrypt;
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

void peer_free(struct peer *peer)
{
    list_remove(&peer->in_use);
    if (peer->attached)
        tdestroy(peer->attached->texts, free);
    free(peer->attached);
    dial_stop(peer);
    timer_stop(&peer->hang_up);
    links_close(peer);
    timer_stop(&peer->loss.timer);
    path_select_free(&peer->select);
    error_clear(&peer->loss.failure);
    free(peer->skipped_network);
    error_clear(&peer->failure);
    free(peer);
}

void peers_close(struct peers *peers)
{
    destination_unshare_own(peers);
    attachments_close(peers);
    listener_close(&peers->listener);
    local_address_close(&peers->local);
    fd_close(&peers->held_port);
    list_each(node, &peers->in_use)
        peer_close_paths(container_of(node, struct peer, in_use));
    cm_close(&peers->manager);
    for (struct list *node; (node = list_pop(&peers->in_use));)
        peer_free(container_of(node, struct peer, in_use));
    for (struct list *node; (node = list_pop(&peers->lingering));)
        control_link_close(link_at(node));
    for (int id = 0; id < TRANSPORTS; id++)
        error_clear(&peers->loaded[id].failure);
    tdestroy(peers->texts, free);
    free(peers->all);
    table_free(&peers->table);
    explicit_bzero(&peers->identity, sizeof peers->identity);
}

bool peers_is_absent(const struct peers *peers, int rank)
{
    return rank < peers->size && !table_address(&peers->table, rank).left;
}

bool peers_address(const struct peers *peers, int rank, struct peer_address *address)
{
    if (rank >= peers->size) {
        const struct attached_peer *attached = peers->all[rank]->attached;
        return peer_address_read(address, reader_on(attached->address, attached->address_size));
    }
    return peer_address_read(address, table_address(&peers->table, rank));
}

uint64_t peers_incarnation(const struct peers *peers, int rank)
{
    struct peer_address address;

    if (peers->all[rank])
        return peers->all[rank]->incarnation;
    return peers_address(peers, rank, &address) ? address.incarnation : 0;
}

const char *peer_name(const struct peers *peers, int rank, char text[PEER_NAME_MAX])
{
    struct peer_address address;

    snprintf(text, PEER_NAME_MAX, "%s %d", rank < peers->size ? "rank" : "attached peer", rank);
    if (peers_address(peers, rank, &address))
        text_append(text, PEER_NAME_MAX, " (%s)", address.host);
    return text;
}

void peer_init(struct peer *peer, struct peers *peers, int rank)
{
    peer->rank = rank;
    peer->peers = peers;
    path_setup_init(peer);
    list_init(&peer->links);
    list_append(&peers->in_use, &peer->in_use);
    peers->all[rank] = peer;
}

static bool defers_segments(const struct peer_address *address, int job_size)
{
    return job_size > address->segments_up_to && address->transport_count &&
           address->transports[0] == TRANSPORT_SHM;
}

struct peer *peers_get(struct peers *peers, int rank)
{
    struct peer *peer = peers->all[rank];
    struct peer_address address;

    if (peer || !(peer = calloc(1, sizeof *peer)))
        return peer;
    if (peers_address(peers, rank, &address)) {
        peer->incarnation = address.incarnation;
        peer->segment_on_demand = defers_segments(&address, peers->size) &&
                                  defers_segments(&peers->local.published, peers->size);
    }
    peer->connect.is_lower = peers->rank < rank;
    peer_init(peer, peers, rank);
    if (peers_is_absent(peers, rank)) {
        peer->state = PEER_ABSENT;
        error_store(&peer->failure,
                    fail(EHOSTUNREACH,
                         "rank %d is absent: it had not come by join_timeout, and the job "
                         "went on without it under min_size",
                         rank));
        simul_connect_end(&peer->connect);
    }
    return peer;
}

void peer_want(struct peer *peer)
{
    struct path *self;

    if (peer->state > PEER_CONNECTING || !simul_connect_want(&peer->connect))
        return;
    peer->state = PEER_CONNECTING;
    if (peer->rank != peer->peers->rank)
        dial_schedule(peer);
    else if ((self = self_open(peer->peers->worker)))
        peer_connected(peer, self);
    else
        peer_end(peer, PEER_FAILED, fail_memory("the path from a rank to itself"));
}

static void on_path_broken(struct path *path)
{
    struct peer *peer = path->opener;

    if (peer->peers->leaving)
        return;
    /* Otherwise the other rank would take the closing of the link for a death. */
    links_hang_up(peer, "it broke off, saying of this rank: ", ECONNRESET);
    peer_lose(peer, PEER_FAILED, -ECONNRESET);
}

void peer_connected(struct peer *peer, struct path *path)
{
    struct peers *peers = peer->peers;

    peer->state = PEER_CONNECTED;
    peer->path = path;
    path->broken = on_path_broken;
    path->opener = peer;
    worker_signal(peers->worker);
    int rc = peers->events->connected(peers->arg, peer);
    if (rc < 0) {
        path_break(path, rc);
        return;
    }
    path_activate(path);
    cm_peer_connected(&peers->manager, peer->rank);
    if (peers->log->level >= LOG_INFO) {
        struct path_info info = {0};
        path->transport->describe(path, &info);
        log_say(peers->log, LOG_INFO, "connected to rank %d over %s (%s): %s%s", peer->rank,
                path->transport->name, info.method, path_select_refusals(&peer->select),
                info.reason);
    }
    if (peer->attached)
        attached_on_connected(peer);
}

static void close_path(struct path **slot)
{
    struct path *path = *slot;

    *slot = NULL;
    if (path)
        path->transport->close(path);
}

void peer_close_paths(struct peer *peer)
{
    close_path(&peer->candidate);
    bulk_paths_close(peer);
    close_path(&peer->path);
}

/* Frames that the rank put in shared memory outlive its link. */
static void take_last_frames(struct peer *peer)
{
    struct path_info info = {0};

    peer->peers->events->ending(peer->peers->arg, peer);
    for (int pass = 0; pass < DRAIN_PASSES && peer->path->events; pass++)
        if (!worker_poll_source(peer->path->worker, &peer->path->source))
            break;
    peer->path->transport->describe(peer->path, &info);
    peer->last_transport = peer->path->transport->name;
    peer->last_method = peers_keep(peer->peers, info.method);
}

static void store_failure(struct peer *peer, enum peer_state state, int error)
{
    error_store(&peer->failure, error);
    peer->failure.peer = peer->rank;
    peer->failure.step = state == PEER_LEFT              ? STEP_LEAVE
                         : peer->state == PEER_CONNECTED ? STEP_COMMUNICATE
                                                         : STEP_CONNECT;
    if (peer->failure.step == STEP_CONNECT && peer->select.bad_setting)
        peer->failure.cause = CAUSE_SETTING;
    int level = state == PEER_LEFT ? LOG_DEBUG : LOG_INFO;
    if (peer->peers->log->level >= level) {
        peer_failure(peer);
        log_say(peer->peers->log, level, "%s", error_text());
    }
}

static void close_paths_and_links(struct peer *peer, bool awaits_goodbye)
{
    if (awaits_goodbye) {
        control_link_copy_borrowed(peer->link);
        peer_close_paths(peer);
        peer_await_goodbye(peer);
    } else {
        peer_close_paths(peer);
        link_linger(peer);
        links_close(peer);
    }
}

static void tell_manager(struct peer *peer, int error)
{
    char why[ERROR_MAX];

    if (!cm_has_conn(&peer->peers->manager, peer->rank))
        return;
    peer_failure(peer);
    text_copy(why, sizeof why, error_text());
    cm_peer_lost(&peer->peers->manager, peer->rank, error, why);
}

void peer_end(struct peer *peer, enum peer_state state, int error)
{
    struct peers *peers = peer->peers;
    bool was_connected = peer->state == PEER_CONNECTED;

    if (peer_is_gone(peer))
        return;
    store_failure(peer, state, error);
    peer->died = was_connected && state == PEER_FAILED && !peer->connect.over;
    peer->state = state;
    peers->gone += !peer->attached;
    simul_connect_end(&peer->connect);
    if (was_connected)
        take_last_frames(peer);
    dial_stop(peer);
    close_paths_and_links(peer, was_connected && peer_goodbye_must_wait(peer));
    worker_signal(peers->worker);
    peers->events->ended(peers->arg, peer);
    tell_manager(peer, error);
    if (peer->attached)
        attached_on_ended(peer);
}

static void on_quiesced(struct timer *timer)
{
    struct peer *peer = container_of(timer, struct peer, loss.timer);

    if (!peer->peers->leaving)
        peer_end(peer, peer->loss.state, error_raise(&peer->loss.failure));
}

void peer_lose(struct peer *peer, enum peer_state state, int error)
{
    int64_t delay = 0;

    if (peer->loss.failure.code) /* the link and a path have both broken; the first cause stands */
        return;
    peer->loss.state = state;
    error_store(&peer->loss.failure, error);
    if (peer->path && peer->path->transport->quiesce)
        delay = peer->path->transport->quiesce(peer->path);
    if (delay)
        timer_start(&peer->peers->worker->poller, &peer->loss.timer, delay, on_quiesced);
    else
        on_quiesced(&peer->loss.timer);
}

int peer_failure(const struct peer *peer)
{
    char name[PEER_NAME_MAX];

    if (peer->attached && peer->state == PEER_LEFT)
        return fail(ECONNRESET,
                    "%s has called wu_forget or wu_leave: free its number with wu_forget",
                    peer_name(peer->peers, peer->rank, name));
    return error_raise_for_user(&peer->failure, peer->peers->rank,
                                peer_name(peer->peers, peer->rank, name));
}
