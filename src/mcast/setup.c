/* Opens a group: the ranks agree on an address, and on the best transport that passes the
 * probes. */
#include "mcast/group.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

enum { SETUP_RECORD_SIZE = 32, PROBE_MAX = 65536 };

/* A group while it opens. */
struct group_setup {
    struct wu_group *group;
    struct collectives *collectives;
    uint8_t *records; /* every rank's, as last gathered */
    int64_t deadline;
    uint64_t seed;
    bool broken; /* a collective has failed, so nothing more can be agreed */
};

/* ---- Agreeing ----
 *
 * In each step every rank writes a record, and an allgather gives all records to all ranks, so that
 * they take the same decisions. A record is an errno, and then what its step has to say. */

enum { ERRNO_SIZE = 2 };

static uint8_t *record_at(const struct group_setup *setup, int rank)
{
    return setup->records + (size_t)rank * SETUP_RECORD_SIZE;
}

static struct writer own_record(const struct group_setup *setup)
{
    return writer_on(record_at(setup, setup->group->peers->rank) + ERRNO_SIZE,
                     SETUP_RECORD_SIZE - ERRNO_SIZE);
}

static struct reader record_of(const struct group_setup *setup, int rank)
{
    return reader_on(record_at(setup, rank) + ERRNO_SIZE, SETUP_RECORD_SIZE - ERRNO_SIZE);
}

/* Collective. If any rank has an error, all return the first one, with its text. */
static int gather_records(struct group_setup *setup, int error)
{
    const struct peers *peers = setup->group->peers;
    struct writer own = writer_on(record_at(setup, peers->rank), ERRNO_SIZE);
    char text[ERROR_MAX] = "", name[PEER_NAME_MAX];
    int rank = 0, code = 0;

    put_number(&own, (uint64_t)-error, ERRNO_SIZE);
    if (error)
        text_copy(text, sizeof text, error_text());
    int rc = collective_allgather(setup->collectives, CALL_GROUP_OPEN, setup->records,
                                  SETUP_RECORD_SIZE, NULL, setup->deadline);
    for (; rc == 0 && rank < peers->size; rank++) {
        struct reader record = reader_on(record_at(setup, rank), ERRNO_SIZE);
        if (!peers_is_absent(peers, rank) && (code = (int)get_number(&record, ERRNO_SIZE)))
            break;
    }
    if (code)
        rc = collective_broadcast(setup->collectives, CALL_GROUP_OPEN,
                                  member_of_rank(setup->collectives, rank), text, sizeof text,
                                  setup->deadline);
    setup->broken = rc < 0;
    if (rc < 0 || !code)
        return rc;
    text[sizeof text - 1] = '\0';
    return fail(code, "%s: %s", peer_name(peers, rank, name), text);
}

/* ---- Probing, until each receiver has heard each sender ---- */

#define FIRST_ROUND MILLISECOND
#define LONGEST_ROUND (100 * MILLISECOND)

enum { SMALLER_PROBES_AFTER = 4 };

static bool sends_probes(const struct wu_group *group, int rank)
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
        if (rank == group->peers->rank || !sends_probes(group, rank))
            continue;
        if (group->sources[rank].heard)
            result.size = min_size(result.size, group->sources[rank].heard);
        else
            result.missed = rank;
    }
    return result;
}

static bool has_heard_all(void *group)
{
    return is_perfect(group, own_result(group));
}

static int listen_for_probes(struct wu_group *group, int64_t span)
{
    int64_t deadline = clock_after(span);

    for (bool more = group->options.role & ROLE_RECEIVE; more;) {
        int rc = group_peek(group);
        if (rc < 0)
            return rc;
        group->has_next = false; /* no member sends data yet */
        more = !has_heard_all(group) &&
               group_wait(group, ROLE_RECEIVE, has_heard_all, group, deadline);
    }
    return 0;
}

/* Combines the ranks' results into the worst, and marks the deaf ranks. */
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

/* Collective. Marks the deaf ranks, and lowers the group's `max_size` to what reaches the others.
 * Time is counted in rounds, so a rank that was stopped for a while is not taken for deaf. */
