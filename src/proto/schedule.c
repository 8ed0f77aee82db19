/* Shares large transfers among paths, by their measured rates. Rates are in bytes per nanosecond.
 */
#include "proto/schedule.h"

enum {
    FRAGMENT_MIN = 16 * KIB,
    FIRST_FRAGMENT = 64 * KIB, /* also the least that a fragment has, if enough is waiting */
    FRAGMENT_ALIGNMENT = 4 * KIB,
    IN_FLIGHT_MIN = 4 * MIB, /* over all paths: what one TCP socket would buffer */
    SLOW_FACTOR = 10,
    STALL_FACTOR = 4,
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
}

void schedule_reset(struct schedule *schedule, int path, int network)
{
    forget(&schedule->paths[path]);
    schedule->paths[path].network = network;
}

void schedule_sent(struct schedule *schedule, int path, size_t size, int64_t now)
{
    if (!schedule->in_flight)
        schedule->since = now;
    if (!schedule->paths[path].in_flight)
        schedule->paths[path].since = now;
    schedule->in_flight += size;
    schedule->paths[path].in_flight += size;
}

void schedule_lost(struct schedule *schedule, int path, size_t size)
{
    schedule->in_flight -= size;
    schedule->paths[path].in_flight -= size;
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

int64_t schedule_acknowledged(struct schedule *schedule, int index, size_t size, int64_t sent_at,
                              int64_t now)
{
    struct scheduled_path *path = &schedule->paths[index];
    int64_t busy = now - schedule->since;

    path->time += time_to_count(path, size, later(now - path->since, 1));
    path->bytes += (double)size;
    if (path->time > REMEMBERED) {
        path->bytes *= REMEMBERED / path->time;
        path->time = REMEMBERED;
    }
    if (!path->acknowledged || now - sent_at < path->least_delay)
        path->least_delay = now - sent_at;
    path->acknowledged += size;
    schedule->since = path->since = now;
    schedule_lost(schedule, index, size);
    return busy;
}

/* ---- Slow networks ---- */

/* Adds up each network's streams. Its rate stays 0 until one has been measured for long enough. */
static void find_network_rates(const struct schedule *schedule, unsigned open,
                               double rates[PATHS_MAX])
{
    unsigned judged = 0;

    each_path(i, open) judged |= (unsigned)(schedule->paths[i].time >= JUDGED_AFTER)
                                 << schedule->paths[i].network;
    each_path(i, open) if (judged >> schedule->paths[i].network & 1)
        rates[schedule->paths[i].network] += rate_of(&schedule->paths[i]);
}

static void judge(struct schedule *schedule, int index, bool is_slow, int64_t now)
{
    struct scheduled_network *network = &schedule->networks[index];

    if (is_slow && !network->is_slow) {
        network->pause = earlier(later(2 * network->pause, FIRST_PAUSE), LONGEST_PAUSE);
        network->measure_again_at = now + network->pause;
    }
    network->is_slow = is_slow && now < network->measure_again_at;
    for (int i = 0; is_slow && !network->is_slow && i < PATHS_MAX; i++)
        if (schedule->paths[i].network == index)
            forget(&schedule->paths[i]);
}

static unsigned without_slow(struct schedule *schedule, unsigned open, int64_t now)
{
    double rates[PATHS_MAX] = {0}, best = 0;
    unsigned fast = 0;

    find_network_rates(schedule, open, rates);
    for (int i = 0; i < PATHS_MAX; i++)
        best = rates[i] > best ? rates[i] : best;
    for (int i = 0; i < PATHS_MAX; i++)
        judge(schedule, i, rates[i] > 0 && rates[i] * SLOW_FACTOR < best, now);
    each_path(i, open) fast |= (unsigned)!schedule->networks[schedule->paths[i].network].is_slow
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
static double common_finish(const struct schedule *schedule, unsigned set, size_t backlog)
{
    for (;;) {
        double bytes = (double)backlog, rate = 0;
        unsigned late = 0;
        each_path(i, set)
        {
            bytes += (double)schedule->paths[i].in_flight;
            rate += rate_of(&schedule->paths[i]);
        }
        each_path(i, set) late |= (unsigned)(time_for(&schedule->paths[i], 0) > bytes / rate) << i;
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
static struct schedule_choice choose_quickest(const struct schedule *schedule, unsigned set,
                                              size_t size)
{
    int best = -1;

    each_path(i, set) if (best < 0 || time_for(&schedule->paths[i], size) <
                                          time_for(&schedule->paths[best], size)) best = i;
    return (struct schedule_choice){best, best < 0 ? 0 : size};
}

/* Of the paths that have a share of the backlog and room for it, the one that runs dry first. */
static struct schedule_choice choose_measured(const struct schedule *schedule, unsigned measured,
                                              struct schedule_demand demand)
{
    double finish = common_finish(schedule, measured, demand.backlog), total_rate = 0;
    struct schedule_choice choice = {0};
    bool any_has_share = false;

    each_path(i, measured) total_rate += rate_of(&schedule->paths[i]);
    each_path(i, measured)
    {
        const struct scheduled_path *path = &schedule->paths[i];
        double share = finish * rate_of(path) - (double)path->in_flight;
        any_has_share |= share >= FRAGMENT_MIN;
        if (share >= FRAGMENT_MIN && demand.ready >> i & 1 && has_room(path, total_rate) &&
            (!choice.size || time_for(path, 0) < time_for(&schedule->paths[choice.path], 0)))
            choice = (struct schedule_choice){i, fragment_for(path, share, demand.fragment_max)};
    }
    return any_has_share ? choice
                         : choose_quickest(schedule, measured & demand.ready,
                                           min_size(demand.fragment_max, FRAGMENT_MIN));
}

struct schedule_choice schedule_next(struct schedule *schedule, struct schedule_demand demand,
                                     int64_t now)
{
    unsigned fast = without_slow(schedule, demand.open, now), measured = 0, busy = 0;
    struct schedule_choice choice = {0};

    each_path(i, demand.open)
    {
        measured |= (unsigned)(schedule->paths[i].acknowledged != 0) << i;
        busy |= (unsigned)(schedule->paths[i].in_flight != 0) << i;
    }
    each_path(i, fast & demand.ready & ~measured & ~busy) return (struct schedule_choice){
        i, min_size(demand.fragment_max, FIRST_FRAGMENT)};
    /* A new path that is not ready yet would never be measured, if the others took everything. */
    struct schedule_demand rest = demand;
    each_path(i, fast & ~measured & ~busy) rest.backlog -= min_size(rest.backlog, FIRST_FRAGMENT);
    rest.fragment_max = min_size(rest.fragment_max, rest.backlog);
    if (fast & measured && rest.backlog)
        choice = choose_measured(schedule, fast & measured, rest);
    if (choice.size || busy & demand.ready)
        return choice;
    /* The paths that should take it are not ready, and may never be. */
    choice = choose_quickest(schedule, demand.ready, demand.fragment_max);
    if (choice.size)
        choice.size = fragment_for(&schedule->paths[choice.path], (double)demand.backlog,
                                   demand.fragment_max);
    return choice;
}
