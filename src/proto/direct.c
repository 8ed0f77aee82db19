/* Transfers that a device makes between pinned buffers. A region is pinned once, on first use. Any
 * other buffer is pinned for one transfer, so nothing has to watch malloc or mmap. */
#include "proto/channel.h"
#include "proto/region.h"

#include <stdlib.h>

/* An access on behalf of a request, which it holds. */
struct errand {
    struct rma_transfer access;
    struct wu_request *request;
    struct mem_reg *own_pin;
    struct frame report; /* to send when it is done, unless its type is 0 */
};

void direct_init(struct proto *proto)
{
    proto->errands.size = sizeof(struct errand);
    tag_queue_init_removable(&proto->windows, offsetof(struct wu_remote, back_link) -
                                                  offsetof(struct wu_remote, by_secret));
}

/* ---- Pins ---- */

/* The device gets the region's own rights and no more. So it cannot write, even for this rank, to a
 * region without WU_REMOTE_WRITE: on iWARP the target of a read is open to remote writes. */
static unsigned rights_of(const struct wu_region *region)
{
    return region->key.access | (region->key.access & WU_REMOTE_WRITE ? MEM_LOCAL_WRITE : 0);
}

static struct mem_reg *pin_region(struct wu_region *region, struct path *path)
{
    struct mem_reg *pin = region->pins;

    while (pin && pin->domain != path->domain)
        pin = pin->next;
    if (pin || region->unpinnable || !region->key.size || !path->revokes)
        return pin;
    if (!(pin = path->transport->pin(path, region->memory, region->key.size, rights_of(region)))) {
        region->unpinnable = true;
        return NULL;
    }
    pin->next = region->pins;
    return region->pins = pin;
}

/* The pin of a region that holds this buffer, if it has these rights. */
static struct mem_reg *region_pin_of(struct channel *channel, const uint8_t *buffer, size_t size,
                                     unsigned rights)
{
    struct range *range = ranges_find_containing(&channel->proto->region_ranges, buffer, size);
    struct wu_region *region = range ? container_of(range, struct wu_region, range) : NULL;

    return region && (rights_of(region) & rights) == rights ? pin_region(region, channel->path)
                                                            : NULL;
}

static uint64_t address_in(const struct mem_reg *pin, const uint8_t *buffer)
{
    return pin->address + (uint64_t)(buffer - pin->memory);
}

void direct_expose(struct wu_request *request, struct frame *pull)
{
    struct path *path = request->channel->path;
    unsigned rights = MEM_LOCAL_WRITE | MEM_REMOTE_WRITE;
    struct mem_reg *pin =
        path->fences ? region_pin_of(request->channel, request->buffer, request->capacity, rights)
                     : NULL;

    if (!pin)
        pin = request->pin = path->transport->pin(path, request->buffer, request->capacity, rights);
    if (!pin)
        return;
    pull->type = FRAME_CTS_RDMA;
    pull->address = address_in(pin, request->buffer);
    pull->tag = pin->key;
}

/* ---- Errands ---- */

static void on_done(struct rma_transfer *access, int error)
{
    struct errand *errand = container_of(access, struct errand, access);
    struct wu_request *request = errand->request;

    if (errand->own_pin)
        errand->own_pin->release(errand->own_pin);
    if (!error && errand->report.type)
        transfer_reply(request->channel, errand->report, request);
    pool_put(&request->proto->errands, errand);
    if (!error) /* otherwise the channel is about to end all its requests */
        request_release(request);
}

static bool start_errand(struct wu_request *request, struct rma_transfer access,
                         struct frame report)
{
    struct channel *channel = request->channel;
    struct path *path = channel->path;
    struct errand *errand = pool_get(&request->proto->errands);
    unsigned rights = access.is_write ? 0 : MEM_LOCAL_WRITE;

    if (!errand)
        return false;
    *errand = (struct errand){.access = access, .request = request, .report = report};
    errand->access.piece = channel->max_transfer;
    errand->access.done = on_done;
    errand->access.pin = region_pin_of(channel, access.buffer, access.size, rights);
    if (!errand->access.pin && access.size > path->unpinned_max &&
        !(errand->access.pin = errand->own_pin =
              path->transport->pin(path, access.buffer, access.size, rights))) {
        pool_put(&request->proto->errands, errand);
        return false;
    }
    request->holds++;
    worker_note_traffic(path->worker);
    path->transport->access(path, &errand->access);
    return true;
}

