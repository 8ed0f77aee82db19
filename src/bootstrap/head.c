/* The head of a launcher whose ranks are on several hosts. */
#include "bootstrap/head.h"

#include "bootstrap/registry.h"
#include "util/text.h"

#include <stdlib.h>

struct run_aggregator {
    struct poller *poller;
    struct run_link link;
    struct rank_registry registry;
    struct timer timer;
    uint32_t outcomes;
    char token[RUN_TOKEN_SIZE];
};

int run_aggregator_open(struct poller *poller, int size, struct run_link link,
                        struct run_aggregator **out)
{
    struct run_aggregator *aggregator = calloc(1, sizeof *aggregator);
    int rc = aggregator ? make_token(aggregator->token) : fail_memory("the launcher");

    if (rc < 0 || (rc = registry_open(&aggregator->registry, size)) < 0) {
        free(aggregator);
        return rc;
    }
    aggregator->poller = poller;
    aggregator->link = link;
    *out = aggregator;
    return 0;
}

void run_aggregator_close(struct run_aggregator *aggregator)
{
    if (!aggregator)
        return;
    timer_stop(&aggregator->timer);
    registry_close(&aggregator->registry);
    free(aggregator);
}

const char *run_aggregator_token(const struct run_aggregator *aggregator)
{
    return aggregator->token;
}

static void announce(struct run_aggregator *aggregator)
{
    const struct rank_registry *registry = &aggregator->registry;
    struct reader body = registry->error ? reader_on_text(registry->why)
                                         : reader_on(registry->table.bytes, registry->table.length);
    struct writer writer = writer_on(malloc(4 + body.left), 4 + body.left);
    uint8_t no_memory[4] = {ENOMEM};

    if (!writer.start) {
        aggregator->link.send(aggregator->link.arg, no_memory, sizeof no_memory);
        return;
    }
    put_number(&writer, (uint64_t)registry->error, 4);
    put_bytes(&writer, body.at, body.left);
    aggregator->link.send(aggregator->link.arg, writer.start, writer.size);
    free(writer.start);
}

static void update(struct timer *timer)
{
    struct run_aggregator *aggregator = container_of(timer, struct run_aggregator, timer);
    struct rank_registry *registry = &aggregator->registry;

    timer_stop(timer);
    if (registry_decide(registry, clock_now())) {
        aggregator->outcomes++;
        announce(aggregator);
        registry_reset(registry);
    } else if (registry->joined) {
        timer_start(aggregator->poller, timer, registry->deadline - clock_now(), update);
    }
}

void run_aggregator_rank_ended(struct run_aggregator *aggregator, int rank, const char *how)
{
    registry_note_ended(&aggregator->registry, rank, how);
    update(&aggregator->timer);
}

static void take_ended(struct rank_registry *registry, struct reader *reader)
{
    int rank = get_int(reader);
    char how[ERROR_MAX];

    text_from_bytes(how, sizeof how, reader->at, reader->left);
    reader->bad |= rank < 0 || rank >= registry->size;
    if (!reader->bad)
        registry_note_ended(registry, rank, how);
}

int run_aggregator_receive(struct run_aggregator *aggregator, const void *bytes, size_t size)
{
    struct reader reader = reader_on(bytes, size);
    enum run_report report = (enum run_report)get_number(&reader, 1);
    /* One that crossed an outcome is for a join that is over, as its branch has since learnt. */
    bool current = get_number(&reader, 4) == aggregator->outcomes;
    struct rank_registry *registry = &aggregator->registry;
    uint8_t client_id[CLIENT_ID_SIZE];

    if (report == REPORT_JOINED) {
        struct join_request request = get_join_request(&reader);
        if (current && !reader.bad)
            registry_add(registry, &request, clock_now());
    } else if (report == REPORT_HUNG_UP) {
        get_bytes(&reader, client_id, sizeof client_id);
        int slot = current ? registry_find(registry, client_id, -1) : -1;
        if (slot >= 0)
            registry_release(registry, slot);
    } else if (report == REPORT_ENDED) {
        take_ended(registry, &reader);
    } else {
        reader.bad = true;
    }
    update(&aggregator->timer);
    return reader.bad ? fail(EPROTO, "a host's report on the join is malformed") : 0;
}
