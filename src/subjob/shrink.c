/* wu_shrink: does the I/O for the state machine in agreement.h, one message at a time.
 *
 * A message is its enum agreement_message in one byte, and then any set of ranks. A rank that has
 * decided sends FRAME_REVOKE, so that none waits for it if the coordinator has died meanwhile. */
#include "proto/receive.h"
#include "proto/send.h"
#include "proto/transfer.h"
#include "subjob/parent.h"

#include <stdlib.h>

static struct parent *parent_of(struct match_context *context)
{
    return container_of(context, struct parent, context);
}

static int64_t current_tag(const struct parent *parent)
{
    return parent->shrink.finished + 1;
}

/* ---- Which calls each rank has finished ---- */

static bool is_revoked(struct match_context *context, int64_t tag)
{
    return tag != SUBSET_TAG && tag <= parent_of(context)->shrink.finished;
}

static void say_finished(struct match_context *context, struct channel *channel)
{
    const struct parent *parent = parent_of(context);

    if (parent->shrink.finished && context_rank_of(context, channel->peer->rank) < parent->size)
        transfer_send_header(channel,
                             (struct frame){.type = FRAME_REVOKE,
                                            .context = context->id,
                                            .tag = (uint64_t)parent->shrink.finished,
                                            .culprit = (uint32_t)parent->rank},
                             NULL);
}

static int on_finished(struct match_context *context, const struct frame *frame)
{
    struct parent *parent = parent_of(context);

    if (frame->tag > INT64_MAX || frame->culprit >= (uint32_t)parent->size)
        return junk("a malformed end of an agreement");
    if (!parent->shrink.of_others &&
        !(parent->shrink.of_others = calloc((size_t)parent->size, sizeof(int64_t))))
        return fail(ENOMEM, "this rank ran out of memory");
    parent->shrink.of_others[frame->culprit] = (int64_t)frame->tag;
    worker_signal(context->proto->worker);
    return 0;
}

const struct context_events shrink_events = {is_revoked, on_finished, say_finished, NULL};

static int64_t finished_at_other(const struct parent *parent)
{
    return parent->shrink.of_others ? parent->shrink.of_others[parent->shrink.agreement.other] : 0;
}

static void finish(struct parent *parent, int64_t finished)
{
    parent->shrink.finished = finished;
    list_each(node, &parent->context.queues)
        say_finished(&parent->context,
                     container_of(node, struct match_queues, in_context)->channel);
    worker_flush(parent->context.proto->worker);
    free(parent->shrink.memory);
    parent->shrink.memory = NULL;
}

/* ---- One message ---- */

/* It follows the state machine's two sets. */
static uint8_t *message_of(const struct parent *parent)
{
    return parent->shrink.memory + 2 * rank_set_size(parent->size);
}

static size_t payload_size(const struct parent *parent)
{
    return parent->shrink.agreement.message == AGREE_PROPOSE ? rank_set_size(parent->size) : 0;
}

/* Dials ahead, so that the time limits for ranks on a dead host run side by side. A follower does
 * that for as many ranks again as it has found to be gone. */
static void connect_ahead(struct parent *parent, int *next)
{
    const struct agreement *agreement = &parent->shrink.agreement;
    int last = agreement->coordinator == parent->rank      ? parent->size - 1
               : 2 * agreement->coordinator < parent->rank ? 2 * agreement->coordinator
                                                           : parent->rank;

    for (; *next <= last; ++*next)
        channel_get(parent->context.proto, parent_peer_of(parent, *next));
}

static int start_message(struct parent *parent)
{
    const struct agreement *agreement = &parent->shrink.agreement;
    int peer = parent_peer_of(parent, agreement->other);
    uint8_t *message = message_of(parent);
    size_t size = 1 + payload_size(parent);

    if (agreement->action == AGREEMENT_RECEIVE)
        return receive_post(&parent->context, peer, current_tag(parent), message, size,
                            &parent->shrink.request);
    message[0] = (uint8_t)agreement->message;
    memcpy(message + 1, agreement->proposal, payload_size(parent));
    return send_post(&parent->context, peer, current_tag(parent), message, size,
                     &parent->shrink.request);
}

static bool message_has_ended_or_cannot(void *arg)
{
    const struct parent *parent = arg;
    enum request_phase phase = parent->shrink.request->phase;

    return phase == PHASE_ENDED ||
           (phase == PHASE_POSTED && finished_at_other(parent) >= current_tag(parent));
}

