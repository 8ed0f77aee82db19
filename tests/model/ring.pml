/* One direction of a shared-memory segment (src/transport/shm/ring.h and queue.c) on a weakly
 * ordered CPU, for the model checker spin.
 *
 * An atomic keeps every value ever stored, and a load may give any that is not older than the last
 * that its thread saw. Only a release that is read by an acquire orders the accesses to a slot's
 * body and bulk, and only a fence catches a thread up with the atomics of earlier fences. So an
 * assertion fails on a data race, and an invalid end state is a rank that sleeps for ever.
 *
 * A chunk of bulk counts as part of its slot. Placing the chunks takes no atomics of its own, and
 * is left to tests/unit/test_ring.c. A writer that lacks bulk space sleeps as for a full ring.
 *
 * A batch (batch.h) has one message here, since each of its messages has bytes of its own. Its
 * writer goes on to close it: a reader that falls asleep inside a burst is promised no wake until
 * the flush.
 *
 * Each barrier is present if the environment variable of its function is set. */
#define SLOTS 2
#define MESSAGES 4
#define BATCHED 1 /* the message that goes in a batch */
#define HISTORY 16

#define WRITER 0
#define READER 1

/* The atomics. The first SLOTS are the stamps. */
#define TAKEN SLOTS
#define WAKE(rank) (SLOTS + 1 + (rank))
#define OPEN_BATCH (SLOTS + 3)
#define ATOMICS (SLOTS + 4)

c_decl {
\#include <stdlib.h>
}

typedef Store { byte value; byte accesses[SLOTS] }
typedef Atomic { byte last; byte fenced; Store stores[HISTORY] }
typedef Thread { byte seen[ATOMICS]; byte accesses[SLOTS] }

Atomic atomics[ATOMICS];
Thread threads[2];
byte accesses[SLOTS]; /* to each slot's body, by either rank */
bool woken[2];        /* FRAME_WAKE is on the link */
bool ring_publish, ring_peek, ring_consume, ring_refresh, wake_with_fence, offer_room, shm_arm;
bool batch_add, batch_peek;
hidden byte i, j, k;

#define LARGER(a, b) ((a) > (b) -> (a) : (b))
#define SEEN(at) threads[me].seen[at]
#define LATEST(at) atomics[at].stores[atomics[at].last]
#define STAMP(count) ((count) / SLOTS + 1)

/* Drops the stores that neither thread can load any more. */
inline forget(at)
{
    do
    :: threads[WRITER].seen[at] && threads[READER].seen[at] ->
        for (j : 0 .. atomics[at].last) {
            atomics[at].stores[j].value = atomics[at].stores[j + 1].value;
            for (i : 0 .. SLOTS - 1) {
                atomics[at].stores[j].accesses[i] = atomics[at].stores[j + 1].accesses[i]
            }
        }
        atomics[at].last--;
        atomics[at].fenced = LARGER(atomics[at].fenced, 1) - 1;
        threads[WRITER].seen[at]--;
        threads[READER].seen[at]--
    :: else -> break
    od
}

inline store(at, new_value, release)
{
    d_step {
        atomics[at].last = atomics[at].last + (LATEST(at).value != new_value);
        SEEN(at) = atomics[at].last;
        LATEST(at).value = new_value;
        for (i : 0 .. SLOTS - 1) {
            LATEST(at).accesses[i] = (release -> threads[me].accesses[i] : 0)
        }
        forget(at);
        skip
    }
}

/* Into `got`. */
inline load(at, acquire)
{
    atomic {
        do
        :: SEEN(at) < atomics[at].last -> SEEN(at)++
        :: break
        od;
        got = atomics[at].stores[SEEN(at)].value;
        for (i : 0 .. SLOTS - 1) {
            threads[me].accesses[i] = LARGER(threads[me].accesses[i],
                (acquire -> atomics[at].stores[SEEN(at)].accesses[i] : 0))
        }
    }
}

