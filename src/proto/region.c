/* Regions: their keys, their registrations with devices, and the puts and gets that they serve. */
#include "proto/region.h"

#include "proto/rndv.h"
#include "proto/transfer.h"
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

void region_key_write(const struct region_key *key, uint8_t bytes[REGION_KEY_SIZE])
{
    struct writer writer = writer_on(bytes, REGION_KEY_SIZE);

    put_number(&writer, KEY_FORMAT, 1);
    put_number(&writer, key->owner, 8);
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

    key->owner = get_number(&reader, 8);
    key->rank = get_int(&reader);
    key->id = (uint32_t)get_number(&reader, 4);
    key->secret = get_number(&reader, 8);
    key->size = get_number(&reader, 8);
    key->access = (unsigned)get_number(&reader, 1);
    key->mappable = get_number(&reader, 1);
    return format == KEY_FORMAT && !reader.bad && !reader.left && key->rank >= 0 &&
           key->size <= PTRDIFF_MAX;
}

/* ---- Opening and closing ---- */

/* An RDMA access that is already on its way breaks its path. Later ones come as frames, and are
 * refused. */
static void deregister(struct wu_region *region)
{
    struct frame closed = {
        .type = FRAME_REGION_CLOSED, .secret = region->key.secret, .region = region->key.id};

    for (size_t i = 0; i < region->rkey_holder_count; i++) {
        struct rkey_holder holder = region->rkey_holders[i];
        struct channel *channel = channel_if_open(region->proto, holder.rank);
        if (channel && channel->peer->incarnation == holder.incarnation && channel->path->domain)
            transfer_send_header(channel, closed, NULL);
    }
    free(region->rkey_holders);
    for (struct mem_reg *reg; (reg = region->registrations);) {
        region->registrations = reg->next;
        reg->release(reg);
    }
}

static void region_free(struct wu_region *region)
{
    deregister(region);
    ranges_remove(&region->proto->region_ranges, &region->range);
    if (region->fd >= 0) {
        /* Sequentially consistent: pairs with the fence in remote.c, so an access that ends later
         * fails. */
        atomic_store(&region_tail_of(region->memory, region->key.size)->closed, 1);
        if (!region->is_memory_kept)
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
    size_t file_size = region_file_size(size);
    int fd = memfd_make("wireup-region", file_size, file_size, access & WU_REMOTE_WRITE, memory);

    *mappable = access && fd >= 0;
    return fd == -ENOTSUP ? memfd_make("wireup-region", file_size, file_size, true, memory) : fd;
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
                                 .key = {.owner = proto->peers->local.published.incarnation,
                                         .rank = proto->peers->rank,
                                         .id = handles_add(&proto->regions, region),
                                         .size = size,
                                         .access = access,
                                         .mappable = mappable}};
    secret_random(&region->key.secret, sizeof region->key.secret);
    list_init(&region->requests);
    ranges_add(&proto->region_ranges, &region->range, memory, size);
    if (!region->key.id) {
        region_free(region);
        return fail_memory("a region");
    }
    *out = region;
    return 0;
}

/* The rest of the put is received and dropped. */
static void stop_put(struct wu_request *request)
{
    buffer_discard(&request->buffer);
    request->error = -EACCES;
    request_drop_input(request);
}

int region_close(struct wu_region *region)
{
    if (requests_use_memory(region->proto, region->memory, region->key.size))
        return fail(EBUSY,
                    "a request of rank %d still uses this region's memory: wait for it, or cancel "
                    "it, before wu_region_close",
                    region->key.rank);
    for (struct list *node; (node = list_pop(&region->requests));) {
        struct wu_request *request = container_of(node, struct wu_request, in_region);
        if (request->kind == REQUEST_GET_TARGET)
            transfer_cut_short(request);
        else
            stop_put(request);
    }
    region_free(region);
    return 0;
}

void regions_close(struct proto *proto)
{
    for (uint32_t id = 0; id < proto->regions.capacity; id++) {
        struct wu_region *region = handles_find(&proto->regions, id);
        if (region)
            region_free(region);
    }
    handles_free(&proto->regions);
}

/* ---- Registrations. A region is registered with a device once, on first use. ---- */

/* The device gets the region's own rights and no more. So it cannot write, even for this rank, to a
 * region without WU_REMOTE_WRITE: on iWARP the target of a read is open to remote writes. */
static unsigned rights_of(const struct wu_region *region)
{
    return region->key.access | (region->key.access & WU_REMOTE_WRITE ? MEM_LOCAL_WRITE : 0);
}

static struct mem_reg *registration_for(struct wu_region *region, struct path *path)
{
    struct mem_reg *reg = region->registrations;

    while (reg && reg->domain != path->domain)
        reg = reg->next;
    if (reg || region->cannot_register || !region->key.size || !path->dereg_stops_access)
        return reg;
    if (!(reg = path->transport->rma->register_memory(path, region->memory, region->key.size,
                                                      rights_of(region)))) {
        region->cannot_register = true;
        return NULL;
    }
    reg->next = region->registrations;
    return region->registrations = reg;
}

