/* Drives a job's paths, and decides when to spin, yield or sleep.
 *
 * Paths with recent traffic are hot and polled directly. The rest are armed, cost nothing, and
 * become hot again through the poller, which a busy rank looks at only now and then. */
#ifndef WIREUP_TRANSPORT_ENGINE_H
#define WIREUP_TRANSPORT_ENGINE_H

#include "transport/transport.h"

/* Work that belongs to no path, and is looked at in every pass. */
struct pump {
    struct list link; /* in the engine's `pumps`; no callback may remove another */
    /* Returns whether anything moved. */
    bool (*poll)(struct pump *pump);
    /* Arranges that the poller will say when there is work. False if there is some now. */
    bool (*arm)(struct pump *pump);
};

struct engine {
    struct list hot, dirty, pumps;
    uint64_t notices; /* counts what ends no request, but must make wu_poll return */
    bool news;        /* something has happened that a caller may be waiting for */
    bool busy;        /* something has moved since `idle_since` */
    bool urgent;      /* look at the poller on the next pass */
    bool passing;     /* inside a pass, at whose end deferred work is flushed */
    bool crowded;     /* other processes want this CPU */
    bool slept_long;
    uint8_t rush, stride; /* see engine_rushes */
    unsigned passes, calls, yields;
    int hot_count;
    int64_t spin; /* the setting */
    int64_t tick, idle_since, polled_at, swept_at, yield_after;
    long switches;
    uint8_t *read_buffer, *write_buffer; /* shared by all streams */
    struct poller poller;
};

enum { ENGINE_BUFFER_SIZE = 64 * KIB, CALLS_BETWEEN_POLLS = 2048, RUSH_MAX = 15 };

int engine_open(struct engine *engine);
void engine_close(struct engine *engine);

/* Does everything that is due, without waiting. */
void engine_pass(struct engine *engine);

/* Makes passes until there is news or the deadline, which is 0 to poll. Returns whether there is
 * time left. Either way, the caller should look at what it is waiting for. */
bool engine_wait(struct engine *engine, int64_t deadline);

/* Makes poller.fd readable when there is work. False if there is some now. */
bool engine_arm(struct engine *engine);

/* Runs `fire` from the poller, on the next pass. */
void engine_soon(struct engine *engine, struct timer *timer, void (*fire)(struct timer *));

void engine_flush(struct engine *engine);
void engine_make_hot(struct path *path);
void engine_forget(struct path *path);

static inline void engine_heat(struct path *path)
{
    path->active = true;
    if (UNLIKELY(!list_linked(&path->hot)))
        engine_make_hot(path);
}

static inline void engine_notice(struct engine *engine)
{
    engine->notices++;
    engine->news = true;
}

/* Has the path's `flush` run before the job next waits or polls. */
static inline void engine_defer(struct path *path)
{
    if (!list_linked(&path->dirty))
        list_append(&path->engine->dirty, &path->dirty);
}

/* Counts a call. Whether the poller has been neglected: by many quick calls, or a few slow ones. */
static inline bool engine_is_due(struct engine *engine)
{
    if (++engine->calls >= CALLS_BETWEEN_POLLS || clock_tick() != engine->tick)
        engine->urgent = true;
    return engine->urgent;
}

/* The least that a call must do when it finds that it need not wait. */
static inline void engine_keep_up(struct engine *engine)
{
    if (UNLIKELY(engine_is_due(engine)))
        engine_pass(engine);
    else if (!list_empty(&engine->dirty))
        engine_flush(engine);
}

/* Whether that would do nothing, so long as the clock has not ticked. */
static inline bool engine_can_coast(const struct engine *engine)
{
    return list_empty(&engine->dirty) && !engine->urgent;
}

/* Whether a send follows another with no wait between them. */
static inline bool engine_in_burst(const struct engine *engine)
{
    return !list_empty(&engine->dirty);
}

/* Reading the clock is a fifth of the work for a small message. So in a run of calls that coast, or
 * in a burst, each that finds no tick lets more of the next ones skip it: 0, 1, 3, 7, and then
 * RUSH_MAX. A pass or a flush ends the run. */
static inline bool engine_is_fresh(struct engine *engine)
{
    if (clock_tick() != engine->tick)
        return false;
    engine->rush = engine->stride;
    engine->stride = (2 * engine->stride + 1) & RUSH_MAX;
    return true;
}

/* Whether this call may skip engine_is_fresh. */
static inline bool engine_rushes(struct engine *engine)
{
    if (!engine->rush)
        return false;
    engine->rush--;
    return true;
}

#endif
