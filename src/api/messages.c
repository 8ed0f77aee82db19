/* The public calls that send and receive. */
#include "api/job.h"
#include "proto/abort.h"
#include "proto/receive.h"
#include "proto/send.h"

static const char no_effect[] = "the call had no effect";

/* `lowest` is -1 where the wildcards are allowed. */
static inline int check_message(const struct wu_job *job, int rank, int64_t tag, int lowest,
                                const void *buffer, size_t size, const char *call)
{
    int rc;

    if ((rc = check_peer(job, rank, lowest, call)) || (rc = check_tag(tag, lowest, call)))
        return rc;
    return check_buffer(buffer, size, call);
}

/* The runtime of a job that is no sub-job, without reading job->runtime: each load that a fast path
 * must wait for counts. */
static ALWAYS_INLINE struct runtime *runtime_of_joined(wu_job *job)
{
    return container_of(job, struct runtime, joined);
}

/* Takes the lock for a fast path, if one may serve this job in this thread. */
static ALWAYS_INLINE bool lock_for_fast_path(wu_job *job)
{
    return LIKELY(job && !is_subjob(job) && worker_lock_quickly(&runtime_of_joined(job)->worker));
}

/* For a job that is no sub-job, and passes check_job. NULL if the call must take the general path,
 * which also says what is wrong with it. */
static ALWAYS_INLINE struct channel *fast_path_channel(wu_job *job, int rank, int64_t tag,
                                                       const void *buffer, size_t size)
{
    return LIKELY((tag | (int64_t)size) >= 0 && (buffer || !size))
               ? channel_if_open(&runtime_of_joined(job)->proto, rank)
               : NULL;
}

/* The same for any job. */
static ALWAYS_INLINE struct channel *usable_channel(wu_job *job, int rank, int64_t tag,
                                                    const void *buffer, size_t size)
{
    return LIKELY(!is_subjob(job)) ? fast_path_channel(job, rank, tag, buffer, size) : NULL;
}

/* A wait for a message that may never come. */
struct message_wait {
    struct wu_job *job;
    struct wu_request *request; /* NULL for a probe */
    int rank;
    int64_t tag, deadline;
    wu_status *status;
    int rc;
    bool has_other_threads; /* found out at most once, since that reads a file */
};

/* Fails a wait without a time limit if no rank or thread is left that could send the message. */
static int fail_if_no_sender_left(struct message_wait *wait)
{
    const struct wu_job *job = wait->job;
    int gone = is_subjob(job) ? job->context.gone : job->runtime->peers.gone;
    int rank = wait->rank, rc = 0;

    if (wait->deadline != NEVER ||
        (rank == WU_ANY_RANK && !is_subjob(job) && attached_may_send(&job->runtime->peers)))
        return 0;
    /* "Any rank" can only be this one if the job has one rank, and no peer has ever attached.
     * Attaching raises number_limit above the job's size. */
    if (rank == job->rank || (rank == WU_ANY_RANK && job->size == 1 && job->number_limit <= 1)) {
        wait->has_other_threads = wait->has_other_threads || !thread_is_alone();
        if (!wait->has_other_threads)
            rc = fail(EDEADLK,
                      "rank %d would wait for ever for a message from itself: send it first, with "
                      "wu_isend",
                      job->rank);
    } else if (rank == WU_ANY_RANK && gone == job->size - 1) {
        rc = fail(ECONNRESET,
                  "rank %d would wait for ever for a message: every other rank has left or failed",
                  job->rank);
    }
    if (rc < 0 && wait->status)
        *wait->status = (wu_status){.rank = rank, .error = rc, .tag = WU_ANY_TAG};
    return rc;
}

static bool receive_ended_or_cannot(void *arg)
{
    struct message_wait *wait = arg;

    wait->rc = 0;
    if (wait->request->phase != PHASE_POSTED)
        return request_has_ended(wait->request);
    if (wait->rank == WU_ANY_RANK)
        wait->rc = proto_report_death(&wait->job->context, wait->status);
    if (wait->rc >= 0)
        wait->rc = fail_if_no_sender_left(wait);
    return wait->rc < 0;
}

/* Ends a receive from any rank or from this one, where no peer's failure ends the request. */
static NEVER_INLINE int wait_for_any_or_self(struct message_wait wait)
{
    if (!worker_wait(&wait.job->runtime->worker, receive_ended_or_cannot, &wait, wait.deadline))
        return result(request_give_up(wait.request, wait.status, no_effect));
    if (result(wait.rc) >= 0)
        return result(request_collect(wait.request, wait.status));
    request_cancel(wait.request);
    request_collect(wait.request, NULL);
    return wait.rc;
}

