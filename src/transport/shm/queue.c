/* Frames through a segment's rings, and waking a rank that has stopped polling them.
 *
 * A frame's first slot holds its header, and its payload too if that fits. Otherwise the payload
 * follows in chunks, one for each slot, so that the reader copies out while the writer copies in.
 *
 * The payload of a rendezvous (FRAME_DATA) is different: each chunk is a frame of its own, which
 * goes only when no other frame waits. So a sender that stops making calls leaves no frame half
 * written, and no later message stuck behind a large one. */
#include "transport/control_link.h"
#include "transport/shm/tiny.h"
#include "util/thread.h"

enum { SLOTS_AT_ONCE = 64, TIMED_ONE_IN = 7, OFFER_ROOM_EVERY = RING_SLOTS / 4 };
enum { PAUSES_BEFORE_ANSWER = 2, AWAIT_SPINS = 64 };

/* FRAME_DATA leaves room in the bulk area for all the messages that credit allows. */
enum { DATA_BACKLOG_MAX = SHM_BULK_BYTES - CREDIT_WINDOW - 4 * SHM_CHUNK };

_Static_assert(SHM_INLINE_MAX == SLOT_BODY_SIZE - FRAME_SHORT_SIZE, "the threshold is as listed");

static inline void wake_if(struct shm *shm, uint32_t wanted)
{
    if (UNLIKELY(atomic_load_explicit(&shm->theirs->wake, memory_order_relaxed) & wanted) &&
        atomic_exchange_explicit(&shm->theirs->wake, 0, memory_order_relaxed))
        control_link_wake(shm->path.link);
}

static inline void fill_slot(struct shm *shm, struct slot *slot, const struct frame *frame,
                             const void *payload)
{
    copy_bytes(slot->body + frame_store(slot->body, frame), payload, frame->length);
    ring_publish(&shm->out, slot, 0);
    ring_prefetch_slot(&shm->out);
}

static inline void copy_to_bulk(struct shm *shm, uint8_t *room, const void *payload, size_t size)
{
    if (size >= STREAMING_MIN)
        streaming_copy(&shm->streaming, room, payload, size);
    else
        copy_bytes(room, payload, size);
}

static inline void expect_another(struct shm *shm, size_t size, bool in_burst)
{
    bool prefetches = size < STREAMING_MIN || streaming_wants_warm_lines(&shm->streaming);

    ring_expect_bulk(&shm->out, size, in_burst && prefetches);
}

/* `count` is its slot's. */
static bool is_timed(uint64_t count, const struct frame *frame, size_t chunk)
{
    return frame->type == FRAME_DATA && chunk == SHM_CHUNK && count % TIMED_ONE_IN == 0;
}

/* Fills and publishes the claimed slot. `header` is NULL for a frame's later chunks. */
static inline bool push_chunk(struct shm *shm, struct slot *slot, const struct frame *header,
                              const uint8_t *payload, size_t size)
{
    uint8_t *room = shm_claim_bulk(shm, size);

    if (!room)
        return false;
    int64_t start = header && is_timed(shm->out.written, header, size) ? clock_now() : 0;
    copy_to_bulk(shm, room, payload, size);
    if (start)
        copy_select_note(&shm->mine->chunk_time, clock_now() - start);
    if (header)
        frame_store(slot->body, header);
    ring_publish(&shm->out, slot, bulk_pack((size_t)(room - shm->out.bulk), size));
    wake_if(shm, WAKE_FOR_DATA);
    return true;
}

/* The result of a push that found no room. */
static bool ring_refused(struct shm *shm)
{
    if (shm->out.corrupt)
        path_break(&shm->path, shm_junk());
    return false;
}

