/* Copies into a segment with whichever kind of store is quicker now. Only x86-64 has a choice. */
#include "transport/shm/streaming.h"

#include "transport/copy.h"
#include "transport/shm/copy_select.h"
#include "transport/shm/ring.h"
#include "util/clock.h"

#ifdef __x86_64__
#include <emmintrin.h>

/* How often the way in use is timed, and how often the other is tried. */
enum { TIME_EVERY = 32, TRY_OTHER_EVERY = 8 * TIME_EVERY };

struct line {
    __m128i parts[4];
};

static ALWAYS_INLINE struct line load_line(const uint8_t *from)
{
    const __m128i_u *source = (const void *)from;

    return (struct line){{_mm_loadu_si128(source), _mm_loadu_si128(source + 1),
                          _mm_loadu_si128(source + 2), _mm_loadu_si128(source + 3)}};
}

static ALWAYS_INLINE void stream_line(uint8_t *to, struct line line)
{
    __m128i *target = (void *)to;

    _mm_stream_si128(target, line.parts[0]);
    _mm_stream_si128(target + 1, line.parts[1]);
    _mm_stream_si128(target + 2, line.parts[2]);
    _mm_stream_si128(target + 3, line.parts[3]);
}

/* A load waits for an earlier store at the same offset in another page. So each line is loaded
 * before the one ahead of it is stored. `size` is at least a line. */
static void copy_past_the_cache(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t whole = size - size % CACHE_LINE;
    struct line line = load_line(from);

    for (size_t at = CACHE_LINE; at < whole; at += CACHE_LINE) {
        struct line next = load_line(from + at);
        stream_line(to + at - CACHE_LINE, line);
        line = next;
    }
    stream_line(to + whole - CACHE_LINE, line);
    if (whole < size) {
        uint8_t last[CACHE_LINE] = {0};
        copy_bytes(last, from + whole, size - whole);
        stream_line(to + whole, load_line(last));
    }
    _mm_sfence(); /* a release store alone may overtake streaming ones */
}

/* By a margin, since the reader must then go to memory. */
static bool streaming_is_quicker(const struct streaming *streaming)
{
    return streaming->streaming_time + streaming->streaming_time / 8 < streaming->ordinary_time;
}

bool streaming_wants_warm_lines(const struct streaming *streaming)
{
    return !streaming_is_quicker(streaming) && (streaming->turns + 1) % TIME_EVERY;
}

void streaming_copy(struct streaming *streaming, uint8_t *to, const uint8_t *from, size_t size)
{
    bool is_timed = ++streaming->turns % TIME_EVERY == 0;
    bool streams = streaming_is_quicker(streaming) != (streaming->turns % TRY_OTHER_EVERY == 0);
    int64_t start = is_timed ? clock_now() : 0;

    if (streams)
        copy_past_the_cache(to, from, size);
    else
        copy_bytes(to, from, size);
    if (!is_timed)
        return;
    _mm_mfence(); /* so that the time includes the stores that are still queued */
    copy_select_note(streams ? &streaming->streaming_time : &streaming->ordinary_time,
                     (clock_now() - start) * SHM_CHUNK / (int64_t)size);
}
#else
bool streaming_wants_warm_lines(const struct streaming *streaming)
{
    (void)streaming;
    return true;
}

void streaming_copy(struct streaming *streaming, uint8_t *to, const uint8_t *from, size_t size)
{
    (void)streaming;
    copy_bytes(to, from, size);
}
#endif