bool direct_push(struct wu_request *request, const struct frame *pull)
{
    struct path *path = request->channel->path;

    return path && path->domain &&
           start_errand(request,
                        (struct rma_transfer){.is_write = true,
                                              .buffer = request->buffer + pull->offset,
                                              .size = pull->size,
                                              .address = pull->address,
                                              .key = pull->tag},
                        (struct frame){.type = FRAME_WRITTEN,
                                       .their_id = pull->id,
                                       .offset = pull->offset,
                                       .size = pull->size});
}

/* ---- Windows: what lets another rank's device reach a region. ---- */

bool direct_access(struct wu_request *request)
{
    const struct window *window = &request->remote->window;
    bool is_put = request->kind == REQUEST_PUT;
    uint64_t offset = request->out.frame.offset;

    if (!(window->rights & (is_put ? WU_REMOTE_WRITE : WU_REMOTE_READ)) || !request->size ||
        !range_fits(offset, request->size, window->size) ||
        !start_errand(request,
                      (struct rma_transfer){.is_write = is_put,
                                            .buffer = request->buffer,
                                            .size = request->size,
                                            .address = window->address + offset,
                                            .key = window->key},
                      (struct frame){0}))
        return false;
    request_release(request);
    return true;
}

static bool note_viewer(struct wu_region *region, struct channel *channel)
{
    for (size_t i = 0; i < region->viewer_count; i++)
        if (region->viewers[i] == channel)
            return true;
    struct channel **viewers =
        realloc(region->viewers, (region->viewer_count + 1) * sizeof(struct channel *));
    if (!viewers)
        return false;
    region->viewers = viewers;
    viewers[region->viewer_count++] = channel;
    return true;
}

void direct_answer_map(struct channel *channel, struct wu_region *region, const struct frame *map)
{
    struct frame answer = {.type = FRAME_REGION_RKEY, .their_id = map->id, .tag = map->tag};
    struct mem_reg *pin = region && region->key.access ? pin_region(region, channel->path) : NULL;

    if (pin && note_viewer(region, channel)) {
        answer.id = region->key.access;
        answer.address = pin->address;
        answer.offset = pin->key;
        answer.size = region->key.size;
    }
    transfer_reply(channel, answer, NULL);
}

/* An access that is already on its way breaks its path. Later ones go as frames, and are refused.
 */
void direct_close_region(struct wu_region *region)
{
    for (size_t i = 0; i < region->viewer_count; i++)
        if (region->viewers[i]->path)
            transfer_reply(region->viewers[i],
                           (struct frame){.type = FRAME_REGION_CLOSED,
                                          .their_id = region->key.id,
                                          .tag = region->key.secret},
                           NULL);
    free(region->viewers);
    for (struct mem_reg *pin; (pin = region->pins);) {
        region->pins = pin->next;
        pin->release(pin);
    }
}

/* Other ranks choose their own secrets, so the rank is part of the tag. */
static int64_t window_tag(int rank, uint64_t secret)
{
    return (int64_t)((secret + (uint64_t)rank) & INT64_MAX);
}

void direct_drop_window(struct wu_remote *remote)
{
    if (remote->window.rights)
        tag_queue_remove(&remote->proto->windows, &remote->by_secret);
    remote->window.rights = 0;
}

static void on_window(struct channel *channel, const struct frame *frame)
{
    struct wu_remote *remote = handles_find(&channel->proto->remotes, frame->their_id);

    if (!remote || remote->key.rank != channel->peer->rank || remote->key.secret != frame->tag)
        return;
    direct_drop_window(remote);
    remote->awaits_memory = false;
    remote->window = (struct window){frame->address, frame->offset, frame->size, frame->id};
    remote->by_secret.tag = window_tag(remote->key.rank, remote->key.secret);
    if (remote->window.rights)
        tag_queue_push(&channel->proto->windows, &remote->by_secret);
}

int direct_on_window(struct channel *channel, const struct frame *frame)
{
    struct tag_queue *windows = &channel->proto->windows;

    if (!channel->peer->path->domain)
        return junk("a window on a path without any");
    if (frame->type == FRAME_REGION_RKEY) {
        on_window(channel, frame);
        return 0;
    }
    int64_t tag = window_tag(channel->peer->rank, frame->tag);
    for (struct tag_entry *node; (node = tag_queue_find(windows, tag));)
        direct_drop_window(container_of(node, struct wu_remote, by_secret));
    return 0;
}
