/* The memory that two ranks share, called a segment, and one rank's path through it. It has a ring
 * (ring.h) for each direction. Side 0 is the lower rank. */
#ifndef WIREUP_TRANSPORT_SHM_SEGMENT_H
#define WIREUP_TRANSPORT_SHM_SEGMENT_H

#include "transport/shm/copy_select.h"
#include "transport/shm/ring.h"
#include "transport/shm/streaming.h"
#include "transport/transport.h"

#include <sys/types.h>

enum { WAKE_FOR_DATA = 1, WAKE_FOR_ROOM = 2 };

/* Why a rank does not read the other's memory. Positive values are an errno of process_vm_readv. */
enum { CMA_WORKS, CMA_OFF = -1, CMA_NAMESPACES = -2, CMA_NO_PID = -3, CMA_WRONG_PROCESS = -4 };

/* What one rank publishes to the other, beside its ring. */
struct shm_side {
    _Alignas(LINE_PAIR) _Atomic uint32_t taken; /* slots read from the other's ring */
    /* WAKE_FOR_* while this rank is not polling. The other clears it as it sends FRAME_WAKE. */
    _Alignas(LINE_PAIR) _Atomic uint32_t wake;
    _Alignas(LINE_PAIR) _Atomic uint32_t closed;
    _Atomic uint32_t writing;        /* into the other's private memory */
    _Atomic uint32_t reading;        /* from it */
    _Atomic uint64_t first_live_cts; /* the other rank must not write for an earlier CTS */
    _Atomic uint32_t aborts;         /* see `suspend` in transport.h */
    _Atomic int32_t cma;             /* the outcome of its probe */
    uint64_t cookie, cookie_address; /* the address is 0 under single_copy=off */
    uint64_t segment_address;
    _Atomic uint32_t chunk_time; /* see copy_select.h */
    /* 0, or the open batch (batch.h): its slot's count in the high half, bulk_pack in the low. */
    _Alignas(CACHE_LINE) _Atomic uint64_t open_batch;
};

enum {
    SLOTS_IN_FIRST_PAGE = (4096 - 2 * sizeof(struct shm_side)) / 2 / CACHE_LINE,
    LARGEST_PAGE = 64 * KIB
};

/* Only the pages that are used take memory. Side 0's ring starts near its end, so a pair with
 * little traffic touches one page: the one with `sides` and the slots just before and after. */
struct segment {
    struct slot unused[SLOTS_IN_FIRST_PAGE], slots_of_0[RING_SLOTS];
    struct shm_side sides[2];
    struct slot slots_of_1[RING_SLOTS];
};

/* The two bulk areas follow in the file. Until they are needed only their first page is mapped, so
 * that many segments share a page table. */
enum {
    SEGMENT_BULK_AT = LARGEST_PAGE,
    SEGMENT_BULK_BYTES = 2 * SHM_BULK_BYTES,
    SEGMENT_FILE_BYTES = SEGMENT_BULK_AT + SEGMENT_BULK_BYTES,
    SEGMENT_FIRST_MAPPED = SEGMENT_BULK_AT + LARGEST_PAGE,
};

_Static_assert(sizeof(struct segment) <= SEGMENT_BULK_AT, "the slots end before the bulk");

/* Where the outgoing frames of a path go, if its segment is made on demand. */
enum shm_output {
    OUTPUT_ON_LINK,
    OUTPUT_OFFERED,       /* on the link, until the other rank answers FRAME_SEGMENT */
    OUTPUT_STAYS_ON_LINK, /* the pair can have no segment */
    OUTPUT_HELD,          /* nowhere, until FRAME_SWITCH has been written */
    OUTPUT_IN_RING,
};

struct shm {
    struct path path;
    struct ring_reader in;
    struct shm_side *mine, *theirs;
    struct segment *segment;
    uint8_t *bulk;    /* NULL unless it is mapped */
    void *bulk_start; /* its first page, which is mapped in any case */
    uint64_t read_at_trim;
    size_t bulk_kept; /* how much of our bulk area may hold pages; 0 while none does */
    struct list data; /* outgoing FRAME_DATA, which every other frame overtakes */
    struct timer trimming;
    struct path_params params;

