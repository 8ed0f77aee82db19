/* Passes the table down a tree. */
#include "bootstrap/tree.h"

#include "bootstrap/registry.h"
#include "net/socket.h"

enum { FAN_OUT = 8 };
#define CONNECT_TIMEOUT SECOND
#define PASS_TIMEOUT (5 * SECOND)

struct tree_child {
    struct boot *boot;
    struct dialer *dialer;
    struct framed_conn conn;
};

static bool on_table(struct framed_conn *conn, struct framed_message *message)
{
    struct boot *boot = container_of(conn, struct tree_node, from_parent)->boot;

    if (message->type == JOIN_TABLE && !boot->table.size) {
        boot_take_table(boot, message->body, message->size, false);
        message->body = NULL;
    }
    framed_close(conn);
    return true;
}

static void on_ended(struct framed_conn *conn, enum framed_end why)
{
    (void)why;
    framed_close(conn);
}

static const struct framed_protocol from_parent = {
    .last_type = JOIN_TABLE, .body_max = FRAMED_BODY_MAX, .receive = on_table, .ended = on_ended};
static const struct framed_protocol from_child = {.ended = on_ended}; /* it sends nothing */

static void on_accepted(struct listener *listener, struct connection connection,
                        struct caller caller)
{
    struct tree_node *tree = container_of(listener, struct tree_node, listener);

    if (caller.purpose.kind == PURPOSE_RELAYED) {
        join_relay_take(tree->relay, connection);
        return;
    }
    framed_close(&tree->from_parent);
    framed_open_socket(&tree->from_parent, listener->poller, connection, &from_parent);
}

int tree_listen(struct tree_node *tree, struct boot *boot, const struct identity *self,
                struct address *address)
{
    static const struct listener_events events = {.accepted = on_accepted};
    const struct settings *settings = boot->settings;
    int fd, port = socket_listen_all(address, 1, settings->first_port, settings->last_port, &fd);

    if (port < 0)
        return port;
    address_set_port(address, port);
    tree->boot = boot;
    tree->listener = (struct listener){.poller = boot->poller,
                                       .log = boot->log,
                                       .self = self,
                                       .events = &events,
                                       .peer_timeout = settings->peer_timeout};
    int opened = listener_open(&tree->listener), added = listener_add(&tree->listener, fd);
    if (opened < 0 || added < 0)
        tree_close(tree);
    return opened < 0 ? opened : added;
}

void tree_close(struct tree_node *tree)
{
    listener_close(&tree->listener);
    framed_close(&tree->from_parent);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct tree_child *child = arg;
    struct boot *boot = child->boot;

    child->dialer = NULL;
    if (result->outcome != DIAL_CONNECTED)
        log_say(boot->log, LOG_INFO, "leaving a rank's table to the root: %s", result->why);
    else if (framed_open_socket(&child->conn, boot->poller, result->connection, &from_child) == 0)
        framed_send_borrowed(&child->conn, JOIN_TABLE, 0, boot->table.bytes, boot->table.length,
                             -1);
}

static void dial_child(struct tree_child *child, struct boot *boot, const struct identity *self,
                       const struct address *address)
{
    struct dial dial = {.poller = boot->poller,
                        .self = self,
                        .rank = self->rank,
                        .connect_timeout = CONNECT_TIMEOUT,
                        .peer_timeout = PASS_TIMEOUT,
                        .done = on_dialled,
                        .arg = child};

    *child = (struct tree_child){.boot = boot};
    child->dialer = dialer_start(&dial, &(struct dial_target){.address = *address}, 1);
}

/* Rank 0 and the ranks that are in the tree have places, in order. The children of place p are the
 * FAN_OUT from p * FAN_OUT + 1 on. */
static int dial_children(struct tree_child *children, struct boot *boot,
                         const struct identity *self)
{
    int place = 0, own_place = 0, count = 0;

    for (int rank = 1; rank < boot->table.size && count < FAN_OUT; rank++) {
        struct table_entry entry = table_entry(&boot->table, rank);
        place += entry.in_tree;
        if (rank == boot->rank)
            own_place = place;
        else if (rank > boot->rank && entry.in_tree && place > own_place * FAN_OUT)
            dial_child(&children[count++], boot, self, &entry.tree);
    }
    return count;
}

void tree_send_table(struct boot *boot, const struct identity *self)
{
    struct tree_child children[FAN_OUT];
    int64_t deadline = clock_after(PASS_TIMEOUT);
    int count = dial_children(children, boot, self);

    for (int i = 0; i < count; i++) {
        while ((children[i].dialer || framed_busy(&children[i].conn)) && clock_now() < deadline)
            poller_run(boot->poller, deadline);
        dialer_cancel(&children[i].dialer);
        framed_close(&children[i].conn);
    }
}
