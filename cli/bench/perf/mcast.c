/* wireup perf mcast in a job: rank 0 leads each run, and puts the ranks' figures together. */
#include "bench/perf/mcast_rank.h"
#include "bench/perf/mcast_rows.h"
#include "bench/perf/rate_search.h"
#include "common/terminal.h"
#include "multicast.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Seconds for each run if the options set no limit, and for each of many runs. */
#define USUAL_DURATION 1.0
#define SHORT_DURATION 0.4
/* Runs that may last this long get a line each second, a little after the ranks' news is due. */
#define LONG_RUN 2.0
#define NEWS_DELAY 0.1

struct mcast {
    struct coordinator *coordinator;
    const struct test_options *options;
    struct report *report;
    struct mcast_rank self;
    json_t *firsts, *foreign; /* by rank */
    double sent_per_s;        /* in the last run, by its slowest sender */
    bool failed;
};

static int sender_count(const struct test_options *options)
{
    return options->multicast.senders ? options->multicast.senders : 1;
}

static int open_station(struct mcast_rank *self, struct coordinator *coordinator,
                        const struct test_options *options)
{
    int senders = sender_count(options);
    const char *role = senders == coordinator->size  ? "both"
                       : coordinator->rank < senders ? "send"
                                                     : "receive";
    wu_group *group;
    int rc = mcast_open(coordinator->job, options, role, &group);

    if (rc == 0)
        mcast_rank_open(self, coordinator, group, senders);
    return rc;
}

/* Carries out an order that has a reply, on any rank. */
static json_t *obey(struct mcast_rank *self, const json_t *order)
{
    const char *step = field_text(order, "step");

    if (strcmp(step, "halt") == 0)
        return mcast_rank_halt(self);
    if (strcmp(step, "finish") == 0)
        return mcast_rank_finish(self, json_object_get(order, "halts"));
    mcast_rank_prepare(
        self,
        (struct mcast_load){(size_t)field_number(order, "size"), field_number(order, "rate"),
                            (uint64_t)json_integer_value(json_object_get(order, "count")),
                            field_number(order, "duration")},
        json_object_get(order, "firsts"));
    return json_object();
}

/* ---- Rank 0 ---- */

/* Gives the order to the ranks from `first` to before `end`, and returns their replies by rank,
 * with null for the rest. Consumes `order`. */
static json_t *ask(struct mcast *mcast, int first, int end, json_t *order)
{
    struct coordinator *coordinator = mcast->coordinator;
    json_t *replies = json_array();

    for (int rank = first ? first : 1; rank < end; rank++)
        coordinator_order(coordinator, rank, json_incref(order));
    double deadline = now() + coordinator->limit;
    for (int rank = 0; rank < end; rank++) {
        json_t *reply = rank < first ? NULL
                        : rank       ? coordinator_collect(coordinator, rank, deadline, RANK_DIED)
                                     : obey(&mcast->self, order);
        if (json_object_get(reply, "error") && !mcast->failed) {
            report_failure(mcast->report, STATUS_CANNOT_RUN, NULL, "rank %d: %s", rank,
                           field_text(reply, "error"));
            mcast->failed = true;
        }
        json_array_append_new(replies, reply ? reply : json_null());
    }
    json_decref(order);
    return replies;
}

static bool has_receivers(const struct mcast *mcast)
{
    for (int rank = mcast->self.first_receiver; rank < mcast->coordinator->size; rank++)
        if (rank && coordinator_has(mcast->coordinator, rank))
            return true;
    return false;
}

static bool is_sending(struct mcast *mcast, double time)
{
    const struct mcast_rank *self = &mcast->self;
    struct coordinator *coordinator = mcast->coordinator;

    if (interrupt_signal() || !has_receivers(mcast))
        return false;
    for (int rank = 1; rank < self->senders; rank++)
        if (coordinator_has(coordinator, rank) && !self->contacts[rank].done &&
            time < self->contacts[rank].heard_at + coordinator->limit)
            return true;
    return !self->sender.done;
}

