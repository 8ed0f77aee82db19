/* wireup perf mcast --standalone: a sender or a receiver that knows only the group.
 *
 * All that a receiver learns is in the datagrams. Their bodies begin with the sender's host name,
 * and marks before and after each run give its numbers, so that loss at either end is counted. */
#include "bench/perf/mcast_rows.h"
#include "common/terminal.h"
#include "multicast.h"

#include <endian.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define USUAL_DURATION 10.0
/* No sender gets this far, and the figures that follow from a higher number could overflow. */
#define NUMBER_MAX (INT64_MAX / 2)
#define MARK_MAGIC UINT64_C(0x316b72616d7577) /* "wumark1" */

enum { NAME_SIZE = 32, MARKS = 6, MARK_PAUSE_US = 500, RUNS_MAX = 4096, SLICE_MS = 50 };

struct mark {
    uint64_t magic, size, first, end; /* `end` is 0 before the run */
};

static size_t name_room(size_t size)
{
    return size < STAMP_SIZE + NAME_SIZE ? 0 : NAME_SIZE;
}

static void add_rank(struct report *report, const char *host)
{
    json_array_append_new(report->ranks,
                          json_pack("{si so ss}", "rank", (int)json_array_size(report->ranks),
                                    "host", report_string(host), "state", "ok"));
}

/* ---- The sender ---- */

/* The pauses grow, so that a queue which the run has filled does not swallow all of them. */
static int send_marks(struct mcast_sender *sender, size_t size, uint64_t first, uint64_t end)
{
    struct mark mark = {htole64(MARK_MAGIC), htole64(size), htole64(first), htole64(end)};
    int rc = 0;

    for (unsigned i = 0; i < MARKS && rc == 0; i++) {
        usleep(MARK_PAUSE_US << (end ? i + 1 : 0));
        rc = wu_group_send(sender->group, &mark, sizeof mark, sizeof mark);
        sender->next += rc == 0;
    }
    return rc;
}

static int send_run(wu_job *job, struct mcast_sender *sender, struct mcast_load load)
{
    uint8_t *model = datagram_model(load.size);
    int rc = send_marks(sender, load.size, sender->next + MARKS, 0);
    uint64_t shown = sender->next;

    if (name_room(load.size))
        strncpy((char *)model + STAMP_SIZE, wu_peer_info(job, 0, "host"), NAME_SIZE);
    mcast_sender_start(sender, load, model);
    free(model);
    for (long second = 1; rc == 0 && !sender->done && !interrupt_signal();) {
        double time = now();
        if (time >= sender->began + (double)second) {
            say("%5ld s: sent %llu", second++, (unsigned long long)(sender->next - shown));
            shown = sender->next;
        }
        if (time >= mcast_sender_due(sender))
            rc = mcast_sender_send(sender, SIZE_MAX, time);
        else
            rest_until(job, fmin(mcast_sender_due(sender), time + SLICE_MS / 1e3));
    }
    return rc;
}

static void send_all(wu_job *job, wu_group *group, const struct test_options *options,
                     struct report *report)
{
    struct sizes sizes = mcast_begin(report, group, options);
    struct mcast_sender sender = {.group = group};
    int rc = 0;

    for (int i = 0; i < sizes.count && rc == 0 && !interrupt_signal(); i++) {
        json_t *row = mcast_row(group, 0, -1, sizes.bytes[i]);
        rc = send_run(job, &sender, mcast_load_for(options, sizes.bytes[i], USUAL_DURATION));
        uint64_t sent = sender.next - sender.first;
        json_object_set_new(row, "sent", json_integer((json_int_t)sent));
        mcast_row_add_rate(row, sent, mcast_sender_seconds(&sender));
        mcast_note_pace(report, 0, &sender.load, field_number(row, "messages_per_s"));
        json_array_append_new(report->results, row);
        if (rc == 0)
            rc = send_marks(&sender, sizes.bytes[i], sender.first, sender.next);
    }
    if (rc < 0)
        report_failure(report, STATUS_CANNOT_RUN, NULL, "%s", wu_error());
    if (interrupt_signal())
        report_interruption(report);
    mcast_sender_close(&sender);
}

/* ---- The receiver ---- */

/* A sender, and its present run if `model` is set. */
struct speaker {
    struct sequence_stats tally;
    uint8_t *model;
    size_t size;
    uint64_t end; /* once a mark has told it */
    double began, ended_at;
    int64_t drops_before;
    uint64_t shown_received, shown_lost;
    bool named; /* `model` has its name */
};

