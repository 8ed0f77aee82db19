/* One pass of a bandwidth test, on a side that sends, receives, does both or only waits. */
#include "perftest/peak.h"
#include "perftest/traffic.h"

#include "util/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FOR_A_PEAK = 20000 };

/* After the sender has finished, datagrams that have not come within this are lost. */
#define LATE_DATAGRAM_SECONDS 0.1

/* Counts what completes between the margins, and times it from the completion before. */
struct rate_meter {
    double from, to;
    double base, last;
    uint64_t counted, all;
};

struct bandwidth_run {
    struct perftest_context *ctx;
    struct perftest_pass pass;
    double start, stop, first_arrival;
    unsigned first_count;
    struct rate_meter out, in;
    uint64_t posted;
    struct peak_marks posts, completions; /* only for a peak */
};

static void meter_add(struct rate_meter *meter, unsigned count, double time)
{
    meter->all += count;
    if (time < meter->from) {
        meter->base = time;
    } else if (time <= meter->to) {
        meter->counted += count;
        meter->last = time;
    }
}

static struct pass_result meter_read(const struct rate_meter *meter)
{
    double counted = (double)meter->counted;

    return (struct pass_result){
        .messages = counted,
        .rate = meter->last > meter->base ? counted / (meter->last - meter->base) : 0};
}

static void mark(struct peak_marks *marks, double time, uint64_t count)
{
    if (marks->each)
        marks->each[marks->count++] = (struct peak_mark){time, (double)count};
}

static bool reap(struct bandwidth_run *run)
{
    struct reaped reaped = traffic_reap(run->ctx);

    if (!reaped.sent && !reaped.received)
        return false;
    double time = now();
    if (reaped.sent) {
        meter_add(&run->out, reaped.sent, time);
        mark(&run->completions, time, run->out.all);
    }
    if (reaped.received) {
        if (!run->in.all) {
            run->first_arrival = time;
            run->first_count = reaped.received;
        }
        meter_add(&run->in, reaped.received, time);
    }
    return true;
}

/* Returns whether the lane has more to post. Without an `end`, it stops after a signalled send. */
static bool fill(struct bandwidth_run *run, struct perftest_lane *lane, uint64_t end,
                 bool time_is_up)
{
    struct perftest_context *ctx = run->ctx;

    while (lane->posted < end && !(time_is_up && !lane->unsignalled)) {
        long count = (long)min_size((size_t)ctx->params->post_list, end - lane->posted);
        if (!traffic_has_room(ctx, lane, count))
            return true;
        if (run->posts.each && !lane->unsignalled)
            mark(&run->posts, now(), run->posted);
        traffic_post(ctx, lane, count, time_is_up || lane->posted + (uint64_t)count == end);
        run->posted += (uint64_t)count;
    }
    return false;
}

static void send_all(struct bandwidth_run *run)
{
    struct perftest_context *ctx = run->ctx;
    size_t count = (size_t)ctx->params->qps;
    bool timed = run->pass.count == UNSET, more = true;
    uint64_t end = timed ? UINT64_MAX : ctx->lanes[0].posted + (uint64_t)run->pass.count;

    while (more || run->out.all < run->posted) {
        bool time_is_up = timed && now() >= run->stop;
        more = false;
        for (size_t i = 0; i < count; i++)
            more |= fill(run, &ctx->lanes[i], end, time_is_up);
        if (!reap(run))
            traffic_wait(ctx);
    }
}

/* Leaves the sender's result in its `message`. */
static void receive_all(struct bandwidth_run *run)
{
    struct perftest_context *ctx = run->ctx;
    bool may_lose = ctx->params->connection == CONNECTION_UD;

    for (bool heard = false; !heard;) {
        if (!reap(run) && traffic_idle(ctx)) {
            heard = remote_receive(&remotes[0], 0);
            traffic_check_qps(ctx);
        }
    }
    for (double quiet_since = now(); (double)run->in.all < remotes[0].message.result.posted;) {
        if (reap(run))
            quiet_since = now();
        else if (may_lose && now() > quiet_since + LATE_DATAGRAM_SECONDS)
            return;
        else
            traffic_wait(ctx);
    }
}

static void begin(struct bandwidth_run *run)
{
    const struct perftest_params *params = run->ctx->params;
    bool timed = run->pass.count == UNSET;
    double margin = timed ? (double)params->margin : 0;

    if (!timed && !params->no_peak && run->pass.count <= MOST_FOR_A_PEAK && run->ctx->sends) {
        size_t most = (size_t)(params->qps * (run->pass.count / params->moderation + 1));
        run->posts.each = allocate(2 * most, sizeof(struct peak_mark));
        run->completions.each = run->posts.each + most;
        memset(run->posts.each, 1,
               2 * most * sizeof(struct peak_mark)); /* no faults while timing */
    }
    traffic_set_size(run->ctx, run->pass.size);
    remotes_barrier(params);
    traffic_check_qps(run->ctx);
    run->start = now();
    run->stop = run->start + (double)params->duration;
    run->out = run->in = (struct rate_meter){.from = run->start + margin,
                                             .to = margin ? run->stop - margin : INFINITY,
                                             .base = run->start};
}

static struct pass_result sender_result(const struct bandwidth_run *run)
{
    struct pass_result result = meter_read(&run->out);

    result.posted = (double)run->posted;
    if (run->posts.each)
        result.peak = fmax(result.rate, peak_rate(&run->posts, &run->completions));
    return result;
}

/* When the sender began is not known here, so the clock starts with the first to arrive. */
static struct pass_result receiver_result(const struct bandwidth_run *run)
{
    const struct rate_meter *in = &run->in;
    struct pass_result result = meter_read(in);

    if (in->base < run->first_arrival && in->last > run->first_arrival)
        result.rate = (result.messages - run->first_count) / (in->last - run->first_arrival);
    result.arrived = (double)in->all;
    return result;
}

struct pass_result bandwidth_measure(struct perftest_context *ctx, struct perftest_pass pass)
{
    struct bandwidth_run run = {.ctx = ctx, .pass = pass};
    union control_message own = {0};

    begin(&run);
    if (ctx->sends) {
        send_all(&run);
        own.result = sender_result(&run);
        remotes_send(&own);
    }
    if (ctx->receives)
        receive_all(&run);
    else
        remotes_receive();
    free(run.posts.each);
    if (!ctx->sends) {
        own.result = ctx->receives ? receiver_result(&run) : remotes[0].message.result;
        remotes_send(&own);
    } else if (ctx->params->both_ways) {
        own.result.arrived = (double)run.in.all;
        own.result.rate += remotes[0].message.result.rate;
        own.result.peak += remotes[0].message.result.peak;
    }
    return own.result;
}
