/* The public collective calls, and the key-value exchange. */
#include "api/job.h"

#include "coll/combine.h"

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

/* ---- Each collective checks its arguments and describes its call in one function, which both of
 * its forms use. `name` is the public call's. ---- */

static int run(struct wu_job *job, struct coll_call *call, int rc)
{
    return rc < 0 ? rc : result(collective_run(&job->collectives, call, default_deadline(job)));
}

static int start(struct wu_job *job, const struct coll_call *call, int rc, wu_request **request,
                 const char *name)
{
    if (rc < 0 || (rc = check_given(request, "request", name)))
        return rc;
    return result(collective_start(&job->collectives, call, &job->context, request));
}

static int check_blocks(const struct wu_job *job, size_t size, const char *name)
{
    if (size > PTRDIFF_MAX / (size_t)job->size)
        return refuse(EMSGSIZE, "%s: no buffer holds %d times %zu bytes", name, job->size, size);
    return 0;
}

/* Every member sees that a root is absent, so that fails the call as any other failure does. */
static int set_root(struct wu_job *job, int root, const char *name, struct coll_call *call)
{
    int rc = check_rank(job, root, 0, name);

    if (rc < 0 || (call->signature.root = member_of_rank(&job->collectives, root)) != NO_MEMBER)
        return rc;
    return result(collective_abort(&job->collectives, call->signature.name,
                                   fail(EHOSTUNREACH, "its root, rank %d, is absent", root)));
}

static const struct coll_call barrier_call = {.algorithm = &barrier_algorithm,
                                              .signature.name = CALL_BARRIER};

int wu_barrier(wu_job *job)
{
    LOCK_JOB(job);
    struct coll_call call = barrier_call;

    return run(job, &call, check_job(job, __func__));
}

int wu_ibarrier(wu_job *job, wu_request **request)
{
    LOCK_JOB(job);
    return start(job, &barrier_call, check_job(job, __func__), request, __func__);
}

static int describe_allgather(struct wu_job *job, const void *mine, size_t size, void *all,
                              const char *name, struct coll_call *call)
{
    int rc;

    *call = (struct coll_call){.algorithm = &allgather_algorithm,
                               .signature = {.name = CALL_ALLGATHER, .count = size},
                               .in = mine,
                               .out = all};
    if ((rc = check_job(job, name)) || (rc = check_buffer(mine, size, name)) ||
        (rc = check_buffer(all, size, name)))
        return rc;
    return check_blocks(job, size, name);
}

int wu_allgather(wu_job *job, const void *mine, size_t size, void *all)
{
    LOCK_JOB(job);
    struct coll_call call;

    return run(job, &call, describe_allgather(job, mine, size, all, __func__, &call));
}

int wu_iallgather(wu_job *job, const void *mine, size_t size, void *all, wu_request **request)
{
    LOCK_JOB(job);
    struct coll_call call;
    int rc = describe_allgather(job, mine, size, all, __func__, &call);

    return start(job, &call, rc, request, __func__);
}

static int describe_broadcast(struct wu_job *job, int root, void *buffer, size_t size,
                              const char *name, struct coll_call *call)
{
    int rc = check_buffer(buffer, size, name);

    *call = (struct coll_call){.algorithm = &broadcast_algorithm,
                               .signature = {.name = CALL_BROADCAST, .count = size},
                               .out = buffer};
    return rc < 0 ? rc : set_root(job, root, name, call);
}

static bool broadcasts_by_multicast(const struct wu_job *job)
{
    return job->runtime->settings.broadcast_multicast && !is_subjob(job);
}

int wu_broadcast(wu_job *job, int root, void *buffer, size_t size)
{
    LOCK_JOB(job);
    struct coll_call call;
    int rc = describe_broadcast(job, root, buffer, size, __func__, &call);

    if (rc == 0 && broadcasts_by_multicast(job)) {
        rc = result(groups_prepare_broadcast(&job->groups, root, default_deadline(job)));
        groups_take_broadcast(&job->groups, &call);
    }
    return run(job, &call, rc);
}

int wu_ibroadcast(wu_job *job, int root, void *buffer, size_t size, wu_request **request)
{
    LOCK_JOB(job);
    struct coll_call call;
    int rc = describe_broadcast(job, root, buffer, size, __func__, &call);

    if (rc == 0 && broadcasts_by_multicast(job))
        groups_take_broadcast(&job->groups, &call);
    return start(job, &call, rc, request, __func__);
}

/* This finds the usual slip, and not every overlap. */
static int check_not_in_place(const struct wu_job *job, const struct iovec *to,
                              const struct iovec *from, const char *name)
{
    for (int rank = 0; rank < job->size; rank++)
        if (rank != job->rank && to[rank].iov_base == from[rank].iov_base && to[rank].iov_len &&
            from[rank].iov_len)
            return refuse(EINVAL,
                          "%s: one buffer is both sent to rank %d and received from it, but this "
                          "call does not work in place: receive into another",
                          name, rank);
    return 0;
}

static int describe_alltoall(struct wu_job *job, const struct iovec *to, const struct iovec *from,
                             const char *name, struct coll_call *call)
{
    int rc;

    *call =
        (struct coll_call){.algorithm = &alltoall_algorithm,
                           .signature = {.name = CALL_ALLTOALL, .type = WU_UINT64, .op = WU_SUM},
                           .in = to,
                           .from = from};
    if ((rc = check_job(job, name)) || (rc = check_given(to, "to", name)) ||
        (rc = check_given(from, "from", name)))
        return rc;
    for (int rank = 0; rank < job->size; rank++)
        if ((rc = check_buffer(to[rank].iov_base, to[rank].iov_len, name)) ||
            (rc = check_buffer(from[rank].iov_base, from[rank].iov_len, name)))
            return rc;
    return check_not_in_place(job, to, from, name);
}

