/* Decides whether single copies are worth it on this machine.
 *
 * With them each rank copies half of a message, in the kernel, which must pin every page. Through
 * the segment each copies all of it, from or to the other's cache. So they pay only while the
 * kernel's copy takes under about three times as long as memcpy, and that varies with the CPU. */
#include "transport/shm/segment.h"

#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SAMPLE = 128 * KIB, TRIES = 8, BREAK_EVEN = 3 };
enum { UNKNOWN, PAYS, COSTS };

static int gauge(char *to, char *from)
{
    struct iovec here = {to, SAMPLE}, there = {from, SAMPLE};
    int64_t kernel = NEVER, own = NEVER;
    pid_t self = getpid();

    memset(from, 1, SAMPLE);
    for (int i = 0; i < TRIES; i++) {
        int64_t start = clock_now();
        if (process_vm_readv(self, &here, 1, &there, 1, 0) != SAMPLE)
            return UNKNOWN;
        int64_t middle = clock_now();
        memcpy(to, from, SAMPLE);
        __asm__ volatile("" ::: "memory"); /* nobody reads the copy */
        kernel = earlier(kernel, middle - start);
        own = earlier(own, clock_now() - middle);
    }
    return kernel < BREAK_EVEN * own ? PAYS : COSTS;
}

bool cma_pays(struct path *path)
{
    static atomic_int verdict;

    if (shm_of(path)->pairing.settings->always_single_copy)
        return true;
    if (verdict == UNKNOWN) {
        char *memory = malloc((size_t)2 * SAMPLE);
        verdict = memory ? gauge(memory, memory + SAMPLE) : UNKNOWN;
        free(memory);
    }
    return verdict != COSTS;
}
