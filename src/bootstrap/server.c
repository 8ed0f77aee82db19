/* The root of a join. */
#include "bootstrap/server.h"

#include "bootstrap/post.h"
#include "net/socket.h"
#include "util/fd.h"
#include "util/memfd.h"
#include "util/text.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { TREE_ABOVE = 32, SHARE_ABOVE = 16 * KIB };
#define TREE_STALL SECOND
#define NEXT_JOIN_PAUSE (20 * MILLISECOND)
#define CLIENT_TIMEOUT (30 * SECOND)

struct accepted_client {
    struct list link;
    struct boot_server *server;
    struct post post;
    bool local, in_tree;
    enum { CLIENT_NEW, CLIENT_WAITING, CLIENT_DISMISSED, CLIENT_ANSWERED } state;
    int slot;
    uint8_t client_id[CLIENT_ID_SIZE];
    uint8_t *reply;
};

int64_t boot_retry_interval(int size)
{
    return later(100 * MILLISECOND, size * MILLISECOND / 2);
}

static void drop_client(struct accepted_client *client)
{
    list_remove(&client->link);
    client->server->client_count--;
    post_close(&client->post);
    free(client->reply);
    free(client);
}

/* A short letter: a number and some bytes. */
static void reply(struct accepted_client *client, enum letter_type type, uint32_t number,
                  const void *bytes, size_t size, int fd)
{
    struct writer writer = writer_on(client->reply, 4 + size);

    put_number(&writer, number, 4);
    put_bytes(&writer, bytes, size);
    post_send(&client->post, (struct letter){type, writer.start, writer.size, fd});
}

static void ask_to_retry(struct accepted_client *client, int64_t pause)
{
    uint8_t bytes[4];
    struct writer writer = writer_on(bytes, sizeof bytes);

    put_number(&writer, (uint64_t)(pause / MILLISECOND), sizeof bytes);
    reply(client, JOIN_RETRY, (uint32_t)client->slot, bytes, sizeof bytes, -1);
    client->state = CLIENT_DISMISSED;
}

static void refuse(struct accepted_client *client, int error, const char *why)
{
    reply(client, JOIN_REFUSED, (uint32_t)error, why, strlen(why), -1);
}

static bool share_table(struct boot_server *server)
{
    const struct table *table = &server->registry.table;
    void *memory;

    if (server->shared_table < 0 && table->length > SHARE_ABOVE) {
        server->shared_table = memfd_make("wireup-table", table->length, false, &memory);
        if (server->shared_table >= 0)
            munmap(memcpy(memory, table->bytes, table->length), table->length);
    }
    return server->shared_table >= 0;
}

/* Sends the outcome, if there is one and it is ours to send. */
static bool answer(struct accepted_client *client)
{
    struct boot_server *server = client->server;
    struct rank_registry *registry = &server->registry;
    struct table *table = &registry->table;

    if (registry->state == REGISTRY_FAILED)
        refuse(client, registry->error, registry->why);
    else if (registry->state == REGISTRY_GATHERING || (client->in_tree && !server->tree_stalled))
        return false;
    else if (client->local && share_table(server))
        reply(client, JOIN_SHARED_TABLE, (uint32_t)table->length, NULL, 0, server->shared_table);
    else
        post_send(&client->post, (struct letter){JOIN_TABLE, table->bytes, table->length, -1});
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
    /* Those who were sent away come back within this, unless they are stopped or dead. */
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

/* Returns the listing, with what the ends of the connection look like from here. */
static struct reader note_translation(const struct accepted_client *client, struct reader given,
                                      uint8_t bytes[TABLE_ENTRY_MAX])
{
    struct writer writer = writer_on(bytes, TABLE_ENTRY_MAX);
    struct table_entry entry = get_table_entry(&given);
    struct address rank = {0}, root = {0};

    if (!client->local) {
        socket_remote_address(client->post.watch.fd, &rank);
        socket_local_address(client->post.watch.fd, &root);
    }
    entry.rank_address = address_same_ip(&rank, &entry.rank_address) ? (struct address){0} : rank;
    entry.root_translated = root.size && !address_same_ip(&root, &entry.root_address);
    put_table_entry(&writer, &entry);
    return reader_of(&writer);
}

static bool take_request(struct accepted_client *client)
{
    struct boot_server *server = client->server;
    struct rank_registry *registry = &server->registry;
    struct reader reader = reader_on(client->post.in.body, client->post.in.size);
    struct join_request request = get_join_request(&reader);
    uint8_t entry[TABLE_ENTRY_MAX];
    int joined = registry->joined;

    if (reader.bad || client->post.in.type != JOIN_REQUEST)
        return false;
    memcpy(client->client_id, request.client_id, CLIENT_ID_SIZE);
    request.entry = note_translation(client, request.entry, entry);
    client->slot = registry_add(registry, &request, clock_now());
    client->in_tree = get_table_entry(&request.entry).in_tree;
    client->state = CLIENT_WAITING;
    if (request.has_table)
        return false;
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
    if (registry->joined != joined && server->on_change)
        server->on_change(server, true, reader_on(client->post.in.body, client->post.in.size));
    if (registry->joined != joined)
        boot_server_update(server);
    return true;
}

static void on_post(struct post *post, enum post_event event)
{
    struct accepted_client *client = container_of(post, struct accepted_client, post);
    struct boot_server *server = client->server;

    if (event == POST_RECEIVED && take_request(client))
        return;
    /* A held rank hangs up when it dies or the tree has served it. After POST_BROKEN it returns. */
    bool released = (client->state == CLIENT_WAITING || client->state == CLIENT_ANSWERED) &&
                    event != POST_BROKEN;
    int slot = released ? registry_find(&server->registry, client->client_id, client->slot) : -1;
    if (slot >= 0 && server->on_change && server->registry.state == REGISTRY_GATHERING)
        server->on_change(server, false, reader_on(client->client_id, CLIENT_ID_SIZE));
    drop_client(client);
    if (slot >= 0) {
        registry_release(&server->registry, slot);
        boot_server_update(server);
    }
}

static void on_accepted(struct listener *listener, int fd, int rank)
{
    struct boot_server *server = container_of(listener, struct boot_server, listener);
    struct accepted_client *client = calloc(1, sizeof *client);
    uint8_t *reply = malloc(4 + ERROR_MAX);
    struct address address;
    bool local = !socket_local_address(fd, &address);

    (void)rank;
    if (!local)
        socket_tune(fd, listener->peer_timeout);
    if (!client || !reply)
        fd_close(&fd);
    if (!client || !reply ||
        post_open(&client->post, listener->poller, fd, JOIN_REQUEST_MAX, on_post) < 0) {
        free(client);
        free(reply);
        return;
    }
    client->server = server;
    client->local = local;
    client->reply = reply;
    list_append(&server->clients, &client->link);
    server->client_count++;
}

int boot_server_open(struct boot_server *server, struct poller *poller, const struct log *log,
                     const uint8_t key[SECRET_SIZE], int size, bool local)
{
    static const struct listener_events events = {.accepted = on_accepted};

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
