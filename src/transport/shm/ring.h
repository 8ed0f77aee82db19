/* One direction of a segment: a lock-free queue with one writer and one reader.
 *
 * Each entry is a slot of one cache line, whose stamp announces it, so a small message costs the
 * reader one miss. Larger payloads lie in the bulk area, which only the writer manages. Neither end
 * reads a line that the other keeps writing, and neither trusts what it reads. */
#ifndef WIREUP_TRANSPORT_SHM_RING_H
#define WIREUP_TRANSPORT_SHM_RING_H

#include "transport/thresholds.h"
#include "util/util.h"

#include <stdatomic.h>

enum {
    CACHE_LINE = 64,
    LINE_PAIR = 128, /* prefetchers fetch lines in pairs */
    RING_SLOTS = 256,
    SLOT_BODY_SIZE = 56,
    WRITE_AHEAD = 12,
};

struct slot {
    _Alignas(CACHE_LINE) _Atomic uint32_t stamp; /* how many times the slot has been written */
    _Atomic uint32_t bulk;                       /* 0, or as bulk_pack gives it */
    uint8_t body[SLOT_BODY_SIZE];
};

struct ring_writer {
    struct slot *slots;
    unsigned first; /* the slot that is written first */
    uint8_t *bulk;
    _Atomic uint32_t *taken;
    uint64_t written, freed;   /* counts of slots; `freed` lags behind *taken */
    uint32_t head;             /* where the next payload goes */
    uint32_t expected, warmed; /* bytes from `head` on: see ring_warm_bulk */
    uint32_t wrapped_at;       /* `head` when it last went back to 0 early; otherwise 0 */
    uint32_t peak;             /* the highest `head` since ring_shrink */
    uint64_t written_at_shrink;
    uint32_t *starts; /* private, one for each slot: `head` before it was written */
    bool has_paused;  /* the rank has waited or polled since its last large frame */
    bool corrupt;
};

struct ring_reader {
    struct slot *slots;
    unsigned first;
    const uint8_t *bulk;
    _Atomic uint32_t *taken;
    uint64_t read;
    uint32_t last_bulk; /* of the last slot, if that was no more than SHM_POLLED_MAX; or 0 */
};

enum { BULK_SIZE_BITS = 17 };
_Static_assert(SHM_CHUNK < 1 << BULK_SIZE_BITS &&
                   SHM_BULK_BYTES / CACHE_LINE <= 1 << (32 - BULK_SIZE_BITS),
               "a chunk's place and size fit in a slot");

static inline uint32_t bulk_pack(size_t offset, size_t size)
{
    return (uint32_t)(offset / CACHE_LINE << BULK_SIZE_BITS | size);
}

static inline size_t bulk_offset(uint32_t bulk)
{
    return (size_t)(bulk >> BULK_SIZE_BITS) * CACHE_LINE;
}

static inline size_t bulk_size(uint32_t bulk)
{
    return bulk & ((1U << BULK_SIZE_BITS) - 1);
}

static inline uint32_t ring_stamp(uint64_t count)
{
    return (uint32_t)(count / RING_SLOTS + 1);
}

#define RING_INDEX(end, count) (((count) + (end)->first) % RING_SLOTS)
#define RING_SLOT(end, count) (&(end)->slots[RING_INDEX(end, count)])
#define RING_START(writer, count) ((writer)->starts[RING_INDEX(writer, count)])

/* Learns what the reader has taken. Returns whether that is more than before. */
bool ring_refresh(struct ring_writer *writer);

static inline bool ring_seems_full(const struct ring_writer *writer)
{
    return writer->written - writer->freed == RING_SLOTS;
}

/* The next slot to fill, or NULL if all are in use. */
static inline struct slot *ring_claim(struct ring_writer *writer)
{
    if (UNLIKELY(ring_seems_full(writer)) && !ring_refresh(writer)) {
        writer->expected = 0;
        return NULL;
    }
    size_t index = RING_INDEX(writer, writer->written);
    writer->starts[index] = writer->head;
    return &writer->slots[index];
}

/* Room for the claimed slot's payload, of at most SHM_CHUNK bytes; or NULL. */
uint8_t *ring_claim_bulk(struct ring_writer *writer, size_t size);

/* Takes back the whole lines among the last `size` bytes of that room. */
static inline void ring_return_bulk(struct ring_writer *writer, size_t size)
{
    writer->head -= (uint32_t)(size - size % CACHE_LINE);
}

