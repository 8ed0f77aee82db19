/* The search for the highest rate without loss. */
#include "bench/perf/rate_search.h"

#include <math.h>

#define PRECISION 1.03
#define LOWEST_RATE 100.0

enum { TRIALS_MAX = 16 };

void rate_search_record(struct rate_search *search, bool passed, double sent, double delivered)
{
    double tried = search->rate > 0 ? search->rate : sent;

    if (passed)
        search->good = tried;
    else
        search->bad = tried;
    search->trials++;
    search->over = search->trials == TRIALS_MAX || search->bad <= search->good * PRECISION ||
                   (search->good == 0 && tried <= LOWEST_RATE);
    if (search->good > 0)
        search->rate = sqrt(search->good * search->bad);
    else if (search->trials == 1 && delivered > 0) /* a bottleneck lets its own rate through */
        search->rate = fmax(LOWEST_RATE, 0.9 * fmin(delivered, tried));
    else
        search->rate = fmax(LOWEST_RATE, tried / search->trials);
}
