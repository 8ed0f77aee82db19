/* A job ties the layers together. The files of this folder are the public calls: they check their
 * arguments, wait where the layers below do not, and hand the error text to the caller. */
#ifndef WIREUP_API_JOB_H
#define WIREUP_API_JOB_H

#include "coll/kvs.h"
#include "mcast/group.h"
#include "proto/context.h"
#include "proto/request.h"
#include "subjob/parent.h"
#include "util/fd.h"

/* A sub-job that exists at this process, while its members have yet to agree on it. */
struct pending_subjob {
    struct subjob_maker maker;
    struct wu_job *parent, *made;
};

struct wu_job {
    struct runtime *runtime;
    int rank, size;
    /* Above the ranks, and all the numbers that attached peers have had. It is 0 in a sub-job. */
    int number_limit;
    struct match_context context; /* of the user's messages */
    struct collectives collectives;
    struct kvs kvs;
    struct groups groups;
    struct parent parent;
    struct pending_subjob survivors; /* outlasts a wu_shrink that times out */
    uint64_t ended_when_polled, user_events_when_polled, user_events_when_armed; /* requests.c */
};

/* All that one wu_join sets up: the job that was joined, and what it shares with its sub-jobs. */
struct runtime {
    struct worker worker; /* first, which saves each call an instruction or two */
    unsigned epoch;       /* see fd_epoch */
    struct proto proto;
    struct wu_job joined;
    struct list subjobs;
    struct log log;
    struct peers peers;
    struct settings settings;
    struct list in_process; /* in the list of api/exit.c */
};

/* Abandons what is unfinished, delivers the sends that have ended, and closes the paths. */
int runtime_stop(struct runtime *runtime, enum leave_manner manner);

/* A request that ends when a client of the connection manager has connected, or has failed to. */
int job_await_conn(struct wu_job *job, struct cm_conn *conn, wu_request **request);

/* As wu_leave, for a sub-job. */
void subjob_leave(struct wu_job *job);

/* For leaving the joined job. The last comes after proto_close. */
void subjobs_visit_collectives(struct runtime *runtime, void (*visit)(struct collectives *));
void subjobs_free(struct runtime *runtime);

/* Between these two calls, the job is stopped cleanly if the process exits. */
void exit_add_runtime(struct runtime *runtime);
void exit_remove_runtime(struct runtime *runtime);

static inline struct runtime *runtime_of(struct proto *proto)
{
    return container_of(proto, struct runtime, proto);
}

/* The job that was joined. */
static inline struct wu_job *job_of(struct proto *proto)
{
    return &runtime_of(proto)->joined;
}

static inline bool is_subjob(const struct wu_job *job)
{
    return job->context.members;
}

/* The layers below know a rank by its number in the joined job. WU_ANY_RANK stays as it is. */
static inline int peer_of(const struct wu_job *job, int rank)
{
    return UNLIKELY(is_subjob(job)) && rank >= 0 ? job->context.members->peers[rank] : rank;
}

static ALWAYS_INLINE void unlock_at_end_of_block(struct worker *const *locked)
{
    if (LIKELY(*locked))
        worker_unlock(*locked);
}

/* The first line of every public call that touches a job, before its checks. It holds the lock of
 * the job's worker until the block ends, except in worker_wait. `job` may be NULL. */
#define LOCK_JOB(job)                                                                             \
    __attribute__((cleanup(unlock_at_end_of_block), unused)) struct worker *const locked_worker = \
        worker_lock(worker_of(job))

static inline struct worker *worker_of(const struct wu_job *job)
{
    return LIKELY(job) ? &job->runtime->worker : NULL;
}

/* Every public call returns through this, which makes the error's text the one that wu_error gives.
 * So a failure that the library handles by itself leaves that text alone. */
static inline int result(int rc)
{
    if (UNLIKELY(rc < 0))
        error_keep();
    return rc;
}

#define refuse(code, ...) result(fail(code, __VA_ARGS__))

