/* The public calls for multicast groups. */
#include "api/job.h"

static struct wu_job *job_of_group(const struct wu_group *group)
{
    return group ? container_of(group->groups, struct wu_job, groups) : NULL;
}

static int check_group(const struct wu_group *group, enum group_role needed, const char *call)
{
    int rc;

    if ((rc = check_given(group, "group", call)) || (rc = check_job(job_of_group(group), call)))
        return rc;
    if (UNLIKELY(needed & ~group->options.role))
        return refuse(EINVAL, "%s: rank %d must open the group with role=%s or role=both", call,
                      group->peers->rank, needed == ROLE_SEND ? "send" : "receive");
    return 0;
}

int wu_group_open(wu_job *job, const char *const *settings, wu_group **group)
{
    LOCK_JOB(job);
    struct group_options options;
    int rc;

    if ((rc = job_check(job, __func__)) || (rc = check_given(group, "group", __func__)))
        return rc;
    rc = group_options_parse(&options, settings);
    rc = group_open(&job->groups, &options, rc, default_deadline(job), group);
    return rc < 0 ? refuse(-rc, "cannot open a multicast group: %s", error_text()) : 0;
}

void wu_group_close(wu_group *group)
{
    LOCK_JOB(job_of_group(group));
    if (group && job_of_group(group)->runtime->epoch == fd_epoch)
        group_close(group);
}

int64_t wu_group_count(wu_group *group, int rank, const char *name)
{
    LOCK_JOB(job_of_group(group));
    int rc;

    if ((rc = check_group(group, ROLE_NONE, __func__)) ||
        (rc = check_given(name, "name", __func__)))
        return rc;
    if (rank < WU_ANY_RANK || rank >= group->source_count)
        return refuse(EINVAL, "wu_group_count: there is no rank %d: the group knows of %d", rank,
                      group->source_count);
    int64_t count = group_count(group, rank, name);
    return count < 0 ? result((int)count) : count;
}

const char *wu_group_info(const wu_group *group, const char *name)
{
    if (!group || !name)
        return NULL;
    if (strcmp(name, "transport") == 0)
        return mcast_transport_names[group->options.transport];
    if (strcmp(name, "reason") == 0)
        return group->reason;
    if (strcmp(name, "address") == 0)
        return group->address;
    return strcmp(name, "device") == 0 && group->endpoint ? group->endpoint->device : NULL;
}

size_t wu_group_max_size(const wu_group *group)
{
    return group ? group->max_size : 0;
}

int wu_group_send(wu_group *group, const void *data, size_t size, size_t datagram_size)
{
    LOCK_JOB(job_of_group(group));
    int rc;

    if ((rc = check_group(group, ROLE_SEND, __func__)) || (rc = check_buffer(data, size, __func__)))
        return rc;
    if (size && !datagram_size)
        return refuse(EINVAL, "wu_group_send: `datagram_size` is 0: it takes 1 to %zu",
                      group->max_size);
    if (datagram_size > group->max_size)
        return refuse(EMSGSIZE,
                      "a datagram of %zu bytes would not reach every member of %s unfragmented: "
                      "send at most %zu (wu_group_max_size), or raise the MTU of every host and "
                      "switch",
                      datagram_size, group->address, group->max_size);
    return result(
        group_send(group, data, size, datagram_size, default_deadline(job_of_group(group))));
}

int wu_group_recv(wu_group *group, void *buffer, size_t capacity, wu_status *status, int timeout_ms)
{
    LOCK_JOB(job_of_group(group));
    struct datagram datagram;
    int rc;

    if ((rc = check_group(group, ROLE_RECEIVE, __func__)) ||
        (rc = check_buffer(buffer, capacity, __func__)) ||
        (rc = result(group_receive(group, &datagram, timeout_ms))))
        return rc;
    if (capacity)
        memcpy(buffer, datagram.bytes, min_size(datagram.size, capacity));
    if (UNLIKELY(datagram.size > capacity))
        rc = refuse(EMSGSIZE,
                    "rank %d got a datagram of %zu bytes from rank %d but had room for %zu, and "
                    "the rest is lost: pass a buffer of wu_group_max_size bytes",
                    group->peers->rank, datagram.size, datagram.rank, capacity);
    if (status)
        *status = (wu_status){.rank = datagram.rank,
                              .error = rc,
                              .tag = (int64_t)datagram.number,
                              .size = datagram.size};
    return rc;
}
