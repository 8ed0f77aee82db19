/* The roll of a test's ranks: who they are, who was lost, and what their ports counted. */
#include "bench/team/team.h"

#include "bench/team/ports.h"

#include <stdlib.h>
#include <string.h>

static json_t *ranks_that_are(const struct team *team, enum presence presence)
{
    json_t *ranks = json_array();

    for (int rank = 1; rank < team->size; rank++)
        if (team->members[rank].presence == presence)
            json_array_append_new(ranks, json_integer(rank));
    return ranks;
}

static void describe_absent(const struct team *team, struct report *report)
{
    json_t *ranks = ranks_that_are(team, ABSENT);

    if (json_array_size(ranks))
        report_finding(report,
                       (struct finding){"absent", json_incref(ranks),
                                        .advice = "Check that each was started and can reach rank "
                                                  "0; for slow starters, raise join_timeout."},
                       "%s never joined", show_ranks(ranks).text);
    json_decref(ranks);
}

static const char *advice_for(const char *why)
{
    static const char *const of_settings[] = {"bad setting", "has no provider",
                                              "give both the same provider", NULL};

    for (const char *const *words = of_settings; why && *words; words++)
        if (strstr(why, *words))
            return "Correct that setting; `wireup info` shows what each host has.";
    return "Check firewalls and routes; the settings interfaces, ports and connect=all may get "
           "round them.";
}

static void describe_unreached(const struct team *team, struct report *report)
{
    json_t *ranks = ranks_that_are(team, UNREACHED);
    int count = (int)json_array_size(ranks), reached = 0;
    int first = (int)json_integer_value(json_array_get(ranks, 0));

    for (int rank = 1; rank < team->size; rank++)
        reached += team->members[rank].presence != ABSENT;
    reached -= count;
    if (count) {
        /* If it reaches nobody, rank 0 is the one thing that the failures have in common. */
        json_t *blamed = reached     ? json_incref(ranks)
                         : count > 1 ? json_pack("[i]", 0)
                                     : json_pack("[ii]", 0, first);
        const char *why = team->members[first].why;
        report_finding(report, (struct finding){"unreachable", blamed, .advice = advice_for(why)},
                       "%s took no part, for lack of a path to rank 0: %s", show_ranks(ranks).text,
                       why);
    }
    json_decref(ranks);
}

void team_describe(struct team *team, struct report *report)
{
    static const char *const states[] = {[PRESENT] = "ok",
                                         [CUT_OFF] = "ok",
                                         [ABSENT] = "absent",
                                         [UNREACHED] = "absent",
                                         [DIED] = "died"};

    if (json_array_size(report->ranks))
        return;
    describe_absent(team, report);
    describe_unreached(team, report);
    for (int rank = 0; rank < team->size; rank++) {
        const struct member *member = &team->members[rank];
        const char *host =
            member->presence == ABSENT ? NULL : wu_peer_info(team->job, rank, "host");
        json_array_append_new(report->ranks,
                              json_pack("{si so si ss}", "rank", rank, "host", report_string(host),
                                        "node", member->node, "state", states[member->presence]));
        if (member->presence == DIED)
            report_finding(report,
                           (struct finding){"died", json_pack("[i]", rank),
                                            .advice = "See its own output and its host's log."},
                           "rank %d (%s) was lost during the test: %s", rank,
                           report_host(report->root, rank), member->why);
    }
}

static void add_counters(const struct team *team, int rank, const json_t *risen, json_t *counters)
{
    const char *host = wu_peer_info(team->job, rank, "host");
    const json_t *each;
    size_t index;

    json_array_foreach(risen, index, each)
        json_array_append_new(
            counters, json_pack("{si so sO sO sO}", "rank", rank, "host", report_string(host),
                                "device", json_array_get(each, 0), "name", json_array_get(each, 1),
                                "increase", json_array_get(each, 2)));
}

void team_describe_counters(struct team *team, struct report *report)
{
    bool *asked = allocate((size_t)team->size, sizeof *asked), spread = false;
    json_t *counters = json_array();

    for (int rank = 1; rank < team->size && !interrupt_signal(); rank++)
        spread |= asked[rank] = team_speaks_for_host(team, rank) &&
                                team_order(team, rank, json_pack("{sb}", "counters?", true));
    double deadline = now() + team->limit;
    /* A test within one host has used no port, so their counters are others' business. */
    for (int rank = 0; rank < team->size && spread; rank++) {
        json_t *risen = rank == 0     ? ports_risen_counters(team->counters)
                        : asked[rank] ? team_collect(team, rank, deadline, CUT_OFF)
                                      : NULL;
        add_counters(team, rank, risen, counters);
        json_decref(risen);
    }
    json_object_set_new(report->root, "counters", counters);
    free(asked);
}
