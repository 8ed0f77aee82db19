/* The manager and its clients: their opening and closing, and the events that come from the peer
 * layer. */
#include "cm/cm.h"
#include "util/fd.h"
#include "util/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

enum { CONNS_PER_RANK_MAX = 1024 };
#define POLL_INTERVAL MILLISECOND /* for a `progress` that gives no descriptor */

void cm_open(struct conn_manager *manager)
{
    list_init(&manager->clients);
    list_init(&manager->resources);
}

void cm_close_user_clients(struct conn_manager *manager)
{
    list_each(node, &manager->clients) {
        struct cm_client *client = container_of(node, struct cm_client, link);
        if (client->is_internal)
            continue;
        client->callbacks = (struct cm_callbacks){0};
        cm_client_close(client);
    }
}

void cm_close(struct conn_manager *manager)
{
    while (!list_empty(&manager->resources)) {
        struct cm_resource *resource =
            container_of(manager->resources.prev, struct cm_resource, link);
        list_remove(&resource->link);
        resource->close(resource);
    }
    for (int rank = 0; rank < manager->conns.capacity; rank++)
        cm_peer_released(manager, rank);
    free(manager->conns.all);
    explicit_bzero(manager->job_secret, sizeof manager->job_secret);
}

struct cm_resource *cm_find_resource(const struct conn_manager *manager, const void *key)
{
    list_each(node, &manager->resources)
        if (container_of(node, struct cm_resource, link)->key == key)
            return container_of(node, struct cm_resource, link);
    return NULL;
}

void cm_callback_begin(struct conn_manager *manager)
{
    manager->callback_depth++;
    worker_enter_callbacks(manager->worker);
}

static bool has_user_client(const struct conn_manager *manager)
{
    list_each(node, &manager->clients)
        if (!container_of(node, struct cm_client, link)->is_internal)
            return true;
    return false;
}

void cm_callback_end(struct conn_manager *manager)
{
    manager->callback_depth--;
    worker_leave_callbacks(manager->worker);
    if (has_user_client(manager))
        worker_signal_user(manager->worker);
    else
        worker_signal(manager->worker);
}

static struct cm_conn *first_conn(const struct conn_manager *manager, int rank)
{
    return pointers_get(&manager->conns, rank);
}

static struct cm_conn *find_conn(const struct conn_manager *manager, int rank, const char *name)
{
    struct cm_conn *conn = first_conn(manager, rank);

    while (conn && strcmp(conn->name, name) != 0)
        conn = conn->next;
    return conn;
}

static struct cm_conn *get_conn(struct conn_manager *manager, int rank, const char *name)
{
    struct cm_conn *conn = find_conn(manager, rank, name);

    if (conn || !pointers_reserve(&manager->conns, rank) || !(conn = calloc(1, sizeof *conn)))
        return conn;
    conn->manager = manager;
    conn->rank = rank;
    text_copy(conn->name, sizeof conn->name, name);
    list_init(&conn->in_client);
    list_init(&conn->to_self);
    list_init(&conn->waiters);
    list_init(&conn->next_waiters);
    conn->next = manager->conns.all[rank];
    manager->conns.all[rank] = conn;
    return conn;
}

static void attach_conn(struct cm_client *client, struct cm_conn *conn)
{
    conn->client = client;
    list_remove(&conn->in_client);
    list_append(&client->conns, &conn->in_client);
}

static void find_client(struct cm_conn *conn)
{
    list_each(node, &conn->manager->clients) {
        struct cm_client *client = container_of(node, struct cm_client, link);
        if (!client->is_internal && strcmp(client->name, conn->name) == 0)
            attach_conn(client, conn);
    }
}

int cm_receive(struct conn_manager *manager, int rank, unsigned type, struct reader bytes)
{
    struct reader sent_name = get_sized(&bytes, 1);
    char name[CM_NAME_SIZE] = "";
    int count = 0;

    for (struct cm_conn *conn = first_conn(manager, rank); conn; conn = conn->next)
        count++;
    if (bytes.bad || sent_name.left >= sizeof name || count > CONNS_PER_RANK_MAX)
        return fail(EPROTO, "it sent junk (a malformed handshake, or over %d clients' names)",
                    CONNS_PER_RANK_MAX);
    get_bytes(&sent_name, name, sent_name.left);
    struct cm_conn *conn = get_conn(manager, rank, name);
    if (!conn)
        return fail_memory("a handshake");
    if (!conn->client && rank < manager->size)
        find_client(conn);
    return cm_conn_receive(conn, type, bytes);
}