    /* See on_demand.c. Input comes on the link while that has a `data_path`. */
    struct {
        enum shm_output output;
        int messages;                   /* sent on the link */
        struct switch_frame *switching; /* under OUTPUT_HELD */
        struct list held;               /* of outgoing */
        struct error refusal;           /* under OUTPUT_STAYS_ON_LINK */
    } on_demand;

    /* Cross-memory attach. */
    pid_t pid;
    bool can_write;
    uint64_t cookie; /* private, so that reading it proves whose memory was read */
    uint64_t their_cookie, their_cookie_address;
    uint64_t my_side_there; /* where the other rank has mapped `mine` */
    struct copy_select copy_select;

    struct streaming streaming;

    struct {
        uint8_t *end; /* of its room; NULL unless a batch is open */
        size_t room, first_span;
        uint64_t open;
        uint32_t streak;       /* of small messages; above BATCH_AFTER once a batch is full */
        uint32_t taken;        /* bytes of the batch that is coming in */
        int64_t awaited_until; /* see batch_is_awaited */
    } batch;

    uint64_t announced; /* slots written before the last wake_with_fence */
    uint64_t warmed_at; /* and before the last warm_for_next_send */
    struct ring_writer out;
};

static inline int side_of(const struct path_params *params)
{
    return !params->is_lower;
}

static inline struct shm *shm_of(struct path *path)
{
    return container_of(path, struct shm, path);
}

static inline bool shm_has_queued(const struct shm *shm)
{
    return !list_empty(&shm->path.queue) || !list_empty(&shm->data);
}

/* ---- shm.c: the segment. ---- */

/* A path that has none yet. NULL when out of memory. */
struct shm *shm_new(const struct path_params *params, const struct transport *transport);

/* Returns a descriptor for the other rank, which the caller closes. */
int shm_make_segment(struct shm *shm);

/* Maps the segment that the other rank has made, and probes. */
int shm_attach_segment(struct shm *shm, int fd);

/* Harmless if there is none. */
void shm_drop_segment(struct shm *shm);

/* ---- shm.c: the memory of the bulk areas. If one returns false, it has broken the path. ---- */

bool shm_map_bulk(struct shm *shm);

/* Readies our own area for writing, and starts to give back the pages that fall out of use. */
bool shm_use_bulk(struct shm *shm);

static inline uint8_t *shm_claim_bulk(struct shm *shm, size_t size)
{
    return LIKELY(shm->bulk_kept) || shm_use_bulk(shm) ? ring_claim_bulk(&shm->out, size) : NULL;
}

#define shm_junk() fail(EPROTO, "the memory shared with it holds junk")

/* ---- queue.c: frames through the rings. ---- */

bool shm_send(struct path *path, struct outgoing *outgoing);
bool shm_inject(struct path *path, struct envelope envelope, const void *payload);
void shm_wake_reader(struct path *path);
uint64_t shm_take(struct path *path, int64_t tag, void *buffer, size_t capacity);
bool shm_inject_awaited(struct path *path, struct envelope envelope, const void *payload);
bool shm_await_frame(struct path *path);
void shm_flush(struct poll_source *source);
bool shm_poll(struct poll_source *source);
bool shm_arm(struct poll_source *source);
void shm_disarm(struct poll_source *source);

/* ---- cma.c: single copies, with process_vm_readv and process_vm_writev. ---- */

extern const struct single_copy_ops cma_single_copy;

/* Puts in the segment what the other rank needs for its probe. */
void cma_publish(struct shm *shm);

/* Finds out whether this rank can read the other's memory. */
void cma_probe(struct shm *shm);

/* Whether the other rank has found that it can read and write this one's. */
bool cma_reaches_us(const struct shm *shm);

void cma_describe(struct path *path, struct path_info *info);

/* Ends the other rank's access, waiting out a write that it has begun. */
void cma_revoke(struct shm *shm);

#endif
