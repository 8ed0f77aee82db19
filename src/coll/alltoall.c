/* All-to-all. Each member sends to the one after it, then the one after that, and so on, with a few
 * messages under way at a time. An empty part takes no message, and so opens no connection. */
#include "coll/check.h"

enum { WINDOW = 16 };

struct direction {
    int distance; /* to the next member */
    struct coll_message messages[WINDOW];
};

struct alltoall {
    struct direction sends, receives;
    uint64_t balance;
};

static uint64_t fingerprint(int sender, int receiver, size_t size)
{
    return mix_bits(mix_bits((uint64_t)sender << 32 | (uint64_t)receiver) + size);
}

/* Each part counts once at its sender, and once against at its receiver. So the sum of this over
 * all members is 0 if they agree on every size, empty ones included. */
static uint64_t balance_of(const struct coll_op *op)
{
    const struct collectives *collectives = op->collectives;
    const struct iovec *to = op->call->in, *from = op->call->from;
    uint64_t balance = 0;

    for (int i = 0; i < collectives->count; i++) {
        int rank = member_rank(collectives, i);
        balance += fingerprint(collectives->index, i, to[rank].iov_len) -
                   fingerprint(i, collectives->index, from[rank].iov_len);
    }
    return balance;
}

static void begin(struct coll_op *op)
{
    const struct collectives *collectives = op->collectives;
    const struct iovec *to = op->call->in, *from = op->call->from;
    int own = member_rank(collectives, collectives->index);
    struct alltoall *alltoall = coll_op_make_state(op, sizeof *alltoall, 0);

    if (!alltoall)
        return;
    alltoall->balance = balance_of(op);
    op->carried = &alltoall->balance;
    op->carried_size = sizeof alltoall->balance;
    if (to[own].iov_len && to[own].iov_len == from[own].iov_len)
        memmove(from[own].iov_base, to[own].iov_base, to[own].iov_len);
    for (int rank = 0; collectives->present && rank < collectives->size; rank++)
        if (from[rank].iov_len && member_of_rank(collectives, rank) == NO_MEMBER)
            memset(from[rank].iov_base, 0, from[rank].iov_len);
}

static void start_next(struct coll_op *op, struct coll_message *message, int distance, bool sends)
{
    const struct collectives *collectives = op->collectives;
    int count = collectives->count;
    int member = (collectives->index + (sends ? distance : count - distance)) % count;
    const struct iovec *parts = sends ? op->call->in : op->call->from;
    struct iovec part = parts[member_rank(collectives, member)];

    if (part.iov_len && sends)
        coll_op_send(op, message, member, coll_op_tag(op, 0), part.iov_base, part.iov_len);
    else if (part.iov_len)
        coll_op_receive(op, message, member, coll_op_tag(op, 0), part.iov_base, part.iov_len);
}

/* Returns whether all its messages have ended. */
static bool fill_window(struct coll_op *op, struct direction *direction, bool sends)
{
    bool is_idle = true;

    for (int i = 0; i < WINDOW; i++) {
        struct coll_message *message = &direction->messages[i];
        while (coll_op_has_ended(op, message) && direction->distance < op->collectives->count - 1)
            start_next(op, message, ++direction->distance, sends);
        is_idle &= coll_op_has_ended(op, message);
    }
    return is_idle;
}

static bool advance(struct coll_op *op)
{
    struct alltoall *alltoall = op->state;
    bool has_received = fill_window(op, &alltoall->receives, false);
    bool has_sent = fill_window(op, &alltoall->sends, true);
    const uint8_t *balance = check_result(op);

    if (balance && memcmp(balance, &(uint64_t){0}, sizeof(uint64_t)) != 0)
        coll_op_fail(op,
                     fail_disagreement(DIFFERENT_SIZE, "some part has one size at its sender and "
                                                       "another at its receiver"),
                     op->collectives->index, DIFFERENT_SIZE);
    return balance && has_received && has_sent;
}

const struct coll_algorithm alltoall_algorithm = {.begin = begin, .advance = advance};
