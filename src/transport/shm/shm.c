/* The shm transport: a memfd segment for each pair, passed over the local control link. */
#include "transport/control_link.h"
#include "transport/shm/segment.h"
#include "util/fd.h"
#include "util/memfd.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* ---- The bulk areas: mapped at first use, and given back when out of use ---- */

/* A page goes once it has been unused for a whole period. */
#define TRIM_EVERY (500 * MILLISECOND)

static void trim(struct timer *timer);

bool shm_map_bulk(struct shm *shm)
{
    size_t me = (size_t)side_of(&shm->params);
    uint8_t *bulk = mremap(shm->bulk_start, LARGEST_PAGE, SEGMENT_BULK_BYTES, MREMAP_MAYMOVE);

    if (bulk == MAP_FAILED) {
        path_break(&shm->path, fail_errno("this rank cannot map %d more bytes of shared memory",
                                          SEGMENT_BULK_BYTES));
        return false;
    }
    shm->bulk = shm->bulk_start = bulk;
    shm->out.bulk = bulk + me * SHM_BULK_BYTES;
    shm->in.bulk = bulk + (1 - me) * SHM_BULK_BYTES;
    timer_start(&shm->path.worker->poller, &shm->trimming, TRIM_EVERY, trim);
    return true;
}

/* The mapping costs a page table. Its first page moves to where it can share one again. */
static void unmap_bulk(struct shm *shm)
{
    void *place = mmap(NULL, LARGEST_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (place == MAP_FAILED)
        return;
    if (mremap(shm->bulk, LARGEST_PAGE, LARGEST_PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, place) !=
        place) {
        munmap(place, LARGEST_PAGE);
        return;
    }
    munmap(shm->bulk + LARGEST_PAGE, SEGMENT_BULK_BYTES - LARGEST_PAGE);
    shm->bulk_start = place;
    shm->in.bulk = shm->out.bulk = shm->bulk = NULL;
}

static void give_back_pages(struct shm *shm)
{
    bool is_writing = shm_has_queued(shm) || shm->batch.end;
    size_t kept =
        is_writing ? SHM_BULK_BYTES : round_up(ring_shrink(&shm->out), (size_t)getpagesize());

    if (kept < shm->bulk_kept)
        madvise(shm->out.bulk + kept, SHM_BULK_BYTES - kept, MADV_REMOVE);
    shm->bulk_kept = kept;
}

static void trim(struct timer *timer)
{
    struct shm *shm = container_of(timer, struct shm, trimming);

    if (shm->bulk_kept)
        give_back_pages(shm);
    if (shm->bulk_kept || shm->in.read != shm->read_at_trim)
        timer_start(&shm->path.worker->poller, timer, TRIM_EVERY, trim);
    else
        unmap_bulk(shm);
    shm->read_at_trim = shm->in.read;
}

bool shm_use_bulk(struct shm *shm)
{
    if (!shm->bulk && !shm_map_bulk(shm))
        return false;
    shm->bulk_kept = SHM_BULK_BYTES;
    timer_start(&shm->path.worker->poller, &shm->trimming, TRIM_EVERY, trim);
    return true;
}

/* ---- The segment ---- */

/* Unmaps it on failure. */
static int use_segment(struct shm *shm, struct segment *segment)
{
    struct slot *slots[] = {segment->slots_of_0, segment->slots_of_1};
    const unsigned first[] = {RING_SLOTS - SLOTS_IN_FIRST_PAGE, 0};
    int me = side_of(&shm->params), other = !me;

    shm->out.starts = calloc(RING_SLOTS, sizeof *shm->out.starts);
    if (!shm->out.starts) {
        munmap(segment, SEGMENT_FIRST_MAPPED);
        return fail_memory("a shared-memory path");
    }
    shm->segment = segment;
    shm->bulk_start = (char *)segment + SEGMENT_BULK_AT;
    shm->mine = &segment->sides[me];
    shm->theirs = &segment->sides[other];
    shm->in = (struct ring_reader){
        .slots = slots[other], .first = first[other], .taken = &shm->mine->taken};
    shm->out.slots = slots[me];
    shm->out.first = first[me];
    shm->out.taken = &shm->theirs->taken;
    cma_publish(shm);
    return 0;
}

int shm_make_segment(struct shm *shm)
{
    void *segment = NULL;
    int fd = memfd_make("wireup-segment", SEGMENT_FILE_BYTES, SEGMENT_FIRST_MAPPED, true, &segment);

    if (fd < 0)
        return fd;
    int rc = use_segment(shm, segment);
    if (rc < 0)
        fd_close(&fd);
    return rc < 0 ? rc : fd;
}

int shm_attach_segment(struct shm *shm, int fd)
{
    void *segment = NULL;

    errno = EMFILE;
    if (fd < 0)
        return fail_errno("the segment's descriptor could not be passed");
    int rc = memfd_attach(fd, SEGMENT_FILE_BYTES, SEGMENT_FIRST_MAPPED, true, &segment);
    if (rc == 0 && (rc = use_segment(shm, segment)) == 0)
        cma_probe(shm);
    return rc;
}

void shm_drop_segment(struct shm *shm)
{
    if (!shm->segment)
        return;
    munmap(shm->segment, SEGMENT_BULK_AT);
    munmap(shm->bulk_start, shm->bulk ? SEGMENT_BULK_BYTES : LARGEST_PAGE);
    free(shm->out.starts);
    shm->segment = NULL;
}

/* ---- The path ---- */

static int check_link(const struct path_params *params)
{
    if (!params->link->is_tcp)
        return 0;
    if (ids_differ(params->place.kernel, params->other_place.kernel))
        return fail(EHOSTUNREACH, "the ranks are on different hosts");
    if (ids_differ(params->place.net_ns, params->other_place.net_ns))
        return fail(EHOSTUNREACH,
                    "the ranks are in different network namespaces and share no run_dir");
    return fail(EHOSTUNREACH, "no local socket connects the ranks");
}

struct shm *shm_new(const struct path_params *params, const struct transport *transport)
{
    struct shm *shm = calloc(1, sizeof *shm);

    if (!shm)
        return NULL;
    path_init(&shm->path, transport, params->link->worker);
    list_init(&shm->data);
    shm->params = *params;
    return shm;
}

static int shm_open_path(const struct path_params *params, struct path **path, int *fd)
{
    int rc = check_link(params);

    if (rc < 0)
        return rc;
    struct shm *shm = shm_new(params, &shm_transport);
    if (!shm)
        return fail_memory("a shared-memory path");
    rc = params->is_lower ? shm_make_segment(shm) : shm_attach_segment(shm, *fd);
    if (rc < 0) {
        free(shm);
        return rc;
    }
    if (params->is_lower)
        *fd = rc;
    *path = &shm->path;
    return 0;
}

/* The higher rank probed as it attached. So by now each end knows the other's result. */
static void shm_confirm(struct path *path)
{
    struct shm *shm = shm_of(path);

    if (side_of(&shm->params) == 0)
        cma_probe(shm);
    path->peer_can_write = cma_reaches_us(shm);
}

static void shm_control(struct path *path, const struct frame *frame, struct reader payload, int fd)
{
    (void)payload;
    if (frame->type == FRAME_REGION_FD)
        path->events->region_fd(path->owner, frame, fd);
    path_activate(path);
}

static void shm_close(struct path *path)
{
    struct shm *shm = shm_of(path);

    if (shm->segment)
        cma_revoke(shm);
    timer_stop(&shm->trimming);
    list_move_all(&path->queue, &shm->data);
    path_finish(path);
    shm_drop_segment(shm);
    free(shm);
}

const struct transport shm_transport = {
    .name = "shm",
    .inject_max = SHM_CHUNK,
    .eager_max = SHM_EAGER_MAX,
    .max_transfer = MAX_TRANSFER,
    .passes_memory = true,
    .open = shm_open_path,
    .confirm = shm_confirm,
    .control = shm_control,
    .describe = cma_describe,
    .close = shm_close,
    .send = shm_send,
    .inject = shm_inject,
    .inject_now = transport_inject_and_flush,
    .take = shm_take,
    .inject_awaited = shm_inject_awaited,
    .await_frame = shm_await_frame,
    .progress = {.flush = shm_flush, .poll = shm_poll, .arm = shm_arm, .disarm = shm_disarm},
    .single_copy = &cma_single_copy,
};
