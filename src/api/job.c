/* The public calls that join and leave, and that concern a rank as a whole. */
#include "api/job.h"

#include "api/fresh_path.h"
#include "bootstrap/allgather.h"

#include <stdlib.h>

static _Thread_local struct log next_log;

const char *wu_version(void)
{
    return WIREUP_VERSION;
}

int job_check(const struct wu_job *job, const char *call)
{
    int rc = check_job(job, call);

    if (rc == 0 && is_subjob(job))
        return refuse(EOPNOTSUPP, "%s does not work on a sub-job: pass the job that was joined",
                      call);
    return rc;
}

NEVER_INLINE int job_lock_and_check(const struct wu_job *job, const char *call)
{
    struct worker *locked = worker_lock_slowly(worker_of(job));
    int rc = check_job(job, call);

    if (rc < 0 && locked)
        worker_unlock(locked);
    return rc;
}

static void end_conn_requests(struct list *waiters, int error, const char *why)
{
    list_each(node, waiters) {
        struct wu_request *request = container_of(node, struct wu_request, in_channel);
        request->error_text = why;
        request_end(request, error);
    }
}

int job_await_conn(struct wu_job *job, struct cm_conn *conn, wu_request **request)
{
    *request =
        request_new(channel_get(&job->runtime->proto, conn->rank), REQUEST_GENERALIZED, NULL, 0);
    if (!*request)
        return fail_memory("a request");
    list_remove(&(*request)->in_channel); /* the connection ends it, and not the channel */
    cm_conn_await(conn, &(*request)->in_channel, end_conn_requests);
    return 0;
}

const char *wu_error(void)
{
    const char *kept = error_kept();

    return *kept ? kept : "no call has failed";
}

void wu_set_logger(wu_job *job, void (*write)(void *arg, int level, const char *text), void *arg)
{
    LOCK_JOB(job);
    struct log *log = job ? &job->runtime->log : &next_log;

    log->write = write;
    log->arg = arg;
}

static bool has_path_or_is_gone(void *peer)
{
    return ((struct peer *)peer)->state >= PEER_CONNECTED;
}

static int await_path(struct wu_job *job, struct peer *peer, int64_t deadline)
{
    char name[PEER_NAME_MAX];

    worker_progress_if_due(&job->runtime->worker);
    int rc = worker_wait_interruptibly(&job->runtime->worker, has_path_or_is_gone, peer, deadline);
    if (rc == -EINTR)
        return fail_interrupted();
    if (rc < 0)
        return fail(ETIMEDOUT,
                    "rank %d has no path to %s yet: that rank must be inside a call to answer",
                    job->rank, peer_name(&job->runtime->peers, peer->rank, name));
    return peer_is_gone(peer) ? peer_failure(peer) : 0;
}

/* A rank whose path did open may have gone since, which is for later calls to report. */
static bool is_missing_path(const struct peer *peer)
{
    return peer->state != PEER_CONNECTED && peer->state != PEER_ABSENT && !peer->last_transport;
}

/* Waits for every path before it fails, so that the other ranks can finish opening theirs. */
static int connect_all(struct wu_job *job)
{
    struct peers *peers = &job->runtime->peers;
    int64_t deadline = clock_after(job->runtime->settings.join_timeout);
    struct peer *first = NULL;
    int missing = 0, others = -1;

    for (int rank = 0; rank < peers->size; rank++) {
        if (!peers_get(peers, rank))
            return fail_memory("a peer");
        peer_want(peers->all[rank]);
        others += !peers_is_absent(peers, rank);
    }
    for (int rank = 0; rank < peers->size; rank++)
        await_path(job, peers->all[rank], deadline);
    for (int rank = 0; rank < peers->size; rank++)
        if (is_missing_path(peers->all[rank]) && missing++ == 0)
            first = peers->all[rank];
    if (!first)
        return 0;
    char name[PEER_NAME_MAX];
    int rc = peer_is_gone(first)
                 ? peer_failure(first)
                 : fail(ETIMEDOUT,
                        "%s did not answer within join_timeout (%g s): give every rank connect=all",
                        peer_name(peers, first->rank, name),
                        in_seconds(job->runtime->settings.join_timeout));
    return fail(-rc, "connect=all could not open %d of %d paths: %s", missing, others,
                error_text());
}

static void runtime_free(struct runtime *runtime)
{
    peers_close(&runtime->peers);
    worker_close(&runtime->worker);
    explicit_bzero(runtime->settings.key, sizeof runtime->settings.key);
    free(runtime);
}

