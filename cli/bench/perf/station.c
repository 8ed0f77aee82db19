/* One rank's part in a run of `perf mcast`. */
#include "bench/perf/station.h"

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

void station_open(struct station *station, struct coordinator *coordinator, wu_group *group,
                  int senders)
{
    *station = (struct station){.coordinator = coordinator,
                                .nap_bytes = fmin(NAP_BYTES, startup_multicast_buffer() / 2.0),
                                .group = group,
                                .senders = senders,
                                .first_receiver = senders < coordinator->size ? senders : 0,
                                .sends = coordinator->rank < senders,
                                .emitter.group = group};
    station->receives = coordinator->rank >= station->first_receiver;
    station->contacts =
        allocate(station->sends ? (size_t)coordinator->size : 1, sizeof(struct contact));
    station->inflows = allocate(station->receives ? (size_t)senders : 1, sizeof(struct inflow));
    station->buffer = allocate(wu_group_max_size(group), 1);
    for (int rank = 0; station->receives && rank < senders; rank++)
        wu_connect(coordinator->job, rank, 0); /* so that the first echo need not wait for it */
}

/* A note that has not gone by now is to a rank that is stuck, and its buffer is about to go. */
static void settle(struct station *station, wu_request **request, const struct note *note)
{
    if (coordinator_wait(station->coordinator, request, NULL, station->coordinator->limit) < 0 &&
        *request)
        coordinator_abandon(station->coordinator,
                            note == &station->news ? 0 : (int)le64toh(note->second), request, 1);
}

void station_close(struct station *station)
{
    if (!station->group)
        return;
    if (station->listening)
        wu_cancel(station->listening);
    wu_wait(&station->listening, NULL, WU_FOREVER);
    settle(station, &station->echoing, &station->echo);
    settle(station, &station->telling, &station->news);
    for (int rank = 0; station->sends && rank < station->coordinator->size; rank++)
        free(station->contacts[rank].samples);
    emitter_close(&station->emitter);
    wu_group_close(station->group);
    free(station->contacts);
    free(station->inflows);
    free(station->model);
    free(station->buffer);
    free(station->error);
}

static uint64_t receiver_count(const struct station *station)
{
    return (uint64_t)(station->coordinator->size - station->first_receiver);
}

void station_prepare(struct station *station, struct load load, const json_t *firsts)
{
    uint64_t pings = PINGS_EACH * receiver_count(station);

    station->load = load;
    station->stride = (uint64_t)fmin(fmax(1, load.rate / SAMPLES_PER_S), UINT32_MAX);
    station->pings = load.rate > 0                          ? 0
                     : load.count && load.count / 2 < pings ? load.count / 2
                                                            : pings;
    free(station->model);
    station->model = datagram_model(load.size);
    memset(station->sent_at, 0, sizeof station->sent_at);
    for (int rank = 0; station->receives && rank < station->senders; rank++) {
        struct inflow *inflow = &station->inflows[rank];
        json_int_t first = json_integer_value(json_array_get(firsts, (size_t)rank));
        tally_start(&inflow->tally, (uint64_t)first, 0);
        inflow->timed = 0;
    }
}

void station_start(struct station *station)
{
    station->began = station->told_at = now();
    station->told_received = station->told_lost = 0;
    station->ping_until = 0;
    station->told_done = false;
    for (int rank = 0; station->sends && rank < station->coordinator->size; rank++)
        station->contacts[rank] =
            (struct contact){station->contacts[rank].samples, .heard_at = station->began};
    if (station->sends)
        emitter_start(&station->emitter, station->load, station->model);
}

/* ---- Notes ---- */

/* Returns whether it went. It does not while the one before is stuck. */
static bool post(struct station *station, int rank, wu_request **request, struct note *slot,
                 struct note note)
{
    if (wu_wait(request, NULL, 0) == -ETIMEDOUT)
        return false;
    *slot = (struct note){htole64(note.kind), htole64(note.first), htole64(note.second)};
    if (wu_isend(station->coordinator->job, rank, TAG_NOTE, slot, sizeof *slot, request) == 0)
        wu_wait(request, NULL, 0);
    return true;
}

/* The turns shift, so that a loss of every Nth datagram does not take all of one receiver's. */
static int echoer_of(const struct station *station, uint64_t sample)
{
    uint64_t count = receiver_count(station);

    return station->first_receiver + (int)((sample + sample / count) % count);
}

static bool is_sampled(const struct station *station, uint64_t index)
{
    return station->load.rate > 0 ? index % station->stride == 0 : index < station->pings;
}

