/* One rank's part in `perf incast` or `perf alltoall`.
 *
 * Receivers do the counting, since a send may end while its data still waits in a queue. They count
 * only while every sender is at full speed: after a warm-up, and before any has stopped. A stream
 * ends with a message of another size for each posted receive, and the receiver answers with its
 * tally. A tally that comes before that asks the sender to stop. */
#include "bench/perf/streams.h"

#include "bench/coordinator/pattern.h"

#include <endian.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WARM_UP_SECONDS 0.25
#define DEFAULT_SECONDS 1.0
#define OVERLAP_SECONDS 0.1 /* for ranks that started a little later */
#define SIGNAL_SECONDS 2.0  /* to wind up after one */
#define SLOWEST_BYTES_PER_S 1e6

enum { TAG_DATA = COORDINATOR_FIRST_TAG, TAG_TALLY };
enum { BYTES_IN_FLIGHT = 256 << 10, FEWEST_SLOTS = 4, MOST_SLOTS = 32, EVENTS = 64 };

enum role { SEND, SEND_END, RECEIVE, SEND_TALLY, RECEIVE_TALLY };

/* One operation at a time. */
struct slot {
    struct peer *peer;
    enum role role;
    char *data;
    uint64_t sequence;
};

struct peer {
    int rank;
    struct slot sends[MOST_SLOTS], receives[MOST_SLOTS], tally_out, tally_in;
    int busy, ends;
    bool stopped, tallied, failed;
    uint64_t sent, posted, counted;
    double last_arrival;
    uint64_t tally[2], their_tally[2]; /* messages and nanoseconds, little-endian */
};

