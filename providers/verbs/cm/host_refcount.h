/* The processes of this host that share something, counted by their locks on one file, so that one
 * which dies drops out by itself. They take turns, and pass on a note of one byte. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_HOST_REFCOUNT_H
#define WIREUP_PROVIDERS_VERBS_CM_HOST_REFCOUNT_H

#include "util/util.h"

struct host_refcount {
    char path[96];
    int fd;
    uint8_t value; /* 0 at first. It outlives a last sharer that died */
};

/* Becomes a sharer, and takes a turn. */
int refcount_acquire(struct host_refcount *refcount, const char *name);

/* Waits for the turn, and reads the note. */
int refcount_lock(struct host_refcount *refcount);
void refcount_unlock(struct host_refcount *refcount);

/* These two are for a turn. */
void refcount_store(struct host_refcount *refcount, uint8_t value);
bool refcount_is_last(const struct host_refcount *refcount);

/* Ends any turn. `remove` is for one who has the turn and is alone. */
void refcount_release(struct host_refcount *refcount, bool remove);

#endif
