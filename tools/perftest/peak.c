/* Dinkelbach's method: the run that is furthest ahead of a rate has a better rate, until none has.
 * Each round is one sweep, where trying every run would take the square of that. */
#include "peak.h"

static double ahead_by(const struct peak_mark *mark, double rate)
{
    return mark->count - rate * mark->time;
}

static double improve(const struct peak_marks *posts, const struct peak_marks *completions,
                      double rate)
{
    const struct peak_mark *start = NULL;
    double best = rate, furthest = 0;
    size_t next = 0;

    for (size_t i = 0; i < completions->count; i++) {
        const struct peak_mark *end = &completions->each[i];
        for (; next < posts->count && posts->each[next].time < end->time; next++)
            if (!start || ahead_by(&posts->each[next], rate) < ahead_by(start, rate))
                start = &posts->each[next];
        if (start && ahead_by(end, rate) - ahead_by(start, rate) > furthest) {
            furthest = ahead_by(end, rate) - ahead_by(start, rate);
            best = (end->count - start->count) / (end->time - start->time);
        }
    }
    return best;
}

double peak_rate(const struct peak_marks *posts, const struct peak_marks *completions)
{
    double rate = 0, better;

    while ((better = improve(posts, completions, rate)) > rate)
        rate = better;
    return rate;
}
