/* The lock's slow paths: claiming the bias, revoking it, and the mutex. */
#include "progress/lock.h"

#include "util/clock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* A thread that runs may take the mutex ahead of one that sleeps, but only so many times.
     * Strict turns would cost two context switches for each call. */
    OVERTAKES_MAX = 64,
    SPINS_FOR_MUTEX = 50,
};

enum { MUTEX_FREE, MUTEX_TAKEN, MUTEX_TAKEN_WITH_SLEEPER };

#define REVOCATION_POLL (50 * MICROSECOND)
/* Two ticks of the slowest kernel clock. An interrupt drains a CPU's stores. */
#define STORES_DRAINED_AFTER (20 * MILLISECOND)

static enum lock_mode mode_of(const struct lock *lock)
{
    return atomic_load_explicit(&lock->mode, memory_order_acquire);
}

static void set_holder(struct lock *lock, uintptr_t thread)
{
    atomic_store_explicit(&lock->holder, thread, memory_order_relaxed);
}

static bool is_held_by_this_thread(const struct lock *lock)
{
    return atomic_load_explicit(&lock->holder, memory_order_relaxed) == thread_pointer() &&
           atomic_load_explicit(&lock->idle_owner, memory_order_relaxed) != thread_pointer();
}

/* ---- The bias ---- */

static long membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0);
}

static bool bias_could_be_revoked(void)
{
    long commands = membarrier(MEMBARRIER_CMD_QUERY);

    return commands > 0 && commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED;
}

/* The thread then holds the lock. */
static void claim_bias(struct lock *lock)
{
    set_holder(lock, thread_pointer());
    lock->idle_owner = 0;
    lock->bias_epoch = lock->epoch;
    lock->mode = LOCK_BIASED;
}

static void sleep_for(int64_t span)
{
    struct timespec left = {.tv_nsec = span};

    while (nanosleep(&left, &left) < 0)
        continue;
}

/* Returns whether the owner of the bias was outside the lock by the deadline. It cannot return. */
static bool revoke_bias(struct lock *lock, int64_t deadline)
{
    if (lock->idle_owner == thread_pointer()) {
        lock->bias_epoch = lock->epoch - 1;
        return true;
    }
    /* This can take milliseconds, so it comes while the owner is still free to run. */
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    lock->bias_epoch = lock->epoch - 1;
    lock->is_wanted = true;
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) < 0) /* a seccomp filter has come since */
        sleep_for(STORES_DRAINED_AFTER);
    /* The owner's exit is a plain store, which wakes nobody. */
    while (!atomic_load_explicit(&lock->idle_owner, memory_order_acquire)) {
        if (clock_now() > deadline)
            return false;
        sleep_for(REVOCATION_POLL);
    }
    return true;
}

void lock_init(struct lock *lock)
{
    *lock = (struct lock){
        .epoch = fd_epoch, .mutex = MUTEX_TAKEN, .turnstile = PTHREAD_MUTEX_INITIALIZER};
    claim_bias(lock);
}

void lock_publish(struct lock *lock, bool may_be_biased)
{
    set_holder(lock, 0);
    lock->bias_epoch = lock->epoch - 1;
    lock->mode = may_be_biased && bias_could_be_revoked() ? LOCK_UNCLAIMED : LOCK_SHARED;
    if (lock_is_shared(lock))
        lock->mutex = MUTEX_FREE;
}

/* ---- The mutex. It is not libc's, so that taking a free one is inline. ---- */

static inline void note_mutex_held(struct lock *lock)
{
    if (UNLIKELY(atomic_load_explicit(&lock->idle_owner, memory_order_relaxed) == thread_pointer()))
        lock->idle_owner = 0; /* the bias was this thread's */
    set_holder(lock, thread_pointer());
    lock->slow_holds = 1;
    lock->acquisitions++;
}

static inline void free_mutex(struct lock *lock)
{
    if (UNLIKELY(atomic_exchange_explicit(&lock->mutex, MUTEX_FREE, memory_order_release) ==
                 MUTEX_TAKEN_WITH_SLEEPER))
        futex_wake(&lock->mutex);
}

