/* One rank's part in a run of `perf mcast`. */
#include "bench/perf/mcast_rank.h"

#include "bench/coordinator/startup.h"
#include "bench/perf/mcast_rows.h"
#include "common/samples.h"

#include <endian.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SLICE 0.005
#define SAMPLES_PER_S 500.0
#define PING_PATIENCE 0.05
#define PINGS_TIME 0.5
/* Silence after which the rest count as lost; and less, when a signal has come. */
#define QUIET 0.25
#define HURRIED_QUIET 0.05
/* The bounds of a nap, and how long a stream must have run for that to be a small part of it. */
#define SHORTEST_NAP 50e-6
#define LONGEST_NAP 1e-3
#define NAP_AFTER 0.1
/* What may come during one: a quarter of the buffer that Linux grants an ordinary user. */
#define NAP_BYTES 100e3
#define DATAGRAM_OVERHEAD 900

enum { TAG_NOTE = COORDINATOR_FIRST_TAG, PINGS_EACH = 25, RECEIVED_AT_ONCE = 1024, SLICE_MS = 5 };
enum { NOTE_ECHO, NOTE_PROGRESS, NOTE_DONE };

void mcast_rank_open(struct mcast_rank *self, struct coordinator *coordinator, wu_group *group,
                     int senders)
{
    *self = (struct mcast_rank){.coordinator = coordinator,
                                .nap_bytes = fmin(NAP_BYTES, startup_multicast_buffer() / 2.0),
                                .group = group,
                                .senders = senders,
                                .first_receiver = senders < coordinator->size ? senders : 0,
                                .sends = coordinator->rank < senders,
                                .sender.group = group};
    self->receives = coordinator->rank >= self->first_receiver;
    self->contacts = allocate(self->sends ? (size_t)coordinator->size : 1, sizeof(struct contact));
    self->inflows = allocate(self->receives ? (size_t)senders : 1, sizeof(struct inflow));
    self->buffer = allocate(wu_group_max_size(group), 1);
    for (int rank = 0; self->receives && rank < senders; rank++)
        wu_connect(coordinator->job, rank, 0); /* so that the first echo need not wait for it */
}

/* A note that has not gone by now is to a rank that is stuck, and its buffer is about to go. */
static void settle(struct mcast_rank *self, wu_request **request, const struct note *note)
{
    if (coordinator_wait(self->coordinator, request, NULL, self->coordinator->limit) < 0 &&
        *request)
        coordinator_abandon(self->coordinator, note == &self->news ? 0 : (int)le64toh(note->second),
                            request, 1);
}

void mcast_rank_close(struct mcast_rank *self)
{
    if (!self->group)
        return;
    if (self->listening)
        wu_cancel(self->listening);
    wu_wait(&self->listening, NULL, WU_FOREVER);
    settle(self, &self->echoing, &self->echo);
    settle(self, &self->telling, &self->news);
    for (int rank = 0; self->sends && rank < self->coordinator->size; rank++)
        free(self->contacts[rank].samples);
    mcast_sender_close(&self->sender);
    wu_group_close(self->group);
    free(self->contacts);
    free(self->inflows);
    free(self->model);
    free(self->buffer);
    free(self->error);
}

static uint64_t receiver_count(const struct mcast_rank *self)
{
    return (uint64_t)(self->coordinator->size - self->first_receiver);
}

void mcast_rank_prepare(struct mcast_rank *self, struct mcast_load load, const json_t *firsts)
{
    uint64_t pings = PINGS_EACH * receiver_count(self);

    self->load = load;
    self->stride = (uint64_t)fmin(fmax(1, load.rate / SAMPLES_PER_S), UINT32_MAX);
    self->pings = load.rate > 0 ? 0 : load.count && load.count / 2 < pings ? load.count / 2 : pings;
    free(self->model);
    self->model = datagram_model(load.size);
    memset(self->sent_at, 0, sizeof self->sent_at);
    for (int rank = 0; self->receives && rank < self->senders; rank++) {
        struct inflow *inflow = &self->inflows[rank];
        json_int_t first = json_integer_value(json_array_get(firsts, (size_t)rank));
        sequence_stats_start(&inflow->tally, (uint64_t)first, 0);
        inflow->timed = 0;
    }
}

void mcast_rank_start(struct mcast_rank *self)
{
    self->began = self->told_at = now();
    self->told_received = self->told_lost = 0;
    self->ping_until = 0;
    self->told_done = false;
    for (int rank = 0; self->sends && rank < self->coordinator->size; rank++)
        self->contacts[rank] =
            (struct contact){self->contacts[rank].samples, .heard_at = self->began};
    if (self->sends)
        mcast_sender_start(&self->sender, self->load, self->model);
}

