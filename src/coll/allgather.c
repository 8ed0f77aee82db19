/* Allgather by Bruck's algorithm, in place: each round doubles the blocks that a member holds, from
 * its own on. */
#include "coll/op.h"

struct allgather {
    int held; /* blocks, once the round that is under way has ended */
    struct coll_message receives[2], sends[2];
};

static size_t offset_of_rank(const struct coll_call *call, int rank)
{
    return call->offsets ? call->offsets[rank] : (size_t)rank * call->signature.count;
}

/* A member's block is taken to include those of any absent ranks that follow it. */
static size_t offset_at(const struct coll_op *op, int member)
{
    const struct collectives *collectives = op->collectives;

    return offset_of_rank(op->call, member == collectives->count
                                        ? collectives->size
                                        : member_rank(collectives, member));
}

/* Moves the blocks of the members from `first` to just before `end`. */
static void start_run(struct coll_op *op, struct coll_message *message, bool sends, int partner,
                      int first, int end)
{
    size_t from = offset_at(op, first), size = offset_at(op, end) - from;

    if (size && sends)
        coll_op_send(op, message, partner, coll_op_tag(op, 0), (uint8_t *)op->call->out + from,
                     size);
    else if (size)
        coll_op_receive(op, message, partner, coll_op_tag(op, 0), (uint8_t *)op->call->out + from,
                        size);
}

/* Moves `count` blocks from `first` on: one message, and a second if they wrap round. */
static void start_blocks(struct coll_op *op, struct coll_message messages[2], bool sends,
                         int partner, int first, int count)
{
    int members = op->collectives->count, end = first + count;

    start_run(op, &messages[0], sends, partner, first, end < members ? end : members);
    if (end > members)
        start_run(op, &messages[1], sends, partner, 0, end - members);
}

static void begin(struct coll_op *op)
{
    const struct collectives *collectives = op->collectives;
    const struct coll_call *call = op->call;
    struct allgather *allgather = coll_op_make_state(op, sizeof *allgather, 0);
    size_t size = call->signature.count;

    if (allgather)
        allgather->held = 1;
    if (!call->in || !size)
        return;
    memmove((uint8_t *)call->out + offset_at(op, collectives->index), call->in, size);
    for (int rank = 0; collectives->present && rank < collectives->size; rank++)
        if (member_of_rank(collectives, rank) == NO_MEMBER)
            memset((uint8_t *)call->out + offset_of_rank(call, rank), 0, size);
}

static bool round_has_ended(const struct coll_op *op, const struct allgather *allgather)
{
    for (int i = 0; i < 2; i++)
        if (!coll_op_has_ended(op, &allgather->receives[i]) ||
            !coll_op_has_ended(op, &allgather->sends[i]))
            return false;
    return true;
}

static bool advance(struct coll_op *op)
{
    struct allgather *allgather = op->state;
    int me = op->collectives->index, members = op->collectives->count;

    for (; round_has_ended(op, allgather); allgather->held *= 2) {
        int held = allgather->held, count = held < members - held ? held : members - held;
        if (held >= members)
            return true;
        start_blocks(op, allgather->sends, true, (me + members - held) % members, me, count);
        start_blocks(op, allgather->receives, false, (me + held) % members, (me + held) % members,
                     count);
    }
    return false;
}

const struct coll_algorithm allgather_algorithm = {.begin = begin, .advance = advance};

int collective_allgather(struct collectives *collectives, enum call_name name, void *all,
                         size_t size, const size_t *offsets, int64_t deadline)
{
    struct coll_call call = {
        .algorithm = &allgather_algorithm,
        .signature = {.name = (uint8_t)name, .count = offsets ? offsets[collectives->size] : size},
        .out = all,
        .offsets = offsets};

    return collective_run(collectives, &call, deadline);
}