static void show_second(struct mcast *mcast, long second, uint64_t sent)
{
    struct mcast_rank *self = &mcast->self;
    unsigned long long least = UINT64_MAX, most = 0, lost = 0;
    int worst = 0;

    for (int rank = self->first_receiver; rank < mcast->coordinator->size; rank++) {
        struct contact *contact = &self->contacts[rank];
        if (contact->received < least) {
            least = contact->received;
            worst = rank;
        }
        most = contact->received > most ? contact->received : most;
        lost += contact->lost;
        contact->received = contact->lost = 0;
    }
    say("%5ld s: rank 0 sent %llu; receivers got from %llu (rank %d) to %llu, and saw %llu lost",
        second, (unsigned long long)sent, least, worst, most, lost);
}

static void work_until_sent(struct mcast *mcast)
{
    struct mcast_rank *self = &mcast->self;
    const struct mcast_load *load = &self->load;
    uint64_t shown = self->sender.next, counted = shown;
    double checked_at = 0, time;

    for (long second = 1; is_sending(mcast, time = now());) {
        double age = time - self->began;
        mcast_rank_work(self);
        if (age < (double)second) {
            counted = self->sender.next;
        } else if (age >= (double)second + NEWS_DELAY) {
            if (load->duration == 0 || load->duration >= LONG_RUN)
                show_second(mcast, second, counted - shown);
            shown = counted;
            second = (long)age + 1;
        }
        if (time > checked_at + 0.2) {
            checked_at = time;
            coordinator_poll_deaths(mcast->coordinator);
            progress_show(load->duration > 0
                              ? fmin(1, age / load->duration)
                              : (double)(counted - self->sender.first) / (double)load->count,
                          "sending datagrams of %s", show_size(load->size).text);
        }
    }
}

/* Takes the latencies out of the senders' replies, which then go to the receivers. */
static json_t *take_halts(struct mcast *mcast, json_t *halts)
{
    json_t *medians = json_array(), *halt;
    size_t rank;

    mcast->sent_per_s = INFINITY;
    json_array_foreach(halts, rank, halt) {
        json_t *own = json_object_get(halt, "median_us");
        json_array_append(medians, own ? own : json_null());
        if (!own)
            continue;
        json_object_del(halt, "median_us");
        json_array_set(mcast->firsts, rank, json_object_get(halt, "end"));
        double rate = field_number(halt, "timed") / fmax(field_number(halt, "seconds"), 1e-9);
        mcast->sent_per_s = fmin(mcast->sent_per_s, rate);
        if (!mcast->options->multicast.find_rate)
            mcast_note_pace(mcast->report, (int)rank, &mcast->self.load, rate);
    }
    return medians;
}

static json_t *gather_rows(struct mcast *mcast, const json_t *replies, const json_t *halts,
                           const json_t *medians)
{
    json_t *rows = json_array(), *reply, *row;
    size_t to, index;

    for (size_t from = 0; from < json_array_size(halts); from++) {
        const json_t *halt = json_array_get(halts, from);
        json_array_foreach(replies, to, reply) {
            index = from - (to < from);
            row = to == from ? NULL : json_array_get(json_object_get(reply, "rows"), index);
            if (!row || (json_is_null(halt) && field_number(row, "received") == 0))
                continue;
            json_object_set(row, "median_us", json_array_get(json_array_get(medians, from), to));
            if (field_number(halt, "seconds") > 0)
                json_object_set_new(
                    row, "sent_per_s",
                    json_real(field_number(halt, "timed") / field_number(halt, "seconds")));
            json_array_append(rows, row);
            json_array_set(mcast->foreign, to, json_object_get(reply, "foreign"));
        }
    }
    return rows;
}