/* ---- Notes ---- */

/* Returns whether it went. It does not while the one before is stuck. */
static bool post(struct mcast_rank *self, int rank, wu_request **request, struct note *slot,
                 struct note note)
{
    if (wu_wait(request, NULL, 0) == -ETIMEDOUT)
        return false;
    *slot = (struct note){htole64(note.kind), htole64(note.first), htole64(note.second)};
    if (wu_isend(self->coordinator->job, rank, TAG_NOTE, slot, sizeof *slot, request) == 0)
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

static void take_echo(struct mcast_rank *self, struct contact *contact, uint64_t number)
{
    const struct mcast_sender *sender = &self->sender;
    double *sent_at = &self->sent_at[(number - sender->first) / self->stride % TIMED_MAX];

    if (number < sender->first || number >= sender->next || *sent_at == 0 ||
        (sender->next - number) / self->stride >= TIMED_MAX)
        return;
    if (!contact->samples)
        contact->samples = allocate(SAMPLES_MAX, sizeof *contact->samples);
    uint64_t place = contact->sample_count++;
    if (place >= SAMPLES_MAX)
        place = (uint64_t)(drand48() * (double)contact->sample_count);
    if (place < SAMPLES_MAX)
        contact->samples[place] = (float)(now() - *sent_at);
    *sent_at = 0;
    if (number + 1 == sender->next)
        self->ping_until = 0;
}

static void take_notes(struct mcast_rank *self, int timeout_ms)
{
    const struct note *note = &self->incoming;
    wu_status status;

    for (;; timeout_ms = 0) {
        if ((!self->listening && wu_irecv(self->coordinator->job, WU_ANY_RANK, TAG_NOTE,
                                          &self->incoming, sizeof *note, &self->listening) < 0) ||
            wu_wait(&self->listening, &status, timeout_ms) < 0)
            return;
        struct contact *contact = &self->contacts[status.rank];
        contact->heard_at = now();
        if (le64toh(note->kind) == NOTE_ECHO) {
            take_echo(self, contact, le64toh(note->first));
        } else if (le64toh(note->kind) == NOTE_DONE) {
            contact->done = true;
        } else {
            contact->received = le64toh(note->first);
            contact->lost = le64toh(note->second);
        }
    }
}

static void tell_rank_0(struct mcast_rank *self, double time)
{
    uint64_t received = 0, lost = 0;

    if (self->sends && self->sender.done && !self->told_done)
        self->told_done =
            post(self, 0, &self->telling, &self->news, (struct note){.kind = NOTE_DONE});
    if (time < self->told_at + 1)
        return;
    for (int rank = 0; self->receives && rank < self->senders; rank++) {
        received += self->inflows[rank].tally.received;
        lost += self->inflows[rank].tally.lost;
    }
    post(self, 0, &self->telling, &self->news,
         (struct note){NOTE_PROGRESS, received - self->told_received,
                       lost > self->told_lost ? lost - self->told_lost : 0});
    self->told_at += floor(time - self->told_at);
    self->told_received = received;
    self->told_lost = lost;
}

/* ---- Datagrams ---- */

static void note_error(struct mcast_rank *self)
{
    if (!self->error)
        self->error = new_text("%s", wu_error());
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
            note_error(self);
        return false;
    }
    struct inflow *inflow = &self->inflows[status.rank];
    uint64_t number = (uint64_t)status.tag, index = number - inflow->tally.first;
    bool intact =
        status.size == size && datagram_is_intact(self->buffer, size, self->model, number);
    if (!sequence_stats_add(&inflow->tally, number, intact, *time - self->began))
        return true;
    if (index >= self->pings && !inflow->timed++)
        inflow->timed_from = *time - self->began;
    if (is_sampled(self, index) && echoer_of(self, index / self->stride) == self->coordinator->rank)
        post(self, status.rank, &self->echoing, &self->echo,
             (struct note){NOTE_ECHO, number, (uint64_t)status.rank});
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
            self->ping_until = time + PING_PATIENCE;
    }
    uint64_t sample = (index + stride - 1) / stride;
    if (mcast_sender_send(sender, pinging ? 1 : SIZE_MAX, time) < 0)
        note_error(self);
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
        take_notes(self, 1); /* which, unlike a rest, spins at first */
        return;
    }
    if (!busy)
        rest_until(self->coordinator->job, fmin(due, until));
    if (!busy || time > self->looked_at + 100e-6) {
        take_notes(self, 0);
        self->looked_at = time;
    }
}

/* Waking for each datagram of a flood would take CPU time from a sender on the same machine, and
 * its latency is not measured. Returns the seconds in which a batch gathers, or 0 not to wait. */
