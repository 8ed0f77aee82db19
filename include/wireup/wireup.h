/* wireup: connect N processes over the best path between each pair.
 *
 * Errors. A call returns 0 (or a count) on success and a negative errno on failure, and
 * wu_error() then says which rank, which step, why, and what to do. These have fixed meanings:
 *   -EHOSTUNREACH  no path to the rank could be opened
 *   -ECONNRESET    the rank died, left the job, or its path broke for good
 *   -ETIMEDOUT     the time limit passed; the rank may still be alive
 *   -EMSGSIZE      the data is larger than the buffer or than a stated limit
 *   -EACCES        wrong job key, or an access outside a memory region
 *
 * Threads. Any thread may make any call at any time, except that nothing may be used during or
 * after the call that closes, frees or collects it. A thread that waits holds up no other. Messages
 * from one thread keep their order. The caller orders the collectives of one job.
 * Progress. Transfers advance inside every call that waits or polls. A call that only starts an
 * operation may leave work to the next of those. With the setting progress=thread, a thread of the
 * library's also advances them while the program computes: that rank is always "inside a call".
 * Time. `timeout_ms` is 0 to poll and WU_FOREVER for no limit. A blocking call without one waits
 * while its peer lives, or for the `timeout` setting. If that passes, a send or receive is aborted
 * as by wu_abort, and gives -ETIMEDOUT. A collective that times out has failed. No request ends
 * with -ETIMEDOUT.
 * Growth. Unknown flag bits give -EINVAL. New states and names may appear. A failed rank stays
 * failed unless a setting says otherwise. */
#ifndef WIREUP_WIREUP_H
#define WIREUP_WIREUP_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct wu_job wu_job;         /* this process's one endpoint to all ranks */
typedef struct wu_request wu_request; /* an operation in flight */
typedef struct wu_region wu_region;   /* local memory that other ranks may access */
typedef struct wu_group wu_group;     /* a multicast group */

enum { WU_ANY_RANK = -1, WU_ANY_TAG = -1, WU_FOREVER = -1 };
enum { WU_HELLO_MAX = 256 }; /* see verbs.h and fabric.h */

/* How an operation ended. `size` is the message's full size, also when it did not fit. */
typedef struct wu_status {
    int rank;
    int error;
    int64_t tag;
    size_t size;
    void *context; /* from wu_detach */
    uint64_t reserved;
} wu_status;

/* The release of the library in use, as "MAJOR.MINOR.PATCH". */
const char *wu_version(void);

/* The calling thread's last failure, in words. Never NULL; valid until its next failing call. */
const char *wu_error(void);

/* ---- Job ---- */

/* Collective. `settings` is NULL or a NULL-terminated list of "name=value", each overriding the
 * environment's WIREUP_NAME. With no launcher and no settings the job has one rank. */
int wu_join(const char *const *settings, wu_job **job);

/* As wu_join, for processes that can already exchange bytes, as with MPI_Allgather. It touches no
 * launcher. `allgather` is called a few times, alike on every rank, and returns 0 on success. */
int wu_join_with(const char *const *settings, int rank, int size,
                 int (*allgather)(void *arg, const void *mine, size_t size, void *all), void *arg,
                 wu_job **job);

/* Abandons unfinished requests, waits up to `peer_timeout` for ended sends to reach their hosts,
 * and frees the job with all that belongs to it, whatever it returns. Not collective. Accepts
 * NULL. */
int wu_leave(wu_job *job);

/* Ranks run from 0 to the size less one. Neither changes during the job. */
int wu_rank(const wu_job *job);
int wu_size(const wu_job *job);

/* Opens the path to `rank` now. Optional: the first operation that names a rank does it. */
int wu_connect(wu_job *job, int rank, int timeout_ms);

/* Gives up on a rank that lives but does not answer. Each then sees the other as failed, requests
 * that name it end with -ECONNRESET, and their buffers are the caller's again. From a client's
 * callback it returns at once, and that happens in a later call. */
