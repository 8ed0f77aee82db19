/* The origin's end of puts and gets, and the notify that follows them. */
#include "proto/channel.h"
#include "proto/region.h"
#include "util/memfd.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Until the answer comes, accesses go as frames. */
void remote_ask_for_memory(struct wu_remote *remote, struct channel *channel)
{
    if (remote->asked || !channel->path)
        return;
    remote->asked = true;
    remote->awaits_memory =
        channel->path->domain || (remote->key.mappable && channel->path->transport->share);
    if (remote->awaits_memory)
        transfer_reply(channel,
                       (struct frame){.type = FRAME_REGION_QUERY,
                                      .id = remote->id,
                                      .their_id = remote->key.id,
                                      .tag = remote->key.secret},
                       NULL);
}

void remote_on_memory(void *owner, const struct frame *frame, int fd)
{
    struct channel *channel = owner;
    struct wu_remote *remote = handles_find(&channel->proto->remotes, frame->their_id);
    void *memory;

    /* The secret tells this remote from an earlier one with the same number. */
    if (!remote || !remote->awaits_memory || remote->key.rank != channel->peer->rank ||
        remote->key.secret != frame->tag)
        return;
    remote->awaits_memory = false;
    if (fd >= 0 && memfd_attach(fd, region_file_size(remote->key.size),
                                remote->key.access & WU_REMOTE_WRITE, &memory) == 0)
        remote->mapped = memory;
}

int remote_open(struct proto *proto, const void *bytes, size_t size, struct wu_remote **out)
{
    struct region_key key;

    if (!region_key_read(&key, bytes, size))
        return fail(EINVAL,
                    "these %zu bytes are not a region's key: pass exactly what wu_region_key gave",
                    size);
    if (key.job != region_job_of(proto) || key.rank >= proto->peers->size)
        return fail(EACCES, "this key is for a region of another job");
    struct channel *channel = channel_get(proto, key.rank);
    struct wu_remote *remote = channel ? malloc(sizeof *remote) : NULL;
    uint32_t id = remote ? handles_add(&proto->remotes, remote) : 0;
    if (!id) {
        free(remote);
        return fail_memory("a remote region");
    }
    *remote = (struct wu_remote){.proto = proto, .key = key, .id = id, .users = 1};
    list_init(&remote->puts);
    remote_ask_for_memory(remote, channel);
    *out = remote;
    return 0;
}

static void unmap(struct wu_remote *remote)
{
    if (remote->mapped)
        munmap(remote->mapped, region_file_size(remote->key.size));
    remote->mapped = NULL;
}

void remote_close(struct wu_remote *remote)
{
    if (--remote->users)
        return;
    unmap(remote);
    direct_drop_window(remote);
    handles_remove(&remote->proto->remotes, &remote->id);
    free(remote);
}

void remotes_close(struct proto *proto)
{
    for (uint32_t id = 0; id < proto->remotes.capacity; id++)
        if (handles_find(&proto->remotes, id))
            remote_close(handles_find(&proto->remotes, id));
    handles_free(&proto->remotes);
    tag_queue_drop_index(&proto->windows);
}

static struct wu_request *request_on(struct wu_remote *remote, enum request_kind kind,
                                     const void *buffer, size_t size)
{
    struct channel *channel = channel_get(remote->proto, remote->key.rank);
    struct wu_request *request =
        channel ? request_new(remote->proto, channel, kind, buffer, size) : NULL;

    if (!request)
        return NULL;
    request->remote = remote;
    request->order = remote->order++;
    remote->users++;
    if (kind == REQUEST_PUT)
        list_append(&remote->puts, &request->in_region);
    return request;
}

void remote_request_ended(struct wu_request *request)
{
    struct wu_remote *remote = request->remote;

    request->remote = NULL;
    if (request->kind == REQUEST_PUT) {
        list_remove(&request->in_region);
        if (request->error && (!remote->error || request->order < remote->failed_at)) {
            remote->error = request->error;
            remote->failed_at = request->order;
        }
    }
    remote_close(remote);
    if (request->kind == REQUEST_PUT)
        send_resume(request->channel);
}

int remote_clears(const struct wu_request *notify)
{
    const struct wu_remote *remote = notify->remote;

    if (remote->error && remote->failed_at < notify->order)
        return remote->error;
    return list_empty(&remote->puts) ||
           container_of(remote->puts.next, struct wu_request, in_region)->order > notify->order;
}

static bool is_closed(const struct wu_remote *remote)
{
    return atomic_load_explicit(&region_tail_of(remote->mapped, remote->key.size)->closed,
                                memory_order_relaxed);
}

static int copy_mapped(struct wu_remote *remote, struct wu_request *request, size_t offset)
{

    if (request->kind == REQUEST_PUT)
        copy_bytes(remote->mapped + offset, request->buffer, request->size);
    else
        copy_bytes(request->buffer, remote->mapped + offset, request->size);
    /* Pairs with the store in region_free: if the flag is still clear, the owner can see a put. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!is_closed(remote))
        return 0;
    unmap(remote);
    return -EACCES;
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
    /* The memory, a goodbye and a death all come on the control link, which a busy rank seldom
     * looks at. */
    if (remote->awaits_memory || (remote->mapped && is_closed(remote))) {
        worker_poll_soon(worker);
        worker_progress(worker);
    } else if (remote->mapped || (remote->window.rights && !worker_has_deferred(worker))) {
        worker_progress_if_due(worker);
    }
    struct wu_request *request = request_on(remote, kind, buffer, size);
    if (!request)
        return fail_memory("a request");
    *out = request;
    if (remote->mapped && request->channel->path) {
        request_end(request, copy_mapped(remote, request, offset));
        return 0;
    }
    request->out.frame = (struct frame){.type = kind == REQUEST_PUT ? FRAME_PUT : FRAME_GET,
                                        .their_id = remote->key.id,
                                        .tag = remote->key.secret,
                                        .offset = offset};
    send_start(request);
    return 0;
}

int remote_notify(struct wu_remote *remote, int64_t tag, const void *data, size_t size,
                  struct wu_request **out)
{
    struct wu_request *request = request_on(remote, REQUEST_SEND, data, size);

    if (!request)
        return fail_memory("a request");
    request->node.tag = tag;
    *out = request;
    send_start(request);
    return 0;
}
