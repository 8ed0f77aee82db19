/* Probes a new group until each receiver has heard each sender. */
#include "mcast/setup.h"
#include "util/text.h"

#define FIRST_ROUND MILLISECOND
#define LONGEST_ROUND (100 * MILLISECOND)

enum { SMALLER_PROBES_AFTER = 4 };

static bool probes(const struct wu_group *group, int rank)
{
    return group->roles[rank] & ROLE_SEND &&
           (group->options.prober == WU_ANY_RANK || group->options.prober == rank);
}

/* A switch may carry less than the hosts can, so common smaller sizes are tried too. */
static int send_probes(struct wu_group *group, int round)
{
    const size_t smaller[] = {(group->options.transport == MCAST_VERBS ? 2048 : 1500 - 48) -
                                  DATAGRAM_HEADER,
                              1024 - DATAGRAM_HEADER};
    static uint8_t zeros[PROBE_MAX];
    int rc = group_put(group, PROBE_NUMBER, zeros, group->max_size, group->max_size);

    for (size_t i = 0; rc >= 0 && round >= SMALLER_PROBES_AFTER && i < COUNT_OF(smaller); i++)
        if (smaller[i] < group->max_size)
            rc = group_put(group, PROBE_NUMBER, zeros, smaller[i], smaller[i]);
    return rc < 0 ? rc : 0;
}

struct probe_result {
    size_t size; /* the largest that came from all the senders that were heard */
    int missed;  /* the first sender that was not, or -1 */
};

static bool is_perfect(const struct wu_group *group, struct probe_result result)
{
    return result.missed < 0 && result.size == group->max_size;
}

static struct probe_result own_result(const struct wu_group *group)
{
    struct probe_result result = {group->max_size, -1};

    for (int rank = group->peers->size - 1; group->options.role & ROLE_RECEIVE && rank >= 0;
         rank--) {
        if (rank == group->peers->rank || !probes(group, rank))
            continue;
        if (group->sources[rank].heard)
            result.size = min_size(result.size, group->sources[rank].heard);
        else
            result.missed = rank;
    }
    return result;
}

static int listen_for_probes(struct wu_group *group, int64_t span)
{
    int64_t deadline = clock_after(span);

    for (bool more = group->options.role & ROLE_RECEIVE; more;) {
        int rc = group_peek(group);
        if (rc < 0)
            return rc;
        group->has_next = false; /* no member sends data yet */
        more = !is_perfect(group, own_result(group)) && group_wait(group, ROLE_RECEIVE, deadline);
    }
    return 0;
}

/* Returns how well the worst receiver hears, and marks the deaf. */
static struct probe_result worst_result(const struct group_setup *setup)
{
    struct wu_group *group = setup->group;
    struct probe_result worst = {group->max_size, -1};

    for (int rank = group->peers->size - 1; rank >= 0; rank--) {
        struct reader record = record_of(setup, rank);
        size_t size = get_number(&record, 4);
        int missed = get_int(&record);
        if (!(group->roles[rank] & ROLE_RECEIVE))
            continue;
        worst.size = min_size(worst.size, size ? size : 1);
        group->sources[rank].deaf = missed >= 0;
        if (missed >= 0)
            worst.missed = missed;
    }
    return worst;
}

static bool is_deaf(const void *group, int rank)
{
    return ((const struct wu_group *)group)->sources[rank].deaf;
}

static int fail_naming_deaf(const struct wu_group *group, int missed)
{
    char ranks[200] = "";
    int count = text_append_ranks(ranks, sizeof ranks, group->peers->size, is_deaf, group);

    return fail(EHOSTUNREACH,
                "rank%s %s %s deaf: in %g s %s heard no probe from rank %d to %s over %s. Look for "
                "a firewall, a switch that snoops with no querier, or the wrong interface "
                "(WIREUP_MULTICAST_INTERFACE); require=none goes on without them",
                count > 1 ? "s" : "", ranks, count > 1 ? "are" : "is",
                in_seconds(group->peers->settings->probe_timeout), count > 1 ? "the first" : "it",
                missed, group->address, mcast_transport_names[group->options.transport]);
}

/* Time is counted in rounds, so a rank that was stopped for a while is not taken for deaf. */
int probe_members(struct group_setup *setup)
{
    struct wu_group *group = setup->group;
    int64_t span = FIRST_ROUND, left = group->peers->settings->probe_timeout;
    struct probe_result worst;

    for (int round = 0;; round++, span = earlier(span + span / 2, LONGEST_ROUND)) {
        struct writer record = own_record(setup);
        int rc = probes(group, group->peers->rank) ? send_probes(group, round) : 0;
        if (rc == 0)
            rc = listen_for_probes(group, span);
        struct probe_result own = own_result(group);
        put_number(&record, own.size, 4);
        put_number(&record, (uint32_t)own.missed, 4);
        put_number(&record, (left -= span) <= 0, 1);
        if ((rc = gather_records(setup, rc)) < 0)
            return rc;
        worst = worst_result(setup);
        bool time_left = false; /* the ranks' settings may differ */
        for (int rank = 0; rank < group->peers->size; rank++)
            time_left |= group->roles[rank] && !record_of(setup, rank).at[8];
        if (is_perfect(group, worst) || !time_left)
            break;
    }
    if (worst.size < group->max_size && group->peers->rank == 0)
        log_say(group->peers->log, LOG_WARNING,
                "datagrams of %zu bytes to %s do not reach every member, though %zu do: a switch "
                "or router has a smaller MTU than the hosts",
                group->max_size, group->address, worst.size);
    group->max_size = worst.size;
    return worst.missed < 0 || group->options.allows_deaf ? 0
                                                          : fail_naming_deaf(group, worst.missed);
}
