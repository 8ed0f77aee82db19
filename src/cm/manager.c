/* The manager's table of connections, and the events that come to it from the peer layer. */
#include "cm/cm.h"

#include "util/text.h"

#include <stdlib.h>

enum { CONNS_PER_RANK_MAX = 1024 };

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
    for (int rank = 0; manager->conns && rank < manager->size; rank++) {
        for (struct cm_conn *conn; (conn = manager->conns[rank]);) {
            manager->conns[rank] = conn->next;
            cm_conn_free(conn);
        }
    }
    free(manager->conns);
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

void cm_callback_end(struct conn_manager *manager)
{
    manager->callback_depth--;
    worker_leave_callbacks(manager->worker);
    worker_signal_user(manager->worker);
}

static struct cm_conn *first_conn(const struct conn_manager *manager, int rank)
{
    return manager->conns ? manager->conns[rank] : NULL;
}

static void find_client(struct cm_conn *conn)
{
    list_each(node, &conn->manager->clients) {
        struct cm_client *client = container_of(node, struct cm_client, link);
        if (!client->is_internal && strcmp(client->name, conn->name) == 0) {
            conn->client = client;
            list_append(&client->conns, &conn->in_client);
        }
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
    struct cm_conn *conn = cm_conn_get(manager, rank, name);
    if (!conn)
        return fail_memory("a handshake");
    if (!conn->client)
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

void cm_peer_lost(struct conn_manager *manager, int rank, int error, const char *why)
{
    for (struct cm_conn *conn = first_conn(manager, rank); conn; conn = conn->next) {
        conn->failure.code = 0; /* whatever else has failed, this is the cause */
        error_set("%s", why);
        cm_conn_abort(conn, error, 0);
        cm_conn_run(conn);
    }
}
