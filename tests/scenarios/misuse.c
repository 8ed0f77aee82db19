/* Calls that cannot succeed. Each must say why, and leave the job as it was. */
#include "support/case.h"

static void refuse_messages(int other)
{
    wu_request *request;
    wu_status status = {0};
    char byte = 0;

    REFUSED(wu_barrier(NULL), EINVAL, "wu_barrier: the job is NULL");
    REFUSED(wu_send(job, other, 1, &byte, (size_t)-4), EINVAL, "is the size a negative number?");
    REFUSED(wu_isend(job, other, 1, &byte, 1, NULL), EINVAL, "`request`");
    REFUSED(wu_irecv(job, other, 1, &byte, 1, NULL), EINVAL, "`request`");
    REFUSED(wu_watch(job, other, NULL), EINVAL, "`request`");
    REFUSED(wu_disconnect(job, me), EINVAL, "is this rank itself: use wu_leave");
    REFUSED(wu_poll(job, NULL, 1, 0), EINVAL, "wu_poll");
    REFUSED(wu_wait_any(NULL, 1, &status, 0), EINVAL, "`requests` is NULL");
    REFUSED(wu_irecv(job, other, 1, NULL, 1, &request), EINVAL, "wu_irecv");
}

static void refuse_parts(int other)
{
    struct iovec parts[1025] = {0};
    wu_request *request;
    wu_region *region;
    char memory[64];
    void *data = memory;

    for (int sends = 0; sends < 2; sends++) {
        __typeof__(wu_isendv) *call = sends ? wu_isendv : wu_irecvv;
        parts[1] = parts[2] = (struct iovec){memory, PTRDIFF_MAX / 2 + 1};
        parts[3] = (struct iovec){memory, (size_t)-1};
        parts[4] = (struct iovec){NULL, 1};
        REFUSED(call(job, other, 1, parts, 1025, &request), EMSGSIZE, "at most 1024 parts");
        REFUSED(call(job, other, 1, parts, -1, &request), EINVAL, "cannot be negative");
        REFUSED(call(job, other, 1, NULL, 1, &request), EINVAL, "`parts` is NULL");
        REFUSED(call(job, other, 1, parts, 3, &request), EINVAL, "with part 2,");
        REFUSED(call(job, other, 1, parts + 3, 1, &request), EINVAL, "a negative number");
        REFUSED(call(job, other, 1, parts + 4, 1, &request), EINVAL, "part 0 is NULL");
        REFUSED(call(job, other, 1, parts, 1, NULL), EINVAL, "`request`");
        REFUSED(call(job, ranks, 1, parts, 1, &request), EINVAL, "there is no rank");
        REFUSED(call(NULL, other, 1, parts, 1, &request), EINVAL, "the job is NULL");
    }
    REFUSED(wu_irecv_alloc(job, other, 1, 1, NULL, &request), EINVAL, "`data`");
    REFUSED(wu_irecv_alloc(job, other, -2, 1, &data, &request), EINVAL, "tag");
    CHECK(!data);
    REFUSED(wu_abort(NULL), EINVAL, "`request`");

    parts[0] = (struct iovec){memory, 8};
    parts[1] = (struct iovec){memory + 40, 8};
    OK(wu_region_register(job, memory + 32, 32, 0, &region));
    OK(wu_irecvv(job, other, 99, parts, 2, &request));
    REFUSED(wu_region_close(region), EBUSY, "still uses this region's memory");
    OK(wu_abort(request));
    OK(wu_region_close(region));
    EQUAL(finish(&request), -ECANCELED);
}