/* Returns whether the whole frame is in the ring. */
static inline bool push(struct shm *shm, struct outgoing *outgoing)
{
    size_t length = outgoing->frame.length;

    batch_end(shm);
    struct slot *slot = ring_claim(&shm->out);
    if (slot && frame_wire_size(&outgoing->frame) <= SLOT_BODY_SIZE) {
        fill_slot(shm, slot, &outgoing->frame, outgoing->payload);
        return true;
    }
    for (; slot; slot = ring_claim(&shm->out)) {
        size_t taken = shm->path.first_taken, size = min_size(length - taken, SHM_CHUNK);
        if (!push_chunk(shm, slot, taken ? NULL : &outgoing->frame,
                        (const uint8_t *)outgoing->payload + taken, size))
            break;
        outgoing->begun = true;
        shm->path.first_taken += size;
        if (shm->path.first_taken == length) {
            shm->path.first_taken = 0;
            expect_another(shm, length, source_is_deferred(&shm->path.source));
            return true;
        }
    }
    return ring_refused(shm);
}

/* As push, for FRAME_DATA. What is left of `outgoing` stays a frame that has not begun. */
static bool push_data(struct shm *shm, struct outgoing *outgoing)
{
    struct frame *rest = &outgoing->frame;

    if (!rest->length)
        return push(shm, outgoing);
    batch_end(shm);
    for (struct slot *slot;
         (slot = ring_claim(&shm->out)) && ring_backlog_is_below(&shm->out, DATA_BACKLOG_MAX);) {
        struct frame chunk = *rest;
        chunk.length = (uint32_t)min_size(rest->length, SHM_CHUNK);
        if (!push_chunk(shm, slot, &chunk, outgoing->payload, chunk.length))
            break;
        outgoing->payload = (const uint8_t *)outgoing->payload + chunk.length;
        rest->credit = 0;
        rest->offset += chunk.length;
        rest->length -= chunk.length;
        if (!rest->length) {
            expect_another(shm, rest->offset, source_is_deferred(&shm->path.source));
            return true;
        }
    }
    return ring_refused(shm);
}

/* Unlike wake_if alone, this cannot miss a rank that is just going to sleep. */
static inline void wake_with_fence(struct shm *shm)
{
    shm->announced = shm->out.written;
    /* Pairs with the fence in shm_arm: either it sees our slot, or we see its flag. */
    atomic_thread_fence(memory_order_seq_cst);
    wake_if(shm, WAKE_FOR_DATA);
}

/* Wakes the reader if need be. A fence for each send would slow a burst, so only the first has one,
 * and the flush has another for all the rest. */
static inline void announce(struct shm *shm)
{
    if (source_is_deferred(&shm->path.source))
        wake_if(shm, WAKE_FOR_DATA);
    else
        wake_with_fence(shm);
    path_defer_flush(&shm->path);
}

bool shm_send(struct path *path, struct outgoing *outgoing)
{
    struct shm *shm = shm_of(path);
    bool whole = list_empty(&path->queue) && !path->failure.code && push(shm, outgoing);

    if (!whole)
        list_append(&path->queue, &outgoing->link);
    announce(shm);
    return whole;
}

/* No batch is open. */
static bool inject_in_own_slot(struct shm *shm, struct envelope envelope, const void *payload)
{
    size_t length = envelope_length(envelope);
    uint8_t *room = NULL;
    struct slot *slot = ring_claim(&shm->out);

    if (!slot || (length > SHM_INLINE_MAX && !(room = shm_claim_bulk(shm, length))))
        return false;
    bool in_burst = source_is_deferred(&shm->path.source);
    if (room && in_burst)
        copy_to_bulk(shm, room, payload, length);
    else
        copy_bytes(room ? room : slot->body + FRAME_SHORT_SIZE, payload, length);
    envelope_store(slot->body, envelope);
    ring_publish(&shm->out, slot, room ? bulk_pack((size_t)(room - shm->out.bulk), length) : 0);
    ring_prefetch_slot(&shm->out);
    announce(shm);
    if (room)
        expect_another(shm, length, in_burst);
    return true;
}

bool shm_inject(struct path *path, struct envelope envelope, const void *payload)
{
    struct shm *shm = shm_of(path);
    size_t length = envelope_length(envelope);

    if (UNLIKELY(!list_empty(&path->queue) || path->failure.code))
        return false;
    if (!batch_make_room(shm, length))
        return !path->failure.code && inject_in_own_slot(shm, envelope, payload);
    batch_add(shm, envelope, payload, length);
    batch_prefetch_next(shm, length);
    if (shm->batch.room < packed_size(length))
        batch_close_full(shm);
    announce(shm);
    return true;
}