struct mem_reg *region_find_registration(struct proto *proto, struct path *path,
                                         const uint8_t *memory, size_t size, unsigned rights)
{
    struct range *range = ranges_find_containing(&proto->region_ranges, memory, size);
    struct wu_region *region = range ? container_of(range, struct wu_region, range) : NULL;

    if (!region || (rights_of(region) & rights) != rights)
        return NULL;
    return registration_for(region, path);
}

struct mem_reg *region_registration_of_local(const struct wu_request *request, struct part piece,
                                             struct path *path)
{
    return region_find_registration(request->proto, path, piece.address, piece.size,
                                    request->kind == REQUEST_GET ? MEM_LOCAL_WRITE : 0);
}

static bool add_rkey_holder(struct wu_region *region, const struct peer *peer)
{
    size_t count = region->rkey_holder_count, i = 0;

    while (i < count && region->rkey_holders[i].rank != peer->rank)
        i++;
    if (i == count) {
        struct rkey_holder *holders = realloc(region->rkey_holders, (count + 1) * sizeof *holders);
        if (!holders)
            return false;
        region->rkey_holders = holders;
        region->rkey_holder_count++;
    }
    region->rkey_holders[i] = (struct rkey_holder){peer->rank, peer->incarnation};
    return true;
}

/* ---- Frames ---- */

static struct wu_region *region_named(const struct channel *channel, const struct frame *frame)
{
    struct wu_region *region = handles_find(&channel->proto->regions, frame->region);

    return region && region->key.secret == frame->secret ? region : NULL;
}

struct mem_reg *region_registration_for_query(struct channel *channel, const struct frame *frame,
                                              struct path *path)
{
    struct wu_region *region = region_named(channel, frame);

    return region && region->key.access ? registration_for(region, path) : NULL;
}

int region_on_query(struct channel *channel, const struct frame *frame)
{
    struct wu_region *region = region_named(channel, frame);
    struct path *path = channel->path;
    struct frame answer = {.secret = frame->secret, .their_id = frame->id};

    if (path && path->domain) {
        struct mem_reg *reg = region && region->key.access ? registration_for(region, path) : NULL;
        answer.type = FRAME_REGION_RKEY;
        if (reg && add_rkey_holder(region, channel->peer)) {
            answer.rights = region->key.access;
            answer.size = region->key.size;
            answer.region_rkey = reg->key;
            answer.address = reg->address;
        }
        transfer_send_header(channel, answer, NULL);
    } else if (region && region->key.mappable && path && path->transport->passes_memory) {
        answer.type = FRAME_REGION_FD;
        control_link_post(path->link, answer, reader_on(NULL, 0), region->fd);
    }
    return 0;
}

/* A get that has succeeded ends with its data, and needs no FIN. */
static void on_access_end(struct wu_request *request)
{
    list_remove(&request->in_region);
    if (request->kind == REQUEST_PUT_TARGET || request->error)
        rndv_send_fin(request->channel, request->rndv.peer_id, request->error, NULL);
}

static void serve(struct wu_request *request, const struct frame *frame)
{
    if (frame->type == FRAME_GET) {
        enum rndv_method method = frame->address ? RNDV_BY_SINGLE_COPY : RNDV_BY_FRAMES;
        transfer_push(request, (struct rndv_part){.size = frame->size, .method = method},
                      frame->address, 0);
        request_release(request);
    } else if (frame->type == FRAME_PUT_RTS) {
        rndv_receive(request, frame->id, frame->address);
    } else {
        rndv_receive_attached(request, frame);
        request->channel->incoming.request = request;
        buffer_aim(&request->buffer, 0, frame->length, &channel_input(request->channel)->sink);
    }
}

int region_on_access(struct channel *channel, const struct frame *frame)
{
    struct wu_region *region = region_named(channel, frame);
    bool is_get = frame->type == FRAME_GET;

    if (frame->type == FRAME_PUT && frame->length != frame->size)
        return junk("a malformed put");
    if (!region || !(region->key.access & (is_get ? WU_REMOTE_READ : WU_REMOTE_WRITE)) ||
        !range_fits(frame->offset, frame->size, region->key.size)) {
        rndv_send_fin(channel, frame->id, -EACCES, NULL);
        return 0;
    }
    struct wu_request *request =
        request_new(channel, is_get ? REQUEST_GET_TARGET : REQUEST_PUT_TARGET,
                    frame->size ? region->memory + frame->offset : NULL, frame->size);
    if (!request)
        return channel_out_of_memory(channel);
    request->on_end = on_access_end;
    request->rndv.peer_id = frame->id;
    list_append(&region->requests, &request->in_region);
    serve(request, frame);
    return 0;
}
