/* One rank's streams in `perf incast` or `perf alltoall`.
 *
 * Receivers do the counting, since a send may end while its data still waits in a queue. They count
 * only while every sender is at full speed: after a warm-up, and before any has stopped. A stream
 * ends with a message of another size for each posted receive, and the receiver answers with its
 * count. A count that comes before that asks the sender to stop. */
#include "bench/perf/streams.h"

#include "bench/coordinator/pattern.h"

#include <endian.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WARM_UP_SECONDS 0.25
#define DEFAULT_SECONDS 1.0
#define OVERLAP_SECONDS 0.1 /* for ranks that started a little later */
#define SIGNAL_SECONDS 2.0  /* to finish after a signal */
#define SLOWEST_BYTES_PER_S 1e6

enum { TAG_DATA = COORDINATOR_FIRST_TAG, TAG_COUNT };
enum { BYTES_IN_FLIGHT = 256 << 10, FEWEST_SLOTS = 4, MOST_SLOTS = 32, EVENTS = 64 };

enum slot_role { SEND, SEND_END, RECEIVE, SEND_COUNT, RECEIVE_COUNT };

/* A receiver's answer, in little-endian. */
struct stream_count {
    uint64_t messages, nanoseconds;
};

/* Has one operation in flight at a time. */
struct stream_slot {
    struct peer_streams *peer;
    enum slot_role role;
    char *data;
    uint64_t sequence;
};

struct peer_streams {
    int rank;
    struct stream_slot sends[MOST_SLOTS], receives[MOST_SLOTS], count_out, count_in;
    int busy, ends; /* operations in flight; end messages that have come */
    bool stopped, count_sent, failed;
    uint64_t sent, posted, counted;
    double last_arrival;
    struct stream_count own_count, their_count;
};

struct streams {
    struct coordinator *coordinator;
    const struct test_options *options;
    size_t size;
    bool sends, receives;
    int window, peer_count, busy;
    struct peer_streams *peers;
    char *memory;
    double count_from, count_until, stop_at;
    long corrupt;
};

static double duration_of(const struct test_options *options)
{
    return options->duration > 0 ? options->duration : options->count ? INFINITY : DEFAULT_SECONDS;
}

static int window_for(size_t size)
{
    return (int)fmax(FEWEST_SLOTS, fmin(MOST_SLOTS, BYTES_IN_FLIGHT / (double)(size + 1)));
}

/* For one message from every rank through one port. */
static double seconds_for_each(size_t size, int ranks)
{
    return (double)(size + 1024) * ranks / SLOWEST_BYTES_PER_S;
}

double streams_seconds(const struct test_options *options, size_t size, int ranks)
{
    double each = seconds_for_each(size, ranks);
    double sending = options->count ? (double)options->count * each : INFINITY;

    return fmin(sending, WARM_UP_SECONDS + duration_of(options) + OVERLAP_SECONDS) +
           (window_for(size) + 1) * each;
}

static int post(struct streams *streams, struct stream_slot *slot, wu_request **request)
{
    struct peer_streams *peer = slot->peer;
    wu_job *job = streams->coordinator->job;

    switch (slot->role) {
    case SEND:
        if (streams->options->verify)
            pattern_fill(slot->data, streams->size, peer->sent);
        peer->sent++;
        return wu_isend(job, peer->rank, TAG_DATA, slot->data, streams->size, request);
    case SEND_END:
        return wu_isend(job, peer->rank, TAG_DATA, slot->data, !streams->size, request);
    case RECEIVE:
        slot->sequence = peer->posted++;
        return wu_irecv(job, peer->rank, TAG_DATA, slot->data, streams->size + 1, request);
    case SEND_COUNT:
        return wu_isend(job, peer->rank, TAG_COUNT, &peer->own_count, sizeof peer->own_count,
                        request);
    default:
        return wu_irecv(job, peer->rank, TAG_COUNT, &peer->their_count, sizeof peer->their_count,
                        request);
    }
}

