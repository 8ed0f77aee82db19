/* The transfers of `perf`. */
#include "bench/perf/bench.h"

#include "bench/coordinator/pattern.h"

#include <stdlib.h>
#include <string.h>

enum { TAG_DATA = COORDINATOR_FIRST_TAG, TAG_SIGNAL };
enum { PAGE = 4096, CACHE_LINE = 64, KEY_CAPACITY = 256, BYTES_IN_FLIGHT = 8 << 20 };

#define SLOWEST_BYTES_PER_S 1e5

/* Starts the operation for the message with this sequence number, in this slot. */
typedef int start_function(struct bench *bench, int slot, uint64_t sequence);

static size_t rounded_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static size_t slot_offset(const struct bench *bench, int slot)
{
    return (size_t)slot * bench->stride;
}

static int choose_window(size_t size)
{
    size_t fit = BYTES_IN_FLIGHT / (size ? size : 1);

    return fit > WINDOW_MAX ? WINDOW_MAX : fit < 2 ? 2 : (int)fit;
}

int bench_open(struct bench *bench, struct coordinator *coordinator, int partner, size_t size,
               const struct test_options *options, bool streams)
{
    *bench = (struct bench){.coordinator = coordinator,
                            .partner = partner,
                            .leads = coordinator->rank == 0,
                            .size = size,
                            .operation = options->operation,
                            .verify = options->verify,
                            .window = streams ? choose_window(size) : 1,
                            .stride = options->verify ? rounded_up(size, CACHE_LINE) : 0};
    bench->seconds = coordinator->limit + (double)size / SLOWEST_BYTES_PER_S;

    size_t half = rounded_up(slot_offset(bench, bench->window - 1) + size + 1, PAGE);
    if (bench->operation == OP_SEND) {
        bench->out = bench->memory = aligned_alloc(PAGE, 2 * half);
        if (!bench->memory)
            return -ENOMEM;
    } else {
        int rc = wu_region_alloc(coordinator->job, 2 * half, WU_REMOTE_READ | WU_REMOTE_WRITE,
                                 &bench->region);
        if (rc < 0)
            return rc;
        bench->out = wu_region_memory(bench->region);
    }
    bench->in = bench->out + half;
    /* Untouched pages would all be one page of zeros, which flatters a copy. Reads expect these. */
    for (int slot = 0; slot < (bench->verify ? bench->window : 1); slot++)
        pattern_fill(bench->out + slot_offset(bench, slot), size, (uint64_t)slot);
    memset(bench->in, 0, half);
    return 0;
}

const char *bench_error(int rc)
{
    return rc == -ENOMEM ? "out of memory" : wu_error();
}

void bench_close(struct bench *bench)
{
    for (int slot = 0; slot < WINDOW_MAX; slot++)
        if (bench->requests[slot])
            coordinator_abandon(bench->coordinator, bench->partner, bench->requests, WINDOW_MAX);
    if (bench->remote)
        wu_remote_close(bench->remote);
    if (bench->region)
        wu_region_close(bench->region);
    free(bench->memory);
    *bench = (struct bench){0};
}

json_t *bench_key(const struct bench *bench)
{
    unsigned char bytes[KEY_CAPACITY];
    ssize_t size = bench->region ? wu_region_key(bench->region, bytes, sizeof bytes) : 0;
    json_t *key = json_array();

    for (ssize_t i = 0; i < size; i++)
        json_array_append_new(key, json_integer(bytes[i]));
    return key;
}

int bench_take_key(struct bench *bench, const json_t *key)
{
    unsigned char bytes[KEY_CAPACITY];
    size_t size = 0;

    for (; size < json_array_size(key) && size < sizeof bytes; size++)
        bytes[size] = (unsigned char)json_integer_value(json_array_get(key, size));
    return bench->region ? wu_remote_open(bench->coordinator->job, bytes, size, &bench->remote) : 0;
}

/* ---- One message ---- */

static char *outgoing(struct bench *bench, int slot, uint64_t sequence)
{
    char *data = bench->out + slot_offset(bench, slot);

    if (bench->verify)
        pattern_fill(data, bench->size, sequence);
    return data;
}

static int start_send(struct bench *bench, int slot, uint64_t sequence)
{
    return wu_isend(bench->coordinator->job, bench->partner, TAG_DATA,
                    outgoing(bench, slot, sequence), bench->size, &bench->requests[slot]);
}

static int start_receive(struct bench *bench, int slot, uint64_t sequence)
{
    (void)sequence;
    return wu_irecv(bench->coordinator->job, bench->partner, TAG_DATA,
                    bench->in + slot_offset(bench, slot), bench->size, &bench->requests[slot]);
}

static int start_put(struct bench *bench, int slot, uint64_t sequence)
{
    size_t target = (size_t)(bench->in - bench->out) + slot_offset(bench, slot);

    return wu_put(bench->remote, target, outgoing(bench, slot, sequence), bench->size,
                  &bench->requests[slot]);
}

static int start_get(struct bench *bench, int slot, uint64_t sequence)
{
    size_t offset = slot_offset(bench, slot);

    (void)sequence;
    if (bench->verify)
        pattern_spoil(bench->in + offset, bench->size, (uint64_t)slot);
    return wu_get(bench->remote, offset, bench->in + offset, bench->size, &bench->requests[slot]);
}

