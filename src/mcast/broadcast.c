/* Runs the state machines of repair.h over a group and the collectives' messages.
 *
 * Chunks are numbered on from one broadcast to the next, so a late datagram is never taken for a
 * later one's. A prod is an empty message, which needs no credit. It may cross the last receipt,
 * and is then received in that root's next broadcast. */
#include "mcast/broadcast.h"

#include "coll/operation.h"
#include "mcast/repair.h"

#include <stdlib.h>

struct standing {
    uint32_t prods_to, prods_from;
    bool deaf_to; /* we do not hear that rank */
    bool warned;
};

/* One block of memory, which the job frees. */
struct broadcaster {
    struct wu_group *group; /* NULL if it could not be opened */
    uint64_t first_number;  /* of the next broadcast */
    struct standing standings[];
};

struct call {
    struct operation operation;
    struct broadcaster *broadcaster;
    struct wu_group *group;
    struct terms terms;
    uint8_t *buffer;
};

static void wait_until(struct call *call, enum role awaited, int64_t due, int rank)
{
    struct operation *operation = &call->operation;
    const struct peers *peers = call->group->peers;
    char name[PEER_NAME_MAX];

    if (!group_wait(call->group, awaited, earlier(due, operation->deadline)) &&
        clock_now() >= operation->deadline)
        operation_fail(
            operation,
            fail(ETIMEDOUT, "rank %d timed out waiting for %s after %g s (the timeout setting)",
                 peers->rank, peer_name(peers, rank, name), in_seconds(peers->settings->timeout)),
            rank);
}

static int peek(struct call *call)
{
    int rc = group_peek(call->group);

    if (rc < 0)
        operation_fail(&call->operation, rc, call->group->peers->rank);
    return rc;
}

/* ---- A receiver ---- */

/* It stops at the last chunk, since what follows may be the next broadcast's. */
static void take_chunks(struct call *call, struct intake *intake, int root)
{
    struct wu_group *group = call->group;
    const struct datagram *datagram = &group->next;
    uint64_t count = chunk_count(&call->terms), first = call->broadcaster->first_number;

    for (int i = 0; i < 2 * WINDOW_MAX && intake->have < count && peek(call) > 0; i++) {
        uint64_t index = datagram->number - first;
        if (intake->deaf && datagram->number >= first + count)
            break;
        group->has_next = false;
        call->broadcaster->standings[datagram->rank].deaf_to = false;
        if (datagram->rank == root && intake_chunk(intake, index, datagram->size) && datagram->size)
            memcpy(call->buffer + index * call->terms.chunk_size, datagram->bytes, datagram->size);
    }
}

static void receive(struct call *call, int root)
{
    enum { PROD, RECEIPT, REST, LEGS };
    struct standing *standing = &call->broadcaster->standings[root];
    struct operation *operation = &call->operation;
    struct leg legs[LEGS] = {0};
    uint8_t receipt[RECEIPT_MAX];
    struct intake intake;

    intake_start(&intake, call->terms, standing->prods_from, standing->deaf_to);
    while (operation_stands(operation)) {
        if (!legs[PROD].request)
            operation_receive(operation, &legs[PROD], root, LASTING_TAG, NULL, 0);
        bool prodded = operation_collect(operation, &legs[PROD]), was_deaf = intake.deaf;
        take_chunks(call, &intake, root);
        if (prodded)
            intake_prod(&intake);
        standing->deaf_to |= intake.deaf && !was_deaf;
        operation_collect(operation, &legs[RECEIPT]);
        size_t size = legs[RECEIPT].request ? 0 : intake_receipt(&intake, receipt);
        if (size)
            operation_send(operation, &legs[RECEIPT], root, operation->tag, receipt, size);
        if (intake.ended)
            break;
        bool complete = intake.deaf || intake.have == chunk_count(&call->terms);
        if (!prodded && !size && !operation->error)
            wait_until(call, complete ? ROLE_NONE : ROLE_RECEIVE, NEVER, root);
    }
    if (legs[PROD].request) { /* it is empty, so it has ended or can be cancelled */
        request_cancel(legs[PROD].request);
        intake.prods += request_collect(legs[PROD].request, NULL) == 0;
        legs[PROD].request = NULL;
    }
    standing->prods_from = intake.prods;
    size_t held = intake.have * call->terms.chunk_size;
    if (intake.deaf)
        operation_receive(operation, &legs[REST], root, operation->tag,
                          call->buffer ? call->buffer + held : NULL, call->terms.size - held);
    operation_await(operation, legs, LEGS);
    if (intake.deaf)
        take_chunks(call, &intake, root); /* only to learn whether it hears again */
}

