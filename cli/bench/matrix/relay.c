/* One round of a survey. */
#include "bench/matrix/relay.h"

#include <math.h>
#include <stdlib.h>

/* Takes one message from each rank that still has a part. Returns how many want an answer. */
static int collect(struct relay *relay, json_t **said)
{
    struct coordinator *coordinator = relay->coordinator;
    double deadline = now() + relay->seconds + coordinator->limit;
    int waiting = 0;

    relay->seconds = 0;
    for (int rank = 1; rank < coordinator->size; rank++) {
        if (relay->partners[rank] < 0)
            continue;
        json_t *message = coordinator_collect(coordinator, rank, deadline, RANK_DIED);
        if (json_object_get(message, "swap")) {
            relay->seconds = fmax(relay->seconds, field_number(message, "seconds"));
            said[rank] = json_incref(json_object_get(message, "swap"));
            json_decref(message);
            waiting++;
        } else {
            relay->accounts[rank] = message;
            relay->partners[rank] = -1;
        }
    }
    return waiting;
}

/* Consumes rank 0's `words`, and sets what it `heard`. Returns whether any other rank goes on. */
static bool pass_on(struct relay *relay, json_t *words, json_t **heard)
{
    struct coordinator *coordinator = relay->coordinator;
    json_t **said = allocate((size_t)coordinator->size, sizeof(json_t *));
    int waiting = collect(relay, said);

    said[0] = words;
    for (int rank = 1; rank < coordinator->size; rank++)
        if (said[rank])
            coordinator_order(coordinator, rank,
                              json_pack("{sO*}", "swap", said[relay->partners[rank]]));
    *heard = words ? json_incref(said[relay->partners[0]]) : NULL;
    for (int rank = 0; rank < coordinator->size; rank++)
        json_decref(said[rank]);
    free(said);
    return waiting;
}

json_t *relay_swap(struct relay *relay, json_t *words, double seconds)
{
    json_t *heard;

    if (relay->coordinator->rank == 0) {
        pass_on(relay, words, &heard);
        relay->seconds = fmax(relay->seconds, seconds);
        return heard;
    }
    if (relay->cut_off) {
        json_decref(words);
        return NULL;
    }
    coordinator_reply(relay->coordinator, json_pack("{so sf}", "swap", words, "seconds", seconds));
    json_t *order = coordinator_next_order(relay->coordinator, INFINITY);
    relay->cut_off = !order;
    heard = json_incref(json_object_get(order, "swap"));
    json_decref(order);
    return heard;
}

void relay_drain(struct relay *relay)
{
    for (json_t *nothing; pass_on(relay, NULL, &nothing);)
        continue;
}
