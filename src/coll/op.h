/* For writing a collective. An algorithm is a state machine that never waits: it starts messages,
 * and is called again when one has ended. If anything fails, its messages are taken back for it,
 * and it is not advanced again.
 *
 * Beside each algorithm runs the check (check.h), and a call ends when both have. */
#ifndef WIREUP_COLL_OP_H
#define WIREUP_COLL_OP_H

#include "coll/collective.h"
#include "coll/combine.h"

struct coll_op;

/* Each is optional. */
struct coll_algorithm {
    /* Sets up the state, and starts no message. */
    void (*begin)(struct coll_op *op);
    /* Does all that it can now. Returns true once nothing is left to do or to wait for. */
    bool (*advance)(struct coll_op *op);
    /* Follows `begin`, however the call ends, if it has made a state. */
    void (*end)(struct coll_op *op);
    /* For one that also waits for something other than messages. `poll` says whether that has
     * come. `arm` is as for a poll_source. */
    bool (*poll)(struct coll_op *op);
    bool (*arm)(struct coll_op *op);
};

/* One of a call's messages. All zeros is one that is not under way. */
struct coll_message {
    struct wu_request *request; /* NULL once it has ended */
    struct list link;
    size_t size;
    int member;

    /* For a receive. The algorithm sets these two before it starts one. */
    bool any_size; /* it may have another size, which then replaces `size` */
    /* Is offered a payload of the right size where it has arrived, as in shared memory. If it
     * returns true, that is not copied to the buffer, and `was_taken` is set. */
    bool (*take)(struct coll_op *op, struct coll_message *message, const uint8_t *payload);
    bool was_taken;
};

/* The state of check.c. */
struct check {
    const struct step *step, *end;
    bool has_sent, has_posted;   /* in this step */
    struct match_queues *polled; /* of the member whose message check_poll is waiting for */
    size_t size, capacity;       /* of a message, and of each buffer */
    uint8_t *own, *incoming;
    struct coll_message sent, received;
};

/* The call that is running, and what is kept from one call to the next. */
struct coll_op {
    struct collectives *collectives;
    const struct coll_call *call; /* NULL between calls */
    void *state;                  /* from coll_op_make_state */
    struct list messages;         /* that are under way, oldest first */
    bool has_failed;
    bool is_done; /* the algorithm is, though the check may not be */
    int awaited;  /* for coll_op_awaited; NO_MEMBER for the oldest message's member */

    /* The algorithm's `begin` may set these, to have the check reduce a copy of this data with the
     * type and the operation of the signature. */
    const void *carried;
    size_t carried_size;
    void *carried_to; /* where the result goes; NULL leaves it to check_result */

    bool is_due;          /* it must be advanced, even if no request has ended */
    uint64_t ended_count; /* the proto's, when it was last advanced */
    struct timer timer;

    struct check check;
    struct topology topology;
    const struct kernel_table *kernels;
};

/* Gives the call a state of `zeroed` zero bytes and `scratch` more, which is freed as it ends. With
 * no memory, the call fails and this returns NULL. */
void *coll_op_make_state(struct coll_op *op, size_t zeroed, size_t scratch);

/* One of the call's COLL_LANES tags. They depend on its signature, so ranks that disagree seldom
 * match each other's messages before the check has found out what they disagree on. */
enum { COLL_LANES = 8 };
int64_t coll_op_tag(const struct coll_op *op, int lane);

/* Sends a message that ends at once, or else returns false. */
bool coll_op_inject(struct coll_op *op, int member, int64_t tag, const void *data, size_t size);

/* Either may end at once. They do nothing after a failure. */
void coll_op_send(struct coll_op *op, struct coll_message *message, int member, int64_t tag,
                  const void *data, size_t size);
void coll_op_receive(struct coll_op *op, struct coll_message *message, int member, int64_t tag,
                     void *buffer, size_t size);

/* Whether the algorithm may go on: the message is not under way, and nothing has failed. */
static inline bool coll_op_has_ended(const struct coll_op *op, const struct coll_message *message)
{
    return !message->request && !op->has_failed;
}

/* Takes back a message, if it has had no effect yet. Returns whether it did. */
bool coll_op_cancel(struct coll_message *message);

/* Keeps the first error, with the present text, and tells the other members. */
void coll_op_fail(struct coll_op *op, int error, int culprit, enum disagreement difference);

/* Has the call advanced in the next pass, or at this time, which may be NEVER. */
void coll_op_wake(struct coll_op *op);
void coll_op_wake_at(struct coll_op *op, int64_t due);

/* ---- Between the files of this folder. ---- */

/* op.c */

int coll_op_new(struct collectives *collectives, struct coll_op **out);
void coll_op_free(struct coll_op *op);

void coll_op_begin(struct coll_op *op, const struct coll_call *call);

/* Returns whether the call has ended, well or not. */
bool coll_op_advance(struct coll_op *op);

/* The member that the call is waiting for. */
int coll_op_awaited(const struct coll_op *op);

/* For good. Its messages are left to proto_close, and its state to coll_op_free. */
void coll_op_stop(struct coll_op *op);

/* For a call that blocks, and is first in the queue: begins it, and tries to end it at once.
 * Returns whether it has ended well. Otherwise coll_op_advance goes on from where this got to. */
bool coll_op_run_quickly(struct coll_op *op, const struct coll_call *call);

/* The `take_whole` of context_events. */
bool coll_op_take_whole(struct match_queues *queues, int64_t tag, const void *payload, size_t size);

/* calls.c */

/* Keeps the present text if no earlier call has failed here, and tells the other members. */
void calls_fail_from(struct collectives *collectives, int64_t tag, int error, int culprit,
                     enum disagreement difference);

/* Fails the call with this tag, if another rank has. Returns whether so. */
bool calls_notice_revocation(struct collectives *collectives, int64_t tag);

void calls_close(struct collectives *collectives);

#endif
