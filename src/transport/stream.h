/* A stream of bytes in each direction that outlives its connection, as a state machine that does no
 * I/O. tests/model/resume.pml is its model.
 *
 * Each end counts the bytes that it has consumed, and now and then acknowledges that count. The
 * sender keeps what is not acknowledged: as a copy, or by reference if its owner lends it.
 *
 * Either end may dial a new connection at any time, and gives it a number above that of its current
 * one. An end adopts a connection whose number is above that of its current one, and stops reading
 * the old. So both end up on the highest. The first thing that each writes there is its count, and
 * it then sends again from the count that it reads. */
#ifndef WIREUP_TRANSPORT_STREAM_H
#define WIREUP_TRANSPORT_STREAM_H

#include "util/list.h"

#include <sys/uio.h>

enum {
    STREAM_ACK_BESIDE = 4 * KIB,  /* unreported bytes that add an acknowledgement to a write */
    STREAM_ACK_ALONE = 512 * KIB, /* and those that are worth a write of their own */
    STREAM_COPIES_MAX = 3 * MIB,  /* with this much kept as copies, no new frame begins */
};

enum stream_state { STREAM_FLOWING, STREAM_DOWN, STREAM_AWAITS_COUNT };

struct stream {
    enum stream_state state;
    uint32_t number; /* of the connection; the first has 0 */

    /* Sending. The bytes from `acknowledged` to `end` are kept. */
    uint64_t acknowledged, end;
    uint64_t position; /* of the next byte for this connection: below `end` while it resends */
    struct list loans; /* the kept bytes that are not in `copies`, in order */
    struct {
        uint8_t *bytes; /* a ring, whose capacity is a power of two */
        size_t capacity, start, size;
        size_t peak; /* the most that a write has left in it since stream_trim */
    } copies;

    /* Receiving. The caller adds to `received`. */
    uint64_t received, reported;
    bool must_report; /* the other end waits for the count */
};

void stream_init(struct stream *stream);
void stream_free(struct stream *stream);

/* ---- Sending ---- */

/* Keeps bytes that have just been written for the first time. With a `lender`, they must stay valid
 * until they are acknowledged or reclaimed. False when out of memory. */
bool stream_keep(struct stream *stream, const void *bytes, size_t size, const void *lender);

/* Copies what is still kept of that lender's bytes. False when out of memory: they are then void.
 */
bool stream_reclaim(struct stream *stream, const void *lender);

/* Makes all lent bytes void, without reading them. They cannot be resent. */
void stream_void_loans(struct stream *stream);

/* The other end has sent its count. False if that is impossible. */
bool stream_acknowledge(struct stream *stream, uint64_t count);

/* Lists the next bytes to resend, and returns how many pieces there are: none if the next byte is
 * void. Add what is then written to `position`. */
size_t stream_list_resend(const struct stream *stream, struct iovec *pieces, size_t capacity);

/* Shrinks the ring to what it has needed since the last call, which may be nothing. */
void stream_trim(struct stream *stream);

static inline bool stream_is_resending(const struct stream *stream)
{
    return stream->position < stream->end;
}

static inline bool stream_is_full(const struct stream *stream)
{
    return stream->copies.size >= STREAM_COPIES_MAX;
}

/* ---- Receiving ---- */

static inline bool stream_owes_count(const struct stream *stream, bool writes_anyway)
{
    return stream->must_report || stream->received - stream->reported >=
                                      (writes_anyway ? STREAM_ACK_BESIDE : STREAM_ACK_ALONE);
}

/* Gives the count to send. */
static inline uint64_t stream_report(struct stream *stream)
{
    stream->must_report = false;
    return stream->reported = stream->received;
}

/* ---- Changing the connection ---- */

/* The number for a connection that this end dials. The two ends never choose the same. */
uint32_t stream_next_number(const struct stream *stream, bool is_lower);

bool stream_prefers(const struct stream *stream, uint32_t number);

/* The connection has closed. */
void stream_interrupt(struct stream *stream);

/* For a connection that stream_prefers, once the old one will be read no more. */
void stream_adopt(struct stream *stream, uint32_t number);

#endif
