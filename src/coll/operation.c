/* One collective call, built from messages in a tag space of their own. */
#include "coll/operation.h"

#include "util/text.h"

void coll_op_fail(struct coll_op *op, int error, int culprit)
{
    if (op->error)
        return;
    op->error = error;
    text_copy(op->why, sizeof op->why, error_text());
    message_revoke(op->collectives->proto, op->tag, culprit);
}

bool coll_op_is_ok(struct coll_op *op)
{
    const struct proto *proto = op->collectives->proto;
    char name[PEER_NAME_MAX];

    if (UNLIKELY(op->tag >= proto->revoked_from))
        coll_op_fail(
            op,
            fail(ECONNRESET,
                 "another rank reports that %s has died, left, timed out or made a different call",
                 peer_name(proto->peers, proto->culprit, name)),
            proto->culprit);
    return !op->error;
}

void coll_op_begin(struct coll_op *op, struct collectives *collectives, int64_t deadline)
{
    op->collectives = collectives;
    op->tag = collectives->sequence++;
    op->deadline = deadline;
    op->error = 0;
    worker_progress_if_due(collectives->proto->worker);
    coll_op_is_ok(op);
}

int coll_op_finish(struct coll_op *op, const char *name)
{
    struct collectives *collectives = op->collectives;

    worker_flush(collectives->proto->worker);
    if (!op->error)
        return 0;
    if (collectives->error)
        return fail(-collectives->error, "%s failed because an earlier collective did: %s", name,
                    collectives->why ? collectives->why : "");
    collectives->error = op->error;
    collectives->why = strdup(op->why);
    return fail(-op->error, "%s failed: %s", name, op->why);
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
        note_start(op, proto_send(op->collectives->proto, rank, CONTEXT_COLLECTIVE, tag, data, size,
                                  &message->request));
}

void coll_op_receive(struct coll_op *op, struct coll_message *message, int rank, int64_t tag,
                     void *buffer, size_t size)
{
    *message = (struct coll_message){.size = size};
    if (!op->error)
        note_start(op, proto_receive(op->collectives->proto, rank, CONTEXT_COLLECTIVE, tag, buffer,
                                     size, &message->request));
}

static bool collect(struct coll_op *op, struct coll_message *message, bool late)
{
    wu_status status;
    int rc = late ? request_give_up(message->request, &status)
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

    for (struct coll_message *message = wait->messages; message < wait->messages + wait->count;
         message++) {
        had_any |= message->request != NULL;
        coll_op_test(op, message);
    }
    if (had_any)
        coll_op_is_ok(op);
    for (struct coll_message *message = wait->messages; message < wait->messages + wait->count;
         message++) {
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