static void take_echo(struct station *station, struct contact *contact, uint64_t number)
{
    const struct emitter *emitter = &station->emitter;
    double *sent_at = &station->sent_at[(number - emitter->first) / station->stride % TIMED_MAX];

    if (number < emitter->first || number >= emitter->next || *sent_at == 0 ||
        (emitter->next - number) / station->stride >= TIMED_MAX)
        return;
    if (!contact->samples)
        contact->samples = allocate(SAMPLES_MAX, sizeof *contact->samples);
    uint64_t place = contact->sample_count++;
    if (place >= SAMPLES_MAX)
        place = (uint64_t)(drand48() * (double)contact->sample_count);
    if (place < SAMPLES_MAX)
        contact->samples[place] = (float)(now() - *sent_at);
    *sent_at = 0;
    if (number + 1 == emitter->next)
        station->ping_until = 0;
}

static void take_notes(struct station *station, int timeout_ms)
{
    const struct note *note = &station->incoming;
    wu_status status;

    for (;; timeout_ms = 0) {
        if ((!station->listening &&
             wu_irecv(station->coordinator->job, WU_ANY_RANK, TAG_NOTE, &station->incoming,
                      sizeof *note, &station->listening) < 0) ||
            wu_wait(&station->listening, &status, timeout_ms) < 0)
            return;
        struct contact *contact = &station->contacts[status.rank];
        contact->heard_at = now();
        if (le64toh(note->kind) == NOTE_ECHO) {
            take_echo(station, contact, le64toh(note->first));
        } else if (le64toh(note->kind) == NOTE_DONE) {
            contact->done = true;
        } else {
            contact->received = le64toh(note->first);
            contact->lost = le64toh(note->second);
        }
    }
}

static void tell_rank_0(struct station *station, double time)
{
    uint64_t received = 0, lost = 0;

    if (station->sends && station->emitter.done && !station->told_done)
        station->told_done =
            post(station, 0, &station->telling, &station->news, (struct note){.kind = NOTE_DONE});
    if (time < station->told_at + 1)
        return;
    for (int rank = 0; station->receives && rank < station->senders; rank++) {
        received += station->inflows[rank].tally.received;
        lost += station->inflows[rank].tally.lost;
    }
    post(station, 0, &station->telling, &station->news,
         (struct note){NOTE_PROGRESS, received - station->told_received,
                       lost > station->told_lost ? lost - station->told_lost : 0});
    station->told_at += floor(time - station->told_at);
    station->told_received = received;
    station->told_lost = lost;
}

/* ---- Datagrams ---- */

static void note_error(struct station *station)
{
    if (!station->error)
        station->error = new_text("%s", wu_error());
}

/* Returns whether one came. */
static bool receive(struct station *station, int timeout_ms, double *time)
{
    size_t size = station->load.size;
    wu_status status;
    int rc = wu_group_recv(station->group, station->buffer, size, &status, timeout_ms);

    *time = now();
    if (rc < 0 && rc != -EMSGSIZE) {
        if (rc != -ETIMEDOUT)
            note_error(station);
        return false;
    }
    struct inflow *inflow = &station->inflows[status.rank];
    uint64_t number = (uint64_t)status.tag, index = number - inflow->tally.first;
    bool intact =
        status.size == size && datagram_is_intact(station->buffer, size, station->model, number);
    if (!tally_add(&inflow->tally, number, intact, *time - station->began))
        return true;
    if (index >= station->pings && !inflow->timed++)
        inflow->timed_from = *time - station->began;
    if (is_sampled(station, index) &&
        echoer_of(station, index / station->stride) == station->coordinator->rank)
        post(station, status.rank, &station->echoing, &station->echo,
             (struct note){NOTE_ECHO, number, (uint64_t)status.rank});
    return true;
}

static void send_next(struct station *station, double time)
{
    struct emitter *emitter = &station->emitter;
    uint64_t index = emitter->next - emitter->first, stride = station->stride;
    bool pinging = index < station->pings, in_time = time < station->began + PINGS_TIME;

    if (station->pings && index <= station->pings)
        emitter_restart_clock(emitter);
    if (pinging && in_time) {
        int echoer = echoer_of(station, index);
        if (echoer != station->coordinator->rank &&
            wu_group_count(station->group, echoer, "reachable"))
            station->ping_until = time + PING_PATIENCE;
    }
    uint64_t sample = (index + stride - 1) / stride;
    if (emitter_send(emitter, pinging ? 1 : SIZE_MAX, time) < 0)
        note_error(station);
    for (; sample * stride < emitter->next - emitter->first && is_sampled(station, sample * stride);
         sample++)
        station->sent_at[sample % TIMED_MAX] = pinging && !in_time ? 0 : time;
}

static void work_as_sender(struct station *station, double time, double until)
{
    struct emitter *emitter = &station->emitter;
    double due = emitter->done ? until : fmax(emitter_due(emitter), station->ping_until);
    bool busy = time >= due && !emitter->done;

    if (busy)
        send_next(station, time);
    for (int i = 0; station->receives && i < RECEIVED_AT_ONCE && receive(station, 0, &time); i++)
        busy = true;
    if (!busy && station->ping_until > time && !station->receives) {
        take_notes(station, 1); /* which, unlike a rest, spins at first */
        return;
    }
    if (!busy)
        rest_until(station->coordinator->job, fmin(due, until));
    if (!busy || time > station->looked_at + 100e-6) {
        take_notes(station, 0);
        station->looked_at = time;
    }
}

