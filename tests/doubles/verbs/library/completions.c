/* Completion queues, their channels, and asynchronous events. */
#include <fcntl.h>

#include "library.h"

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return NULL;
    struct handle *handle = handle_new(context, CHANNEL);
    handle->channel = (struct ibv_comp_channel){.context = context, .fd = ends[0]};
    return handle_create(handle, &(struct request){0}, (int[]){ends[1], -1});
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    return handle_destroy(channel, CHANNEL);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                    struct ibv_comp_channel *channel, int comp_vector)
{
    struct handle *handle = handle_new(context, CQ);
    if (cqe < 1 || cqe > MAX_CQE || comp_vector != 0)
        return handle_fail(handle, EINVAL);
    int fds[] = {-1, -1};
    handle->completions = ring_create(handle, (size_t)cqe, sizeof(struct completion), fds);
    if (!handle->completions)
        return handle_fail(handle, errno);
    handle->cq = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    return handle_create(handle, &(struct request){.channel = id_of(channel, CHANNEL)}, fds);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
    return handle_destroy(cq, CQ);
}

/* The completions of a destroyed queue stay, as they do on rxe and siw. */
void cq_forget_queue(struct ibv_cq *cq, const struct queue *queue)
{
    if (!cq)
        return;
    struct ring *ring = handle_of(cq, CQ)->completions;
    for (uint64_t i = ring->consumed; i < ring->produced; i++) {
        struct completion *completion = ring_entry(ring, i);
        if (completion->queue == (uintptr_t)queue)
            completion->queue = 0;
    }
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
    LOCKED;
    struct ring *ring = handle_of(cq, CQ)->completions;
    int count = 0;
    for (; count < most && ring->consumed < ring->produced; ring->consumed++) {
        const struct completion *completion = ring_entry(ring, ring->consumed);
        wc[count++] = completion->wc;
        if (completion->queue)
            ((struct queue *)completion->queue)->retired += completion->retires;
    }
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    struct ring *ring = handle_of(cq, CQ)->completions;
    REQUIRE(cq->channel, "ibv_req_notify_cq: the CQ has no channel");
    if (ring->alert != ARMED)
        ring->alert = solicited_only ? ARMED_FOR_SOLICITED : ARMED;
    return 0;
}

/* Passes over the events of destroyed objects, which the kernel would have withdrawn. */
static struct handle *next_event(struct ibv_context *context, int fd, struct event *event)
{
    while (read(fd, event, sizeof *event) == sizeof *event) {
        LOCKED;
        struct handle *handle = handle_find(context_of(context), event->id);
        if (handle) {
            handle->unacknowledged++;
            return handle;
        }
    }
    return NULL;
}

static void acknowledge(struct handle *handle, unsigned count)
{
    LOCKED;
    REQUIRE(count <= handle->unacknowledged, "%u events of a %s are acknowledged, but %u are due",
            count, kind_names[handle->kind], handle->unacknowledged);
    handle->unacknowledged -= count;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct event event;
    struct handle *handle =
        next_event(handle_of(channel, CHANNEL)->channel.context, channel->fd, &event);
    if (!handle)
        return -1;
    *cq = &handle->cq;
    *cq_context = handle->cq.cq_context;
    return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
    acknowledge(handle_of(cq, CQ), nevents);
}

EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct event raised;
    struct handle *handle = next_event(context, context->async_fd, &raised);
    if (!handle)
        return -1;
    *event = (struct ibv_async_event){.element.qp = &handle->qp, .event_type = raised.type};
    return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
    acknowledge(handle_of(event->element.qp, QP), 1);
}

void completion_operations(struct verbs_context *verbs)
{
    verbs->context.ops.poll_cq = poll_cq;
    verbs->context.ops.req_notify_cq = req_notify_cq;
}
