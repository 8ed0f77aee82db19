/* Runs the check that goes with every collective call. */
#include "coll/check.h"

#include <stdlib.h>

/* A buffer starts so far into a cache line that its data, after the header, starts the next. */
enum { LINE = 64, LEAD = LINE - CHECK_HEADER, FIRST_CAPACITY = 4 * LINE };

/* ---- The header: count (8 bytes), call, type, operation, a zero, and root (4) ---- */

static void header_store(uint8_t *header, const struct signature *signature)
{
    uint64_t rest = (uint64_t)signature->root << 32 | (uint64_t)signature->op << 16 |
                    (uint64_t)signature->type << 8 | signature->name;

    memcpy(header, &(uint64_t){htole64(signature->count)}, 8);
    memcpy(header + 8, &(uint64_t){htole64(rest)}, 8);
}

static struct signature header_load(struct reader header)
{
    struct signature signature = {.count = get_number(&header, 8)};

    signature.name = (uint8_t)get_number(&header, 1);
    signature.type = (uint8_t)get_number(&header, 1);
    signature.op = (uint8_t)get_number(&header, 2);
    signature.root = get_int(&header);
    return signature;
}

/* ---- Beginning ---- */

void check_close(struct check *check)
{
    if (check->own)
        free(check->own - LEAD);
}

static NEVER_INLINE bool grow(struct coll_op *op, size_t size)
{
    struct check *check = &op->check;
    size_t each = FIRST_CAPACITY;

    while (each < LINE + size)
        each *= 2;
    uint8_t *memory = aligned_alloc(LINE, 2 * each);
    if (!memory) {
        coll_op_fail(op, fail_memory("a collective"), op->collectives->index, AGREED);
        return false;
    }
    check_close(check);
    check->own = memory + LEAD;
    check->incoming = check->own + each;
    check->capacity = each - LEAD;
    return true;
}

void check_begin(struct coll_op *op)
{
    const struct schedule *schedule = op->topology.schedules[DOUBLING];
    struct check *check = &op->check;

    check->step = schedule->steps;
    check->end = schedule->steps + schedule->count;
    check->has_sent = check->has_posted = false;
    check->size = CHECK_HEADER + op->carried_size;
    if (UNLIKELY(check->size > check->capacity) && !grow(op, op->carried_size))
        return;
    header_store(check->own, &op->call->signature);
    copy_bytes(check->own + CHECK_HEADER, op->carried, op->carried_size);
}

/* ---- Steps ---- */

/* Takes in a message of the right size, unless its header differs or `own` is still being sent. */
static bool take(struct coll_op *op, struct coll_message *message, const uint8_t *payload)
{
    const struct check *check = &op->check;
    const struct signature *signature = &op->call->signature;
    uint8_t *own = check->own + CHECK_HEADER;
    uint8_t *target = op->carried_to && check->step + 1 == check->end ? op->carried_to : own;
    size_t size = check->size - CHECK_HEADER;

    (void)message;
    if (check->sent.request || memcmp(payload, check->own, CHECK_HEADER) != 0)
        return false;
    if (size && check->step->combines)
        combine(op->kernels->of[signature->type][signature->op], target, own,
                payload + CHECK_HEADER, size);
    else
        copy_bytes(target, payload + CHECK_HEADER, size);
    return true;
}

static NEVER_INLINE void refuse(struct coll_op *op)
{
    const struct collectives *collectives = op->collectives;
    const struct coll_message *message = &op->check.received;
    struct signature own = op->call->signature, theirs = own;
    char names[2][PEER_NAME_MAX], values[2][SIGNATURE_TEXT_MAX];

    if (message->size >= CHECK_HEADER)
        theirs = header_load(reader_on(op->check.incoming, CHECK_HEADER));
    enum disagreement difference = signature_compare(&own, &theirs);
    member_name(collectives, collectives->index, names[0]);
    member_name(collectives, message->member, names[1]);
    if (difference == DIFFERENT_ROOT && theirs.root >= 0 && theirs.root < collectives->count) {
        own.root = member_rank(collectives, own.root);
        theirs.root = member_rank(collectives, theirs.root);
    }
    int rc = difference
                 ? fail_disagreement(difference, "%s has %s, and %s has %s", names[0],
                                     signature_describe(&own, difference, values[0]), names[1],
                                     signature_describe(&theirs, difference, values[1]))
                 : fail(EPROTO, "%s sent a malformed message", names[1]);
    coll_op_fail(op, rc, message->member, difference);
}

static void begin_step(struct coll_op *op)
{
    struct check *check = &op->check;
    const struct step *step = check->step;

    if (step->to != NO_MEMBER && !check->has_sent)
        coll_op_send(op, &check->sent, step->to, op->call->tag, check->own, check->size);
    check->has_sent = check->has_posted = true;
    check->received.any_size = true;
    check->received.take = take;
    if (step->from != NO_MEMBER)
        coll_op_receive(op, &check->received, step->from, op->call->tag, check->incoming,
                        check->size);
}

/* A last step that receives has put the result in its place already. */
static void end_step(struct coll_op *op)
{
    struct check *check = &op->check;
    bool has_received = check->step->from != NO_MEMBER;

    check->has_sent = check->has_posted = false;
    if (++check->step == check->end && op->carried_to && !has_received)
        copy_bytes(op->carried_to, check->own + CHECK_HEADER, op->carried_size);
}

bool check_advance(struct coll_op *op)
{
    struct check *check = &op->check;
    struct coll_message *received = &check->received;

    for (; check->step != check->end; end_step(op)) {
        if (!check->has_posted)
            begin_step(op);
        if (!coll_op_has_ended(op, received) || !coll_op_has_ended(op, &check->sent))
            return false;
        if (check->step->from != NO_MEMBER && !received->was_taken &&
            (received->size != check->size || !take(op, received, check->incoming))) {
            refuse(op);
            return false;
        }
    }
    return true;
}

/* ---- The fast path ---- */

bool check_take_polled(struct coll_op *op, int64_t tag, const uint8_t *payload, size_t size)
{
    struct check *check = &op->check;

    if (tag != op->call->tag || size != check->size || check->polled->unexpected.count ||
        !take(op, NULL, payload))
        return false;
    check->polled = NULL;
    return true;
}

/* Returns whether the member's message has been taken. */
static bool poll_for(struct coll_op *op, int member)
{
    struct collectives *collectives = op->collectives;
    struct worker *worker = collectives->proto->worker;
    struct match_queues *queues =
        context_queues(&collectives->context, member_peer(collectives, member));

    if (!queues || queues->unexpected.count)
        return false;
    op->check.polled = queues;
    if (UNLIKELY(worker_count_call(worker))) /* now, while the message is on its way */
        worker_progress(worker);
    struct path *path = queues->channel->path;
    if (op->check.polled && path && path->transport->await_frame &&
        path->transport->await_frame(path)) {
        worker_enter_callbacks(worker);
        path_activate(path);
        worker_poll_source(worker, &path->source);
        worker_leave_callbacks(worker);
    }
    bool has_come = !op->check.polled;
    op->check.polled = NULL;
    return has_come;
}

bool check_poll(struct coll_op *op)
{
    struct check *check = &op->check;

    for (; check->step != check->end; end_step(op)) {
        const struct step *step = check->step;
        if (step->to != NO_MEMBER &&
            !coll_op_inject(op, step->to, op->call->tag, check->own, check->size))
            return false;
        check->has_sent = true;
        if (step->from != NO_MEMBER && !poll_for(op, step->from))
            return false;
    }
    return true;
}