/* Waking for each datagram of a flood would take CPU time from a sender on the same machine, and
 * its latency is not measured. Returns the seconds in which a batch gathers, or 0 not to wait. */
static double nap_span(const struct station *station, double time)
{
    double rate = 0;

    for (int rank = 0; station->load.rate == 0 && rank < station->senders; rank++) {
        const struct inflow *inflow = &station->inflows[rank];
        double seconds = time - station->began - inflow->timed_from;
        if (!inflow->timed || seconds < NAP_AFTER)
            return 0;
        rate += (double)inflow->timed / seconds;
    }
    double span =
        rate > 0 ? station->nap_bytes / (double)(station->load.size + DATAGRAM_OVERHEAD) / rate : 0;
    return span < SHORTEST_NAP ? 0 : fmin(span, LONGEST_NAP);
}

static void work_as_receiver(struct station *station, double until)
{
    double time = now(), nap = nap_span(station, time);

    while (time < until)
        if (!receive(station, nap > 0 ? 0 : SLICE_MS, &time) && nap > 0)
            nanosleep(&(struct timespec){.tv_nsec = (long)(nap * 1e9)}, NULL);
}

void station_work(struct station *station)
{
    double time = now(), until = time + SLICE;

    station->emitter.done |= interrupt_signal() != 0;
    while (station->sends && time < until) {
        work_as_sender(station, time, until);
        time = now();
    }
    if (!station->sends)
        work_as_receiver(station, until);
    tell_rank_0(station, now());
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

json_t *station_halt(struct station *station)
{
    struct emitter *emitter = &station->emitter;
    json_t *medians = json_array();

    emitter->done = station->told_done = true;
    take_notes(station, 0);
    for (int rank = 0; rank < station->coordinator->size; rank++)
        json_array_append_new(medians, median_us(&station->contacts[rank]));
    return json_pack(
        "{sI sI sI sf sf so so*}", "first", (json_int_t)emitter->first, "end",
        (json_int_t)emitter->next, "timed", (json_int_t)(emitter->next - emitter->timed_from),
        "seconds", emitter_seconds(emitter), "ended_s", emitter->sent_at - station->began,
        "median_us", medians, "error", station->error ? report_string(station->error) : NULL);
}

static uint64_t end_of(const json_t *halts, int rank)
{
    return (uint64_t)json_integer_value(
        json_object_get(json_array_get(halts, (size_t)rank), "end"));
}

static bool has_all(const struct station *station, const json_t *halts)
{
    for (int rank = 0; rank < station->senders; rank++) {
        const struct tally *tally = &station->inflows[rank].tally;
        if (rank != station->coordinator->rank &&
            tally->first + tally->received < end_of(halts, rank))
            return false;
    }
    return true;
}

/* What follows the last datagram is for the duplicates. */
static void drain(struct station *station, const json_t *halts)
{
    double time = now(), heard_at = time, limit = time + station->coordinator->limit / 2;

    while (time < limit && time < heard_at + (interrupt_signal() ? HURRIED_QUIET : QUIET)) {
        if (receive(station, SLICE_MS, &time))
            heard_at = time;
        else if (has_all(station, halts))
            return;
    }
}

static json_t *row_of(struct station *station, int rank, const json_t *halt)
{
    struct inflow *inflow = &station->inflows[rank];
    struct tally *tally = &inflow->tally;
    double seconds = fmax(field_number(halt, "seconds"), tally->heard_at - inflow->timed_from);

    tally_end(tally, (uint64_t)json_integer_value(json_object_get(halt, "end")),
              field_number(halt, "ended_s"));
    json_t *row = mcast_row(station->group, rank, station->coordinator->rank, station->load.size);
    mcast_row_add_tally(row, tally,
                        mcast_host_drops(station->group, rank, tally, &inflow->drops_before));
    mcast_row_add_rate(row, inflow->timed, inflow->timed ? seconds : 1);
    json_object_set_new(row, "reachable",
                        json_boolean(wu_group_count(station->group, rank, "reachable") > 0));
    return row;
}

json_t *station_finish(struct station *station, const json_t *halts)
{
    json_t *rows = json_array();

    drain(station, halts);
    for (int rank = 0; rank < station->senders; rank++)
        if (rank != station->coordinator->rank)
            json_array_append_new(rows, row_of(station, rank, json_array_get(halts, (size_t)rank)));
    return json_pack("{so sI so*}", "rows", rows, "foreign",
                     (json_int_t)wu_group_count(station->group, WU_ANY_RANK, "foreign"), "error",
                     station->error ? report_string(station->error) : NULL);
}
