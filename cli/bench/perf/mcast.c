/* wireup perf mcast in a job: rank 0 leads each run, and puts the ranks' figures together. */
#include "bench/perf/tests.h"

#include "analyze/perf.h"
#include "bench/perf/mcast_rank.h"
#include "common/terminal.h"

#include <stdlib.h>
#include <string.h>

/* Seconds for each run if the options set no limit, and for each of many runs. */
#define USUAL_DURATION 1.0
#define SHORT_DURATION 0.4
/* Runs that may last this long get a line each second, a little after the ranks' status is due. */
#define LONG_RUN 2.0
#define STATUS_DELAY 0.1

struct mcast_order {
    enum { MCAST_OPEN, MCAST_PREPARE, MCAST_START, MCAST_STOP, MCAST_FINISH } step;
    struct mcast_load load;        /* to prepare */
    ARRAY(struct sender_run) runs; /* to prepare and to finish */
};

static const struct field run_fields[] = {
    FIELD(struct sender_run, end),
    FIELD(struct sender_run, timed),
    FIELD(struct sender_run, seconds),
    FIELD(struct sender_run, ended_s),
    {0},
};

static const struct field order_fields[] = {
    FIELD(struct mcast_order, step),
    FIELD(struct mcast_order, load.size),
    FIELD(struct mcast_order, load.rate),
    FIELD(struct mcast_order, load.count),
    FIELD(struct mcast_order, load.duration),
    FIELD_RECORDS(struct mcast_order, runs, run_fields),
    {0},
};

static const struct field reply_fields[] = {
    FIELD(struct mcast_reply, error),
    FIELD_RECORD(struct mcast_reply, run, run_fields),
    FIELD_ARRAY(struct mcast_reply, median_us),
    FIELD_RECORDS(struct mcast_reply, rows, mcast_row_fields),
    FIELD(struct mcast_reply, foreign),
    {0},
};

static int sender_count(const struct test_options *options)
{
    return options->multicast.senders ? options->multicast.senders : 1;
}

