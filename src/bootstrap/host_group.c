/* The leader of a host's ranks in a join. The members' side is in client.c. */
#include "bootstrap/host_group.h"

#include "bootstrap/server.h"
#include "net/socket.h"
#include "util/fd.h"

#include <stdlib.h>

enum {
    GROUP_ABOVE = 32 /* ranks in the job */,
    GROUPS_MAX = 64,
    NAME_BYTES = 12,
    RANKS_FOR_EACH_MS = 32
};
#define SETTLE_MAX (200 * MILLISECOND)

struct group_member {
    struct list link;
    struct host_group *group;
    struct framed_conn conn;     /* closed once it has the table, or has gone */
    uint8_t *bytes;              /* of its request; NULL until that has come */
    struct join_request request; /* which points into those */
    int64_t deadline;
    bool is_reported;
};

static struct group_member *member_at(struct list *node)
{
    return container_of(node, struct group_member, link);
}

void put_root_route(struct writer *writer, const struct root_route *route)
{
    put_number(writer, route->features, 4);
    put_optional_address(writer, &route->own);
    put_optional_address(writer, &route->root);
}

struct root_route get_root_route(struct reader *reader)
{
    struct root_route route = {.features = (uint32_t)get_number(reader, 4)};

    route.own = get_optional_address(reader);
    route.root = get_optional_address(reader);
    return route;
}

void send_root_route(struct framed_conn *conn, const struct root_route *route)
{
    uint8_t bytes[sizeof *route];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_root_route(&writer, route);
    framed_send(conn, JOIN_ROUTE, 0, bytes, writer.size);
}

/* Ranks share a group only if the root would treat their connections alike. */
bool host_group_locate(const struct boot *boot, const char *root_name, int number,
                       struct address *address)
{
    char name[12 + 2 * NAME_BYTES + 1] = "wireup-join-";
    uint8_t hash[SECRET_SIZE];

    if (boot->settings->size <= GROUP_ABOVE || boot->env.local_size == 1 || number >= GROUPS_MAX)
        return false;
    memcpy(hash, boot->secret, SECRET_SIZE);
    secret_mix(hash, "host group", root_name, strlen(root_name));
    secret_mix(hash, "encrypt", &boot->settings->encrypt, sizeof boot->settings->encrypt);
    secret_mix(hash, "number", &number, sizeof number);
    secret_hex(name + strlen(name), hash, NAME_BYTES);
    *address = address_abstract(name);
    return true;
}

static void note_change(struct group_member *member)
{
    member->is_reported = false;
    member->group->has_news = true;
    member->group->changed_at = clock_now();
}

/* A request with `has_table` tells the root not to wait for that rank. */
static void release(struct group_member *member)
{
    framed_close(&member->conn);
    member->request.has_table = true;
    if (member->bytes)
        note_change(member);
}

/* Unlike `release`, it leaves the member's place at the root as it is. */
static void forget(struct group_member *member)
{
    list_remove(&member->link);
    framed_close(&member->conn);
    free(member->bytes);
    free(member);
}

/* An empty request says that the member will dial the root itself. */
static bool on_request(struct framed_conn *conn, struct framed_message *message)
{
    struct group_member *member = container_of(conn, struct group_member, conn);
    struct reader reader = reader_on(message->body, message->size);
    struct join_request request = get_join_request(&reader);

    if (!message->size) {
        forget(member);
        return true;
    }
    if (reader.bad || member->bytes)
        return false;
    member->bytes = message->body;
    message->body = NULL;
    member->request = request;
    member->deadline = clock_after(request.time_left);
    member->group->count++;
    note_change(member);
    return true;
}

static void on_ended(struct framed_conn *conn, enum framed_end why)
{
    (void)why;
    release(container_of(conn, struct group_member, conn));
}

static void on_accepted(struct listener *listener, struct connection connection,
                        struct caller caller)
{
    static const struct framed_protocol protocol = {.last_type = JOIN_REQUEST,
                                                    .body_max = JOIN_REQUEST_MAX,
                                                    .receive = on_request,
                                                    .ended = on_ended};
    struct host_group *group = container_of(listener, struct host_group, listener);
    struct group_member *member = calloc(1, sizeof *member);

