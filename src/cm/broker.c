/* The broker's table of ties, and what comes to it from the job. */
#include "cm/broker.h"

#include "util/text.h"

#include <stdlib.h>

enum { TIES_TO_A_RANK_MAX = 1024 };

void broker_open(struct broker *broker)
{
    list_init(&broker->clients);
    list_init(&broker->tenants);
}

void broker_stop(struct broker *broker)
{
    list_each(node, &broker->clients) {
        struct client *client = container_of(node, struct client, link);
        if (client->is_own)
            continue;
        client->calls = (struct client_calls){0};
        client_close(client);
    }
}

void broker_close(struct broker *broker)
{
    while (!list_empty(&broker->tenants)) {
        struct tenant *tenant = container_of(broker->tenants.prev, struct tenant, link);
        list_remove(&tenant->link);
        tenant->close(tenant);
    }
    for (int rank = 0; broker->ties && rank < broker->size; rank++) {
        for (struct tie *tie; (tie = broker->ties[rank]);) {
            broker->ties[rank] = tie->next;
            tie_free(tie);
        }
    }
    free(broker->ties);
    explicit_bzero(broker->job_secret, sizeof broker->job_secret);
}

struct tenant *broker_tenant(const struct broker *broker, const void *key)
{
    list_each(node, &broker->tenants)
        if (container_of(node, struct tenant, link)->key == key)
            return container_of(node, struct tenant, link);
    return NULL;
}

/* While the engine thinks that it is inside a pass, a call from the callback starts no other. */
bool broker_call_begin(struct broker *broker)
{
    bool passing = broker->engine->passing;

    broker->depth++;
    broker->engine->passing = true;
    return passing;
}

void broker_call_end(struct broker *broker, bool token)
{
    broker->depth--;
    broker->engine->passing = token;
    engine_notice(broker->engine);
}

static struct tie *first_tie(const struct broker *broker, int rank)
{
    return broker->ties ? broker->ties[rank] : NULL;
}

static void find_client(struct tie *tie)
{
    list_each(node, &tie->broker->clients) {
        struct client *client = container_of(node, struct client, link);
        if (!client->is_own && strcmp(client->name, tie->name) == 0) {
            tie->client = client;
            list_append(&client->ties, &tie->in_client);
        }
    }
}

int broker_input(struct broker *broker, int rank, unsigned word, struct reader bytes)
{
    struct reader sent_name = get_sized(&bytes, 1);
    char name[TIE_NAME_SIZE] = "";
    int count = 0;

    for (struct tie *tie = first_tie(broker, rank); tie; tie = tie->next)
        count++;
    if (bytes.bad || sent_name.left >= sizeof name || count > TIES_TO_A_RANK_MAX)
        return fail(EPROTO, "it sent junk (a malformed handshake, or over %d clients' names)",
                    TIES_TO_A_RANK_MAX);
    get_bytes(&sent_name, name, sent_name.left);
    struct tie *tie = tie_get(broker, rank, name);
    if (!tie)
        return fail_memory("a handshake");
    if (!tie->client)
        find_client(tie);
    return tie_hear(tie, word, bytes);
}

void broker_rank_up(struct broker *broker, int rank)
{
    for (struct tie *tie = first_tie(broker, rank); tie; tie = tie->next) {
        tie->awaits_link = false;
        tie_run_soon(tie);
    }
}

void broker_rank_gone(struct broker *broker, int rank, int error, const char *why)
{
    for (struct tie *tie = first_tie(broker, rank); tie; tie = tie->next) {
        tie->error = 0; /* whatever else has failed, this is the cause */
        tie_doom(tie, error, 0, why);
        tie_run(tie);
    }
}
