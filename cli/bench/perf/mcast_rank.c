/* One rank's part in a run of `perf mcast`. */
#include "bench/perf/mcast_rank.h"

#include "bench/coordinator/startup.h"
#include "common/samples.h"

#include <endian.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SLICE 0.005
#define SAMPLES_PER_S 500.0
#define PING_TIMEOUT 0.05
#define PINGS_TIME 0.5 /* pings sent later than this wait for no echo, and are not timed */
/* Silence after which the rest count as lost; and a shorter one after a signal. */
#define DRAIN_TIMEOUT 0.25
#define SIGNAL_DRAIN_TIMEOUT 0.05
/* The bounds of a receiver's sleep, and how long a run must last for that to be negligible. */
#define SHORTEST_SLEEP 50e-6
#define LONGEST_SLEEP 1e-3
#define SLEEP_AFTER 0.1
/* What may arrive during a sleep: a quarter of the buffer that Linux grants an ordinary user. */
#define SLEEP_BYTES 100e3
#define DATAGRAM_OVERHEAD 900 /* bytes of that buffer that each takes beyond its payload */

enum {
    TAG_FEEDBACK = COORDINATOR_FIRST_TAG,
    PINGS_EACH = 25,
    RECEIVED_AT_ONCE = 1024,
    SLICE_MS = 5
};

enum {
    FEEDBACK_ECHO,     /* with the datagram's number, and the rank that it goes to */
    FEEDBACK_PROGRESS, /* with the datagrams received and lost in the last second */
    FEEDBACK_DONE,     /* from a sender that has sent its last */
};

void mcast_rank_open(struct mcast_rank *self, struct coordinator *coordinator, wu_group *group,
                     int senders)
{
    *self = (struct mcast_rank){.coordinator = coordinator,
                                .sleep_bytes = fmin(SLEEP_BYTES, startup_multicast_buffer() / 2.0),
                                .group = group,
                                .senders = senders,
                                .first_receiver = senders < coordinator->size ? senders : 0,
                                .sends = coordinator->rank < senders,
                                .sender.group = group};
    self->receives = coordinator->rank >= self->first_receiver;
    self->logs = allocate(self->sends ? (size_t)coordinator->size : 1, sizeof(struct feedback_log));
    self->sources = allocate(self->receives ? (size_t)senders : 1, sizeof(struct mcast_source));
    self->buffer = allocate(wu_group_max_size(group), 1);
    for (int rank = 0; self->receives && rank < senders; rank++)
        wu_connect(coordinator->job, rank, 0); /* so that the first echo need not wait for it */
}

/* Feedback that cannot be sent by now is for a rank that is stuck, and its buffer must be freed. */
static void finish_feedback(struct mcast_rank *self, wu_request **request,
                            const struct feedback *feedback)
{
    if (coordinator_wait(self->coordinator, request, NULL, self->coordinator->limit) < 0 &&
        *request)
        coordinator_abandon(self->coordinator,
                            feedback == &self->status ? 0 : (int)le64toh(feedback->second), request,
                            1);
}

void mcast_rank_close(struct mcast_rank *self)
{
    if (!self->group)
        return;
    if (self->incoming_request)
        wu_cancel(self->incoming_request);
    wu_wait(&self->incoming_request, NULL, WU_FOREVER);
    finish_feedback(self, &self->echo_request, &self->echo);
    finish_feedback(self, &self->status_request, &self->status);
    for (int rank = 0; self->sends && rank < self->coordinator->size; rank++)
        free(self->logs[rank].samples);
    mcast_sender_close(&self->sender);
    wu_group_close(self->group);
    free(self->logs);
    free(self->sources);
    free(self->model);
    free(self->buffer);
}

static uint64_t receiver_count(const struct mcast_rank *self)
{
    return (uint64_t)(self->coordinator->size - self->first_receiver);
}

