/* Shares large transfers among paths, by their measured rates. Rates are in bytes per nanosecond.
 */
#include "proto/scheduler.h"

enum {
    FRAGMENT_MIN = 16 * KIB,
    FIRST_FRAGMENT = 64 * KIB, /* also the least that a fragment has, if enough is waiting */
    FRAGMENT_ALIGNMENT = 4 * KIB,
    IN_FLIGHT_MIN = 4 * MIB, /* over all paths: what one TCP socket would buffer */
    SLOW_FACTOR = 10,
    STALL_FACTOR = 4,
    ROUNDS_TO_JUDGE = 5, /* in each round trip, a new path can only double its rate */
};

#define FRAGMENT_TIME (4 * MILLISECOND)
#define QUEUE_TIME (40 * MILLISECOND)   /* of work that a path may have in flight */
#define JUDGED_AFTER (50 * MILLISECOND) /* of measuring; before that, a path is not called slow */
#define REMEMBERED (250 * MILLISECOND)
#define FIRST_PAUSE (2 * SECOND)
#define LONGEST_PAUSE (32 * SECOND)

#define each_path(i, set)                      \
    for (int(i) = 0; (set) >> (i) != 0; (i)++) \
        if ((set) >> (i)&1)

/* ---- Measuring ---- */

static double rate_of(const struct scheduled_path *path)
{
    return path->acknowledged ? path->bytes / path->time : 0;
}

static void forget(struct scheduled_path *path)
{
    path->bytes = path->time = 0;
    path->acknowledged = 0;
    path->measured_for = 0;
}

void scheduler_reset(struct scheduler *scheduler, int path, int network)
{
    forget(&scheduler->paths[path]);
    scheduler->paths[path].network = network;
}

void scheduler_sent(struct scheduler *scheduler, int path, size_t size, int64_t now)
{
    if (!scheduler->in_flight)
        scheduler->since = now;
    if (!scheduler->paths[path].in_flight)
        scheduler->paths[path].since = now;
    scheduler->in_flight += size;
    scheduler->paths[path].in_flight += size;
}

void scheduler_lost(struct scheduler *scheduler, int path, size_t size)
{
    scheduler->in_flight -= size;
    scheduler->paths[path].in_flight -= size;
}

/* One long wait is more likely a rank that computed than a path that has slowed, so it counts only
 * in part. If the path has slowed, the next waits show that. */
static double time_to_count(const struct scheduled_path *path, size_t size, int64_t waited)
{
    if (!path->acknowledged)
        return (double)waited;
    double most = STALL_FACTOR * (double)size / rate_of(path) + (double)QUEUE_TIME +
                  (double)path->least_delay;
    return (double)waited < most ? (double)waited : most;
}

int64_t scheduler_acknowledged(struct scheduler *scheduler, int index, size_t size, int64_t sent_at,
                               int64_t now)
{
    struct scheduled_path *path = &scheduler->paths[index];
    int64_t busy = now - scheduler->since;
    double time = time_to_count(path, size, later(now - path->since, 1));

    path->measured_for += (int64_t)time;
    path->time += time;
    path->bytes += (double)size;
    if (path->time > REMEMBERED) {
        path->bytes *= REMEMBERED / path->time;
        path->time = REMEMBERED;
    }
    if (!path->acknowledged || now - sent_at < path->least_delay)
        path->least_delay = now - sent_at;
    path->acknowledged += size;
    scheduler->since = path->since = now;
    scheduler_lost(scheduler, index, size);
    return busy;
}

/* ---- Slow networks ---- */

static bool can_judge(const struct scheduled_path *path)
{
    return path->measured_for >= later(JUDGED_AFTER, ROUNDS_TO_JUDGE * path->least_delay);
}

/* Adds up each network's streams. A new one may have met only an empty queue so far, so it counts
 * for no more than the best of those that can be judged. Without any of those, the rate stays 0. */
static void find_network_rates(const struct scheduler *scheduler, unsigned open,
                               double rates[PATHS_MAX])
{
    double most[PATHS_MAX] = {0};

    each_path(i, open)
    {
        const struct scheduled_path *path = &scheduler->paths[i];
        if (can_judge(path) && rate_of(path) > most[path->network])
            most[path->network] = rate_of(path);
    }
    each_path(i, open)
    {
        const struct scheduled_path *path = &scheduler->paths[i];
        rates[path->network] +=
            rate_of(path) < most[path->network] ? rate_of(path) : most[path->network];
    }
}

static void judge(struct scheduler *scheduler, int index, bool is_slow, int64_t now)
{
    struct scheduled_network *network = &scheduler->networks[index];

    if (is_slow && !network->is_slow) {
        network->pause = earlier(later(2 * network->pause, FIRST_PAUSE), LONGEST_PAUSE);
        network->measure_again_at = now + network->pause;
    }
    network->is_slow = is_slow && now < network->measure_again_at;
    for (int i = 0; is_slow && !network->is_slow && i < PATHS_MAX; i++)
        if (scheduler->paths[i].network == index)
            forget(&scheduler->paths[i]);
}

