/* Chooses between one copy and two for a pair's large messages.
 *
 * With one, each rank copies half of a message, in the kernel, which must pin every page. With two,
 * each copies all of it, to or from the segment. That wins where the kernel is slow, but only while
 * the ranks' CPUs share a cache, and the scheduler or a hypervisor may move them apart at any time.
 */
#ifndef WIREUP_TRANSPORT_SHM_COPY_SELECT_H
#define WIREUP_TRANSPORT_SHM_COPY_SELECT_H

#include "util/util.h"

enum { COPY_SELECT_RETRY_EVERY = 64 };

/* Times are for copying SHM_CHUNK bytes within this process. All zeros if they are not known. */
struct copy_times {
    int64_t kernel, own;
};

/* Measures them, once for the process. */
struct copy_times copy_select_measure(void);

/* Adds the time of one chunk's copy into the segment to the running average `usual`, at first 0. */
void copy_select_note(_Atomic uint32_t *usual, int64_t time);

/* Whether the receiver should take the next large message in one copy. */
bool copy_select_single(struct copy_times times, uint32_t usual, unsigned *turns);

#endif
