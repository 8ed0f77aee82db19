/* The bootstrap server. */
#include "bootstrap/server.h"

#include "bootstrap/client.h"
#include "bootstrap/join_relay.h"
#include "bootstrap/tree.h"
#include "net/socket.h"
#include "util/fd.h"
#include "util/memfd.h"
#include "util/text.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { TREE_ABOVE = 32 /* ranks */, REFER_FROM = 8 /* clients */, SHARE_ABOVE = 16 * KIB };
#define TREE_STALL SECOND
#define NEXT_JOIN_PAUSE (20 * MILLISECOND)
#define CLIENT_TIMEOUT (30 * SECOND)

struct accepted_client {
    struct list link;
    struct boot_server *server;
    struct framed_conn conn;
    bool local, in_tree;
    enum { CLIENT_NEW, CLIENT_WAITING, CLIENT_DISMISSED, CLIENT_ANSWERED } state;
    int slot;
    uint8_t id[CLIENT_ID_SIZE];
    struct root_route seen; /* the ends of its connection */
    uint32_t number;        /* once it has sent the requests of others */
    struct list in_relays;
    struct address relay_address;
    int referrals;
};

int64_t boot_retry_interval(int size)
{
    return later(100 * MILLISECOND, size * MILLISECOND / 2);
}

static void drop_client(struct accepted_client *client)
{
    list_remove(&client->link);
    list_remove(&client->in_relays);
    client->server->client_count--;
    framed_close(&client->conn);
    free(client);
}

static void ask_to_retry(struct accepted_client *client, int64_t pause)
{
    uint8_t bytes[4];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, (uint64_t)(pause / MILLISECOND), sizeof bytes);
    framed_send(&client->conn, JOIN_RETRY, client->slot, bytes, sizeof bytes);
    client->state = CLIENT_DISMISSED;
}

static void refuse(struct accepted_client *client, int error, const char *why)
{
    framed_send(&client->conn, JOIN_REFUSED, error, why, strlen(why));
}

void join_send_table(struct framed_conn *conn, const struct table *table, int *shared)
{
    void *memory;

    if (shared && *shared < 0 && table->length > SHARE_ABOVE) {
        *shared = memfd_make("wireup-table", table->length, table->length, false, &memory);
        if (*shared >= 0)
            munmap(memcpy(memory, table->bytes, table->length), table->length);
    }
    if (shared && *shared >= 0)
        framed_send_borrowed(conn, JOIN_SHARED_TABLE, (int)table->length, NULL, 0, *shared);
    else
        framed_send_borrowed(conn, JOIN_TABLE, 0, table->bytes, table->length, -1);
}

/* Sends the outcome, unless there is none yet or the tree is expected to deliver it. */
static bool answer(struct accepted_client *client)
{
    struct boot_server *server = client->server;
    struct rank_registry *registry = &server->registry;

    if (registry->state == REGISTRY_FAILED)
        refuse(client, -registry->failure.code, error_detail(&registry->failure));
    else if (registry->state == REGISTRY_GATHERING || (client->in_tree && !server->tree_stalled))
        return false;
    else
        join_send_table(&client->conn, &registry->table,
                        client->local ? &server->shared_table : NULL);
    client->state = CLIENT_ANSWERED;
    return true;
}

static void answer_all(struct boot_server *server)
{
    list_each(node, &server->clients) {
        struct accepted_client *client = container_of(node, struct accepted_client, link);
        if (client->state == CLIENT_WAITING)
            answer(client);
    }
}

static void end_join(struct boot_server *server)
{
    list_each(node, &server->clients) {
        struct accepted_client *client = container_of(node, struct accepted_client, link);
        if (client->state == CLIENT_WAITING || client->state == CLIENT_ANSWERED)
            drop_client(client);
    }
    timer_stop(&server->timer);
    fd_close(&server->shared_table);
    server->tree_stalled = false;
    server->finished = !server->repeats;
    if (server->repeats)
        registry_reset(&server->registry);
}

static void on_deadline(struct timer *timer)
{
    boot_server_update(container_of(timer, struct boot_server, timer));
}