/* The checks give 0, or an error that has been through `result`. `call` names the public call. */
static inline int check_job(const struct wu_job *job, const char *call)
{
    if (UNLIKELY(!job))
        return refuse(EINVAL, "%s: the job is NULL", call);
    if (UNLIKELY(job->runtime->epoch != fd_epoch))
        return refuse(
            EBADF, "%s: this process is a fork of rank %d, or is exiting, and cannot use its job",
            call, job->runtime->peers.rank);
    return 0;
}

/* The slow path of LOCK_AND_CHECK_JOB. It holds the lock only if it returns 0. */
int job_lock_and_check(const struct wu_job *job, const char *call);

static ALWAYS_INLINE void unlock_checked(struct worker *const *locked)
{
    worker_unlock(*locked);
}

/* LOCK_JOB and check_job in fewer instructions, for the calls where each counts. It returns the
 * check's error from the calling function. */
#define LOCK_AND_CHECK_JOB(job, call)                                             \
    if (UNLIKELY(!(job) || !worker_lock_quickly(&(job)->runtime->worker))) {      \
        int refusal = job_lock_and_check(job, call);                              \
        if (refusal < 0)                                                          \
            return refusal;                                                       \
    }                                                                             \
    __attribute__((cleanup(unlock_checked))) struct worker *const locked_worker = \
        &(job)->runtime->worker

/* check_job for the calls that do not work on a sub-job, which include the providers'. It is not
 * inline, because exporting fd_epoch to those would slow every call of this library. */
int job_check(const struct wu_job *job, const char *call);

static inline int check_rank(const struct wu_job *job, int rank, int lowest, const char *call)
{
    int rc = check_job(job, call);

    if (UNLIKELY(rc == 0 && (rank < lowest || rank >= job->size)))
        return refuse(EINVAL, "%s: there is no rank %d: this job has ranks 0 to %d", call, rank,
                      job->size - 1);
    return rc;
}

/* Says why neither a rank nor an attached peer has this number. */
int refuse_peer(const struct wu_job *job, int rank, const char *call) __attribute__((cold));

static inline bool job_has_peer(const struct wu_job *job, int rank)
{
    return (unsigned)rank < (unsigned)job->size ||
           (rank < job->number_limit && attached_exists(&job->runtime->peers, rank));
}

/* As check_rank, where an attached peer will do too. */
static inline int check_peer(const struct wu_job *job, int rank, int lowest, const char *call)
{
    int rc = check_job(job, call);

    return rc < 0 || rank == lowest || job_has_peer(job, rank) ? rc : refuse_peer(job, rank, call);
}

static inline int check_buffer(const void *buffer, size_t size, const char *call)
{
    if (UNLIKELY(!buffer && size))
        return refuse(EINVAL, "%s: the buffer is NULL, but its size is %zu", call, size);
    if (UNLIKELY(size > PTRDIFF_MAX))
        return refuse(EINVAL, "%s: no buffer has %zu bytes; is the size a negative number?", call,
                      size);
    return 0;
}

static inline int check_tag(int64_t tag, int64_t lowest, const char *call)
{
    return UNLIKELY(tag < lowest)
               ? refuse(EINVAL, "%s: the tag is %lld, but tags are 0 to INT64_MAX", call,
                        (long long)tag)
               : 0;
}

static inline int check_given(const void *pointer, const char *name, const char *call)
{
    return UNLIKELY(!pointer) ? refuse(EINVAL, "%s: `%s` is NULL", call, name) : 0;
}

/* A deadline for worker_wait. */
static inline int64_t deadline_of(int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : timeout_ms == 0 ? 0 : clock_after(timeout_ms * MILLISECOND);
}

/* For a blocking call that has no time limit of its own. */
static inline int64_t default_deadline(const struct wu_job *job)
{
    return clock_after(job->runtime->settings.timeout);
}

/* As wu_lookup: copies `bytes` out, or gives their size alone. */
ssize_t copy_out(struct reader bytes, void *buffer, size_t capacity, const char *call);

#endif
