/* What became of one sender's datagrams at one receiver. */
#include "bench/perf/sequence_stats.h"

#include <math.h>
#include <string.h>

#define FIRST_WIDTH 0.1

void sequence_stats_start(struct sequence_stats *tally, uint64_t first, double time)
{
    *tally = (struct sequence_stats){
        .first = first, .next = first, .heard_at = time, .width = FIRST_WIDTH};
}

static void merge_pairs(struct sequence_stats *tally)
{
    struct loss_interval *all = tally->intervals;

    for (size_t i = 0; i < INTERVALS_MAX / 2; i++)
        all[i] = (struct loss_interval){all[2 * i].received + all[2 * i + 1].received,
                                        all[2 * i].lost + all[2 * i + 1].lost};
    memset(all + INTERVALS_MAX / 2, 0, sizeof tally->intervals / 2);
    tally->interval_count = (tally->interval_count + 1) / 2;
    tally->width *= 2;
}

/* Time never goes back, so this is the last one. */
static struct loss_interval *interval_at(struct sequence_stats *tally, double time)
{
    while (time >= tally->width * tally->interval_count || !tally->interval_count) {
        if (tally->interval_count == INTERVALS_MAX)
            merge_pairs(tally);
        else
            tally->interval_count++;
    }
    return &tally->intervals[tally->interval_count - 1];
}

/* They were lost at some time since the last arrival, so they are spread evenly over that. */
static void lose(struct sequence_stats *tally, uint64_t count, double time)
{
    double from = tally->heard_at, span = time - from;
    struct loss_interval *last = interval_at(tally, time);
    uint64_t placed = 0;

    if (!tally->lost)
        tally->lost_at = from;
    tally->lost += count;
    tally->longest_gap = fmax(tally->longest_gap, span);
    for (int i = (int)(from / tally->width); span > 0 && i < tally->interval_count - 1; i++) {
        double share = fmax(0, ((i + 1) * tally->width - from) / span) * (double)count;
        uint64_t due = share < (double)count ? (uint64_t)share : count;
        tally->intervals[i].lost += due - placed;
        placed = due;
    }
    last->lost += count - placed;
}

static void find_again(struct sequence_stats *tally)
{
    struct loss_interval *interval = &tally->intervals[tally->interval_count - 1];

    while (!interval->lost)
        interval--;
    interval->lost--;
    tally->lost--;
}

static uint64_t *word_of(struct sequence_stats *tally, uint64_t number)
{
    return &tally->seen[number % SEQUENCE_WINDOW / 64];
}

static uint64_t bit_of(uint64_t number)
{
    return UINT64_C(1) << number % 64;
}

static void advance(struct sequence_stats *tally, uint64_t number, double time)
{
    if (number - tally->next >= SEQUENCE_WINDOW)
        memset(tally->seen, 0, sizeof tally->seen);
    else
        for (uint64_t each = tally->next; each < number; each++)
            *word_of(tally, each) &= ~bit_of(each);
    if (number > tally->next)
        lose(tally, number - tally->next, time);
    tally->next = number + 1;
    tally->heard_at = time;
}

bool sequence_stats_add(struct sequence_stats *tally, uint64_t number, bool intact, double time)
{
    if (number < tally->first)
        return false;
    tally->corrupt += !intact;
    if (number >= tally->next) {
        if (!intact && number - tally->next >= SEQUENCE_WINDOW)
            return false; /* the damage may be in the number */
        advance(tally, number, time);
    } else if (tally->next - number > SEQUENCE_WINDOW) {
        tally->reordered++;
        return false;
    } else if (*word_of(tally, number) & bit_of(number)) {
        tally->duplicated++;
        return false;
    } else {
        tally->reordered++;
        find_again(tally);
    }
    *word_of(tally, number) |= bit_of(number);
    tally->received++;
    interval_at(tally, time)->received++;
    return true;
}

void sequence_stats_end(struct sequence_stats *tally, uint64_t end, double time)
{
    if (end <= tally->next)
        return;
    tally->tail = end - tally->next;
    lose(tally, tally->tail, fmax(time, tally->heard_at));
    tally->next = end;
}
