/* Opens, closes and takes batches. */
#include "transport/shm/batch.h"

#define NEXT_SLOT_WAIT (2 * MICROSECOND)

_Static_assert(BATCH_MESSAGES *(FRAME_SHORT_SIZE + STREAMING_MIN) + BATCH_GAP <= SHM_CHUNK,
               "the largest batch can be claimed");

bool batch_open(struct shm *shm, size_t length)
{
    size_t span = packed_size(greater_size(length, TINY_MAX));
    size_t size = greater_size(BATCH_MESSAGES * span, BATCH_MIN);
    uint8_t *room = ring_claim(&shm->out) ? shm_claim_bulk(shm, size + BATCH_GAP) : NULL;

    if (!room)
        return false;
    ring_prefetch_bulk(&shm->out, (size_t)(room - shm->out.bulk), size);
    if (span < BATCH_LONG_SPAN)
        ring_prefetch_bulk(&shm->out, shm->out.head, size);
    shm->batch.end = room + size;
    shm->batch.room = size;
    shm->batch.first_span = span;
    shm->batch.open = shm->out.written << 32 | bulk_pack((size_t)(room - shm->out.bulk), 0);
    return true;
}

void batch_close(struct shm *shm)
{
    struct slot *slot = RING_SLOT(&shm->out, shm->out.written);

    slot->body[0] = FRAME_BATCH;
    /* A batch of the least size keeps it, so that the next lies where it was prefetched. */
    size_t size = bulk_size((uint32_t)shm->batch.open) + shm->batch.room;
    ring_return_bulk(&shm->out, min_size(shm->batch.room, size - BATCH_MIN));
    ring_publish(&shm->out, slot, (uint32_t)shm->batch.open);
    ring_prefetch_slot(&shm->out);
    /* Left set, it would name another slot once the count has wrapped. */
    atomic_store_explicit(&shm->mine->open_batch, 0, memory_order_relaxed);
    shm->batch.end = NULL;
    shm->batch.room = 0;
}

bool batch_is_awaited(struct shm *shm)
{
    if (clock_now() < shm->batch.awaited_until)
        return true;
    shm->batch.awaited_until = 0;
    return false;
}

static int take_one(struct path *path, struct reader *rest)
{
    if (rest->left < FRAME_SHORT_SIZE)
        return shm_junk();
    struct frame frame = envelope_frame(envelope_load(rest->at));
    if (frame.type != FRAME_EAGER || packed_size(frame.length) > rest->left)
        return shm_junk();
    return path->events->whole(path->owner, &frame,
                               get_part(rest, packed_size(frame.length)).at + FRAME_SHORT_SIZE);
}

int batch_take(struct shm *shm, uint32_t bulk)
{
    struct path *path = &shm->path;
    size_t size = bulk_size(bulk), taken = shm->batch.taken;
    int rc = 0;

    if (path->sink.left || size < taken)
        return shm_junk();
    struct reader rest = reader_on(shm->in.bulk + bulk_offset(bulk) + taken, size - taken);
    prefetch_lines(rest.at, rest.left);
    while (rest.left && rc == 0 && !path->failure.code)
        if ((rc = path->events->packed(path->owner, &rest)) == 0 && rest.left)
            rc = take_one(path, &rest);
    shm->batch.taken = (uint32_t)(size - rest.left);
    shm->batch.awaited_until = rest.left ? 0 : clock_now() + NEXT_SLOT_WAIT;
    return rc;
}
