/* What iWARP does differently from InfiniBand and RoCE, for both providers. */
#include "transport/rdma/rdma.h"

/* iWARP completes a write when it has left this host, not when it is in place. But a read that
 * follows it is answered only after that, so the operation is used again as a read of one byte. It
 * reads the other rank's probe page, since the memory that was written may not be readable. */
static void fence_write(struct rdma_op *op)
{
    struct rdma_path *path = op->path;

    op->kind = OP_READ;
    op->local = op->buffer;
    op->reg = path->iface->buffers;
    op->size = 1;
    op->address = path->probe_address;
    op->key = path->probe_key;
    list_append(&path->ready, &op->link);
    path_defer_flush(&path->path);
}

/* An injected packet is posted directly, and would overtake the operations that wait in `ready`
 * for a read to complete. So injecting is turned off while a read is outstanding. */
static void count_reads(struct rdma_path *path, int change)
{
    path->reads_out += change;
    path->inject_max = path->reads_out ? 0 : path->iface->inject_max;
}

bool iwarp_finish_rma(struct rdma_op *op)
{
    if (op->kind == OP_WRITE) {
        fence_write(op);
        return false;
    }
    if (op->path->iface->is_soft_iwarp)
        count_reads(op->path, -1);
    return true;
}

static bool is_read(struct list *node)
{
    return container_of(node, struct rdma_op, link)->kind == OP_READ;
}

/* Soft-iWARP completes a send or a write ahead of an earlier read. That breaks the rule that a
 * completion covers all that was posted before it, which our send queue and libfabric's verbs
 * provider both rely on. So only reads may follow a read, until it has completed. */
void soft_iwarp_post(struct rdma_path *path)
{
    struct list held;

    list_init(&held);
    list_move_all(&held, &path->ready);
    while (!list_empty(&held) && (!path->reads_out || is_read(held.next))) {
        count_reads(path, is_read(held.next));
        list_append(&path->ready, list_pop(&held));
    }
    if (!list_empty(&path->ready))
        path->iface->provider->post(path);
    list_each(node, &path->ready) /* the device had no room for these */
        count_reads(path, -is_read(node));
    list_move_all(&path->ready, &held);
}