void mcast_rank_prepare(struct mcast_rank *self, struct mcast_load load,
                        const struct sender_run *runs)
{
    uint64_t pings = PINGS_EACH * receiver_count(self);

    self->load = load;
    self->stride = (uint64_t)fmin(fmax(1, load.rate / SAMPLES_PER_S), UINT32_MAX);
    self->pings = load.rate > 0 ? 0 : load.count && load.count / 2 < pings ? load.count / 2 : pings;
    free(self->model);
    self->model = datagram_model(load.size);
    memset(self->sent_at, 0, sizeof self->sent_at);
    for (int rank = 0; self->receives && rank < self->senders; rank++) {
        sequence_stats_start(&self->sources[rank].stats, runs[rank].end, 0);
        self->sources[rank].timed = 0;
    }
}

void mcast_rank_start(struct mcast_rank *self)
{
    self->began = self->reported_at = now();
    self->reported_received = self->reported_lost = 0;
    self->ping_until = 0;
    self->reported_done = false;
    for (int rank = 0; self->sends && rank < self->coordinator->size; rank++)
        self->logs[rank] = (struct feedback_log){self->logs[rank].samples, .heard_at = self->began};
    if (self->sends)
        mcast_sender_start(&self->sender, self->load, self->model);
}

/* ---- Feedback ---- */

/* Returns false, and sends nothing, while the one before is still in flight. */
static bool send_feedback(struct mcast_rank *self, int rank, wu_request **request,
                          struct feedback *slot, struct feedback feedback)
{
    if (wu_wait(request, NULL, 0) == -ETIMEDOUT)
        return false;
    *slot = (struct feedback){htole64(feedback.kind), htole64(feedback.first),
                              htole64(feedback.second)};
    if (wu_isend(self->coordinator->job, rank, TAG_FEEDBACK, slot, sizeof *slot, request) == 0)
        wu_wait(request, NULL, 0);
    return true;
}

/* The turns shift, so that a loss of every Nth datagram does not take all of one receiver's. */
static int echoer_of(const struct mcast_rank *self, uint64_t sample)
{
    uint64_t count = receiver_count(self);

    return self->first_receiver + (int)((sample + sample / count) % count);
}

static bool is_sampled(const struct mcast_rank *self, uint64_t index)
{
    return self->load.rate > 0 ? index % self->stride == 0 : index < self->pings;
}

static void take_echo(struct mcast_rank *self, struct feedback_log *log, uint64_t number)
{
    const struct mcast_sender *sender = &self->sender;
    double *sent_at = &self->sent_at[(number - sender->first) / self->stride % TIMED_MAX];

    if (number < sender->first || number >= sender->next || *sent_at == 0 ||
        (sender->next - number) / self->stride >= TIMED_MAX)
        return;
    if (!log->samples)
        log->samples = allocate(SAMPLES_MAX, sizeof *log->samples);
    uint64_t place = log->sample_count++;
    if (place >= SAMPLES_MAX)
        place = (uint64_t)(drand48() * (double)log->sample_count);
    if (place < SAMPLES_MAX)
        log->samples[place] = (float)(now() - *sent_at);
    *sent_at = 0;
    if (number + 1 == sender->next)
        self->ping_until = 0;
}

static void receive_feedback(struct mcast_rank *self, int timeout_ms)
{
    const struct feedback *feedback = &self->incoming;
    wu_status status;

    for (;; timeout_ms = 0) {
        if ((!self->incoming_request &&
             wu_irecv(self->coordinator->job, WU_ANY_RANK, TAG_FEEDBACK, &self->incoming,
                      sizeof *feedback, &self->incoming_request) < 0) ||
            wu_wait(&self->incoming_request, &status, timeout_ms) < 0)
            return;
        struct feedback_log *log = &self->logs[status.rank];
        log->heard_at = now();
        if (le64toh(feedback->kind) == FEEDBACK_ECHO) {
            take_echo(self, log, le64toh(feedback->first));
        } else if (le64toh(feedback->kind) == FEEDBACK_DONE) {
            log->done = true;
        } else {
            log->received = le64toh(feedback->first);
            log->lost = le64toh(feedback->second);
        }
    }
}

