/* The origin's end of RMA: puts, gets, and the notify that follows them.
 *
 * The target is asked once how its region can be reached without it. On one host the answer is a
 * memfd to map, and over RDMA an rkey. Until then, or with neither, puts and gets go as frames. */
#ifndef WIREUP_PROTO_REMOTE_H
#define WIREUP_PROTO_REMOTE_H

#include "proto/request.h"

void remotes_init(struct proto *proto);
void remotes_close(struct proto *proto);

/* Closes those that were opened in a named context. */
void remotes_close_in(struct match_context *context);

/* `bytes` is a region's key. The remote's requests belong to `context`. */
int remote_open(struct match_context *context, const void *bytes, size_t size,
                struct wu_remote **out);
void remote_close(struct wu_remote *remote);
struct proto *remote_proto(const struct wu_remote *remote);

/* `kind` is REQUEST_PUT or REQUEST_GET. */
int remote_access(struct wu_remote *remote, enum request_kind kind, size_t offset,
                  const void *buffer, size_t size, struct wu_request **out);

/* An ordinary message, which is held back until the puts before it have ended. */
int remote_notify(struct wu_remote *remote, int64_t tag, const void *data, size_t size,
                  struct wu_request **out);

/* For send.c. The second gives 1 for now, 0 for later, or the error of a put before it. */
void remote_issue(struct wu_request *request);
int remote_notify_may_start(const struct wu_request *notify);

/* Frames: a REGION_RKEY or REGION_CLOSED; and a REGION_FD, as the `region_fd` of path_events. */
int remote_on_rkey(struct channel *channel, const struct frame *frame);
void remote_on_fd(void *owner, const struct frame *frame, int fd);

/* Its rkeys for bulk paths; NULL when out of memory. The second finds those that a FRAME_KEY is
 * for, if they are still wanted. */
struct stripe_keys *remote_stripe_keys(struct wu_remote *remote);
struct stripe_keys *remote_keys_named(const struct channel *channel, const struct frame *frame);

#endif
