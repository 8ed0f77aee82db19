/* wireup check and perf matrix: every ordered pair in rounds, then the suspects again. */
#include "bench/matrix/round.h"

#include "analyze/words.h"
#include "bench/coordinator/ports.h"
#include "bench/coordinator/rounds.h"
#include "commands.h"
#include "common/terminal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_LARGE_SIZE = 256 * 1024 };

static struct routine routine_for(const struct test_options *options, bool measures)
{
    static const struct sizes usual = {1, {DEFAULT_LARGE_SIZE}};
    const struct sizes *asked = options->sizes.count ? &options->sizes : &usual;
    struct routine routine = {options, 1, {SMALL_SIZE}, measures};

    for (int i = 0; i < asked->count; i++)
        if (asked->bytes[i] != SMALL_SIZE)
            routine.sizes[routine.count++] = asked->bytes[i];
    return routine;
}

/* ---- Rank 0 ---- */

static bool has_rails(const struct survey *survey)
{
    return json_array_size(survey->rails.ports);
}

static bool is_due(const struct survey *survey, const struct pair *pair)
{
    const struct rails *rails = &survey->rails;

    if (pair->outcome != UNTESTED || !has_rails(survey))
        return pair->outcome == UNTESTED;
    return rails_port(rails, pair->rail, pair->from) && rails_port(rails, pair->rail, pair->to) &&
           (rails->rdma || !pair_is_local(survey->pairs, pair));
}

static void fail_missing_port(struct survey *survey, int rail, int rank)
{
    struct pairs *pairs = survey->pairs;
    json_t *name = json_array_get(survey->rails.names, (size_t)rail);
    char *text =
        new_text("%s has no working port like %s, which most hosts have",
                 wu_peer_info(survey->coordinator->job, rank, "host"), json_string_value(name));
    json_t *reason = report_string(text);

    for (int i = 0; i < 2 * pairs->ranks; i++) {
        struct pair *pair = pair_at(pairs, rail, i % 2 ? rank : i / 2, i % 2 ? i / 2 : rank);
        if (pair->outcome != UNTESTED || pair_is_local(pairs, pair))
            continue;
        pair->outcome = UNREACHABLE;
        pair->repeated = true;
        pair->reason = pairs_keep(pairs, reason);
        pair->from_device = pair->to_device = pairs_keep(pairs, name);
    }
    json_decref(reason);
    free(text);
}

/* Each round of the tournament is played twice, once in each direction. */
static bool run_rail(struct survey *survey, int rail, struct probe *probes)
{
    int ranks = survey->coordinator->size, rounds = 2 * rounds_count(ranks);
    bool going = true;

    memset(survey->failures, 0, (size_t)ranks * sizeof *survey->failures);
    for (int round = 0; round < rounds && going; round++) {
        int count = 0;
        progress_show((rail + (double)round / rounds) / survey->pairs->rails,
                      "%s pairs: round %d of %d",
                      survey->routine.measures ? "measuring" : "checking", round + 1, rounds);
        for (int rank = 0; rank < ranks; rank++) {
            int partner = rounds_partner(ranks, round / 2, rank);
            struct pair *pair = partner < 0 ? NULL : pair_at(survey->pairs, rail, rank, partner);
            if (pair && (rank < partner) == (round % 2 == 0) && is_due(survey, pair))
                probes[count++] = (struct probe){.pair = pair};
        }
        going = round_run(survey, probes, count, false);
        while (going && count--)
            probes[count].pair->together = probes[count].figures;
    }
    return going;
}

static bool run_rails(struct survey *survey)
{
    struct probe *probes = allocate((size_t)survey->coordinator->size, sizeof *probes);
    bool going = true;

    round_write_off_lost(survey);
    for (int rail = 0; rail < survey->pairs->rails && going; rail++) {
        bool expected =
            has_rails(survey) && rails_is_expected(&survey->rails, survey->coordinator, rail);
        for (int rank = 0; expected && rank < survey->coordinator->size; rank++)
            if (coordinator_has(survey->coordinator, rank) &&
                !rails_port(&survey->rails, rail, rank))
                fail_missing_port(survey, rail, rank);
        going = run_rail(survey, rail, probes);
    }
    free(probes);
    return going;
}

static bool probe_again(void *arg, struct probe *probes, int count)
{
    progress_show(1, "testing again, from rank %d to rank %d", probes->pair->from,
                  probes->pair->to);
    return round_run(arg, probes, count, true);
}

static bool fell_from_shm(const struct survey *survey, const struct pair *pair)
{
    const struct member *members = survey->coordinator->members;
    const json_t *root = survey->report->root;

    return pair->from < pair->to && pair_works(pair) && members[pair->from].prefers_shm &&
           members[pair->to].prefers_shm &&
           strcmp(pairs_text(survey->pairs, pair->transport), "tcp") == 0 &&
           strcmp(report_host(root, pair->from), report_host(root, pair->to)) == 0;
}

static void note_falls_from_shm(const struct survey *survey)
{
    static const char advice[] = "Ranks use shared memory if they share a network namespace, or a "
                                 "directory that the run_dir setting names.";
    const struct pairs *pairs = survey->pairs;
    bool *involved = allocate((size_t)pairs->ranks, sizeof *involved);
    text_id reason = 0;
    int count = 0;

    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++) {
        if (!fell_from_shm(survey, pair))
            continue;
        involved[pair->from] = involved[pair->to] = true;
        reason = count++ ? reason : pair->reason;
    }
    if (count)
        report_finding(
            survey->report,
            (struct finding){"fallback", marked_ranks(involved, pairs->ranks), advice, true},
            "%d pair%s with one host name fell back from shared memory to TCP: %s", count,
            plural(count), pairs_text(pairs, reason));
    free(involved);
}

