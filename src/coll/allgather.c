/* Allgather. With no bytes, it serves as the barrier. */
#include "coll/collective.h"

struct blocks {
    uint8_t *all;
    size_t size;
    const size_t *offsets;
};

/* A member's block is taken to include those of any absent ranks that follow it. */
static size_t offset_at(const struct collectives *collectives, const struct blocks *blocks,
                        int index)
{
    int rank = index == collectives->count ? collectives->proto->peers->size
                                           : member_rank(collectives, index);

    return blocks->offsets ? blocks->offsets[rank] : (size_t)rank * blocks->size;
}

static void start(struct coll_op *op, struct coll_message *message, bool sends, int index,
                  void *buffer, size_t size)
{
    int rank = member_rank(op->collectives, index);

    if (sends)
        coll_op_send(op, message, rank, op->tag, buffer, size);
    else
        coll_op_receive(op, message, rank, op->tag, buffer, size);
}

/* Moves `count` blocks from `first` on: one message, and a second if they wrap round. */
static void start_blocks(struct coll_op *op, struct coll_message messages[2],
                         const struct blocks *blocks, bool sends, int partner, int first, int count)
{
    const struct collectives *collectives = op->collectives;
    int end = first % collectives->count + count, members = collectives->count;
    size_t from = offset_at(collectives, blocks, first % members);
    size_t to = offset_at(collectives, blocks, end < members ? end : members);

    start(op, &messages[0], sends, partner, to > from ? blocks->all + from : NULL, to - from);
    from = offset_at(collectives, blocks, 0);
    to = end > members ? offset_at(collectives, blocks, end - members) : from;
    if (to > from)
        start(op, &messages[1], sends, partner, blocks->all + from, to - from);
}

/* Bruck's algorithm, in place: each round doubles the blocks that a rank holds, from its own on. */
int collective_allgather(struct collectives *collectives, const char *name, void *all, size_t size,
                         const size_t *offsets, int64_t deadline)
{
    struct blocks blocks = {all, size, offsets};
    int me = collectives->index, members = collectives->count;
    struct coll_op op;

    coll_op_begin(&op, collectives, deadline);
    for (int held = 1; held < members && !op.error; held *= 2) {
        int count = held < members - held ? held : members - held;
        struct coll_message messages[4] = {0};
        start_blocks(&op, messages, &blocks, false, me + held, me + held, count);
        start_blocks(&op, messages + 2, &blocks, true, me + members - held, me, count);
        coll_op_wait(&op, messages, COUNT_OF(messages));
    }
    return coll_op_finish(&op, name);
}
