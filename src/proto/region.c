/* Regions: the target's end of puts and gets. Only this rank and its devices ever write registered
 * memory, so closing a region never has to wait for another. */
#include "proto/region.h"

#include "proto/channel.h"
#include "util/fd.h"
#include "util/memfd.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { KEY_FORMAT = 1, TAIL_ALIGNMENT = 128 };

size_t region_file_size(size_t size)
{
    return round_up(size, TAIL_ALIGNMENT) + sizeof(struct region_tail);
}

struct region_tail *region_tail_of(uint8_t *memory, size_t size)
{
    return (struct region_tail *)(memory + round_up(size, TAIL_ALIGNMENT));
}

uint64_t region_job_of(const struct proto *proto)
{
    struct reader job_id = reader_on(proto->peers->table.bytes, JOB_ID_SIZE);

    return get_number(&job_id, 8);
}

void region_key_write(const struct region_key *key, uint8_t bytes[REGION_KEY_SIZE])
{
    struct writer writer = writer_on(bytes, REGION_KEY_SIZE);

    put_number(&writer, KEY_FORMAT, 1);
    put_number(&writer, key->job, 8);
    put_number(&writer, (uint64_t)key->rank, 4);
    put_number(&writer, key->id, 4);
    put_number(&writer, key->secret, 8);
    put_number(&writer, key->size, 8);
    put_number(&writer, key->access, 1);
    put_number(&writer, key->mappable, 1);
}

bool region_key_read(struct region_key *key, const void *bytes, size_t size)
{
    struct reader reader = reader_on(bytes, size);
    uint64_t format = get_number(&reader, 1);

    key->job = get_number(&reader, 8);
    key->rank = get_int(&reader);
    key->id = (uint32_t)get_number(&reader, 4);
    key->secret = get_number(&reader, 8);
    key->size = get_number(&reader, 8);
    key->access = (unsigned)get_number(&reader, 1);
    key->mappable = get_number(&reader, 1);
    return format == KEY_FORMAT && !reader.bad && !reader.left && key->rank >= 0 &&
           key->size <= PTRDIFF_MAX;
}

static void region_free(struct wu_region *region)
{
    direct_close_region(region);
    ranges_remove(&region->proto->region_ranges, &region->range);
    if (region->fd >= 0) {
        /* Sequentially consistent: pairs with the fence in remote.c, so an access that ends later
         * fails. */
        atomic_store(&region_tail_of(region->memory, region->key.size)->closed, 1);
        munmap(region->memory, region_file_size(region->key.size));
    }
    fd_close(&region->fd);
    handles_remove(&region->proto->regions, &region->key.id);
    free(region);
}

/* An old kernel cannot keep another rank's mapping read-only. Then the memory is not shared, and
 * gets are served as for registered memory. */
static int allocate_memory(size_t size, unsigned access, void **memory, bool *mappable)
{
    int fd = memfd_make("wireup-region", region_file_size(size), access & WU_REMOTE_WRITE, memory);

    *mappable = access && fd >= 0;
    return fd == -ENOTSUP ? memfd_make("wireup-region", region_file_size(size), true, memory) : fd;
}

int region_open(struct proto *proto, bool allocate, void *memory, size_t size, unsigned access,
                struct wu_region **out)
{
    struct wu_region *region = malloc(sizeof *region);
    bool mappable = false;
    int fd = -1;

    if (!region)
        return fail_memory("a region");
    if (allocate && (fd = allocate_memory(size, access, &memory, &mappable)) < 0) {
        free(region);
        return fd;
    }
    *region = (struct wu_region){.proto = proto,
                                 .memory = memory,
                                 .fd = fd,
                                 .key = {.job = region_job_of(proto),
                                         .rank = proto->peers->rank,
                                         .id = handles_add(&proto->regions, region),
                                         .size = size,
                                         .access = access,
                                         .mappable = mappable}};
    secret_random(&region->key.secret, sizeof region->key.secret);
    list_init(&region->serving);
    ranges_add(&proto->region_ranges, &region->range, memory, size);
    if (!region->key.id) {
        region_free(region);
        return fail_memory("a region");
    }
    *out = region;
    return 0;
}

