/* Which bulk paths a peer has: the same number on each network that is worth using, the pair's
 * first path included. They are opened and tried again only while there is something to send. */
#ifndef WIREUP_PEER_BULK_PATHS_H
#define WIREUP_PEER_BULK_PATHS_H

#include "peer/bulk_path.h"
#include "peer/peer.h"

struct network_state {
    int tries; /* that failed before it first worked */
    bool has_worked, is_down;
    int64_t retry_at, pause;
    uint64_t bytes; /* of paths that have closed */
};

struct bulk_paths {
    struct bulk_path *own[PATHS_MAX], *incoming[PATHS_MAX]; /* by slot; made on first use */
    struct networks networks;
    struct network_state states[PATHS_MAX];
    int first_network;           /* that the first path is on; negative if unknown */
    bool first_is_down;          /* it has lost its RDMA device */
    bool are_refused;            /* the peer has paths=1 */
    struct address first_source; /* of its socket, when that was found */
    int64_t search_at;
};

/* Whether the settings and the pair's first path allow any. */
bool bulk_paths_are_possible(const struct peer *peer);

/* Looks for networks, unless it has just done so. NULL if none are possible, or memory is short. */
struct bulk_paths *bulk_paths_get(struct peer *peer, int64_t now);

/* Opens and retires paths, so that each network has `streams`. Returns whether they are as it
 * wants, or as near as they can be for now. Not for use in a path's own callbacks. */
bool bulk_paths_tend(struct peer *peer, int streams, int64_t now);

/* The slots that may carry bulk data now, one bit for each. */
unsigned bulk_paths_open_set(const struct peer *peer);

/* What the networks in use claim together, in Mbit/s. */
int64_t bulk_paths_speed(const struct bulk_paths *paths);

/* Whether more than the first path could be of use, with one stream for each network; and at all.
 */
bool bulk_paths_have_second_network(const struct bulk_paths *paths, int64_t now);
bool bulk_paths_take_streams(const struct bulk_paths *paths);

/* Appends a line for each path, and for each network that is down, as wu_peer_info gives them. */
void bulk_paths_describe(const struct peer *peer, char *text, size_t capacity);

/* Closes and frees them all, with no event. */
void bulk_paths_close(struct peer *peer);

/* ---- For bulk_path.c ---- */

/* This rank's addresses and the peer's, as the two have told them to each other. */
const struct local_address *bulk_paths_own_address(const struct peer *peer);
bool bulk_paths_peer_address(const struct peer *peer, struct peer_address *address);

/* NULL for slot 0, or when out of memory. */
struct bulk_path *bulk_paths_incoming(struct peer *peer, int slot);

/* An own path has come up, or has closed. */
void bulk_paths_note_change(struct bulk_path *bulk);

#endif
