/* What the public calls of libwireup-verbs and libwireup-fabric share. An error from these is ready
 * to return. `call` is the caller's name. */
#ifndef WIREUP_API_CLIENTS_H
#define WIREUP_API_CLIENTS_H

#include "api/job.h"

static inline struct wu_job *job_of_client(const struct cm_client *client)
{
    return client ? &container_of(client->manager, struct runtime, peers.manager)->joined : NULL;
}

static inline void unlock_from_module(struct worker *const *locked)
{
    if (*locked)
        worker_unlock_slowly(*locked);
}

/* LOCK_JOB for these libraries, which cannot read fd_epoch. Either argument may be NULL. */
#define LOCK_JOB_FROM_MODULE(job)                                                             \
    __attribute__((cleanup(unlock_from_module), unused)) struct worker *const locked_worker = \
        worker_lock_slowly(worker_of(job))
#define LOCK_CLIENT(client) LOCK_JOB_FROM_MODULE(job_of_client(client))

static inline int check_client(const struct cm_client *client, const char *call)
{
    if (!client)
        return refuse(EINVAL, "%s: its first argument is NULL", call);
    return job_check(job_of_client(client), call);
}

static inline int check_client_rank(const struct cm_client *client, int rank, const char *call)
{
    int rc = check_client(client, call);

    if (rc == 0 && (rank < 0 || rank >= client->manager->size))
        return refuse(EINVAL, "%s: there is no rank %d: this job has ranks 0 to %d", call, rank,
                      client->manager->size - 1);
    return rc;
}

static inline int connect_client(struct cm_client *client, int rank, wu_request **request,
                                 const char *call)
{
    int rc = check_client_rank(client, rank, call);

    if (request)
        *request = NULL;
    if (rc < 0)
        return rc;
    if ((rc = cm_client_connect(client, rank)) == 0 && request)
        rc = job_await_conn(job_of_client(client), cm_client_conn(client, rank), request);
    return result(rc);
}

static inline void disconnect_client(struct cm_client *client, int rank, const char *call)
{
    if (check_client_rank(client, rank, call) == 0)
        cm_client_disconnect(client, rank);
}

/* Copies a struct that opens with its own size. One of a later release may be longer, if the fields
 * that this one lacks are zero. */
static inline int copy_sized(void *to, size_t size, const void *from, const char *call)
{
    size_t given = from ? *(const size_t *)from : 0;

    if (given < size || given > 4096)
        return refuse(EINVAL, "%s: `client` is NULL, or its `size` is not sizeof *client (%zu)",
                      call, size);
    for (size_t i = size; i < given; i++)
        if (((const uint8_t *)from)[i])
            return refuse(EINVAL, "%s: `client` sets a field that wireup %s lacks", call,
                          wu_version());
    memcpy(to, from, size);
    return 0;
}

#endif
