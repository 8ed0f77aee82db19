/* Rank 0's side of a round. */
#include "bench/matrix/round.h"

#include "output/entry.h"

#include <math.h>

/* Seconds for a path to open at the first attempt; and for a rank that has failed several times in
 * a row, since one bad host would otherwise cost that much in every round. */
#define HASTY_SECONDS 2.0
#define HASTIEST_SECONDS 0.3

enum { FAILURES_FOR_HASTE = 2 };

static double seconds_for(const struct survey *survey, const struct pair *pair, bool patient)
{
    bool hopeless = survey->failures[pair->from][true] >= FAILURES_FOR_HASTE ||
                    survey->failures[pair->to][false] >= FAILURES_FOR_HASTE;

    if (patient)
        return survey->coordinator->limit;
    return hopeless ? HASTIEST_SECONDS : fmin(HASTY_SECONDS, survey->coordinator->limit / 4);
}

static json_t *order_for(const struct survey *survey, const struct pair *pair, int rank,
                         bool patient)
{
    bool echo = patient && !survey->rails.rdma && !pair_is_local(survey->pairs, pair);

    return json_pack("{si sb sf sb sO* sb}", "partner", pair->from + pair->to - rank, "sends",
                     rank == pair->from, "seconds", seconds_for(survey, pair, patient), "echo",
                     echo, "port", rails_port(&survey->rails, pair->rail, rank), "rdma",
                     survey->rails.rdma);
}

static text_id device_of(struct survey *survey, const struct pair *pair, int rank)
{
    json_t *port = rails_port(&survey->rails, pair->rail, rank);

    return pairs_keep(survey->pairs,
                      port ? port : json_object_get(survey->relay.accounts[rank], "device"));
}

static void file_echo(struct pair *pair, const json_t *receiver)
{
    const json_t *heard = json_object_get(receiver, "heard");

    if (heard)
        pair->echo = json_is_true(heard) ? ECHO_HEARD : ECHO_SILENT;
}

static void count_failures(struct survey *survey, const struct pair *pair)
{
    bool passes = pair->outcome == PASSED || pair->outcome == CORRUPT;
    int *sending = &survey->failures[pair->from][true];
    int *receiving = &survey->failures[pair->to][false];

    *sending = passes ? 0 : *sending + 1;
    *receiving = passes ? 0 : *receiving + 1;
}

static void file_accounts(struct survey *survey, struct probe *probe)
{
    struct pair *pair = probe->pair;
    json_t *sender = survey->relay.accounts[pair->from],
           *receiver = survey->relay.accounts[pair->to];
    double sent = field_number(sender, "outcome"), received = field_number(receiver, "outcome");

    /* Without both, the rank that is missing is lost, or a signal has come. */
    if (sent <= UNTESTED || received <= UNTESTED || fmax(sent, received) > CORRUPT)
        return;
    pair->outcome = (uint8_t)fmax(sent, received);
    entry_read_texts(survey->pairs, sender, pair);
    pair->from_device = device_of(survey, pair, pair->from);
    pair->to_device = device_of(survey, pair, pair->to);
    if (pair->outcome == PASSED) {
        probe->figures = entry_read_figures(json_object_get(sender, "min_us") ? sender : receiver);
    } else {
        json_t *failure = sent >= received ? json_object_get(sender, "failure") : NULL;
        pair->reason =
            pairs_keep(survey->pairs, failure ? failure : json_object_get(receiver, "failure"));
    }
    file_echo(pair, receiver);
    file_echo(pair_at(survey->pairs, pair->rail, pair->to, pair->from), sender);
    count_failures(survey, pair);
}

static void write_off(struct survey *survey, int rank, const char *fate)
{
    struct pairs *pairs = survey->pairs;
    json_t *text = json_sprintf("rank %d %s", rank, fate);
    text_id reason = pairs_keep(pairs, text);

    for (int rail = 0; rail < pairs->rails; rail++) {
        for (int other = 0; other < pairs->ranks; other++) {
            struct pair *out = pair_at(pairs, rail, rank, other);
            struct pair *in = pair_at(pairs, rail, other, rank);
            out->outcome = in->outcome = other == rank ? UNTESTED : LOST;
            out->reason = in->reason = reason;
        }
    }
    json_decref(text);
    survey->written_off[rank] = true;
}

void round_write_off_lost(struct survey *survey)
{
    static const char *const fates[] = {[RANK_ABSENT] = "is absent",
                                        [RANK_UNREACHED] = "has no path to rank 0",
                                        [RANK_DIED] = "died"};

    coordinator_poll_deaths(survey->coordinator);
    for (int rank = 0; rank < survey->coordinator->size; rank++) {
        enum presence presence = survey->coordinator->members[rank].presence;
        if (presence > RANK_CUT_OFF && !survey->written_off[rank])
            write_off(survey, rank, fates[presence]);
    }
}

/* Returns rank 0's own, or NULL. */
static json_t *give_orders(struct survey *survey, const struct probe *probes, int count,
                           bool patient)
{
    struct relay *relay = &survey->relay;
    json_t *own = NULL;

    for (int rank = 0; rank < survey->coordinator->size; rank++)
        relay->partners[rank] = -1;
    for (int i = 0; i < 2 * count; i++) {
        const struct pair *pair = probes[i / 2].pair;
        int rank = i % 2 ? pair->from : pair->to;
        relay->partners[rank] = pair->from + pair->to - rank;
        if (rank == 0)
            own = order_for(survey, pair, rank, patient);
        else
            coordinator_order(survey->coordinator, rank, order_for(survey, pair, rank, patient));
    }
    return own;
}

bool round_run(struct survey *survey, struct probe *probes, int count, bool patient)
{
    struct relay *relay = &survey->relay;
    struct report *report = survey->report;

    if (interrupt_signal() || !report->complete)
        return false;
    json_t *own = give_orders(survey, probes, count, patient);
    if (own)
        relay->accounts[0] = trial_run(&survey->routine, relay, own);
    json_decref(own);
    relay_drain(relay);
    for (int rank = 0; rank < survey->coordinator->size && report->complete; rank++)
        if (json_object_get(relay->accounts[rank], "error"))
            report_failure(report, STATUS_CANNOT_RUN, "Choose a smaller -s", "rank %d: %s", rank,
                           field_text(relay->accounts[rank], "error"));

    bool whole = !interrupt_signal() && report->complete;
    for (int i = 0; i < count && whole; i++)
        file_accounts(survey, &probes[i]);
    for (int rank = 0; rank < survey->coordinator->size; rank++) {
        json_decref(relay->accounts[rank]);
        relay->accounts[rank] = NULL;
    }
    round_write_off_lost(survey);
    return whole;
}
