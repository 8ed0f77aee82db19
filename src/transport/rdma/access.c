/* Reads and writes of the other rank's memory, in parts. A small one whose buffer is not pinned
 * goes through a send buffer. */
#include "transport/rdma/rdma.h"

/* Packets queue behind these, so only enough is in flight to keep a link busy. */
enum { PARTS_OUT_MAX = 24, BYTES_OUT_MAX = 4 * MIB };

void rdma_path_access(struct path *base, struct rma_transfer *access)
{
    struct rdma_path *path = rdma_path_of(base);
    bool follows = source_is_deferred(&base->source);

    access->started = access->finished = 0;
    list_append(&path->accesses, &access->link);
    path_activate(base);
    if (!worker_in_callback(base->worker) && (!follows || access->size > path->iface->packet_size))
        rdma_path_flush(&base->source);
    path_defer_flush(base);
}

static bool start_probe(struct rdma_path *path)
{
    struct rdma_op *op = rdma_op_new(path, OP_READ);

    if (!op)
        return false;
    op->size = PROBE_SIZE;
    op->address = path->probe_address;
    op->key = path->probe_key;
    memset(op->buffer + PROBE_SIZE - 8, 0, 8);
    path->wants_probe = false;
    return true;
}

bool accesses_start_part(struct rdma_path *path)
{
    if (path->wants_probe)
        return start_probe(path);
    if (path->draining || path->parts_out == PARTS_OUT_MAX || path->bytes_out >= BYTES_OUT_MAX)
        return false;
    struct rma_transfer *access = container_of(path->accesses.next, struct rma_transfer, link);
    struct rdma_op *op = rdma_op_new(path, access->is_write ? OP_WRITE : OP_READ);
    if (!op)
        return false;
    op->access = access;
    op->offset = access->started;
    op->size =
        min_size(access->size - access->started, min_size(access->piece, path->iface->access_max));
    if (!access->is_write && path->iface->read_max)
        op->size = min_size(op->size, path->iface->read_max);
    op->part = op->size;
    op->address = access->address + op->offset;
    op->key = access->key;
    if (access->pin) {
        op->pin = access->pin;
        op->local = access->buffer + op->offset;
    } else if (access->is_write) {
        copy_bytes(op->buffer, access->buffer + op->offset, op->size);
    }
    path->parts_out++;
    path->bytes_out += op->size;
    if ((access->started += op->size) == access->size)
        list_append(&path->accessing, list_pop(&path->accesses));
    return true;
}

void accesses_part_done(struct rdma_op *op)
{
    struct rdma_path *path = op->path;
    struct rma_transfer *access = op->access;

    if (!access) {
        rdma_path_probed(path, op->buffer);
        return;
    }
    if (!access->pin && !access->is_write)
        copy_bytes(access->buffer + op->offset, op->buffer, op->size);
    path->parts_out--;
    path->bytes_out -= op->part;
    if (!list_empty(&path->accesses))
        path_defer_flush(&path->path);
    if ((access->finished += op->part) < access->size)
        return;
    list_remove(&access->link);
    access->done(access, 0);
}

void accesses_drop(struct rdma_path *path)
{
    for (struct list *node;
         (node = list_pop(&path->accessing)) || (node = list_pop(&path->accesses));) {
        struct rma_transfer *access = container_of(node, struct rma_transfer, link);
        access->done(access, -ECONNRESET);
    }
}
