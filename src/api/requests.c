/* The public calls that wait for requests, and those for event loops. */
#include "api/job.h"
#include "proto/abort.h"

/* `rc` is from worker_wait_interruptibly. */
static int still_running(int rc)
{
    if (rc == -EINTR)
        return result(fail_interrupted());
    return refuse(ETIMEDOUT, "the time limit passed, and the request is still running");
}

/* All of wu_wait but its fast path, which is for a request of the joined job that has already
 * succeeded. That path calls nothing, and so saves no registers. */
static NEVER_INLINE int await(wu_request **request, wu_status *status, int timeout_ms)
{
    int rc = check_given(request, "request", "wu_wait");

    if (rc < 0 || !*request) {
        if (rc == 0 && status)
            *status = (wu_status){.rank = WU_ANY_RANK, .tag = WU_ANY_TAG};
        return rc;
    }
    struct wu_request *awaited = *request;
    struct wu_job *job = job_of(awaited->proto);
    LOCK_JOB(job);
    if ((rc = check_job(job, "wu_wait")) < 0)
        return rc;
    if (awaited->phase == PHASE_ENDED) {
        if (!worker_is_caught_up(&job->runtime->worker) ||
            !(worker_skip_clock(locked_worker) || worker_tick_unchanged(locked_worker)))
            worker_progress_if_due(&job->runtime->worker);
    } else if ((rc = worker_wait_interruptibly(&job->runtime->worker, request_has_ended, awaited,
                                               deadline_of(timeout_ms))) < 0) {
        return still_running(rc);
    }
    *request = NULL;
    if (UNLIKELY(awaited->error))
        return result(request_collect(awaited, status));
    request_report(awaited, status);
    return 0;
}

static inline bool has_succeeded_in_joined_job(const struct wu_request *request)
{
    return request->phase == PHASE_ENDED && request->context_id == CONTEXT_USER &&
           !request->error && request->channel;
}

int wu_wait(wu_request **request, wu_status *status, int timeout_ms)
{
    struct wu_request *awaited = LIKELY(request) ? *request : NULL;

    if (UNLIKELY(!awaited))
        return await(request, status, timeout_ms);
    struct proto *proto = awaited->proto;
    struct worker *worker = &runtime_of(proto)->worker;
    if (UNLIKELY(!worker_lock_quickly(worker)))
        return await(request, status, timeout_ms);
    if (UNLIKELY(!has_succeeded_in_joined_job(awaited) || !worker_is_caught_up(worker) ||
                 !worker_skip_clock(worker))) {
        worker_unlock_quickly(worker);
        return await(request, status, timeout_ms);
    }
    request_describe_fixed(proto, awaited, status);
    pool_put(&proto->requests, awaited);
    *request = NULL;
    worker_unlock_quickly(worker);
    return 0;
}

struct any_wait {
    wu_request **requests;
    size_t count;
    int first; /* the request that ended first, or -1 */
};

static bool any_has_ended(void *arg)
{
    struct any_wait *wait = arg;
    wu_request **requests = wait->requests;
    int first = -1;

    for (size_t i = 0; i < wait->count; i++)
        if (requests[i] && requests[i]->phase == PHASE_ENDED &&
            (first < 0 || requests[i]->ended_at < requests[first]->ended_at))
            first = (int)i;
    wait->first = first;
    return first >= 0;
}

static int find_job(wu_request **requests, size_t count, struct wu_job **job)
{
    if (count > INT32_MAX || (count && !requests))
        return refuse(EINVAL, "wu_wait_any: `requests` is NULL, or there are more than INT_MAX");
    for (size_t i = 0; i < count; i++) {
        if (requests[i] && *job && job_of(requests[i]->proto) != *job)
            return refuse(
                EINVAL,
                "wu_wait_any: the requests belong to different jobs: wait on each job's wu_fd");
        if (requests[i])
            *job = job_of(requests[i]->proto);
    }
    return *job ? 0 : refuse(ENOENT, "wu_wait_any: every request is NULL");
}

int wu_wait_any(wu_request **requests, size_t count, wu_status *status, int timeout_ms)
{
    struct wu_job *job = NULL;
    struct any_wait wait = {requests, count, -1};
    int rc = find_job(requests, count, &job);

    if (rc < 0)
        return rc;
    LOCK_JOB(job);
    if ((rc = check_job(job, __func__)) < 0)
        return rc;
    int64_t deadline = deadline_of(timeout_ms);
    worker_progress_if_due(&job->runtime->worker);
    if ((rc = worker_wait_interruptibly(&job->runtime->worker, any_has_ended, &wait, deadline)) < 0)
        return still_running(rc);
    result(request_collect(requests[wait.first], status));
    requests[wait.first] = NULL;
    return wait.first;
}