static void report_to_rank_0(struct mcast_rank *self, double time)
{
    uint64_t received = 0, lost = 0;

    if (self->sends && self->sender.done && !self->reported_done)
        self->reported_done = send_feedback(self, 0, &self->status_request, &self->status,
                                            (struct feedback){.kind = FEEDBACK_DONE});
    if (time < self->reported_at + 1)
        return;
    for (int rank = 0; self->receives && rank < self->senders; rank++) {
        received += self->sources[rank].stats.received;
        lost += self->sources[rank].stats.lost;
    }
    send_feedback(self, 0, &self->status_request, &self->status,
                  (struct feedback){FEEDBACK_PROGRESS, received - self->reported_received,
                                    lost > self->reported_lost ? lost - self->reported_lost : 0});
    self->reported_at += floor(time - self->reported_at);
    self->reported_received = received;
    self->reported_lost = lost;
}

/* ---- Datagrams ---- */

static void keep_error(struct mcast_rank *self)
{
    if (!self->error)
        self->error = keep_text(wu_error());
}

/* Returns whether one came. */
static bool receive(struct mcast_rank *self, int timeout_ms, double *time)
{
    size_t size = self->load.size;
    wu_status status;
    int rc = wu_group_recv(self->group, self->buffer, size, &status, timeout_ms);

    *time = now();
    if (rc < 0 && rc != -EMSGSIZE) {
        if (rc != -ETIMEDOUT)
            keep_error(self);
        return false;
    }
    struct mcast_source *source = &self->sources[status.rank];
    uint64_t number = (uint64_t)status.tag, index = number - source->stats.first;
    bool intact =
        status.size == size && datagram_is_intact(self->buffer, size, self->model, number);
    if (!sequence_stats_add(&source->stats, number, intact, *time - self->began))
        return true;
    if (index >= self->pings && !source->timed++)
        source->timed_from = *time - self->began;
    if (is_sampled(self, index) && echoer_of(self, index / self->stride) == self->coordinator->rank)
        send_feedback(self, status.rank, &self->echo_request, &self->echo,
                      (struct feedback){FEEDBACK_ECHO, number, (uint64_t)status.rank});
    return true;
}

static void send_next(struct mcast_rank *self, double time)
{
    struct mcast_sender *sender = &self->sender;
    uint64_t index = sender->next - sender->first, stride = self->stride;
    bool pinging = index < self->pings, in_time = time < self->began + PINGS_TIME;

    if (self->pings && index <= self->pings)
        mcast_sender_restart_clock(sender);
    if (pinging && in_time) {
        int echoer = echoer_of(self, index);
        if (echoer != self->coordinator->rank && wu_group_count(self->group, echoer, "reachable"))
            self->ping_until = time + PING_TIMEOUT;
    }
    uint64_t sample = (index + stride - 1) / stride;
    if (mcast_sender_send(sender, pinging ? 1 : SIZE_MAX, time) < 0)
        keep_error(self);
    for (; sample * stride < sender->next - sender->first && is_sampled(self, sample * stride);
         sample++)
        self->sent_at[sample % TIMED_MAX] = pinging && !in_time ? 0 : time;
}

static void work_as_sender(struct mcast_rank *self, double time, double until)
{
    struct mcast_sender *sender = &self->sender;
    double due = sender->done ? until : fmax(mcast_sender_due(sender), self->ping_until);
    bool busy = time >= due && !sender->done;

    if (busy)
        send_next(self, time);
    for (int i = 0; self->receives && i < RECEIVED_AT_ONCE && receive(self, 0, &time); i++)
        busy = true;
    if (!busy && self->ping_until > time && !self->receives) {
        receive_feedback(self, 1); /* unlike sleep_until, this spins at first */
        return;
    }
    if (!busy)
        sleep_until(self->coordinator->job, fmin(due, until));
    if (!busy || time > self->polled_at + 100e-6) {
        receive_feedback(self, 0);
        self->polled_at = time;
    }
}

/* Waking for each datagram at full speed would take CPU time from a sender on the same machine, and
 * its latency is not measured. Returns the seconds in which a batch gathers, or 0 not to wait. */