struct flood {
    struct coordinator *coordinator;
    const struct test_options *options;
    size_t size;
    bool sends, receives;
    int window, count, busy;
    struct peer *peers;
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

double flood_seconds(const struct test_options *options, size_t size, int ranks)
{
    double each = seconds_for_each(size, ranks);
    double sending = options->count ? (double)options->count * each : INFINITY;

    return fmin(sending, WARM_UP_SECONDS + duration_of(options) + OVERLAP_SECONDS) +
           (window_for(size) + 1) * each;
}

static int post(struct flood *flood, struct slot *slot, wu_request **request)
{
    struct peer *peer = slot->peer;
    wu_job *job = flood->coordinator->job;

    switch (slot->role) {
    case SEND:
        if (flood->options->verify)
            pattern_fill(slot->data, flood->size, peer->sent);
        peer->sent++;
        return wu_isend(job, peer->rank, TAG_DATA, slot->data, flood->size, request);
    case SEND_END:
        return wu_isend(job, peer->rank, TAG_DATA, slot->data, !flood->size, request);
    case RECEIVE:
        slot->sequence = peer->posted++;
        return wu_irecv(job, peer->rank, TAG_DATA, slot->data, flood->size + 1, request);
    case SEND_TALLY:
        return wu_isend(job, peer->rank, TAG_TALLY, peer->tally, sizeof peer->tally, request);
    default:
        return wu_irecv(job, peer->rank, TAG_TALLY, peer->their_tally, sizeof peer->tally, request);
    }
}

static void start(struct flood *flood, struct slot *slot)
{
    wu_request *request;

    if (slot->peer->failed || (slot->peer->failed = post(flood, slot, &request) < 0))
        return;
    wu_detach(request, slot);
    slot->peer->busy++;
    flood->busy++;
}

static void send_more(struct flood *flood, struct slot *slot, double time)
{
    struct peer *peer = slot->peer;
    uint64_t count = (uint64_t)flood->options->count;

    peer->stopped |= time >= flood->stop_at || (count && peer->sent == count);
    slot->role = peer->stopped ? SEND_END : SEND;
    start(flood, slot);
}

static void send_tally(struct flood *flood, struct peer *peer, double time)
{
    double end = flood->options->count ? peer->last_arrival : fmin(time, flood->count_until);

    if (peer->tallied)
        return;
    peer->tallied = true;
    peer->tally[0] = htole64(peer->counted);
    peer->tally[1] = htole64((uint64_t)(1e9 * fmax(end - flood->count_from, 0)));
    start(flood, &peer->tally_out);
}

static void take_message(struct flood *flood, struct slot *slot, size_t size, double time)
{
    struct peer *peer = slot->peer;

    if (size != flood->size) {
        if (++peer->ends == flood->window)
            send_tally(flood, peer, time);
        return;
    }
    flood->corrupt +=
        flood->options->verify && pattern_check(slot->data, size, slot->sequence) < size;
    if (time >= flood->count_from && time <= flood->count_until) {
        peer->counted++;
        peer->last_arrival = time;
    }
    start(flood, slot);
}

static void stop_early(struct flood *flood, double time)
{
    flood->stop_at = fmin(flood->stop_at, time);
    for (int i = 0; i < flood->count && flood->receives; i++)
        send_tally(flood, &flood->peers[i], time);
}

/* Returns whether anything ended. */
static bool advance(struct flood *flood)
{
    wu_status ended[EVENTS];
    int count = wu_poll(flood->coordinator->job, ended, EVENTS, COORDINATOR_SLICE_MS);
    double time = now();

    for (int i = 0; i < count; i++) {
        struct slot *slot = ended[i].context;
        struct peer *peer = slot->peer;
        peer->busy--;
        flood->busy--;
        peer->failed |= ended[i].error < 0;
        if (peer->rank == 0 && (peer->failed || (slot->role == RECEIVE_TALLY && !peer->stopped)))
            stop_early(flood, time);
        else if (!peer->failed && slot->role == SEND)
            send_more(flood, slot, time);
        else if (!peer->failed && slot->role == RECEIVE)
            take_message(flood, slot, ended[i].size, time);
    }
    return count > 0;
}

/* Unless verifying, all sends share one buffer, and all receives another. */
static void set_up_peer(struct flood *flood, struct peer *peer, char **next)
{
    for (int i = 0; i < flood->window; i++) {
        peer->sends[i] = (struct slot){peer, SEND, .data = *next};
        peer->receives[i] = (struct slot){peer, RECEIVE, .data = *next + flood->size + 1};
        *next += flood->options->verify ? 2 * (flood->size + 1) : 0;
        if (flood->receives)
            start(flood, &peer->receives[i]);
    }
    peer->tally_out = (struct slot){peer, .role = SEND_TALLY};
    peer->tally_in = (struct slot){peer, .role = RECEIVE_TALLY};
    if (flood->sends)
        start(flood, &peer->tally_in);
}

static bool is_among(const json_t *ranks, int rank)
{
    for (size_t i = 0; i < json_array_size(ranks); i++)
        if (json_integer_value(json_array_get(ranks, i)) == rank)
            return true;
    return false;
}

static void await_paths(struct flood *flood)
{
    double deadline = now() + flood->coordinator->limit;

    for (int i = 0; i < flood->count; i++)
        while (wu_connect(flood->coordinator->job, flood->peers[i].rank, COORDINATOR_SLICE_MS) ==
               -ETIMEDOUT)
            if (interrupt_signal() || now() > deadline)
                return;
}

struct flood *flood_open(struct coordinator *coordinator, const struct test_options *options,
                         size_t size, const json_t *lost, bool incast)
{
    struct flood *flood = allocate(1, sizeof *flood);
    int end = incast && coordinator->rank > 0 ? 1 : coordinator->size;

    *flood = (struct flood){.coordinator = coordinator,
                            .options = options,
                            .size = size,
                            .sends = !incast || coordinator->rank > 0,
                            .receives = !incast || coordinator->rank == 0,
                            .window = window_for(size),
                            .peers = allocate((size_t)end, sizeof *flood->peers)};
    char *next = flood->memory =
        calloc(options->verify ? (size_t)end * (size_t)flood->window : 1, 2 * (size + 1));
    if (!next) {
        flood_close(flood);
        return NULL;
    }
    pattern_fill(next, size, 0);
    for (int rank = 0; rank < end; rank++) {
        if (rank == coordinator->rank || is_among(lost, rank))
            continue;
        flood->peers[flood->count].rank = rank;
        set_up_peer(flood, &flood->peers[flood->count++], &next);
    }
    await_paths(flood);
    return flood;
}

/* Ends every path that still has an operation, so that the buffers are free. */
static void give_up(struct flood *flood)
{
    struct coordinator *coordinator = flood->coordinator;

    for (struct peer *peer = flood->peers; peer < flood->peers + flood->count; peer++) {
        if (peer->busy && !peer->failed && coordinator->rank == 0)
            coordinator_lose(coordinator, peer->rank,
                             flood->stop_at > 0 && !interrupt_signal() ? -ETIMEDOUT : -EINTR);
        if (peer->busy)
            wu_disconnect(coordinator->job, peer->rank);
        peer->failed |= peer->busy > 0;
    }
    while (flood->busy)
        advance(flood);
}

void flood_close(struct flood *flood)
{
    if (!flood)
        return;
    give_up(flood);
    free(flood->memory);
    free(flood->peers);
    free(flood);
}

static json_t *account_of(const struct flood *flood)
{
    json_t *account = json_pack("{sI}", "corrupt", (json_int_t)flood->corrupt);
    double messages = 0, seconds = 0;

    for (const struct peer *peer = flood->peers; peer < flood->peers + flood->count; peer++) {
        messages += (double)le64toh(peer->their_tally[0]);
        seconds = fmax(seconds, (double)le64toh(peer->their_tally[1]) / 1e9);
        if (peer->failed && !json_object_get(account, "failed"))
            json_object_set_new(account, "failed", json_integer(peer->rank));
    }
    if (seconds > 0)
        json_object_update_new(account,
                               json_pack("{sf sf}", "messages", messages, "seconds", seconds));
    return account;
}

json_t *flood_run(struct flood *flood)
{
    double patience = flood->coordinator->limit + seconds_for_each(flood->size, flood->count);
    double time = now(), heard_at = time, end_at = INFINITY;

    flood->count_from = time + (flood->options->count ? 0 : WARM_UP_SECONDS);
    flood->count_until = flood->count_from + duration_of(flood->options);
    flood->stop_at = flood->count_until + OVERLAP_SECONDS;
    for (int i = 0; i < flood->window * flood->count && flood->sends; i++)
        send_more(flood, &flood->peers[i % flood->count].sends[i / flood->count], time);
    while (flood->busy && (time = now()) < fmin(heard_at + patience, end_at)) {
        if (interrupt_signal() && end_at == INFINITY) {
            stop_early(flood, time);
            end_at = time + SIGNAL_SECONDS;
        }
        if (advance(flood))
            heard_at = time;
    }
    give_up(flood);
    json_t *account = account_of(flood);
    flood_close(flood);
    return account;
}