int runtime_stop(struct runtime *runtime, enum leave_manner manner)
{
    worker_begin_stop(&runtime->worker);
    collectives_stop(&runtime->joined.collectives);
    subjobs_visit_collectives(runtime, collectives_stop);
    groups_close(&runtime->joined.groups);
    cm_close_user_clients(&runtime->peers.manager);
    proto_stop(&runtime->proto);
    return peers_leave(&runtime->peers, manner);
}

static int leave(struct runtime *runtime)
{
    int rc = result(runtime_stop(runtime, LEAVE_WITH_GOODBYE));

    exit_remove_runtime(runtime);
    kvs_close(&runtime->joined.kvs);
    collectives_close(&runtime->joined.collectives);
    subjobs_visit_collectives(runtime, collectives_close);
    proto_close(&runtime->proto);
    subjobs_free(runtime);
    parent_free(&runtime->joined.parent);
    runtime_free(runtime);
    return rc;
}

static void explain_failed_join(const struct runtime *runtime, int rc)
{
    if (runtime->settings.rank < 0)
        refuse(-rc, "cannot join: %s", error_text());
    else
        refuse(-rc, "rank %d cannot join: %s", runtime->settings.rank, error_text());
}

/* Frees the runtime on failure. */
static int join(struct runtime *runtime, const struct boot_allgather *caller)
{
    struct wu_job *job = &runtime->joined;
    int rc =
        peers_join(&runtime->peers, &runtime->worker, &runtime->settings, &runtime->log, caller);

    if (rc < 0) {
        explain_failed_join(runtime, rc);
        runtime_free(runtime);
        return rc;
    }
    job->rank = runtime->peers.rank;
    job->size = job->number_limit = runtime->peers.size;
    proto_open(&runtime->proto, &runtime->worker, &runtime->peers);
    context_open_fixed(&job->context, &runtime->proto, CONTEXT_USER, NULL);
    job->kvs.collectives = &job->collectives;
    groups_open(&job->groups, &job->collectives);
    rc = collectives_open(&job->collectives, &runtime->proto, NULL, 0);
    if (rc == 0)
        rc = parent_open(&job->parent, &runtime->proto, 0, NULL, job->rank, job->size);
    if (rc == 0 && runtime->settings.connect_all)
        rc = connect_all(job);
    if (rc == 0) {
        log_say(&runtime->log, LOG_INFO, "joined as rank %d of %d", job->rank, job->size);
        rc = worker_publish(&runtime->worker, runtime->settings.progress_thread);
    }
    if (rc < 0) {
        explain_failed_join(runtime, rc);
        leave(runtime);
        return rc;
    }
    exit_add_runtime(runtime);
    return 0;
}

static int make_runtime(const char *const *settings, struct runtime **out)
{
    struct runtime *runtime = calloc(1, sizeof *runtime);
    int rc;

    if (!runtime)
        return fail_memory("a job");
    if ((rc = settings_load(&runtime->settings, settings)) < 0 ||
        (rc = worker_open(&runtime->worker, runtime->settings.spin)) < 0) {
        explicit_bzero(runtime->settings.key, sizeof runtime->settings.key);
        free(runtime);
        return rc;
    }
    runtime->epoch = fd_epoch;
    list_init(&runtime->in_process);
    list_init(&runtime->subjobs);
    runtime->log = (struct log){runtime->settings.log_level, runtime->settings.rank, next_log.write,
                                next_log.arg};
    settings_warn_unknown(&runtime->log);
    runtime->joined.runtime = runtime;
    *out = runtime;
    return 0;
}

static int make_and_join(const char *const *settings, const struct boot_allgather *caller,
                         wu_job **job)
{
    struct runtime *made = NULL;
    int rc = result(make_runtime(settings, &made));

    if (rc == 0)
        rc = join(made, caller);
    else if (caller)
        boot_decline(caller, rc);
    *job = rc == 0 ? &made->joined : NULL;
    return rc;
}

int wu_join(const char *const *settings, wu_job **job)
{
    int rc = check_given(job, "job", __func__);

    return rc < 0 ? rc : make_and_join(settings, NULL, job);
}

int wu_join_with(const char *const *settings, int rank, int size,
                 int (*allgather)(void *arg, const void *mine, size_t size, void *all), void *arg,
                 wu_job **job)
{
    int rc = check_given(job, "job", __func__);

    if (rc < 0)
        return rc;
    *job = NULL;
    if (!allgather)
        return refuse(EINVAL, "wu_join_with: `allgather` is NULL");
    if (size < 1 || size > RANKS_MAX || rank < 0 || rank >= size)
        return refuse(EINVAL,
                      "wu_join_with: the rank is %d and the size %d, but it takes a size of 1 to "
                      "%d, and a rank of 0 to size - 1",
                      rank, size, RANKS_MAX);
    return make_and_join(settings, &(struct boot_allgather){rank, size, allgather, .arg = arg},
                         job);
}