static int finish(struct bench *bench, int slot)
{
    int rc = coordinator_wait(bench->coordinator, &bench->requests[slot], NULL, bench->seconds);

    return rc == 0 && coordinator_must_stop(bench->coordinator) ? -EINTR : rc;
}

static void inspect(struct bench *bench, int slot, uint64_t sequence)
{
    uint64_t seed = bench->operation == OP_READ ? (uint64_t)slot : sequence;

    if (bench->verify)
        bench->corrupt +=
            pattern_check(bench->in + slot_offset(bench, slot), bench->size, seed) < bench->size;
}

/* An empty message. After puts it is a notification, and so arrives behind them. */
static int signal_partner(struct bench *bench, int slot)
{
    wu_request **request = &bench->requests[slot];
    int rc = bench->operation == OP_WRITE
                 ? wu_notify(bench->remote, TAG_SIGNAL, "", 0, request)
                 : wu_isend(bench->coordinator->job, bench->partner, TAG_SIGNAL, "", 0, request);

    return rc < 0 ? rc : finish(bench, slot);
}

static int await_signal(struct bench *bench)
{
    int rc = wu_irecv(bench->coordinator->job, bench->partner, TAG_SIGNAL, bench->in, 0,
                      bench->requests);

    return rc < 0 ? rc : finish(bench, 0);
}

/* So that the clock starts when both are ready, and stops when all has arrived. */
static int hear_from_follower(struct bench *bench)
{
    return bench->leads ? await_signal(bench) : signal_partner(bench, 0);
}

/* ---- Latency ---- */

static int give(struct bench *bench)
{
    bool writes = bench->operation == OP_WRITE;
    int rc = (writes ? start_put : start_send)(bench, 0, bench->sequence++);

    if (rc == 0 && writes)
        rc = signal_partner(bench, 1);
    return rc < 0 ? rc : finish(bench, 0);
}

static int take(struct bench *bench)
{
    int rc;

    if (bench->operation == OP_WRITE)
        rc = await_signal(bench);
    else if ((rc = (bench->operation == OP_READ ? start_get : start_receive)(bench, 0, 0)) == 0)
        rc = finish(bench, 0);
    if (rc == 0)
        inspect(bench, 0, bench->sequence++);
    return rc;
}

static int ping_pong(struct bench *bench, long count, double *seconds, struct histogram *latencies)
{
    bool reads = bench->operation == OP_READ;
    int rc = hear_from_follower(bench);

    if (!bench->leads) {
        for (long i = 0; rc == 0 && i < count && !reads; i++)
            if ((rc = take(bench)) == 0)
                rc = give(bench);
        return rc;
    }
    double start = now();
    if (rc == 0 && !reads)
        rc = give(bench);
    /* The clock is read while a message is on its way, so each trip ends with the next one's send.
     * The last has none, and gets the time of the first. */
    double last = now(), first_give = last - start;
    for (long i = 1; rc == 0 && i <= count && (rc = take(bench)) == 0; i++) {
        if (!reads && i < count)
            rc = give(bench);
        double time = now(), trip = time - last + (i == count ? first_give : 0);
        histogram_add(latencies, reads ? trip : trip / 2);
        last = time;
    }
    *seconds = last - start;
    return rc;
}

/* ---- Bandwidth ---- */

/* Keeps the window full until `count` operations have ended. */
static int pipeline(struct bench *bench, long count, start_function *start, bool incoming)
{
    uint64_t first = bench->sequence, window = (uint64_t)bench->window;
    int rc = 0, slot = 0;

    bench->sequence += (uint64_t)count;
    for (uint64_t i = 0; rc == 0 && i < (uint64_t)count + window; i++) {
        if (i >= window && (rc = finish(bench, slot)) == 0 && incoming)
            inspect(bench, slot, first + i - window);
        if (rc == 0 && i < (uint64_t)count)
            rc = start(bench, slot, first + i);
        slot = slot + 1 < bench->window ? slot + 1 : 0;
    }
    return rc;
}

/* To be verified, a slot must be looked at before it is written again: one window at a time. */
static int stream_writes(struct bench *bench, long count)
{
    int rc = 0;

    for (long part; rc == 0 && count > 0; count -= part) {
        part = bench->verify && count > bench->window ? bench->window : count;
        if (bench->leads) {
            if ((rc = pipeline(bench, part, start_put, false)) == 0)
                rc = signal_partner(bench, 0);
        } else if ((rc = await_signal(bench)) == 0) {
            for (int slot = 0; bench->verify && slot < part; slot++)
                inspect(bench, slot, bench->sequence++);
        }
        if (rc == 0)
            rc = hear_from_follower(bench);
    }
    return rc;
}

static int stream(struct bench *bench, long count, double *seconds)
{
    int rc = hear_from_follower(bench);
    double start = now();

    if (rc < 0)
        return rc;
    if (bench->operation == OP_WRITE)
        rc = stream_writes(bench, count);
    else if (bench->operation == OP_READ)
        rc = bench->leads ? pipeline(bench, count, start_get, true) : 0;
    else if ((rc = pipeline(bench, count, bench->leads ? start_send : start_receive,
                            !bench->leads)) == 0)
        rc = hear_from_follower(bench);
    *seconds = now() - start;
    return rc;
}

int bench_run(struct bench *bench, bool streams, long count, double *seconds,
              struct histogram *latencies)
{
    return streams ? stream(bench, count, seconds) : ping_pong(bench, count, seconds, latencies);
}
