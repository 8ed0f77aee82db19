/* Keeps the unacknowledged bytes of a stream, and chooses among its connections. */
#include "transport/stream.h"

#include "net/handshake.h"

#include <stdlib.h>
#include <string.h>

enum { RING_MIN = KIB };

/* A run of kept bytes that is not in the ring. */
struct loan {
    struct list link;
    uint64_t at; /* in the stream */
    size_t size;
    const uint8_t *bytes; /* NULL if they are void */
    const void *lender;   /* NULL once they are reclaimed or void */
    void *copy;           /* holds them once they are reclaimed */
};

static struct loan *loan_at(struct list *node)
{
    return container_of(node, struct loan, link);
}

static void free_first_loan(struct stream *stream)
{
    struct loan *loan = loan_at(list_pop(&stream->loans));

    free(loan->copy);
    free(loan);
}

void stream_init(struct stream *stream)
{
    *stream = (struct stream){0};
    list_init(&stream->loans);
}

void stream_free(struct stream *stream)
{
    while (!list_empty(&stream->loans))
        free_first_loan(stream);
    free(stream->copies.bytes);
}

/* ---- The ring of copies ---- */

/* The bytes of the ring from `offset` on, as far as they are contiguous, and at most `size`. */
static struct iovec ring_piece(const struct stream *stream, size_t offset, size_t size)
{
    size_t index = (stream->copies.start + offset) & (stream->copies.capacity - 1);

    return (struct iovec){stream->copies.bytes + index,
                          min_size(size, stream->copies.capacity - index)};
}

/* To the least capacity that holds `needed` bytes. */
static bool resize_ring(struct stream *stream, size_t needed)
{
    size_t capacity = RING_MIN;

    while (capacity < needed)
        capacity *= 2;
    uint8_t *bytes = malloc(capacity);
    if (!bytes)
        return false;
    for (size_t moved = 0; moved < stream->copies.size;) {
        struct iovec piece = ring_piece(stream, moved, stream->copies.size - moved);
        memcpy(bytes + moved, piece.iov_base, piece.iov_len);
        moved += piece.iov_len;
    }
    free(stream->copies.bytes);
    stream->copies.bytes = bytes;
    stream->copies.capacity = capacity;
    stream->copies.start = 0;
    return true;
}

static bool keep_copy(struct stream *stream, const uint8_t *bytes, size_t size)
{
    size_t needed = stream->copies.size + size;

    if (UNLIKELY(needed > stream->copies.capacity) && !resize_ring(stream, needed))
        return false;
    if (needed > stream->copies.peak)
        stream->copies.peak = needed;
    while (stream->copies.size < needed) {
        struct iovec room = ring_piece(stream, stream->copies.size, needed - stream->copies.size);
        memcpy(room.iov_base, bytes, room.iov_len);
        bytes += room.iov_len;
        stream->copies.size += room.iov_len;
    }
    return true;
}

/* An empty ring starts again from its first byte, which is likely to be in the cache. */
static void drop_copies(struct stream *stream, size_t size)
{
    stream->copies.size -= size;
    stream->copies.start =
        stream->copies.size ? (stream->copies.start + size) & (stream->copies.capacity - 1) : 0;
}

void stream_trim(struct stream *stream)
{
    size_t peak = stream->copies.peak;
    size_t needed = peak > stream->copies.size ? peak : stream->copies.size;

    stream->copies.peak = 0;
    if (!needed) {
        free(stream->copies.bytes);
        stream->copies.bytes = NULL;
        stream->copies.capacity = 0;
    } else if (stream->copies.capacity > RING_MIN && needed <= stream->copies.capacity / 4) {
        resize_ring(stream, needed); /* if that fails, the old one serves */
    }
}

/* ---- Loans ---- */

