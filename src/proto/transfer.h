/* Sends what follows a request's first frame: answers, and payloads by any enum rndv_method. */
#ifndef WIREUP_PROTO_TRANSFER_H
#define WIREUP_PROTO_TRANSFER_H

#include "proto/request.h"

void transfer_init(struct proto *proto);

/* Sends a frame without a payload. `holder`, if any, does not end before the frame has gone. */
void transfer_send_header(struct channel *channel, struct frame frame, struct wu_request *holder);

/* Frees the credit of an eager message that has been received, and returns it if much is owed. */
static inline void transfer_free_credit(struct channel *channel, size_t size)
{
    if (UNLIKELY(credit_free(&channel->credit, size)))
        transfer_send_header(channel, (struct frame){.type = FRAME_CREDIT}, NULL);
}

/* Answers a CTS or a GET from `rndv.peer_id` with part of the request's buffer, and holds the
 * request until that has gone. A write goes to `address`, and one by RDMA needs `rkey` too. */
void transfer_push(struct wu_request *request, struct rndv_part part, uint64_t address,
                   uint64_t rkey);

/* Has the device write or read part of the buffer, and holds the request meanwhile. Returns false,
 * having done nothing, if the buffer cannot be registered. */
bool transfer_by_rdma(struct wu_request *request, size_t offset, size_t size, uint64_t address,
                      uint64_t rkey);

/* Takes back the DATA that has not gone, unless the path is in the middle of a fragment. */
bool transfer_withdraw(struct wu_request *request);

/* For a get whose region is closing. On return the request's buffer is no longer read. */
void transfer_stop(struct wu_request *request);

#endif