/* Whether unread payloads take less than `limit` bytes of the bulk area. Claim a slot first. */
bool ring_backlog_is_below(struct ring_writer *writer, size_t limit);

/* Returns how much of the bulk area, from its start, has been in use since the last call. The pages
 * of the rest may be given back. Call it between slots, and not after a refused claim. */
size_t ring_shrink(struct ring_writer *writer);

/* A store to a cache line that the reader has read stalls until the line has moved back to the
 * writer's cache. So the writer warms the lines that another payload of `size` bytes would need: in
 * a burst (`soon`) by prefetching, and otherwise with ring_warm_bulk, unless the reader polls them.
 * Call both between slots. */
void ring_expect_bulk(struct ring_writer *writer, size_t size, bool soon);

/* For an idle writer: stores to a few more of those lines, once the reader has caught up.
 *
 * A refused claim stops the warming. A writer that lacks room sleeps unless its next ring_refresh
 * returns true, so a refresh from here must not see the freed slots first. */
void ring_warm_bulk(struct ring_writer *writer);

/* For a writer that begins to wait: if its last payload was of up to SHM_WARMED_MAX, stores to the
 * slot and the lines that another such would need. A prefetch does not take them from the reader
 * on every CPU. Returns whether it did. */
bool ring_warm_small(struct ring_writer *writer);

static inline bool ring_bulk_is_cold(const struct ring_writer *writer)
{
    return writer->warmed < writer->expected;
}

static inline void prefetch_for_write(const void *line)
{
#ifdef __x86_64__ /* compilers use it only when told that the CPU has it, but all accept it */
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static inline void prefetch_lines(const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += CACHE_LINE) {
        __builtin_prefetch(bytes + at);
        __asm__ volatile(""); /* or gcc drops a call that does nothing else */
    }
}

/* For writing, as far as the bulk area goes. */
static inline void ring_prefetch_bulk(const struct ring_writer *writer, size_t offset, size_t size)
{
    for (size_t at = offset; at < min_size(offset + size, SHM_BULK_BYTES); at += CACHE_LINE)
        prefetch_for_write(writer->bulk + at);
}

static inline void ring_publish(struct ring_writer *writer, struct slot *slot, uint32_t bulk)
{
    uint64_t count = writer->written++;

    atomic_store_explicit(&slot->bulk, bulk, memory_order_relaxed);
    /* Release: pairs with the acquire in ring_peek, so the reader sees the body and the bulk. */
    atomic_store_explicit(&slot->stamp, ring_stamp(count), memory_order_release);
}

/* Stores retire in order, so without this each slot's miss in a burst would hold up all that
 * follows. */
static inline void ring_prefetch_slot(const struct ring_writer *writer)
{
    prefetch_for_write(RING_SLOT(writer, writer->written + WRITE_AHEAD));
}

enum ring_state { RING_EMPTY, RING_READY, RING_CORRUPT };

static inline enum ring_state ring_peek(const struct ring_reader *reader, struct slot **slot)
{
    *slot = RING_SLOT(reader, reader->read);
    /* Acquire: pairs with the release in ring_publish. */
    uint32_t behind =
        ring_stamp(reader->read) - atomic_load_explicit(&(*slot)->stamp, memory_order_acquire);

    return behind == 0 ? RING_READY : behind == 1 ? RING_EMPTY : RING_CORRUPT;
}

/* For an idle reader: polls the lines where another payload like the last would lie. They then come
 * at the same time as their slot, and not after it. */
static inline void ring_poll_bulk(const struct ring_reader *reader)
{
    size_t size = round_up(bulk_size(reader->last_bulk), CACHE_LINE);
    size_t next = bulk_offset(reader->last_bulk) + size;

    if (size && reader->bulk && next + size <= SHM_BULK_BYTES)
        prefetch_lines(reader->bulk + next, size);
}

static inline void ring_consume(struct ring_reader *reader, uint32_t bulk)
{
    reader->last_bulk = bulk_size(bulk) <= SHM_POLLED_MAX ? bulk : 0;
    /* Release: pairs with the acquire in ring_refresh, so our reads precede the next overwrite. */
    atomic_store_explicit(reader->taken, (uint32_t)++reader->read, memory_order_release);
}

#endif