    (void)caller;
    if (!member)
        connection_close(&connection);
    if (!member || framed_open_socket(&member->conn, listener->poller, connection, &protocol) < 0) {
        free(member);
        return;
    }
    member->group = group;
    list_append(&group->members, &member->link);
    if (connection.fd >= fd_limit() / 2) { /* the leader needs descriptors of its own */
        framed_send(&member->conn, JOIN_RETRY, -1, NULL, 0);
        forget(member);
        return;
    }
    group->changed_at = clock_now();
    if (group->has_route)
        send_root_route(&member->conn, &group->route);
}

int host_group_open(struct host_group *group, struct boot *boot, const struct identity *self,
                    const struct address *address)
{
    static const struct listener_events events = {.accepted = on_accepted};
    int fd = socket_listen(address);

    if (fd < 0)
        return fd;
    *group = (struct host_group){.boot = boot,
                                 .listener = {.poller = boot->poller,
                                              .log = boot->log,
                                              .self = self,
                                              .events = &events,
                                              .peer_timeout = boot->settings->peer_timeout}};
    list_init(&group->members);
    int opened = listener_open(&group->listener), added = listener_add(&group->listener, fd);
    if (opened < 0 || added < 0)
        host_group_close(group);
    return opened < 0 ? opened : added;
}

void host_group_close(struct host_group *group)
{
    if (!group->boot)
        return;
    listener_close(&group->listener);
    list_each(node, &group->members)
        forget(member_at(node));
    *group = (struct host_group){0};
}

void host_group_set_route(struct host_group *group, const struct root_route *route)
{
    if (!group->boot || group->has_route)
        return;
    group->route = *route;
    group->has_route = true;
    group->changed_at = clock_now();
    list_each(node, &group->members)
        send_root_route(&member_at(node)->conn, route);
}

/* Only the root of a large job sends leaders away, so that a late member costs another visit. */
int64_t host_group_settles_at(const struct host_group *group)
{
    if (!group->boot || group->count + 1 == group->boot->env.local_size)
        return 0;
    int64_t pause = group->boot->settings->size / RANKS_FOR_EACH_MS * MILLISECOND;
    return earlier(group->changed_at + earlier(pause, SETTLE_MAX), group->boot->deadline);
}

void host_group_report(struct host_group *group, struct framed_conn *root, bool is_new)
{
    uint8_t bytes[JOIN_MEMBERS_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);

    if (!group->boot || !root->poller || !(group->has_news || is_new))
        return;
    group->has_news = false;
    list_each(node, &group->members) {
        struct group_member *member = member_at(node);
        if (!member->bytes || (member->is_reported && !is_new))
            continue;
        if (writer.size + JOIN_REQUEST_MAX > sizeof bytes) {
            framed_send(root, JOIN_MEMBERS, 0, bytes, writer.size);
            writer = writer_on(bytes, sizeof bytes);
        }
        member->is_reported = true;
        member->request.time_left = member->deadline - clock_now();
        put_join_request(&writer, &member->request);
    }
    if (writer.size)
        framed_send(root, JOIN_MEMBERS, 0, bytes, writer.size);
}

void host_group_dismiss(struct host_group *group, struct reader client_id)
{
    if (!group->boot || client_id.left != CLIENT_ID_SIZE)
        return;
    list_each(node, &group->members)
        if (memcmp(member_at(node)->request.client_id, client_id.at, CLIENT_ID_SIZE) == 0)
            forget(member_at(node));
}

static bool is_in_table(const struct group_member *member, const struct table *table)
{
    struct reader entry = member->request.entry;

    return member->bytes &&
           table_find(table, get_table_entry(&entry).peer_address, member->request.rank) >= 0;
}

void host_group_deliver(struct host_group *group)
{
    if (!group->boot)
        return;
    const struct table *table = &group->boot->table;
    int shared = -1;

    listener_close(&group->listener);
    list_each(node, &group->members) {
        struct group_member *member = member_at(node);
        if (!member->conn.poller)
            continue;
        bool is_due = is_in_table(member, table);
        if (is_due)
            join_send_table(&member->conn, table, &shared);
        if (is_due && !framed_busy(&member->conn) && !member->conn.send_error)
            release(member);
        else
            forget(member);
    }
    fd_close(&shared);
}
