/* wireup perf incast and alltoall: all senders at once, from a common start. */
#include "bench/perf/streams.h"
#include "commands.h"
#include "common/terminal.h"

#include <math.h>

struct incast {
    struct coordinator *coordinator;
    const struct test_options *options;
    struct report *report;
    bool incast;
    size_t size;
    double messages, seconds; /* of all senders; of the slowest */
    double rates, squares;
    int senders;
};

/* ---- Rank 0 ---- */

static json_t *lost_ranks(const struct coordinator *coordinator)
{
    json_t *lost = json_array();

    for (int rank = 1; rank < coordinator->size; rank++)
        if (!coordinator_has(coordinator, rank))
            json_array_append_new(lost, json_integer(rank));
    return lost;
}

static void report_no_memory(struct incast *crowd, int rank)
{
    if (crowd->report->complete)
        report_failure(crowd->report, STATUS_CANNOT_RUN, "Choose a smaller -s",
                       "rank %d has no memory for messages of %s", rank,
                       show_size(crowd->size).text);
}

/* Returns when every rank has its paths open, so that none starts late. */
static struct flood *set_up(struct incast *crowd)
{
    struct coordinator *coordinator = crowd->coordinator;
    json_t *lost = lost_ranks(coordinator);

    coordinator_order_all(coordinator,
                          json_pack("{sI sO}", "size", (json_int_t)crowd->size, "lost", lost));
    struct flood *flood = flood_open(coordinator, crowd->options, crowd->size, lost, crowd->incast);
    double deadline = now() + 2 * coordinator->limit;
    if (!flood)
        report_no_memory(crowd, 0);
    for (int rank = 1; rank < coordinator->size; rank++) {
        json_t *reply = coordinator_collect(coordinator, rank, deadline, RANK_DIED);
        if (json_is_false(json_object_get(reply, "ready")))
            report_no_memory(crowd, rank);
        json_decref(reply);
    }
    json_decref(lost);
    return flood;
}

static void add_sender(struct incast *crowd, int rank, const json_t *account)
{
    double messages = field_number(account, "messages"), seconds = field_number(account, "seconds");
    double rate = messages / seconds, bytes_per_s = rate * (double)crowd->size;
    int peer = rank == 0;

    crowd->senders++;
    crowd->messages += messages;
    crowd->seconds = fmax(crowd->seconds, seconds);
    crowd->rates += rate;
    crowd->squares += rate * rate;
    json_array_append_new(
        crowd->report->results,
        json_pack("{si sI so sf sf sI}", "from", rank, "size", (json_int_t)crowd->size, "transport",
                  report_string(wu_peer_info(crowd->coordinator->job, rank + peer, "transport")),
                  "bytes_per_s", bytes_per_s, "messages_per_s", rate, "messages",
                  (json_int_t)messages));
    if (bytes_per_s < crowd->options->min_bandwidth)
        report_finding(crowd->report,
                       (struct finding){"slow", json_pack("[i]", rank),
                                        .advice =
                                            "If the other senders are slow too, they share a "
                                            "bottleneck. wireup perf matrix tests each alone."},
                       "rank %d, messages of %s: %s is below the --min-bandwidth of %s", rank,
                       show_size(crowd->size).text, show_rate(bytes_per_s).text,
                       show_rate(crowd->options->min_bandwidth).text);
}

static void file_account(struct incast *crowd, int rank, const json_t *accounts)
{
    static const char advice[] = "Run wireup check to see which paths are affected.";
    const json_t *account = json_array_get(accounts, (size_t)rank);
    const json_t *failed = json_object_get(account, "failed");
    int other = (int)json_integer_value(failed);
    long corrupt = (long)field_number(account, "corrupt");
    /* Both ends may have seen it. */
    const json_t *theirs = json_object_get(json_array_get(accounts, (size_t)other), "failed");
    bool told = other < rank && theirs && json_integer_value(theirs) == rank;

    if (field_number(account, "seconds") > 0)
        add_sender(crowd, rank, account);
    if (corrupt)
        report_finding(crowd->report,
                       (struct finding){"corrupt", json_pack("[i]", rank), .advice = advice},
                       "%ld message%s of %s arrived corrupt at rank %d", corrupt, plural(corrupt),
                       show_size(crowd->size).text, rank);
    if (failed && !told && is_count(failed, crowd->coordinator->size) &&
        coordinator_has(crowd->coordinator, other) && !interrupt_signal())
        report_finding(crowd->report,
                       (struct finding){"unreachable",
                                        json_pack("[ii]", rank < other ? rank : other,
                                                  rank < other ? other : rank),
                                        .advice = advice},
                       "messages of %s between ranks %d and %d failed or stalled",
                       show_size(crowd->size).text, rank, other);
}