static NEVER_INLINE int post_and_wait(wu_job *job, int rank, int64_t tag, void *buffer,
                                      size_t capacity, wu_status *status)
{
    LOCK_AND_CHECK_JOB(job, "wu_recv");
    struct channel *channel = usable_channel(job, rank, tag, buffer, capacity);
    struct wu_request *request =
        channel ? receive_post_quickly(channel->proto, channel, tag, buffer, capacity) : NULL;
    int rc;

    if (UNLIKELY(!request) &&
        ((rc = check_message(job, rank, tag, -1, buffer, capacity, "wu_recv")) < 0 ||
         (rc = result(receive_post(&job->context, peer_of(job, rank), tag, buffer, capacity,
                                   &request))) < 0))
        return rc;
    int64_t deadline = default_deadline(job);
    if (request->phase == PHASE_ENDED || worker_has_deferred(locked_worker))
        worker_progress_if_due(locked_worker);
    if (request->phase != PHASE_ENDED && UNLIKELY(rank == WU_ANY_RANK || rank == job->rank))
        return wait_for_any_or_self(
            (struct message_wait){job, request, rank, tag, deadline, status, 0, false});
    if (!worker_wait(locked_worker, request_has_ended, request, deadline))
        return result(request_give_up(request, status, no_effect));
    if (UNLIKELY(request->error))
        return result(request_collect(request, status));
    request_report(request, status);
    return 0;
}

static ALWAYS_INLINE bool may_receive_directly(const struct channel *channel,
                                               const struct worker *worker)
{
    return LIKELY(channel && receive_may_be_direct(channel, worker));
}

/* The fast path is for a program with one thread, which has lately heard from this peer alone. */
int wu_recv(wu_job *job, int rank, int64_t tag, void *buffer, size_t capacity, wu_status *status)
{
    size_t size;

    if (!lock_for_fast_path(job))
        return post_and_wait(job, rank, tag, buffer, capacity, status);
    struct worker *worker = &runtime_of_joined(job)->worker;
    struct channel *channel = fast_path_channel(job, rank, tag, buffer, capacity);
    bool is_direct = may_receive_directly(channel, worker);
    if (is_direct && UNLIKELY(worker_count_call(worker) || worker_has_deferred(worker))) {
        worker_catch_up(worker);
        channel = channel_if_open(&runtime_of_joined(job)->proto, rank);
        is_direct = may_receive_directly(channel, worker);
    }
    if (UNLIKELY(!is_direct || !receive_directly(channel, tag, buffer, capacity, &size))) {
        worker_unlock(worker);
        return post_and_wait(job, rank, tag, buffer, capacity, status);
    }
    worker_note_traffic(worker);
    worker_unlock(worker);
    if (status)
        *status = (wu_status){.rank = rank, .tag = tag, .size = size};
    return 0;
}

/* For a message that cannot be injected. */
static int send_and_wait(wu_job *job, int rank, int64_t tag, const void *data, size_t size)
{
    struct wu_request *request;

    /* Only another thread could post the receive for a message to this rank. */
    if (rank == job->rank && receive_is_missing_for_self(&job->context, tag, size) &&
        thread_is_alone())
        return refuse(EDEADLK,
                      "rank %d would wait for ever to send %zu bytes to itself: post the receive "
                      "first, or use wu_isend",
                      rank, size);
    int rc = send_post(&job->context, peer_of(job, rank), tag, data, size, &request);
    if (rc < 0)
        return result(rc);
    worker_flush(&job->runtime->worker);
    if (!worker_wait(&job->runtime->worker, request_has_ended, request, default_deadline(job)))
        return result(request_give_up(request, NULL, no_effect));
    if (UNLIKELY(request->error))
        return result(request_collect(request, NULL));
    request_report(request, NULL);
    return 0;
}

static NEVER_INLINE int check_and_send(wu_job *job, int rank, int64_t tag, const void *data,
                                       size_t size)
{
    LOCK_AND_CHECK_JOB(job, "wu_send");
    int rc;

    worker_progress_if_due(locked_worker); /* first, so that a send to a rank long dead fails */
    struct channel *channel = usable_channel(job, rank, tag, data, size);
    if (UNLIKELY(!channel) && (rc = check_message(job, rank, tag, 0, data, size, "wu_send")) < 0)
        return rc;
    /* Inside a callback no progress is made, so earlier sends may still await a flush. */
    if (channel && !worker_has_deferred(locked_worker) && send_inject_now(channel, tag, data, size))
        return 0;
    return send_and_wait(job, rank, tag, data, size);
}

/* The rest of wu_send, which has taken the lock. */
static NEVER_INLINE int wait_and_unlock(struct channel *channel, int64_t tag, const void *data,
                                        size_t size)
{
    struct wu_job *job = job_of(channel->proto);
    int rc = send_and_wait(job, channel->peer->rank, tag, data, size);

    worker_unlock(&job->runtime->worker);
    return rc;
}