int wu_disconnect(wu_job *job, int rank);

/* Connects without blocking. The request ends when the rank leaves (0), dies or is unreachable. */
int wu_watch(wu_job *job, int rank, wu_request **request);

/* A fact about the path to `rank`: "state" (absent, idle, connecting, connected, left, failed),
 * "host", "transport", "method", "reason", "device", "user_namespace", "pid_namespace", and
 * "fallback" (why RDMA failed, if TCP is used instead). "broadcast" says how the last one went:
 * tree, udp or verbs. "encrypted" is yes, no, or control if only the control link is and the data
 * goes another way, as over RDMA; "cipher" names the TLS suite. NULL if unknown. Valid until
 * wu_leave, or wu_forget of an attached peer, but "paths" lasts until this thread asks for that
 * again. It has a line for each path, such as "transport=tcp device=eth1 state=up sent=4194304
 * encrypted=yes". The state is up, down, or incoming for one that only `rank` sends on. The bytes
 * are of large transfers. */
const char *wu_peer_info(wu_job *job, int rank, const char *name);

/* Sends the log to `write` instead of standard error. Levels are syslog's. With a NULL job, it
 * applies to this thread's later joins. `write` runs on any thread that uses the job, under its
 * lock, and may not call the library. */
void wu_set_logger(wu_job *job, void (*write)(void *arg, int level, const char *text), void *arg);

/* ---- Exchange and collectives. Every rank makes the collective calls in the same order. ---- */

enum wu_scope { WU_SCOPE_ALL, WU_SCOPE_HOST, WU_SCOPE_OTHER_HOSTS };

/* Stages a value for the next fence. Publishing a key again replaces it at that fence. */
int wu_publish(wu_job *job, enum wu_scope scope, const char *key, const void *value, size_t size);

/* Collective. Makes what every rank has staged visible. */
int wu_fence(wu_job *job);

/* Copies the value and returns its size; with a NULL buffer, returns the size alone. Never waits
 * for a rank: a key that is unpublished, unfenced or out of scope gives -ENOENT. */
ssize_t wu_lookup(wu_job *job, int rank, const char *key, void *buffer, size_t capacity);

/* Collective. When a rank fails, no other waits for ever, though they may disagree on the outcome.
 * Ranks that disagree on the call, a size, a count, the type, the operation or the root all get
 * -EINVAL. After one collective fails all later ones do; messages still work. */
int wu_barrier(wu_job *job);
int wu_allgather(wu_job *job, const void *mine, size_t size, void *all);
int wu_broadcast(wu_job *job, int root, void *buffer, size_t size);

/* Collective. Each array has one part for each rank, of any size, so it also serves as gather and
 * scatter. What a rank sends to another must have the size of what that rank receives from it. */
int wu_alltoall(wu_job *job, const struct iovec *to, const struct iovec *from);

enum wu_type {
    WU_INT8,
    WU_UINT8,
    WU_INT16,
    WU_UINT16,
    WU_INT32,
    WU_UINT32,
    WU_INT64,
    WU_UINT64,
    WU_FLOAT16,
    WU_BFLOAT16,
    WU_FLOAT32,
    WU_FLOAT64
};
enum wu_op { WU_SUM, WU_PRODUCT, WU_MIN, WU_MAX, WU_BIT_AND, WU_BIT_OR, WU_BIT_XOR };

/* Collective. Combines the ranks' `count` elements one by one. `in` may equal `out`, and neither
 * need be aligned. Every rank gets the same bits, and so does every run with the same ranks on the
 * same hosts. Integers wrap, and a NaN always gives a NaN. The bitwise operations take integers
 * only. wu_reduce uses `out` only at the root. */
int wu_allreduce(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                 enum wu_op op);
int wu_reduce(wu_job *job, int root, const void *in, void *out, size_t count, enum wu_type type,
              enum wu_op op);

/* As wu_allreduce, but `in` has `count` elements for each rank, and `out` gets this rank's. `out`
 * may be any one of the parts of `in`. */
