/* One collective call, built from messages in a tag space of their own. */
#include "coll/operation.h"

#include "util/text.h"

void operation_fail(struct operation *operation, int error, int culprit)
{
    if (operation->error)
        return;
    operation->error = error;
    text_copy(operation->why, sizeof operation->why, error_text());
    message_revoke(operation->collectives->messenger, operation->tag, culprit);
}

bool operation_stands(struct operation *operation)
{
    const struct messenger *messenger = operation->collectives->messenger;
    char name[PEER_NAME_MAX];

    if (UNLIKELY(operation->tag >= messenger->revoked_from))
        operation_fail(
            operation,
            fail(ECONNRESET,
                 "another rank reports that %s has died, left, timed out or made a different call",
                 peer_name(messenger->peers, messenger->culprit, name)),
            messenger->culprit);
    return !operation->error;
}

void operation_begin(struct operation *operation, struct collectives *collectives, int64_t deadline)
{
    operation->collectives = collectives;
    operation->tag = collectives->sequence++;
    operation->deadline = deadline;
    operation->error = 0;
    engine_keep_up(collectives->messenger->engine);
    operation_stands(operation);
}

int operation_finish(struct operation *operation, const char *name)
{
    struct collectives *collectives = operation->collectives;

    engine_flush(collectives->messenger->engine);
    if (!operation->error)
        return 0;
    if (collectives->error)
        return fail(-collectives->error, "%s failed because an earlier collective did: %s", name,
                    collectives->why ? collectives->why : "");
    collectives->error = operation->error;
    collectives->why = strdup(operation->why);
    return fail(-operation->error, "%s failed: %s", name, operation->why);
}

static void note_start(struct operation *operation, int rc)
{
    if (rc < 0)
        operation_fail(operation, rc, operation->collectives->messenger->peers->rank);
}

void operation_send(struct operation *operation, struct leg *leg, int rank, int64_t tag,
                    const void *data, size_t size)
{
    *leg = (struct leg){.size = size};
    if (!operation->error)
        note_start(operation, message_send(operation->collectives->messenger, rank,
                                           SPACE_COLLECTIVE, tag, data, size, &leg->request));
}

void operation_receive(struct operation *operation, struct leg *leg, int rank, int64_t tag,
                       void *buffer, size_t size)
{
    *leg = (struct leg){.size = size};
    if (!operation->error)
        note_start(operation, message_receive(operation->collectives->messenger, rank,
                                              SPACE_COLLECTIVE, tag, buffer, size, &leg->request));
}

static bool collect(struct operation *operation, struct leg *leg, bool late)
{
    wu_status status;
    int rc = late ? request_give_up(leg->request, &status) : request_collect(leg->request, &status);

    if (rc == -EMSGSIZE || (rc == 0 && status.size != leg->size && !leg->any_size))
        rc = fail(
            rc ? EMSGSIZE : EINVAL,
            "rank %d sent %zu bytes where %zu were due: every rank must make the same collective "
            "calls, with the same sizes",
            status.rank, status.size, leg->size);
    if (rc < 0)
        operation_fail(operation, rc, status.rank);
    *leg = (struct leg){.size = status.size};
    return rc == 0;
}

bool operation_collect(struct operation *operation, struct leg *leg)
{
    return leg->request && leg->request->phase == PHASE_ENDED && collect(operation, leg, false);
}

/* After a failure it still waits for transfers that have begun, since they hold the caller's
 * buffer. Their other ends have been told, and finish or discard them. */
void operation_await(struct operation *operation, struct leg *legs, size_t count)
{
    struct engine *engine = operation->collectives->messenger->engine;

    for (bool late = false;; late = !engine_wait(engine, operation->deadline)) {
        bool busy = false, had_any = false;
        for (struct leg *leg = legs; leg < legs + count; leg++) {
            had_any |= leg->request != NULL;
            operation_collect(operation, leg);
        }
        if (had_any)
            operation_stands(operation);
        for (struct leg *leg = legs; leg < legs + count; leg++) {
            if (leg->request && (late || (operation->error && request_cancel(leg->request))))
                collect(operation, leg, late);
            busy |= leg->request != NULL;
        }
        if (!busy)
            return;
    }
}
