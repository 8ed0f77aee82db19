/* Paths over a device that moves packets into posted buffers, and reads and writes pinned memory.
 * This layer cuts frames into packets, keeps the flow control (ledger.h), and runs the trial. A
 * carrier drives the device. The paths of one device share a hub, with its buffers and queues. */
#ifndef WIREUP_TRANSPORT_RDMA_RDMA_H
#define WIREUP_TRANSPORT_RDMA_RDMA_H

#include "transport/control_link.h"
#include "transport/rdma/flow_control.h"
#include "transport/thresholds.h"
#include "transport/transport.h"
#include "util/log.h"

enum {
    PACKET_HEADER_SIZE = 16,
    PACKET_INJECT_MAX = 512,
    PROBE_SIZE = 4096,   /* the largest MTU, so that a trial meets any smaller one on the way */
    SPARE_RECEIVES = 32, /* beyond the seats: so many may wait to be posted again */
};

enum rdma_op_kind { OP_SEND, OP_WRITE, OP_READ };

/* One operation on the device. */
struct rdma_op {
    uint64_t scratch[8]; /* the carrier's */
    struct list link;    /* in the path's `ready`; then the carrier's */
    enum rdma_op_kind kind;
    uint8_t *local;
    size_t size;
    struct mem_reg *pin;    /* of `local` */
    uint64_t address, key;  /* at the other rank */
    struct rdma_path *path; /* NULL once that has closed */

    uint8_t *buffer;
    struct list frames;          /* the outgoing frames that end in this packet */
    struct rma_transfer *access; /* NULL for a packet or a probe */
    size_t offset, part;         /* where in that it starts, and how much of it this moves */
};

struct rdma_iface;

/* None of these may close a path: report a failure with rdma_path_fail. */
struct rdma_iface_ops {
    /* Posts `count` more receive buffers, for good. An error has a text. */
    int (*add_receives)(struct rdma_iface *iface, int count);
    /* Sets all but `domain` and `next`. NULL, with an error text, on failure. */
    struct mem_reg *(*pin)(struct rdma_iface *iface, void *memory, size_t size, unsigned rights);
    /* Sends a copy of up to `inject_max` bytes, whose delivery needs no further call; or returns
     * false, having done nothing. */
    bool (*inject)(struct rdma_path *path, const void *bytes, size_t size);
    /* Starts as many of the path's `ready` as it can, in order. It is asked again on each poll. */
    void (*post)(struct rdma_path *path);
    /* Calls rdma_iface_receive and rdma_op_done. Returns whether anything moved. */
    bool (*poll)(struct rdma_iface *iface);
    /* Arranges a call of rdma_iface_wake when there is work. False if there was some now. */
    bool (*arm)(struct rdma_iface *iface);
};

struct rdma_iface {
    /* The carrier sets these. */
    const struct rdma_iface_ops *provider;
    struct worker *worker;
    const struct log *log;
    int rank, size;
    size_t packet_size; /* at least PROBE_SIZE, and the same at every rank */
    size_t inject_max, access_max;
    size_t read_max; /* if not 0, a lower limit for reads */
    int op_count, first_credits, credits_max;
    bool is_iwarp, is_soft_iwarp; /* see iwarp.c */
    /* The provider moves nothing while either rank is outside a call; see resend.c. */
    bool needs_resend;

    struct rdma_path **by_rank;
    struct list paths, blocked, free_ops;
    struct rdma_op *ops;
    uint8_t *memory; /* the probe, then a buffer for each work */
    struct mem_reg *probe, *buffers;
    int credits, free_credits;
    unsigned polled_in;
    bool warned;
};

/* A packet for the control link, which may hold it for longer than its path lives. */
struct tunnel_packet {
    struct outgoing out;
    struct rdma_path *path;
    struct list frames;
    uint16_t number;
    uint8_t bytes[];
};

struct resend_state {
    struct list copies; /* of tunnels, oldest first */
    int sends_out;
    bool stalled; /* the device holds packets that have been repeated */
    uint32_t sends_done, done_then, sent_then;
    struct timer late, idle;
};

struct rdma_path {
    struct path path;
    struct rdma_iface *iface; /* NULL until rdma_path_attach */
    struct flow_control flow;
    struct list ready; /* of works */
    int rank;
    uint32_t token, their_token;
    bool flushing, draining, stopped;
    size_t batched, inject_max;

    struct list accesses; /* with parts yet to start */
    struct list accessing;
    int ops_out, parts_out;
    int reads_out; /* counted only on soft-iWARP */
    size_t bytes_out;

    struct control_link *link;
    struct tunnel_packet *tunnel; /* the last packet that the link has yet to take */
    struct list early;            /* packets that cannot be taken yet */
    int early_count;
    struct resend_state resend;

    uint64_t probe_address, probe_key, probe_value;
    bool wants_probe, proved, fenced;
    int64_t trial_limit;
    struct timer timer; /* for the trial, or the grace */
    char *why;
    const char *route, *advice; /* the carrier may set these, for errors */

    struct list in_iface, blocked;
    unsigned tunnelled; /* data packets that have come over the link */
    uint32_t received_then;
    int64_t quiet_since;
};

static inline struct rdma_path *rdma_path_of(struct path *path)
{
    return container_of(path, struct rdma_path, path);
}

/* ---- For carriers: the hub. ---- */

/* Call rdma_iface_close also after a failure, and only once the device has stopped using the
 * buffers. */
int rdma_iface_open(struct rdma_iface *iface);
void rdma_iface_close(struct rdma_iface *iface);

/* The memory that rdma_iface_open pins, receive buffers included. */
size_t rdma_iface_memory(const struct rdma_iface *iface);