/* Returns a row for each sender and receiver. */
static json_t *run(struct mcast *mcast, struct mcast_load load)
{
    struct mcast_rank *self = &mcast->self;
    struct coordinator *coordinator = mcast->coordinator;

    json_decref(
        ask(mcast, 0, coordinator->size,
            json_pack("{ss sI sf sI sf sO}", "step", "prepare", "size", (json_int_t)load.size,
                      "rate", load.rate, "count", (json_int_t)load.count, "duration", load.duration,
                      "firsts", mcast->firsts)));
    for (int rank = coordinator->size - 1; rank > 0; rank--) /* the receivers first */
        coordinator_order(coordinator, rank, json_pack("{ss}", "step", "start"));
    mcast_rank_start(self);
    work_until_sent(mcast);

    json_t *halts = ask(mcast, 0, self->senders, json_pack("{ss}", "step", "halt"));
    json_t *medians = take_halts(mcast, halts);
    json_t *replies = ask(mcast, self->first_receiver, coordinator->size,
                          json_pack("{ss sO}", "step", "finish", "halts", halts));
    json_t *rows = gather_rows(mcast, replies, halts, medians);
    json_decref(halts);
    json_decref(medians);
    json_decref(replies);
    return rows;
}

static bool may_go_on(const struct mcast *mcast)
{
    return !interrupt_signal() && !mcast->failed && has_receivers(mcast);
}

/* A receiver that heard no probe would fail every rate. */
static json_t *record_trial(struct mcast *mcast, struct rate_search *search, const json_t *rows)
{
    double loss = 0, delivered = INFINITY;
    const json_t *row;
    size_t index;

    json_array_foreach(rows, index, row) {
        if (json_is_false(json_object_get(row, "reachable")))
            continue;
        loss = fmax(loss, 100 * field_number(row, "lost") / fmax(1, field_number(row, "sent")));
        delivered = fmin(delivered, field_number(row, "messages_per_s"));
    }
    bool passed = loss <= mcast->options->multicast.max_loss && isfinite(delivered);
    rate_search_record(search, passed, mcast->sent_per_s, delivered);
    search->over |= !isfinite(delivered);
    return json_pack("{sf sf sb}", "sent_per_s", mcast->sent_per_s, "loss_percent", loss, "passed",
                     passed);
}

static void describe_search(struct mcast *mcast, size_t size, double best, json_t *trials)
{
    struct report *report = mcast->report;

    if (best > 0 && json_array_size(trials) == 1 && may_go_on(mcast))
        report_finding(report, (struct finding){"slow", .advice = "", .harmless = true},
                       "%.0f datagrams of %s a second is the limit of the sender or of --rate: "
                       "the network may carry more",
                       best, show_size(size).text);
    json_array_append_new(json_object_get(report->root, "searches"),
                          json_pack("{sI so so so}", "size", (json_int_t)size, "messages_per_s",
                                    best > 0 ? json_real(best) : json_null(), "bytes_per_s",
                                    best > 0 ? json_real(best * (double)size) : json_null(),
                                    "trials", trials));
    if (best == 0 && may_go_on(mcast))
        report_finding(
            report,
            (struct finding){"loss", .advice = "Such loss is not from overload: look for "
                                               "a bad link, or allow it with --max-loss."},
            "no rate of datagrams of %s was slow enough to go without loss", show_size(size).text);
}

/* Returns the rows of the fastest trial that passed, or else of the last. */
static json_t *find_rate(struct mcast *mcast, struct mcast_load load)
{
    struct rate_search search = {.rate = load.rate};
    json_t *kept = NULL, *trials = json_array();
    double best = 0;

    while (!search.over && may_go_on(mcast)) {
        load.rate = search.rate;
        json_t *rows = run(mcast, load), *trial = record_trial(mcast, &search, rows);
        bool better = json_is_true(json_object_get(trial, "passed")) && mcast->sent_per_s > best &&
                      !interrupt_signal();
        json_array_append_new(trials, trial);
        if (better || best == 0) {
            json_decref(kept);
            kept = json_incref(rows);
        }
        best = better ? mcast->sent_per_s : best;
        json_decref(rows);
    }
    describe_search(mcast, load.size, best, trials);
    return kept;
}