static void on_stragglers_overdue(struct timer *timer)
{
    end_join(container_of(timer, struct boot_server, timer));
}

static void on_stall(struct timer *timer)
{
    struct boot_server *server = container_of(timer, struct boot_server, timer);
    struct rank_registry *registry = &server->registry;
    /* Clients that were told to retry do so within this time, unless they are stopped or dead. */
    int64_t limit = TREE_STALL + (RETRY_INTERVALS_MAX + 2) * boot_retry_interval(registry->size);

    if (registry->state == REGISTRY_COMPLETE)
        limit = later(limit, registry->deadline - clock_now());
    server->tree_stalled = true;
    answer_all(server);
    timer_start(server->listener.poller, timer, limit, on_stragglers_overdue);
}

void boot_server_update(struct boot_server *server)
{
    struct rank_registry *registry = &server->registry;
    int64_t now = clock_now();

    if (server->finished)
        return;
    if (!server->on_change && registry_decide(registry, now))
        answer_all(server);
    if (registry->state != REGISTRY_GATHERING && registry->answered == registry->joined)
        end_join(server);
    else if (registry->state != REGISTRY_GATHERING)
        timer_start(server->listener.poller, &server->timer, TREE_STALL, on_stall);
    else if (registry->joined && !server->on_change)
        timer_start(server->listener.poller, &server->timer, registry->deadline - now, on_deadline);
}

void boot_server_announce(struct boot_server *server)
{
    answer_all(server);
    boot_server_update(server);
}

/* Rewrites a client's entry to record any NAT: the client has sent both ends of the connection as
 * it sees them, and the server compares those with its own view. */
static struct reader note_translation(const struct root_route *seen, struct reader given,
                                      uint8_t bytes[TABLE_ENTRY_MAX])
{
    struct writer writer = writer_on(bytes, TABLE_ENTRY_MAX);
    struct table_entry entry = get_table_entry(&given);

    entry.rank_address =
        address_same_ip(&seen->own, &entry.rank_address) ? (struct address){0} : seen->own;
    entry.root_translated = seen->root.size && !address_same_ip(&seen->root, &entry.root_address);
    put_table_entry(&writer, &entry);
    return reader_of(&writer);
}

/* Returns false unless it is a TCP connection. */
static bool see_ends(int fd, struct root_route *seen)
{
    if (!socket_local_address(fd, &seen->root))
        return false;
    socket_remote_address(fd, &seen->own);
    return true;
}

/* For a leader, a relay, or one child of a relay, that has gone before the outcome. The ranks
 * behind it that live will come back. */
static void release_all_via(struct rank_registry *registry, struct via gone)
{
    for (int rank = 0; rank < registry->size && registry->state == REGISTRY_GATHERING; rank++) {
        struct via via = registry->slots[rank].via;
        if (via.leader == gone.leader && (!gone.child || via.child == gone.child))
            registry_release(registry, rank);
    }
}

/* Closes a client's connection. With `releases`, the client either has the outcome or has died. */
static void disconnect(struct accepted_client *client, bool releases)
{
    struct boot_server *server = client->server;
    struct rank_registry *registry = &server->registry;
    bool registered = client->state == CLIENT_WAITING || client->state == CLIENT_ANSWERED;
    int slot = releases && registered ? registry_find(registry, client->id, client->slot) : -1;

    if (slot >= 0 && server->on_change && registry->state == REGISTRY_GATHERING)
        server->on_change(server, false, reader_on(client->id, CLIENT_ID_SIZE));
    if (releases && client->number && client->state != CLIENT_DISMISSED)
        release_all_via(registry, (struct via){.leader = client->number});
    drop_client(client);
    if (slot >= 0) {
        registry_release(registry, slot);
        boot_server_update(server);
    }
}

/* Others are unlikely to reach a rank behind NAT. */
static void offer_as_relay(struct accepted_client *client, const struct table_entry *entry)
{
    client->relay_address = entry->tree;
    if (client->state == CLIENT_WAITING && entry->in_tree && !entry->rank_address.size)
        list_append(&client->server->relays, &client->in_relays);
}