NEVER_INLINE void shm_wake_reader(struct path *path)
{
    wake_if(shm_of(path), WAKE_FOR_DATA);
}

/* The fence is left to the flush, so that a rank that polls for an answer waits for the two cache
 * lines at the same time. A large payload warms no lines, which would undo the gain of streaming.
 */
bool shm_inject_awaited(struct path *path, struct envelope envelope, const void *payload)
{
    struct shm *shm = shm_of(path);
    size_t length = envelope_length(envelope);

    if (UNLIKELY(!list_empty(&path->queue) || path->failure.code))
        return false;
    path_defer_flush(path);
    batch_end(shm);
    if (length < STREAMING_MIN)
        return inject_in_own_slot(shm, envelope, payload);
    struct slot *slot = ring_claim(&shm->out);
    uint8_t *room = slot ? shm_claim_bulk(shm, length) : NULL;
    if (!room)
        return false;
    streaming_copy(&shm->streaming, room, payload, length);
    envelope_store(slot->body, envelope);
    ring_publish(&shm->out, slot, bulk_pack((size_t)(room - shm->out.bulk), length));
    announce(shm);
    return true;
}

/* Returns whether it has dealt with a frame, so that the next may go too. */
static bool push_next(struct shm *shm)
{
    struct outgoing *outgoing = path_first(&shm->path);

    if (outgoing && outgoing->frame.type == FRAME_DATA) {
        list_remove(&outgoing->link);
        list_append(&shm->data, &outgoing->link);
        return true;
    }
    if (!outgoing && list_empty(&shm->data))
        return false;
    if (!outgoing)
        outgoing = container_of(shm->data.next, struct outgoing, link);
    if (!(outgoing->frame.type == FRAME_DATA ? push_data(shm, outgoing) : push(shm, outgoing)))
        return false;
    list_remove(&outgoing->link);
    outgoing->sent(outgoing, 0);
    return true;
}

static bool push_queued(struct shm *shm)
{
    uint64_t before = shm->out.written;

    while (!shm->path.failure.code && push_next(shm))
        continue;
    return shm->out.written != before;
}

void shm_flush(struct poll_source *source)
{
    struct shm *shm = shm_of(path_of(source));

    batch_end(shm);
    if (UNLIKELY(shm_has_queued(shm)))
        push_queued(shm);
    shm->out.has_paused = true;
    if (shm->announced != shm->out.written)
        wake_with_fence(shm);
}

static inline int take_inline(struct shm *shm, const struct slot *slot)
{
    struct frame frame;
    size_t header = frame_load(&frame, slot->body);

    if (UNLIKELY(shm->path.sink.left || header + frame.length > SLOT_BODY_SIZE))
        return shm_junk();
    return shm->path.events->whole(shm->path.owner, &frame, slot->body + header);
}

static inline int check_bulk(struct shm *shm, uint32_t bulk)
{
    if (!range_fits(bulk_offset(bulk), bulk_size(bulk), SHM_BULK_BYTES) || !bulk_size(bulk))
        return shm_junk();
    return LIKELY(shm->bulk) || shm_map_bulk(shm) ? 0 : shm->path.failure.code;
}

static int take_whole_chunk(struct shm *shm, const struct frame *frame, uint32_t bulk)
{
    int64_t start = is_timed(shm->in.read, frame, frame->length) ? clock_now() : 0;
    int rc = shm->path.events->whole(shm->path.owner, frame, shm->in.bulk + bulk_offset(bulk));

    if (start)
        copy_select_note(&shm->copy_select.copy_out_time, clock_now() - start);
    return rc;
}

/* Leaves batch.taken set if the slot has more to give. */
static int take_chunk(struct shm *shm, const struct slot *slot, uint32_t bulk)
{
    struct path *path = &shm->path;
    int rc = check_bulk(shm, bulk);

    if (rc < 0)
        return rc;
    if (!path->sink.left) {
        struct frame frame;
        frame_load(&frame, slot->body);
        if (frame.type == FRAME_BATCH) {
            rc = batch_take(shm, bulk);
            shm->batch.taken %= bulk_size(bulk);
            return rc;
        }
        if (frame.length == bulk_size(bulk))
            return take_whole_chunk(shm, &frame, bulk);
        if ((rc = path_begin(path, &frame)) < 0)
            return rc;
    }
    if (bulk_size(bulk) > path->sink.left)
        return shm_junk();
    sink_fill(&path->sink, shm->in.bulk + bulk_offset(bulk), bulk_size(bulk));
    return path->sink.left ? 0 : path->events->end(path->owner);
}

