/* Rendezvous on a channel: does the I/O for the state machines in rndv_state.h. */
#ifndef WIREUP_PROTO_RNDV_H
#define WIREUP_PROTO_RNDV_H

#include "proto/request.h"

/* Sends the RTS of a message. */
void rndv_send(struct wu_request *request);

/* Makes a send, put or get wait for the peer's answer to its first frame, which must carry
 * `rndv.id`. Without memory for that, it ends the request and returns false. */
bool rndv_await_answer(struct wu_request *request);

/* For request_end: frames can no longer name the request. */
void rndv_stop_awaiting(struct wu_request *request);

/* Fills the request's buffer from the sender of an RTS or a PUT_RTS, and then releases a hold. */
void rndv_receive(struct wu_request *request, uint32_t sender_id, uint64_t sender_address);

/* The same, for an RTS or a PUT whose own payload is coming in. */
void rndv_receive_attached(struct wu_request *request, const struct frame *frame);

/* Tells a sender that no more is needed, or the origin of a put or get that it is refused.
 * `holder` is as for transfer_send_header. */
void rndv_send_fin(struct channel *channel, uint32_t peer_id, int error, struct wu_request *holder);

/* Tells the peer that the request is aborted, if it must know, and stops its single copies.
 * `has_withheld` is from transfer_stop. */
void rndv_abort(struct wu_request *request, bool has_withheld);

/* For each FRAME_ABORT; and for one that names no unexpected message. */
void rndv_hear_aborts(struct channel *channel, const struct frame *frame);
void rndv_on_abort(struct channel *channel, const struct frame *frame);

/* Frames. A negative errno, with a text, breaks the path. */
int rndv_on_cts(struct channel *channel, const struct frame *frame);
int rndv_on_data(struct channel *channel, const struct frame *frame);
int rndv_on_fin(struct channel *channel, const struct frame *frame);
int rndv_on_stop(struct channel *channel, const struct frame *frame);

/* The bytes that a frame announced for this request are now in its buffer. */
void rndv_payload_arrived(struct wu_request *request, size_t size);

/* The request that awaits these `size` bytes at the frame's `offset`, or NULL. */
struct wu_request *rndv_receiver_of(struct channel *channel, const struct frame *frame,
                                    size_t size);

#endif