/* Fills one relay at a time, which makes for large batches. It takes the newest, so that a relay
 * that does not work is replaced by the first child that comes back. */
static bool refer(struct listener *listener, int fd, uint8_t bytes[REFERRAL_SIZE])
{
    struct boot_server *server = container_of(listener, struct boot_server, listener);
    struct writer writer = writer_on(bytes, REFERRAL_SIZE);
    struct referral referral = {0};

    if (list_empty(&server->relays) || server->client_count < REFER_FROM ||
        server->registry.state != REGISTRY_GATHERING ||
        server->registry.deadline - clock_now() < REFERRAL_MARGIN || !see_ends(fd, &referral.seen))
        return false;
    struct accepted_client *relay =
        container_of(server->relays.prev, struct accepted_client, in_relays);
    referral.relay = relay->relay_address;
    put_referral(&writer, &referral);
    if (++relay->referrals == RELAY_CHILDREN_MAX)
        list_remove(&relay->in_relays);
    return true;
}

static bool on_request(struct accepted_client *client, struct framed_message *message)
{
    struct boot_server *server = client->server;
    struct rank_registry *registry = &server->registry;
    struct reader reader = reader_on(message->body, message->size);
    struct join_request request = get_join_request(&reader);
    uint8_t entry[TABLE_ENTRY_MAX];
    int joined = registry->joined;

    if (reader.bad || client->state != CLIENT_NEW)
        return false;
    memcpy(client->id, request.client_id, CLIENT_ID_SIZE);
    request.entry = note_translation(&client->seen, request.entry, entry);
    client->slot = registry_add(registry, &request, clock_now());
    if (client->slot >= 0)
        registry->slots[client->slot].via = (struct via){0};
    struct table_entry parsed = get_table_entry(&request.entry);
    client->in_tree = parsed.in_tree;
    client->state = CLIENT_WAITING;
    if (request.has_table) {
        disconnect(client, true);
        return true;
    }
    if (client->slot == -EAGAIN) {
        ask_to_retry(client, NEXT_JOIN_PAUSE);
    } else if (client->slot < 0) {
        client->state = CLIENT_DISMISSED;
        refuse(client, -client->slot, error_text());
        log_say(server->listener.log, LOG_WARNING, "refused a process, telling it: %s",
                error_text());
    } else if (!answer(client) && server->client_count > fd_limit() / 2) {
        ask_to_retry(client, boot_retry_interval(registry->size));
    }
    offer_as_relay(client, &parsed);
    if (registry->joined != joined && server->on_change)
        server->on_change(server, true, reader_on(message->body, message->size));
    if (registry->joined != joined)
        boot_server_update(server);
    return true;
}

/* Whoever falls back comes nearer to the server, and what it has said before may arrive later. So a
 * leader's word counts only for a rank that has not come by itself, and a relay's only for a rank
 * that has come no other way. */
static bool may_speak_for(struct via speaker, struct via known)
{
    return speaker.child ? speaker.leader == known.leader && speaker.child == known.child
                         : known.leader != 0;
}

static void take_member(struct accepted_client *leader, int child, const struct root_route *seen,
                        struct join_request request)
{
    struct rank_registry *registry = &leader->server->registry;
    struct via via = {leader->number, child};
    uint8_t entry[TABLE_ENTRY_MAX];
    int joined = registry->joined;

    request.entry = note_translation(seen, request.entry, entry);
    int slot = registry_add(registry, &request, clock_now());
    if (slot < 0 && !request.has_table)
        framed_send(&leader->conn, JOIN_NOT_TAKEN, child, request.client_id, CLIENT_ID_SIZE);
    if (slot < 0 || (registry->joined == joined && !may_speak_for(via, registry->slots[slot].via)))
        return;
    registry->slots[slot].via = via;
    if (request.has_table)
        registry_release(registry, slot);
}