int wu_reduce_scatter(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                      enum wu_op op);

/* The same collectives, without blocking. One rank may use either form where another uses the
 * other. Several may be under way at once, and they end in the order of their calls. The buffers
 * belong to the library until the request ends; the arrays of wu_ialltoall are free on return. If
 * one fails, its status has the rank at fault. wu_abort fails one as a time-out would. */
int wu_ibarrier(wu_job *job, wu_request **request);
int wu_iallgather(wu_job *job, const void *mine, size_t size, void *all, wu_request **request);
int wu_ibroadcast(wu_job *job, int root, void *buffer, size_t size, wu_request **request);
int wu_ialltoall(wu_job *job, const struct iovec *to, const struct iovec *from,
                 wu_request **request);
int wu_iallreduce(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                  enum wu_op op, wu_request **request);
int wu_ireduce(wu_job *job, int root, const void *in, void *out, size_t count, enum wu_type type,
               enum wu_op op, wu_request **request);
int wu_ireduce_scatter(wu_job *job, const void *in, void *out, size_t count, enum wu_type type,
                       enum wu_op op, wu_request **request);

/* ---- Messages. Reliable, and matched in the order sent. Tags are 0 to INT64_MAX. ---- */

/* A send ends when its buffer is free and delivery needs no further call by the sender, unless
 * the connection breaks and must be made again. The first to a rank waits until that rank is inside
 * a call. One of up to 1 KiB waits for no receive while fewer than 16 to that rank are unreceived;
 * any other may. A posted receive always matches a started send, however many others are queued.
 * What has arrived can still be received after its sender leaves or dies. */
int wu_send(wu_job *job, int rank, int64_t tag, const void *data, size_t size);

/* A longer message fills the buffer, is consumed, and gives -EMSGSIZE. `status` may be NULL.
 * With WU_ANY_RANK, this and wu_probe fail with -ECONNRESET once for each connected rank that
 * dies, named in `status`. wu_irecv does not: use wu_watch. */
int wu_recv(wu_job *job, int rank, int64_t tag, void *buffer, size_t capacity, wu_status *status);

/* Describes the message that a receive would match, and leaves it queued. */
int wu_probe(wu_job *job, int rank, int64_t tag, wu_status *status, int timeout_ms);

/* These never block. The buffer belongs to the library until the request ends. */
int wu_isend(wu_job *job, int rank, int64_t tag, const void *data, size_t size,
             wu_request **request);
int wu_irecv(wu_job *job, int rank, int64_t tag, void *buffer, size_t capacity,
             wu_request **request);

/* As wu_isend and wu_irecv, for one message in up to 1,024 parts. The two ends may cut it
 * differently. The array is free on return; the parts belong to the library until the request ends.
 */
int wu_isendv(wu_job *job, int rank, int64_t tag, const struct iovec *parts, int count,
              wu_request **request);
int wu_irecvv(wu_job *job, int rank, int64_t tag, const struct iovec *parts, int count,
              wu_request **request);

/* Receives a message of unknown size. On success *data is memory for the caller to free(), and
 * status->size its size. Otherwise it is NULL. One above `limit` is consumed, with -EMSGSIZE.
 * `data` belongs to the library until the request ends. */
int wu_irecv_alloc(wu_job *job, int rank, int64_t tag, size_t limit, void **data,
                   wu_request **request);

/* If the request ends in time: frees it, sets *request to NULL and returns its result. Otherwise
 * returns -ETIMEDOUT and leaves it running. A NULL *request returns 0. */
int wu_wait(wu_request **request, wu_status *status, int timeout_ms);

/* As wu_wait, for the first of the non-NULL requests to end. Returns its index, with its result in
 * status->error; -ENOENT if all are NULL. */
int wu_wait_any(wu_request **requests, size_t count, wu_status *status, int timeout_ms);

/* Ends a watch, attach, accept or unmatched receive with -ECANCELED, else returns -EBUSY. The
 * request is collected as usual either way. */
int wu_cancel(wu_request *request);