struct pair_exchange {
    fresh_path_exchange *exchange;
    void *arg;
    int place; /* of this rank: 0 if it is the lower of the two */
};

static int allgather_of_pair(void *arg, const void *mine, size_t size, void *all)
{
    const struct pair_exchange *pair = arg;
    char *parts = all;

    _Static_assert((int)RECORD_MAX <= FRESH_PATH_EXCHANGE_MAX, "a record is the largest part");
    memcpy(parts + (size_t)pair->place * size, mine, size);
    return pair->exchange(pair->arg, mine, parts + (size_t)!pair->place * size, size) ? 0 : -1;
}

int fresh_path_open(wu_job *job, int rank, const char *const *settings,
                    fresh_path_exchange *exchange, void *arg, wu_job **path)
{
    int own = job->rank, ranks[] = {own < rank ? own : rank, own < rank ? rank : own};
    struct pair_exchange pair = {exchange, arg, own > rank};
    int rc = make_and_join(
        settings,
        &(struct boot_allgather){pair.place, 2, allgather_of_pair, &pair, ranks, job->size}, path);

    if (rc == 0) {
        LOCK_JOB(*path);
        (*path)->runtime->settings.keeps_port_mtu = true;
    }
    return rc;
}

void job_stop_striping(wu_job *job)
{
    LOCK_JOB(job);
    job->runtime->settings.paths = 1;
}

struct peer_failure job_peer_failure(wu_job *job, int rank)
{
    LOCK_JOB(job);
    const struct peer *peer = job->runtime->peers.all[rank];

    if (!peer || peer->state != PEER_FAILED)
        return (struct peer_failure){0};
    return (struct peer_failure){error_detail(&peer->failure),
                                 peer->failure.cause == CAUSE_SETTING};
}

int wu_leave(wu_job *job)
{
    /* In a forked child the descriptors are closed, and the shared memory is still the parent's. */
    if (!job || job->runtime->epoch != fd_epoch)
        return 0;
    if (is_subjob(job)) {
        LOCK_JOB(job);
        subjob_leave(job);
        return 0;
    }
    worker_lock(&job->runtime->worker); /* it is freed with the rest */
    return leave(job->runtime);
}

int wu_rank(const wu_job *job)
{
    return job ? job->rank : check_job(job, __func__);
}

int wu_size(const wu_job *job)
{
    return job ? job->size : check_job(job, __func__);
}

static int find_peer(struct wu_job *job, int rank, const char *call, struct peer **peer)
{
    int rc = check_peer(job, rank, 0, call);

    if (rc < 0)
        return rc;
    *peer = peers_get(&job->runtime->peers, peer_of(job, rank));
    return *peer ? 0 : result(fail_memory("a peer"));
}

int wu_connect(wu_job *job, int rank, int timeout_ms)
{
    LOCK_JOB(job);
    struct peer *peer = NULL;
    int rc = find_peer(job, rank, __func__, &peer);

    if (rc < 0)
        return rc;
    peer_want(peer);
    return result(await_path(job, peer, deadline_of(timeout_ms)));
}

int wu_disconnect(wu_job *job, int rank)
{
    LOCK_JOB(job);
    struct peer *peer = NULL;
    int rc = find_peer(job, rank, __func__, &peer);

    if (rc < 0)
        return rc;
    if (rank == job->rank)
        return refuse(EINVAL, "wu_disconnect: rank %d is this rank itself: use wu_leave", rank);
    peer_hang_up(peer, worker_in_callback(&job->runtime->worker)
                           ? "the program asked for that in a callback"
                           : "the program called wu_disconnect");
    return 0;
}

int wu_watch(wu_job *job, int rank, wu_request **request)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_peer(job, rank, 0, __func__)) ||
        (rc = check_given(request, "request", __func__)))
        return rc;
    return result(request_watch(&job->context, peer_of(job, rank), request));
}

const char *wu_peer_info(wu_job *job, int rank, const char *name)
{
    LOCK_JOB(job);
    if (!job || job->runtime->epoch != fd_epoch || !job_has_peer(job, rank) || !name)
        return NULL;
    if (strcmp(name, "broadcast") == 0)
        return groups_broadcast_method(&job->groups);
    return peers_info(&job->runtime->peers, peer_of(job, rank), name);
}