/* A packet has come. Its buffer is the carrier's again on return. */
void rdma_iface_receive(struct rdma_iface *iface, const uint8_t *bytes, size_t size);

/* Has the worker poll the hub, and arm it again afterwards. */
void rdma_iface_wake(struct rdma_iface *iface);

/* Optional, before rdma_op_done: the packet's delivery needs no further call. */
void rdma_op_end_sends(struct rdma_op *op);

/* The device has completed the operation. After an error, call rdma_path_fail too. */
void rdma_op_done(struct rdma_iface *iface, struct rdma_op *op, bool succeeded);

/* ---- For carriers: a path. ---- */

void rdma_path_init(struct rdma_path *path, const struct transport *transport,
                    const struct path_params *params);
void rdma_path_attach(struct rdma_path *path, struct rdma_iface *iface);

/* The two ends swap these bytes. Taking the other's starts the trial. */
int rdma_path_hello(struct rdma_path *path, void *hello);
void rdma_path_start(struct rdma_path *path, struct reader hello);

/* Stops the path, with the error text as the cause, and breaks it soon. Safe anywhere. */
void rdma_path_fail(struct rdma_path *path, int error);

/* To close a path: stop it, stop the device's work on its accesses, and finish it. Works that the
 * carrier still holds then lose their `path`. */
void rdma_path_stop(struct rdma_path *path);
void rdma_path_finish(struct rdma_path *path);

/* For struct transport. */
bool rdma_path_send(struct path *base, struct outgoing *outgoing);
bool rdma_path_inject(struct path *base, struct envelope envelope, const void *payload);
void rdma_path_flush(struct poll_source *source);
bool rdma_path_poll(struct poll_source *source);
bool rdma_path_arm(struct poll_source *source);
bool rdma_path_drain(struct path *base);
void rdma_path_control(struct path *base, const struct frame *frame, struct reader payload, int fd);
struct mem_reg *rdma_path_register(struct path *base, void *memory, size_t size, unsigned rights);
void rdma_path_access(struct path *base, struct rma_transfer *access);

/* All but `drain`, `control` and `pin`, which a carrier may wrap. */
#define RDMA_DATA_OPERATIONS                                                                      \
    .inject_max = PACKET_INJECT_MAX, .eager_max = PACKET_EAGER_MAX, .max_transfer = MAX_TRANSFER, \
    .send = rdma_path_send, .inject = rdma_path_inject,                                           \
    .progress = {.poll = rdma_path_poll, .arm = rdma_path_arm, .flush = rdma_path_flush},         \
    .access = rdma_path_access
#define RDMA_OPERATIONS                                                           \
    RDMA_DATA_OPERATIONS, .drain = rdma_path_drain, .control = rdma_path_control, \
                          .pin = rdma_path_register

/* ---- Between the files of this folder. ---- */

/* A packet opens with this, little-endian. Frames follow; a payload may go on in the next packet.
 */
struct packet_header {
    uint32_t rank, token; /* the sender; and what the receiver's hello gave it */
    uint32_t number;
    uint16_t received;
    uint8_t flags, unused;
};

_Static_assert(sizeof(struct packet_header) == PACKET_HEADER_SIZE, "a header has no padding");

/* Whether to read the control link before using a shared path. A rank that leaves keeps its
 * receives for much longer than this after its goodbye (peer/leave.c). */
static inline bool may_have_gone(const struct rdma_path *path)
{
    return UNLIKELY(path->path.shared) &&
           (path->link->path.error ||
            worker_time_since_poller(path->path.worker) > 20 * MILLISECOND);
}

static inline void end_sends(struct list *frames, int error)
{
    for (struct list *node; (node = list_pop(frames));) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->sent(outgoing, error);
    }
}

/* NULL if all are in use: the path is then flushed again on each poll. */
struct rdma_op *rdma_op_new(struct rdma_path *path, enum rdma_op_kind kind);
void rdma_path_block(struct rdma_path *path);

/* With room for `size` bytes. NULL if the path has failed for lack of memory. */
struct tunnel_packet *tunnel_new(struct rdma_path *path, size_t size);
void tunnel_send(struct rdma_path *path, struct tunnel_packet *tunnel);

/* Keeps a copy of the packet that was numbered last. */
void resend_keep(struct rdma_path *path, const uint8_t *bytes, size_t size, bool ends_one);

/* Hands the copies to the link: all, which also ends the sends in them; or as far as needed for the
 * sends that may have ended. */
void resend_all(struct rdma_path *path);
void resend_ended(struct rdma_path *path);
void resend_finish(struct rdma_path *path);

/* Ends the sends in the packets before number `received`, whose completions may never come. */
void resend_confirm(struct rdma_path *path, uint16_t received);

/* The last packet of a path: it says what has arrived. Nothing waits for it to go. */
void packets_send_final_ack(struct rdma_path *path);

void packets_drop_tunnel(struct rdma_path *path);
bool packets_deliver_early(struct rdma_path *path);
void packets_drop_early(struct rdma_path *path);

/* Adds the next part of an access, or a probe, to `ready`. False if none can go now. */
bool accesses_start_part(struct rdma_path *path);
void accesses_part_done(struct rdma_op *op);
void accesses_drop(struct rdma_path *path);
void rdma_path_probed(struct rdma_path *path, const uint8_t *bytes);

/* A read or write has completed on iWARP. False if the operation has more to do, and is in `ready`
 * again. */
bool iwarp_finish_access(struct rdma_op *op);

/* Posts as much of `ready` as soft-iWARP keeps in order. */
void soft_iwarp_post(struct rdma_path *path);

/* A data packet has come over the link, so its sender could use a seat. */
void rdma_path_offer_credit(struct rdma_path *path);

#endif
