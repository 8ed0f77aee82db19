/* Remote regions, and the puts, gets and notifies on them. */
#include "proto/remote.h"

#include "proto/context.h"
#include "proto/region.h"
#include "proto/rndv.h"
#include "proto/send.h"
#include "proto/stripe_keys.h"
#include "proto/transfer.h"
#include "util/memfd.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

struct wu_remote {
    struct proto *proto;
    struct match_context *context;
    struct list in_context; /* until the caller closes it */
    struct region_key key;
    uint32_t id;
    int users;           /* the caller, and each request */
    uint64_t next_order; /* numbers its requests */
    struct list puts;    /* unfinished, oldest first */
    int error;           /* of the first put that failed */
    uint64_t failed_at;  /* the order of that put */

    bool has_queried, awaits_answer;
    uint8_t *mapped;
    struct rdma_access {
        uint64_t address, rkey, size;
        unsigned rights; /* 0: there is none */
    } rdma;
    struct stripe_keys *stripe_keys; /* its rkeys on other ports; NULL until it is striped */
    struct tag_entry by_secret;      /* in the proto's `remotes_with_rkey` */
    struct tag_entry *back_link;
};

/* ---- Reaching the region without its owner ---- */

static void query_region(struct wu_remote *remote, struct channel *channel)
{
    if (remote->has_queried || !channel->path)
        return;
    remote->has_queried = true;
    remote->awaits_answer =
        channel->path->domain || (remote->key.mappable && channel->path->transport->passes_memory);
    if (remote->awaits_answer)
        transfer_send_header(channel,
                             (struct frame){.type = FRAME_REGION_QUERY,
                                            .secret = remote->key.secret,
                                            .id = remote->id,
                                            .region = remote->key.id},
                             NULL);
}

/* The remote whose query a frame answers. The secret tells it from an earlier one with its id. */
static struct wu_remote *remote_named(const struct channel *channel, const struct frame *frame)
{
    struct wu_remote *remote = handles_find(&channel->proto->remotes, frame->their_id);

    if (!remote || remote->key.rank != channel->peer->rank || remote->key.secret != frame->secret)
        return NULL;
    return remote;
}

static struct wu_remote *take_answer(const struct channel *channel, const struct frame *frame)
{
    struct wu_remote *remote = remote_named(channel, frame);

    if (!remote || !remote->awaits_answer)
        return NULL;
    remote->awaits_answer = false;
    return remote;
}

void remote_on_fd(void *owner, const struct frame *frame, int fd)
{
    struct wu_remote *remote = take_answer(owner, frame);
    void *memory;

    if (remote && fd >= 0 &&
        memfd_attach(fd, region_file_size(remote->key.size), region_file_size(remote->key.size),
                     remote->key.access & WU_REMOTE_WRITE, &memory) == 0)
        remote->mapped = memory;
}

static void unmap(struct wu_remote *remote)
{
    if (remote->mapped)
        munmap(remote->mapped, region_file_size(remote->key.size));
    remote->mapped = NULL;
}

static void drop_rkey(struct wu_remote *remote)
{
    if (remote->rdma.rights)
        tag_queue_remove(&remote->proto->remotes_with_rkey, &remote->by_secret);
    remote->rdma.rights = 0;
}

int remote_on_rkey(struct channel *channel, const struct frame *frame)
{
    struct tag_queue *with_rkey = &channel->proto->remotes_with_rkey;
    /* Each rank chooses its own secrets, so the rank is part of the tag. */
    int64_t tag = (int64_t)((frame->secret + (uint64_t)channel->peer->rank) & INT64_MAX);

    if (!channel_input(channel)->domain)
        return junk("an rkey on a path without RDMA");
    if (frame->type == FRAME_REGION_CLOSED) {
        for (struct tag_entry *entry; (entry = tag_queue_find(with_rkey, tag));)
            drop_rkey(container_of(entry, struct wu_remote, by_secret));
        return 0;
    }
    struct wu_remote *remote = take_answer(channel, frame);
    if (remote && frame->rights) {
        remote->rdma =
            (struct rdma_access){frame->address, frame->region_rkey, frame->size, frame->rights};
        remote->by_secret.tag = tag;
        tag_queue_push(with_rkey, &remote->by_secret);
    }
    return 0;
}

struct stripe_keys *remote_stripe_keys(struct wu_remote *remote)
{
    if (!remote->stripe_keys && (remote->stripe_keys = calloc(1, sizeof *remote->stripe_keys)))
        remote->stripe_keys->query = (struct frame){.type = FRAME_KEY_QUERY,
                                                    .secret = remote->key.secret,
                                                    .id = remote->id,
                                                    .region = remote->key.id};
    return remote->stripe_keys;
}

struct stripe_keys *remote_keys_named(const struct channel *channel, const struct frame *frame)
{
    struct wu_remote *remote = remote_named(channel, frame);

