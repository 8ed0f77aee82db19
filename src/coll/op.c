/* The collective call that is running: its messages, its failure, and its end. */
#include "coll/op.h"

#include "coll/check.h"
#include "proto/abort.h"
#include "proto/receive.h"
#include "proto/send.h"

#include <stdlib.h>

const struct coll_algorithm barrier_algorithm = {0};

/* ---- What is kept between calls ---- */

/* Equal for ranks that can share memory. Every member works out the same for every other. */
static uint64_t host_key(const struct peer_address *address)
{
    uint64_t key = address->run_dir_id ? address->run_dir_id : address->place.net_ns;

    if (!key || !address->place.kernel)
        for (const char *letter = address->host; *letter; letter++)
            key = mix_bits(key + (uint8_t)*letter);
    return mix_bits(key) ^ address->place.kernel;
}

static int find_hosts(const struct collectives *collectives, uint64_t *keys)
{
    struct peer_address address;

    for (int i = 0; i < collectives->count; i++) {
        if (!peers_address(collectives->proto->peers, member_peer(collectives, i), &address))
            return fail(EHOSTUNREACH, "the address of rank %d is not known",
                        member_rank(collectives, i));
        keys[i] = host_key(&address);
    }
    return 0;
}

int coll_op_new(struct collectives *collectives, struct coll_op **out)
{
    struct coll_op *op = calloc(1, sizeof *op);
    uint64_t *keys = calloc((size_t)collectives->count, sizeof *keys);
    int rc = op && keys ? find_hosts(collectives, keys) : fail_memory("a collective");

    if (rc == 0)
        rc = topology_open(&op->topology, keys, collectives->count, collectives->index);
    free(keys);
    if (rc < 0) {
        free(op);
        return rc;
    }
    op->collectives = collectives;
    op->kernels = kernels_for_this_cpu();
    list_init(&op->messages);
    *out = op;
    return 0;
}

void coll_op_free(struct coll_op *op)
{
    if (!op)
        return;
    free(op->state);
    check_close(&op->check);
    topology_close(&op->topology);
    free(op);
}

/* ---- For algorithms ---- */

void coll_op_fail(struct coll_op *op, int error, int culprit, enum disagreement difference)
{
    op->has_failed = true;
    calls_fail_from(op->collectives, op->call->tag, error, culprit, difference);
}

void *coll_op_make_state(struct coll_op *op, size_t zeroed, size_t scratch)
{
    op->state = malloc(zeroed + scratch);
    if (op->state)
        return memset(op->state, 0, zeroed);
    coll_op_fail(op, fail_memory("a collective"), op->collectives->index, AGREED);
    return NULL;
}

/* The first COLL_LANES tags are the check's. */
int64_t coll_op_tag(const struct coll_op *op, int lane)
{
    const struct signature *signature = &op->call->signature;
    uint64_t hash =
        mix_bits(mix_bits(signature->count) + ((uint64_t)signature->root << 24) +
                 (uint64_t)(signature->name << 16 | signature->type << 8) + signature->op);

    return op->call->tag + (int64_t)(1 + hash % (TAGS_EACH / COLL_LANES - 1)) * COLL_LANES + lane;
}

void coll_op_wake(struct coll_op *op)
{
    op->is_due = true;
}

static void on_timer(struct timer *timer)
{
    coll_op_wake(container_of(timer, struct coll_op, timer));
}

void coll_op_wake_at(struct coll_op *op, int64_t due)
{
    if (due == NEVER)
        timer_stop(&op->timer);
    else
        timer_start(&op->collectives->proto->worker->poller, &op->timer,
                    later(due - clock_now(), 0), on_timer);
}

/* ---- Messages ---- */

static struct coll_message *message_at(struct list *node)
{
    return container_of(node, struct coll_message, link);
}

static void forget(struct coll_message *message)
{
    list_remove(&message->link);
    message->request = NULL;
}

static NEVER_INLINE void fail_on_size(struct coll_op *op, const struct coll_message *message,
                                      size_t size)
{
    char name[PEER_NAME_MAX];
    int rc =
        fail_disagreement(DIFFERENT_SIZE, "%s sent %zu bytes where %zu were due",
                          member_name(op->collectives, message->member, name), size, message->size);

    coll_op_fail(op, rc, message->member, DIFFERENT_SIZE);
}

/* For a message whose request has ended. */
static void collect(struct coll_op *op, struct coll_message *message)
{
    size_t size = message->request->size;
    int rc = request_collect(message->request, NULL);

    forget(message);
    if (UNLIKELY(rc < 0 && rc != -EMSGSIZE))
        coll_op_fail(op, rc, message->member, AGREED);
    else if (UNLIKELY(size != message->size && !message->any_size))
        fail_on_size(op, message, size);
    message->size = size;
}

/* `rc` is the result of posting the message's request. */
static void track(struct coll_op *op, struct coll_message *message, int rc)
{
    if (UNLIKELY(rc < 0)) {
        coll_op_fail(op, rc, op->collectives->index, AGREED);
        return;
    }
    list_append(&op->messages, &message->link);
    message->request->user_context = message;
    if (message->request->phase == PHASE_ENDED)
        collect(op, message);
}

