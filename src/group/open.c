/* Opens a group: the ranks agree on an address and a medium, and probe until each receiver has
 * heard each sender. Every decision is taken from figures that all ranks have, so all take it. */
#include "base/text.h"
#include "group/group.h"

#include <stdio.h>
#include <stdlib.h>

#define STANDALONE_ID UINT64_C(0x3173707565726977) /* "wireups1" */
#define FIRST_ROUND MILLISECOND
#define LONGEST_ROUND (100 * MILLISECOND)

enum { VOTE_SIZE = 32, SMALLER_PROBES_AFTER = 4, PROBE_MAX = 65536 };

struct opening {
    struct wu_group *group;
    struct collectives *collectives;
    uint8_t *votes; /* every rank's, from the last poll */
    int64_t deadline;
    uint64_t seed;
    bool broken; /* a collective has failed, so nothing more can be agreed */
};

static struct writer own_vote(const struct opening *opening)
{
    return writer_on(opening->votes + (size_t)opening->group->peers->rank * VOTE_SIZE + 2,
                     VOTE_SIZE - 2);
}

static struct reader vote_of(const struct opening *opening, int rank)
{
    return reader_on(opening->votes + (size_t)rank * VOTE_SIZE + 2, VOTE_SIZE - 2);
}

/* Gathers the votes. If any rank has an error, all return the first one, with its text. */
static int poll_ranks(struct opening *opening, int error)
{
    const struct peers *peers = opening->group->peers;
    struct writer own = writer_on(opening->votes + (size_t)peers->rank * VOTE_SIZE, 2);
    char text[ERROR_MAX] = "", name[PEER_NAME_MAX];
    int rank = 0, code = 0;

    put_number(&own, (uint64_t)-error, 2);
    if (error)
        text_copy(text, sizeof text, error_text());
    int rc = collective_gather(opening->collectives, "wu_group_open", opening->votes, VOTE_SIZE,
                               NULL, opening->deadline);
    for (; rc == 0 && rank < peers->size; rank++) {
        struct reader vote = reader_on(opening->votes + (size_t)rank * VOTE_SIZE, 2);
        if ((code = (int)get_number(&vote, 2)))
            break;
    }
    if (code)
        rc = collective_broadcast(opening->collectives, rank, text, sizeof text, opening->deadline);
    opening->broken = rc < 0;
    if (rc < 0 || !code)
        return rc;
    text[sizeof text - 1] = '\0';
    return fail(code, "%s: %s", peer_name(peers, rank, name), text);
}

static bool has_ipv4(const struct card *card)
{
    for (int i = 0; i < card->address_count; i++)
        if (card->addresses[i].any.sa_family == AF_INET &&
            !address_is_loopback(&card->addresses[i]))
            return true;
    return false;
}

/* Ranks on one host have IPv4 on its loopback. */
static bool all_have_ipv4(const struct wu_group *group)
{
    struct card first, card;
    bool all = true, apart = false, seen = false;

    for (int rank = 0; rank < group->peers->size; rank++) {
        if (!group->roles[rank] || !peers_card(group->peers, rank, &card))
            continue;
        if (!seen)
            first = card;
        seen = true;
        all &= has_ipv4(&card);
        apart |= !card_same_host(&first, &card);
    }
    return all || !apart;
}

/* A rank that leaves a setting out takes it from those that give it. */
static int merge_wish(struct wu_group *group, int rank, struct reader vote, struct wish *merged)
{
    struct group_address address;

    group->roles[rank] = get_number(&vote, 1) & ROLE_BOTH;
    uint64_t medium = get_number(&vote, 1), requires_all = get_number(&vote, 1);
    address.port = (int)get_number(&vote, 2);
    get_bytes(&vote, address.bytes, sizeof address.bytes);

    bool clash =
        (medium && (medium > MEDIA || (merged->medium != MEDIA && merged->medium != medium - 1))) ||
        (address.port && merged->has_address &&
         memcmp(&address, &merged->address, sizeof address) != 0);
    if (clash)
        return fail(EINVAL,
                    "rank %d asks for another address or transport than a rank before it: give "
                    "every rank the same",
                    rank);
    if (medium)
        merged->medium = (enum medium_id)(medium - 1);
    if (address.port)
        merged->address = address;
    merged->has_address |= address.port != 0;
    merged->allows_deaf &= !requires_all;
    return 0;
}

static int agree_on_wish(struct opening *opening, int error)
{
    struct wu_group *group = opening->group;
    struct wish *wish = &group->wish;
    struct writer vote = own_vote(opening);

    put_number(&vote, wish->role, 1);
    put_number(&vote, wish->medium == MEDIA ? 0 : wish->medium + 1, 1);
    put_number(&vote, !wish->allows_deaf, 1);
    put_number(&vote, wish->has_address ? (uint64_t)wish->address.port : 0, 2);
    put_bytes(&vote, wish->address.bytes, sizeof wish->address.bytes);

    int rc = poll_ranks(opening, error);
    wish->medium = MEDIA;
    wish->has_address = false;
    for (int rank = 0; rc == 0 && rank < group->peers->size; rank++)
        rc = merge_wish(group, rank, vote_of(opening, rank), wish);
    if (rc == 0 && !wish->has_address)
        wish->address = group_address_derive(opening->seed, all_have_ipv4(group));
    if (rc == 0)
        group_address_text(&wish->address, group->address);
    return rc;
}