static inline bool take_mutex(struct lock *lock)
{
    uint32_t state = atomic_load_explicit(&lock->mutex, memory_order_relaxed);

    return state == MUTEX_FREE &&
           atomic_compare_exchange_strong_explicit(&lock->mutex, &state, MUTEX_TAKEN,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline bool try_mutex(struct lock *lock)
{
    if (!take_mutex(lock))
        return false;
    if (UNLIKELY(lock_is_wanted(lock)) && ++lock->overtakes > OVERTAKES_MAX) {
        free_mutex(lock);
        return false;
    }
    note_mutex_held(lock);
    return true;
}

/* Spins a little, in case the holder is running on another CPU. */
static bool spin_for_mutex(struct lock *lock)
{
    for (int i = 0; i < SPINS_FOR_MUTEX && !lock_is_wanted(lock); i++) {
        if (try_mutex(lock))
            return true;
        cpu_relax();
    }
    return false;
}

/* Only the holder of the turnstile sleeps here, so it leaves no other sleeper to be woken. */
static bool sleep_for_mutex(struct lock *lock, int64_t deadline)
{
    while (!take_mutex(lock)) {
        uint32_t state = MUTEX_TAKEN;
        atomic_compare_exchange_strong(&lock->mutex, &state, MUTEX_TAKEN_WITH_SLEEPER);
        if (!futex_wait(&lock->mutex, MUTEX_TAKEN_WITH_SLEEPER, deadline))
            return false;
    }
    return true;
}

/* For the holder of the turnstile, who alone changes the mode. */
static bool acquire_as_next(struct lock *lock, int64_t deadline)
{
    enum lock_mode mode = mode_of(lock);

    if (mode == LOCK_UNCLAIMED && deadline == NEVER) {
        claim_bias(lock);
        return true;
    }
    if (mode == LOCK_BIASED && !revoke_bias(lock, deadline))
        return false;
    lock->is_wanted = true;
    bool is_held = mode != LOCK_SHARED || sleep_for_mutex(lock, deadline);
    lock->is_wanted = false;
    if (is_held) {
        lock->overtakes = 0;
        note_mutex_held(lock);
        lock->mode = LOCK_SHARED;
    }
    return is_held;
}

static void acquire_in_turn(struct lock *lock)
{
    pthread_mutex_lock(&lock->turnstile);
    acquire_as_next(lock, NEVER);
    pthread_mutex_unlock(&lock->turnstile);
}

/* ---- Either mode ---- */

static NEVER_INLINE void acquire_slowly(struct lock *lock)
{
    if (is_held_by_this_thread(lock))
        lock->slow_holds++;
    else if (mode_of(lock) == LOCK_SHARED ? !spin_for_mutex(lock) : !lock_try_biased(lock))
        acquire_in_turn(lock);
}

bool lock_acquire(struct lock *lock)
{
    if (UNLIKELY(lock->epoch != fd_epoch))
        return false;
    if (!try_mutex(lock))
        acquire_slowly(lock);
    return true;
}

bool lock_acquire_briefly(struct lock *lock)
{
    if (is_held_by_this_thread(lock) || !thread_lock_briefly(&lock->turnstile))
        return false;
    bool is_held = acquire_as_next(lock, clock_after(SECOND));
    pthread_mutex_unlock(&lock->turnstile);
    return is_held;
}

void lock_release(struct lock *lock)
{
    if (lock_hold_is_biased(lock)) {
        lock_release_biased(lock);
    } else if (--lock->slow_holds == 0 && lock_is_shared(lock)) {
        set_holder(lock, 0);
        free_mutex(lock);
    }
}

struct lock_pause lock_unnest(struct lock *lock)
{
    unsigned outer = mode_of(lock) == LOCK_SHARED;
    struct lock_pause pause = {lock->slow_holds - outer, lock->acquisitions};

    lock->slow_holds = outer;
    return pause;
}

bool lock_resume(struct lock *lock, struct lock_pause pause)
{
    if (!lock_try_biased(lock) && !(lock_is_shared(lock) && spin_for_mutex(lock)))
        acquire_in_turn(lock);
    lock->slow_holds += pause.nested_holds;
    return lock->acquisitions - pause.acquisitions > 1;
}
