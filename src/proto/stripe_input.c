/* Puts the fragments that come on bulk paths in place. */
#include "proto/stripe_input.h"

#include "peer/bulk_paths.h"
#include "proto/rndv.h"
#include "proto/transfer.h"

/* The last one holds the request, so that it has gone before the program can compute or leave. */
void stripe_input_acknowledge(struct wu_request *request, size_t size, uint32_t path_number)
{
    transfer_send_header(request->channel,
                         (struct frame){.type = FRAME_STRIPE_ACK, .path_number = path_number},
                         size == request->rndv.receiver.missing ? request : NULL);
}

static int on_begin(void *owner, const struct frame *frame)
{
    struct bulk_path *bulk = owner;
    struct wu_request *request = frame->type == FRAME_DATA && !bulk->is_own
                                     ? rndv_receiver_of(bulk->peer->channel, frame, frame->length)
                                     : NULL;

    if (!request)
        return junk("bytes that were not asked for");
    bulk->receiving = request;
    buffer_aim(&request->buffer, frame->offset, frame->length, &bulk->path->sink);
    bulk->receiving_size = frame->length;
    return 0;
}

static int on_end(void *owner)
{
    struct bulk_path *bulk = owner;
    struct wu_request *request = bulk->receiving;
    size_t size = bulk->receiving_size;

    bulk->receiving = NULL;
    if (!request || size > request->rndv.receiver.missing)
        return junk("bytes that were not asked for");
    bulk->bytes += size;
    stripe_input_acknowledge(request, size, bulk->number);
    rndv_payload_arrived(request, size);
    return 0;
}

static int on_whole(void *owner, const struct frame *frame, const void *payload)
{
    struct path *path = ((struct bulk_path *)owner)->path;
    int rc = path_begin(path, frame);

    if (rc < 0)
        return rc;
    sink_fill(&path->sink, payload, frame->length);
    return on_end(owner);
}

void stripe_input_on_path_change(struct bulk_path *bulk)
{
    static const struct path_events events = {.begin = on_begin, .end = on_end, .whole = on_whole};

    bulk->receiving = NULL;
    if (bulk->state == BULK_UP && bulk->link) { /* a QP gets no frames */
        bulk->path->events = &events;
        bulk->path->owner = bulk;
    }
}

void stripe_input_drop(struct wu_request *request, bool forgets)
{
    const struct bulk_paths *paths = request->channel->peer->bulk;

    for (int slot = 1; paths && slot < PATHS_MAX; slot++) {
        struct bulk_path *bulk = paths->incoming[slot];
        if (!bulk || bulk->receiving != request)
            continue;
        bulk->path->sink.room = bulk->path->sink.room_later = 0;
        if (forgets)
            bulk->receiving = NULL;
    }
}