static int join_medium(struct opening *opening, enum medium_id id, bool insisted)
{
    struct wu_group *group = opening->group;
    const struct wish *wish = &group->wish;
    struct medium_request request = {.peers = group->peers,
                                     .address = wish->address,
                                     .role = wish->role,
                                     .roles = wish->standalone ? NULL : group->roles,
                                     .insisted = insisted};
    struct writer vote = own_vote(opening);
    struct medium *medium = NULL;
    int rc = wish->role ? medium_open(id, &request, &medium) : 0;

    if (rc == 0 && medium)
        rc = group_attach(group, medium);
    put_number(&vote, rc == 0 && medium ? medium->max_size - DATAGRAM_HEADER : 0, 4);
    put_number(&vote, rc == 0 && medium ? medium->backlog : 0, 4);
    if ((rc = poll_ranks(opening, rc)) < 0)
        return rc;
    group->max_size = PROBE_MAX;
    group->backlog = UINT32_MAX;
    for (int rank = 0; rank < group->peers->size; rank++) {
        struct reader theirs = vote_of(opening, rank);
        size_t max_size = get_number(&theirs, 4), backlog = get_number(&theirs, 4);
        if (max_size)
            group->max_size = min_size(group->max_size, max_size);
        if (backlog)
            group->backlog = min_size(group->backlog, backlog);
    }
    return 0;
}

static bool probes(const struct wu_group *group, int rank)
{
    return group->roles[rank] & ROLE_SEND &&
           (group->wish.prober == WU_ANY_RANK || group->wish.prober == rank);
}

/* A switch may carry less than the hosts can, so common smaller sizes are tried too. */
static int send_probes(struct wu_group *group, int round)
{
    const size_t smaller[] = {(group->wish.medium == MEDIUM_VERBS ? 2048 : 1500 - 48) -
                                  DATAGRAM_HEADER,
                              1024 - DATAGRAM_HEADER};
    static uint8_t zeros[PROBE_MAX];
    int rc = group_put(group, PROBE_NUMBER, zeros, group->max_size, group->max_size);

    for (size_t i = 0; rc >= 0 && round >= SMALLER_PROBES_AFTER && i < COUNT_OF(smaller); i++)
        if (smaller[i] < group->max_size)
            rc = group_put(group, PROBE_NUMBER, zeros, smaller[i], smaller[i]);
    return rc < 0 ? rc : 0;
}

struct hearing {
    size_t size; /* the largest that came from all the senders that were heard */
    int missed;  /* the first sender that was not, or -1 */
};

static bool is_perfect(const struct wu_group *group, struct hearing hearing)
{
    return hearing.missed < 0 && hearing.size == group->max_size;
}

static struct hearing own_hearing(const struct wu_group *group)
{
    struct hearing hearing = {group->max_size, -1};

    for (int rank = group->peers->size - 1; group->wish.role & ROLE_RECEIVE && rank >= 0; rank--) {
        if (rank == group->peers->rank || !probes(group, rank))
            continue;
        if (group->sources[rank].heard)
            hearing.size = min_size(hearing.size, group->sources[rank].heard);
        else
            hearing.missed = rank;
    }
    return hearing;
}

static int listen_for_probes(struct wu_group *group, int64_t span)
{
    int64_t deadline = clock_after(span);

    for (bool more = group->wish.role & ROLE_RECEIVE; more;) {
        int rc = group_peek(group);
        if (rc < 0)
            return rc;
        group->has_next = false; /* no member sends data yet */
        more = !is_perfect(group, own_hearing(group)) && group_wait(group, ROLE_RECEIVE, deadline);
    }
    return 0;
}

/* Returns how well the worst receiver hears, and marks the deaf. */
static struct hearing tally(const struct opening *opening)
{
    struct wu_group *group = opening->group;
    struct hearing worst = {group->max_size, -1};

