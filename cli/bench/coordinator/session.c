/* One run of a test. */
#include "bench/coordinator/session.h"

#include "bench/coordinator/startup.h"
#include "launch/launcher.h"
#include "output/formats.h"
#include "output/load.h"

#include "util/settings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct session {
    const struct command *command;
    struct options *options;
    struct coordinator coordinator;
    struct report report;
};

/* Settings of rank 0 that --join takes over. The rest are about one host, or about the join. */
static const char *const shared_settings[] = {
    "transports",    "single_copy", "max_transfer",   "peer_timeout",     "connect",
    "ports",         "broadcast",   "multicast_hops", "multicast_buffer", "multicast_offload",
    "probe_timeout", "spin"};

/* ---- Rank 0 ---- */

static json_t *settings_to_share(const struct options *options)
{
    json_t *settings = json_object();

    for (size_t i = 0; options->listen && i < COUNT_OF(shared_settings); i++)
        if (json_object_get(options->settings, shared_settings[i]))
            json_object_set(settings, shared_settings[i],
                            json_object_get(options->settings, shared_settings[i]));
    return settings;
}

/* `nodes` holds the lowest rank for each place so far. */
static void find_node(struct coordinator *coordinator, int rank, const char *place, json_t *nodes)
{
    if (*place && !json_object_get(nodes, place))
        json_object_set_new(nodes, place, json_integer(rank));
    if (*place)
        coordinator->members[rank].node = (int)field_number(nodes, place);
}

static void hand_out_plan(struct session *session, json_t *settings)
{
    struct coordinator *coordinator = &session->coordinator;
    json_t *nodes = json_object();

    coordinator_connect(coordinator);
    find_node(coordinator, 0, startup_host_id().text, nodes);
    coordinator->members[0].prefers_shm = startup_prefers_shm();
    for (int rank = 1; rank < coordinator->size; rank++)
        coordinator_order(coordinator, rank,
                          json_pack("{ss sO sO*}", "test", session->command->name, "options",
                                    session->options->plan, "settings", settings));
    double deadline = now() + coordinator->limit;
    for (int rank = 1; rank < coordinator->size; rank++) {
        json_t *reply = coordinator_collect(coordinator, rank, deadline, RANK_DIED);
        coordinator->members[rank].wants_report = json_is_true(json_object_get(reply, "report"));
        coordinator->members[rank].prefers_shm = json_is_true(json_object_get(reply, "shm"));
        find_node(coordinator, rank, field_text(reply, "place"), nodes);
        if (json_object_get(reply, "error"))
            report_failure(&session->report, STATUS_CANNOT_RUN, NULL, "rank %d: %s", rank,
                           field_text(reply, "error"));
        json_decref(reply);
    }
    json_decref(nodes);
}

/* A job's settings are fixed when it joins, so to use those of rank 0 the ranks join once more. */
static bool share_settings(struct session *session)
{
    static const char *const briefly[] = {"join_timeout=10", NULL}; /* all are at hand now */
    json_t *settings = settings_to_share(session->options);
    bool joined = true;

    if (json_object_size(settings)) {
        hand_out_plan(session, settings);
        int present = 0;
        for (int rank = 0; rank < session->coordinator.size; rank++)
            present += coordinator_has(&session->coordinator, rank);
        if (present > 1 && session->report.status == STATUS_OK) {
            coordinator_close(&session->coordinator);
            joined = startup_join(&session->coordinator, briefly, &session->report);
        }
    }
    json_decref(settings);
    return joined;
}

static void bid_farewell(struct session *session, int status)
{
    struct coordinator *coordinator = &session->coordinator;
    char *copy = NULL;
    size_t size;

    for (int rank = 1; rank < coordinator->size; rank++) {
        bool wanted = coordinator->members[rank].wants_report;
        FILE *file = wanted && !copy ? open_memstream(&copy, &size) : NULL;
        if (file) {
            json_write(file, &session->report, session->options->outputs.abridge);
            fclose(file);
        }
        coordinator_order(coordinator, rank,
                          json_pack("{si ss*}", "status", status, "report", wanted ? copy : NULL));
    }
    free(copy);
}

static int lead(struct session *session)
{
    const struct options *options = session->options;
    struct report *report = &session->report;
    struct coordinator *coordinator = &session->coordinator;

    if (!share_settings(session))
        return report_deliver(report, &options->outputs);
    /* Some launchers tell the size only in the join. */
    if (coordinator->size < session->command->test->fewest_ranks) {
        report_failure(report, STATUS_USAGE, NULL, "this test needs %d ranks or more, and has %d",
                       session->command->test->fewest_ranks, coordinator->size);
        return report_deliver(report, &options->outputs);
    }
    if (report->status == STATUS_OK)
        hand_out_plan(session, NULL);
    if (report->status == STATUS_OK)
        session->command->test->lead(coordinator, &options->test, report);
    coordinator_poll_deaths(coordinator);
    coordinator_add_ranks(coordinator, report);
    coordinator_add_counters(coordinator, report);
    if (interrupt_signal())
        report_interruption(report);

    /* Report first: a launcher may end us as soon as the others have gone. */
    int status = report_deliver(report, &options->outputs);
    bid_farewell(session, status);
    return status;
}