int wu_cancel(wu_request *request)
{
    LOCK_JOB(request ? job_of(request->proto) : NULL);
    int rc;

    if ((rc = check_given(request, "request", __func__)) ||
        (rc = check_job(job_of(request->proto), __func__)))
        return rc;
    if (request_cancel(request))
        return 0;
    return refuse(EBUSY, "wu_cancel: this request has ended, or is not a watch, attach, accept or "
                         "unmatched receive: wait for it, or use wu_abort");
}

int wu_abort(wu_request *request)
{
    LOCK_JOB(request ? job_of(request->proto) : NULL);
    int rc;

    if ((rc = check_given(request, "request", __func__)) ||
        (rc = check_job(job_of(request->proto), __func__)))
        return rc;
    if (request_abort_and_wait(request))
        return 0;
    if (request->kind == REQUEST_GENERALIZED)
        return refuse(EBUSY, "wu_abort: this kind of request cannot be aborted: wait for it");
    return refuse(EBUSY, "wu_abort: a callback cannot wait for the RDMA device that still uses the "
                         "buffer. The request ends once that has stopped: wait for it");
}

void wu_detach(wu_request *request, void *context)
{
    LOCK_JOB(request ? job_of(request->proto) : NULL);
    if (request)
        request_detach(request, context);
}

static uint64_t events_so_far(const struct wu_job *job)
{
    return job->runtime->proto.ended_count + worker_user_events(&job->runtime->worker);
}

struct event_wait {
    const struct wu_job *job;
    uint64_t before;
    bool takes_ended;
};

static bool has_new_event(void *arg)
{
    const struct event_wait *wait = arg;

    return events_so_far(wait->job) != wait->before ||
           (wait->takes_ended && !list_empty(&wait->job->context.ended));
}

/* Whether another thread may have ended a request, or run a callback, after the caller last looked.
 * The wu_poll that follows must not sleep through that. */
static bool may_have_missed_event(const struct wu_job *job)
{
    const struct runtime *runtime = job->runtime;
    const struct proto *proto = &runtime->proto;

    return worker_is_shared(&runtime->worker) &&
           (worker_user_events(&runtime->worker) != job->user_events_when_polled ||
            (proto->ended_count != job->ended_when_polled &&
             proto->ended_count != proto->collected_count));
}

int wu_poll(wu_job *job, wu_status *ended, size_t capacity, int timeout_ms)
{
    LOCK_JOB(job);
    int rc, count = 0;

    if ((rc = check_job(job, __func__)) || (rc = check_buffer(ended, capacity, __func__)))
        return rc;
    struct runtime *runtime = job->runtime;
    struct event_wait wait = {job, events_so_far(job), capacity};
    if (has_new_event(&wait))
        worker_progress_if_due(&runtime->worker);
    else
        rc = worker_wait_interruptibly(&runtime->worker, has_new_event, &wait,
                                       may_have_missed_event(job) ? 0 : deadline_of(timeout_ms));
    if (rc == -EINTR)
        return result(fail_interrupted());
    job->ended_when_polled = runtime->proto.ended_count;
    job->user_events_when_polled = worker_user_events(&runtime->worker);
    for (struct list *node;
         (size_t)count < capacity && count < INT32_MAX && (node = list_pop(&job->context.ended));)
        result(request_collect(container_of(node, struct wu_request, entry.link), &ended[count++]));
    return count;
}

void wu_wake(wu_job *job)
{
    if (job)
        worker_interrupt(&job->runtime->worker);
}

int wu_fd(const wu_job *job)
{
    LOCK_JOB(job);
    int rc = check_job(job, __func__);

    return rc < 0 ? rc : result(worker_fd(&job->runtime->worker));
}

int wu_arm(wu_job *job)
{
    LOCK_JOB(job);
    int rc = check_job(job, __func__);

    if (rc < 0)
        return rc;
    if (!groups_arm(&job->groups))
        return refuse(EAGAIN, "a group has a datagram now");
    uint64_t before = events_so_far(job);
    bool is_quiet = worker_arm(&job->runtime->worker);
    if (proto_take_changes(&job->context))
        return refuse(EAGAIN, "a message has come, a request has ended, or a rank's state has "
                              "changed since the last wu_arm: look again before sleeping");
    uint64_t user_events = worker_user_events(&job->runtime->worker);
    if (worker_is_shared(&job->runtime->worker) && user_events != job->user_events_when_armed)
        is_quiet = false; /* the callback may have run after the caller last looked */
    job->user_events_when_armed = user_events;
    if (!is_quiet || !list_empty(&job->context.ended) || events_so_far(job) != before)
        return refuse(EAGAIN, "the job needs wu_poll now");
    return 0;
}