static void start(struct streams *streams, struct stream_slot *slot)
{
    wu_request *request;

    if (slot->peer->failed || (slot->peer->failed = post(streams, slot, &request) < 0))
        return;
    wu_detach(request, slot);
    slot->peer->busy++;
    streams->busy++;
}

static void send_more(struct streams *streams, struct stream_slot *slot, double time)
{
    struct peer_streams *peer = slot->peer;
    uint64_t count = (uint64_t)streams->options->count;

    peer->stopped |= time >= streams->stop_at || (count && peer->sent == count);
    slot->role = peer->stopped ? SEND_END : SEND;
    start(streams, slot);
}

static void send_count(struct streams *streams, struct peer_streams *peer, double time)
{
    double end = streams->options->count ? peer->last_arrival : fmin(time, streams->count_until);

    if (peer->count_sent)
        return;
    peer->count_sent = true;
    peer->own_count.messages = htole64(peer->counted);
    peer->own_count.nanoseconds = htole64((uint64_t)(1e9 * fmax(end - streams->count_from, 0)));
    start(streams, &peer->count_out);
}

static void take_message(struct streams *streams, struct stream_slot *slot, size_t size,
                         double time)
{
    struct peer_streams *peer = slot->peer;

    if (size != streams->size) {
        if (++peer->ends == streams->window)
            send_count(streams, peer, time);
        return;
    }
    streams->corrupt +=
        streams->options->verify && pattern_check(slot->data, size, slot->sequence) < size;
    if (time >= streams->count_from && time <= streams->count_until) {
        peer->counted++;
        peer->last_arrival = time;
    }
    start(streams, slot);
}

static void stop_early(struct streams *streams, double time)
{
    streams->stop_at = fmin(streams->stop_at, time);
    for (int i = 0; i < streams->peer_count && streams->receives; i++)
        send_count(streams, &streams->peers[i], time);
}

/* Returns whether anything ended. */
static bool advance(struct streams *streams)
{
    wu_status ended[EVENTS];
    int count = wu_poll(streams->coordinator->job, ended, EVENTS, COORDINATOR_SLICE_MS);
    double time = now();

    for (int i = 0; i < count; i++) {
        struct stream_slot *slot = ended[i].context;
        struct peer_streams *peer = slot->peer;
        peer->busy--;
        streams->busy--;
        peer->failed |= ended[i].error < 0;
        if (peer->rank == 0 && (peer->failed || (slot->role == RECEIVE_COUNT && !peer->stopped)))
            stop_early(streams, time);
        else if (!peer->failed && slot->role == SEND)
            send_more(streams, slot, time);
        else if (!peer->failed && slot->role == RECEIVE)
            take_message(streams, slot, ended[i].size, time);
    }
    return count > 0;
}

/* Unless verifying, all sends share one buffer, and all receives another. */
static void set_up_peer(struct streams *streams, struct peer_streams *peer, char **next)
{
    for (int i = 0; i < streams->window; i++) {
        peer->sends[i] = (struct stream_slot){peer, SEND, .data = *next};
        peer->receives[i] = (struct stream_slot){peer, RECEIVE, .data = *next + streams->size + 1};
        *next += streams->options->verify ? 2 * (streams->size + 1) : 0;
        if (streams->receives)
            start(streams, &peer->receives[i]);
    }
    peer->count_out = (struct stream_slot){peer, .role = SEND_COUNT};
    peer->count_in = (struct stream_slot){peer, .role = RECEIVE_COUNT};
    if (streams->sends)
        start(streams, &peer->count_in);
}

static bool is_among(struct rank_list ranks, int rank)
{
    array_each(each, ranks)
        if (*each == rank)
            return true;
    return false;
}