static bool take_members(struct accepted_client *leader, int child, const struct root_route *seen,
                         struct reader requests)
{
    while (requests.left) {
        struct join_request request = get_join_request(&requests);
        if (requests.bad)
            return false;
        take_member(leader, child, seen, request);
    }
    return true;
}

static bool take_relayed(struct accepted_client *relay, struct reader batch)
{
    while (batch.left) {
        struct relayed each = get_relayed(&batch);
        if (batch.bad || !take_members(relay, each.child, &each.seen, each.requests))
            return false;
        if (!each.requests.left)
            release_all_via(&relay->server->registry, (struct via){relay->number, each.child});
    }
    return true;
}

static bool on_message(struct framed_conn *conn, struct framed_message *message)
{
    struct accepted_client *client = container_of(conn, struct accepted_client, conn);
    struct boot_server *server = client->server;
    struct reader body = reader_on(message->body, message->size);

    if (message->type == JOIN_REQUEST)
        return message->size <= JOIN_REQUEST_MAX && on_request(client, message);
    if (server->repeats || (message->type != JOIN_MEMBERS && message->type != JOIN_RELAYED))
        return false;
    if (!client->number)
        client->number = ++server->leaders;
    if (message->type == JOIN_MEMBERS ? !take_members(client, 0, &client->seen, body)
                                      : !take_relayed(client, body))
        return false;
    boot_server_update(server);
    return true;
}

bool join_client_is_gone(const struct framed_conn *conn, enum framed_end why)
{
    int error = conn->send_error;

    return why != FRAMED_GARBLED && (!error || error == EPIPE || error == ECONNRESET);
}

static void on_client_ended(struct framed_conn *conn, enum framed_end why)
{
    disconnect(container_of(conn, struct accepted_client, conn), join_client_is_gone(conn, why));
}

static void on_accepted(struct listener *listener, struct connection connection,
                        struct caller caller)
{
    static const struct framed_protocol protocol = {.last_type = JOIN_RELAYED,
                                                    .body_max = JOIN_RELAYED_MAX,
                                                    .receive = on_message,
                                                    .ended = on_client_ended};
    struct boot_server *server = container_of(listener, struct boot_server, listener);
    struct accepted_client *client = calloc(1, sizeof *client);
    struct root_route seen = {0};
    bool local = !see_ends(connection.fd, &seen);

    (void)caller;
    if (!local)
        socket_tune(connection.fd, listener->peer_timeout);
    if (!client)
        connection_close(&connection);
    if (!client || framed_open_socket(&client->conn, listener->poller, connection, &protocol) < 0) {
        free(client);
        return;
    }
    client->server = server;
    client->local = local;
    client->seen = seen;
    list_init(&client->in_relays);
    list_append(&server->clients, &client->link);
    if (++server->client_count > fd_limit() / 4)
        server->identity.features |= SERVER_IS_CROWDED;
}

int boot_server_open(struct boot_server *server, struct poller *poller, const struct log *log,
                     const uint8_t key[SECRET_SIZE], int size, bool local)
{
    static const struct listener_events events = {.accepted = on_accepted, .refers = refer};

    *server = (struct boot_server){
        .listener = {.poller = poller,
                     .log = log,
                     .self = &server->identity,
                     .events = &events,
                     .peer_timeout = CLIENT_TIMEOUT},
        .identity = {.rank = NO_RANK,
                     .features = (local ? SERVER_ALL_LOCAL : 0) |
                                 (size > TREE_ABOVE ? SERVER_USES_TREE : 0)},
        .shared_table = -1,
    };
    memcpy(server->identity.key, key, SECRET_SIZE);
    list_init(&server->clients);
    list_init(&server->relays);

    int rc = registry_open(&server->registry, size);
    if (rc == 0)
        rc = listener_open(&server->listener);
    if (rc < 0)
        registry_close(&server->registry);
    return rc;
}

void boot_server_close(struct boot_server *server)
{
    listener_close(&server->listener);
    list_each(node, &server->clients)
        drop_client(container_of(node, struct accepted_client, link));
    timer_stop(&server->timer);
    fd_close(&server->shared_table);
    registry_close(&server->registry);
}