static void refuse_collectives(void)
{
    char bytes[3] = "";
    const struct iovec parts[2] = {{bytes, 1}, {NULL, 1}}, both[2] = {{bytes, 1}, {bytes + 1, 1}};
    wu_job *second;

    REFUSED(wu_publish(job, WU_SCOPE_ALL, NULL, bytes, 1), EINVAL, "`key`");
    REFUSED(wu_allgather(job, bytes, 1, NULL), EINVAL, "wu_allgather");
    REFUSED(wu_allgather(job, bytes, PTRDIFF_MAX, bytes), EMSGSIZE, "no buffer holds 2 times");
    REFUSED(wu_ibarrier(job, NULL), EINVAL, "wu_ibarrier: `request`");
    REFUSED(wu_alltoall(job, NULL, NULL), EINVAL, "`to`");
    REFUSED(wu_alltoall(job, parts, parts), EINVAL, "the buffer is NULL");
    REFUSED(wu_alltoall(job, both, both), EINVAL, "does not work in place");
    REFUSED(wu_allreduce(job, bytes, NULL, 1, WU_INT8, WU_SUM), EINVAL, "the buffer is NULL");
    REFUSED(wu_allreduce(job, bytes, bytes, 1, 12, WU_SUM), EINVAL, "none of enum wu_type");
    REFUSED(wu_allreduce(job, bytes, bytes, 1, WU_INT8, 7), EINVAL, "none of enum wu_op");
    REFUSED(wu_allreduce(job, bytes, bytes, 1, WU_FLOAT16, WU_BIT_OR), EINVAL, "only integer");
    REFUSED(wu_allreduce(job, bytes, bytes, (size_t)-4, WU_INT32, WU_SUM), EINVAL, "negative");
    REFUSED(wu_allreduce(job, bytes, bytes + 1, 2, WU_INT8, WU_SUM), EINVAL, "overlap in part");
    REFUSED(wu_reduce(job, 2, bytes, bytes, 1, WU_INT8, WU_SUM), EINVAL, "there is no rank 2");
    REFUSED(wu_reduce_scatter(job, bytes, bytes, PTRDIFF_MAX / 8, WU_INT64, WU_SUM), EMSGSIZE,
            "no buffer holds 2 times");
    REFUSED(wu_join_with(NULL, 0, 1, NULL, NULL, &second), EINVAL, "`allgather` is NULL");
}

static void refuse_accesses(void)
{
    char memory[8] = "", key[1024];
    wu_request *request;
    wu_region *region;
    wu_remote *remote;

    REFUSED(wu_region_register(job, NULL, 1, WU_REMOTE_READ, &region), EINVAL,
            "wu_region_register");
    REFUSED(wu_region_key(NULL, key, sizeof key), EINVAL, "`region`");
    OK(wu_region_register(job, memory, sizeof memory, WU_REMOTE_WRITE, &region));
    ssize_t size = wu_region_key(region, key, sizeof key);
    CHECK(size > 0);
    REFUSED(wu_remote_open(job, key, (size_t)size, NULL), EINVAL, "`remote`");
    OK(wu_remote_open(job, key, (size_t)size, &remote));
    REFUSED(wu_put(remote, 0, key, 1, NULL), EINVAL, "`request`");
    REFUSED(wu_notify(remote, WU_ANY_TAG, NULL, 0, &request), EINVAL, "tag");
    wu_remote_close(remote);
    OK(wu_region_close(region));
}

static void refuse_groups(void)
{
    const char *const alone[] = {"standalone=yes", "address=239.1.2.3", NULL};
    wu_group *group;

    REFUSED(wu_group_open(job, NULL, NULL), EINVAL, "`group`");
    REFUSED(wu_group_count(NULL, 0, "received"), EINVAL, "`group`");
    REFUSED(wu_group_send(NULL, "", 1, 1), EINVAL, "`group`");
    REFUSED(wu_group_open(job, alone, &group), EINVAL, "is for a job of one rank, and this has 2");
}

CASE(give_bad_arguments, .ranks = 2, .parts = true)
{
    refuse_messages(1 - me);
    refuse_parts(1 - me);
    refuse_collectives();
    refuse_accesses();
    OK(wu_barrier(job));
    refuse_groups();
    talk_with(1 - me);
}

CASE(wait_on_two_jobs, .ranks = 1, .start = JOINED)
{
    wu_request *requests[2];
    wu_job *second;

    OK(wu_join(NULL, &second));
    OK(wu_irecv(job, 0, 1, NULL, 0, &requests[0]));
    OK(wu_irecv(second, 0, 1, NULL, 0, &requests[1]));
    REFUSED(wu_wait_any(requests, 2, NULL, WU_FOREVER), EINVAL, "belong to different jobs");
    OK(wu_send(job, 0, 1, NULL, 0));
    OK(wu_send(second, 0, 1, NULL, 0));
    finish_all(requests, COUNT(requests));
    OK(wu_leave(second));
}

CASE(send_much_to_oneself, .ranks = 1, .start = JOINED)
{
    enum { SIZE = 8 << 20 };
    char *out = payload_new(SIZE, seed_of(me, 1)), *in = malloc(SIZE);
    wu_request *request;

    CHECK(in);
    REFUSED(wu_send(job, me, 1, out, SIZE), EDEADLK, "post the receive first, or use wu_isend");
    EQUAL(wu_probe(job, me, 1, &(wu_status){0}, 0), -ETIMEDOUT);
    OK(wu_irecv(job, me, 1, in, SIZE, &request));
    OK(wu_send(job, me, 1, out, SIZE));
    OK(finish(&request));
    payload_check(in, SIZE, seed_of(me, 1));
    buffer_free(out, SIZE);
    free(in);
}
