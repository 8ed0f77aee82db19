/* What all collectives share: their members, their messages, and how one fails everywhere. */
#include "coll/collective.h"

#include "proto/abort.h"
#include "proto/context.h"
#include "proto/receive.h"
#include "proto/send.h"
#include "proto/transfer.h"
#include "proto/unexpected.h"

#include <stdlib.h>

/* ---- Revoking. A rank that could wait for this one in a collective is connected to it, or soon
 * will be. So a failure is sent to every connected rank, and each of those passes it on. ---- */

static struct collectives *collectives_of(struct match_context *context)
{
    return container_of(context, struct collectives, context);
}

static bool is_revoked(struct match_context *context, int64_t tag)
{
    return tag >= collectives_of(context)->revoked_from;
}

static void send_revoke(struct match_context *context, struct channel *channel)
{
    const struct collectives *collectives = collectives_of(context);

    if (collectives->revoked_from != INT64_MAX &&
        (context_is_named(context->id) || !peer_is_attached(channel->peer)))
        transfer_send_header(channel,
                             (struct frame){.type = FRAME_REVOKE,
                                            .context = context->id,
                                            .tag = (uint64_t)collectives->revoked_from,
                                            .culprit = (uint32_t)collectives->culprit},
                             NULL);
}

static void revoke_from(struct collectives *collectives, int64_t first, int culprit)
{
    if (first >= collectives->revoked_from)
        return;
    collectives->revoked_from = first;
    collectives->culprit = culprit;
    worker_signal(collectives->proto->worker);
    list_each(node, &collectives->context.queues) {
        struct match_queues *queues = container_of(node, struct match_queues, in_context);
        send_revoke(&collectives->context, queues->channel);
        unexpected_discard(queues, first);
    }
}

static int on_revoke(struct match_context *context, const struct frame *frame)
{
    if (frame->tag > INT64_MAX || frame->culprit >= (uint32_t)context->proto->peers->size)
        return junk("a malformed revocation");
    revoke_from(collectives_of(context), (int64_t)frame->tag, (int)frame->culprit);
    return 0;
}

int collectives_open(struct collectives *collectives, struct proto *proto)
{
    static const struct context_events events = {is_revoked, on_revoke, send_revoke};
    const struct peers *peers = proto->peers;

    *collectives = (struct collectives){.proto = proto,
                                        .sequence = UNSEQUENCED_TAG + 1,
                                        .revoked_from = INT64_MAX,
                                        .count = peers->size,
                                        .index = peers->rank};
    context_open_fixed(&collectives->context, proto, CONTEXT_COLLECTIVE, &events);
    if (peers->gone == 0)
        return 0;
    collectives->members = calloc((size_t)peers->size, sizeof *collectives->members);
    if (!collectives->members)
        return fail_memory("the list of ranks that are present");
    collectives->count = 0;
    for (int rank = 0; rank < peers->size; rank++) {
        if (rank == peers->rank)
            collectives->index = collectives->count;
        if (!peers_is_absent(peers, rank))
            collectives->members[collectives->count++] = rank;
    }
    return 0;
}

void collectives_close(struct collectives *collectives)
{
    free(collectives->members);
    error_clear(&collectives->failure);
}

/* ---- One call ---- */

void coll_op_fail(struct coll_op *op, int error, int culprit)
{
    if (op->error)
        return;
    op->error = error;
    op->is_first_failure = !op->collectives->failure.code;
    if (op->is_first_failure)
        error_store(&op->collectives->failure, error);
    revoke_from(op->collectives, op->tag, culprit);
}

bool coll_op_is_ok(struct coll_op *op)
{
    const struct collectives *collectives = op->collectives;
    char name[PEER_NAME_MAX];

    if (UNLIKELY(op->tag >= collectives->revoked_from))
        coll_op_fail(
            op,
            fail(ECONNRESET,
                 "another rank reports that %s has died, left, timed out or made a different call",
                 peer_name(collectives->proto->peers, collectives->culprit, name)),
            collectives->culprit);
    return !op->error;
}