static double sleep_seconds(const struct mcast_rank *self, double time)
{
    double rate = 0;

    for (int rank = 0; self->load.rate == 0 && rank < self->senders; rank++) {
        const struct mcast_source *source = &self->sources[rank];
        double seconds = time - self->began - source->timed_from;
        if (!source->timed || seconds < SLEEP_AFTER)
            return 0;
        rate += (double)source->timed / seconds;
    }
    double span =
        rate > 0 ? self->sleep_bytes / (double)(self->load.size + DATAGRAM_OVERHEAD) / rate : 0;
    return span < SHORTEST_SLEEP ? 0 : fmin(span, LONGEST_SLEEP);
}

static void work_as_receiver(struct mcast_rank *self, double until)
{
    double time = now(), seconds = sleep_seconds(self, time);

    while (time < until)
        if (!receive(self, seconds > 0 ? 0 : SLICE_MS, &time) && seconds > 0)
            nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

void mcast_rank_work(struct mcast_rank *self)
{
    double time = now(), until = time + SLICE;

    self->sender.done |= interrupt_signal() != 0;
    while (self->sends && time < until) {
        work_as_sender(self, time, until);
        time = now();
    }
    if (!self->sends)
        work_as_receiver(self, until);
    report_to_rank_0(self, now());
}

/* ---- The end of a run ---- */

static double median_us(struct feedback_log *log)
{
    size_t count = log->sample_count < SAMPLES_MAX ? log->sample_count : SAMPLES_MAX;

    if (!count)
        return NAN;
    double round_trip = samples_quantile(&(struct samples){log->samples, count}, 0.5);
    return round(round_trip / 2 * 1e8) / 100;
}

struct mcast_reply mcast_rank_stop(struct mcast_rank *self)
{
    struct mcast_sender *sender = &self->sender;
    struct mcast_reply reply = {.error = self->error,
                                .run = {.end = sender->next,
                                        .timed = sender->next - sender->timed_from,
                                        .seconds = mcast_sender_seconds(sender),
                                        .ended_s = sender->sent_at - self->began}};

    sender->done = self->reported_done = true;
    receive_feedback(self, 0);
    for (int rank = 0; rank < self->coordinator->size; rank++)
        *ARRAY_ADD(reply.median_us) = median_us(&self->logs[rank]);
    return reply;
}

static bool has_all(const struct mcast_rank *self, const struct sender_run *runs)
{
    for (int rank = 0; rank < self->senders; rank++) {
        const struct sequence_stats *stats = &self->sources[rank].stats;
        if (rank != self->coordinator->rank && stats->first + stats->received < runs[rank].end)
            return false;
    }
    return true;
}

/* It waits one slice beyond the last datagram, so that duplicates are counted. */
static void drain(struct mcast_rank *self, const struct sender_run *runs)
{
    double time = now(), heard_at = time, limit = time + self->coordinator->limit / 2;

    while (time < limit &&
           time < heard_at + (interrupt_signal() ? SIGNAL_DRAIN_TIMEOUT : DRAIN_TIMEOUT)) {
        if (receive(self, SLICE_MS, &time))
            heard_at = time;
        else if (has_all(self, runs))
            return;
    }
}

static void add_row(struct mcast_rank *self, int from, const struct sender_run *run,
                    struct mcast_rows *rows)
{
    struct mcast_source *source = &self->sources[from];
    double seconds = fmax(run->seconds, source->stats.heard_at - source->timed_from);
    struct mcast_row *row = mcast_add_row(rows, from, self->coordinator->rank, self->load.size,
                                          wu_group_info(self->group, "transport"));

    sequence_stats_end(&source->stats, run->end, run->ended_s);
    mcast_row_set_counts(row, &source->stats, self->group, from, &source->drops_before);
    mcast_row_set_rate(row, source->timed, source->timed ? seconds : 1);
    row->reachable = wu_group_count(self->group, from, "reachable") > 0;
}

struct mcast_reply mcast_rank_finish(struct mcast_rank *self, const struct sender_run *runs)
{
    drain(self, runs);
    struct mcast_reply reply = {.error = self->error,
                                .foreign = wu_group_count(self->group, WU_ANY_RANK, "foreign")};
    for (int from = 0; from < self->senders; from++)
        if (from != self->coordinator->rank)
            add_row(self, from, &runs[from], &reply.rows);
    return reply;
}
