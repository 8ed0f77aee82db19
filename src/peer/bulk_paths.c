/* Keeps the bulk paths that a peer should have, and says when a network fails or returns. */
#include "peer/bulk_paths.h"

#include "peer/attach.h"
#include "util/text.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SLOW_FACTOR = 10 };
#define SEARCH_EVERY (10 * SECOND) /* a network has no route while its link is down */
#define FIRST_PAUSE (100 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)
#define LONGEST_FUTILE_PAUSE (60 * SECOND) /* for a network that has never worked */

bool bulk_paths_are_possible(const struct peer *peer)
{
    const struct peers *peers = peer->peers;

    if (peer->state != PEER_CONNECTED || peers->leaving || peers->settings->paths == 1)
        return false;
    const struct transport *transport = peer->path->transport;
    return transport->list_networks || (transport == &tcp_transport && peer->link->is_tcp);
}

static struct bulk_paths *make_paths(struct peer *peer)
{
    if (!peer->bulk && (peer->bulk = calloc(1, sizeof *peer->bulk)))
        peer->bulk->first_network = -1;
    return peer->bulk;
}

static struct bulk_path *make_path(struct peer *peer, int slot, bool is_own)
{
    struct bulk_path **place = is_own ? &peer->bulk->own[slot] : &peer->bulk->incoming[slot];

    if (!*place && (*place = malloc(sizeof **place)))
        **place = (struct bulk_path){.peer = peer, .slot = slot, .is_own = is_own};
    return *place;
}

struct bulk_path *bulk_paths_incoming(struct peer *peer, int slot)
{
    return slot && make_paths(peer) ? make_path(peer, slot, false) : NULL;
}

static void free_path(struct bulk_path **place)
{
    if (!*place)
        return;
    (*place)->state = BULK_CLOSED;
    bulk_path_release(*place);
    error_clear(&(*place)->failure);
    free(*place);
    *place = NULL;
}

void bulk_paths_close(struct peer *peer)
{
    for (int slot = 1; peer->bulk && slot < PATHS_MAX; slot++) {
        free_path(&peer->bulk->own[slot]);
        free_path(&peer->bulk->incoming[slot]);
    }
    free(peer->bulk);
    peer->bulk = NULL;
}

/* ---- The networks ---- */

const struct local_address *bulk_paths_own_address(const struct peer *peer)
{
    return peer->attached ? &peer->peers->attachments->local : &peer->peers->local;
}

bool bulk_paths_peer_address(const struct peer *peer, struct peer_address *address)
{
    struct destination destination;

    if (!destination_can_dial(peer))
        return peers_address(peer->peers, peer->rank, address);
    if (!destination_find(peer->peers, peer->rank, &destination))
        return false;
    *address = destination.published;
    return true;
}

static void find_tcp_networks(struct peer *peer, bool is_due)
{
    const struct local_address *local = bulk_paths_own_address(peer);
    struct bulk_paths *paths = peer->bulk;
    const struct control_link *link = peer->link;
    struct peer_address other;

    if ((!is_due && address_same_ip(&link->local, &paths->first_source)) ||
        !bulk_paths_peer_address(peer, &other) ||
        (ids_agree(other.place.kernel, local->published.place.kernel) &&
         ids_agree(other.place.net_ns, local->published.place.net_ns)))
        return;
    int first =
        networks_add_connected(&paths->networks, local, &other, &link->local, &link->remote);
    if (first >= 0) {
        paths->first_source = link->local;
        paths->first_network = first;
        paths->states[first].has_worked = true;
    }
    if (paths->first_network >= 0)
        networks_add_shared(&paths->networks, local, &other);
}

static void find_networks(struct peer *peer, int64_t now)
{
    struct bulk_paths *paths = peer->bulk;
    struct path *first = peer->path;
    bool is_due = now >= paths->search_at;

    if (is_due)
        paths->search_at = now + SEARCH_EVERY;
    if (!first->transport->list_networks)
        find_tcp_networks(peer, is_due);
    else if (is_due)
        paths->networks.count =
            first->transport->list_networks(first, paths->networks.all, &paths->first_network);
}

struct bulk_paths *bulk_paths_get(struct peer *peer, int64_t now)
{
    if (!bulk_paths_are_possible(peer) || !make_paths(peer) || peer->bulk->are_refused)
        return NULL;
    peer->bulk->first_is_down = path_is_on_link(peer->path);
    if (now >= peer->bulk->search_at)
        find_networks(peer, now);
    return peer->bulk;
}

static bool works(const struct bulk_paths *paths, int network)
{
    return network == paths->first_network ? !paths->first_is_down
                                           : !paths->states[network].is_down;
}