/* Ends a send, receive, put, get, collective, watch, attach or accept with -ECANCELED, unless it
 * has ended, and keeps the peer. On return the buffer is the caller's again. An aborted send is
 * received whole or not at all; an aborted receive consumes a message that it had matched; an
 * aborted put may have been done in part. It needs no answer from the peer, except to wait out a
 * piece that the peer or a device is copying. The request is collected as usual. */
int wu_abort(wu_request *request);

/* Makes the calls that are waiting on the job or its sub-jobs and have a `timeout_ms` return
 * -EINTR, or else the next such call that would wait. Their requests run on. Safe in a signal
 * handler. Accepts NULL. */
void wu_wake(wu_job *job);

/* ---- Event loops ---- */

/* Hands the request to the job: wu_poll reports it with `context`, and frees it. */
void wu_detach(wu_request *request, void *context);

/* Advances the job until a request ends or the time passes, and reports up to `capacity` detached
 * requests that have ended. Returns how many, which may be 0. */
int wu_poll(wu_job *job, wu_status *ended, size_t capacity, int timeout_ms);

/* After wu_arm returns 0, wu_fd becomes readable when the job needs wu_poll or a group has a
 * datagram; it may be watched with EPOLLET. -EAGAIN: do not sleep yet. Either that is so now, or
 * since the last wu_arm a message was queued, a request ended or a rank's state changed. */
int wu_fd(const wu_job *job);
int wu_arm(wu_job *job);

/* ---- One-sided access ---- */

enum { WU_REMOTE_READ = 1, WU_REMOTE_WRITE = 2 };

/* Registers the caller's memory. `access` is what other ranks may do: any of WU_REMOTE_READ and
 * WU_REMOTE_WRITE; -EFAULT if the memory does not allow that. Messages from a region need no
 * further registration, nor do messages to one that has WU_REMOTE_WRITE. */
int wu_region_register(wu_job *job, void *memory, size_t size, unsigned access, wu_region **region);

/* Allocates zeroed memory that ranks on this host can map, so transfers take one copy even
 * between containers. `access` is as for wu_region_register. */
int wu_region_alloc(wu_job *job, size_t size, unsigned access, wu_region **region);

/* The first byte of the region, valid until it closes. */
void *wu_region_memory(const wu_region *region);

/* Opaque bytes that grant access; send or publish them. Sizes as for wu_lookup. */
ssize_t wu_region_key(const wu_region *region, void *buffer, size_t capacity);

/* On return no rank can change the caller's memory, and allocated memory is unmapped. Later use of
 * its keys fails and may break that path. -EBUSY while local requests use it. */
int wu_region_close(wu_region *region);

/* A key from another rank, unpacked once for use in many operations. */
typedef struct wu_remote wu_remote;
int wu_remote_open(wu_job *job, const void *key, size_t size, wu_remote **remote);
void wu_remote_close(wu_remote *remote);

/* A put ends when its data is visible at the target. Puts and gets are not ordered, and on some
 * paths advance only while the target is inside a call. */
int wu_put(wu_remote *target, size_t offset, const void *data, size_t size, wu_request **request);
int wu_get(wu_remote *source, size_t offset, void *buffer, size_t size, wu_request **request);

/* A message that arrives after all puts started on `target`, and not at all if one failed. */
int wu_notify(wu_remote *target, int64_t tag, const void *data, size_t size, wu_request **request);

/* ---- Peers from outside the job ----
 * An attached peer gets a number from wu_size(job) upwards, which works as a rank in messages,
 * regions, wu_watch and wu_peer_info, and which WU_ANY_RANK matches. It takes the best path, as any
 * rank does. Numbers are local to a process. Attached peers take no part in the job's collectives.
 * Both ends must hold the same key: the `key` or `key_file` setting, or else the user's default
 * key. A process that restarts is a new peer, and nothing sent to its past reaches it. */

/* Lets other processes attach at `address`, which is written as the `root` setting is. With NULL,
 * the library picks the port. One port serves any number of peers. A job listens only once. */
