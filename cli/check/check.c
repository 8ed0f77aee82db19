/* wireup check: takes every pair through every size, in rounds that rank 0 directs. */
#include "check/check.h"

#include "commands.h"
#include "report/terminal.h"
#include "team/rounds.h"

#include <math.h>
#include <stdlib.h>

enum { DEFAULT_LARGE_SIZE = 256 * 1024, STRIKES = 2 };

#define SLOWEST_BYTES_PER_S 1e6
#define REPLY_MARGIN 2.0
/* Of the time limit, for a rank that has already failed with STRIKES partners. One bad host would
 * otherwise cost the whole limit in every round. */
#define SUSPECT_SHARE 0.2

struct check {
    struct paths paths;
    struct report *report;
    struct exchange own;
    int *partners; /* in this round, or -1 */
    int *strikes;
    double pairs_done, pairs_due;
};

static const char *keep_text(struct paths *paths, const json_t *reply, const char *name)
{
    const char *text = json_string_value(json_object_get(reply, name));

    if (!text)
        return NULL;
    if (!json_object_get(paths->texts, text))
        json_object_set_new(paths->texts, text, json_null());
    return json_object_iter_key(json_object_iter_at(paths->texts, text));
}

/* Consumes `reply`, which may be NULL. */
static void record(struct check *check, int rank, json_t *reply)
{
    struct paths *paths = &check->paths;
    struct path *in = path_at(paths, check->partners[rank], rank);
    struct path *out = path_at(paths, rank, check->partners[rank]);
    int outcome = (int)field_number(reply, "outcome");

    if (json_object_get(reply, "error"))
        report_failure(check->report, STATUS_CANNOT_RUN, "Choose a smaller -s", "rank %d: %s", rank,
                       field_text(reply, "error"));
    in->outcome = outcome > UNTESTED && outcome <= CORRUPT ? (enum outcome)outcome : UNTESTED;
    in->sizes_passed += in->outcome == PASSED;
    in->detail = keep_text(paths, reply, "detail");
    if (json_object_get(reply, "transport")) {
        out->transport = keep_text(paths, reply, "transport");
        out->method = keep_text(paths, reply, "method");
        out->reason = keep_text(paths, reply, "reason");
    }
    json_decref(reply);
}

static double time_limit(const struct check *check, int rank, size_t size)
{
    const struct team *team = check->paths.team;
    bool suspect =
        check->strikes[rank] >= STRIKES || check->strikes[check->partners[rank]] >= STRIKES;

    /* A stall must show before the library takes the silent path for a dead one. */
    double seconds = size == SMALL_SIZE ? team->limit : team->limit / 3;
    return seconds * (suspect ? SUSPECT_SHARE : 1) + (double)size / SLOWEST_BYTES_PER_S;
}

static void count_strikes(struct check *check)
{
    for (int rank = 0; rank < check->paths.team->size; rank++) {
        int partner = check->partners[rank];
        if (partner < 0)
            continue;
        bool passed = path_at(&check->paths, rank, partner)->outcome == PASSED &&
                      path_at(&check->paths, partner, rank)->outcome == PASSED;
        check->strikes[rank] = passed ? 0 : check->strikes[rank] + 1;
    }
}

/* The reply of rank 0's own partner shares a path with their large messages. If those are stuck,
 * silence is no sign of death, and no later order would get through. */
static void collect_past_large(struct check *check, double deadline)
{
    const struct exchange *own = &check->own;
    struct team *team = check->paths.team;
    struct path *out = path_at(&check->paths, 0, own->partner);
    bool jammed = exchange_is_stuck(own);
    json_t *reply = team_collect(team, own->partner, deadline, jammed ? CUT_OFF : DIED);

    if (!reply && jammed && !interrupt_signal())
        reply = json_pack("{si ss}", "outcome", STALLED, "detail",
                          "a large message was never confirmed");
    record(check, own->partner, reply);
    if (jammed || out->outcome == STALLED)
        team_cut_off(team, own->partner);
}

static void run_round(struct check *check, size_t size)
{
    struct team *team = check->paths.team;
    double longest = 0;

    for (int rank = 1; rank < team->size; rank++) {
        if (check->partners[rank] < 0)
            continue;
        double seconds = time_limit(check, rank, size);
        longest = fmax(longest, seconds);
        team_order(team, rank,
                   json_pack("{si sI sf}", "partner", check->partners[rank], "size",
                             (json_int_t)size, "seconds", seconds));
    }
    double deadline = now() + longest + REPLY_MARGIN;
    if (check->partners[0] >= 0)
        record(
            check, 0,
            exchange_run(&check->own, team, check->partners[0], size, time_limit(check, 0, size)));
    for (int rank = 1; rank < team->size; rank++) {
        if (rank == check->partners[0] && size != SMALL_SIZE)
            collect_past_large(check, deadline);
        else if (check->partners[rank] >= 0)
            record(check, rank, team_collect(team, rank, deadline, DIED));
    }
    exchange_end(&check->own, team);
    count_strikes(check);
}

