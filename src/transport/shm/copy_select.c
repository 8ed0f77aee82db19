/* Times the two ways of copying, and chooses between them. */
#include "transport/shm/copy_select.h"

#include "transport/thresholds.h"
#include "util/clock.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { CHUNKS = 8, SAMPLE = CHUNKS * SHM_CHUNK, TRIES = 8 };

/* One copy wins even within a cache if the kernel takes less than this many times memcpy's time. */
enum { QUICK_KERNEL = 3 };

enum { SMOOTHING = 4 };

static struct copy_times measure(char *to, char *from)
{
    struct iovec here = {to, SAMPLE}, there = {from, SAMPLE};
    int64_t kernel = NEVER, own = NEVER;
    pid_t self = getpid();

    memset(from, 1, SAMPLE);
    for (int i = 0; i < TRIES; i++) {
        int64_t start = clock_now();
        if (process_vm_readv(self, &here, 1, &there, 1, 0) != SAMPLE)
            return (struct copy_times){0};
        int64_t middle = clock_now();
        memcpy(to, from, SAMPLE);
        __asm__ volatile("" ::: "memory"); /* nobody reads the copy */
        kernel = earlier(kernel, middle - start);
        own = earlier(own, clock_now() - middle);
    }
    return (struct copy_times){later(kernel / CHUNKS, 1), own / CHUNKS};
}

struct copy_times copy_select_measure(void)
{
    static _Atomic int64_t kernel, own; /* `kernel` is stored last */

    if (!kernel) {
        char *memory = malloc((size_t)2 * SAMPLE);
        struct copy_times times =
            memory ? measure(memory, memory + SAMPLE) : (struct copy_times){0};
        free(memory);
        own = times.own;
        kernel = times.kernel;
    }
    return (struct copy_times){kernel, own};
}

/* A copy that was interrupted, or met a page fault, must not count for much. */
void copy_select_note(_Atomic uint32_t *usual, int64_t time)
{
    int64_t before = later(atomic_load_explicit(usual, memory_order_relaxed), MICROSECOND / 4);
    int64_t change = earlier(earlier(time, 2 * before), SECOND) - before;

    atomic_store_explicit(usual, (uint32_t)(before + change / SMOOTHING), memory_order_relaxed);
}

bool copy_select_single(struct copy_times times, uint32_t usual, unsigned *turns)
{
    if (times.kernel <= QUICK_KERNEL * times.own)
        return true;
    /* Only a message through the segment shows whether that has become quick again. */
    return usual > times.kernel && ++*turns % COPY_SELECT_RETRY_EVERY;
}
