/* The writer's management of a ring's space. */
#include "transport/shm/ring.h"

/* Each time `head` passes a power of two, the writer sees whether it can start again from 0, so
 * that the pages in use follow the backlog and not the traffic. That costs a cache miss, so it
 * first goes at least this many bytes, and this many payloads. */
enum { REWIND_AFTER_BYTES = 8 * KIB, REWIND_AFTER_PAYLOADS = 8 };

enum { WARM_AT_ONCE = 2 * KIB }; /* small, since incoming messages wait meanwhile */

_Static_assert((SHM_BULK_BYTES & (SHM_BULK_BYTES - 1)) == 0,
               "an expected payload that passes no power of two lies inside the area");

bool ring_refresh(struct ring_writer *writer)
{
    /* Acquire: pairs with the release in ring_consume. */
    uint32_t more =
        atomic_load_explicit(writer->taken, memory_order_acquire) - (uint32_t)writer->freed;

    if (more > writer->written - writer->freed) {
        writer->corrupt = true;
        return false;
    }
    writer->freed += more;
    return more > 0;
}

/* The bytes in use run from here round to `head`. They never fill the area, so equal ends mean that
 * it is empty. */
static size_t tail_of(const struct ring_writer *writer)
{
    return RING_START(writer, writer->freed);
}

static size_t backlog_of(const struct ring_writer *writer)
{
    size_t head = writer->head, tail = tail_of(writer);

    if (head >= tail)
        return head - tail;
    return (writer->wrapped_at ? writer->wrapped_at : SHM_BULK_BYTES) - tail + head;
}

bool ring_backlog_is_below(struct ring_writer *writer, size_t limit)
{
    writer->expected = 0; /* as for a claim, which this may refuse */
    return backlog_of(writer) < limit || (ring_refresh(writer) && backlog_of(writer) < limit);
}

/* Moves `head` to where `size` bytes fit, if there is such a place. */
static bool find_room(struct ring_writer *writer, size_t size)
{
    size_t head = writer->head, tail = tail_of(writer);

    if (head < tail)
        return head + size < tail;
    if (head + size <= SHM_BULK_BYTES)
        return true;
    if (size >= tail)
        return false;
    writer->head = writer->wrapped_at = 0;
    return true;
}

static bool may_rewind(const struct ring_writer *writer, size_t size)
{
    size_t used = writer->head - 1, last = used + size;

    return writer->head && (used ^ last) > used && last >= REWIND_AFTER_BYTES &&
           last >= REWIND_AFTER_PAYLOADS * min_size(size, SHM_CHUNK);
}

static bool rewind_if_all_is_read(struct ring_writer *writer)
{
    ring_refresh(writer);
    if (writer->freed != writer->written)
        return false;
    writer->head = RING_START(writer, writer->written) = 0;
    return true;
}

static void rewind_if_little_is_unread(struct ring_writer *writer)
{
    if (rewind_if_all_is_read(writer))
        return;
    size_t head = writer->head, tail = tail_of(writer);
    if (tail <= head && head - tail <= head / 4) {
        writer->wrapped_at = writer->head;
        writer->head = 0;
    }
}

/* For when the writer went back to 0 early, and a backlog has since filled the start of the area.
 * It goes on from where it turned back. All below that counts as in use until the slots written so
 * far have been read. */
static bool undo_rewind(struct ring_writer *writer, size_t size)
{
    if (writer->head >= tail_of(writer) || !writer->wrapped_at ||
        writer->wrapped_at + size > SHM_BULK_BYTES)
        return false;
    for (uint64_t count = writer->freed; count < writer->written; count++)
        RING_START(writer, count) = 0;
    writer->head = RING_START(writer, writer->written) = writer->wrapped_at;
    writer->wrapped_at = 0;
    return true;
}

/* Whether this payload is a whole chunk, or follows one. */
static bool is_part_of_large_frame(const struct ring_writer *writer, size_t size)
{
    return size == SHM_CHUNK || writer->head - RING_START(writer, writer->written - 1) == SHM_CHUNK;
}

/* Going back to the start of the bulk area keeps few pages in use. But a stream of large frames
 * that stays within a small part of the area takes up to 50% longer. So a large frame goes back
 * only if it is the first after a pause, and the reader has caught up. */
static void consider_rewind(struct ring_writer *writer, size_t size)
{
    bool is_large = is_part_of_large_frame(writer, size);

    if (!is_large && may_rewind(writer, size))
        rewind_if_little_is_unread(writer);
    if (!is_large || !writer->has_paused)
        return;
    writer->has_paused = false;
    if (writer->head >= REWIND_AFTER_PAYLOADS * SHM_CHUNK)
        rewind_if_all_is_read(writer);
}

uint8_t *ring_claim_bulk(struct ring_writer *writer, size_t size)
{
    writer->expected = 0; /* those lines are no longer free */
    size = round_up(size, CACHE_LINE);
    consider_rewind(writer, size);
    if (!find_room(writer, size) && !(ring_refresh(writer) && find_room(writer, size)) &&
        !undo_rewind(writer, size))
        return NULL;
    writer->head += (uint32_t)size;
    if (writer->head > writer->peak)
        writer->peak = writer->head;
    return writer->bulk + writer->head - size;
}

size_t ring_shrink(struct ring_writer *writer)
{
    size_t peak = writer->peak;

    ring_refresh(writer);
    if (writer->freed < writer->written_at_shrink) /* such a payload may lie anywhere */
        return SHM_BULK_BYTES;
    writer->written_at_shrink = writer->written;
    writer->peak = writer->expected = 0;
    if (writer->freed == writer->written)
        writer->head = 0;
    return peak;
}

void ring_expect_bulk(struct ring_writer *writer, size_t size, bool soon)
{
    if (soon) /* clear of the lines that the reader is fetching */
        ring_prefetch_bulk(writer, writer->head + LINE_PAIR, min_size(size, SHM_CHUNK));
    writer->expected = size > SHM_POLLED_MAX ? (uint32_t)min_size(size, SHM_EAGER_MAX) : 0;
    writer->warmed = 0;
}

void ring_warm_bulk(struct ring_writer *writer)
{
    if (!writer->warmed) {
        ring_refresh(writer);
        if (writer->freed != writer->written)
            return;
        if (may_rewind(writer, writer->expected))
            writer->head = 0;
    }
    uint32_t at = writer->warmed, end = (uint32_t)min_size(at + WARM_AT_ONCE, writer->expected);
    for (volatile uint8_t *room = writer->bulk + writer->head; at < end; at += CACHE_LINE)
        room[at] = 0;
    writer->warmed = at;
}

bool ring_warm_small(struct ring_writer *writer)
{
    size_t head = writer->head, size = head - RING_START(writer, writer->written - 1);

    if (size > SHM_WARMED_MAX)
        return false;
    /* The stamp is the one that the slot has already. Release: if it is still unread, the reader
     * acquires its message from this store. */
    atomic_store_explicit(&RING_SLOT(writer, writer->written)->stamp,
                          ring_stamp(writer->written) - 1, memory_order_release);
    if (!size)
        return true;
    size_t tail = writer->freed == writer->written ? head : tail_of(writer);
    if (head + size < (head < tail ? tail : SHM_BULK_BYTES))
        for (size_t at = head; at < head + size; at += CACHE_LINE)
            ((volatile uint8_t *)writer->bulk)[at] = 0;
    return true;
}