int wu_listen(wu_job *job, const char *address);

/* After wu_listen: text with a final NUL, which wu_attach accepts. Sizes as for wu_lookup. */
ssize_t wu_address(wu_job *job, char *buffer, size_t capacity);

/* Each request ends with the peer's number in status->rank. An attach ends once it is accepted, and
 * keeps trying for `join_timeout`. It gets -ECONNREFUSED if 1,024 others wait to be accepted. A
 * host's name is looked up inside wu_attach, which may wait for DNS. */
int wu_attach(wu_job *job, const char *address, wu_request **request);
int wu_accept(wu_job *job, wu_request **request);

/* Says goodbye to an attached peer without blocking, and frees its number for reuse. Sends that
 * have ended are still delivered. Its other requests end with -ECONNRESET, and its unreceived
 * messages are dropped. Call it also for a peer that has left or failed. The number is not reused
 * while an uncollected request or an open wu_remote names it. */
int wu_forget(wu_job *job, int rank);

/* ---- Sub-jobs: MPI's communicators ----
 * A sub-job is a wu_job with its own ranks, tags and collectives, and all calls for messages,
 * regions and collectives work on it. It shares its parent's connections, regions and progress: a
 * wait on one advances all. A failed collective poisons only its own sub-job. wu_leave frees it,
 * with its requests and remotes; leaving the job that was joined frees all of them. */

/* Collective. Ranks of one `color` form a sub-job, sorted by `order` and then by rank. A negative
 * color gives NULL. */
int wu_split(wu_job *job, int color, int order, wu_job **part);

/* Collective among those listed, which may include attached peers. Each lists the same processes in
 * the same order, by its own numbers for them, or they get -EINVAL. It works after a collective of
 * `job` has failed. */
int wu_subset(wu_job *job, const int *ranks, int count, wu_job **subset);

/* Collective among the living, which keep their order. All that succeed get the same members, also
 * if more ranks die meanwhile. After -ETIMEDOUT it may be called again. */
int wu_shrink(wu_job *job, wu_job **survivors);

/* The number that `rank` of a sub-job has in the job that it was made from. */
int wu_parent_rank(const wu_job *part, int rank);

/* ---- Multicast datagrams: sent once, copied by the network, possibly lost. ---- */

/* Collective. Returns once every receiver has heard every sender, or fails naming the deaf ranks.
 * Settings: "role" (send, receive, both, none), "address" (IP group or MGID; default derived from
 * the job, IPv4 where every member has it), "transport" (udp, verbs), "require" (all; or none, to
 * go on with deaf ranks), "source" (with an address, over UDP: the IP addresses of the only hosts
 * that this rank hears, up to 8, with commas between them).
 * With "standalone=yes" and an address, in a job of one rank, it probes nothing and hears every
 * standalone sender. Their "ranks" then number them in the order first heard. */
int wu_group_open(wu_job *job, const char *const *settings, wu_group **group);
void wu_group_close(wu_group *group);

/* A counter for what came from `rank`, or in all with WU_ANY_RANK: "reachable" (1 or 0),
 * "received", "host_drops", "recent_drops", "foreign". -ENOENT if the path does not keep it. */
int64_t wu_group_count(wu_group *group, int rank, const char *name);

/* A fact about the group: "transport", "reason" (for that choice), "address", "device". NULL if
 * unknown. Valid until it closes. */
const char *wu_group_info(const wu_group *group, const char *name);

/* The largest datagram that reaches every member unfragmented. */
size_t wu_group_max_size(const wu_group *group);

/* Sends `data` as consecutive datagrams of `datagram_size` bytes; the last may be shorter. */
int wu_group_send(wu_group *group, const void *data, size_t size, size_t datagram_size);

/* Receives one datagram from another rank. status->tag is its sender's sequence number, from 0. */
int wu_group_recv(wu_group *group, void *buffer, size_t capacity, wu_status *status,
                  int timeout_ms);

#ifdef __cplusplus
}
#endif

#endif
