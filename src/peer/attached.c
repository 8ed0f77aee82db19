/* The numbers of attached peers: giving them out, finding them, and using them again. */
#include "peer/attach.h"

#include "util/fd.h"

#include <search.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 16, REUSE_TRIES = 4 };
enum { SERVERS_EXPECTED = 15 };

/* ---- The job's state ---- */

int attachments_open(struct peers *peers)
{
    if (peers->attachments)
        return 0;
    struct attachments *attachments = calloc(1, sizeof *attachments);
    if (!attachments)
        return fail_memory("attached peers");
    attachments->peers = peers;
    attachments->held_port = -1;
    attachments->identity = peers->identity;
    attachments->identity.rank = ATTACH_ID;
    attachments->local.settings = peers->settings;
    list_init(&attachments->forgotten);
    list_init(&attachments->accepts);
    list_init(&attachments->arriving);
    list_init(&attachments->ready);
    list_init(&attachments->outgoing);
    peers->attachments = attachments;
    int rc =
        key_for_attaching(peers->settings, attachments->identity.key, attachments->default_key);
    if (rc == 0 && (rc = local_address_describe(&attachments->local)) == 0) {
        attachments->local.published.incarnation = peers->local.published.incarnation;
        peers->manager.peers_expected += SERVERS_EXPECTED;
        return 0;
    }
    attachments_close(peers);
    return rc;
}

void attachments_stop(struct peers *peers)
{
    if (!peers->attachments)
        return;
    attach_listener_stop(peers->attachments);
    attach_dial_stop(peers->attachments);
}

static void keep_peer(void *peer)
{
    (void)peer;
}

void attachments_close(struct peers *peers)
{
    struct attachments *attachments = peers->attachments;

    if (!attachments)
        return;
    attachments_stop(peers);
    listener_close(&attachments->listener);
    fd_close(&attachments->held_port);
    tdestroy(attachments->by_incarnation, keep_peer);
    explicit_bzero(&attachments->identity, sizeof attachments->identity);
    free(attachments);
    peers->attachments = NULL;
}

/* Until the pair is connected, a lost connection ends the link, and the attach starts again. */
int attach_open_link(struct peers *peers, struct connection connection, struct control_link **link)
{
    int rc = control_link_open(peers->worker, connection, peers->settings->peer_timeout, link);

    if (rc == 0)
        (*link)->is_resumable = (*link)->is_final = (*link)->is_tcp;
    return rc;
}

static void queue_message(struct attach_setup *setup, enum attach_message_type type,
                          struct attach_ticket ticket)
{
    uint8_t bytes[1 + sizeof ticket + PEER_ADDRESS_MAX];
    struct writer payload = writer_on(bytes, sizeof bytes);

    put_number(&payload, type, 1);
    put_number(&payload, (uint64_t)ticket.number, 4);
    put_number(&payload, ticket.token, 4);
    peer_address_write(&setup->peers->attachments->local.published, &payload);
    control_link_queue(setup->link, (struct frame){.type = FRAME_ATTACH}, reader_of(&payload), -1);
}

void attach_send(struct attach_setup *setup, enum attach_message_type type)
{
    queue_message(setup, type, (struct attach_ticket){0});
    control_link_write(setup->link);
}

/* ---- Finding ---- */

struct peer *attached_at(const struct peers *peers, int rank)
{
    return peers->attachments && rank >= peers->size &&
                   rank - peers->size < peers->attachments->count
               ? peers->all[rank]
               : NULL;
}