bool coll_op_inject(struct coll_op *op, int member, int64_t tag, const void *data, size_t size)
{
    struct match_context *context = &op->collectives->context;
    const struct match_queues *queues =
        context_queues(context, member_peer(op->collectives, member));

    if (UNLIKELY(!queues || !queues->channel->path || queues->has_left))
        return false;
    const struct transport *transport = queues->channel->path->transport;
    return send_inject_by(transport->inject_awaited ? &transport->inject_awaited
                                                    : &transport->inject,
                          queues->channel, context->id, tag, data, size);
}

void coll_op_send(struct coll_op *op, struct coll_message *message, int member, int64_t tag,
                  const void *data, size_t size)
{
    struct collectives *collectives = op->collectives;

    if (UNLIKELY(op->has_failed) || coll_op_inject(op, member, tag, data, size))
        return;
    message->member = member;
    message->size = size;
    track(op, message,
          send_post(&collectives->context, member_peer(collectives, member), tag, data, size,
                    &message->request));
}

void coll_op_receive(struct coll_op *op, struct coll_message *message, int member, int64_t tag,
                     void *buffer, size_t size)
{
    struct collectives *collectives = op->collectives;

    if (UNLIKELY(op->has_failed))
        return;
    message->member = member;
    message->size = size;
    message->was_taken = false;
    track(op, message,
          receive_post(&collectives->context, member_peer(collectives, member), tag, buffer, size,
                       &message->request));
}

static NEVER_INLINE bool take_for_posted(struct coll_op *op, struct match_queues *queues,
                                         int64_t tag, const void *payload, size_t size)
{
    struct wu_request *receive = request_of(tag_queue_find(&queues->posted, tag));
    struct coll_message *message = receive ? receive->user_context : NULL;

    if (!message || !message->take || size != message->size || !message->take(op, message, payload))
        return false;
    message->was_taken = true;
    request_end(receive, 0);
    receive->size = size;
    return true;
}

bool coll_op_take_whole(struct match_queues *queues, int64_t tag, const void *payload, size_t size)
{
    struct coll_op *op = container_of(queues->context, struct collectives, context)->op;

    if (UNLIKELY(!op || op->has_failed))
        return false;
    if (queues == op->check.polled)
        return check_take_polled(op, tag, payload, size);
    return take_for_posted(op, queues, tag, payload, size);
}

bool coll_op_cancel(struct coll_message *message)
{
    if (!message->request || !request_cancel(message->request))
        return false;
    request_collect(message->request, NULL);
    forget(message);
    return true;
}

/* One whose buffer a device still has stays under way, and soon ends by itself. */
static void abort_messages(struct coll_op *op)
{
    list_each(node, &op->messages) {
        struct coll_message *message = message_at(node);
        if (request_abort(message->request)) {
            request_collect(message->request, NULL);
            forget(message);
        }
    }
}

/* ---- A call's life ---- */

void coll_op_begin(struct coll_op *op, const struct coll_call *call)
{
    op->call = call;
    op->has_failed = false;
    op->is_done = !call->algorithm->advance;
    op->awaited = NO_MEMBER;
    op->carried_size = 0;
    op->carried_to = NULL;
    if (call->algorithm->begin)
        call->algorithm->begin(op);
    check_begin(op);
}

static void end_algorithm(struct coll_op *op)
{
    if (!op->state || !op->call->algorithm->end)
        return;
    op->call->algorithm->end(op);
    timer_stop(&op->timer);
}

bool coll_op_run_quickly(struct coll_op *op, const struct coll_call *call)
{
    coll_op_begin(op, call);
    if (op->state || op->has_failed || !check_poll(op))
        return false;
    if (!op->is_done) /* with no state, all that is left is to take the check's result */
        call->algorithm->advance(op);
    op->call = NULL;
    return true;
}

bool coll_op_advance(struct coll_op *op)
{
    op->is_due = false;
    op->ended_count = op->collectives->proto->ended_count;
    op->has_failed |= calls_notice_revocation(op->collectives, op->call->tag);
    list_each(node, &op->messages)
        if (message_at(node)->request->phase == PHASE_ENDED)
            collect(op, message_at(node));

    bool is_checked = !op->has_failed && check_advance(op);
    if (!op->is_done && !op->has_failed)
        op->is_done = op->call->algorithm->advance(op);
    if (UNLIKELY(op->has_failed))
        abort_messages(op);
    if (op->has_failed ? !list_empty(&op->messages) : !is_checked || !op->is_done)
        return false;
    if (op->state) {
        end_algorithm(op);
        free(op->state);
        op->state = NULL;
    }
    op->call = NULL;
    return true;
}

int coll_op_awaited(const struct coll_op *op)
{
    if (op->awaited != NO_MEMBER)
        return op->awaited;
    return list_empty(&op->messages) ? op->collectives->index
                                     : message_at(op->messages.next)->member;
}

void coll_op_stop(struct coll_op *op)
{
    end_algorithm(op);
    op->has_failed = true;
    op->call = NULL;
}
