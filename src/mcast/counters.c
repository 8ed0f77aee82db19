/* A group's counters. */
#include "mcast/group.h"

static bool is_reachable(const struct wu_group *group, int rank)
{
    const struct group_source *source = &group->sources[rank];

    if (group->options.standalone)
        return true;
    if (rank != group->peers->rank && group->roles[rank] & ROLE_SEND &&
        group->options.role & ROLE_RECEIVE)
        return source->heard;
    return group->roles[rank] && !source->deaf;
}

static int64_t count_reachable(const struct wu_group *group, int rank)
{
    if (rank != WU_ANY_RANK)
        return is_reachable(group, rank);
    for (rank = 0; rank < group->source_count; rank++)
        if (group->sources[rank].deaf)
            return 0;
    return 1;
}

static int64_t count_drops(struct wu_group *group, int rank, bool recent)
{
    struct mcast_endpoint *endpoint = group->endpoint;

    if (!endpoint || !endpoint->per_drop)
        return fail(ENOENT, "rank %d has no count of the datagrams that its host dropped",
                    group->peers->rank);
    uint32_t now = endpoint->transport->drops(endpoint);
    int64_t since = (uint32_t)(now - (rank < 0 ? group->drops : group->sources[rank].drops));
    int64_t placed = 0;

    if (recent)
        return since;
    if (rank != WU_ANY_RANK)
        return group->sources[rank].host_drops;
    for (int i = 0; i < group->source_count; i++)
        placed += group->sources[i].host_drops;
    return later(placed, group->all_drops) + since;
}

int64_t group_count(struct wu_group *group, int rank, const char *name)
{
    int64_t received = 0;

    if (strcmp(name, "reachable") == 0)
        return count_reachable(group, rank);
    if (strcmp(name, "host_drops") == 0 || strcmp(name, "recent_drops") == 0)
        return count_drops(group, rank, *name == 'r');
    if (strcmp(name, "foreign") == 0)
        return rank == WU_ANY_RANK ? group->foreign : 0;
    if (strcmp(name, "received") != 0)
        return fail(ENOENT,
                    "a group has no counter \"%.40s\": there are reachable, received, host_drops, "
                    "recent_drops and foreign",
                    name);
    for (int i = 0; i < group->source_count; i++)
        if (rank == WU_ANY_RANK || rank == i)
            received += group->sources[i].received - (group->has_next && group->next.rank == i);
    return received;
}
