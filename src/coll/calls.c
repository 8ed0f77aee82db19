/* The queue of a job's collective calls: starts them, runs them from the worker, and ends them. */
#include "coll/op.h"

#include <stdlib.h>

/* ---- Failure ---- */

void calls_fail_from(struct collectives *collectives, int64_t tag, int error, int culprit,
                     enum disagreement difference)
{
    if (tag < collectives->failed_from) {
        collectives->failed_from = tag;
        error_store(&collectives->failure, error);
    }
    collectives_revoke(collectives, tag, culprit, difference);
}

static NEVER_INLINE int explain_revocation(const struct collectives *collectives)
{
    char name[PEER_NAME_MAX];

    member_name(collectives, collectives->culprit, name);
    if (collectives->difference)
        return fail_disagreement(collectives->difference, "another rank has noticed that with %s",
                                 name);
    return fail(ECONNRESET, "another rank reports that %s has died, left, timed out or failed",
                name);
}

bool calls_notice_revocation(struct collectives *collectives, int64_t tag)
{
    if (LIKELY(tag < collectives->revoked_from))
        return false;
    calls_fail_from(collectives, tag, explain_revocation(collectives), collectives->culprit,
                    collectives->difference);
    return true;
}

/* The result of a call that has ended, with a text. */
static int result_of(const struct collectives *collectives, enum call_name name, int64_t tag)
{
    if (LIKELY(tag < collectives->failed_from))
        return 0;
    return fail(-collectives->failure.code, "%s failed%s: %s", call_name_text(name),
                tag == collectives->failed_from ? "" : " because an earlier collective did",
                error_detail(&collectives->failure));
}

static int64_t take_tag(struct collectives *collectives)
{
    collectives->sequence += TAGS_EACH;
    return collectives->sequence - TAGS_EACH;
}

int collective_abort(struct collectives *collectives, enum call_name name, int error)
{
    int64_t tag = take_tag(collectives);

    calls_fail_from(collectives, tag, error, collectives->index, AGREED);
    worker_flush(collectives->proto->worker);
    return result_of(collectives, name, tag);
}

/* ---- Ending ---- */

static void end_request(struct collectives *collectives, const struct coll_call *call)
{
    struct wu_request *request = call->request;
    struct peers *peers = collectives->proto->peers;
    int rc = result_of(collectives, call->signature.name, call->tag);

    if (rc < 0) {
        struct peer *culprit = peers_get(peers, member_peer(collectives, collectives->culprit));
        const char *text = peers_keep(peers, error_text());
        request->error_text = text ? text : "a collective failed";
        /* The status takes its rank from the channel. */
        request->channel = culprit ? channel_of(collectives->proto, culprit) : NULL;
    }
    request_end(request, rc == -ETIMEDOUT ? -ECANCELED : rc); /* only blocking calls time out */
}

static void end_call(struct collectives *collectives, struct coll_call *call)
{
    list_remove(&call->link);
    if (list_empty(&collectives->calls))
        worker_remove_hook(&collectives->hook);
    worker_signal(collectives->proto->worker);
    if (call->request) {
        end_request(collectives, call);
        free(call);
    }
}

/* ---- Running ---- */

/* Returns whether the call has ended. */
static bool advance_first(struct collectives *collectives, const struct coll_call *call)
{
    if (UNLIKELY(!collectives->op) && !calls_notice_revocation(collectives, call->tag)) {
        int rc = coll_op_new(collectives, &collectives->op);
        if (rc < 0)
            calls_fail_from(collectives, call->tag, rc, collectives->index, AGREED);
    }
    struct coll_op *op = collectives->op;
    if (!op || (!op->call && calls_notice_revocation(collectives, call->tag)))
        return true;
    if (!op->call)
        coll_op_begin(op, call);
    return coll_op_advance(op);
}

/* As a callback, so that no send starts a pass, which would come here again. */
static void advance(struct collectives *collectives)
{
    worker_enter_callbacks(collectives->proto->worker);
    list_each(node, &collectives->calls) {
        struct coll_call *call = container_of(node, struct coll_call, link);
        if (!advance_first(collectives, call))
            break;
        end_call(collectives, call);
    }
    worker_leave_callbacks(collectives->proto->worker);
}

static bool is_due(const struct coll_op *op)
{
    return op->is_due || op->ended_count != op->collectives->proto->ended_count;
}

static bool is_algorithm_running(const struct coll_op *op)
{
    return !op->is_done && !op->has_failed;
}

static bool hook_poll(struct poll_source *hook)
{
    struct collectives *collectives = container_of(hook, struct collectives, hook);
    struct coll_op *op = collectives->op;
    const struct coll_algorithm *algorithm = op->call->algorithm;

    if (!is_due(op) && !(algorithm->poll && is_algorithm_running(op) && algorithm->poll(op)))
        return false;
    advance(collectives);
    return true;
}

static bool hook_arm(struct poll_source *hook)
{
    struct coll_op *op = container_of(hook, struct collectives, hook)->op;
    const struct coll_algorithm *algorithm = op->call->algorithm;

    return !is_due(op) && (!algorithm->arm || !is_algorithm_running(op) || algorithm->arm(op));
}

static void enqueue(struct collectives *collectives, struct coll_call *call)
{
    static const struct poll_source_ops hook_ops = {.poll = hook_poll, .arm = hook_arm};
    bool is_first = list_empty(&collectives->calls);

    list_append(&collectives->calls, &call->link);
    if (!is_first)
        return;
    worker_add_hook(collectives->proto->worker, &collectives->hook, &hook_ops);
    advance(collectives);
}

