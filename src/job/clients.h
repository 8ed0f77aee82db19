/* What the public calls of libwireup-verbs and libwireup-fabric share. An error from these is ready
 * to return. `call` is the caller's name. */
#ifndef WIREUP_JOB_CLIENTS_H
#define WIREUP_JOB_CLIENTS_H

#include "job/job.h"

#include <dlfcn.h>
#include <stdio.h>

/* As check_job, with the library's own error texts and count of forks. */
static inline int check_broker(const struct broker *broker, const char *call)
{
    const struct wu_job *job = container_of(broker, struct wu_job, peers.broker);

    error_share(broker->errors);
    if (job->epoch != *broker->fd_epoch)
        return refuse(EBADF, "%s: this process is a fork of rank %d, and cannot use its job", call,
                      broker->rank);
    return 0;
}

/* With no job to show the way to the library's texts, a failed call makes wu_error point there.
 * Both are looked up by name, since the linker would give this library private copies. */
static inline int refuse_null(const char *call)
{
    int (*rank_of)(const wu_job *);
    const char *(*kept_text)(void);

    *(void **)&rank_of = dlsym(RTLD_DEFAULT, "wu_rank");
    *(void **)&kept_text = dlsym(RTLD_DEFAULT, "wu_error");
    if (rank_of && kept_text && rank_of(NULL) < 0)
        snprintf((char *)kept_text(), ERROR_MAX, "%s: its first argument is NULL", call);
    return -EINVAL;
}

static inline int check_host_job(const struct wu_job *job, const char *call)
{
    return job ? check_broker(&job->peers.broker, call) : refuse_null(call);
}

static inline int check_client(const struct client *client, const char *call)
{
    return client ? check_broker(client->broker, call) : refuse_null(call);
}

static inline int check_client_rank(const struct client *client, int rank, const char *call)
{
    int rc = check_client(client, call);

    if (rc == 0 && (rank < 0 || rank >= client->broker->size))
        return refuse(EINVAL, "%s: there is no rank %d: this job has ranks 0 to %d", call, rank,
                      client->broker->size - 1);
    return rc;
}

static inline int connect_client(struct client *client, int rank, wu_request **request,
                                 const char *call)
{
    int rc = check_client_rank(client, rank, call);

    if (request)
        *request = NULL;
    return rc < 0 ? rc : result(client_connect(client, rank, request));
}

static inline void disconnect_client(struct client *client, int rank, const char *call)
{
    if (check_client_rank(client, rank, call) == 0)
        client_disconnect(client, rank);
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