/* The fast path is for a program with one thread, while no progress is due. */
int wu_send(wu_job *job, int rank, int64_t tag, const void *data, size_t size)
{
    if (!lock_for_fast_path(job))
        return check_and_send(job, rank, tag, data, size);
    struct worker *worker = &runtime_of_joined(job)->worker;
    struct channel *channel = fast_path_channel(job, rank, tag, data, size);
    if (UNLIKELY(!channel)) {
        worker_unlock_quickly(worker);
        return check_and_send(job, rank, tag, data, size);
    }
    if (UNLIKELY(worker_count_call(worker) || worker_has_deferred(worker))) {
        rank = channel->peer->rank; /* the same value, so no register keeps it until here */
        worker_unlock_quickly(worker);
        return check_and_send(job, rank, tag, data, size);
    }
    if (UNLIKELY(!send_inject_now(channel, tag, data, size)))
        return wait_and_unlock(channel, tag, data, size);
    worker_unlock_quickly(worker);
    return 0;
}

static bool probe_matched_or_cannot(void *arg)
{
    struct message_wait *wait = arg;

    wait->rc =
        receive_probe(&wait->job->context, peer_of(wait->job, wait->rank), wait->tag, wait->status);
    if (wait->rc == 0)
        wait->rc = fail_if_no_sender_left(wait);
    return wait->rc != 0;
}

int wu_probe(wu_job *job, int rank, int64_t tag, wu_status *status, int timeout_ms)
{
    LOCK_JOB(job);
    struct message_wait wait = {job, NULL, rank, tag, deadline_of(timeout_ms), status, 0, false};
    int rc = check_message(job, rank, tag, -1, NULL, 0, __func__);

    if (rc < 0)
        return rc;
    struct peer *attached = rank >= job->size ? job->runtime->peers.all[rank] : NULL;
    if (attached) /* another thread may forget it meanwhile */
        attached->holds++;
    worker_progress_if_due(&job->runtime->worker);
    job->context.probes++;
    rc = worker_wait_interruptibly(&job->runtime->worker, probe_matched_or_cannot, &wait,
                                   wait.deadline);
    job->context.probes--;
    if (attached)
        attached->holds--;
    if (rc < 0)
        wait.rc =
            rc == -EINTR ? fail_interrupted() : fail(ETIMEDOUT, "no matching message has come yet");
    return result(wait.rc < 0 ? wait.rc : 0);
}

static ALWAYS_INLINE bool send_at_once(struct channel *channel, int64_t tag, const void *data,
                                       size_t size, wu_request **request)
{
    return LIKELY(channel->proto->requests.free) &&
           send_inject_request(channel, CONTEXT_USER, tag, data, size, request);
}

/* As in wu_send, but once for a burst. */
static ALWAYS_INLINE void progress_before_send(struct worker *worker)
{
    if (!worker_has_deferred(worker) ||
        !(worker_skip_clock(worker) || worker_tick_unchanged(worker)))
        worker_progress_if_due(worker);
}

static NEVER_INLINE int start_send(wu_job *job, int rank, int64_t tag, const void *data,
                                   size_t size, wu_request **request)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_message(job, rank, tag, 0, data, size, "wu_isend")) ||
        (rc = check_given(request, "request", "wu_isend")))
        return rc;
    progress_before_send(&job->runtime->worker);
    struct channel *channel = usable_channel(job, rank, tag, data, size);
    if (channel && send_at_once(channel, tag, data, size, request))
        return 0;
    return result(send_post(&job->context, peer_of(job, rank), tag, data, size, request));
}

/* The rest of wu_isend, which has taken the lock, for a message that fits no batch. */
static NEVER_INLINE int send_and_unlock(struct channel *channel, int64_t tag, const void *data,
                                        size_t size, wu_request **request)
{
    struct wu_job *job = job_of(channel->proto);
    int rc = LIKELY(send_at_once(channel, tag, data, size, request))
                 ? 0
                 : result(send_post(&job->context, channel->peer->rank, tag, data, size, request));

    worker_unlock(&job->runtime->worker);
    return rc;
}

static NEVER_INLINE int wake_and_unlock(struct path *path)
{
    shm_wake_reader(path);
    worker_unlock(path->worker);
    return 0;
}