void cm_peer_connected(struct conn_manager *manager, int rank)
{
    for (struct cm_conn *conn = first_conn(manager, rank); conn; conn = conn->next) {
        conn->awaits_link = false;
        cm_conn_run_soon(conn);
    }
}

bool cm_has_conn(const struct conn_manager *manager, int rank)
{
    return first_conn(manager, rank);
}

void cm_peer_lost(struct conn_manager *manager, int rank, int error, const char *why)
{
    for (struct cm_conn *conn = first_conn(manager, rank); conn; conn = conn->next) {
        conn->failure.code = 0; /* whatever else has failed, this is the cause */
        error_set("%s", why);
        cm_conn_abort(conn, error, 0);
        cm_conn_run(conn);
    }
}

void cm_peer_released(struct conn_manager *manager, int rank)
{
    for (struct cm_conn *conn; (conn = first_conn(manager, rank));) {
        manager->conns.all[rank] = conn->next;
        list_remove(&conn->in_client);
        cm_conn_free(conn);
    }
}

/* ---- A client's `progress` callback ---- */

static bool run_progress(struct cm_client *client, int *fd)
{
    struct worker *worker = client->manager->worker;

    client->manager->callback_depth++;
    worker_enter_callbacks(worker);
    bool worked =
        client->callbacks.progress && client->callbacks.progress(client->callbacks.arg, fd) > 0;
    worker_leave_callbacks(worker);
    client->manager->callback_depth--;
    if (worked)
        worker_signal_user(worker);
    return worked;
}

static bool on_poll(struct poll_source *hook)
{
    int fd = -1;

    return run_progress(container_of(hook, struct cm_client, hook), &fd);
}

static void on_readable(struct watch *watch, uint32_t events)
{
    (void)events;
    poller_discard(&container_of(watch, struct cm_client, watch)->manager->worker->poller, watch);
}

/* The timer only ends the sleep. */
static void on_poll_timer(struct timer *timer)
{
    (void)timer;
}

/* The client may close its descriptor at any time, so each sleep watches a copy. */
static bool on_arm(struct poll_source *hook)
{
    struct cm_client *client = container_of(hook, struct cm_client, hook);
    struct poller *poller = &client->manager->worker->poller;
    int fd = -1;

    poller_discard(poller, &client->watch);
    if (run_progress(client, &fd))
        return false;
    if (fd < 0 || (fd = FD_OPEN(fcntl(fd, F_DUPFD_CLOEXEC, 0))) < 0 ||
        poller_add(poller, &client->watch, fd, EPOLLIN, on_readable) < 0) {
        fd_close(&fd);
        timer_start(poller, &client->poll_timer, POLL_INTERVAL, on_poll_timer);
    }
    return true;
}

static const struct poll_source_ops hook_ops = {.poll = on_poll, .arm = on_arm};

/* ---- Clients ---- */

static int check_name(const struct conn_manager *manager, const char *name, const char *whole)
{
    if (!*name || strlen(name) > CM_CLIENT_NAME_MAX)
        return fail(EINVAL, "a client's name has 1 to %d bytes, but \"%.70s\" has %zu",
                    CM_CLIENT_NAME_MAX, name, strlen(name));
    list_each(node, &manager->clients)
        if (strcmp(container_of(node, struct cm_client, link)->name, whole) == 0)
            return fail(EEXIST,
                        "rank %d already has a client \"%s\": close it, or use another name",
                        manager->rank, name);
    return 0;
}

int cm_client_open(struct cm_client *client, struct conn_manager *manager,
                   const struct cm_driver *driver, const char *name,
                   void (*free)(struct cm_client *))
{
    *client = (struct cm_client){
        .manager = manager, .driver = driver, .free = free, .is_internal = !name, .watch.fd = -1};
    snprintf(client->name, sizeof client->name, "%s:%s", driver->name, name ? name : "");
    if (manager->settings->encrypt == ENCRYPT_ALL)
        return fail(EINVAL, "RDMA and libfabric are not encrypted, so encrypt=all refuses them: "
                            "set encrypt=tcp to allow them");
    int rc = name ? check_name(manager, name, client->name) : 0;
    if (rc < 0)
        return rc;
    list_init(&client->conns);
    list_append(&manager->clients, &client->link);
    return 0;
}