    return remote ? remote->stripe_keys : NULL;
}

/* ---- Opening and closing ---- */

void remotes_init(struct proto *proto)
{
    tag_queue_init_removable(&proto->remotes_with_rkey, offsetof(struct wu_remote, back_link) -
                                                            offsetof(struct wu_remote, by_secret));
}

/* This process's number for the owner, or -1. */
static int find_owner(const struct peers *peers, const struct region_key *key)
{
    if (key->rank < peers->size && peers_incarnation(peers, key->rank) == key->owner)
        return key->rank;
    const struct peer *attached = attached_find(peers, key->owner);
    return attached ? attached->rank : -1;
}

int remote_open(struct match_context *context, const void *bytes, size_t size,
                struct wu_remote **out)
{
    struct proto *proto = context->proto;
    struct region_key key;

    if (!region_key_read(&key, bytes, size))
        return fail(EINVAL,
                    "these %zu bytes are not a region's key: pass exactly what wu_region_key gave",
                    size);
    if ((key.rank = find_owner(proto->peers, &key)) < 0)
        return fail(EACCES,
                    "this key is for a region of another job, or of a peer that is no longer "
                    "attached: get a new key from a connected peer");
    if (context_rank_of(context, key.rank) < 0)
        return fail(
            EINVAL,
            "this key is for a region of rank %d of the joined job, which is not in this sub-job",
            key.rank);
    struct match_queues *queues = context_queues(context, key.rank);
    struct wu_remote *remote = queues ? malloc(sizeof *remote) : NULL;
    uint32_t id = remote ? handles_add(&proto->remotes, remote) : 0;
    if (!id) {
        free(remote);
        return fail_memory("a remote region");
    }
    *remote =
        (struct wu_remote){.proto = proto, .context = context, .key = key, .id = id, .users = 1};
    list_append(&context->remotes, &remote->in_context);
    list_init(&remote->puts);
    queues->channel->peer->holds++;
    query_region(remote, queues->channel);
    *out = remote;
    return 0;
}

struct proto *remote_proto(const struct wu_remote *remote)
{
    return remote->proto;
}

static void release(struct wu_remote *remote)
{
    if (--remote->users)
        return;
    unmap(remote);
    drop_rkey(remote);
    remote->proto->peers->all[remote->key.rank]->holds--;
    free(remote->stripe_keys);
    handles_remove(&remote->proto->remotes, &remote->id);
    free(remote);
}

void remote_close(struct wu_remote *remote)
{
    list_remove(&remote->in_context);
    release(remote);
}

void remotes_close_in(struct match_context *context)
{
    list_each(node, &context->remotes)
        remote_close(container_of(node, struct wu_remote, in_context));
}

void remotes_close(struct proto *proto)
{
    for (uint32_t id = 0; id < proto->remotes.capacity; id++)
        if (handles_find(&proto->remotes, id))
            remote_close(handles_find(&proto->remotes, id));
    handles_free(&proto->remotes);
    tag_queue_drop_index(&proto->remotes_with_rkey);
}

/* ---- Requests ---- */

static void on_request_end(struct wu_request *request)
{
    struct wu_remote *remote = request->origin.remote;

    if (request->kind == REQUEST_PUT) {
        list_remove(&request->origin.in_puts);
        if (request->error && (!remote->error || request->order < remote->failed_at)) {
            remote->error = request->error;
            remote->failed_at = request->order;
        }
    }
    release(remote);
    if (request->kind == REQUEST_PUT)
        send_resume(request->channel);
}

static struct wu_request *new_request(struct wu_remote *remote, enum request_kind kind,
                                      const void *buffer, size_t size)
{
    struct wu_request *request =
        request_new(channel_get(remote->proto, remote->key.rank), kind, buffer, size);

    if (!request)
        return NULL;
    request_set_context(request, remote->context);
    request->on_end = on_request_end;
    request->origin.remote = remote;
    request->order = remote->next_order++;
    remote->users++;
    if (kind == REQUEST_PUT)
        list_append(&remote->puts, &request->origin.in_puts);
    return request;
}

static bool start_rdma(struct wu_request *request)
{
    const struct rdma_access *rdma = &request->origin.remote->rdma;
    size_t offset = request->origin.offset;

    return rdma->rights & (request->kind == REQUEST_PUT ? WU_REMOTE_WRITE : WU_REMOTE_READ) &&
           request->size && range_fits(offset, request->size, rdma->size) &&
           transfer_by_rdma(request, rdma->address + offset, rdma->rkey);
}