/* ---- The other ranks ---- */

static bool wants_report(const struct options *options)
{
    return options->join &&
           (options->outputs.json || options->outputs.csv || options->outputs.html);
}

/* Returns what is wrong with the plan, or NULL. */
static const char *adopt_plan(struct session *session, const json_t *plan)
{
    const struct command *command = command_find(field_text(plan, "test"));

    if (!command || !command->test ||
        !options_adopt(session->options, command->options, json_object_get(plan, "options")))
        return "its wireup does not know this test as rank 0 does: use one version on all hosts";
    session->command = command;
    session->report.layout = command->layout;
    return NULL;
}

static bool join_again(struct session *session, const json_t *settings)
{
    char variable[64], rank[16];

    /* What this rank's own command line says still holds. */
    for (size_t i = 0; i < COUNT_OF(shared_settings); i++) {
        const char *name = shared_settings[i];
        setting_variable(name, variable, sizeof variable);
        if (json_object_get(settings, name) && !json_object_get(session->options->settings, name))
            setenv(variable, field_text(settings, name), 1);
    }
    snprintf(rank, sizeof rank, "%d", session->coordinator.rank);
    setenv("WIREUP_RANK", rank, 1);
    coordinator_close(&session->coordinator);
    return startup_join(&session->coordinator, NULL, &session->report);
}

/* Returns whether there is a test to run. */
static bool await_plan(struct session *session)
{
    for (json_t *plan; (plan = coordinator_next_order(&session->coordinator, INFINITY));) {
        const char *error = adopt_plan(session, plan);
        const json_t *settings = json_object_get(plan, "settings");
        coordinator_reply(&session->coordinator,
                          json_pack("{sb sb ss ss*}", "report", wants_report(session->options),
                                    "shm", startup_prefers_shm(), "place", startup_host_id().text,
                                    "error", error));
        bool ready = !error && !settings;
        bool lost = !error && settings && !join_again(session, settings);
        json_decref(plan);
        if (ready || lost)
            return ready;
    }
    return false;
}

static int take_farewell(struct session *session, const json_t *farewell)
{
    static const char *const outcomes[] = {"no fault found", "it found a fault", "bad usage",
                                           "it did not run to the end"};
    const struct options *options = session->options;
    struct report *report = &session->report;
    struct report copy;

    report->status = (enum status)((int)field_number(farewell, "status") & STATUS_CANNOT_RUN);
    if (report_parse(&copy, field_text(farewell, "report"), "the report") < 0) {
        say("%s is over: %s. Rank 0 has the report", session->command->name,
            outcomes[report->status]);
        return report->status;
    }
    copy.status = report->status;
    int status = report_deliver(&copy, &options->outputs);
    report_close(&copy);
    return status;
}

static int follow(struct session *session)
{
    struct report *report = &session->report;
    struct coordinator *coordinator = &session->coordinator;

    if (await_plan(session))
        session->command->test->follow(coordinator, &session->options->test);
    if (!startup_prints())
        return STATUS_OK;
    if (coordinator->farewell)
        return take_farewell(session, coordinator->farewell);
    if (interrupt_signal())
        report_interruption(report);
    else if (coordinator->job)
        report_failure(report, STATUS_CANNOT_RUN, NULL, "rank %d has lost rank 0: %s",
                       coordinator->rank, wu_error());
    /* Ranks that were given one command line may share the file too, and it is rank 0's. */
    return report_deliver(report, session->options->join ? &session->options->outputs : NULL);
}

/* ---- Every rank ---- */

static int take_part(struct session *session)
{
    const struct options *options = session->options;
    int ranks = options->ranks ? options->ranks : DEFAULT_RANKS;

    interrupt_catch();
    raise_descriptor_limit();
    if (options->listen && ranks > 1)
        say("waiting at %s for %d more rank%s, started with: wireup %.*s --join ADDRESS",
            options->root.text, ranks - 1, plural(ranks - 1),
            (int)strcspn(session->command->name, " "), session->command->name);
    if (options->join && json_array_size(options->plan))
        say("warning: with --join the test's options come from rank 0, so these have no effect");
    if (!startup_join(&session->coordinator, NULL, &session->report))
        return report_deliver(&session->report, startup_prints() ? &options->outputs : NULL);

    int status = session->coordinator.rank == 0 ? lead(session) : follow(session);
    coordinator_close(&session->coordinator);
    return status;
}

int session_run(const struct command *command, struct options *options)
{
    struct session session = {.command = command, .options = options};

    report_open(&session.report, command->name, command->layout);
    int status = take_part(&session);
    report_close(&session.report);
    return status;
}
