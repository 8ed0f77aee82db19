/* One pass of a bandwidth test, on a side that sends, receives, does both or only waits. */
#include "perftest/peak.h"
#include "perftest/traffic.h"

#include "util/util.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FOR_A_PEAK = 20000 };

/* After the sender has finished, datagrams that have not come within this are lost. */
#define STRAGGLER_SECONDS 0.1

/* Counts what completes between the margins, and times it from the completion before. */
struct meter {
    double from, to;
    double base, last;
    uint64_t counted, all;
};

struct stream {
    struct link *link;
    struct pass pass;
    double start, stop, first_arrival;
    unsigned first_count;
    struct meter out, in;
    uint64_t posted;
    struct marks posts, completions; /* only for a peak */
};

static void meter_add(struct meter *meter, unsigned count, double time)
{
    meter->all += count;
    if (time < meter->from) {
        meter->base = time;
    } else if (time <= meter->to) {
        meter->counted += count;
        meter->last = time;
    }
}

static struct figures meter_read(const struct meter *meter)
{
    double counted = (double)meter->counted;

    return (struct figures){
        .messages = counted,
        .rate = meter->last > meter->base ? counted / (meter->last - meter->base) : 0};
}

static void mark(struct marks *marks, double time, uint64_t count)
{
    if (marks->each)
        marks->each[marks->count++] = (struct mark){time, (double)count};
}

static bool reap(struct stream *stream)
{
    struct reaped reaped = traffic_reap(stream->link);

    if (!reaped.sent && !reaped.received)
        return false;
    double time = now();
    if (reaped.sent) {
        meter_add(&stream->out, reaped.sent, time);
        mark(&stream->completions, time, stream->out.all);
    }
    if (reaped.received) {
        if (!stream->in.all) {
            stream->first_arrival = time;
            stream->first_count = reaped.received;
        }
        meter_add(&stream->in, reaped.received, time);
    }
    return true;
}

/* Returns whether the lane has more to post. Without an `end`, it stops after a signalled send. */
static bool fill(struct stream *stream, struct lane *lane, uint64_t end, bool time_is_up)
{
    struct link *link = stream->link;

    while (lane->posted < end && !(time_is_up && !lane->unsignalled)) {
        long count = (long)min_size((size_t)link->plan->post_list, end - lane->posted);
        if (!traffic_has_room(link, lane, count))
            return true;
        if (stream->posts.each && !lane->unsignalled)
            mark(&stream->posts, now(), stream->posted);
        traffic_post(link, lane, count, time_is_up || lane->posted + (uint64_t)count == end);
        stream->posted += (uint64_t)count;
    }
    return false;
}

static void send_all(struct stream *stream)
{
    struct link *link = stream->link;
    size_t count = (size_t)link->plan->qps;
    bool timed = stream->pass.count == UNSET, more = true;
    uint64_t end = timed ? UINT64_MAX : link->lanes[0].posted + (uint64_t)stream->pass.count;

    while (more || stream->out.all < stream->posted) {
        bool time_is_up = timed && now() >= stream->stop;
        more = false;
        for (size_t i = 0; i < count; i++)
            more |= fill(stream, &link->lanes[i], end, time_is_up);
        if (!reap(stream))
            traffic_wait(link);
    }
}

/* Ends with the sender's figures in its note. */
static void receive_all(struct stream *stream)
{
    struct link *link = stream->link;
    bool may_lose = link->plan->connection == CONNECTION_UD;

    for (bool heard = false; !heard;) {
        if (!reap(stream) && traffic_idle(link)) {
            heard = peer_heard(&peers[0], 0);
            traffic_check(link);
        }
    }
    for (double quiet_since = now(); (double)stream->in.all < peers[0].note.figures.posted;) {
        if (reap(stream))
            quiet_since = now();
        else if (may_lose && now() > quiet_since + STRAGGLER_SECONDS)
            return;
        else
            traffic_wait(link);
    }
}

static void begin(struct stream *stream)
{
    const struct plan *plan = stream->link->plan;
    bool timed = stream->pass.count == UNSET;
    double margin = timed ? (double)plan->margin : 0;

    if (!timed && !plan->no_peak && stream->pass.count <= MOST_FOR_A_PEAK && stream->link->sends) {
        size_t most = (size_t)(plan->qps * (stream->pass.count / plan->moderation + 1));
        stream->posts.each = allocate(2 * most, sizeof(struct mark));
        stream->completions.each = stream->posts.each + most;
        memset(stream->posts.each, 1, 2 * most * sizeof(struct mark)); /* no faults while timing */
    }
    traffic_set_size(stream->link, stream->pass.size);
    peers_start_together(plan);
    traffic_check(stream->link);
    stream->start = now();
    stream->stop = stream->start + (double)plan->duration;
    stream->out = stream->in = (struct meter){.from = stream->start + margin,
                                              .to = margin ? stream->stop - margin : INFINITY,
                                              .base = stream->start};
}

static struct figures sender_figures(const struct stream *stream)
{
    struct figures figures = meter_read(&stream->out);

    figures.posted = (double)stream->posted;
    if (stream->posts.each)
        figures.peak = fmax(figures.rate, peak_rate(&stream->posts, &stream->completions));
    return figures;
}

/* When the sender began is not known here, so the clock starts with the first to arrive. */
static struct figures receiver_figures(const struct stream *stream)
{
    const struct meter *in = &stream->in;
    struct figures figures = meter_read(in);

    if (in->base < stream->first_arrival && in->last > stream->first_arrival)
        figures.rate =
            (figures.messages - stream->first_count) / (in->last - stream->first_arrival);
    figures.arrived = (double)in->all;
    return figures;
}

struct figures bandwidth_measure(struct link *link, struct pass pass)
{
    struct stream stream = {.link = link, .pass = pass};
    union note own = {0};

    begin(&stream);
    if (link->sends) {
        send_all(&stream);
        own.figures = sender_figures(&stream);
        peers_tell(&own);
    }
    if (link->receives)
        receive_all(&stream);
    else
        peers_hear();
    free(stream.posts.each);
    if (!link->sends) {
        own.figures = link->receives ? receiver_figures(&stream) : peers[0].note.figures;
        peers_tell(&own);
    } else if (link->plan->both_ways) {
        own.figures.arrived = (double)stream.in.all;
        own.figures.rate += peers[0].note.figures.rate;
        own.figures.peak += peers[0].note.figures.peak;
    }
    return own.figures;
}