static void stop_absorbing(struct wu_request *request)
{
    struct channel *channel = request->channel;

    request->buffer = NULL;
    request->error = -EACCES;
    if (channel->inflow.request == request)
        channel->peer->path->sink.room = 0;
}

int region_close(struct wu_region *region)
{
    if (requests_use_memory(region->proto, region->memory, region->key.size))
        return fail(EBUSY,
                    "a request of rank %d still uses this region's memory: wait for it, or cancel "
                    "it, before wu_region_close",
                    region->key.rank);
    for (struct list *node; (node = list_pop(&region->serving));) {
        struct wu_request *request = container_of(node, struct wu_request, in_region);
        if (request->kind == REQUEST_SERVE)
            transfer_stop(request);
        else
            stop_absorbing(request);
    }
    region_free(region);
    return 0;
}

void regions_close(struct proto *proto)
{
    while (proto->region_ranges.root)
        region_free(container_of(proto->region_ranges.root, struct wu_region, range));
    handles_free(&proto->regions);
}

static void answer(struct channel *channel, uint32_t their_id, int error)
{
    transfer_reply(
        channel,
        (struct frame){.type = FRAME_FIN, .their_id = their_id, .offset = (uint64_t)-error}, NULL);
}

void region_served(struct wu_request *request)
{
    list_remove(&request->in_region);
    if (request->kind == REQUEST_ABSORB || request->error)
        answer(request->channel, request->their_id, request->error);
}

static void share(struct channel *channel, struct wu_region *region, const struct frame *frame)
{
    struct path *path = channel->path;

    if (path && path->domain)
        direct_answer_map(channel, region, frame);
    else if (region && region->key.mappable && path && path->transport->share)
        path->transport->share(
            path,
            &(struct frame){.type = FRAME_REGION_FD, .their_id = frame->id, .tag = frame->tag},
            region->fd);
}

static void serve(struct wu_request *request, const struct frame *frame)
{
    struct sink *sink = &request->channel->peer->path->sink;

    if (frame->type == FRAME_GET) {
        request->parcel = NULL;
        transfer_push(request, frame->id, 0, 0, frame->size, frame->address);
        request_release(request);
    } else if (frame->type == FRAME_PUT_RTS) {
        transfer_take(request, frame->id, frame->address);
    } else {
        request->left = frame->length;
        request->channel->inflow.request = request;
        sink->at = request->buffer;
        sink->room = frame->length;
    }
}

int region_on_frame(struct channel *channel, const struct frame *frame)
{
    struct proto *proto = channel->proto;
    struct wu_region *region = handles_find(&proto->regions, frame->their_id);
    bool is_get = frame->type == FRAME_GET;

    if (region && region->key.secret != frame->tag)
        region = NULL;
    if (frame->type == FRAME_REGION_QUERY) {
        share(channel, region, frame);
        return 0;
    }
    if (frame->type == FRAME_PUT && frame->length != frame->size)
        return junk("a malformed put");
    if (!region || !(region->key.access & (is_get ? WU_REMOTE_READ : WU_REMOTE_WRITE)) ||
        !range_fits(frame->offset, frame->size, region->key.size)) {
        answer(channel, frame->id, -EACCES);
        return 0;
    }
    struct wu_request *request =
        request_new(proto, channel, is_get ? REQUEST_SERVE : REQUEST_ABSORB,
                    frame->size ? region->memory + frame->offset : NULL, frame->size);
    if (!request)
        return channel_out_of_memory(channel);
    request->their_id = frame->id;
    list_append(&region->serving, &request->in_region);
    serve(request, frame);
    return 0;
}