/* ---- Giving up ---- */

struct running_call {
    const struct coll_op *op;
    int64_t tag;
};

static bool has_stopped_running(void *arg)
{
    const struct running_call *running = arg;

    return !running->op->call || running->op->call->tag != running->tag;
}

/* Fails the running call, and so all others, with the present text. It waits only for a device that
 * has one of the buffers. */
static void give_up(struct collectives *collectives, int error, int culprit)
{
    struct running_call running = {collectives->op, collectives->op->call->tag};
    struct worker *worker = collectives->proto->worker;

    coll_op_fail(collectives->op, error, culprit, AGREED);
    advance(collectives);
    if (!worker_in_callback(worker))
        worker_flush(worker);
    worker_wait(worker, has_stopped_running, &running, NEVER);
}

static NEVER_INLINE void time_out(struct collectives *collectives)
{
    const struct peers *peers = collectives->proto->peers;
    int awaited = coll_op_awaited(collectives->op);
    char name[PEER_NAME_MAX];

    give_up(collectives,
            fail(ETIMEDOUT,
                 "rank %d timed out waiting for %s after %g s (the timeout setting); every later "
                 "collective fails too",
                 peers->rank, member_name(collectives, awaited, name),
                 in_seconds(peers->settings->timeout)),
            awaited);
}

/* The calls before it run on. */
static void on_abort(struct wu_request *request)
{
    struct coll_call *call = request->owner;
    struct collectives *collectives = call->collectives;
    int awaited = coll_op_awaited(collectives->op);
    char name[PEER_NAME_MAX];
    int rc = fail(ECANCELED, "rank %d aborted it while waiting for %s",
                  collectives->proto->peers->rank, member_name(collectives, awaited, name));

    if (call == collectives->op->call) {
        give_up(collectives, rc, awaited);
    } else {
        calls_fail_from(collectives, call->tag, rc, awaited, AGREED);
        end_call(collectives, call);
    }
}

/* ---- Starting and waiting ---- */

static bool has_ended(void *call)
{
    return !list_linked(&((struct coll_call *)call)->link);
}

/* A rank alone takes the long way, on which the worker makes progress. */
static bool may_run_quickly(const struct collectives *collectives, const struct coll_call *call)
{
    return collectives->op && collectives->count > 1 && list_empty(&collectives->calls) &&
           call->tag < collectives->revoked_from && !worker_in_callback(collectives->proto->worker);
}

int collective_run(struct collectives *collectives, struct coll_call *call, int64_t deadline)
{
    struct worker *worker = collectives->proto->worker;

    call->request = NULL;
    call->tag = take_tag(collectives);
    if (LIKELY(may_run_quickly(collectives, call)) && coll_op_run_quickly(collectives->op, call)) {
        if (worker_has_deferred(worker))
            worker_flush(worker);
        return 0;
    }
    enqueue(collectives, call);
    if (UNLIKELY(has_ended(call))) {
        worker_progress_if_due(worker);
    } else if (UNLIKELY(!worker_wait(worker, has_ended, call, deadline))) {
        time_out(collectives);
    }
    return result_of(collectives, call->signature.name, call->tag);
}

/* The caller may reuse its arrays of parts at once, so they are copied too. */
static struct coll_call *copy_call(const struct collectives *collectives,
                                   const struct coll_call *call)
{
    size_t ranks = call->algorithm == &alltoall_algorithm ? (size_t)collectives->size : 0;
    struct coll_call *copy = malloc(sizeof *copy + 2 * ranks * sizeof(struct iovec));

    if (!copy)
        return NULL;
    *copy = *call;
    if (ranks) {
        struct iovec *parts = (struct iovec *)(copy + 1);
        copy->in = memcpy(parts, call->in, ranks * sizeof *parts);
        copy->from = memcpy(parts + ranks, call->from, ranks * sizeof *parts);
    }
    return copy;
}

int collective_start(struct collectives *collectives, const struct coll_call *call,
                     struct match_context *user, struct wu_request **request)
{
    struct proto *proto = collectives->proto;
    struct coll_call *copy = copy_call(collectives, call);

    *request = copy ? pool_get(&proto->requests) : NULL;
    if (!*request) {
        free(copy);
        return fail_memory("a request");
    }
    request_init(*request, proto, NULL, REQUEST_GENERALIZED, NULL, 0);
    request_set_moving(*request, 0);
    request_set_context(*request, user);
    (*request)->entry.tag = 0;
    (*request)->on_abort = on_abort;
    (*request)->owner = copy;
    copy->request = *request;
    copy->tag = take_tag(collectives);
    copy->collectives = collectives;
    enqueue(collectives, copy);
    worker_progress_if_due(proto->worker);
    return 0;
}

/* ---- Closing ---- */

void collectives_stop(struct collectives *collectives)
{
    worker_remove_hook(&collectives->hook);
    if (collectives->op)
        coll_op_stop(collectives->op);
}

void calls_close(struct collectives *collectives)
{
    if (collectives->op && collectives->op->call)
        give_up(collectives, fail(ECANCELED, "this rank has left the job"), collectives->index);
    list_each(node, &collectives->calls) /* those that collectives_stop has left */
        end_call(collectives, container_of(node, struct coll_call, link));
    coll_op_free(collectives->op);
}
