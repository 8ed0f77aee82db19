/* Opens a group: the ranks agree on an address, and on the best medium that passes the probes. */
#include "mcast/opening.h"
#include "util/text.h"

#include <stdio.h>
#include <stdlib.h>

#define STANDALONE_ID UINT64_C(0x3173707565726977) /* "wireups1" */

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
    struct group_address address = merged->address; /* for its zone, which is this host's own */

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
    struct writer vote = vote_own(opening);

    put_number(&vote, wish->role, 1);
    put_number(&vote, wish->medium == MEDIA ? 0 : wish->medium + 1, 1);
    put_number(&vote, !wish->allows_deaf, 1);
    put_number(&vote, wish->has_address ? (uint64_t)wish->address.port : 0, 2);
    put_bytes(&vote, wish->address.bytes, sizeof wish->address.bytes);

    int rc = votes_gather(opening, error);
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
    struct writer vote = vote_own(opening);
    struct medium *medium = NULL;
    int rc = wish->role ? medium_open(id, &request, &medium) : 0;

    if (rc == 0 && medium)
        rc = group_attach(group, medium);
    put_number(&vote, rc == 0 && medium ? medium->max_size - DATAGRAM_HEADER : 0, 4);
    put_number(&vote, rc == 0 && medium ? medium->backlog : 0, 4);
    if ((rc = votes_gather(opening, rc)) < 0)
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
            rc = probe_members(opening);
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
