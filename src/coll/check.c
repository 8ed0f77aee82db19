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

static bool make_message(struct coll_op *op, size_t data_size)
{
    struct check *check = &op->check;

    check->size = CHECK_HEADER + data_size;
    if (UNLIKELY(check->size > check->capacity) && !grow(op, data_size))
        return false;
    header_store(check->own, &op->call->signature);
    return true;
}

bool check_begin(struct coll_op *op)
{
    const struct schedule *schedule = op->topology.schedules[DOUBLING];

    op->check.step = schedule->steps;
    op->check.end = schedule->steps + schedule->count;
    op->check.step_has_begun = false;
    return make_message(op, 0);
}

void check_carry(struct coll_op *op, const void *data, size_t size)
{
    if (make_message(op, size))
        copy_bytes(op->check.own + CHECK_HEADER, data, size);
}

/* ---- Steps ---- */

/* Takes in a message of the right size, unless its header differs or `own` is still being sent. */
static bool take(struct coll_op *op, struct coll_message *message, const uint8_t *payload)
{
    const struct check *check = &op->check;
    const struct signature *signature = &op->call->signature;
    uint8_t *own = check->own + CHECK_HEADER;
    size_t size = message->size - CHECK_HEADER;

    if (check->sent.request || memcmp(payload, check->own, CHECK_HEADER) != 0)
        return false;
    if (size && check->step->combines)
        combine(op->kernels->of[signature->type][signature->op], own, own, payload + CHECK_HEADER,
                size);
    else
        copy_bytes(own, payload + CHECK_HEADER, size);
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

    check->step_has_begun = true;
    if (step->to != NO_MEMBER)
        coll_op_send(op, &check->sent, step->to, op->call->tag, check->own, check->size);
    check->received.any_size = true;
    check->received.take = take;
    if (step->from != NO_MEMBER)
        coll_op_receive(op, &check->received, step->from, op->call->tag, check->incoming,
                        check->size);
}

bool check_advance(struct coll_op *op)
{
    struct check *check = &op->check;
    struct coll_message *received = &check->received;

    for (; check->step != check->end; check->step++, check->step_has_begun = false) {
        if (!check->step_has_begun)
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
