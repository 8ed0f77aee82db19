/* Tries more and fewer streams, and keeps what is faster. Rates are in Mbit/s. */
#include "proto/streams.h"

#define WARM_UP (50 * MILLISECOND) /* for a new connection's slow start */
#define MEASURED (150 * MILLISECOND)
#define FIRST_PAUSE (4 * SECOND)
#define LONGEST_PAUSE (256 * SECOND)
#define GAIN 1.25 /* that twice as many streams must bring */

void streams_init(struct streams *streams)
{
    *streams = (struct streams){.count = 1, .settled = 1};
}

void streams_restart(struct streams *streams)
{
    streams->busy = streams->counted_time = 0;
    streams->counted_bytes = 0;
}

static void rest(struct streams *streams, int64_t now)
{
    streams->count = streams->settled;
    streams->tries_fewer = !streams->tries_fewer && streams->settled > 1;
    streams->pause = earlier(later(2 * streams->pause, FIRST_PAUSE), LONGEST_PAUSE);
    streams->next_trial_at = now + streams->pause;
}

/* A rate well above the link's speed shows that the driver does not know that speed. */
static bool fills_links(double rate, int64_t link_speed)
{
    return rate > 0.8 * (double)link_speed && rate < 1.1 * (double)link_speed;
}

static void start_trial(struct streams *streams, double rate, int64_t link_speed, int64_t now)
{
    streams->settled = streams->count;
    streams->settled_rate = rate;
    if (streams->tries_fewer && streams->count > 1)
        streams->count /= 2;
    else if (!streams->tries_fewer && streams->count < STREAMS_MAX &&
             !fills_links(rate, link_speed))
        streams->count *= 2;
    else
        rest(streams, now);
}

void streams_note(struct streams *streams, size_t size, int64_t busy, int64_t link_speed,
                  int64_t now)
{
    bool is_warm = streams->busy >= WARM_UP;

    if (now < streams->next_trial_at)
        return;
    streams->busy += busy;
    if (!is_warm)
        return;
    /* A rank that computes for long would make any number of streams look slow. */
    streams->counted_time += earlier(busy, MEASURED / 2);
    streams->counted_bytes += size;
    if (streams->counted_time < MEASURED)
        return;
    double rate = 8000 * (double)streams->counted_bytes / (double)streams->counted_time;
    bool is_better = streams->tries_fewer ? rate * GAIN > streams->settled_rate
                                          : rate >= GAIN * streams->settled_rate;
    streams_restart(streams);
    if (streams->count == streams->settled || is_better)
        start_trial(streams, rate, link_speed, now);
    else
        rest(streams, now);
}
