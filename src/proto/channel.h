/* What the files of the message layer share. */
#ifndef WIREUP_PROTO_CHANNEL_H
#define WIREUP_PROTO_CHANNEL_H

#include "proto/proto.h"

/* ---- channel.c ---- */

/* NULL when out of memory. Both start connecting. */
struct channel *channel_open(struct proto *proto, int rank);

static inline struct channel *channel_get(struct proto *proto, int rank)
{
    struct peer *peer = proto->peers->all[rank];
    struct channel *channel = peer ? peer->channel : NULL;

    return LIKELY(channel && channel->path) ? channel : channel_open(proto, rank);
}

static inline bool channel_sends_whole(const struct channel *channel, size_t size)
{
    return size <= channel->eager_max && credit_covers(&channel->credit, size);
}

/* For a path on which direct access works. */
static inline bool is_worth_direct(struct path *path, size_t size)
{
    return size >= DIRECT_MIN &&
           (!path->transport->direct_pays || path->transport->direct_pays(path));
}

/* Hands a frame to the path. `sent` runs when it has gone, which may be before this returns. */
static inline void channel_send(struct channel *channel, struct outgoing *outgoing)
{
    struct path *path = channel->path;

    outgoing->frame.credit = credit_repay(&channel->credit);
    outgoing->done = 0;
    list_init(&outgoing->link);
    if (path->transport->send(path, outgoing))
        outgoing->sent(outgoing, 0);
}

/* As channel_send, but from the next poll, so that a `sent` that sends again cannot recurse. */
static inline void channel_send_later(struct channel *channel, struct outgoing *outgoing)
{
    outgoing->frame.credit = credit_repay(&channel->credit);
    outgoing->done = 0;
    list_append(&channel->path->queue, &outgoing->link);
    path_activate(channel->path);
    path_defer_flush(channel->path);
}

/* Takes back a frame, and its credit, if the path has not begun it. Its `sent` does not run. */
bool channel_withdraw(struct channel *channel, struct outgoing *outgoing);

/* Takes a frame whose payload is all at hand. */
int channel_take_whole(struct channel *channel, const struct frame *frame, const void *payload);

/* Breaks the path for lack of memory, when no caller can be told. Returns -ENOMEM. */
int channel_out_of_memory(struct channel *channel);

#define junk(what) fail(EPROTO, "it sent junk (%s)", what)

/* ---- request.c ---- */

/* Sets all that a posted receive has, but for its tag and its order. */
static inline void request_init(struct wu_request *request, struct proto *proto,
                                struct channel *channel, enum request_kind kind, const void *buffer,
                                size_t capacity)
{
    request->proto = proto;
    request->channel = channel;
    request->kind = (uint8_t)kind;
    request->phase = PHASE_POSTED;
    request->space = CONTEXT_USER;
    request->detached = request->from_any = request->buffer_is_indexed = false;
    request->has_numbered_pull = request->awaits_confirmation = false;
    request->error = 0;
    request->buffer = (uint8_t *)buffer;
    request->capacity = capacity;
    request->context = NULL;
}

/* Sets the rest. Fields from `out` on are left for whoever uses them, and so is `node.link`. */
static inline void request_set_moving(struct wu_request *request, size_t size)
{
    if (request->channel)
        list_append(&request->channel->requests, &request->in_channel);
    else
        list_init(&request->in_channel);
    request->phase = PHASE_MOVING;
    request->holds = 1;
    request->id = 0;
    request->size = size;
    request->remote = NULL;
    request->pin = NULL;
}

/* NULL when out of memory. */
static inline struct wu_request *request_new(struct proto *proto, struct channel *channel,
                                             enum request_kind kind, const void *buffer,
                                             size_t capacity)
{
    struct wu_request *request = pool_get(&proto->requests);

    if (UNLIKELY(!request))
        return NULL;
    request_init(request, proto, channel, kind, buffer, capacity);
    request_set_moving(request, capacity);
    request->node.tag = 0;
    return request;
}

/* Call it when a request ends, or moves to another list. */
static inline void request_unindex_buffer(struct wu_request *request)
{
    if (LIKELY(!request->buffer_is_indexed))
        return;
    request->buffer_is_indexed = false;
    ranges_remove(&request->proto->buffers, &request->buffer_range);
}

/* Whether a request of the caller's that has not ended has its buffer in this memory. */
bool requests_use_memory(struct proto *proto, const void *memory, size_t size);

/* Takes it out of whatever it waits in. The path must hold no frame of it. */
void request_end(struct wu_request *request, int error);