/* ---- The root ---- */

enum { RECEIPT_LEG, PROD_LEG, REST_LEG, LEGS_EACH };

struct audience {
    struct outflow outflow;
    struct follower *followers;
    struct leg *legs;
    uint8_t (*receipts)[RECEIPT_MAX];
    int count;
};

static int rank_of(const struct call *call, int follower)
{
    const struct collectives *collectives = call->operation.collectives;

    return member_rank(collectives, collectives->index + 1 + follower);
}

static struct leg *leg_of(const struct audience *audience, int follower, int which)
{
    return &audience->legs[(size_t)follower * LEGS_EACH + (size_t)which];
}

static void serve_the_deaf(struct call *call, struct audience *audience, int i)
{
    const struct peers *peers = call->group->peers;
    size_t held = audience->followers[i].have * call->terms.chunk_size;
    int rank = rank_of(call, i);
    struct standing *standing = &call->broadcaster->standings[rank];
    char name[PEER_NAME_MAX];

    if (!standing->warned)
        log_say(peers->log, LOG_WARNING,
                "%s is deaf to rank %d's multicast to %s, and gets its broadcasts by unicast: "
                "`wireup perf mcast` looks for the cause",
                peer_name(peers, rank, name), peers->rank, call->group->address);
    standing->warned = true;
    operation_send(&call->operation, leg_of(audience, i, REST_LEG), rank, call->operation.tag,
                   call->buffer ? call->buffer + held : NULL, call->terms.size - held);
}

static void take_receipts(struct call *call, struct audience *audience, int i, int64_t now)
{
    struct operation *operation = &call->operation;
    struct follower *follower = &audience->followers[i];
    struct leg *leg = leg_of(audience, i, RECEIPT_LEG);
    int rank = rank_of(call, i);

    operation_collect(operation, leg_of(audience, i, PROD_LEG));
    operation_collect(operation, leg_of(audience, i, REST_LEG));
    while (!follower->ended && !operation->error) {
        if (!leg->request) {
            operation_receive(operation, leg, rank, operation->tag, audience->receipts[i],
                              RECEIPT_MAX);
            leg->any_size = true;
        }
        if (!operation_collect(operation, leg))
            return;
        int rc = outflow_receipt(&audience->outflow, follower,
                                 reader_on(audience->receipts[i], leg->size), now);
        if (rc < 0)
            operation_fail(operation, fail(-rc, "rank %d: %s", rank, error_text()), rank);
        else if (follower->deaf)
            serve_the_deaf(call, audience, i);
    }
}

/* Returns when the next prod is due. */
static int64_t prod(struct call *call, struct audience *audience, int64_t now)
{
    int64_t next = NEVER;

    for (int i = 0; i < audience->count; i++) {
        struct leg *leg = leg_of(audience, i, PROD_LEG);
        int64_t due = outflow_prod_due(&audience->outflow, &audience->followers[i]);
        if (due > now) {
            next = earlier(next, due);
        } else if (!leg->request) {
            outflow_prodded(&audience->outflow, &audience->followers[i]);
            operation_send(&call->operation, leg, rank_of(call, i), LASTING_TAG, NULL, 0);
        }
    }
    return next;
}

/* Returns whether there was room. What cannot be sent counts as lost, so that the receivers find
 * themselves deaf, and the broadcast goes on. */
static bool send_chunks(struct call *call, struct outflow *outflow, struct run run, int64_t now)
{
    size_t each = call->terms.chunk_size, at = run.first * each;
    int sent = group_put(call->group, call->broadcaster->first_number + run.first,
                         call->buffer ? call->buffer + at : NULL,
                         min_size(run.count * each, call->terms.size - at), each);

    if (sent < 0)
        log_say(call->group->peers->log, LOG_INFO, "%s", error_text());
    else
        run.count = (uint64_t)sent;
    outflow_sent(outflow, run, now);
    return sent;
}

/* Our own datagrams may come back, and would fill the buffer that the next root counts on. */
static void discard_echoes(struct call *call)
{
    struct wu_group *group = call->group;

    while (peek(call) > 0 && group->next.number < call->broadcaster->first_number)
        group->has_next = false;
}

static int slowest(const struct call *call, const struct audience *audience)
{
    int i = 0;

    while (i < audience->count - 1 &&
           (audience->followers[i].ended || audience->followers[i].have > audience->outflow.floor))
        i++;
    return rank_of(call, i);
}