static bool crosses_by_tcp(const struct pairs *pairs, const struct pair *pair, bool tcp)
{
    return pair_works(pair) && !pair_is_local(pairs, pair) &&
           (strcmp(pairs_text(pairs, pair->transport), "tcp") == 0) == tcp;
}

static bool most_hosts_use_rdma(const struct survey *survey)
{
    const struct pairs *pairs = survey->pairs;
    bool *uses = allocate((size_t)pairs->ranks, sizeof *uses);
    int lead = 0;

    for (const struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++)
        uses[pairs->nodes[pair->from]] |= crosses_by_tcp(pairs, pair, false);
    for (int rank = 0; rank < pairs->ranks; rank++)
        if (coordinator_is_first_on_host(survey->coordinator, rank))
            lead += uses[pairs->nodes[rank]] ? 1 : -1;
    free(uses);
    return lead > 0;
}

/* To the library, a host without an RDMA device is no fallback. Among hosts that have one, it is a
 * driver that did not load, and its pairs would be compared only with each other. */
static void mark_missing_rdma(const struct survey *survey)
{
    struct pairs *pairs = survey->pairs;

    if (!most_hosts_use_rdma(survey))
        return;
    for (struct pair *pair = pairs->all; pair < pairs->all + pairs->count; pair++)
        if (!pair->fallback && crosses_by_tcp(pairs, pair, true))
            pair->fallback = pair->reason;
}

static void open_survey(struct survey *survey)
{
    struct coordinator *coordinator = survey->coordinator;
    size_t ranks = (size_t)coordinator->size;
    json_t *sizes = json_array();

    for (int i = 0; i < survey->routine.count; i++)
        json_array_append_new(sizes, json_integer((json_int_t)survey->routine.sizes[i]));
    json_object_set_new(survey->report->root, "sizes", sizes);
    if (survey->routine.options->each_port)
        survey->rails = rails_gather(coordinator, survey->report);
    if (has_rails(survey))
        json_object_set(survey->report->root, "rails", survey->rails.names);
    survey->pairs = survey->report->pairs = pairs_new(
        coordinator->size, has_rails(survey) ? (int)json_array_size(survey->rails.ports) : 1);
    pairs_spread(survey->pairs);
    for (int rank = 0; rank < coordinator->size; rank++)
        survey->pairs->nodes[rank] = coordinator->members[rank].node;
    survey->relay = (struct relay){.coordinator = coordinator,
                                   .partners = allocate(ranks, sizeof(int)),
                                   .accounts = allocate(ranks, sizeof(json_t *))};
    survey->failures = allocate(ranks, sizeof *survey->failures);
    survey->written_off = allocate(ranks, sizeof *survey->written_off);
}

static void lead(struct coordinator *coordinator, struct routine routine, struct report *report)
{
    struct standards standards = {routine.options->min_bandwidth, routine.options->max_latency};
    struct survey survey = {.coordinator = coordinator, .report = report, .routine = routine};

    open_survey(&survey);
    if (run_rails(&survey))
        inquire(survey.pairs, standards, &(struct prober){probe_again, &survey});
    round_write_off_lost(&survey);
    coordinator_add_ranks(coordinator, report);
    mark_missing_rdma(&survey);
    verdict_report(report, standards);
    if (!has_rails(&survey))
        note_falls_from_shm(&survey);
    rails_free(&survey.rails);
    free(survey.relay.partners);
    free(survey.relay.accounts);
    free(survey.failures);
    free(survey.written_off);
}

/* ---- The other ranks ---- */

static void follow(struct coordinator *coordinator, struct routine routine)
{
    struct relay relay = {.coordinator = coordinator};

    for (json_t *order;
         !relay.cut_off && (order = coordinator_next_order(coordinator, INFINITY));) {
        json_t *reply =
            json_object_get(order, "ports") ? ports_list() : trial_run(&routine, &relay, order);
        if (relay.cut_off)
            json_decref(reply);
        else
            coordinator_reply(coordinator, reply);
        json_decref(order);
    }
}

static void lead_check(struct coordinator *coordinator, const struct test_options *options,
                       struct report *report)
{
    lead(coordinator, routine_for(options, false), report);
}

static void follow_check(struct coordinator *coordinator, const struct test_options *options)
{
    follow(coordinator, routine_for(options, false));
}

static void lead_matrix(struct coordinator *coordinator, const struct test_options *options,
                        struct report *report)
{
    json_object_set_new(report->root, "op", json_string(operation_names[options->operation]));
    lead(coordinator, routine_for(options, true), report);
}

static void follow_matrix(struct coordinator *coordinator, const struct test_options *options)
{
    follow(coordinator, routine_for(options, true));
}

static const char *matrix_objection(const struct test_options *options)
{
    if (options->sizes.count > 1 || (options->sizes.count && !options->sizes.bytes[0]))
        return "perf matrix takes one size above 0 in -s, for bandwidth; its latency is for 8 "
               "bytes";
    return NULL;
}

const struct test check_test = {lead_check, follow_check, .fewest_ranks = 1, .allows_absent = true};
const struct test matrix_test = {lead_matrix, follow_matrix, .check_options = matrix_objection,
                                 .fewest_ranks = 2, .allows_absent = true};
