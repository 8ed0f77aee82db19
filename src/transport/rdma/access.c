/* Reads and writes of the other rank's memory, in parts. A small one whose buffer is not pinned
 * goes through a send buffer. */
#include "transport/rdma/packet.h"

/* Packets queue behind these, so only enough is in flight to keep a link busy. */
enum { PARTS_OUT_MAX = 24, BYTES_OUT_MAX = 4 * MIB };

void packet_access(struct path *base, struct access *access)
{
    struct packet_path *path = packet_path_of(base);
    bool follows = list_linked(&base->dirty);

    access->started = access->finished = 0;
    list_append(&path->accesses, &access->link);
    engine_heat(base);
    if (!base->engine->passing && (!follows || access->size > path->hub->packet_size))
        packet_flush(base);
    engine_defer(base);
}

static bool start_probe(struct packet_path *path)
{
    struct work *work = work_new(path, WORK_READ);

    if (!work)
        return false;
    work->size = PROBE_SIZE;
    work->address = path->probe_address;
    work->key = path->probe_key;
    memset(work->buffer + PROBE_SIZE - 8, 0, 8);
    path->wants_probe = false;
    return true;
}

bool accesses_start_part(struct packet_path *path)
{
    if (path->wants_probe)
        return start_probe(path);
    if (path->draining || path->parts_out == PARTS_OUT_MAX || path->bytes_out >= BYTES_OUT_MAX)
        return false;
    struct access *access = container_of(path->accesses.next, struct access, link);
    struct work *work = work_new(path, access->is_write ? WORK_WRITE : WORK_READ);
    if (!work)
        return false;
    work->access = access;
    work->offset = access->started;
    work->size =
        min_size(access->size - access->started, min_size(access->piece, path->hub->access_max));
    if (!access->is_write && path->hub->read_max)
        work->size = min_size(work->size, path->hub->read_max);
    work->address = access->address + work->offset;
    work->key = access->key;
    if (access->pin) {
        work->pin = access->pin;
        work->local = access->buffer + work->offset;
    } else if (access->is_write) {
        copy_bytes(work->buffer, access->buffer + work->offset, work->size);
    }
    path->parts_out++;
    path->bytes_out += work->size;
    if ((access->started += work->size) == access->size)
        list_append(&path->accessing, list_pop(&path->accesses));
    return true;
}

void accesses_part_done(struct work *work)
{
    struct packet_path *path = work->path;
    struct access *access = work->access;

    if (!access) {
        packet_path_probed(path, work->buffer);
        return;
    }
    if (!access->pin && !access->is_write)
        copy_bytes(access->buffer + work->offset, work->buffer, work->size);
    path->parts_out--;
    path->bytes_out -= work->size;
    if (!list_empty(&path->accesses))
        engine_defer(&path->path);
    if ((access->finished += work->size) < access->size)
        return;
    list_remove(&access->link);
    access->done(access, 0);
}

void accesses_drop(struct packet_path *path)
{
    for (struct list *node;
         (node = list_pop(&path->accessing)) || (node = list_pop(&path->accesses));) {
        struct access *access = container_of(node, struct access, link);
        access->done(access, -ECONNRESET);
    }
}