static bool keep_loan(struct stream *stream, const uint8_t *bytes, size_t size, const void *lender)
{
    struct loan *loan = loan_at(stream->loans.prev);

    if (!list_empty(&stream->loans) && loan->lender == lender &&
        loan->at + loan->size == stream->end && loan->bytes + loan->size == bytes) {
        loan->size += size;
        return true;
    }
    if (!(loan = malloc(sizeof *loan)))
        return false;
    *loan = (struct loan){.at = stream->end, .size = size, .bytes = bytes, .lender = lender};
    list_append(&stream->loans, &loan->link);
    return true;
}

bool stream_reclaim(struct stream *stream, const void *lender)
{
    bool copied = true;

    list_each(node, &stream->loans) {
        struct loan *loan = loan_at(node);
        if (loan->lender != lender)
            continue;
        loan->lender = NULL;
        loan->copy = malloc(loan->size);
        loan->bytes = loan->copy ? memcpy(loan->copy, loan->bytes, loan->size) : NULL;
        copied &= loan->copy != NULL;
    }
    return copied;
}

void stream_void_loans(struct stream *stream)
{
    list_each(node, &stream->loans)
        if (loan_at(node)->lender)
            loan_at(node)->lender = loan_at(node)->bytes = NULL;
}

/* ---- Keeping, dropping and resending ---- */

bool stream_keep(struct stream *stream, const void *bytes, size_t size, const void *lender)
{
    if (!(lender ? keep_loan(stream, bytes, size, lender) : keep_copy(stream, bytes, size)))
        return false;
    stream->position = stream->end += size;
    return true;
}

bool stream_acknowledge(struct stream *stream, uint64_t count)
{
    bool is_first = stream->state == STREAM_AWAITS_COUNT;

    if (count < stream->acknowledged || count > (is_first ? stream->end : stream->position))
        return false;
    size_t copied = count - stream->acknowledged;
    while (!list_empty(&stream->loans) && loan_at(stream->loans.next)->at < count) {
        struct loan *loan = loan_at(stream->loans.next);
        size_t part = min_size(loan->size, count - loan->at);
        copied -= part;
        loan->at += part;
        loan->size -= part;
        if (!loan->size)
            free_first_loan(stream);
        else if (loan->bytes)
            loan->bytes += part;
    }
    drop_copies(stream, copied);
    stream->acknowledged = count;
    if (is_first)
        stream->position = count;
    stream->state = STREAM_FLOWING;
    return true;
}

size_t stream_list_resend(const struct stream *stream, struct iovec *pieces, size_t capacity)
{
    struct list *next = stream->loans.next;
    size_t count = 0, in_ring = 0;

    for (uint64_t at = stream->acknowledged; at < stream->end && count < capacity;) {
        const struct loan *loan = next == &stream->loans ? NULL : loan_at(next);
        struct iovec piece;
        if (loan && loan->at == at) {
            piece = (struct iovec){(void *)loan->bytes, loan->size};
            next = next->next;
        } else {
            piece = ring_piece(stream, in_ring, (loan ? loan->at : stream->end) - at);
            in_ring += piece.iov_len;
        }
        size_t sent = at < stream->position ? stream->position - at : 0;
        at += piece.iov_len;
        if (sent >= piece.iov_len)
            continue;
        if (!piece.iov_base)
            break;
        pieces[count++] = (struct iovec){(uint8_t *)piece.iov_base + sent, piece.iov_len - sent};
    }
    return count;
}

/* ---- Connections. Their numbers wrap around. ---- */

uint32_t stream_next_number(const struct stream *stream, bool is_lower)
{
    return ((stream->number | 1) + 1 + is_lower) & PURPOSE_NUMBER_MAX;
}

bool stream_prefers(const struct stream *stream, uint32_t number)
{
    uint32_t ahead = (number - stream->number) & PURPOSE_NUMBER_MAX;

    return ahead && ahead <= PURPOSE_NUMBER_MAX / 2;
}

void stream_interrupt(struct stream *stream)
{
    stream->state = STREAM_DOWN;
    stream->position = stream->acknowledged;
}

void stream_adopt(struct stream *stream, uint32_t number)
{
    stream_interrupt(stream);
    stream->state = STREAM_AWAITS_COUNT;
    stream->number = number;
    stream->must_report = true;
}