int wu_alltoall(wu_job *job, const struct iovec *to, const struct iovec *from)
{
    LOCK_JOB(job);
    struct coll_call call;

    return run(job, &call, describe_alltoall(job, to, from, __func__, &call));
}

int wu_ialltoall(wu_job *job, const struct iovec *to, const struct iovec *from,
                 wu_request **request)
{
    LOCK_JOB(job);
    struct coll_call call;

    return start(job, &call, describe_alltoall(job, to, from, __func__, &call), request, __func__);
}

/* ---- Reductions ---- */

/* The arguments that all reductions have. */
struct operands {
    const void *in;
    void *out;
    size_t count;
    enum wu_type type;
    enum wu_op op;
};

static ALWAYS_INLINE int check_elements(struct operands given, const char *name)
{
    if (UNLIKELY((unsigned)given.type >= TYPES))
        return refuse(EINVAL, "%s: the type is %d, which is none of enum wu_type", name,
                      (int)given.type);
    if (UNLIKELY((unsigned)given.op >= OPS))
        return refuse(EINVAL, "%s: the operation is %d, which is none of enum wu_op", name,
                      (int)given.op);
    if (UNLIKELY(given.op >= WU_BIT_AND && given.type >= WU_FLOAT16))
        return refuse(EINVAL, "%s: the bitwise operations take only integer types", name);
    if (UNLIKELY(given.count > PTRDIFF_MAX / sizeof(double)))
        return refuse(EINVAL, "%s: no buffer has %zu elements; is the count a negative number?",
                      name, given.count);
    return 0;
}

/* `in` has `blocks` times the size of `out`, which may be any one of those. */
static ALWAYS_INLINE int check_overlap(struct operands given, size_t size, size_t blocks,
                                       const char *name)
{
    uintptr_t in = (uintptr_t)given.in, out = (uintptr_t)given.out;

    if (UNLIKELY(out != in && out < in + blocks * size && in < out + size) &&
        (out < in || (out - in) % size))
        return refuse(EINVAL, "%s: `in` and `out` overlap in part: pass one buffer, or two apart",
                      name);
    return 0;
}

static ALWAYS_INLINE int describe_reduction(struct wu_job *job, enum call_name which, int root,
                                            struct operands given, const char *name,
                                            struct coll_call *call)
{
    int rc;

    *call = (struct coll_call){
        .algorithm = &reduce_algorithm,
        .signature = {(uint8_t)which, (uint8_t)given.type, (uint8_t)given.op, .count = given.count},
        .in = given.in,
        .out = given.out};
    if ((rc = check_job(job, name)) || (rc = check_elements(given, name)))
        return rc;
    size_t size = given.count * type_size(given.type);
    size_t blocks = which == CALL_REDUCE_SCATTER ? (size_t)job->size : 1;
    if ((rc = check_buffer(given.in, size, name)) ||
        (blocks > 1 && (rc = check_blocks(job, size, name))))
        return rc;
    if ((which != CALL_REDUCE || root == job->rank) &&
        ((rc = check_buffer(given.out, size, name)) ||
         (rc = check_overlap(given, size, blocks, name))))
        return rc;
    return which == CALL_REDUCE ? set_root(job, root, name, call) : 0;
}

int wu_allreduce(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                 enum wu_op op)
{
    LOCK_JOB(job);
    struct operands given = {in, out, count, type, op};
    struct coll_call call;
    int rc = describe_reduction(job, CALL_ALLREDUCE, 0, given, __func__, &call);

    return run(job, &call, rc);
}

int wu_iallreduce(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                  enum wu_op op, wu_request **request)
{
    LOCK_JOB(job);
    struct operands given = {in, out, count, type, op};
    struct coll_call call;
    int rc = describe_reduction(job, CALL_ALLREDUCE, 0, given, __func__, &call);

    return start(job, &call, rc, request, __func__);
}

int wu_reduce(wu_job *job, int root, const void *in, void *out, size_t count, enum wu_type type,
              enum wu_op op)
{
    LOCK_JOB(job);
    struct operands given = {in, out, count, type, op};
    struct coll_call call;
    int rc = describe_reduction(job, CALL_REDUCE, root, given, __func__, &call);

    return run(job, &call, rc);
}

int wu_ireduce(wu_job *job, int root, const void *in, void *out, size_t count, enum wu_type type,
               enum wu_op op, wu_request **request)
{
    LOCK_JOB(job);
    struct operands given = {in, out, count, type, op};
    struct coll_call call;
    int rc = describe_reduction(job, CALL_REDUCE, root, given, __func__, &call);

    return start(job, &call, rc, request, __func__);
}

int wu_reduce_scatter(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                      enum wu_op op)
{
    LOCK_JOB(job);
    struct operands given = {in, out, count, type, op};
    struct coll_call call;
    int rc = describe_reduction(job, CALL_REDUCE_SCATTER, 0, given, __func__, &call);

    return run(job, &call, rc);
}

int wu_ireduce_scatter(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                       enum wu_op op, wu_request **request)
{
    LOCK_JOB(job);
    struct operands given = {in, out, count, type, op};
    struct coll_call call;
    int rc = describe_reduction(job, CALL_REDUCE_SCATTER, 0, given, __func__, &call);

    return start(job, &call, rc, request, __func__);
}
