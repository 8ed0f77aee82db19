/* A relay in a join. The children's side is in client.c, and the root's in server.c. */
#include "bootstrap/join_relay.h"

#include "bootstrap/server.h"
#include "net/socket.h"
#include "util/fd.h"

#include <stdlib.h>

enum { RANKS_FOR_EACH_MS = 16, RELAYED_HEADER_MAX = 64 };
#define BATCH_DELAY_MAX (50 * MILLISECOND)
#define HEARTBEAT_INTERVAL (RELAY_SILENCE_MAX / 3)
#define TREE_TIMEOUT (5 * SECOND) /* a root that runs reports a stalled tree sooner */
#define TABLE_TIMEOUT (2 * SECOND)

struct relay_child {
    struct list link;
    struct join_relay *relay;
    struct framed_conn conn;
    int number;
    struct root_route seen;
    uint8_t *bytes;              /* of its own request; NULL until that has come */
    struct join_request request; /* which points into those */
    bool was_sent_table;
};

static struct relay_child *child_at(struct list *node)
{
    return container_of(node, struct relay_child, link);
}

void put_referral(struct writer *writer, const struct referral *referral)
{
    put_number(writer, (uint64_t)address_port(&referral->relay), 2);
    put_address(writer, &referral->relay);
    put_root_route(writer, &referral->seen);
}

struct referral get_referral(struct reader *reader)
{
    int port = (int)get_number(reader, 2);
    struct referral referral = {.relay = get_address(reader, port)};

    referral.seen = get_root_route(reader);
    return referral;
}

struct relayed get_relayed(struct reader *reader)
{
    struct relayed relayed = {.child = get_int(reader)};

    relayed.seen = get_root_route(reader);
    relayed.requests = get_sized(reader, 2);
    reader->bad |= relayed.child < 1;
    return relayed;
}

bool join_relay_has_children(const struct join_relay *relay)
{
    return relay->root && !list_empty(&relay->children);
}

static void forget(struct relay_child *child)
{
    list_remove(&child->link);
    framed_close(&child->conn);
    free(child->bytes);
    free(child);
}

/* ---- To the root ---- */

static void send_batch(struct join_relay *relay)
{
    if (relay->batch.size)
        framed_send(relay->root, JOIN_RELAYED, 0, relay->batch.start, relay->batch.size);
    relay->batch.size = 0;
}

/* A child that has the table may go once the kernel has that news, which then outlives this rank.
 */
static void flush(struct join_relay *relay)
{
    timer_stop(&relay->batch_timer);
    send_batch(relay);
    if (framed_busy(relay->root) || relay->root->send_error)
        return;
    list_each(node, &relay->children) {
        if (child_at(node)->request.has_table) {
            framed_send(&child_at(node)->conn, JOIN_PASSED_ON, 0, NULL, 0);
            forget(child_at(node));
        }
    }
}

static void on_batch_due(struct timer *timer)
{
    flush(container_of(timer, struct join_relay, batch_timer));
}

static void add_to_batch(struct relay_child *child, struct reader requests)
{
    struct join_relay *relay = child->relay;
    int64_t delay = relay->boot->settings->size * MILLISECOND / RANKS_FOR_EACH_MS;

    if (relay->batch.size + RELAYED_HEADER_MAX + requests.left > JOIN_RELAYED_MAX)
        send_batch(relay);
    put_number(&relay->batch, (uint64_t)child->number, 4);
    put_root_route(&relay->batch, &child->seen);
    put_sized(&relay->batch, requests.at, requests.left, 2);
    if (!timer_running(&relay->batch_timer))
        timer_start(relay->boot->poller, &relay->batch_timer, earlier(delay, BATCH_DELAY_MAX),
                    on_batch_due);
}

/* The root is told at once, since the child or a successor may be dialling it. */
static void let_go(struct relay_child *child)
{
    add_to_batch(child, reader_on(NULL, 0));
    send_batch(child->relay);
    forget(child);
}

/* The same, for a child that the root need not wait for. */
static void release(struct relay_child *child)
{
    uint8_t bytes[JOIN_REQUEST_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);

    if (child->bytes) {
        child->request.has_table = true;
        put_join_request(&writer, &child->request);
        add_to_batch(child, reader_of(&writer));
    }
    let_go(child);
}

/* ---- From the children ---- */

/* An empty request says that the child will dial the root itself. */
static bool on_request(struct relay_child *child, struct framed_message *message)
{
    struct reader body = reader_on(message->body, message->size), reader = body;
    struct join_request request = get_join_request(&reader);

    if (!message->size) {
        let_go(child);
        return true;
    }
    if (reader.bad || reader.left)
        return false;
    add_to_batch(child, body);
    free(child->bytes);
    child->bytes = message->body;
    message->body = NULL;
    child->request = request;
    return true;
}

static bool on_message(struct framed_conn *conn, struct framed_message *message)
{
    struct relay_child *child = container_of(conn, struct relay_child, conn);
    struct reader body = reader_on(message->body, message->size);

    child->relay->heard_at = clock_now();
    switch (message->type) {
    case JOIN_ROUTE:
        child->seen = get_root_route(&body);
        return !body.bad;
    case JOIN_MEMBERS:
        add_to_batch(child, body);
        return true;
    case JOIN_REQUEST:
        return on_request(child, message);
    default:
        return false;
    }
}

