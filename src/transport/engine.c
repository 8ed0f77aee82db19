/* Drives a job's paths. */
#include "transport/engine.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    BLIND_SPINS = 64, /* before the clock is worth reading */
    ALWAYS_HOT = 1,   /* so few paths cost too little to cool */
    YIELDS_BETWEEN_LOOKS = 128,
};

/* Spans of idleness after which a waiting rank looks at the poller, offers its CPU, and sleeps. */
#define POLL_AFTER (8 * MICROSECOND)
#define LONGEST_GAP (64 * MICROSECOND) /* between two looks */
#define YIELD_AFTER (20 * MICROSECOND)
#define SLEEP_AFTER (300 * MICROSECOND)
#define SLEEP_SOONER (40 * MICROSECOND) /* after a long sleep, since traffic is evidently rare */
#define LONG_SLEEP (2 * MILLISECOND)
#define SWEEP_EVERY (2 * MILLISECOND)
/* A yield to a process that computes loses a whole time slice, where a sleeper would preempt it. */
#define COSTLY_YIELD MILLISECOND
#define AVOID_YIELDS_FOR (100 * MILLISECOND)

int engine_open(struct engine *engine)
{
    *engine = (struct engine){0};
    list_init(&engine->hot);
    list_init(&engine->dirty);
    list_init(&engine->pumps);

    int rc = poller_open(&engine->poller);
    if (rc < 0)
        return rc;
    engine->read_buffer = malloc((size_t)2 * ENGINE_BUFFER_SIZE);
    if (!engine->read_buffer) {
        poller_close(&engine->poller);
        return fail_memory("socket buffers");
    }
    engine->write_buffer = engine->read_buffer + ENGINE_BUFFER_SIZE;
    return 0;
}

void engine_close(struct engine *engine)
{
    poller_close(&engine->poller);
    free(engine->read_buffer);
}

void engine_soon(struct engine *engine, struct timer *timer, void (*fire)(struct timer *))
{
    timer_start(&engine->poller, timer, 0, fire);
    engine->urgent = true;
}

void engine_make_hot(struct path *path)
{
    list_append(&path->engine->hot, &path->hot);
    path->engine->hot_count++;
    if (path->transport->disarm)
        path->transport->disarm(path);
}

static void make_cold(struct path *path)
{
    path->engine->hot_count -= list_linked(&path->hot);
    list_remove(&path->hot);
}

void engine_forget(struct path *path)
{
    make_cold(path);
    list_remove(&path->dirty);
}

static bool try_to_cool(struct path *path)
{
    if (!path->error && !path->transport->arm(path))
        return false;
    make_cold(path);
    return true;
}

void engine_flush(struct engine *engine)
{
    bool passing = engine->passing;

    engine->passing = true;
    engine->rush = engine->stride = 0;
    for (struct list *node; (node = list_pop(&engine->dirty));) {
        struct path *path = container_of(node, struct path, dirty);
        path->transport->flush(path);
    }
    engine->passing = passing;
}

static void sweep(struct engine *engine, int64_t now)
{
    if (engine->hot_count <= ALWAYS_HOT || now - engine->swept_at < SWEEP_EVERY)
        return;
    engine->swept_at = now;
    list_each(node, &engine->hot) {
        struct path *path = container_of(node, struct path, hot);
        if (!path->active)
            try_to_cool(path);
        path->active = false;
    }
}

static bool run_poller(struct engine *engine, int64_t deadline)
{
    engine->urgent = false;
    bool moved = poller_run(&engine->poller, deadline) > 0;

    engine->calls = 0;
    engine->tick = clock_tick();
    engine->polled_at = clock_now();
    sweep(engine, engine->polled_at);
    return moved;
}

static bool pass(struct engine *engine, int64_t sleep_until)
{
    bool moved = false;

    engine->passing = true;
    engine->passes++;
    engine->rush = engine->stride = 0;
    if (!list_empty(&engine->dirty))
        engine_flush(engine);
    if (UNLIKELY(engine->urgent))
        moved = run_poller(engine, sleep_until);
    list_each(node, &engine->hot) {
        struct path *path = container_of(node, struct path, hot);
        if (path->transport->poll(path))
            moved = path->active = true;
    }
    list_each(node, &engine->pumps) {
        struct pump *pump = container_of(node, struct pump, link);
        moved |= pump->poll(pump);
    }
    if (!list_empty(&engine->dirty))
        engine_flush(engine);
    engine->passing = false;
    engine->busy |= moved;
    return moved;
}

