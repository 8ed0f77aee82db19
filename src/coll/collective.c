/* The members of a job's collectives, and how a failure reaches them all. */
#include "coll/op.h"

#include "proto/transfer.h"
#include "proto/unexpected.h"

#include <stdlib.h>

/* ---- Members ---- */

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

int member_of_rank(const struct collectives *collectives, int rank)
{
    if (!collectives->present)
        return rank;
    const int *found =
        bsearch(&rank, collectives->present, (size_t)collectives->count, sizeof rank, compare_ints);
    return found ? (int)(found - collectives->present) : NO_MEMBER;
}

const char *member_name(const struct collectives *collectives, int member, char text[PEER_NAME_MAX])
{
    return peer_name(collectives->proto->peers, member_peer(collectives, member), text);
}

/* ---- Revoking. A rank that could wait for this one in a collective is connected to it, or soon
 * will be. So a failure is sent to every connected member, and each of those passes it on. ---- */

static struct collectives *collectives_of(struct match_context *context)
{
    return container_of(context, struct collectives, context);
}

static bool is_revoked(struct match_context *context, int64_t tag)
{
    return tag >= collectives_of(context)->revoked_from;
}

/* The joined job's context has queues for every peer, also for those from outside the job. */
static void send_revoke(struct match_context *context, struct channel *channel)
{
    const struct collectives *collectives = collectives_of(context);

    if (collectives->revoked_from != INT64_MAX &&
        (context_is_named(context->id) || !peer_is_attached(channel->peer)))
        transfer_send_header(channel,
                             (struct frame){.type = FRAME_REVOKE,
                                            .context = context->id,
                                            .tag = (uint64_t)collectives->revoked_from,
                                            .culprit = (uint32_t)collectives->culprit,
                                            .error = collectives->difference},
                             NULL);
}

void collectives_revoke(struct collectives *collectives, int64_t first, int culprit,
                        enum disagreement difference)
{
    if (first >= collectives->revoked_from)
        return;
    collectives->revoked_from = first;
    collectives->culprit = culprit;
    collectives->difference = difference;
    if (collectives->op)
        coll_op_wake(collectives->op);
    list_each(node, &collectives->context.queues) {
        struct match_queues *queues = container_of(node, struct match_queues, in_context);
        send_revoke(&collectives->context, queues->channel);
        unexpected_discard(queues, first);
    }
}

static int on_revoke(struct match_context *context, const struct frame *frame)
{
    struct collectives *collectives = collectives_of(context);

    if (frame->tag > INT64_MAX || frame->culprit >= (uint32_t)collectives->count ||
        frame->error >= DISAGREEMENTS)
        return junk("a malformed revocation");
    collectives_revoke(collectives, (int64_t)frame->tag, (int)frame->culprit,
                       (enum disagreement)frame->error);
    return 0;
}

/* ---- Opening and closing ---- */

static int list_present(struct collectives *collectives)
{
    const struct peers *peers = collectives->proto->peers;

    collectives->members = collectives->present = calloc((size_t)peers->size, sizeof(int));
    if (!collectives->present)
        return fail_memory("the list of ranks that are present");
    collectives->count = 0;
    for (int rank = 0; rank < peers->size; rank++) {
        if (rank == peers->rank)
            collectives->index = collectives->count;
        if (!peers_is_absent(peers, rank))
            collectives->present[collectives->count++] = rank;
    }
    return 0;
}

int collectives_open(struct collectives *collectives, struct proto *proto,
                     const struct members *members, uint64_t name)
{
    static const struct context_events events = {is_revoked, on_revoke, send_revoke,
                                                 coll_op_take_whole};
    const struct peers *peers = proto->peers;

    *collectives =
        (struct collectives){.proto = proto,
                             .members = members ? members->peers : NULL,
                             .count = members ? members->count : peers->size,
                             .index = members ? members_rank_of(members, peers->rank) : peers->rank,
                             .size = members ? members->count : peers->size,
                             .sequence = TAGS_EACH,
                             .revoked_from = INT64_MAX,
                             .failed_from = INT64_MAX};
    list_init(&collectives->calls);
    if (members)
        return context_open(&collectives->context, proto, name, members, &events);
    context_open_fixed(&collectives->context, proto, CONTEXT_COLLECTIVE, &events);
    return peers->gone ? list_present(collectives) : 0;
}

/* Every connected member is about to hear that this one has left. Any failure should reach them
 * first, since it says more. Queues get the revocation as they are made. */
static void close_context(struct collectives *collectives)
{
    for (int i = 0; collectives->revoked_from != INT64_MAX && i < collectives->count; i++)
        if (channel_if_open(collectives->proto, member_peer(collectives, i)))
            context_queues(&collectives->context, member_peer(collectives, i));
    context_close(&collectives->context);
}

void collectives_close(struct collectives *collectives)
{
    calls_close(collectives);
    /* With the paths closed, no message can be aborted: proto_close ends them. */
    if (context_is_named(collectives->context.id) &&
        !worker_is_stopping(collectives->proto->worker))
        close_context(collectives);
    free(collectives->present);
    error_clear(&collectives->failure);
}
