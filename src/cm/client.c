/* A client: its ties, and its turn in every wait. */
#include "cm/broker.h"
#include "util/fd.h"

#include <fcntl.h>
#include <stdio.h>

#define NAP MILLISECOND

/* ---- Progress ---- */

static bool run_progress(struct client *client, int *fd)
{
    struct engine *engine = client->broker->engine;
    bool passing = engine->passing;

    client->broker->depth++;
    engine->passing = true;
    bool worked = client->calls.progress && client->calls.progress(client->calls.arg, fd) > 0;
    engine->passing = passing;
    client->broker->depth--;
    if (worked)
        engine_notice(engine);
    return worked;
}

static bool on_poll(struct pump *pump)
{
    int fd = -1;

    return run_progress(container_of(pump, struct client, pump), &fd);
}

static void on_readable(struct watch *watch, uint32_t events)
{
    (void)events;
    poller_discard(&container_of(watch, struct client, watch)->broker->engine->poller, watch);
}

static void on_nap_over(struct timer *timer)
{
    (void)timer;
}

/* The client may close its descriptor at any time, so each sleep watches a copy. */
static bool on_arm(struct pump *pump)
{
    struct client *client = container_of(pump, struct client, pump);
    struct poller *poller = &client->broker->engine->poller;
    int fd = -1;

    poller_discard(poller, &client->watch);
    if (run_progress(client, &fd))
        return false;
    if (fd < 0 || (fd = FD_OPEN(fcntl(fd, F_DUPFD_CLOEXEC, 0))) < 0 ||
        poller_add(poller, &client->watch, fd, EPOLLIN, on_readable) < 0) {
        fd_close(&fd);
        timer_start(poller, &client->nap, NAP, on_nap_over);
    }
    return true;
}

/* ---- Life ---- */

static int check_name(const struct broker *broker, const char *name, const char *whole)
{
    if (!*name || strlen(name) > CLIENT_NAME_MAX)
        return fail(EINVAL, "a client's name has 1 to %d bytes, but \"%.70s\" has %zu",
                    CLIENT_NAME_MAX, name, strlen(name));
    list_each(node, &broker->clients)
        if (strcmp(container_of(node, struct client, link)->name, whole) == 0)
            return fail(EEXIST,
                        "rank %d already has a client \"%s\": close it, or use another name",
                        broker->rank, name);
    return 0;
}

int client_open(struct client *client, struct broker *broker, const struct driver *driver,
                const char *name, void (*free)(struct client *))
{
    *client = (struct client){.broker = broker,
                              .driver = driver,
                              .free = free,
                              .is_own = !name,
                              .pump = {.poll = on_poll, .arm = on_arm},
                              .watch.fd = -1};
    snprintf(client->name, sizeof client->name, "%s:%s", driver->name, name ? name : "");
    int rc = name ? check_name(broker, name, client->name) : 0;
    if (rc < 0)
        return rc;
    list_init(&client->ties);
    list_init(&client->pump.link);
    list_append(&broker->clients, &client->link);
    return 0;
}

static void adopt(struct client *client, struct tie *tie)
{
    tie->client = client;
    list_remove(&tie->in_client);
    list_append(&client->ties, &tie->in_client);
}

void client_start(struct client *client, const struct client_calls *calls)
{
    struct broker *broker = client->broker;

    client->calls = *calls;
    client->started = true;
    if (calls->progress)
        list_append(&broker->engine->pumps, &client->pump.link);
    for (int rank = 0; !client->is_own && broker->ties && rank < broker->size; rank++) {
        struct tie *tie = tie_find(broker, rank, client->name);
        if (tie) {
            adopt(client, tie);
            tie_run_soon(tie);
        }
    }
}

struct tie *client_tie(const struct client *client, int rank)
{
    bool exists = rank >= 0 && rank < client->broker->size;
    struct tie *tie = exists ? tie_find(client->broker, rank, client->name) : NULL;

    return tie && tie->client == client ? tie : NULL;
}

int client_connect(struct client *client, int rank, wu_request **request)
{
    struct broker *broker = client->broker;

    if (!client->started)
        return fail(
            EINVAL,
            "client \"%s\" on rank %d cannot connect: it is closing, or has not been started",
            strchr(client->name, ':') + 1, broker->rank);
    struct tie *tie = tie_get(broker, rank, client->name);
    if (!tie)
        return fail_memory("a connection");
    adopt(client, tie);
    struct list *waiters = tie->error ? &tie->next_waiters : &tie->waiters;
    int rc = request ? broker->requests->add(broker->requests_arg, rank, waiters, request) : 0;
    if (rc < 0)
        return rc;
    if (!tie->error && tie->dialogue.step == STEP_CONNECTED)
        broker->requests->end(waiters, 0, NULL);
    tie_want(tie);
    return 0;
}

static void part(struct tie *tie, const char *verb)
{
    struct broker *broker = tie->broker;
    char why[64];

    tie->wanted_next = false;
    for (struct list *node; (node = list_pop(&tie->next_waiters));)
        list_append(&tie->waiters, node);
    snprintf(why, sizeof why, "rank %d %s", broker->rank, verb);
    if (tie->dialogue.step || tie->dialogue.wanted || tie->dialogue.heard)
        tie_doom(tie, -ECONNRESET, -ECONNRESET, why);
    if (!broker->depth)
        tie_run(tie);
}

void client_disconnect(struct client *client, int rank)
{
    struct tie *tie = client_tie(client, rank);

    if (tie)
        part(tie, "disconnected");
}

static void on_close_due(struct timer *timer)
{
    client_close(container_of(timer, struct client, closer));
}

void client_close(struct client *client)
{
    struct broker *broker = client->broker;

    client->started = false;
    if (broker->depth) { /* the caller may free what the callbacks use as soon as this returns */
        client->calls = (struct client_calls){0};
        list_each(node, &client->ties)
            part(container_of(node, struct tie, in_client), "closed its client");
        engine_soon(broker->engine, &client->closer, on_close_due);
        return;
    }
    for (struct list *node; (node = list_pop(&client->ties));) {
        struct tie *tie = container_of(node, struct tie, in_client);
        part(tie, "closed its client");
        tie->client = NULL;
        tie->was_used = false;
        tie->method = tie->device = tie->reason = NULL;
    }
    poller_discard(&broker->engine->poller, &client->watch);
    timer_stop(&client->nap);
    timer_stop(&client->closer);
    list_remove(&client->pump.link);
    list_remove(&client->link);
    client->free(client);
}

static const char *state_of(const struct tie *tie)
{
    if (!tie || !tie->was_used)
        return "idle";
    if (tie->dialogue.step == STEP_CONNECTED && !tie->error)
        return "connected";
    return (tie->dialogue.step || tie->dialogue.wanted) && !tie->error ? "connecting" : "failed";
}

const char *client_info(const struct client *client, int rank, const char *name)
{
    const struct tie *tie = client_tie(client, rank);

    if (rank < 0 || rank >= client->broker->size)
        return NULL;
    if (strcmp(name, "state") == 0)
        return state_of(tie);
    if (!tie)
        return NULL;
    return strcmp(name, "method") == 0   ? tie->method
           : strcmp(name, "reason") == 0 ? tie->reason
           : strcmp(name, "device") == 0 ? tie->device
                                         : NULL;
}