void engine_pass(struct engine *engine)
{
    if (engine->passing) /* called from a client's callback */
        return;
    pass(engine, 0);
    if (engine->urgent) /* a path that broke in that pass closes in the next */
        pass(engine, 0);
}

static bool cool_all(struct engine *engine)
{
    list_each(node, &engine->hot)
        if (!try_to_cool(container_of(node, struct path, hot)))
            return false;
    list_each(node, &engine->pumps) {
        struct pump *pump = container_of(node, struct pump, link);
        if (!pump->arm(pump))
            return false;
    }
    return true;
}

bool engine_arm(struct engine *engine)
{
    engine_flush(engine);
    engine->urgent = true; /* for the call that follows the caller's sleep */
    bool is_quiet = cool_all(engine);
    poller_arm(&engine->poller); /* after the paths, since arming one may start a timer */
    /* Input that waits already would give a caller who uses EPOLLET no new edge. */
    return is_quiet && poll(&(struct pollfd){.fd = engine->poller.fd, .events = POLLIN}, 1, 0) == 0;
}

static long involuntary_switches(void)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

/* The kernel's count of switches says whether a yield found another process wanting this CPU. */
static void offer_cpu(struct engine *engine, int64_t now)
{
    if (!engine->crowded)
        engine->switches = involuntary_switches();
    sched_yield();
    if (engine->crowded && ++engine->yields % YIELDS_BETWEEN_LOOKS)
        return;
    long switches = involuntary_switches();
    engine->crowded =
        switches - engine->switches > (engine->crowded ? YIELDS_BETWEEN_LOOKS / 8 : 0);
    engine->switches = switches;
    engine->yield_after = now + YIELD_AFTER;
}

static bool should_sleep(const struct engine *engine, int64_t span, bool avoid_yield)
{
    int64_t usual = engine->slept_long ? SLEEP_SOONER : SLEEP_AFTER;

    return avoid_yield || span > (engine->spin ? engine->spin : usual);
}

/* One step of waiting, after a pass that moved nothing. The longer the wait, the rarer its system
 * calls, since what comes during one is noticed late. */
static void idle(struct engine *engine, int64_t now, int64_t deadline)
{
    if (engine->busy)
        engine->idle_since = now;
    engine->busy = false;

    int64_t span = now - engine->idle_since;
    int64_t gap = earlier(later(span / 16, POLL_AFTER), LONGEST_GAP);
    bool avoid_yield = !engine->spin && engine->crowded && engine->yield_after - now > YIELD_AFTER;
    if (should_sleep(engine, span, avoid_yield) && now < deadline) {
        if (cool_all(engine)) {
            engine->urgent = true;
            pass(engine, deadline);
            engine->slept_long = engine->polled_at - now > LONG_SLEEP;
        }
        return;
    }
    if (engine->crowded
            ? !avoid_yield
            : span > YIELD_AFTER && now > engine->yield_after + 4 * (gap - POLL_AFTER)) {
        offer_cpu(engine, now);
        if (engine->crowded && clock_now() - now > COSTLY_YIELD)
            engine->yield_after = now + AVOID_YIELDS_FOR;
    }
    if (!engine->hot_count || (span > POLL_AFTER && now - engine->polled_at > gap))
        engine->urgent = true;
}

static void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool await_news(struct engine *engine, int64_t deadline)
{
    engine_is_due(engine);
    engine->urgent |= !engine->hot_count;
    for (unsigned spins = 0;; spins++) {
        bool moved = pass(engine, 0);
        if (engine->news) /* that time is a tick old at most, and spares an answer the clock */
            return deadline && engine->polled_at < deadline;
        if (moved && deadline == NEVER) {
            spins = 0;
            engine_is_due(engine);
            continue;
        }
        if (!moved && deadline && spins < BLIND_SPINS && !engine->crowded && engine->hot_count) {
            relax();
            continue;
        }
        int64_t now = clock_now();
        if (moved)
            engine_is_due(engine);
        else
            idle(engine, now, deadline);
        if (now >= deadline && engine->urgent && !engine->news)
            pass(engine, 0);
        if (engine->news || now >= deadline)
            return now < deadline;
    }
}

/* News is cleared only here, so none is lost that comes between a caller's look and its wait. */
bool engine_wait(struct engine *engine, int64_t deadline)
{
    if (UNLIKELY(engine->passing))
        return false;
    bool time_left = await_news(engine, deadline);
    engine->news = false;
    return time_left;
}