void remote_issue(struct wu_request *request)
{
    struct wu_remote *remote = request->origin.remote;
    struct channel *channel = request->channel;
    struct frame *frame = &request->first_frame.frame;

    if (start_rdma(request)) {
        request_release(request);
        return;
    }
    if (!rndv_await_answer(request))
        return;
    query_region(remote, channel);
    *frame = (struct frame){.type = request->kind == REQUEST_GET ? FRAME_GET : FRAME_PUT_RTS,
                            .secret = remote->key.secret,
                            .id = request->rndv.id,
                            .region = remote->key.id,
                            .size = request->size,
                            .offset = request->origin.offset};
    if (request->kind == REQUEST_PUT && request->size <= channel->eager_max) {
        frame->type = FRAME_PUT;
        frame->length = (uint32_t)request->size;
    } else if (request->kind == REQUEST_PUT || (channel->path->peer_can_write &&
                                                channel_single_copy_pays(channel, request->size))) {
        frame->address = (uintptr_t)buffer_start(&request->buffer);
    }
    request_send_first_frame(request);
}

static bool is_closed(const struct wu_remote *remote)
{
    return atomic_load_explicit(&region_tail_of(remote->mapped, remote->key.size)->closed,
                                memory_order_relaxed);
}

static int copy_piece(struct wu_remote *remote, struct wu_request *request, size_t size)
{
    uint8_t *mine = buffer_piece(&request->buffer, request->origin.copied, size).address;

    if (!remote->mapped)
        return -EACCES;
    uint8_t *theirs = remote->mapped + request->origin.offset + request->origin.copied;
    if (request->kind == REQUEST_PUT)
        copy_bytes(theirs, mine, size);
    else
        copy_bytes(mine, theirs, size);
    request->origin.copied += size;
    /* Pairs with the store in region_free: if the flag is still clear, the owner can see a put. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!is_closed(remote))
        return 0;
    unmap(remote);
    return -EACCES;
}

static void resume_copy(struct copy_job *job);

static inline void copy_mapped(struct wu_request *request)
{
    size_t size = min_size(request->size - request->origin.copied, COPY_PER_PASS);
    int rc = copy_piece(request->origin.remote, request, size);

    if (LIKELY(rc < 0 || request->origin.copied == request->size))
        request_end(request, rc);
    else
        copier_wait(&request->proto->copier, &request->copy, resume_copy);
}

static void resume_copy(struct copy_job *job)
{
    struct wu_request *request = container_of(job, struct wu_request, copy);

    copier_count(&request->proto->copier,
                 min_size(request->size - request->origin.copied, COPY_PER_PASS));
    copy_mapped(request);
}

static int check_access(const struct region_key *key, enum request_kind kind, size_t offset,
                        size_t size)
{
    const char *name = kind == REQUEST_PUT ? "put" : "get";

    if (!(key->access & (kind == REQUEST_PUT ? WU_REMOTE_WRITE : WU_REMOTE_READ)))
        return fail(EACCES, "a %s needs a region with %s, which rank %d did not give this one",
                    name, kind == REQUEST_PUT ? "WU_REMOTE_WRITE" : "WU_REMOTE_READ", key->rank);
    if (!range_fits(offset, size, key->size))
        return fail(
            EACCES,
            "a %s of %zu bytes at offset %zu is outside the region of rank %d, which has %" PRIu64
            " bytes",
            name, size, offset, key->rank, key->size);
    return 0;
}

int remote_access(struct wu_remote *remote, enum request_kind kind, size_t offset,
                  const void *buffer, size_t size, struct wu_request **out)
{
    struct worker *worker = remote->proto->worker;
    int rc = check_access(&remote->key, kind, offset, size);

    if (rc < 0)
        return rc;
    /* The memfd, a goodbye and a death all come on the control link, which a busy rank seldom
     * looks at. */
    if (remote->awaits_answer || (remote->mapped && is_closed(remote))) {
        worker_poll_soon(worker);
        worker_progress(worker);
    } else if (remote->mapped || (remote->rdma.rights && !worker_has_deferred(worker))) {
        worker_progress_if_due(worker);
    }
    struct wu_request *request = new_request(remote, kind, buffer, size);
    if (!request)
        return fail_memory("a request");
    *out = request;
    request->origin.offset = offset;
    request->origin.copied = 0;
    if (remote->mapped && request->channel->path)
        copy_mapped(request);
    else
        send_start(request);
    return 0;
}

int remote_notify(struct wu_remote *remote, int64_t tag, const void *data, size_t size,
                  struct wu_request **out)
{
    struct wu_request *request = new_request(remote, REQUEST_SEND, data, size);

    if (!request)
        return fail_memory("a request");
    request->is_notify = true;
    request->entry.tag = tag;
    *out = request;
    send_start(request);
    return 0;
}

int remote_notify_may_start(const struct wu_request *notify)
{
    const struct wu_remote *remote = notify->origin.remote;

    if (remote->error && remote->failed_at < notify->order)
        return remote->error;
    return list_empty(&remote->puts) ||
           container_of(remote->puts.next, struct wu_request, origin.in_puts)->order >
               notify->order;
}