/* One that claims under a tenth of the best speed is usually for management. It is kept in reserve.
 */
static bool is_worth_using(const struct bulk_paths *paths, int network)
{
    const struct network *all = paths->networks.all;

    for (int i = 0; i < paths->networks.count; i++)
        if (works(paths, i) && (int64_t)all[network].speed * SLOW_FACTOR < all[i].speed)
            return false;
    return true;
}

int64_t bulk_paths_speed(const struct bulk_paths *paths)
{
    int64_t sum = 0;

    for (int i = 0; i < paths->networks.count; i++)
        sum += works(paths, i) && is_worth_using(paths, i) ? paths->networks.all[i].speed : 0;
    return sum;
}

bool bulk_paths_have_second_network(const struct bulk_paths *paths, int64_t now)
{
    for (int i = 0; i < paths->networks.count; i++) {
        const struct network_state *state = &paths->states[i];
        if (i != paths->first_network && paths->networks.all[i].can_open &&
            is_worth_using(paths, i) && (state->has_worked || now >= state->retry_at))
            return true;
    }
    return false;
}

bool bulk_paths_take_streams(const struct bulk_paths *paths)
{
    for (int i = 0; i < paths->networks.count; i++)
        if (paths->networks.all[i].takes_streams && works(paths, i) && is_worth_using(paths, i))
            return true;
    return false;
}

unsigned bulk_paths_open_set(const struct peer *peer)
{
    const struct bulk_paths *paths = peer->bulk;
    unsigned set = 0;

    for (int slot = 1; slot < PATHS_MAX; slot++)
        set |= (unsigned)(paths->own[slot] && paths->own[slot]->state == BULK_UP) << slot;
    if (path_is_on_link(peer->path))
        return set;
    return set | (!set || paths->first_network < 0 || is_worth_using(paths, paths->first_network));
}

/* ---- Opening and retiring ---- */

static bool open_one(struct peer *peer, int network)
{
    struct bulk_paths *paths = peer->bulk;

    for (int slot = 1; slot < peer->peers->settings->paths && !paths->are_refused; slot++) {
        if (paths->own[slot] && paths->own[slot]->state != BULK_CLOSED)
            continue;
        struct bulk_path *bulk = make_path(peer, slot, true);
        if (!bulk)
            return false;
        bulk->network = network;
        bulk_path_open(bulk, &paths->networks.all[network], paths->states[network].tries);
        return true;
    }
    return false;
}

/* A network that is down is tried with one stream. */
static int streams_for(const struct bulk_paths *paths, int network, int streams)
{
    if (!paths->networks.all[network].can_open || !is_worth_using(paths, network))
        return network == paths->first_network;
    if (paths->states[network].is_down)
        return 1 + (network == paths->first_network && streams > 1);
    return paths->networks.all[network].takes_streams ? streams : 1;
}

/* Counts each network's streams, and retires those beyond its share. Returns as bulk_paths_tend. */
static bool retire_spare(struct bulk_paths *paths, int streams, int counts[PATHS_MAX])
{
    bool is_settled = true;

    if (paths->first_network >= 0)
        counts[paths->first_network] = 1;
    for (int slot = 1; slot < PATHS_MAX; slot++) {
        struct bulk_path *bulk = paths->own[slot];
        if (!bulk || bulk->state == BULK_CLOSED)
            continue;
        if (bulk->state == BULK_UP &&
            counts[bulk->network] >= streams_for(paths, bulk->network, streams))
            bulk->state = BULK_RETIRING;
        counts[bulk->network] += bulk->state != BULK_RETIRING;
        if (bulk->state == BULK_RETIRING && !bulk->fragments)
            bulk_path_end(bulk, 0);
        is_settled &= bulk->state == BULK_UP || paths->states[bulk->network].is_down;
    }
    return is_settled;
}

bool bulk_paths_tend(struct peer *peer, int streams, int64_t now)
{
    struct bulk_paths *paths = peer->bulk;
    int counts[PATHS_MAX] = {0};

    paths->first_is_down = path_is_on_link(peer->path);
    find_networks(peer, now);
    bool is_settled = retire_spare(paths, streams, counts);
    /* In rounds, so that every network has one before the slots run out. */
    for (int round = 1; round <= streams; round++) {
        for (int i = 0; i < paths->networks.count; i++) {
            if (counts[i] >= round || round > streams_for(paths, i, streams) ||
                now < paths->states[i].retry_at || !open_one(peer, i))
                continue;
            counts[i]++;
            is_settled &= paths->states[i].is_down;
        }
    }
    return is_settled;
}