static double nap_span(const struct mcast_rank *self, double time)
{
    double rate = 0;

    for (int rank = 0; self->load.rate == 0 && rank < self->senders; rank++) {
        const struct inflow *inflow = &self->inflows[rank];
        double seconds = time - self->began - inflow->timed_from;
        if (!inflow->timed || seconds < NAP_AFTER)
            return 0;
        rate += (double)inflow->timed / seconds;
    }
    double span =
        rate > 0 ? self->nap_bytes / (double)(self->load.size + DATAGRAM_OVERHEAD) / rate : 0;
    return span < SHORTEST_NAP ? 0 : fmin(span, LONGEST_NAP);
}

static void work_as_receiver(struct mcast_rank *self, double until)
{
    double time = now(), nap = nap_span(self, time);

    while (time < until)
        if (!receive(self, nap > 0 ? 0 : SLICE_MS, &time) && nap > 0)
            nanosleep(&(struct timespec){.tv_nsec = (long)(nap * 1e9)}, NULL);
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
    tell_rank_0(self, now());
}

/* ---- The end of a run ---- */

static json_t *median_us(struct contact *contact)
{
    size_t count = contact->sample_count < SAMPLES_MAX ? contact->sample_count : SAMPLES_MAX;

    if (!count)
        return json_null();
    double round_trip = samples_quantile(&(struct samples){contact->samples, count, count}, 0.5);
    return json_real(round(round_trip / 2 * 1e8) / 100);
}

json_t *mcast_rank_halt(struct mcast_rank *self)
{
    struct mcast_sender *sender = &self->sender;
    json_t *medians = json_array();

    sender->done = self->told_done = true;
    take_notes(self, 0);
    for (int rank = 0; rank < self->coordinator->size; rank++)
        json_array_append_new(medians, median_us(&self->contacts[rank]));
    return json_pack(
        "{sI sI sI sf sf so so*}", "first", (json_int_t)sender->first, "end",
        (json_int_t)sender->next, "timed", (json_int_t)(sender->next - sender->timed_from),
        "seconds", mcast_sender_seconds(sender), "ended_s", sender->sent_at - self->began,
        "median_us", medians, "error", self->error ? report_string(self->error) : NULL);
}

static uint64_t end_of(const json_t *halts, int rank)
{
    return (uint64_t)json_integer_value(
        json_object_get(json_array_get(halts, (size_t)rank), "end"));
}

static bool has_all(const struct mcast_rank *self, const json_t *halts)
{
    for (int rank = 0; rank < self->senders; rank++) {
        const struct sequence_stats *tally = &self->inflows[rank].tally;
        if (rank != self->coordinator->rank && tally->first + tally->received < end_of(halts, rank))
            return false;
    }
    return true;
}

/* What follows the last datagram is for the duplicates. */
static void drain(struct mcast_rank *self, const json_t *halts)
{
    double time = now(), heard_at = time, limit = time + self->coordinator->limit / 2;

    while (time < limit && time < heard_at + (interrupt_signal() ? HURRIED_QUIET : QUIET)) {
        if (receive(self, SLICE_MS, &time))
            heard_at = time;
        else if (has_all(self, halts))
            return;
    }
}

static json_t *row_of(struct mcast_rank *self, int rank, const json_t *halt)
{
    struct inflow *inflow = &self->inflows[rank];
    struct sequence_stats *tally = &inflow->tally;
    double seconds = fmax(field_number(halt, "seconds"), tally->heard_at - inflow->timed_from);

    sequence_stats_end(tally, (uint64_t)json_integer_value(json_object_get(halt, "end")),
                       field_number(halt, "ended_s"));
    json_t *row = mcast_row(self->group, rank, self->coordinator->rank, self->load.size);
    mcast_row_add_tally(row, tally,
                        mcast_host_drops(self->group, rank, tally, &inflow->drops_before));
    mcast_row_add_rate(row, inflow->timed, inflow->timed ? seconds : 1);
    json_object_set_new(row, "reachable",
                        json_boolean(wu_group_count(self->group, rank, "reachable") > 0));
    return row;
}

json_t *mcast_rank_finish(struct mcast_rank *self, const json_t *halts)
{
    json_t *rows = json_array();

    drain(self, halts);
    for (int rank = 0; rank < self->senders; rank++)
        if (rank != self->coordinator->rank)
            json_array_append_new(rows, row_of(self, rank, json_array_get(halts, (size_t)rank)));
    return json_pack("{so sI so*}", "rows", rows, "foreign",
                     (json_int_t)wu_group_count(self->group, WU_ANY_RANK, "foreign"), "error",
                     self->error ? report_string(self->error) : NULL);
}