/* As at the root: a child that hangs up has died, unless this end failed to send to it. */
static void on_ended(struct framed_conn *conn, enum framed_end why)
{
    struct relay_child *child = container_of(conn, struct relay_child, conn);

    if (join_client_is_gone(conn, why))
        release(child);
    else
        let_go(child);
}

/* ---- To the children ---- */

/* Heartbeats stop TCP's keepalives, so this must notice a child whose host has vanished. The flush
 * is for children that had to wait, because the root's connection was full. */
static void on_heartbeat(struct timer *timer)
{
    struct join_relay *relay = container_of(timer, struct join_relay, heartbeat);

    list_each(node, &relay->children) {
        struct relay_child *child = child_at(node);
        if (socket_abandoned(child->conn.socket.fd, relay->boot->settings->peer_timeout))
            release(child);
        else
            framed_send(&child->conn, JOIN_HEARTBEAT, 0, NULL, 0);
    }
    flush(relay);
    timer_start(relay->boot->poller, timer, HEARTBEAT_INTERVAL, on_heartbeat);
}

void join_relay_pass_down(struct join_relay *relay, const struct framed_message *message)
{
    if (!relay->root)
        return;
    list_each(node, &relay->children)
        if (child_at(node)->number == message->number)
            framed_send(&child_at(node)->conn, message->type, 0, message->body, message->size);
}

/* The heartbeat gives each child the whole of RELAY_SILENCE_MAX to read the table. */
void join_relay_send_table(struct join_relay *relay)
{
    if (!relay->root || relay->has_sent_table)
        return;
    relay->has_sent_table = true;
    relay->heard_at = clock_now();
    list_each(node, &relay->children) {
        struct relay_child *child = child_at(node);
        child->was_sent_table = child->bytes && !child->request.has_table;
        if (child->was_sent_table) {
            framed_send(&child->conn, JOIN_HEARTBEAT, 0, NULL, 0);
            join_send_table(&child->conn, &relay->boot->table, NULL);
        }
    }
}

/* ---- Its life ---- */

void join_relay_open(struct join_relay *relay, struct boot *boot, struct framed_conn *root)
{
    *relay = (struct join_relay){.boot = boot, .root = root};
    list_init(&relay->children);
}

void join_relay_close(struct join_relay *relay)
{
    if (!relay->root)
        return;
    list_each(node, &relay->children)
        forget(child_at(node));
    timer_stop(&relay->batch_timer);
    timer_stop(&relay->heartbeat);
    free(relay->batch.start);
    if (relay->last_number)
        join_trim_heap();
    *relay = (struct join_relay){0};
}

/* A host's group may take half of the descriptors, and this rank needs some of its own. */
static bool make_room(struct join_relay *relay, int fd)
{
    if (!relay->root || fd >= fd_limit() / 4 * 3)
        return false;
    if (!relay->batch.start)
        relay->batch = writer_on(malloc(JOIN_RELAYED_MAX), JOIN_RELAYED_MAX);
    return relay->batch.start;
}

void join_relay_take(struct join_relay *relay, struct connection connection)
{
    static const struct framed_protocol protocol = {.last_type = JOIN_ROUTE,
                                                    .body_max = JOIN_MEMBERS_MAX,
                                                    .receive = on_message,
                                                    .ended = on_ended};
    struct relay_child *child = make_room(relay, connection.fd) ? calloc(1, sizeof *child) : NULL;

    if (!child)
        connection_close(&connection);
    if (!child ||
        framed_open_socket(&child->conn, relay->boot->poller, connection, &protocol) < 0) {
        free(child);
        return;
    }
    socket_tune(connection.fd, relay->boot->settings->peer_timeout);
    child->relay = relay;
    child->number = ++relay->last_number;
    list_append(&relay->children, &child->link);
    if (!timer_running(&relay->heartbeat))
        timer_start(relay->boot->poller, &relay->heartbeat, HEARTBEAT_INTERVAL, on_heartbeat);
}

static bool host_has_table(const struct relay_child *child)
{
    return child->was_sent_table && !framed_busy(&child->conn) && !child->conn.send_error &&
           !connection_unacknowledged(&child->conn.socket);
}

void join_relay_finish(struct join_relay *relay)
{
    relay->heard_at = clock_now();
    while (join_relay_has_children(relay)) {
        int64_t due = relay->heard_at + (relay->has_sent_table ? TABLE_TIMEOUT : TREE_TIMEOUT);
        if (clock_now() < due)
            poller_run(relay->boot->poller, due);
        else if (!relay->has_sent_table)
            join_relay_send_table(relay);
        else
            break;
    }
    if (!relay->root)
        return;
    /* A child that is stopped will find the table when it goes on. */
    list_each(node, &relay->children)
        if (host_has_table(child_at(node)))
            release(child_at(node));
    flush(relay);
}
