/* One pass of a latency test. The client times it, and the server shows the client's figures. */
#include "perftest/traffic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Nothing sends a lost datagram again, so the test fails if an answer takes this long. */
#define DATAGRAM_SECONDS 5.0

/* A write is noticed by its last byte, which changes every time. */
struct pingpong {
    struct perftest_context *ctx;
    size_t last_byte;
    uint8_t turn;
    unsigned arrived;
};

static void reap(struct pingpong *pingpong)
{
    pingpong->arrived += traffic_reap(pingpong->ctx).received;
}

static void post_one(struct pingpong *pingpong)
{
    struct perftest_context *ctx = pingpong->ctx;

    while (!traffic_has_room(ctx, ctx->lanes, 1)) {
        reap(pingpong);
        traffic_wait(ctx);
    }
    ctx->out[pingpong->last_byte] = pingpong->turn;
    traffic_post(ctx, ctx->lanes, 1, true);
}

static bool has_arrived(struct pingpong *pingpong)
{
    struct perftest_context *ctx = pingpong->ctx;
    const struct perftest_lane *lane = ctx->lanes;
    enum verb verb = ctx->params->verb;

    if (verb != VERB_WRITE || lane->completed < lane->posted)
        reap(pingpong);
    if (verb == VERB_READ)
        return lane->completed == lane->posted;
    if (verb == VERB_WRITE)
        return __atomic_load_n(&ctx->in[pingpong->last_byte], __ATOMIC_ACQUIRE) == pingpong->turn;
    if (!pingpong->arrived)
        return false;
    pingpong->arrived--;
    return true;
}

/* Returns the time at which the answer came. */
static double round_trip(struct pingpong *pingpong, double start)
{
    struct perftest_context *ctx = pingpong->ctx;

    pingpong->turn++;
    post_one(pingpong);
    while (!has_arrived(pingpong))
        if (traffic_wait(ctx) && ctx->params->connection == CONNECTION_UD &&
            now() > start + DATAGRAM_SECONDS)
            give_up(STATUS_FAULT,
                    "a datagram to or from %s was lost: no answer came in %.0f s. `wireup check` "
                    "tests the path",
                    remotes[0].name, DATAGRAM_SECONDS);
    return now();
}

/* Answers each message until the client sends its result. */
static void answer(struct pingpong *pingpong)
{
    for (;;) {
        pingpong->turn++;
        while (!has_arrived(pingpong)) {
            if (traffic_idle(pingpong->ctx) && remote_receive(&remotes[0], 0))
                return;
            traffic_check_qps(pingpong->ctx);
        }
        post_one(pingpong);
    }
}

/* A read is shown as the whole round trip, and the others as half. */
static double microseconds(const struct pingpong *pingpong, double seconds)
{
    return seconds * (pingpong->ctx->params->verb == VERB_READ ? 1e6 : 0.5e6);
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

static struct pass_result summarise(const double *samples, long count)
{
    double *sorted = allocate((size_t)count, sizeof *sorted), sum = 0, squares = 0;

    latency_sort(memcpy(sorted, samples, (size_t)count * sizeof *sorted), count);
    for (long i = 0; i < count; i++)
        sum += sorted[i];
    double mean = sum / (double)count;
    for (long i = 0; i < count; i++)
        squares += (sorted[i] - mean) * (sorted[i] - mean);
    struct pass_result result = {.messages = (double)count,
                                 .least = sorted[0],
                                 .most = sorted[count - 1],
                                 .median = quantile(sorted, count, 500),
                                 .mean = mean,
                                 .deviation = sqrt(squares / (double)count),
                                 .p99 = quantile(sorted, count, 990),
                                 .p999 = quantile(sorted, count, 999)};
    free(sorted);
    return result;
}

static struct pass_result run_counted(struct pingpong *pingpong, long count, double *samples)
{
    double time = now();

    for (long i = 0; i < count; i++) {
        double start = time;
        time = round_trip(pingpong, start);
        samples[i] = microseconds(pingpong, time - start);
    }
    return summarise(samples, count);
}

static struct pass_result run_timed(struct pingpong *pingpong)
{
    const struct perftest_params *params = pingpong->ctx->params;
    double start = now(), time = start, trips = 0;

    while (time < start + (double)params->margin)
        time = round_trip(pingpong, time);
    double from = time;
    do {
        time = round_trip(pingpong, time);
        trips++;
    } while (time < start + (double)(params->duration - params->margin));
    struct pass_result result = {.messages = trips,
                                 .rate = trips / (time - from),
                                 .mean = microseconds(pingpong, (time - from) / trips)};
    while (time < start + (double)params->duration)
        time = round_trip(pingpong, time);
    return result;
}

struct pass_result latency_measure(struct perftest_context *ctx, struct perftest_pass pass,
                                   double *samples)
{
    struct pingpong pingpong = {.ctx = ctx, .last_byte = (size_t)pass.size - 1};
    union control_message message;

    ctx->in[pingpong.last_byte] = 0;
    traffic_set_size(ctx, pass.size);
    remotes_barrier(ctx->params);
    traffic_check_qps(ctx);
    if (runs_as_client(ctx->params)) {
        message.result = pass.count == UNSET ? run_timed(&pingpong)
                                             : run_counted(&pingpong, pass.count, samples);
        traffic_drain(ctx);
        remotes_send(&message);
        return message.result;
    }
    if (ctx->sends)
        answer(&pingpong);
    else
        remotes_receive();
    traffic_check_qps(ctx);
    traffic_drain(ctx);
    return remotes[0].message.result;
}
