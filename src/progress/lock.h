/* A recursive lock that costs a program with one thread no atomic read-modify-write and no fence.
 *
 * It is biased to the first thread that takes it, which from then on only marks its entries and
 * exits with plain stores. A second thread revokes the bias for good, and pays for the fence that
 * the first left out with membarrier(2). After that the lock is shared: it is a mutex. */
#ifndef WIREUP_PROGRESS_LOCK_H
#define WIREUP_PROGRESS_LOCK_H

#include "util/fd.h"
#include "util/thread.h"

#include <stdatomic.h>

enum lock_mode { LOCK_UNCLAIMED, LOCK_BIASED, LOCK_SHARED };

struct lock {
    _Atomic uintptr_t idle_owner; /* the thread with the bias, while it does not hold the lock */
    _Atomic unsigned bias_epoch;  /* fd_epoch, until the bias is revoked or the process forks */
    unsigned slow_holds;          /* nested holds, and one more for a holder of the mutex */
    _Atomic bool is_wanted;       /* a thread is blocked on it */
    _Atomic(enum lock_mode) mode;
    _Atomic uintptr_t holder;  /* or the thread with the bias */
    unsigned epoch;            /* see fd_epoch */
    unsigned acquisitions;     /* of the mutex */
    unsigned overtakes;        /* of the thread that is blocked on it */
    _Atomic uint32_t mutex;    /* a futex, which stays taken until the lock is shared */
    pthread_mutex_t turnstile; /* held by the thread that is next in line for the mutex */
};

/* The caller then holds it, and no other thread may use it before lock_publish. */
void lock_init(struct lock *lock);

/* Releases a new lock, for any thread to take. */
void lock_publish(struct lock *lock, bool may_be_biased);

/* The fast path: takes it if this thread has the bias and does not hold it already. */
static ALWAYS_INLINE bool lock_try_biased(struct lock *lock)
{
    uintptr_t self = thread_pointer();

    if (UNLIKELY(atomic_load_explicit(&lock->idle_owner, memory_order_acquire) != self))
        return false;
    atomic_store_explicit(&lock->idle_owner, 0, memory_order_relaxed);
    /* The membarrier in revoke_bias makes this a full fence: either that sees our store, or we see
     * its. */
    atomic_signal_fence(memory_order_seq_cst);
    if (LIKELY(atomic_load_explicit(&lock->bias_epoch, memory_order_relaxed) == fd_epoch))
        return true;
    atomic_store_explicit(&lock->idle_owner, self, memory_order_release);
    return false;
}

/* Whether lock_release_biased is the way to release this hold. */
static inline bool lock_hold_is_biased(const struct lock *lock)
{
    return !lock->slow_holds;
}

static ALWAYS_INLINE void lock_release_biased(struct lock *lock)
{
    /* Pairs with the load in revoke_bias, which then sees all that was done under the lock. */
    atomic_store_explicit(&lock->idle_owner, thread_pointer(), memory_order_release);
}

/* Takes it in any mode. False in a forked child, where its holder may not exist. */
bool lock_acquire(struct lock *lock);

/* As lock_acquire, but false after about a second, and if this thread holds it already. The lock is
 * shared from then on. */
bool lock_acquire_briefly(struct lock *lock);

void lock_release(struct lock *lock);

static inline bool lock_is_shared(const struct lock *lock)
{
    return atomic_load_explicit(&lock->mode, memory_order_relaxed) == LOCK_SHARED;
}

/* Whether lock_release would unlock the mutex. */
static inline bool lock_is_last_shared_hold(const struct lock *lock)
{
    return lock->slow_holds == 1 && lock_is_shared(lock);
}

/* Whether the holder keeps another thread waiting. */
static inline bool lock_is_wanted(const struct lock *lock)
{
    return atomic_load_explicit(&lock->is_wanted, memory_order_acquire);
}

/* What a holder needs in order to go on after it has let others in. */
struct lock_pause {
    unsigned nested_holds, acquisitions;
};

/* Drops the nested holds, so that one lock_release frees the lock. */
struct lock_pause lock_unnest(struct lock *lock);

/* Takes it back, after any thread that wants it. Returns whether another held it meanwhile. */
bool lock_resume(struct lock *lock, struct lock_pause pause);

#endif