void join_trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* ---- The server inside rank 0 ---- */

enum { TRIM_ABOVE = 32 };

int rank0_server_open(struct boot_server *server, struct boot *boot, enum reach reach)
{
    int rc = boot_server_open(server, boot->poller, boot->log, boot->secret, boot->settings->size,
                              reach == REACH_LOCAL);

    server->identity.rank = boot->handshake_id;
    server->identity.encrypt = boot->settings->encrypt;
    return rc;
}

void rank0_server_close(struct boot_server *server)
{
    bool large = server->registry.size > TRIM_ABOVE;

    boot_server_close(server);
    if (large)
        join_trim_heap();
}

static int add_self(struct boot_server *server, struct boot *boot)
{
    struct join_request request = join_request_of(boot);
    uint8_t entry[TABLE_ENTRY_MAX];
    struct writer writer = writer_on(entry, sizeof entry);
    int rc = boot_make_address(boot, server->identity.features & SERVER_ALL_LOCAL ? REACH_LOCAL
                                                                                  : REACH_ANYWHERE);

    if (rc < 0)
        return rc;
    put_table_entry(&writer, &(struct table_entry){.peer_address = boot->own_address});
    request.entry = reader_of(&writer);
    return registry_add(&server->registry, &request, clock_now());
}

/* Appends to the present error text why processes were refused, if any were. */
static void add_refusals(const struct listener *listener, const struct boot *boot)
{
    if (listener->wrong_releases)
        error_set("%s. A process that runs wireup %s was refused, since this one runs %s",
                  error_text(), release_name(listener->last_wrong_release).text,
                  release_name(release_number()).text);
    if (listener->encryption_refusal.code)
        error_set("%s. This rank %s", error_text(), error_detail(&listener->encryption_refusal));
    if (listener->wrong_keys) {
        error_set("%s. A process with another key was refused", error_text());
        key_add_advice(boot);
    }
}

/* A join that goes on without some ranks succeeds, so only a warning can say why they are absent.
 */
static int report_outcome(const struct boot_server *server, const struct boot *boot)
{
    const struct rank_registry *registry = &server->registry;
    const struct listener *listener = &server->listener;

    if (registry->state == REGISTRY_FAILED) {
        int rc = error_raise(&registry->failure);
        add_refusals(listener, boot);
        return rc;
    }
    if (registry->joined < registry->size && (listener->wrong_keys || listener->wrong_releases)) {
        error_set("only %d of %d ranks joined", registry->joined, registry->size);
        add_refusals(listener, boot);
        log_say(boot->log, LOG_WARNING, "%s", error_text());
    }
    return 0;
}

/* A join that goes on without some ranks has no error text in which to say this. */
static void warn_of_refusals(const struct listener *listener)
{
    if (listener->wrong_releases)
        log_say(listener->log, LOG_WARNING,
                "a process that runs wireup %s was refused, since this one runs %s. Use one "
                "release of wireup",
                release_name(listener->last_wrong_release).text,
                release_name(release_number()).text);
    if (listener->wrong_keys)
        log_say(listener->log, LOG_WARNING,
                "a process with another key was refused. Give every rank the same key");
}

int rank0_server_run(struct boot_server *server, struct boot *boot)
{
    struct rank_registry *registry = &server->registry;
    int rc = add_self(server, boot);

    if (rc < 0)
        return rc;
    boot_server_update(server);
    while (registry->state == REGISTRY_GATHERING)
        poller_run(boot->poller, NEVER);
    if (registry->state == REGISTRY_COMPLETE && registry->joined < registry->size)
        warn_of_refusals(&server->listener);
    boot->rank = 0;
    boot->table = registry->table; /* shared with the server until that has finished */
    registry_release(registry, 0);
    boot_server_update(server);
    if (registry->state == REGISTRY_COMPLETE)
        tree_send_table(boot, &server->identity);
    while (!server->finished)
        poller_run(boot->poller, NEVER);
    registry->table = (struct table){0};
    return report_outcome(server, boot);
}
