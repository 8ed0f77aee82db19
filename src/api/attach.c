/* The public calls for peers from outside the job. */
#include "peer/attach.h"
#include "api/job.h"

static void on_done(struct attach_wait *wait, struct peer *peer, int error)
{
    struct wu_request *request = container_of(wait, struct wu_request, attach);
    struct runtime *runtime = runtime_of(request->proto);

    request->on_end = NULL;
    if (peer) {
        request->channel = peer->channel;
        if (peer->rank >= runtime->joined.number_limit)
            runtime->joined.number_limit = peer->rank + 1;
    } else {
        const char *kept = peers_keep(&runtime->peers, error_text());
        request->kind = REQUEST_GENERALIZED;
        request->error_text = kept ? kept : "out of memory for an attach";
    }
    request_end(request, error);
}

static void on_cancelled(struct wu_request *request)
{
    attach_cancel(&request->attach);
}

static int new_request(struct proto *proto, wu_request **out)
{
    struct wu_request *request = pool_get(&proto->requests);

    if (!request)
        return fail_memory("a request");
    request_init(request, proto, NULL, REQUEST_ATTACH, NULL, 0);
    request_set_moving(request, 0);
    request->phase = PHASE_POSTED;
    request->entry.tag = 0;
    request->on_end = on_cancelled;
    request->attach.done = on_done;
    *out = request;
    return 0;
}

static int check_listening(const struct wu_job *job, const char *call)
{
    int rc = job_check(job, call);

    if (rc < 0)
        return rc;
    const struct attachments *attachments = job->runtime->peers.attachments;
    return attachments && *attachments->address
               ? 0
               : refuse(EINVAL, "%s: this job does not listen: call wu_listen first", call);
}

int wu_listen(wu_job *job, const char *address)
{
    LOCK_JOB(job);
    int rc = job_check(job, __func__);

    if (rc == 0 && (rc = attach_listen(&job->runtime->peers, address)) < 0)
        return refuse(-rc, "wu_listen: %s", error_text());
    return rc;
}

ssize_t wu_address(wu_job *job, char *buffer, size_t capacity)
{
    LOCK_JOB(job);
    int rc = check_listening(job, __func__);

    if (rc < 0)
        return rc;
    const char *address = job->runtime->peers.attachments->address;
    return copy_out(reader_on(address, strlen(address) + 1), buffer, capacity, __func__);
}

int wu_attach(wu_job *job, const char *address, wu_request **request)
{
    struct attach_targets targets;
    struct wu_request *made;
    int rc;

    if ((rc = check_given(address, "address", __func__)) ||
        (rc = check_given(request, "request", __func__)) ||
        (rc = result(attach_targets_resolve(&targets, address))))
        return rc;
    LOCK_JOB(job); /* only now, so that a wait for DNS holds up no other thread */
    if ((rc = job_check(job, __func__)) || (rc = result(new_request(&job->runtime->proto, &made))))
        return rc;
    struct runtime *runtime = job->runtime;
    if ((rc = attach_start(&runtime->peers, &targets, &made->attach)) < 0)
        pool_put(&runtime->proto.requests, made);
    else
        *request = made;
    return result(rc);
}

int wu_accept(wu_job *job, wu_request **request)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = check_listening(job, __func__)) || (rc = check_given(request, "request", __func__)) ||
        (rc = result(new_request(&job->runtime->proto, request))))
        return rc;
    attach_accept(&job->runtime->peers, &(*request)->attach);
    return 0;
}

int wu_forget(wu_job *job, int rank)
{
    LOCK_JOB(job);
    int rc;

    if ((rc = job_check(job, __func__)) || (rc = check_peer(job, rank, 0, __func__)))
        return rc;
    if (rank < job->size)
        return refuse(EINVAL,
                      "wu_forget: %d is a rank of the job, and not an attached peer: use "
                      "wu_disconnect",
                      rank);
    attached_forget(job->runtime->peers.all[rank]);
    return 0;
}

int refuse_peer(const struct wu_job *job, int rank, const char *call)
{
    if (rank < job->size || rank >= job->number_limit)
        return refuse(EINVAL, "%s: there is no rank %d: this job has ranks 0 to %d%s", call, rank,
                      job->size - 1,
                      job->number_limit > job->size ? ", and no attached peer has that number"
                                                    : "");
    return refuse(EINVAL, "%s: no attached peer has the number %d now: it has been forgotten", call,
                  rank);
}