inline fence(present)
{
    d_step {
        for (i : 0 .. (present -> ATOMICS : 0) - 1) {
            SEEN(i) = LARGER(SEEN(i), atomics[i].fenced);
            atomics[i].fenced = SEEN(i)
        }
        for (k : 0 .. ATOMICS - 1) { forget(k) }
        skip
    }
}

inline use_body(slot)
{
    d_step {
        assert(threads[me].accesses[slot] == accesses[slot]);
        accesses[slot]++;
        threads[me].accesses[slot]++
    }
}

/* A flag's values alternate, so a load that skips more than one store would show nothing new. */
#define FLAG WAKE(1 - me)
inline wake_if()
{
    atomic {
        if
        :: SEEN(FLAG) < atomics[FLAG].last -> SEEN(FLAG)++
        :: skip
        fi;
        got = atomics[FLAG].stores[SEEN(FLAG)].value
    }
    if
    :: got -> atomic { got = LATEST(FLAG).value; store(FLAG, 0, false) };
              atomic { woken[1 - me] = woken[1 - me] || got; got = 0 }
    :: else
    fi
}

inline arm()
{
    store(WAKE(me), 1, false);
    fence(shm_arm)
}

inline sleep_unless(has_work)
{
    if
    :: has_work
    :: else -> atomic { woken[me] -> woken[me] = false }
    fi;
    store(WAKE(me), 0, false)
}

inline flush()
{
    if
    :: announced != written -> announced = written; fence(wake_with_fence); wake_if()
    :: else
    fi
}

proctype writer(byte me)
{
    byte written, freed, announced, got;

    do
    :: written == MESSAGES -> break
    :: written < MESSAGES && written - freed < SLOTS ->
        use_body(written % SLOTS);
        if
        :: written == BATCHED -> store(OPEN_BATCH, written + 1, batch_add); wake_if();
                                 store(written % SLOTS, STAMP(written), ring_publish);
                                 store(OPEN_BATCH, 0, false)
        :: else -> store(written % SLOTS, STAMP(written), ring_publish)
        fi;
        written++;
        if
        :: wake_if() /* inside a burst */
        :: flush()
        fi
    :: else ->
        load(TAKEN, ring_refresh);
        if
        :: got == freed -> flush(); arm(); load(TAKEN, ring_refresh); freed = got;
                           sleep_unless(written - freed < SLOTS)
        :: else -> freed = got
        fi
    od;
    flush()
}

proctype reader(byte me)
{
    byte read, got;
    bool taken; /* from the open batch */

    do
    :: read == MESSAGES -> break
    :: else ->
        load(read % SLOTS, ring_peek);
        assert(got == STAMP(read) || got == STAMP(read) - 1);
        if
        :: got == STAMP(read) ->
            if
            :: taken -> taken = false
            :: else -> use_body(read % SLOTS)
            fi;
            read++;
            store(TAKEN, read, ring_consume);
            if
            :: read % SLOTS /* a small message, and not the last of its part of the ring */
            :: fence(offer_room); wake_if()
            fi
        :: else ->
            load(OPEN_BATCH, batch_peek);
            if
            :: got == read + 1 && !taken -> use_body(read % SLOTS); taken = true
            :: else ->
                arm();
                load(read % SLOTS, ring_peek);
                if
                :: got == STAMP(read) -> sleep_unless(true)
                :: else -> load(OPEN_BATCH, batch_peek); sleep_unless(got == read + 1 && !taken)
                fi
            fi
        fi
    od
}

init
{
    atomic {
        c_code {
            now.ring_publish = getenv("ring_publish") != NULL;
            now.ring_peek = getenv("ring_peek") != NULL;
            now.ring_consume = getenv("ring_consume") != NULL;
            now.ring_refresh = getenv("ring_refresh") != NULL;
            now.wake_with_fence = getenv("wake_with_fence") != NULL;
            now.offer_room = getenv("offer_room") != NULL;
            now.shm_arm = getenv("shm_arm") != NULL;
            now.batch_add = getenv("batch_add") != NULL;
            now.batch_peek = getenv("batch_peek") != NULL;
        };
        run writer(WRITER);
        run reader(READER)
    }
}