struct listener {
    wu_group *group;
    struct report *report;
    struct speaker **speakers; /* the report's rank 1 on */
    int count;
    uint64_t counted; /* towards --count: those received, and those that ended runs lack */
    double empty_at;  /* when the group last had nothing to give */
};

static void end_run(struct listener *listener, int index)
{
    struct speaker *speaker = listener->speakers[index];
    struct sequence_stats *tally = &speaker->tally;

    if (!speaker->model)
        return;
    sequence_stats_end(tally, speaker->end, speaker->ended_at);
    json_t *row = mcast_row(listener->group, index + 1, 0, speaker->size);
    mcast_row_add_tally(row, tally,
                        mcast_host_drops(listener->group, index, tally, &speaker->drops_before));
    mcast_row_add_rate(row, tally->received > 1 ? tally->received - 1 : 0,
                       tally->heard_at - speaker->began);
    if (json_array_size(listener->report->results) == RUNS_MAX)
        json_array_remove(listener->report->results, 0);
    json_array_append_new(listener->report->results, row);
    free(speaker->model);
    speaker->model = NULL;
}

static void begin_run(struct listener *listener, int index, size_t size, uint64_t first,
                      double time)
{
    struct speaker *speaker = listener->speakers[index];

    end_run(listener, index);
    *speaker = (struct speaker){.model = datagram_model(size),
                                .size = size,
                                .began = time,
                                .drops_before = speaker->drops_before};
    sequence_stats_start(&speaker->tally, first, time);
}

/* Numbers are given out as senders are first heard, so there is at most one new one. */
static struct speaker *speaker_of(struct listener *listener, int index)
{
    if (!listener->speakers || index == listener->count) {
        listener->speakers =
            reallocate(listener->speakers, (size_t)++listener->count, sizeof(struct speaker *));
        listener->speakers[index] = allocate(1, sizeof(struct speaker));
        add_rank(listener->report, NULL);
    }
    return listener->speakers[index];
}

static bool take_mark(struct listener *listener, const wu_status *status, const uint8_t *bytes,
                      double time)
{
    struct speaker *speaker = listener->speakers[status->rank];
    uint64_t number = (uint64_t)status->tag;
    struct mark mark;

    if (status->size != sizeof mark)
        return false;
    memcpy(&mark, bytes, sizeof mark);
    uint64_t size = le64toh(mark.size), first = le64toh(mark.first), end = le64toh(mark.end);
    if (le64toh(mark.magic) != MARK_MAGIC || size > UINT16_MAX)
        return false;
    if (!end && first - number <= MARKS && first > speaker->tally.first)
        begin_run(listener, status->rank, size, first, time);
    if (speaker->model && end && end <= number && number - end < MARKS && !speaker->end &&
        size == speaker->size && first <= speaker->tally.first && end >= speaker->tally.next) {
        speaker->end = end;
        speaker->ended_at = time;
        listener->counted += end - speaker->tally.first - speaker->tally.received;
    }
    return true;
}

static void learn_name(struct listener *listener, int index, const uint8_t *bytes)
{
    struct speaker *speaker = listener->speakers[index];
    char name[NAME_SIZE + 1] = "";

    memcpy(speaker->model + STAMP_SIZE, bytes + STAMP_SIZE, NAME_SIZE);
    memcpy(name, bytes + STAMP_SIZE, NAME_SIZE);
    terminal_sanitize(name);
    json_object_set_new(json_array_get(listener->report->ranks, (size_t)index + 1), "host",
                        report_string(name));
    speaker->named = true;
}

static void take(struct listener *listener, const wu_status *status, const uint8_t *bytes,
                 double time)
{
    struct speaker *speaker = speaker_of(listener, status->rank);
    uint64_t number = (uint64_t)status->tag;

    if (number > NUMBER_MAX || take_mark(listener, status, bytes, time))
        return;
    if (!speaker->model ||
        (number >= speaker->tally.next &&
         (status->size != speaker->size || (speaker->end && number >= speaker->end))))
        begin_run(listener, status->rank, status->size, number, time);
    if (number < speaker->tally.first)
        return;
    bool intact = status->size == speaker->size;
    if (intact && !speaker->named && name_room(status->size))
        learn_name(listener, status->rank, bytes);
    if (!speaker->tally.received)
        speaker->began = time;
    intact = intact && datagram_is_intact(bytes, status->size, speaker->model, number);
    listener->counted += sequence_stats_add(&speaker->tally, number, intact, time) && !speaker->end;
}