static int open_group(struct mcast_rank *self, struct coordinator *coordinator,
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
static struct mcast_reply carry_out(struct mcast_rank *self, const struct mcast_order *order)
{
    if (!self->group)
        return (struct mcast_reply){.error = "it could not open the group"};
    if (order->step == MCAST_STOP)
        return mcast_rank_stop(self);
    if (order->step == MCAST_FINISH)
        return mcast_rank_finish(self, order->runs.all);
    mcast_rank_prepare(self, order->load, order->runs.all);
    return (struct mcast_reply){0};
}

/* ---- Rank 0 ---- */

struct mcast_state {
    struct coordinator *coordinator;
    const struct test_options *options;
    struct result *result;
    struct mcast_rank self;
    struct sender_run *runs; /* by sender */
    double sent_per_s;       /* in the last run, by its slowest sender */
    bool failed;
};

/* Gives the order to the ranks from `first` to before `end`. Returns the replies by rank, which are
 * all zeros for the ranks that gave none. */
static struct mcast_reply *ask(struct mcast_state *test, int first, int end,
                               struct mcast_order order)
{
    struct coordinator *coordinator = test->coordinator;
    struct mcast_reply *replies = allocate((size_t)coordinator->size, sizeof *replies);

    order.runs.all = test->runs;
    order.runs.count = order.step == MCAST_STOP ? 0 : (size_t)test->self.senders;
    for (int rank = first ? first : 1; rank < end; rank++)
        coordinator_order(coordinator, rank, order_fields, &order);
    double deadline = now() + coordinator->limit;
    for (int rank = first; rank < end; rank++) {
        struct mcast_reply *reply = &replies[rank];
        if (rank == 0)
            *reply = carry_out(&test->self, &order);
        else if (!coordinator_collect(coordinator, rank, deadline, RANK_DIED, reply_fields, reply))
            *reply = (struct mcast_reply){0};
        if (reply->error && !test->failed)
            result_fail(test->result, STATUS_CANNOT_RUN, NULL, "rank %d: %s", rank, reply->error);
        test->failed |= reply->error != NULL;
    }
    return replies;
}

static void free_replies(const struct mcast_state *test, struct mcast_reply *replies)
{
    for (int rank = 0; rank < test->coordinator->size; rank++)
        record_free(reply_fields, &replies[rank]);
    free(replies);
}

static bool has_receivers(const struct mcast_state *test)
{
    for (int rank = test->self.first_receiver; rank < test->coordinator->size; rank++)
        if (rank && coordinator_has(test->coordinator, rank))
            return true;
    return false;
}

static bool may_go_on(const struct mcast_state *test)
{
    return !interrupt_signal() && !test->failed && has_receivers(test);
}

static bool is_sending(const struct mcast_state *test, double time)
{
    const struct mcast_rank *self = &test->self;

    if (interrupt_signal() || !has_receivers(test))
        return false;
    for (int rank = 1; rank < self->senders; rank++)
        if (coordinator_has(test->coordinator, rank) && !self->logs[rank].done &&
            time < self->logs[rank].heard_at + test->coordinator->limit)
            return true;
    return !self->sender.done;
}

static void show_second(struct mcast_rank *self, long second, uint64_t sent)
{
    unsigned long long least = UINT64_MAX, most = 0, lost = 0;
    int worst = 0;

    for (int rank = self->first_receiver; rank < self->coordinator->size; rank++) {
        struct feedback_log *log = &self->logs[rank];
        if (log->received < least) {
            least = log->received;
            worst = rank;
        }
        most = log->received > most ? log->received : most;
        lost += log->lost;
        log->received = log->lost = 0;
    }
    say("%5ld s: rank 0 sent %llu; receivers got from %llu (rank %d) to %llu, and saw %llu lost",
        second, (unsigned long long)sent, least, worst, most, lost);
}

static void work_until_sent(struct mcast_state *test)
{
    struct mcast_rank *self = &test->self;
    const struct mcast_load *load = &self->load;
    uint64_t shown = self->sender.next, counted = shown;
    double checked_at = 0, time;

    for (long second = 1; is_sending(test, time = now());) {
        double age = time - self->began;
        mcast_rank_work(self);
        if (age < (double)second) {
            counted = self->sender.next;
        } else if (age >= (double)second + STATUS_DELAY) {
            if (load->duration == 0 || load->duration >= LONG_RUN)
                show_second(self, second, counted - shown);
            shown = counted;
            second = (long)age + 1;
        }
        if (time > checked_at + 0.2) {
            checked_at = time;
            coordinator_poll_deaths(test->coordinator);
            progress_show(load->duration > 0
                              ? fmin(1, age / load->duration)
                              : (double)(counted - self->sender.first) / (double)load->count,
                          "sending datagrams of %s", show_size(load->size).text);
        }
    }
}

/* Whether the sender answered the order to stop. */
static bool has_stopped(const struct mcast_reply *sender)
{
    return sender->median_us.count > 0;
}

static void record_runs(struct mcast_state *test, const struct mcast_reply *senders)
{
    test->sent_per_s = INFINITY;
    for (int rank = 0; rank < test->self.senders; rank++) {
        struct sender_run *run = &test->runs[rank];
        if (!has_stopped(&senders[rank])) {
            *run = (struct sender_run){.end = run->end};
            continue;
        }
        *run = senders[rank].run;
        test->sent_per_s = fmin(test->sent_per_s, (double)run->timed / fmax(run->seconds, 1e-9));
    }
}

/* Moves the receivers' rows for one sender to `rows`, and adds what only that sender knows. */
static void gather_rows(struct mcast_state *test, int from, const struct mcast_reply *sender,
                        struct mcast_reply *receivers, struct mcast_rows *rows)
{
    bool judges_rate = !test->options->multicast.find_rate && !interrupt_signal();

    for (int to = 0; to < test->coordinator->size; to++) {
        size_t index = (size_t)(to < from ? from - 1 : from); /* it has no row for itself */
        struct mcast_rows *own = &receivers[to].rows;
        if (to == from || index >= own->count ||
            (!has_stopped(sender) && !own->all[index].received))
            continue;
        struct mcast_row *row = ARRAY_ADD(*rows);
        *row = own->all[index];
        own->all[index] = (struct mcast_row){0};
        row->probed = true;
        row->asked_per_s = judges_rate ? test->self.load.rate : 0;
        if (has_stopped(sender))
            row->median_us = sender->median_us.all[to];
        if (sender->run.seconds > 0)
            row->sent_per_s = (double)sender->run.timed / sender->run.seconds;
        test->result->perf.group.foreign.all[to] = receivers[to].foreign;
    }
}

/* Adds a row for each sender and receiver. */
static void run(struct mcast_state *test, struct mcast_load load, struct mcast_rows *rows)
{
    struct mcast_rank *self = &test->self;
    int size = test->coordinator->size;

    free_replies(test, ask(test, 0, size, (struct mcast_order){MCAST_PREPARE, .load = load}));
    for (int rank = size - 1; rank > 0; rank--) /* the receivers first */
        coordinator_order(test->coordinator, rank, order_fields,
                          &(struct mcast_order){.step = MCAST_START});
    mcast_rank_start(self);
    work_until_sent(test);

    struct mcast_reply *senders =
        ask(test, 0, self->senders, (struct mcast_order){.step = MCAST_STOP});
    record_runs(test, senders);
    struct mcast_reply *receivers =
        ask(test, self->first_receiver, size, (struct mcast_order){.step = MCAST_FINISH});
    for (int from = 0; from < self->senders; from++)
        gather_rows(test, from, &senders[from], receivers, rows);
    free_replies(test, senders);
    free_replies(test, receivers);
}

/* Keeps the rows of the fastest trial that passed, or else of the last. */
static void find_rate(struct mcast_state *test, struct mcast_load load)
{
    struct perf_result *perf = &test->result->perf;
    struct mcast_search *found = ARRAY_ADD(perf->searches);
    struct rate_search search = {.rate = load.rate};
    struct mcast_rows kept = {0};
    double best = 0;

    while (!search.over && may_go_on(test)) {
        struct mcast_rows rows = {0};
        load.rate = search.rate;
        run(test, load, &rows);
        struct mcast_trial trial =
            rate_search_record(&search, &rows, test->sent_per_s, test->options->multicast.max_loss);
        bool is_best = trial.passed && trial.sent_per_s > best && !interrupt_signal();
        *ARRAY_ADD(found->trials) = trial;
        if (is_best || best == 0) {
            mcast_rows_free(&kept);
            kept = rows;
        } else {
            mcast_rows_free(&rows);
        }
        best = is_best ? trial.sent_per_s : best;
    }
    found->size = (int64_t)load.size;
    found->messages_per_s = best > 0 ? best : NAN;
    found->bytes_per_s = found->messages_per_s * (double)load.size;
    found->finished = may_go_on(test);
    array_each(row, kept)
        *ARRAY_ADD(perf->mcast_rows) = *row;
    free(kept.all);
}

static void measure(struct mcast_state *test)
{
    struct perf_result *perf = &test->result->perf;
    struct sizes sizes = mcast_begin(test->result, test->self.group, test->options);
    bool searches = test->options->multicast.find_rate;
    double duration = sizes.count > 3 || searches ? SHORT_DURATION : USUAL_DURATION;

    if (searches)
        ARRAY_RESET(perf->searches);
    for (int rank = 0; rank < test->coordinator->size; rank++)
        *ARRAY_ADD(perf->group.foreign) = NONE;
    for (int i = 0; i < sizes.count && may_go_on(test); i++) {
        struct mcast_load load = mcast_load_for(test->options, sizes.bytes[i], duration);
        if (searches)
            find_rate(test, load);
        else
            run(test, load, &perf->mcast_rows);
    }
}

static void lead(struct coordinator *coordinator, const struct test_options *options,
                 struct result *result)
{
    if (sender_count(options) > coordinator->size) {
        result_fail(result, STATUS_USAGE, NULL, "--senders is %d, but there are only %d ranks",
                    sender_count(options), coordinator->size);
        return;
    }
    struct mcast_state *test = allocate(1, sizeof *test);
    *test =
        (struct mcast_state){coordinator, options, result,
                             .runs = allocate((size_t)sender_count(options), sizeof *test->runs)};
    coordinator_order_all(coordinator, order_fields, &(struct mcast_order){.step = MCAST_OPEN});
    progress_show(0, "probing the group");
    int rc = open_group(&test->self, coordinator, options);
    if (rc < 0)
        mcast_open_failed(result, rc);
    else
        measure(test);
    coordinator_poll_deaths(coordinator);
    result->complete &= coordinator_has_all(coordinator);
    mcast_rank_close(&test->self);
    free(test->runs);
    free(test);
}

/* ---- The other ranks ---- */

/* Also true if rank 0 is gone, which the wait for the order will show, and soon after a signal. */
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
    struct mcast_order order;
    double stop_at = 0;

    while (coordinator_next_order(coordinator, INFINITY, order_fields, &order)) {
        if (order.step == MCAST_OPEN) {
            open_group(self, coordinator, options); /* if it fails here, it fails on rank 0 too */
        } else if (order.step == MCAST_START && self->group) {
            mcast_rank_start(self);
        } else {
            struct mcast_reply reply = carry_out(self, &order);
            coordinator_reply(coordinator, reply_fields, &reply);
            record_free(reply_fields, &reply);
        }
        record_free(order_fields, &order);
        bool is_busy = order.step == MCAST_START || (order.step == MCAST_STOP && self->receives);
        while (is_busy && self->group && !has_order(coordinator, &stop_at))
            mcast_rank_work(self);
    }
    mcast_rank_close(self);
    free(self);
}

const struct test mcast_test = {lead, follow, judge_mcast, .fewest_ranks = 2};

/* ---- The command ---- */

int mcast_main(const struct command *command, struct options *options)
{
    const struct multicast_options *multicast = &options->test.multicast;
    const char *transport = or_empty(assignment_get(&options->settings, "transports"));

    /* These two are about the group, and leave the paths between the ranks alone. */
    if (strcmp(transport, "udp") == 0 || strcmp(transport, "verbs") == 0) {
        options_parse(options, TAKES_MULTICAST, (char *[]){"--medium", (char *)transport, NULL});
        assignment_remove(&options->settings, "transports");
    }
    if (options->ranks && multicast->senders > options->ranks) {
        options_refuse(options, "--senders is %d, but there are only %d ranks", multicast->senders,
                       options->ranks);
        return STATUS_USAGE;
    }
    return (multicast->standalone ? mcast_standalone_main : test_main)(command, options);
}
