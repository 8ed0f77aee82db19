/* The sends of up to TINY_MAX bytes, which the public calls make inline to save a call through the
 * transport's table. */
#ifndef WIREUP_TRANSPORT_SHM_TINY_H
#define WIREUP_TRANSPORT_SHM_TINY_H

#include "transport/shm/batch.h"

static ALWAYS_INLINE bool shm_takes_tiny(const struct path *path, size_t length)
{
    return length <= TINY_MAX && path->transport == &shm_transport &&
           LIKELY(list_empty(&path->queue) && !path->failure.code);
}

/* Whether the reader may have stopped polling. If so, call shm_wake_reader. */
static ALWAYS_INLINE bool shm_reader_may_sleep(struct path *path)
{
    return UNLIKELY(atomic_load_explicit(&shm_of(path)->theirs->wake, memory_order_relaxed));
}

/* Whether shm_send_tiny can take this message, while nothing awaits a flush. */
static ALWAYS_INLINE bool shm_ring_takes(struct path *path, size_t length)
{
    return shm_takes_tiny(path, length) && LIKELY(!ring_seems_full(&shm_of(path)->out));
}

/* As the transport's `inject_now`. No batch is open, since that would await a flush. */
static ALWAYS_INLINE void shm_send_tiny(struct path *path, struct envelope envelope,
                                        const void *payload, size_t length)
{
    struct shm *shm = shm_of(path);
    struct slot *slot = ring_claim(&shm->out);

    shm->announced = shm->out.written + 1;
    envelope_store(slot->body, envelope);
    copy_bytes(slot->body + FRAME_SHORT_SIZE, payload, length);
    ring_publish(&shm->out, slot, 0);
    shm->out.has_paused = true;
    /* As in wake_with_fence. */
    atomic_thread_fence(memory_order_seq_cst);
    if (shm_reader_may_sleep(path))
        shm_wake_reader(path);
}

/* Whether batch_add can take this message, and leave the batch open. */
static ALWAYS_INLINE bool shm_batch_takes(struct path *path, size_t length)
{
    return shm_takes_tiny(path, length) && shm_of(path)->batch.room >= 2 * packed_size(TINY_MAX);
}

#endif
