/* The sizes, in bytes, at which a reduction goes another way. The tests try either side of each. */
#ifndef WIREUP_COLL_THRESHOLDS_H
#define WIREUP_COLL_THRESHOLDS_H

enum {
    /* On one host, and across hosts: the most that goes by recursive doubling, with the check. */
    HOST_DOUBLING_MAX = 8 * 1024,
    NETWORK_DOUBLING_MAX = 4 * 1024,

    /* From this much for each leader, a ring takes over from recursive halving. */
    RING_BLOCK_MIN = 32 * 1024,

    /* The data is reduced in segments, which have at most this much for each leader. */
    HOST_BLOCK_MAX = 64 * 1024,
    NETWORK_BLOCK_MAX = 128 * 1024,
    REDUCE_SEGMENT_MAX = 1024 * 1024, /* in all, for wu_reduce, whose ranks have no `out` to use */

    /* The largest message. Within a host it is what lies in one piece in shared memory. */
    HOST_PIECE = 16 * 1024,
    NETWORK_PIECE = 128 * 1024,
};

#endif