    for (int rank = group->peers->size - 1; rank >= 0; rank--) {
        struct reader vote = vote_of(opening, rank);
        size_t size = get_number(&vote, 4);
        int missed = get_int(&vote);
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

static int name_the_deaf(const struct wu_group *group, int missed)
{
    char ranks[200] = "";
    int count = text_append_ranks(ranks, sizeof ranks, group->peers->size, is_deaf, group);

    return fail(EHOSTUNREACH,
                "rank%s %s %s deaf: in %g s %s heard no probe from rank %d to %s over %s. Look for "
                "a firewall, a switch that snoops with no querier, or the wrong interface "
                "(WIREUP_MULTICAST_INTERFACE); require=none goes on without them",
                count > 1 ? "s" : "", ranks, count > 1 ? "are" : "is",
                in_seconds(group->peers->settings->probe_timeout), count > 1 ? "the first" : "it",
                missed, group->address, medium_names[group->wish.medium]);
}

/* Time is counted in rounds, so a rank that was stopped for a while is not taken for deaf. */
static int probe(struct opening *opening)
{
    struct wu_group *group = opening->group;
    int64_t span = FIRST_ROUND, left = group->peers->settings->probe_timeout;
    struct hearing worst;

    for (int round = 0;; round++, span = earlier(span + span / 2, LONGEST_ROUND)) {
        struct writer vote = own_vote(opening);
        int rc = probes(group, group->peers->rank) ? send_probes(group, round) : 0;
        if (rc == 0)
            rc = listen_for_probes(group, span);
        struct hearing own = own_hearing(group);
        put_number(&vote, own.size, 4);
        put_number(&vote, (uint32_t)own.missed, 4);
        put_number(&vote, (left -= span) <= 0, 1);
        if ((rc = poll_ranks(opening, rc)) < 0)
            return rc;
        worst = tally(opening);
        bool patient = false; /* the ranks' settings may differ */
        for (int rank = 0; rank < group->peers->size; rank++)
            patient |= group->roles[rank] && !vote_of(opening, rank).at[8];
        if (is_perfect(group, worst) || !patient)
            break;
    }
    if (worst.size < group->max_size && group->peers->rank == 0)
        log_say(group->peers->log, LOG_WARNING,
                "datagrams of %zu bytes to %s do not reach every member, though %zu do: a switch "
                "or router has a smaller MTU than the hosts",
                group->max_size, group->address, worst.size);
    group->max_size = worst.size;
    return worst.missed < 0 || group->wish.allows_deaf ? 0 : name_the_deaf(group, worst.missed);
}

static int choose_medium(struct opening *opening)
{
    struct wu_group *group = opening->group;
    enum medium_id first = group->wish.medium == MEDIA ? 0 : group->wish.medium;
    enum medium_id last = group->wish.medium == MEDIA ? MEDIA - 1 : first;

    text_copy(group->reason, sizeof group->reason,
              first == last ? "it was asked for" : "every member has it");
    for (enum medium_id id = first;; id++) {
        group->wish.medium = id;
        int rc = join_medium(opening, id, first == last);
        if (rc == 0 && !group->wish.standalone)
            rc = probe(opening);
        if (rc == 0 || id == last || opening->broken)
            return rc;
        snprintf(group->reason, sizeof group->reason, "not %s: %.900s", medium_names[id],
                 error_text());
        if (rc != -ENODEV && group->peers->rank == 0)
            log_say(group->peers->log, LOG_WARNING, "the group %s falls back to %s; %s",
                    group->address, medium_names[id + 1], group->reason);
        group_detach(group);
        memset(group->sources, 0, (size_t)group->source_count * sizeof *group->sources);
    }
}

static void identify(struct opening *opening)
{
    struct wu_group *group = opening->group;
    uint8_t key[SECRET_SIZE], count[8];
    struct writer writer = writer_on(count, sizeof count);
    struct reader reader = reader_on(key, sizeof key);

    put_number(&writer, group->groups->opened++, sizeof count);
    memcpy(key, group->peers->identity.key, sizeof key);
    secret_mix(key, "group", count, sizeof count);
    group->id = get_number(&reader, 8);
    opening->seed = get_number(&reader, 8);
    group->name = (uint32_t)group->peers->rank;
    group->source_count = group->peers->size;
    if (group->wish.standalone) {
        group->id = STANDALONE_ID;
        group->source_count = 0;
        secret_random(&group->name, sizeof group->name);
    }
}

int group_open(struct groups *groups, const struct wish *wish, int error, int64_t deadline,
               struct wu_group **out)
{
    struct peers *peers = groups->collectives->messenger->peers;
    struct wu_group *group = calloc(1, sizeof *group);
    struct opening opening = {.group = group,
                              .collectives = groups->collectives,
                              .votes = calloc((size_t)peers->size, VOTE_SIZE),
                              .deadline = deadline};
    int rc;

    if (!error && wish->standalone && peers->size > 1)
        error = fail(EINVAL,
                     "standalone=yes is for a job of one rank, and this has %d: leave it "
                     "out, or start each process on its own",
                     peers->size);
    if (group) {
        *group = (struct wu_group){.groups = groups, .peers = peers, .wish = *wish};
        group->roles = calloc((size_t)peers->size, sizeof *group->roles);
        group->sources = calloc((size_t)peers->size, sizeof *group->sources);
        list_append(&groups->all, &group->link);
    }
    if (!group || !group->roles || !group->sources || !opening.votes) {
        rc = collective_abort(groups->collectives, "wu_group_open", fail_memory("a group"));
    } else {
        identify(&opening);
        if ((rc = agree_on_wish(&opening, error)) == 0)
            rc = choose_medium(&opening);
    }
    free(opening.votes);
    if (rc < 0 && group)
        group_close(group);
    *out = rc < 0 ? NULL : group;
    return rc;
}