void cm_client_start(struct cm_client *client, const struct cm_callbacks *callbacks)
{
    struct conn_manager *manager = client->manager;

    client->callbacks = *callbacks;
    client->started = true;
    if (callbacks->progress)
        worker_add_hook(manager->worker, &client->hook, &hook_ops);
    for (int rank = 0; !client->is_internal && rank < manager->size; rank++) {
        struct cm_conn *conn = find_conn(manager, rank, client->name);
        if (conn) {
            attach_conn(client, conn);
            cm_conn_run_soon(conn);
        }
    }
}

struct cm_conn *cm_client_conn(const struct cm_client *client, int rank)
{
    struct cm_conn *conn = find_conn(client->manager, rank, client->name);

    return conn && conn->client == client ? conn : NULL;
}

int cm_client_connect(struct cm_client *client, int rank)
{
    struct conn_manager *manager = client->manager;

    if (!client->started)
        return fail(
            EINVAL,
            "client \"%s\" on rank %d cannot connect: it is closing, or has not been started",
            strchr(client->name, ':') + 1, manager->rank);
    struct cm_conn *conn = get_conn(manager, rank, client->name);
    if (!conn)
        return fail_memory("a connection");
    attach_conn(client, conn);
    cm_conn_request(conn);
    return 0;
}

void cm_conn_await(struct cm_conn *conn, struct list *request,
                   void (*end)(struct list *requests, int error, const char *why))
{
    conn->manager->end_requests = end;
    list_append(conn->wanted_next ? &conn->next_waiters : &conn->waiters, request);
    if (!conn->failure.code && conn->handshake.step == CM_STEP_CONNECTED)
        end(&conn->waiters, 0, NULL);
}

static void disconnect(struct cm_conn *conn, const char *verb)
{
    struct conn_manager *manager = conn->manager;

    conn->wanted_next = false;
    list_move_all(&conn->waiters, &conn->next_waiters);

    if (conn->handshake.step || conn->handshake.wanted || conn->handshake.received)
        cm_conn_fail(conn, fail(ECONNRESET, "rank %d %s", manager->rank, verb));
    if (!manager->callback_depth)
        cm_conn_run(conn);
}

void cm_client_disconnect(struct cm_client *client, int rank)
{
    struct cm_conn *conn = cm_client_conn(client, rank);

    if (conn)
        disconnect(conn, "disconnected");
}

static void on_close_due(struct timer *timer)
{
    cm_client_close(container_of(timer, struct cm_client, close_timer));
}

void cm_client_close(struct cm_client *client)
{
    struct conn_manager *manager = client->manager;

    client->started = false;
    if (manager->callback_depth) {
        /* The caller may free what the callbacks use as soon as this returns. */
        client->callbacks = (struct cm_callbacks){0};
        list_each(node, &client->conns)
            disconnect(container_of(node, struct cm_conn, in_client), "closed its client");
        worker_call_soon(manager->worker, &client->close_timer, on_close_due);
        return;
    }
    for (struct list *node; (node = list_pop(&client->conns));) {
        struct cm_conn *conn = container_of(node, struct cm_conn, in_client);
        disconnect(conn, "closed its client");
        conn->client = NULL;
        conn->was_used = false;
        conn->method = conn->device = conn->reason = NULL;
    }
    poller_discard(&manager->worker->poller, &client->watch);
    timer_stop(&client->poll_timer);
    timer_stop(&client->close_timer);
    worker_remove_hook(&client->hook);
    list_remove(&client->link);
    client->free(client);
}

static const char *state_of(const struct cm_conn *conn)
{
    if (!conn || !conn->was_used)
        return "idle";
    if (conn->handshake.step == CM_STEP_CONNECTED && !conn->failure.code)
        return "connected";
    return (conn->handshake.step || conn->handshake.wanted) && !conn->failure.code ? "connecting"
                                                                                   : "failed";
}

const char *cm_client_info(const struct cm_client *client, int rank, const char *name)
{
    const struct cm_conn *conn = cm_client_conn(client, rank);

    if (!conn && (rank < 0 || rank >= client->manager->size))
        return NULL;
    if (strcmp(name, "state") == 0)
        return state_of(conn);
    if (!conn)
        return NULL;
    return strcmp(name, "method") == 0   ? conn->method
           : strcmp(name, "reason") == 0 ? conn->reason
           : strcmp(name, "device") == 0 ? conn->device
                                         : NULL;
}
