/* The memory of a segment's bulk areas: mapped at first use, and given back when out of use. */
#include "progress/worker.h"
#include "transport/shm/segment.h"

#include <sys/mman.h>
#include <unistd.h>

/* A page goes once it has been unused for a whole period. */
#define TRIM_EVERY (500 * MILLISECOND)

bool shm_map_bulk(struct shm *shm)
{
    size_t me = (size_t)side_of(&shm->params);
    uint8_t *bulk = mremap((char *)shm->segment + SEGMENT_BULK_AT, LARGEST_PAGE, SEGMENT_BULK_BYTES,
                           MREMAP_MAYMOVE);

    if (bulk == MAP_FAILED) {
        path_break(&shm->path, fail_errno("this rank cannot map %d more bytes of shared memory",
                                          SEGMENT_BULK_BYTES));
        return false;
    }
    shm->bulk = bulk;
    shm->out.bulk = bulk + me * SHM_BULK_BYTES;
    shm->in.bulk = bulk + (1 - me) * SHM_BULK_BYTES;
    return true;
}

static void trim(struct timer *timer)
{
    struct shm *shm = container_of(timer, struct shm, trimming);
    bool is_writing = shm_has_queued(shm) || shm->batch.at;
    size_t kept =
        is_writing ? SHM_BULK_BYTES : round_up(ring_shrink(&shm->out), (size_t)getpagesize());

    if (kept < shm->bulk_kept)
        madvise(shm->out.bulk + kept, SHM_BULK_BYTES - kept, MADV_REMOVE);
    shm->bulk_kept = kept;
    if (kept)
        timer_start(&shm->path.worker->poller, timer, TRIM_EVERY, trim);
}

bool shm_use_bulk(struct shm *shm)
{
    if (!shm->bulk && !shm_map_bulk(shm))
        return false;
    shm->bulk_kept = SHM_BULK_BYTES;
    timer_start(&shm->path.worker->poller, &shm->trimming, TRIM_EVERY, trim);
    return true;
}