/* Wakes a writer that waits for room. It can lack only bulk space or slots, so a fence is needed
 * only after a bulk payload, and a few times in each turn of the ring. */
static inline void offer_room(struct shm *shm, uint32_t bulk)
{
    if (!bulk && shm->in.read % OFFER_ROOM_EVERY)
        return;
    /* Pairs with the fence in shm_arm: either it sees the room, or we see its flag. */
    atomic_thread_fence(memory_order_seq_cst);
    wake_if(shm, WAKE_FOR_ROOM);
}

/* For a reader that has run out of slots. Waiting for the next slot counts as movement, so that a
 * caller who polls until nothing moves misses no message. */
static NEVER_INLINE bool take_open_batch(struct shm *shm)
{
    if (shm->batch.awaited_until && batch_is_awaited(shm) && !worker_looks_once(shm->path.worker))
        return true;
    uint32_t bulk = batch_peek(shm);
    int rc = bulk ? check_bulk(shm, bulk) : 0;
    if (bulk && (rc < 0 || (rc = batch_take(shm, bulk)) < 0))
        path_break(&shm->path, rc);
    return bulk;
}

/* For an idle rank: fetches the cache lines that the next payload in each direction would need. */
static inline void prepare_bulk(struct shm *shm)
{
    ring_poll_bulk(&shm->in);
    if (ring_bulk_is_cold(&shm->out))
        ring_warm_bulk(&shm->out);
}

/* Once for each send, as the rank begins to wait. Returns whether the next such message is warmed.
 */
static bool warm_for_next_send(struct shm *shm)
{
    shm->warmed_at = shm->out.written;
    return !worker_cpu_is_shared(shm->path.worker) && ring_warm_small(&shm->out);
}

/* A look at a slot that has yet to be written takes its line from the writer, who has warmed it,
 * and so doubles the time that the message takes. A short pause is enough for a prompt answer. */
static inline void prepare_for_answer(struct shm *shm)
{
    if (!warm_for_next_send(shm))
        return;
    for (int i = 0; i < PAUSES_BEFORE_ANSWER; i++)
        cpu_relax();
    ring_poll_bulk(&shm->in);
}

bool shm_poll(struct poll_source *source)
{
    struct path *path = path_of(source);
    struct shm *shm = shm_of(path);
    bool moved = UNLIKELY(shm_has_queued(shm)) && push_queued(shm);
    struct slot *slot;

    if (moved)
        path_defer_flush(path);
    else if (shm->warmed_at != shm->out.written && worker_active_count(path->worker) == 1)
        prepare_for_answer(shm);
    for (int i = 0, rc = 0; i < SLOTS_AT_ONCE && rc == 0 && !path->failure.code; i++) {
        enum ring_state state = ring_peek(&shm->in, &slot);
        if (state != RING_READY) {
            if (UNLIKELY(state == RING_CORRUPT))
                path_break(path, shm_junk());
            else if (UNLIKELY(shm->batch.awaited_until || batch_peek(shm)))
                moved |= take_open_batch(shm);
            break;
        }
        uint32_t bulk = atomic_load_explicit(&slot->bulk, memory_order_relaxed);
        if (UNLIKELY(shm->batch.taken) && (!bulk || slot->body[0] != FRAME_BATCH))
            rc = shm_junk();
        else
            rc = bulk ? take_chunk(shm, slot, bulk) : take_inline(shm, slot);
        if (rc < 0)
            path_break(path, rc);
        moved = true;
        if (UNLIKELY(shm->batch.taken))
            break;
        ring_consume(&shm->in, bulk);
        offer_room(shm, bulk);
    }
    if (!moved && !worker_cpu_is_shared(path->worker))
        prepare_bulk(shm);
    return moved;
}

