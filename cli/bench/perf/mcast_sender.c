/* The sender of `perf mcast`. */
#include "bench/perf/mcast_sender.h"

#include "bench/coordinator/pattern.h"

#include <endian.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* No sleep is shorter than about this, so what falls due within it goes together. */
#define SHORTEST_SLEEP 20e-6
/* A sender that was held up catches up by at most this much time, going no faster than twice its
 * rate: a burst would cause the very loss that is being measured. */
#define LONGEST_LAG 0.5
#define CATCH_UP 2.0
#define WAKE_UP_TIME 200e-6

enum { BURST_BYTES = 256 << 10, BURST_DATAGRAMS = 512 };

static uint64_t stamp_of(uint64_t number)
{
    return htole64((number + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

uint8_t *datagram_model(size_t size)
{
    uint8_t *model = allocate(size + 1, 1);

    pattern_fill(model, size, size);
    return model;
}

bool datagram_is_intact(const uint8_t *bytes, size_t size, const uint8_t *model, uint64_t number)
{
    uint64_t stamp = stamp_of(number);

    if (size < STAMP_SIZE)
        return memcmp(bytes, &stamp, size) == 0;
    return memcmp(bytes, &stamp, STAMP_SIZE) == 0 &&
           memcmp(bytes + STAMP_SIZE, model + STAMP_SIZE, size - STAMP_SIZE) == 0;
}

void mcast_sender_start(struct mcast_sender *sender, struct mcast_load load, const uint8_t *model)
{
    double most = load.size ? fmin(BURST_DATAGRAMS, BURST_BYTES / (double)load.size) : 1;

    sender->load = load;
    sender->first = sender->next;
    sender->done = false;
    sender->burst_count =
        (size_t)fmax(1, load.rate > 0 ? fmin(load.rate * SHORTEST_SLEEP, most) : most);
    sender->burst = reallocate(sender->burst, sender->burst_count, load.size + 1);
    for (size_t i = 0; i < sender->burst_count; i++)
        memcpy(sender->burst + i * load.size, model, load.size);
    prctl(PR_SET_TIMERSLACK, 1UL); /* or every sleep lasts 50 us more */
    mcast_sender_restart_clock(sender);
}

void mcast_sender_close(struct mcast_sender *sender)
{
    free(sender->burst);
}

void mcast_sender_restart_clock(struct mcast_sender *sender)
{
    sender->began = sender->due = sender->not_before = sender->sent_at = now();
    sender->timed_from = sender->next;
}

static double end_of(const struct mcast_sender *sender)
{
    return sender->load.duration > 0 ? sender->began + sender->load.duration : INFINITY;
}

double mcast_sender_due(const struct mcast_sender *sender)
{
    return fmin(fmax(sender->due, sender->not_before), end_of(sender));
}

int mcast_sender_send(struct mcast_sender *sender, size_t most, double time)
{
    const struct mcast_load *load = &sender->load;
    uint64_t left = load->count ? load->count - (sender->next - sender->first) : UINT64_MAX;
    size_t count = most < sender->burst_count ? most : sender->burst_count;

    if (time >= end_of(sender)) {
        sender->done = true;
        return 0;
    }
    count = left < count ? (size_t)left : count;
    for (size_t i = 0; i < count; i++)
        memcpy(sender->burst + i * load->size, &(uint64_t){stamp_of(sender->next + i)},
               load->size < STAMP_SIZE ? load->size : STAMP_SIZE);
    int rc = wu_group_send(sender->group, sender->burst, count * load->size, load->size);
    sender->done = rc < 0 || count == left;
    if (rc < 0)
        return rc;
    sender->next += count;
    sender->sent_at = now();
    if (load->rate > 0) {
        double span = (double)count / load->rate;
        sender->due = fmax(sender->due, time - LONGEST_LAG) + span;
        sender->not_before =
            fmax(sender->not_before, time - fmax(span, WAKE_UP_TIME)) + span / CATCH_UP;
    }
    return 0;
}

/* A paced datagram takes up the time until the next is due. */
double mcast_sender_seconds(const struct mcast_sender *sender)
{
    return fmax(sender->sent_at, sender->due) - sender->began;
}

void sleep_until(wu_job *job, double time)
{
    struct pollfd input = {.fd = wu_fd(job), .events = POLLIN};

    if (time > now() && wu_arm(job) == 0) {
        double span = fmax(0, time - now());
        ppoll(&input, 1, &(struct timespec){(time_t)span, (long)(fmod(span, 1) * 1e9)}, NULL);
    }
    wu_poll(job, NULL, 0, 0);
}
