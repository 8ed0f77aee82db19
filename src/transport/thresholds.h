/* The sizes at which a message takes another route. Add any new one to the list in
 * tests/support/payload.c, so that tests try one byte either side of it. */
#ifndef WIREUP_TRANSPORT_THRESHOLDS_H
#define WIREUP_TRANSPORT_THRESHOLDS_H

enum {
    UNEXPECTED_INLINE_MAX = 8,   /* an unreceived payload fits in its queue entry */
    TINY_MAX = 16,               /* such messages are copied inline, with no call */
    SHM_INLINE_MAX = 40,         /* a payload shares the cache line that announces it */
    UNEXPECTED_POOLED_MIN = 64,  /* unreceived payloads come from pools of 64, 128, ... bytes */
    SHM_WARMED_MAX = 192,        /* see ring_warm_small */
    SHM_POLLED_MAX = 896,        /* an idle reader polls where the next payload would lie */
    BUFFERED_MAX = 1024,         /* a send waits for no receive; also the largest pooled payload */
    TCP_GATHER_MAX = 2048,       /* copied beside its header, so that a write has few pieces */
    COPY_STEP = 2048,            /* see copy.c */
    STREAMING_MIN = 2048,        /* see shm/streaming.h; smaller ones are batched */
    VERBS_PACKET = 4096,         /* with its headers */
    PART_GATHER_MAX = 4096,      /* runs of smaller parts of a send are copied together */
    FABRIC_PACKET = 8192,        /* likewise */
    SHM_CHUNK = 16 * 1024,       /* the unit in which copies in and out of a segment overlap */
    TCP_READ_AHEAD = 32 * 1024,  /* read at once when small messages are expected */
    PART_DIRECT_MIN = 32 * 1024, /* a smaller part is not worth a system call of its own */
    MESSAGE_GATHER_MAX = 64 * 1024, /* all the parts of such a send are copied together */
    TCP_KEPT_COPY_MAX = 32 * 1024,  /* above it, a rendezvous is kept for resending by reference */
    PACKET_EAGER_MAX = 64 * 1024,   /* above it, an RDMA device moves the payload by itself */
    SHM_EAGER_MAX = 128 * 1024,     /* sent without waiting for the receive */
    TCP_EAGER_MAX = 128 * 1024,
    STRIPE_FRAMES_MIN = 128 * 1024, /* a smaller transfer stays on the first path */
    SINGLE_COPY_MIN = 256 * 1024,   /* below this, two overlapping copies beat a single copy */
    CREDIT_WINDOW = 512 * 1024,     /* unreceived payload that one sender may cause */
    RDMA_COPY_MAX = 512 * 1024,     /* up to this, copying costs less than registering */
    SHM_BULK_BYTES = 1024 * 1024,
    MAX_TRANSFER = 1024 * 1024,           /* the default for the largest frame */
    STRIPE_RDMA_MIN = 1024 * 1024,        /* larger, since each port registers the buffer */
    COPY_PER_PASS = 1024 * 1024,          /* see proto/copier.h */
    RDMA_REGISTER_STEP = 2 * 1024 * 1024, /* registered while the step before it moves */
    RDMA_ASK_MAX = 16 * 1024 * 1024,      /* the most of a message that is registered at once */

    /* A larger message does not stay in a cache: see shm/copy_select.c. */
    SINGLE_COPY_CACHED_MAX = 2 * 1024 * 1024,
};

#endif
