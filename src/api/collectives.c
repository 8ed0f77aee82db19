/* The public collective calls, and the key-value exchange. */
#include "api/job.h"

ssize_t copy_out(struct reader bytes, void *buffer, size_t capacity, const char *call)
{
    if (buffer && bytes.left > capacity)
        return refuse(
            EMSGSIZE,
            "%s: there are %zu bytes, but the buffer holds %zu: a NULL buffer gives the size", call,
            bytes.left, capacity);
    if (buffer)
        copy_bytes(buffer, bytes.at, bytes.left);
    return (ssize_t)bytes.left;
}

int wu_publish(wu_job *job, enum wu_scope scope, const char *key, const void *value, size_t size)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_job(job, __func__)) || (rc = check_given(key, "key", __func__)) ||
        (rc = check_buffer(value, size, __func__)))
        return rc;
    if ((unsigned)scope > WU_SCOPE_OTHER_HOSTS)
        return refuse(EINVAL,
                      "wu_publish: the scope is %d, but it takes WU_SCOPE_ALL, WU_SCOPE_HOST or "
                      "WU_SCOPE_OTHER_HOSTS",
                      (int)scope);
    return result(kvs_publish(&job->kvs, scope, key, value, size));
}

int wu_fence(wu_job *job)
{
    LOCK_JOB(job);
    int rc = check_job(job, __func__);

    return rc < 0 ? rc : result(kvs_fence(&job->kvs, default_deadline(job)));
}

ssize_t wu_lookup(wu_job *job, int rank, const char *key, void *buffer, size_t capacity)
{
    LOCK_JOB(job);
    struct reader value;
    int rc;

    if ((rc = check_rank(job, rank, 0, __func__)) || (rc = check_given(key, "key", __func__)) ||
        (rc = result(kvs_lookup(&job->kvs, rank, key, &value))))
        return rc;
    return copy_out(value, buffer, capacity, __func__);
}

int wu_barrier(wu_job *job)
{
    LOCK_JOB(job);
    int rc = check_job(job, __func__);

    return rc < 0 ? rc
                  : result(collective_allgather(&job->collectives, __func__, NULL, 0, NULL,
                                                default_deadline(job)));
}

int wu_allgather(wu_job *job, const void *mine, size_t size, void *all)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_job(job, __func__)) || (rc = check_buffer(mine, size, __func__)) ||
        (rc = check_buffer(all, size, __func__)))
        return rc;
    const struct peers *peers = &job->runtime->peers;
    if (size > PTRDIFF_MAX / (size_t)peers->size)
        return refuse(EMSGSIZE, "wu_allgather: no buffer holds %d times %zu bytes", peers->size,
                      size);
    if (size)
        memmove((char *)all + (size_t)peers->rank * size, mine, size);
    for (int rank = 0; size && job->collectives.members && rank < peers->size; rank++)
        if (peers_is_absent(peers, rank))
            memset((char *)all + (size_t)rank * size, 0, size);
    return result(
        collective_allgather(&job->collectives, __func__, all, size, NULL, default_deadline(job)));
}

int wu_broadcast(wu_job *job, int root, void *buffer, size_t size)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_rank(job, root, 0, __func__)) || (rc = check_buffer(buffer, size, __func__)))
        return rc;
    if (job->collectives.members && peers_is_absent(&job->runtime->peers, root))
        return result(collective_abort(&job->collectives, __func__,
                                       fail(EHOSTUNREACH, "its root, rank %d, is absent", root)));
    if (job->runtime->settings.broadcast_multicast)
        return result(groups_broadcast(&job->groups, root, buffer, size, default_deadline(job)));
    return result(
        collective_broadcast(&job->collectives, root, buffer, size, default_deadline(job)));
}