/* The fast path is for a send that follows another with no wait in between. */
int wu_isend(wu_job *job, int rank, int64_t tag, const void *data, size_t size,
             wu_request **request)
{
    if (UNLIKELY(!request) || !lock_for_fast_path(job))
        return start_send(job, rank, tag, data, size, request);
    struct worker *worker = &runtime_of_joined(job)->worker;
    struct channel *channel = fast_path_channel(job, rank, tag, data, size);
    if (UNLIKELY(!channel || !worker_has_deferred(worker) || !worker_skip_clock(worker))) {
        worker_unlock_quickly(worker);
        return start_send(job, rank, tag, data, size, request);
    }
    struct proto *proto = &runtime_of_joined(job)->proto;
    if (!send_fits_batch(proto, channel, size))
        return send_and_unlock(channel, tag, data, size, request);
    send_in_batch(proto, channel, tag, data, size, request);
    if (shm_reader_may_sleep(channel->path))
        return wake_and_unlock(channel->path);
    worker_unlock_quickly(worker);
    return 0;
}

static NEVER_INLINE int start_receive(wu_job *job, int rank, int64_t tag, void *buffer,
                                      size_t capacity, wu_request **request)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_message(job, rank, tag, -1, buffer, capacity, "wu_irecv")) ||
        (rc = check_given(request, "request", "wu_irecv")))
        return rc;
    struct channel *channel = usable_channel(job, rank, tag, buffer, capacity);
    struct wu_request *posted =
        channel ? receive_post_quickly(channel->proto, channel, tag, buffer, capacity) : NULL;
    if (posted) {
        *request = posted;
        return 0;
    }
    return result(receive_post(&job->context, peer_of(job, rank), tag, buffer, capacity, request));
}

int wu_irecv(wu_job *job, int rank, int64_t tag, void *buffer, size_t capacity,
             wu_request **request)
{
    struct wu_request *posted = NULL;

    if (LIKELY(request) && lock_for_fast_path(job)) {
        struct runtime *runtime = runtime_of_joined(job);
        struct channel *channel = fast_path_channel(job, rank, tag, buffer, capacity);
        if (LIKELY(channel))
            posted = receive_post_quickly(&runtime->proto, channel, tag, buffer, capacity);
        worker_unlock_quickly(&runtime->worker);
    }
    if (UNLIKELY(!posted))
        return start_receive(job, rank, tag, buffer, capacity, request);
    *request = posted;
    return 0;
}

/* ---- Messages in parts, and of unknown size ---- */

static int check_parts(const struct iovec *parts, int count, size_t *size, const char *call)
{
    if (count < 0)
        return refuse(EINVAL, "%s: `count` is %d, but cannot be negative", call, count);
    if (count > PARTS_MAX)
        return refuse(EMSGSIZE, "%s: a message has at most %d parts, not %d: join some of them",
                      call, PARTS_MAX, count);
    if (count && !parts)
        return refuse(EINVAL, "%s: `parts` is NULL, but `count` is %d", call, count);
    for (int i = 0; i < count; i++) {
        if (!parts[i].iov_base && parts[i].iov_len)
            return refuse(EINVAL, "%s: part %d is NULL, but its size is %zu", call, i,
                          parts[i].iov_len);
        if (parts[i].iov_len > PTRDIFF_MAX - *size)
            return refuse(EINVAL,
                          "%s: with part %d, of %zu bytes, the message is larger than any memory; "
                          "is a size a negative number?",
                          call, i, parts[i].iov_len);
        *size += parts[i].iov_len;
    }
    return 0;
}

int wu_isendv(wu_job *job, int rank, int64_t tag, const struct iovec *parts, int count,
              wu_request **request)
{
    LOCK_JOB(job);
    size_t size = 0;
    int rc;

    if ((rc = check_message(job, rank, tag, 0, NULL, 0, __func__)) ||
        (rc = check_parts(parts, count, &size, __func__)) ||
        (rc = check_given(request, "request", __func__)))
        return rc;
    progress_before_send(&job->runtime->worker);
    return result(
        send_post_parts(&job->context, peer_of(job, rank), tag, parts, count, size, request));
}

int wu_irecvv(wu_job *job, int rank, int64_t tag, const struct iovec *parts, int count,
              wu_request **request)
{
    LOCK_JOB(job);
    size_t capacity = 0;
    int rc;

    if ((rc = check_message(job, rank, tag, -1, NULL, 0, __func__)) ||
        (rc = check_parts(parts, count, &capacity, __func__)) ||
        (rc = check_given(request, "request", __func__)))
        return rc;
    return result(receive_post_parts(&job->context, peer_of(job, rank), tag, parts, count, capacity,
                                     request));
}

int wu_irecv_alloc(wu_job *job, int rank, int64_t tag, size_t limit, void **data,
                   wu_request **request)
{
    LOCK_JOB(job);
    int rc;

    if (data)
        *data = NULL;
    if ((rc = check_message(job, rank, tag, -1, NULL, 0, __func__)) ||
        (rc = check_given(data, "data", __func__)) ||
        (rc = check_given(request, "request", __func__)))
        return rc;
    return result(
        receive_post_allocating(&job->context, peer_of(job, rank), tag, limit, data, request));
}