bool attached_exists(const struct peers *peers, int rank)
{
    const struct peer *peer = attached_at(peers, rank);

    return peer && !peer->attached->setup && !peer->attached->is_forgotten;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* One process may be attached several times. */
static int compare_peers(const void *left, const void *right)
{
    const struct peer *a = left, *b = right;
    int order = compare_numbers(a->incarnation, b->incarnation);

    return order ? order : compare_numbers(a->attached->serial, b->attached->serial);
}

struct newer_than {
    uint64_t incarnation, serial;
};

static int match_newer(const void *key, const void *node)
{
    const struct newer_than *wanted = key;
    const struct peer *peer = node;
    int order = compare_numbers(wanted->incarnation, peer->incarnation);

    return order ? order : peer->attached->serial <= wanted->serial;
}

struct peer *attached_find(const struct peers *peers, uint64_t incarnation)
{
    struct newer_than wanted = {incarnation, 0};
    struct peer *newest = NULL, **found;

    while (peers->attachments &&
           (found = tfind(&wanted, &peers->attachments->by_incarnation, match_newer))) {
        newest = *found;
        wanted.serial = newest->attached->serial;
    }
    return newest;
}

bool attached_may_send(const struct peers *peers)
{
    const struct attachments *attachments = peers->attachments;

    return attachments && (attachments->by_incarnation || *attachments->address ||
                           !list_empty(&attachments->outgoing));
}

/* ---- A new peer ---- */

/* A number is free once nothing names its peer: no request that the program has yet to collect, no
 * remote region and no sub-job. Only a few are looked at, so a new peer takes constant time. */
static int take_forgotten_number(struct attachments *attachments)
{
    struct peers *peers = attachments->peers;
    struct list *node;

    for (int i = 0; i < REUSE_TRIES && (node = list_pop(&attachments->forgotten)); i++) {
        struct peer *peer = container_of(node, struct attached_peer, in_forgotten)->peer;
        int rank = peer->rank;
        if (peer->holds || !peers->events->release(peers->arg, peer)) {
            list_append(&attachments->forgotten, node);
            continue;
        }
        cm_peer_released(&peers->manager, rank);
        peer_free(peer);
        return rank;
    }
    return -ENOENT;
}

static int take_new_number(struct attachments *attachments)
{
    struct peers *peers = attachments->peers;

    if (attachments->count == attachments->capacity) {
        int capacity = attachments->capacity ? 2 * attachments->capacity : FIRST_CAPACITY;
        struct peer **all =
            reallocarray(peers->all, (size_t)peers->size + (size_t)capacity, sizeof(struct peer *));
        if (!all)
            return -ENOMEM;
        peers->all = all;
        attachments->capacity = capacity;
    }
    return peers->size + attachments->count++;
}

static void take_ticket(struct attach_setup *setup, struct attach_ticket ticket)
{
    struct peer *peer = setup->peer;
    struct attached_peer *attached = peer->attached;

    if (peer->connect.is_lower) {
        ticket.number = peer->rank;
        secret_random(&ticket.token, sizeof ticket.token);
        queue_message(setup, ATTACH_WELCOME, ticket);
        control_link_write(setup->link);
    } else {
        attached->dialled = setup->link->remote;
    }
    attached->identity = setup->peers->attachments->identity;
    attached->identity.rank = ticket.number;
    attached->identity.incarnation = ticket.token;
}

int attached_add(struct attach_setup *setup, const struct attach_message *greeting, bool is_lower)
{
    struct peers *peers = setup->peers;
    struct reader bytes = greeting->address_bytes;
    struct peer *peer = calloc(1, sizeof *peer);
    struct attached_peer *attached = malloc(sizeof *attached + bytes.left);
    int rank = peer && attached ? take_forgotten_number(peers->attachments) : -ENOMEM;

    if (rank == -ENOENT)
        rank = take_new_number(peers->attachments);
    if (rank < 0) {
        free(peer);
        free(attached);
        return fail_memory("an attached peer");
    }
    *attached = (struct attached_peer){.peer = peer, .setup = setup, .address_size = bytes.left};
    attached->serial = ++peers->attachments->last_serial;
    list_init(&attached->in_forgotten);
    get_bytes(&bytes, attached->address, attached->address_size);
    peer->attached = attached;
    peer->incarnation = greeting->address.incarnation;
    peer->connect.is_lower = is_lower;
    peer_init(peer, peers, rank);
    setup->peer = peer;
    take_ticket(setup, greeting->ticket);
    link_adopt(peer, setup->link);
    setup->link = NULL;
    return 0;
}

static void settle(struct peer *peer)
{
    struct attach_setup *setup = peer->attached->setup;

    peer->attached->setup = NULL;
    setup->peer = NULL;
    setup->settled(setup, peer);
}

void attached_on_connected(struct peer *peer)
{
    if (!peer->attached->setup)
        return;
    peer->link->is_final = false;
    reconnect_prepare(peer);
    if (tsearch(peer, &peer->peers->attachments->by_incarnation, compare_peers))
        settle(peer);
    else
        path_break(peer->path, fail_memory("an attached peer"));
}

/* The address that worked counts as the one that the user named. The listener publishes a port only
 * if it listens on its other addresses too. */
void attached_destination(const struct peer *peer, struct destination *destination)
{
    const struct address *dialled = &peer->attached->dialled;
    struct peer_address *published = &destination->published;
    bool is_published = false;

    *destination = (struct destination){0};
    peers_address(peer->peers, peer->rank, published);
    if (!dialled->size || !published->address_count || !address_port(published->addresses)) {
        published->address_count = dialled->size > 0;
        published->addresses[0] = *dialled;
        published->advertised.size = 0;
    }
    for (int i = 0; i < published->address_count; i++) {
        published->networks[i].named = address_same_ip(&published->addresses[i], dialled) &&
                                       address_port(published->addresses) == address_port(dialled);
        is_published |= published->networks[i].named;
    }
    if (!is_published)
        published->advertised = *dialled;
}

/* ---- The end ---- */

static void offer_number(struct peer *peer)
{
    list_append(&peer->peers->attachments->forgotten, &peer->attached->in_forgotten);
}

static void mark_forgotten(struct peer *peer)
{
    peer->attached->is_forgotten = true;
    peer->peers->events->forgotten(peer->peers->arg, peer);
}

void attached_on_ended(struct peer *peer)
{
    tdelete(peer, &peer->peers->attachments->by_incarnation, compare_peers);
    if (peer->attached->setup) {
        mark_forgotten(peer);
        settle(peer);
    }
    if (peer->attached->is_forgotten)
        offer_number(peer);
}

void attached_forget(struct peer *peer)
{
    tdelete(peer, &peer->peers->attachments->by_incarnation, compare_peers);
    mark_forgotten(peer);
    worker_signal(peer->peers->worker);
    if (peer_is_gone(peer))
        offer_number(peer);
    else
        peer_say_goodbye(peer);
}

void attached_abandon(struct attach_setup *setup)
{
    struct peer *peer = setup->peer;

    if (setup->link)
        control_link_close(setup->link);
    setup->link = NULL;
    setup->peer = NULL;
    if (!peer)
        return;
    peer->attached->setup = NULL;
    if (setup->peers->leaving) /* it ends with all the others */
        peer->attached->is_forgotten = true;
    else
        attached_forget(peer);
}