static int probe_members(struct group_setup *setup)
{
    struct wu_group *group = setup->group;
    int64_t span = FIRST_ROUND, left = group->peers->settings->probe_timeout;
    struct probe_result worst;

    for (int round = 0;; round++, span = earlier(span + span / 2, LONGEST_ROUND)) {
        struct writer record = own_record(setup);
        int rc = sends_probes(group, group->peers->rank) ? send_probes(group, round) : 0;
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

/* ---- The steps ---- */

#define STANDALONE_ID UINT64_C(0x3173707565726977) /* "wireups1" */

static bool has_ipv4(const struct peer_address *peer_address)
{
    for (int i = 0; i < peer_address->address_count; i++)
        if (peer_address->addresses[i].any.sa_family == AF_INET &&
            !address_is_loopback(&peer_address->addresses[i]))
            return true;
    return false;
}

/* Ranks on one host have IPv4 on its loopback. */
static bool all_have_ipv4(const struct wu_group *group)
{
    struct peer_address first, peer_address;
    bool all = true, apart = false, seen = false;

    for (int rank = 0; rank < group->peers->size; rank++) {
        if (!group->roles[rank] || !peers_address(group->peers, rank, &peer_address))
            continue;
        if (!seen)
            first = peer_address;
        seen = true;
        all &= has_ipv4(&peer_address);
        apart |= !peer_address_same_host(&first, &peer_address);
    }
    return all || !apart;
}

/* A rank that leaves a setting out takes it from those that give it. */
static int merge_options(struct wu_group *group, int rank, struct reader record,
                         struct group_options *merged)
{
    struct group_address address = merged->address; /* for its zone, which is this host's own */

    group->roles[rank] = get_number(&record, 1) & ROLE_BOTH;
    uint64_t transport = get_number(&record, 1), requires_all = get_number(&record, 1);
    address.port = (int)get_number(&record, 2);
    get_bytes(&record, address.bytes, sizeof address.bytes);

    bool clash =
        (transport && (transport > MCAST_TRANSPORTS || (merged->transport != MCAST_TRANSPORTS &&
                                                        merged->transport != transport - 1))) ||
        (address.port && merged->has_address &&
         memcmp(&address, &merged->address, sizeof address) != 0);
    if (clash)
        return fail(EINVAL,
                    "rank %d asks for another address or transport than a rank before it: give "
                    "every rank the same",
                    rank);
    if (transport)
        merged->transport = (enum mcast_transport_id)(transport - 1);
    if (address.port)
        merged->address = address;
    merged->has_address |= address.port != 0;
    merged->allows_deaf &= !requires_all;
    return 0;
}

static int agree_on_options(struct group_setup *setup, int error)
{
    struct wu_group *group = setup->group;
    struct group_options *options = &group->options;
    struct writer record = own_record(setup);

    put_number(&record, options->role, 1);
    put_number(&record, options->transport == MCAST_TRANSPORTS ? 0 : options->transport + 1, 1);
    put_number(&record, !options->allows_deaf, 1);
    put_number(&record, options->has_address ? (uint64_t)options->address.port : 0, 2);
    put_bytes(&record, options->address.bytes, sizeof options->address.bytes);

    int rc = gather_records(setup, error);
    options->transport = MCAST_TRANSPORTS;
    options->has_address = false;
    for (int rank = 0; rc == 0 && rank < group->peers->size; rank++)
        rc = merge_options(group, rank, record_of(setup, rank), options);
    if (rc == 0 && !options->has_address)
        options->address = group_address_derive(setup->seed, all_have_ipv4(group));
    if (rc == 0)
        group_address_text(&options->address, group->address);
    return rc;
}

static int open_endpoints(struct group_setup *setup, enum mcast_transport_id id, bool forced)
{
    struct wu_group *group = setup->group;
    const struct group_options *options = &group->options;
    struct mcast_request request = {.peers = group->peers,
                                    .address = options->address,
                                    .role = options->role,
                                    .roles = options->standalone ? NULL : group->roles,
                                    .forced = forced,
                                    .filter = options->filter};
    struct writer record = own_record(setup);
    struct mcast_endpoint *endpoint = NULL;
    int rc = options->role ? mcast_endpoint_open(id, &request, &endpoint) : 0;

    if (rc == 0 && endpoint)
        rc = group_attach(group, endpoint);
    put_number(&record, rc == 0 && endpoint ? endpoint->max_size - DATAGRAM_HEADER : 0, 4);
    put_number(&record, rc == 0 && endpoint ? endpoint->backlog : 0, 4);
    if ((rc = gather_records(setup, rc)) < 0)
        return rc;
    group->max_size = PROBE_MAX;
    group->backlog = UINT32_MAX;
    for (int rank = 0; rank < group->peers->size; rank++) {
        struct reader theirs = record_of(setup, rank);
        size_t max_size = get_number(&theirs, 4), backlog = get_number(&theirs, 4);
        if (max_size)
            group->max_size = min_size(group->max_size, max_size);
        if (backlog)
            group->backlog = min_size(group->backlog, backlog);
    }
    return 0;
}

static int choose_transport(struct group_setup *setup)
{
    struct wu_group *group = setup->group;
    enum mcast_transport_id first =
        group->options.transport == MCAST_TRANSPORTS ? 0 : group->options.transport;
    enum mcast_transport_id last =
        group->options.transport == MCAST_TRANSPORTS ? MCAST_TRANSPORTS - 1 : first;

    text_copy(group->reason, sizeof group->reason,
              first == last ? "it was asked for" : "every member has it");
    for (enum mcast_transport_id id = first;; id++) {
        group->options.transport = id;
        int rc = open_endpoints(setup, id, first == last);
        if (rc == 0 && !group->options.standalone)
            rc = probe_members(setup);
        if (rc == 0 || id == last || setup->broken)
            return rc;
        snprintf(group->reason, sizeof group->reason, "not %s: %.900s", mcast_transport_names[id],
                 error_text());
        if (rc != -ENODEV && group->peers->rank == 0)
            log_say(group->peers->log, LOG_WARNING, "the group %s falls back to %s; %s",
                    group->address, mcast_transport_names[id + 1], group->reason);
        group_detach(group);
        memset(group->sources, 0, (size_t)group->source_count * sizeof *group->sources);
    }
}

static void identify(struct group_setup *setup)
{
    struct wu_group *group = setup->group;
    uint8_t key[SECRET_SIZE], count[8];
    struct writer writer = writer_on(count, sizeof count);
    struct reader reader = reader_on(key, sizeof key);

    put_number(&writer, group->groups->opened++, sizeof count);
    memcpy(key, group->peers->identity.key, sizeof key);
    secret_mix(key, "group", count, sizeof count);
    group->id = get_number(&reader, 8);
    setup->seed = get_number(&reader, 8);
    group->sender_id = (uint32_t)group->peers->rank;
    group->source_count = group->peers->size;
    if (group->options.standalone) {
        group->id = STANDALONE_ID;
        group->source_count = 0;
        secret_random(&group->sender_id, sizeof group->sender_id);
    }
}

int group_open(struct groups *groups, const struct group_options *options, int error,
               int64_t deadline, struct wu_group **out)
{
    struct peers *peers = groups->collectives->proto->peers;
    struct wu_group *group = calloc(1, sizeof *group);
    struct group_setup setup = {.group = group,
                                .collectives = groups->collectives,
                                .records = calloc((size_t)peers->size, SETUP_RECORD_SIZE),
                                .deadline = deadline};
    int rc;

    if (!error && options->standalone && peers->size > 1)
        error = fail(EINVAL,
                     "standalone=yes is for a job of one rank, and this has %d: leave it "
                     "out, or start each process on its own",
                     peers->size);
    if (!error && peers->settings->encrypt == ENCRYPT_ALL)
        error = fail(
            EINVAL,
            "multicast is not encrypted, so encrypt=all refuses it: set encrypt=tcp to allow it");
    if (group) {
        *group = (struct wu_group){.groups = groups, .peers = peers, .options = *options};
        group->roles = calloc((size_t)peers->size, sizeof *group->roles);
        group->sources = calloc((size_t)peers->size, sizeof *group->sources);
        list_append(&groups->all, &group->link);
    }
    if (!group || !group->roles || !group->sources || !setup.records) {
        rc = collective_abort(groups->collectives, CALL_GROUP_OPEN, fail_memory("a group"));
    } else {
        identify(&setup);
        if ((rc = agree_on_options(&setup, error)) == 0)
            rc = choose_transport(&setup);
    }
    free(setup.records);
    if (rc < 0 && group)
        group_close(group);
    *out = rc < 0 ? NULL : group;
    return rc;
}
