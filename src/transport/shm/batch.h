/* Packs the small messages of a burst side by side in the bulk area, with one slot for many. Moving
 * a cache line between CPUs can cost more than all the other work for a message.
 *
 * No message waits for the sender's next call: the sender keeps `open_batch` up to date, and a
 * reader that runs out of slots takes the batch as far as it has got. */
#ifndef WIREUP_TRANSPORT_SHM_BATCH_H
#define WIREUP_TRANSPORT_SHM_BATCH_H

#include "transport/shm/segment.h"

enum {
    BATCH_AFTER = 4,    /* small messages in a row */
    BATCH_MESSAGES = 4, /* it has room for so many like its first, and is at least: */
    BATCH_MIN = 16 * CACHE_LINE,
    /* From one batch to the next. The reader's prefetcher would take the lines just behind a batch
     * from the writer, who is filling the next. */
    BATCH_GAP = 16 * CACHE_LINE,
    /* With messages of this size, the next batch's lines are too many to prefetch at once. */
    BATCH_LONG_SPAN = 8 * CACHE_LINE,
};

/* Claims a slot, and room for several messages of this length; or returns false. */
bool batch_open(struct shm *shm, size_t length);

/* Publishes the slot of the batch that is open. */
void batch_close(struct shm *shm);

static inline void batch_close_full(struct shm *shm)
{
    batch_close(shm);
    shm->batch.streak = BATCH_AFTER + 1;
}

/* Closes the open batch, if any. Call it before any other use of the ring. After a long burst, the
 * next is batched from its first message. */
static inline void batch_end(struct shm *shm)
{
    bool was_long = shm->batch.streak > BATCH_AFTER;

    if (UNLIKELY(shm->batch.end)) {
        was_long |= bulk_size((uint32_t)shm->batch.open) > BATCH_AFTER * shm->batch.first_span;
        batch_close(shm);
    }
    shm->batch.streak = was_long ? BATCH_AFTER : 0;
}

/* Returns whether a message of this length can go in a batch. If not, none is left open. */
static inline bool batch_make_room(struct shm *shm, size_t length)
{
    if (length >= STREAMING_MIN) {
        batch_end(shm);
        return false;
    }
    if (shm->batch.room >= packed_size(length))
        return true;
    if (shm->batch.end)
        batch_close_full(shm);
    if (shm->batch.streak >= BATCH_AFTER)
        return batch_open(shm, length);
    shm->batch.streak++;
    return false;
}

/* For a batch that has room. `length` is the envelope's. */
static ALWAYS_INLINE void batch_add(struct shm *shm, struct envelope envelope, const void *payload,
                                    size_t length)
{
    size_t span = packed_size(length);
    uint8_t *at = shm->batch.end - shm->batch.room;
    uint64_t open = shm->batch.open += span;

    shm->batch.room -= span;
    envelope_store(at, envelope);
    copy_bytes(at + FRAME_SHORT_SIZE, payload, length);
    /* Release: pairs with the acquire in batch_peek, so the reader sees the message. */
    atomic_store_explicit(&shm->mine->open_batch, open, memory_order_release);
}

/* After batch_add: prefetches that message's place in the next batch, unless batch_open has. */
static inline void batch_prefetch_next(const struct shm *shm, size_t length)
{
    size_t span = packed_size(length), offset = bulk_size((uint32_t)shm->batch.open) - span;

    if (shm->batch.first_span >= BATCH_LONG_SPAN)
        ring_prefetch_bulk(&shm->out, shm->out.head + offset, span);
}

/* The place of the batch that the next slot will announce, if it has more to take; or 0. */
static inline uint32_t batch_peek(const struct shm *shm)
{
    /* Acquire: pairs with the release in batch_add. */
    uint64_t open = atomic_load_explicit(&shm->theirs->open_batch, memory_order_acquire);

    return UNLIKELY(bulk_size((uint32_t)open) > shm->batch.taken) &&
                   open >> 32 == (uint32_t)shm->in.read
               ? (uint32_t)open
               : 0;
}

/* Each read of `open_batch` takes its cache line from the sender. So after taking a batch, the
 * reader leaves it alone for a moment and waits for the next slot. Returns whether it is still
 * waiting. */
bool batch_is_awaited(struct shm *shm);

/* Delivers messages from `taken` on. `bulk` has been checked. Returns as path_events' `whole`. */
int batch_take(struct shm *shm, uint32_t bulk);

#endif