void coll_op_begin(struct coll_op *op, struct collectives *collectives, int64_t deadline)
{
    *op = (struct coll_op){collectives, collectives->sequence++, deadline, 0, false};
    worker_progress_if_due(collectives->proto->worker);
    coll_op_is_ok(op);
}

int coll_op_finish(struct coll_op *op, const char *name)
{
    struct collectives *collectives = op->collectives;

    worker_flush(collectives->proto->worker);
    if (!op->error)
        return 0;
    return fail(-collectives->failure.code, "%s failed%s: %s", name,
                op->is_first_failure ? "" : " because an earlier collective did",
                error_detail(&collectives->failure));
}

int collective_abort(struct collectives *collectives, const char *name, int error)
{
    struct coll_op op = {.collectives = collectives, .tag = collectives->sequence++};

    coll_op_fail(&op, error, collectives->proto->peers->rank);
    return coll_op_finish(&op, name);
}

static void note_start(struct coll_op *op, int rc)
{
    if (rc < 0)
        coll_op_fail(op, rc, op->collectives->proto->peers->rank);
}

void coll_op_send(struct coll_op *op, struct coll_message *message, int rank, int64_t tag,
                  const void *data, size_t size)
{
    *message = (struct coll_message){.size = size};
    if (!op->error)
        note_start(op,
                   send_post(&op->collectives->context, rank, tag, data, size, &message->request));
}

void coll_op_receive(struct coll_op *op, struct coll_message *message, int rank, int64_t tag,
                     void *buffer, size_t size)
{
    *message = (struct coll_message){.size = size};
    if (!op->error)
        note_start(op, receive_post(&op->collectives->context, rank, tag, buffer, size,
                                    &message->request));
}

static bool collect(struct coll_op *op, struct coll_message *message, bool late)
{
    wu_status status;
    int rc = late ? request_give_up(message->request, &status,
                                    "every later collective fails too, but messages still work")
                  : request_collect(message->request, &status);

    if (rc == -EMSGSIZE || (rc == 0 && status.size != message->size && !message->any_size))
        rc = fail(
            rc ? EMSGSIZE : EINVAL,
            "rank %d sent %zu bytes where %zu were due: every rank must make the same collective "
            "calls, with the same sizes",
            status.rank, status.size, message->size);
    if (rc < 0)
        coll_op_fail(op, rc, status.rank);
    *message = (struct coll_message){.size = status.size};
    return rc == 0;
}

bool coll_op_test(struct coll_op *op, struct coll_message *message)
{
    return message->request && message->request->phase == PHASE_ENDED &&
           collect(op, message, false);
}

struct messages_wait {
    struct coll_op *op;
    struct coll_message *messages;
    size_t count;
    bool is_late;
};

/* Collects what has ended, and returns whether that is everything. After a failure it still waits
 * for transfers that have begun, since they hold the caller's buffer. Their other ends have been
 * told, and finish or discard them. */
static bool collect_ended(void *arg)
{
    const struct messages_wait *wait = arg;
    struct coll_op *op = wait->op;
    bool busy = false, had_any = false;

    for (size_t i = 0; i < wait->count; i++) {
        had_any |= wait->messages[i].request != NULL;
        coll_op_test(op, &wait->messages[i]);
    }
    if (had_any)
        coll_op_is_ok(op); /* notices a revocation */
    for (size_t i = 0; i < wait->count; i++) {
        struct coll_message *message = &wait->messages[i];
        if (message->request && (wait->is_late || (op->error && request_cancel(message->request))))
            collect(op, message, wait->is_late);
        busy |= message->request != NULL;
    }
    return !busy;
}

void coll_op_wait(struct coll_op *op, struct coll_message *messages, size_t count)
{
    struct worker *worker = op->collectives->proto->worker;
    struct messages_wait wait = {op, messages, count, false};

    wait.is_late = !worker_wait(worker, collect_ended, &wait, op->deadline);
    if (wait.is_late)
        collect_ended(&wait);
}