/* Fairness is Jain's index: 1 if all rates are equal, and 1/N if one sender has it all. */
static void add_total(const struct incast *crowd)
{
    double rate = crowd->messages / crowd->seconds;

    json_array_append_new(
        json_object_get(crowd->report->root, "totals"),
        json_pack("{sI si sf sf so}", "size", (json_int_t)crowd->size, "senders", crowd->senders,
                  "bytes_per_s", rate * (double)crowd->size, "messages_per_s", rate, "fairness",
                  crowd->squares > 0
                      ? json_real(crowd->rates * crowd->rates / crowd->senders / crowd->squares)
                      : json_null()));
}

/* A rate of 0 may only mean that one message takes longer than the test. */
static void note_uncounted(const struct incast *crowd, const json_t *accounts)
{
    static const char advice[] = "Use a longer --duration or a smaller -s. If it stays so, the "
                                 "other senders or a bad port hold it back.";
    json_t *ranks = json_array(), *account;
    size_t rank;

    json_array_foreach(accounts, rank, account)
        if (field_number(account, "seconds") > 0 && field_number(account, "messages") == 0)
            json_array_append_new(ranks, json_integer((json_int_t)rank));
    if (json_array_size(ranks))
        report_finding(crowd->report, (struct finding){"suspect", json_incref(ranks), advice, true},
                       "no message of %s from %s arrived while the receivers counted",
                       show_size(crowd->size).text, show_ranks(ranks).text);
    json_decref(ranks);
}

static void measure(struct incast crowd)
{
    struct coordinator *coordinator = crowd.coordinator;
    struct flood *flood = set_up(&crowd);

    if (!crowd.report->complete || interrupt_signal()) {
        flood_close(flood);
        return;
    }
    coordinator_order_all(coordinator, json_object());
    double deadline = now() + flood_seconds(crowd.options, crowd.size, coordinator->size) +
                      2 * coordinator->limit;
    json_t *accounts = json_pack("[o]", flood_run(flood));
    for (int rank = 1; rank < coordinator->size; rank++) {
        json_t *account = coordinator_collect(coordinator, rank, deadline, RANK_DIED);
        json_array_append_new(accounts, account ? account : json_object());
    }
    coordinator_poll_deaths(coordinator);
    for (int rank = 0; rank < coordinator->size; rank++)
        file_account(&crowd, rank, accounts);
    if (crowd.senders)
        add_total(&crowd);
    note_uncounted(&crowd, accounts);
    json_decref(accounts);
}

static void lead(struct incast crowd)
{
    static const struct sizes usual = {1, {64 << 10}};
    const struct sizes *sizes = crowd.options->sizes.count ? &crowd.options->sizes : &usual;

    json_object_update_new(crowd.report->root,
                           json_pack("{sb s[]}", "verify", crowd.options->verify, "totals"));
    for (int i = 0; i < sizes->count && crowd.report->complete && !interrupt_signal(); i++) {
        crowd.size = sizes->bytes[i];
        progress_show((double)i / sizes->count, "measuring %s", show_size(crowd.size).text);
        measure(crowd);
    }
    crowd.report->complete &= coordinator_has_all(crowd.coordinator);
}

/* ---- The other ranks ---- */

static void follow(struct coordinator *coordinator, const struct test_options *options, bool incast)
{
    struct flood *flood = NULL;

    for (json_t *order; (order = coordinator_next_order(coordinator, INFINITY));
         json_decref(order)) {
        if (flood) {
            coordinator_reply(coordinator, flood_run(flood));
            flood = NULL;
        } else {
            flood = flood_open(coordinator, options, (size_t)field_number(order, "size"),
                               json_object_get(order, "lost"), incast);
            coordinator_reply(coordinator, json_pack("{sb}", "ready", flood != NULL));
        }
    }
    flood_close(flood);
}

static void lead_incast(struct coordinator *coordinator, const struct test_options *options,
                        struct report *report)
{
    lead((struct incast){coordinator, options, report, .incast = true});
}

static void follow_incast(struct coordinator *coordinator, const struct test_options *options)
{
    follow(coordinator, options, true);
}

static void lead_alltoall(struct coordinator *coordinator, const struct test_options *options,
                          struct report *report)
{
    lead((struct incast){coordinator, options, report, .incast = false});
}

static void follow_alltoall(struct coordinator *coordinator, const struct test_options *options)
{
    follow(coordinator, options, false);
}

const struct test incast_test = {lead_incast, follow_incast, .fewest_ranks = 2};
const struct test alltoall_test = {lead_alltoall, follow_alltoall, .fewest_ranks = 2};
