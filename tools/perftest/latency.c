/* One pass of a latency test. The client times it, and the server shows the client's figures. */
#include "perftest/traffic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Nothing sends a lost datagram again. */
#define DATAGRAM_SECONDS 5.0

/* A write is noticed by its last byte, which changes every time. */
struct rally {
    struct link *link;
    size_t last_byte;
    uint8_t turn;
    unsigned arrived;
};

static void reap(struct rally *rally)
{
    rally->arrived += traffic_reap(rally->link).received;
}

static void hit(struct rally *rally)
{
    struct link *link = rally->link;

    while (!traffic_has_room(link, link->lanes, 1)) {
        reap(rally);
        traffic_wait(link);
    }
    link->out[rally->last_byte] = rally->turn;
    traffic_post(link, link->lanes, 1, true);
}

static bool has_come(struct rally *rally)
{
    struct link *link = rally->link;
    const struct lane *lane = link->lanes;
    enum verb verb = link->plan->verb;

    if (verb != VERB_WRITE || lane->completed < lane->posted)
        reap(rally);
    if (verb == VERB_READ)
        return lane->completed == lane->posted;
    if (verb == VERB_WRITE)
        return __atomic_load_n(&link->in[rally->last_byte], __ATOMIC_ACQUIRE) == rally->turn;
    if (!rally->arrived)
        return false;
    rally->arrived--;
    return true;
}

/* Returns the time at which the answer came. */
static double round_trip(struct rally *rally, double start)
{
    struct link *link = rally->link;

    rally->turn++;
    hit(rally);
    while (!has_come(rally))
        if (traffic_wait(link) && link->plan->connection == CONNECTION_UD &&
            now() > start + DATAGRAM_SECONDS)
            give_up(STATUS_FAULT, "a datagram to or from %s was lost: no answer came in %.0f s",
                    peers[0].name, DATAGRAM_SECONDS);
    return now();
}

/* Until the client's figures come. */
static void answer(struct rally *rally)
{
    for (;;) {
        rally->turn++;
        while (!has_come(rally)) {
            if (traffic_idle(rally->link) && peer_heard(&peers[0], 0))
                return;
            traffic_check(rally->link);
        }
        hit(rally);
    }
}

/* A read is shown as the whole round trip, and the others as half. */
static double microseconds(const struct rally *rally, double seconds)
{
    return seconds * (rally->link->plan->verb == VERB_READ ? 1e6 : 0.5e6);
}

static int compare(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;

    return (first > second) - (first < second);
}

void latency_sort(double *samples, long count)
{
    qsort(samples, (size_t)count, sizeof *samples, compare);
}

static double quantile(const double *sorted, long count, long thousandths)
{
    return sorted[(count * thousandths + 999) / 1000 - 1];
}

static struct figures summarise(const double *samples, long count)
{
    double *sorted = allocate((size_t)count, sizeof *sorted), sum = 0, squares = 0;

    latency_sort(memcpy(sorted, samples, (size_t)count * sizeof *sorted), count);
    for (long i = 0; i < count; i++)
        sum += sorted[i];
    double mean = sum / (double)count;
    for (long i = 0; i < count; i++)
        squares += (sorted[i] - mean) * (sorted[i] - mean);
    struct figures figures = {.messages = (double)count,
                              .least = sorted[0],
                              .most = sorted[count - 1],
                              .median = quantile(sorted, count, 500),
                              .mean = mean,
                              .deviation = sqrt(squares / (double)count),
                              .p99 = quantile(sorted, count, 990),
                              .p999 = quantile(sorted, count, 999)};
    free(sorted);
    return figures;
}

static struct figures play_counted(struct rally *rally, long count, double *samples)
{
    double time = now();

    for (long i = 0; i < count; i++) {
        double start = time;
        time = round_trip(rally, start);
        samples[i] = microseconds(rally, time - start);
    }
    return summarise(samples, count);
}

static struct figures play_timed(struct rally *rally)
{
    const struct plan *plan = rally->link->plan;
    double start = now(), time = start, trips = 0;

    while (time < start + (double)plan->margin)
        time = round_trip(rally, time);
    double from = time;
    do {
        time = round_trip(rally, time);
        trips++;
    } while (time < start + (double)(plan->duration - plan->margin));
    struct figures figures = {.messages = trips,
                              .rate = trips / (time - from),
                              .mean = microseconds(rally, (time - from) / trips)};
    while (time < start + (double)plan->duration)
        time = round_trip(rally, time);
    return figures;
}

struct figures latency_measure(struct link *link, struct pass pass, double *samples)
{
    struct rally rally = {.link = link, .last_byte = (size_t)pass.size - 1};
    union note note;

    link->in[rally.last_byte] = 0;
    traffic_set_size(link, pass.size);
    peers_start_together(link->plan);
    traffic_check(link);
    if (plan_is_client(link->plan)) {
        note.figures =
            pass.count == UNSET ? play_timed(&rally) : play_counted(&rally, pass.count, samples);
        traffic_drain(link);
        peers_tell(&note);
        return note.figures;
    }
    if (link->sends)
        answer(&rally);
    else
        peers_hear();
    traffic_check(link);
    traffic_drain(link);
    return peers[0].note.figures;
}