/* A rank that lives may have been counted as gone, because a path to it broke. It must not go on
 * to agree with itself. */
static int skip_other(struct parent *parent, const struct peer *peer)
{
    struct agreement *agreement = &parent->shrink.agreement;
    int64_t finished = finished_at_other(parent);
    char name[PEER_NAME_MAX];

    if (peer->hung_up)
        return peer_failure(peer);
    if (!agreement->has_proposal && finished >= current_tag(parent) && finished != INT64_MAX)
        return fail(ECONNRESET, "%s has gone on without this rank, which one of them cannot reach",
                    peer_name(peer->peers, peer->rank, name));
    agreement_other_is_gone(agreement);
    return 0;
}

static int end_message(struct parent *parent)
{
    struct agreement *agreement = &parent->shrink.agreement;
    const struct peer *peer = parent->shrink.request->channel->peer;
    const uint8_t *message = message_of(parent);
    wu_status status;

    request_cancel(parent->shrink.request);
    int rc = request_collect(parent->shrink.request, &status);
    parent->shrink.request = NULL;
    if (rc == -ENOMEM && !peer_is_gone(peer))
        return rc;
    if (rc < 0 && rc != -EMSGSIZE)
        return skip_other(parent, peer);
    if (status.size != 1 + payload_size(parent) || message[0] != agreement->message)
        return fail(EPROTO, "rank %d sent a malformed message", agreement->other);
    memcpy(agreement->proposal, message + 1, payload_size(parent));
    agreement_advance(agreement);
    return 0;
}

/* ---- The call ---- */

static int accept_proposal(struct parent *parent, struct subjob_maker *maker)
{
    const uint8_t *proposal = parent->shrink.agreement.proposal;
    int count = 0;

    if (!rank_set_has(proposal, parent->rank))
        return fail(ECONNRESET, "the others have left this rank out, since one cannot reach it");
    int *ranks = calloc((size_t)parent->size, sizeof *ranks);
    if (!ranks)
        return fail_memory("the list of survivors");
    for (int rank = 0; rank < parent->size; rank++)
        if (rank_set_has(proposal, rank))
            ranks[count++] = rank;
    uint64_t name = context_name(parent->name + (uint64_t)current_tag(parent), "shrink", proposal,
                                 rank_set_size(parent->size));
    int rc = maker->make(maker, name, ranks, count);
    free(ranks);
    if (rc == 0)
        agreement_advance(&parent->shrink.agreement);
    return rc;
}

static int start(struct parent *parent)
{
    if (parent->shrink.finished == INT64_MAX)
        return fail(ECONNRESET, "an earlier one failed, so the others count this rank as gone");
    parent->shrink.memory = malloc(3 * rank_set_size(parent->size) + 1);
    if (!parent->shrink.memory)
        return fail_memory("an agreement");
    agreement_start(&parent->shrink.agreement, parent->rank, parent->size, parent->shrink.memory);
    return 0;
}

static int time_out(const struct parent *parent)
{
    char name[PEER_NAME_MAX];

    return fail(ETIMEDOUT,
                "%s has not answered within the timeout setting: call wu_shrink again, after "
                "wu_disconnect if that rank is stuck",
                peer_name(parent->context.proto->peers,
                          parent_peer_of(parent, parent->shrink.agreement.other), name));
}

int shrink_run(struct parent *parent, struct subjob_maker *maker, int64_t deadline)
{
    struct worker *worker = parent->context.proto->worker;
    int next_to_connect = 0, rc = parent->shrink.memory ? 0 : start(parent);

    if (rc < 0)
        return rc;
    while (rc == 0 && parent->shrink.agreement.action != AGREEMENT_DECIDE) {
        connect_ahead(parent, &next_to_connect);
        if (parent->shrink.agreement.action == AGREEMENT_ACCEPT)
            rc = accept_proposal(parent, maker);
        else if (!parent->shrink.request)
            rc = start_message(parent);
        else if (worker_wait(worker, message_has_ended_or_cannot, parent, deadline))
            rc = end_message(parent);
        else
            return time_out(parent);
    }
    finish(parent, rc == 0 ? current_tag(parent) : INT64_MAX);
    return rc;
}
