/* The roll of a test's ranks: who they are, who was lost, and what their ports counted. */
#include "bench/coordinator/coordinator.h"

#include "bench/coordinator/ports.h"

#include <stdlib.h>
#include <string.h>

static json_t *ranks_that_are(const struct coordinator *coordinator, enum presence presence)
{
    json_t *ranks = json_array();

    for (int rank = 1; rank < coordinator->size; rank++)
        if (coordinator->members[rank].presence == presence)
            json_array_append_new(ranks, json_integer(rank));
    return ranks;
}

static void describe_absent(const struct coordinator *coordinator, struct report *report)
{
    json_t *ranks = ranks_that_are(coordinator, RANK_ABSENT);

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

static void describe_unreached(const struct coordinator *coordinator, struct report *report)
{
    json_t *ranks = ranks_that_are(coordinator, RANK_UNREACHED);
    int count = (int)json_array_size(ranks), reached = 0;
    int first = (int)json_integer_value(json_array_get(ranks, 0));

    for (int rank = 1; rank < coordinator->size; rank++)
        reached += coordinator->members[rank].presence != RANK_ABSENT;
    reached -= count;
    if (count) {
        /* If it reaches nobody, rank 0 is the one thing that the failures have in common. */
        json_t *blamed = reached     ? json_incref(ranks)
                         : count > 1 ? json_pack("[i]", 0)
                                     : json_pack("[ii]", 0, first);
        const char *why = coordinator->members[first].why;
        report_finding(report, (struct finding){"unreachable", blamed, .advice = advice_for(why)},
                       "%s took no part, for lack of a path to rank 0: %s", show_ranks(ranks).text,
                       why);
    }
    json_decref(ranks);
}

void coordinator_add_ranks(struct coordinator *coordinator, struct report *report)
{
    static const char *const states[] = {[RANK_PRESENT] = "ok",
                                         [RANK_CUT_OFF] = "ok",
                                         [RANK_ABSENT] = "absent",
                                         [RANK_UNREACHED] = "absent",
                                         [RANK_DIED] = "died"};

    if (json_array_size(report->ranks))
        return;
    describe_absent(coordinator, report);
    describe_unreached(coordinator, report);
    for (int rank = 0; rank < coordinator->size; rank++) {
        const struct member *member = &coordinator->members[rank];
        const char *host =
            member->presence == RANK_ABSENT ? NULL : wu_peer_info(coordinator->job, rank, "host");
        json_array_append_new(report->ranks,
                              json_pack("{si so si ss}", "rank", rank, "host", report_string(host),
                                        "node", member->node, "state", states[member->presence]));
        if (member->presence == RANK_DIED)
            report_finding(report,
                           (struct finding){"died", json_pack("[i]", rank),
                                            .advice = "See its own output and its host's log."},
                           "rank %d (%s) was lost during the test: %s", rank,
                           report_host(report->root, rank), member->why);
    }
}

static void add_counters(const struct coordinator *coordinator, int rank, const json_t *risen,
                         json_t *counters)
{
    const char *host = wu_peer_info(coordinator->job, rank, "host");
    const json_t *each;
    size_t index;

    json_array_foreach(risen, index, each)
        json_array_append_new(
            counters, json_pack("{si so sO sO sO}", "rank", rank, "host", report_string(host),
                                "device", json_array_get(each, 0), "name", json_array_get(each, 1),
                                "increase", json_array_get(each, 2)));
}

void coordinator_add_counters(struct coordinator *coordinator, struct report *report)
{
    bool *asked = allocate((size_t)coordinator->size, sizeof *asked), spread = false;
    json_t *counters = json_array();

    for (int rank = 1; rank < coordinator->size && !interrupt_signal(); rank++)
        spread |= asked[rank] =
            coordinator_is_first_on_host(coordinator, rank) &&
            coordinator_order(coordinator, rank, json_pack("{sb}", "counters?", true));
    double deadline = now() + coordinator->limit;
    /* A test within one host has used no port, so their counters are others' business. */
    for (int rank = 0; rank < coordinator->size && spread; rank++) {
        json_t *risen = rank == 0 ? ports_risen_counters(coordinator->counters)
                        : asked[rank]
                            ? coordinator_collect(coordinator, rank, deadline, RANK_CUT_OFF)
                            : NULL;
        add_counters(coordinator, rank, risen, counters);
        json_decref(risen);
    }
    json_object_set_new(report->root, "counters", counters);
    free(asked);
}
