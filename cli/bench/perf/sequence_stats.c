/* What became of one sender's datagrams at one receiver. */
#include "bench/perf/sequence_stats.h"

#include <math.h>
#include <string.h>

#define FIRST_WIDTH 0.1

void sequence_stats_start(struct sequence_stats *stats, uint64_t first, double time)
{
    *stats = (struct sequence_stats){
        .first = first, .next = first, .heard_at = time, .width = FIRST_WIDTH};
}

static void merge_pairs(struct sequence_stats *stats)
{
    struct loss_interval *all = stats->intervals;

    for (size_t i = 0; i < INTERVALS_MAX / 2; i++)
        all[i] = (struct loss_interval){all[2 * i].received + all[2 * i + 1].received,
                                        all[2 * i].lost + all[2 * i + 1].lost};
    memset(all + INTERVALS_MAX / 2, 0, sizeof stats->intervals / 2);
    stats->interval_count = (stats->interval_count + 1) / 2;
    stats->width *= 2;
}

/* Adds intervals up to `time`. Time never goes back, so the one wanted is always the last. */
static struct loss_interval *interval_at(struct sequence_stats *stats, double time)
{
    while (time >= stats->width * stats->interval_count || !stats->interval_count) {
        if (stats->interval_count == INTERVALS_MAX)
            merge_pairs(stats);
        else
            stats->interval_count++;
    }
    return &stats->intervals[stats->interval_count - 1];
}

/* They were lost at some time since the last arrival, so they are spread evenly over that. */
static void count_loss(struct sequence_stats *stats, uint64_t count, double time)
{
    double from = stats->heard_at, span = time - from;
    struct loss_interval *last = interval_at(stats, time);
    uint64_t placed = 0;

    if (!stats->lost)
        stats->lost_at = from;
    stats->lost += count;
    stats->longest_gap = fmax(stats->longest_gap, span);
    for (int i = (int)(from / stats->width); span > 0 && i < stats->interval_count - 1; i++) {
        double share = fmax(0, ((i + 1) * stats->width - from) / span) * (double)count;
        uint64_t due = share < (double)count ? (uint64_t)share : count;
        stats->intervals[i].lost += due - placed;
        placed = due;
    }
    last->lost += count - placed;
}

/* For a datagram that was counted as lost, and has come late. */
static void uncount_loss(struct sequence_stats *stats)
{
    struct loss_interval *interval = &stats->intervals[stats->interval_count - 1];

    while (!interval->lost)
        interval--;
    interval->lost--;
    stats->lost--;
}

static uint64_t *word_of(struct sequence_stats *stats, uint64_t number)
{
    return &stats->seen[number % SEQUENCE_WINDOW / 64];
}

static uint64_t bit_of(uint64_t number)
{
    return UINT64_C(1) << number % 64;
}

static void advance(struct sequence_stats *stats, uint64_t number, double time)
{
    if (number - stats->next >= SEQUENCE_WINDOW)
        memset(stats->seen, 0, sizeof stats->seen);
    else
        for (uint64_t each = stats->next; each < number; each++)
            *word_of(stats, each) &= ~bit_of(each);
    if (number > stats->next)
        count_loss(stats, number - stats->next, time);
    stats->next = number + 1;
    stats->heard_at = time;
}

bool sequence_stats_add(struct sequence_stats *stats, uint64_t number, bool intact, double time)
{
    if (number < stats->first)
        return false;
    stats->corrupt += !intact;
    if (number >= stats->next) {
        if (!intact && number - stats->next >= SEQUENCE_WINDOW)
            return false; /* the damage may be in the number */
        advance(stats, number, time);
    } else if (stats->next - number > SEQUENCE_WINDOW) {
        stats->reordered++;
        return false;
    } else if (*word_of(stats, number) & bit_of(number)) {
        stats->duplicated++;
        return false;
    } else {
        stats->reordered++;
        uncount_loss(stats);
    }
    *word_of(stats, number) |= bit_of(number);
    stats->received++;
    interval_at(stats, time)->received++;
    return true;
}

void sequence_stats_end(struct sequence_stats *stats, uint64_t end, double time)
{
    if (end <= stats->next)
        return;
    stats->tail = end - stats->next;
    count_loss(stats, stats->tail, fmax(time, stats->heard_at));
    stats->next = end;
}