static bool is_due(const struct check *check, int rank, int partner, size_t size)
{
    const struct paths *paths = &check->paths;

    if (partner < 0 || !team_has(paths->team, rank) || !team_has(paths->team, partner))
        return false;
    return size == SMALL_SIZE || (path_at(paths, rank, partner)->outcome == PASSED &&
                                  path_at(paths, partner, rank)->outcome == PASSED);
}

enum pairs { ALL_PAIRS, WITHOUT_RANK_0, WITH_RANK_0 };

static void run_rounds(struct check *check, size_t size, enum pairs which)
{
    int ranks = check->paths.team->size;

    for (int round = 0; round < rounds_count(ranks); round++) {
        if (interrupt_signal() || !check->report->complete)
            return;
        progress_show(check->pairs_done / check->pairs_due, "checking pairs with messages of %s",
                      show_size(size).text);
        team_count_heads(check->paths.team);
        for (int rank = 0; rank < ranks; rank++) {
            int partner = rounds_partner(ranks, round, rank);
            bool chosen = partner >= 0 && (which == ALL_PAIRS ||
                                           (which == WITH_RANK_0) == (rank == 0 || partner == 0));
            check->pairs_done += chosen;
            check->partners[rank] = chosen && is_due(check, rank, partner, size) ? partner : -1;
        }
        run_round(check, size);
    }
}

static struct sizes large_sizes(const struct test_options *options, struct report *report)
{
    static const struct sizes usual = {1, {DEFAULT_LARGE_SIZE}};
    const struct sizes *asked = options->sizes.count ? &options->sizes : &usual;
    json_t *all = json_pack("[i]", SMALL_SIZE);
    struct sizes sizes = {0};

    for (int i = 0; i < asked->count; i++) {
        if (asked->bytes[i] == SMALL_SIZE)
            continue;
        sizes.bytes[sizes.count++] = asked->bytes[i];
        json_array_append_new(all, json_integer((json_int_t)asked->bytes[i]));
    }
    json_object_set_new(report->root, "sizes", all);
    return sizes;
}

static void lead(struct team *team, const struct test_options *options, struct report *report)
{
    struct sizes sizes = large_sizes(options, report);
    size_t ranks = (size_t)team->size;
    struct check check = {
        .paths = {team, allocate(ranks * ranks, sizeof(struct path)), json_object()},
        .report = report,
        .partners = allocate(ranks, sizeof(int)),
        .strikes = allocate(ranks, sizeof(int)),
        .pairs_due = fmax((double)(ranks * (ranks - 1)) * (sizes.count + 1), 1)};

    run_rounds(&check, SMALL_SIZE, ALL_PAIRS);
    /* A large message that stalls also blocks the orders behind it, so rank 0's own come last. */
    for (int i = 0; i < sizes.count; i++)
        run_rounds(&check, sizes.bytes[i], WITHOUT_RANK_0);
    for (int i = 0; i < sizes.count; i++)
        run_rounds(&check, sizes.bytes[i], WITH_RANK_0);
    team_count_heads(team);
    verdict_report(&check.paths, sizes.count + 1, report);
    exchange_free(&check.own, team);
    json_decref(check.paths.texts);
    free(check.paths.all);
    free(check.partners);
    free(check.strikes);
}

static void follow(struct team *team, const struct test_options *options)
{
    struct exchange exchange = {0};
    double deadline = INFINITY;

    (void)options;
    for (json_t *order; (order = team_next_order(team, deadline));) {
        int partner = (int)field_number(order, "partner");
        exchange_end(&exchange, team);
        team_reply(team, exchange_run(&exchange, team, partner, (size_t)field_number(order, "size"),
                                      field_number(order, "seconds")));
        json_decref(order);
        /* Over a jammed path not even the news that rank 0 has gone would arrive. */
        deadline = partner == 0 && exchange_is_stuck(&exchange) ? now() + REPLY_MARGIN : INFINITY;
    }
    exchange_free(&exchange, team);
}

const struct test check_test = {lead, follow, .fewest_ranks = 1, .spares_absent = true};