static void show_second(struct listener *listener, long second)
{
    for (int i = 0; i < listener->count; i++) {
        struct speaker *speaker = listener->speakers[i];
        const struct sequence_stats *tally = &speaker->tally;
        uint64_t lost = tally->lost > speaker->shown_lost ? tally->lost - speaker->shown_lost : 0;
        if (tally->received > speaker->shown_received)
            say("%5ld s: from sender %d (%s) got %llu, and saw %llu lost", second, i + 1,
                report_host(listener->report->root, i + 1),
                (unsigned long long)(tally->received - speaker->shown_received),
                (unsigned long long)lost);
        speaker->shown_received = tally->received;
        speaker->shown_lost = tally->lost;
    }
}

static void listen_to_all(struct listener *listener, const struct test_options *options)
{
    static uint8_t bytes[UINT16_MAX + 1];
    double began = now(), time = 0;
    wu_status status;

    for (long second = 1; !interrupt_signal() &&
                          (options->duration == 0 || time < options->duration) &&
                          (!options->count || listener->counted < (uint64_t)options->count);) {
        int rc = wu_group_recv(listener->group, bytes, sizeof bytes, &status, SLICE_MS);
        if (rc == -ETIMEDOUT)
            listener->empty_at = time;
        time = now() - began;
        if (rc == 0)
            take(listener, &status, bytes, time);
        if (rc < 0 && rc != -ETIMEDOUT) {
            report_failure(listener->report, STATUS_CANNOT_RUN, NULL, "%s", wu_error());
            return;
        }
        if (time >= (double)second) {
            show_second(listener, second);
            second = (long)time + 1;
        }
    }
}

/* With no closing marks the loss cannot be counted, but it must not pass for none. */
static void note_silence(const struct listener *listener, int index)
{
    const struct speaker *speaker = listener->speakers[index];
    const struct sequence_stats *tally = &speaker->tally;
    double silence = listener->empty_at - tally->heard_at, span = tally->heard_at - speaker->began;

    if (speaker->end || tally->received < 2 || silence < OUTAGE ||
        silence * (double)tally->received < OUTAGE_DATAGRAMS * span ||
        wu_group_count(listener->group, index, "recent_drops") > 0)
        return;
    report_finding(listener->report,
                   (struct finding){"deaf", json_pack("[i]", 0),
                                    .advice = "Unless that sender was killed or stopped, its "
                                              "datagrams no longer get here. " QUERIER_ADVICE},
                   "sender %d (%s) was last heard at %.1f s, and never ended its run: no figure "
                   "counts what it has sent since",
                   index + 1, report_host(listener->report->root, index + 1), tally->heard_at);
}

static void receive_all(wu_group *group, const struct test_options *options, struct report *report)
{
    struct listener listener = {.group = group, .report = report};
    const char *address = wu_group_info(group, "address");

    mcast_begin(report, group, &(struct test_options){0});
    say("listening to %s on %s%s", address, wu_group_info(group, "device"),
        options->count || options->duration > 0 ? "" : "; Ctrl-C ends it and reports");
    listen_to_all(&listener, options);
    for (int i = 0; i < listener.count; i++) {
        note_silence(&listener, i);
        end_run(&listener, i);
        free(listener.speakers[i]);
    }
    free(listener.speakers);
    if (interrupt_signal() && (options->count || options->duration > 0))
        report_interruption(report);
    if (!json_array_size(report->results))
        report_finding(report,
                       (struct finding){"deaf", json_pack("[i]", 0),
                                        .advice = "Check that a sender runs with the same --group "
                                                  "and --transport. Then look for a firewall, a "
                                                  "switch that snoops with no querier, the wrong "
                                                  "interface, or a router (--set multicast_hops=N "
                                                  "at the sender)."},
                       "no sender was heard at %s on %s", address, wu_group_info(group, "device"));
    mcast_judge(report, options);
    json_t *foreign = json_pack("[I]", (json_int_t)wu_group_count(group, WU_ANY_RANK, "foreign"));
    mcast_note_foreign(report, foreign);
    json_decref(foreign);
}

void standalone_run(const struct test_options *options, struct report *report)
{
    static const char *const alone[] = {"boot=single", "rank=", "size=", "root=", NULL};
    const char *role = options->multicast.standalone;
    wu_job *job = NULL;
    wu_group *group = NULL;
    int rc = wu_join(alone, &job);

    if (rc < 0 || (rc = mcast_open(job, options, role, &group)) < 0) {
        mcast_refuse(report, rc);
    } else {
        json_object_set_new(report->root, "standalone", json_string(role));
        add_rank(report, wu_peer_info(job, 0, "host"));
        if (strcmp(role, "send") == 0)
            send_all(job, group, options, report);
        else
            receive_all(group, options, report);
    }
    wu_leave(job);
}