static NEVER_INLINE uint64_t take_larger(struct shm *shm, const struct slot *slot, void *buffer,
                                         struct envelope envelope)
{
    uint32_t bulk = atomic_load_explicit(&slot->bulk, memory_order_relaxed);
    size_t length = envelope_length(envelope);

    if (bulk ? !shm->bulk || bulk_size(bulk) != length ||
                   !range_fits(bulk_offset(bulk), length, SHM_BULK_BYTES)
             : length > SHM_INLINE_MAX)
        return 0;
    copy_bytes(buffer, bulk ? shm->in.bulk + bulk_offset(bulk) : slot->body + FRAME_SHORT_SIZE,
               length);
    ring_consume(&shm->in, bulk);
    offer_room(shm, bulk);
    return envelope.head;
}

static NEVER_INLINE uint64_t take_answer(struct path *path, int64_t tag, void *buffer,
                                         size_t capacity)
{
    prepare_for_answer(shm_of(path));
    return shm_take(path, tag, buffer, capacity);
}

static NEVER_INLINE uint64_t await_and_take(struct path *path, int64_t tag, void *buffer,
                                            size_t capacity)
{
    struct shm *shm = shm_of(path);
    int spins = worker_cpu_is_shared(path->worker) || shm->batch.taken ? 0 : AWAIT_SPINS;
    struct slot *slot;

    while (spins--) {
        cpu_relax();
        prepare_bulk(shm);
        if (ring_peek(&shm->in, &slot) == RING_READY)
            return shm_take(path, tag, buffer, capacity);
    }
    return 0;
}

/* The usual case calls nothing, and so saves no registers. */
uint64_t shm_take(struct path *path, int64_t tag, void *buffer, size_t capacity)
{
    struct shm *shm = shm_of(path);
    struct slot *slot;

    if (shm->warmed_at != shm->out.written)
        return take_answer(path, tag, buffer, capacity);
    if (UNLIKELY(path->sink.left || path->failure.code || shm_has_queued(shm)))
        return 0;
    if (ring_peek(&shm->in, &slot) != RING_READY)
        return await_and_take(path, tag, buffer, capacity);
    struct envelope envelope = envelope_load(slot->body);
    size_t length = envelope_length(envelope);
    if (UNLIKELY(!envelope_suits(envelope, tag, capacity)))
        return 0;
    if (UNLIKELY(length > TINY_MAX || atomic_load_explicit(&slot->bulk, memory_order_relaxed) ||
                 (shm->in.read + 1) % OFFER_ROOM_EVERY == 0))
        return take_larger(shm, slot, buffer, envelope);
    copy_bytes(buffer, slot->body + FRAME_SHORT_SIZE, length);
    ring_consume(&shm->in, 0);
    return envelope.head;
}

bool shm_await_frame(struct path *path)
{
    struct shm *shm = shm_of(path);
    int spins = worker_cpu_is_shared(path->worker) ? 0 : AWAIT_SPINS;
    struct slot *slot;

    if (shm->warmed_at != shm->out.written)
        warm_for_next_send(shm);
    while (ring_peek(&shm->in, &slot) == RING_EMPTY) {
        if (spins-- == 0)
            return false;
        cpu_relax();
    }
    return true;
}

bool shm_arm(struct poll_source *source)
{
    struct path *path = path_of(source);
    struct shm *shm = shm_of(path);
    bool blocked = shm_has_queued(shm);
    struct slot *slot;

    atomic_store_explicit(&shm->mine->wake, WAKE_FOR_DATA | (blocked ? WAKE_FOR_ROOM : 0),
                          memory_order_relaxed);
    /* Pairs with the fences in wake_with_fence and offer_room. */
    atomic_thread_fence(memory_order_seq_cst);
    if (ring_peek(&shm->in, &slot) == RING_EMPTY && !batch_peek(shm) &&
        !(blocked && (ring_refresh(&shm->out) || shm->out.freed == shm->out.written)))
        return true;
    shm_disarm(&path->source);
    return false;
}

void shm_disarm(struct poll_source *source)
{
    atomic_store_explicit(&shm_of(path_of(source))->mine->wake, 0, memory_order_relaxed);
}