/* ---- Failing and returning ---- */

/* Each of this host's links is warned of once, since its failure would bring that for every peer.
 * The failure of the first path's network is that path's to report. */
static void report_failure(struct bulk_path *bulk, bool was_in_use)
{
    struct peer *peer = bulk->peer;
    struct peers *peers = peer->peers;
    const struct network *network = &peer->bulk->networks.all[bulk->network];
    uint64_t bit = UINT64_C(1) << network->link % 64;
    char name[PEER_NAME_MAX];

    error_raise(&bulk->failure);
    if (bulk_path_is_essential(bulk)) {
        path_break(peer->path,
                   fail(ECONNRESET, "the path over %s has failed: %s. Run wireup check --each-port",
                        network->name, error_detail(&bulk->failure)));
        return;
    }
    peer_name(peers, peer->rank, name);
    if (!was_in_use || bulk->network == peer->bulk->first_network) {
        log_say(peers->log, LOG_INFO, "no further path to %s over %s: %s", name, network->name,
                error_text());
        return;
    }
    log_say(peers->log, peers->failed_links & bit ? LOG_INFO : LOG_WARNING,
            "the path to %s over %s has failed: %s. The other paths carry its traffic until it is "
            "back. If this lasts, run wireup check --each-port",
            name, network->name, error_text());
    peers->failed_links |= bit;
}

void bulk_paths_note_change(struct bulk_path *bulk)
{
    struct peer *peer = bulk->peer;
    struct network_state *state = &peer->bulk->states[bulk->network];

    if (bulk->state == BULK_UP) {
        log_say(peer->peers->log, LOG_INFO, "opened a further path to rank %d over %s", peer->rank,
                peer->bulk->networks.all[bulk->network].name);
        state->is_down = false;
        return;
    }
    state->bytes += bulk->bytes;
    state->has_worked |= bulk->bytes != 0;
    if (!bulk->failure.code)
        return;
    /* One that opens and then passes nothing, as with too small an MTU, stalls each transfer that
     * tries it. The other rank may also refuse one that has opened. */
    bool is_black_hole = bulk->was_up && !bulk->bytes && bulk->failure.code == -ETIMEDOUT;
    report_failure(bulk, bulk->bytes || is_black_hole);
    if (bulk->bytes)
        state->pause = 0;
    else if (bulk->was_up) /* each such try wastes a fragment */
        state->pause = later(state->pause, SECOND);
    state->tries += !state->bytes && (!bulk->was_up || is_black_hole);
    state->is_down = true;
    state->pause = earlier(
        later(2 * state->pause, FIRST_PAUSE),
        state->has_worked && (bulk->bytes || !bulk->was_up) ? LONGEST_PAUSE : LONGEST_FUTILE_PAUSE);
    state->retry_at = clock_now() + state->pause;
}

/* ---- For wu_peer_info ---- */

static void describe(struct path *path, const char *state, uint64_t bytes, char *text,
                     size_t capacity)
{
    bool is_incoming = strcmp(state, "incoming") == 0;
    bool is_tcp = path->transport == &tcp_transport;
    struct path_info info = {0};

    path->transport->describe(path, &info);
    text_append(text, capacity, "transport=%s device=%s state=%s", path->transport->name,
                *info.device ? info.device : "none", state);
    if (is_tcp || !is_incoming) /* a device does not say what has been written to this rank */
        text_append(text, capacity, " %s=%" PRIu64, is_incoming ? "received" : "sent", bytes);
    text_append(text, capacity, " encrypted=%s\n",
                is_tcp && path->link->connection.tls ? "yes" : "no");
}

void bulk_paths_describe(const struct peer *peer, char *text, size_t capacity)
{
    const struct bulk_paths *paths = peer->bulk;

    describe(peer->path, path_is_on_link(peer->path) ? "down" : "up", peer->first_path_bytes, text,
             capacity);
    for (int i = 0; paths && i < 2 * PATHS_MAX; i++) {
        const struct bulk_path *bulk =
            (i < PATHS_MAX ? paths->own : paths->incoming)[i % PATHS_MAX];
        if (bulk && bulk->state == BULK_UP)
            describe(bulk->path, bulk->is_own ? "up" : "incoming", bulk->bytes, text, capacity);
    }
    for (int i = 0; paths && i < paths->networks.count; i++)
        if (i != paths->first_network && !works(paths, i))
            text_append(text, capacity, "transport=%s device=%s state=down sent=%" PRIu64 "\n",
                        peer->path->transport->name, paths->networks.all[i].name,
                        paths->states[i].bytes);
}
