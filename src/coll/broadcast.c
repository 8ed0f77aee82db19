/* Broadcast down a tree. Little data goes whole down a binomial tree. More is cut into segments,
 * which a rank passes on while the next ones arrive, down a chain or a binary tree. */
#include "coll/collective.h"

#include <inttypes.h>

enum {
    /* What a hop's latency and one more message cost, as bytes that could have been sent. */
    HOP_COST = 32 * KIB,
    MESSAGE_COST = 2 * KIB,
    SEGMENT_MIN = 16 * KIB,
    SEGMENT_MAX = MIB,
    AHEAD = 4, /* segments under way with each neighbour */
    FANOUT_MAX = 2,
    SIZE_MESSAGE_BYTES = 13,
};

/* Positions count from the root, which is member number `root_index`. */
struct broadcast_tree {
    struct coll_op op;
    int root_index, position, members;
};

struct tree_shape {
    int fanout; /* 0: binomial */
    size_t segment;
};

static int rank_at(const struct broadcast_tree *tree, int position)
{
    return member_rank(tree->op.collectives, tree->root_index + position);
}

/* Costs are in KiB, which no size overflows. */
static struct tree_shape choose_shape(size_t size, int members)
{
    uint64_t rounds = 0, hop = HOP_COST / KIB, data = size / KIB;
    struct tree_shape best = {0};

    while (1 << rounds < members)
        rounds++;
    uint64_t least = rounds * (data + hop);
    for (int fanout = 1; fanout <= FANOUT_MAX && size > SEGMENT_MIN; fanout++) {
        uint64_t depth = fanout == 1 ? (uint64_t)members - 1 : rounds;
        for (size_t segment = SEGMENT_MIN; segment <= SEGMENT_MAX; segment *= 2) {
            uint64_t stream = data + size / segment * (MESSAGE_COST / KIB);
            uint64_t cost = (uint64_t)fanout * (stream + depth * (segment / KIB)) + depth * hop;
            if (cost < least) {
                least = cost;
                best = (struct tree_shape){fanout, segment};
            }
        }
    }
    return best;
}

/* A rank's parent differs from it in its lowest set bit. */
static void relay_whole(struct broadcast_tree *tree, void *buffer, size_t size)
{
    struct coll_op *op = &tree->op;
    int me = tree->position, bit = 1;
    struct coll_message message;

    while (bit < tree->members && !(me & bit))
        bit *= 2;
    if (me) {
        coll_op_receive(op, &message, rank_at(tree, me - bit), op->tag, buffer, size);
        coll_op_wait(op, &message, 1);
    }
    /* One child at a time, the largest subtree first, so that each has the whole link. */
    for (bit /= 2; bit > 0; bit /= 2) {
        if (me + bit >= tree->members)
            continue;
        coll_op_send(op, &message, rank_at(tree, me + bit), op->tag, buffer, size);
        coll_op_wait(op, &message, 1);
    }
}

/* Ranks that disagree on the size might choose different shapes, and wait for each other for ever.
 * So the first message is always binomial: the data itself, or a message with its size. Data of
 * just that length is preceded by its size too, so that neither can be taken for the other. */
static void relay_size(struct broadcast_tree *tree, size_t size)
{
    uint8_t bytes[SIZE_MESSAGE_BYTES] = {0};
    struct writer writer = writer_on(bytes, sizeof bytes);
    struct reader reader = reader_on(bytes, sizeof bytes);

    put_number(&writer, size, 8);
    relay_whole(tree, bytes, sizeof bytes);
    uint64_t due = get_number(&reader, 8);
    if (due != size)
        coll_op_fail(&tree->op,
                     fail(due > size ? EMSGSIZE : EINVAL,
                          "rank %d sends %" PRIu64 " bytes where %zu were due: every rank must "
                          "make the same collective calls, with the same sizes",
                          rank_at(tree, 0), due, size),
                     rank_at(tree, tree->position));
}

static void relay_segments(struct broadcast_tree *tree, struct tree_shape shape, uint8_t *buffer,
                           size_t size)
{
    struct coll_op *op = &tree->op;
    /* The parent's, and then each child's. */
    struct coll_message messages[(1 + FANOUT_MAX) * AHEAD] = {0};
    size_t segment = shape.segment, asked = tree->position ? 0 : size;
    int first_child = tree->position * shape.fanout + 1;

    for (size_t at = 0; at < size && !op->error; at += segment) {
        struct coll_message *message = &messages[at / segment % AHEAD];
        for (; asked < size && asked < at + AHEAD * segment; asked += segment)
            coll_op_receive(op, &messages[asked / segment % AHEAD],
                            rank_at(tree, (tree->position - 1) / shape.fanout), op->tag,
                            buffer + asked, min_size(segment, size - asked));
        coll_op_wait(op, message, 1);
        for (int i = 0; i < shape.fanout && first_child + i < tree->members; i++) {
            message += AHEAD;
            coll_op_wait(op, message, 1);
            coll_op_send(op, message, rank_at(tree, first_child + i), op->tag, buffer + at,
                         min_size(segment, size - at));
        }
        worker_flush(op->collectives->proto->worker);
    }
    coll_op_wait(op, messages, COUNT_OF(messages));
}

int collective_broadcast(struct collectives *collectives, int root, void *buffer, size_t size,
                         int64_t deadline)
{
    struct tree_shape shape = choose_shape(size, collectives->count);
    struct broadcast_tree tree;

    tree.members = collectives->count;
    tree.root_index = collectives->members ? 0 : root;
    while (member_rank(collectives, tree.root_index) != root)
        tree.root_index++;
    tree.position = (collectives->index - tree.root_index + tree.members) % tree.members;
    coll_op_begin(&tree.op, collectives, deadline);
    if (shape.fanout || size == SIZE_MESSAGE_BYTES)
        relay_size(&tree, size);
    if (shape.fanout)
        relay_segments(&tree, shape, buffer, size);
    else
        relay_whole(&tree, buffer, size);
    return coll_op_finish(&tree.op, "wu_broadcast");
}