static unsigned without_slow(struct scheduler *scheduler, unsigned open, int64_t now)
{
    double rates[PATHS_MAX] = {0}, best = 0;
    unsigned fast = 0;

    find_network_rates(scheduler, open, rates);
    for (int i = 0; i < PATHS_MAX; i++)
        best = rates[i] > best ? rates[i] : best;
    for (int i = 0; i < PATHS_MAX; i++)
        judge(scheduler, i, rates[i] > 0 && rates[i] * SLOW_FACTOR < best, now);
    each_path(i, open) fast |= (unsigned)!scheduler->networks[scheduler->paths[i].network].is_slow
                               << i;
    return fast;
}

/* ---- Sharing ---- */

static double time_for(const struct scheduled_path *path, size_t more)
{
    return (double)(path->in_flight + more) / rate_of(path);
}

/* How long the paths would need for all their work and the backlog, if they finished together. One
 * that is busy for longer than that anyway takes no part. */
static double common_finish(const struct scheduler *scheduler, unsigned set, size_t backlog)
{
    for (;;) {
        double bytes = (double)backlog, rate = 0;
        unsigned late = 0;
        each_path(i, set)
        {
            bytes += (double)scheduler->paths[i].in_flight;
            rate += rate_of(&scheduler->paths[i]);
        }
        each_path(i, set) late |= (unsigned)(time_for(&scheduler->paths[i], 0) > bytes / rate) << i;
        if (!late || late == set)
            return bytes / rate;
        set &= ~late;
    }
}

/* Every path may queue for the same time. A new one may only double what it has shown. */
static bool has_room(const struct scheduled_path *path, double total_rate)
{
    double time = IN_FLIGHT_MIN / total_rate;
    double least = (double)(QUEUE_TIME + 2 * path->least_delay);

    return path->in_flight <= path->acknowledged &&
           time_for(path, 0) < (time > least ? time : least);
}

static size_t fragment_for(const struct scheduled_path *path, double share, size_t most)
{
    double size = rate_of(path) * FRAGMENT_TIME;

    size = size < (double)path->acknowledged ? size : (double)path->acknowledged;
    size = size > FIRST_FRAGMENT ? size : FIRST_FRAGMENT;
    size = size < share ? size : share;
    return size + FRAGMENT_MIN >= (double)most ? most : round_up((size_t)size, FRAGMENT_ALIGNMENT);
}

/* For the last few bytes. */
static struct scheduler_choice choose_quickest(const struct scheduler *scheduler, unsigned set,
                                               size_t size)
{
    int best = -1;

    each_path(i, set) if (best < 0 || time_for(&scheduler->paths[i], size) <
                                          time_for(&scheduler->paths[best], size)) best = i;
    return (struct scheduler_choice){best, best < 0 ? 0 : size};
}

/* Of the paths that have a share of the backlog and room for it, the one that runs dry first. */
static struct scheduler_choice choose_measured(const struct scheduler *scheduler, unsigned measured,
                                               struct scheduler_demand demand)
{
    double finish = common_finish(scheduler, measured, demand.backlog), total_rate = 0;
    struct scheduler_choice choice = {0};
    bool any_has_share = false;

    each_path(i, measured) total_rate += rate_of(&scheduler->paths[i]);
    each_path(i, measured)
    {
        const struct scheduled_path *path = &scheduler->paths[i];
        double share = finish * rate_of(path) - (double)path->in_flight;
        any_has_share |= share >= FRAGMENT_MIN;
        if (share >= FRAGMENT_MIN && demand.ready >> i & 1 && has_room(path, total_rate) &&
            (!choice.size || time_for(path, 0) < time_for(&scheduler->paths[choice.path], 0)))
            choice = (struct scheduler_choice){i, fragment_for(path, share, demand.fragment_max)};
    }
    return any_has_share ? choice
                         : choose_quickest(scheduler, measured & demand.ready,
                                           min_size(demand.fragment_max, FRAGMENT_MIN));
}

struct scheduler_choice scheduler_next(struct scheduler *scheduler, struct scheduler_demand demand,
                                       int64_t now)
{
    unsigned fast = without_slow(scheduler, demand.open, now), measured = 0, busy = 0;
    struct scheduler_choice choice = {0};

    each_path(i, demand.open)
    {
        measured |= (unsigned)(scheduler->paths[i].acknowledged != 0) << i;
        busy |= (unsigned)(scheduler->paths[i].in_flight != 0) << i;
    }
    each_path(i, fast & demand.ready & ~measured & ~busy) return (struct scheduler_choice){
        i, min_size(demand.fragment_max, FIRST_FRAGMENT)};
    /* A new path that is not ready yet would never be measured, if the others took everything. */
    struct scheduler_demand rest = demand;
    each_path(i, fast & ~measured & ~busy) rest.backlog -= min_size(rest.backlog, FIRST_FRAGMENT);
    rest.fragment_max = min_size(rest.fragment_max, rest.backlog);
    if (fast & measured && rest.backlog)
        choice = choose_measured(scheduler, fast & measured, rest);
    if (choice.size || busy & (fast | demand.ready))
        return choice;
    /* The paths that should take it are not ready, and may never be. */
    choice = choose_quickest(scheduler, demand.ready, demand.fragment_max);
    if (choice.size)
        choice.size = fragment_for(&scheduler->paths[choice.path], (double)demand.backlog,
                                   demand.fragment_max);
    return choice;
}