/* The last step of request_end, and all that a caller's plain send or receive needs. */
static inline void request_finish(struct wu_request *request)
{
    struct proto *proto = request->proto;

    request->phase = PHASE_ENDED;
    worker_signal(proto->worker);
    request->ended_at = proto->ended_count++;
    if (UNLIKELY(request->detached))
        list_append(&proto->ended, &request->node.link);
}

static inline void request_release(struct wu_request *request)
{
    if (--request->holds == 0)
        request_end(request, request->error);
}

/* ---- send.c ---- */

/* Sends the request's first frame, or queues it until that is possible. */
void send_start(struct wu_request *request);

/* Starts those in `waiting` that now can. */
void send_resume(struct channel *channel);

/* ---- receive.c ---- */

int receive_begin(struct channel *channel, const struct frame *frame);
int receive_end(struct channel *channel);

/* As path_events' `whole`, with a short cut for a user's message that fits the oldest receive. */
int receive_whole(void *owner, const struct frame *frame, const void *payload);

/* As path_events' `run`, for a user's messages that fit the oldest receives. */
int receive_run(void *owner, struct reader *packed);

/* A payload that comes with an offer is dropped unless a receive is posted. */
int receive_offer(struct channel *channel, const struct frame *frame);
void receive_offer_end(struct wu_request *request);

/* Undoes the match of a receive from any rank, because its sender has gone. */
void receive_unmatch(struct wu_request *request);

/* Posts those receives again, each in its old place. Call it once the sender's unfinished messages
 * have been marked as lost, so that none of them can match. */
void receive_repost(struct proto *proto);

/* Frees a message that had only begun to arrive. */
void receive_abort(struct channel *channel);

/* ---- transfer.c: payloads that move after their envelope. ---- */

void transfer_init(struct proto *proto);

/* A frame that answers one of the other rank's. `holder`, if any, does not end before it has gone.
 */
void transfer_reply(struct channel *channel, struct frame frame, struct wu_request *holder);

static inline void channel_free_credit(struct channel *channel, size_t size)
{
    if (UNLIKELY(credit_free(&channel->credit, size)))
        transfer_reply(channel, (struct frame){.type = FRAME_CREDIT}, NULL);
}

/* Gets the first `capacity` bytes of an offer of `size`. Releases the request's first hold. */
void transfer_take(struct wu_request *request, uint32_t their_id, uint64_t address);

/* Answers a FRAME_CTS or FRAME_GET with part of the request's buffer: straight to `address`, if it
 * can. `pull` is the pull's number, or 0. */
void transfer_push(struct wu_request *request, uint32_t their_id, uint64_t pull, size_t offset,
                   size_t size, uint64_t address);

/* Stops a push for a get, which then no longer reads the request's buffer. */
void transfer_stop(struct wu_request *request);

/* Notes that `size` of the bytes `left` are accounted for. The last releases a hold. */
void transfer_arrived(struct wu_request *request, size_t size);

int transfer_on_pull(struct channel *channel, const struct frame *frame);
int transfer_on_data(struct channel *channel, const struct frame *frame);
int transfer_on_done(struct channel *channel, const struct frame *frame);

/* ---- takeover.c ---- */

/* Gives a receive's pull its number, and watches it until takeover_forget. */
void takeover_watch(struct wu_request *request, uint64_t their_address);
void takeover_forget(struct wu_request *request);

/* Whether this is a send whose receiver has said that it has the whole message. */
static inline bool send_is_confirmed(const struct wu_request *request)
{
    return request->awaits_confirmation && !request->id;
}

/* ---- direct.c. After false, nothing has been done, and frames must do. ---- */

void direct_init(struct proto *proto);

/* If it can pin a receive's buffer, turns the FRAME_CTS for all of it into a FRAME_CTS_RDMA. */
void direct_expose(struct wu_request *request, struct frame *pull);

/* Answers a FRAME_CTS_RDMA. */
bool direct_push(struct wu_request *request, const struct frame *pull);

/* Starts a put or a get through its remote's window. */
bool direct_access(struct wu_request *request);

void direct_answer_map(struct channel *channel, struct wu_region *region, const struct frame *map);
int direct_on_window(struct channel *channel, const struct frame *frame);
void direct_close_region(struct wu_region *region);
void direct_drop_window(struct wu_remote *remote);

/* ---- region.c and remote.c ---- */

int region_on_frame(struct channel *channel, const struct frame *frame);
void region_served(struct wu_request *request);
void regions_close(struct proto *proto);

/* Whether a notify may go: 1 now, 0 later, or the error of a put before it. */
int remote_clears(const struct wu_request *notify);
void remote_request_ended(struct wu_request *request);
void remote_ask_for_memory(struct wu_remote *remote, struct channel *channel);
void remote_on_memory(void *owner, const struct frame *frame, int fd);
void remotes_close(struct proto *proto);

#endif