static void lead(struct call *call, struct audience *audience)
{
    struct outflow *outflow = &audience->outflow;
    struct engine *engine = call->group->peers->engine;

    while (outflow->remaining && operation_stands(&call->operation)) {
        struct run run = outflow_next(outflow);
        int64_t now = clock_now();
        bool full = run.count && !send_chunks(call, outflow, run, now);
        if (run.count && !full) {
            discard_echoes(call);
            engine_keep_up(engine);
        }
        for (int i = 0; i < audience->count; i++)
            take_receipts(call, audience, i, now);
        if (!outflow->remaining || call->operation.error)
            break;
        if (full)
            wait_until(call, ROLE_SEND, NEVER, call->group->peers->rank);
        else if (!outflow_next(outflow).count)
            wait_until(call, ROLE_NONE, prod(call, audience, now), slowest(call, audience));
    }
}

static void send_to_all(struct call *call)
{
    struct standing *standings = call->broadcaster->standings;
    size_t count = (size_t)call->operation.collectives->count - 1;
    struct audience audience;

    audience.count = (int)count;
    audience.followers = calloc(count, sizeof *audience.followers);
    audience.legs = calloc(count * LEGS_EACH, sizeof *audience.legs);
    audience.receipts = malloc(count * sizeof *audience.receipts);
    if (audience.followers && audience.legs && audience.receipts) {
        for (int i = 0; i < audience.count; i++)
            audience.followers[i].prods = standings[rank_of(call, i)].prods_to;
        outflow_start(&audience.outflow, call->terms, audience.followers, audience.count);
        lead(call, &audience);
        operation_await(&call->operation, audience.legs, count * LEGS_EACH);
        for (int i = 0; i < audience.count; i++)
            standings[rank_of(call, i)].prods_to = audience.followers[i].prods;
    } else {
        operation_fail(&call->operation, fail_memory("a broadcast"), call->group->peers->rank);
    }
    free(audience.followers);
    free(audience.legs);
    free(audience.receipts);
}

/* ---- Both ---- */

/* Only this root probes: N ranks that all did would each have N probes to hear. */
static int prepare(struct groups *groups, int root, int64_t deadline)
{
    struct collectives *collectives = groups->collectives;
    const struct peers *peers = collectives->messenger->peers;
    struct wish wish = {.role = ROLE_BOTH, .medium = MEDIA, .allows_deaf = true, .prober = root};
    struct broadcaster *broadcaster =
        calloc(1, sizeof *broadcaster + (size_t)peers->size * sizeof(struct standing));

    if (!broadcaster)
        return collective_abort(collectives, "wu_broadcast", fail_memory("a broadcast"));
    groups->broadcaster = broadcaster;
    int rc = group_open(groups, &wish, 0, deadline, &broadcaster->group);
    if (rc == 0) {
        broadcaster->group->internal = true;
        broadcaster->standings[root].deaf_to = !broadcaster->group->sources[root].heard;
    } else if (collectives->error) {
        return fail(-rc, "wu_broadcast failed: %s", collectives->why ? collectives->why : "");
    } else if (peers->rank == root) {
        log_say(peers->log, LOG_WARNING, "broadcasts go down the tree, not by multicast: %s",
                error_text());
    }
    return 0;
}

int groups_broadcast(struct groups *groups, int root, void *buffer, size_t size, int64_t deadline)
{
    struct collectives *collectives = groups->collectives;
    int rc = groups->broadcaster || collectives->count == 1 ? 0 : prepare(groups, root, deadline);
    struct call call;

    if (rc < 0)
        return rc;
    if (!groups->broadcaster || !groups->broadcaster->group)
        return collective_broadcast(collectives, root, buffer, size, deadline);
    call.broadcaster = groups->broadcaster;
    call.group = call.broadcaster->group;
    call.buffer = buffer;
    /* The other half of a receiver's buffer is for repairs that it did not need. */
    size_t window = min_size(call.group->backlog / 2, WINDOW_MAX);
    call.terms = (struct terms){size, call.group->max_size, window < 2 ? 2 : window};
    operation_begin(&call.operation, collectives, deadline);
    if (root == call.group->peers->rank)
        send_to_all(&call);
    else
        receive(&call, root);
    call.broadcaster->first_number += chunk_count(&call.terms);
    return operation_finish(&call.operation, "wu_broadcast");
}

const char *groups_broadcast_means(const struct groups *groups)
{
    const struct wu_group *group = groups->broadcaster ? groups->broadcaster->group : NULL;

    return group ? medium_names[group->wish.medium] : "tree";
}