static void measure(struct mcast *mcast)
{
    const struct test_options *options = mcast->options;
    struct report *report = mcast->report;
    struct sizes sizes = mcast_begin(report, mcast->self.group, options);
    bool searches = options->multicast.find_rate;

    if (searches)
        json_object_set_new(report->root, "searches", json_array());
    for (int i = 0; i < sizes.count && may_go_on(mcast); i++) {
        struct mcast_load load = mcast_load_for(
            options, sizes.bytes[i], sizes.count > 3 || searches ? SHORT_DURATION : USUAL_DURATION);
        json_t *rows = searches ? find_rate(mcast, load) : run(mcast, load);
        json_array_extend(report->results, rows);
        json_decref(rows);
    }
    mcast_judge(report, options);
    mcast_note_foreign(report, mcast->foreign);
}

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct report *report)
{
    struct mcast *mcast = allocate(1, sizeof *mcast);
    int rc;

    *mcast = (struct mcast){coordinator, options, report, .firsts = json_array(),
                            .foreign = json_array()};
    for (int rank = 0; rank < coordinator->size; rank++) {
        json_array_append_new(mcast->foreign, json_null());
        if (rank < sender_count(options))
            json_array_append_new(mcast->firsts, json_integer(0));
    }
    if (sender_count(options) > coordinator->size) {
        report_failure(report, STATUS_USAGE, NULL, "--senders is %d, but there are only %d ranks",
                       sender_count(options), coordinator->size);
    } else {
        coordinator_order_all(coordinator, json_pack("{ss}", "step", "open"));
        progress_show(0, "probing the group");
        if ((rc = open_station(&mcast->self, coordinator, options)) < 0)
            mcast_refuse(report, rc);
        else
            measure(mcast);
    }
    coordinator_poll_deaths(coordinator);
    report->complete &= coordinator_has_all(coordinator);
    mcast_rank_close(&mcast->self);
    json_decref(mcast->firsts);
    json_decref(mcast->foreign);
    free(mcast);
}

/* ---- The other ranks ---- */

/* Or rank 0 is gone, which the wait for the order will show. */
static bool has_order(struct coordinator *coordinator, double *stop_at)
{
    wu_status status;
    int rc = wu_probe(coordinator->job, 0, WU_ANY_TAG, &status, 0);

    if (interrupt_signal() && *stop_at == 0)
        *stop_at = now() + 0.2;
    return rc == 0 ? status.tag < COORDINATOR_FIRST_TAG
                   : rc != -ETIMEDOUT || (*stop_at > 0 && now() > *stop_at);
}

static void follow(struct coordinator *coordinator, const struct test_options *options)
{
    struct mcast_rank *self = allocate(1, sizeof *self);
    double stop_at = 0;

    for (json_t *order; (order = coordinator_next_order(coordinator, INFINITY));
         json_decref(order)) {
        const char *step = field_text(order, "step");
        bool starts = strcmp(step, "start") == 0;
        if (strcmp(step, "open") == 0)
            open_station(self, coordinator, options); /* a failure is rank 0's too */
        else if (!self->group)
            coordinator_reply(coordinator,
                              json_pack("{ss}", "error", "it could not open the group"));
        else if (starts)
            mcast_rank_start(self);
        else
            coordinator_reply(coordinator, obey(self, order));
        bool listens = starts || (strcmp(step, "halt") == 0 && self->receives);
        while (listens && self->group && !has_order(coordinator, &stop_at))
            mcast_rank_work(self);
    }
    mcast_rank_close(self);
    free(self);
}

const struct test mcast_test = {lead, follow, .fewest_ranks = 2};