static void await_paths(struct streams *streams)
{
    double deadline = now() + streams->coordinator->limit;

    for (int i = 0; i < streams->peer_count; i++)
        while (wu_connect(streams->coordinator->job, streams->peers[i].rank,
                          COORDINATOR_SLICE_MS) == -ETIMEDOUT)
            if (interrupt_signal() || now() > deadline)
                return;
}

struct streams *streams_open(struct coordinator *coordinator, const struct test_options *options,
                             size_t size, struct rank_list lost, bool incast)
{
    struct streams *streams = allocate(1, sizeof *streams);
    int end = incast && coordinator->rank > 0 ? 1 : coordinator->size;

    *streams = (struct streams){.coordinator = coordinator,
                                .options = options,
                                .size = size,
                                .sends = !incast || coordinator->rank > 0,
                                .receives = !incast || coordinator->rank == 0,
                                .window = window_for(size),
                                .peers = allocate((size_t)end, sizeof *streams->peers)};
    char *next = streams->memory =
        calloc(options->verify ? (size_t)end * (size_t)streams->window : 1, 2 * (size + 1));
    if (!next) {
        streams_close(streams);
        return NULL;
    }
    pattern_fill(next, size, 0);
    for (int rank = 0; rank < end; rank++) {
        if (rank == coordinator->rank || is_among(lost, rank))
            continue;
        streams->peers[streams->peer_count].rank = rank;
        set_up_peer(streams, &streams->peers[streams->peer_count++], &next);
    }
    await_paths(streams);
    return streams;
}

/* Ends every path that still has an operation, so that the buffers are free. */
static void give_up(struct streams *streams)
{
    struct coordinator *coordinator = streams->coordinator;

    for (struct peer_streams *peer = streams->peers; peer < streams->peers + streams->peer_count;
         peer++) {
        if (peer->busy && !peer->failed && coordinator->rank == 0)
            coordinator_lose(coordinator, peer->rank,
                             streams->stop_at > 0 && !interrupt_signal() ? -ETIMEDOUT : -EINTR);
        if (peer->busy)
            wu_disconnect(coordinator->job, peer->rank);
        peer->failed |= peer->busy > 0;
    }
    while (streams->busy)
        advance(streams);
}

void streams_close(struct streams *streams)
{
    if (!streams)
        return;
    give_up(streams);
    free(streams->memory);
    free(streams->peers);
    free(streams);
}

static struct streams_outcome outcome_of(const struct streams *streams)
{
    struct streams_outcome outcome = {.corrupt = streams->corrupt, .failed_with = NONE};

    for (int i = 0; i < streams->peer_count; i++) {
        const struct peer_streams *peer = &streams->peers[i];
        outcome.messages += (int64_t)le64toh(peer->their_count.messages);
        outcome.seconds =
            fmax(outcome.seconds, (double)le64toh(peer->their_count.nanoseconds) / 1e9);
        if (peer->failed && outcome.failed_with == NONE)
            outcome.failed_with = peer->rank;
    }
    return outcome;
}

struct streams_outcome streams_run(struct streams *streams)
{
    double timeout =
        streams->coordinator->limit + seconds_for_each(streams->size, streams->peer_count);
    double time = now(), heard_at = time, end_at = INFINITY;

    streams->count_from = time + (streams->options->count ? 0 : WARM_UP_SECONDS);
    streams->count_until = streams->count_from + duration_of(streams->options);
    streams->stop_at = streams->count_until + OVERLAP_SECONDS;
    for (int i = 0; i < streams->window * streams->peer_count && streams->sends; i++)
        send_more(streams, &streams->peers[i % streams->peer_count].sends[i / streams->peer_count],
                  time);
    while (streams->busy && (time = now()) < fmin(heard_at + timeout, end_at)) {
        if (interrupt_signal() && end_at == INFINITY) {
            stop_early(streams, time);
            end_at = time + SIGNAL_SECONDS;
        }
        if (advance(streams))
            heard_at = time;
    }
    give_up(streams);
    struct streams_outcome outcome = outcome_of(streams);
    streams_close(streams);
    return outcome;
}
