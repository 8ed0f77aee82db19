/* A count of the processes on this host that share something. Each holds a lock on one file, so one
 * that dies drops out by itself. The file also has a mutex, and a value of one byte. */
#ifndef WIREUP_PROVIDERS_VERBS_CM_HOST_REFCOUNT_H
#define WIREUP_PROVIDERS_VERBS_CM_HOST_REFCOUNT_H

#include "util/util.h"

struct host_refcount {
    char path[96];
    int fd;
    uint8_t value; /* 0 at first. It survives if the last holder dies */
};

/* Takes a reference, and the mutex. */
int refcount_acquire(struct host_refcount *refcount, const char *name);

/* Waits for the mutex, and reads the value. */
int refcount_lock(struct host_refcount *refcount);
void refcount_unlock(struct host_refcount *refcount);

/* These two need the mutex. */
void refcount_store(struct host_refcount *refcount, uint8_t value);
bool refcount_is_last(const struct host_refcount *refcount);

/* Drops the reference, and the mutex if it is held. `remove` is for the last holder, under the
 * mutex. */
void refcount_release(struct host_refcount *refcount, bool remove);

#endif
