/* The part of an RDMA transport that verbs and libfabric share. It cuts frames into packets, keeps
 * the flow control (flow_control.h), splits RDMA reads and writes into parts, and runs a new path's
 * trial. The provider (providers/verbs or providers/ofi) drives the device, through struct
 * rdma_iface_ops.
 *
 * An interface is one port or libfabric domain. Its paths share its send buffers and its pool of
 * receive buffers. */
#ifndef WIREUP_TRANSPORT_RDMA_RDMA_H
#define WIREUP_TRANSPORT_RDMA_RDMA_H

#include "cm/cm.h"
#include "transport/control_link.h"
#include "transport/rdma/flow_control.h"
#include "transport/thresholds.h"
#include "transport/transport.h"
#include "util/handles.h"
#include "util/log.h"

#include <sys/mman.h>

enum {
    PACKET_HEADER_SIZE = 16,
    PACKET_INJECT_MAX = 512,
    REPORT_SIZE = PACKET_HEADER_SIZE + FRAME_LONG_SIZE, /* a packet with one bare frame */
    /* What a trial reads. It is the largest MTU, so a link with a smaller one fails the trial. */
    PROBE_SIZE = 4096,
    SPARE_RECEIVES = 32, /* beyond what credits cover, since used buffers are posted in batches */
};

enum rdma_op_kind { OP_SEND, OP_WRITE, OP_READ };

/* One work request: the send of a packet, or a part of an RMA transfer. */
struct rdma_op {
    uint64_t scratch[8]; /* for the provider's use */
    struct list link;    /* in the path's `ready`; once posted, for the provider's use */
    enum rdma_op_kind kind;
    uint8_t *local;
    size_t size;
    struct mem_reg *reg;    /* of `local` */
    uint64_t address, key;  /* at the other rank */
    struct rdma_path *path; /* NULL once that has closed */

    uint8_t *buffer;               /* its own registered send buffer, of one packet */
    struct list frames;            /* the outgoing frames that end in this packet */
    struct rma_transfer *transfer; /* NULL for a packet or a probe */
    size_t offset, part;           /* where in the transfer it starts, and how much it moves */
    uint32_t follows;              /* for a probe: how many packets had been sent */
    bool has_report;               /* for a write: `report` is to be sent right behind it */
    uint8_t report[REPORT_SIZE];
};

/* The copy of a small packet that was injected, in the slot that its number gives. */
enum { SMALL_COPIES = 64, SMALL_COPY_MAX = 120 };
struct small_copy {
    uint32_t number, size;
    uint8_t bytes[SMALL_COPY_MAX];
};

struct rdma_iface;

/* What a provider implements. None may close a path: report a failure with rdma_path_fail. */
struct rdma_iface_ops {
    /* Adds `count` buffers to the receive pool, and posts them. An error has a text. */
    int (*add_receives)(struct rdma_iface *iface, int count);
    /* Sets all but `domain` and `next`. NULL, with an error text, on failure. */
    struct mem_reg *(*register_memory)(struct rdma_iface *iface, void *memory, size_t size,
                                       unsigned rights);
    /* Sends a copy of up to `inject_max` bytes, if it will be delivered with no further call.
     * Otherwise does nothing, and returns false. */
    bool (*inject)(struct rdma_path *path, const void *bytes, size_t size);
    /* Posts as many of the path's `ready` as it can, in order, and takes them off that list. */
    void (*post)(struct rdma_path *path);
    /* Calls rdma_iface_receive and rdma_op_done. Returns whether anything moved. */
    bool (*poll)(struct rdma_iface *iface);
    /* Arranges a call of rdma_iface_wake when there is work. False if there was some now. */
    bool (*arm)(struct rdma_iface *iface);
};

struct rdma_iface {
    /* The provider sets these. */
    const struct rdma_iface_ops *provider;
    struct worker *worker;
    const struct log *log;
    int rank;           /* this process in its job */
    size_t packet_size; /* at least PROBE_SIZE, and the same at every rank */
    size_t inject_max, rma_max;
    size_t read_max; /* if not 0, a lower limit for reads */
    int op_count, first_credits, credits_max;
    bool is_iwarp, is_soft_iwarp; /* see iwarp.c */
    /* The provider moves nothing while either rank is outside a call; see resend.c. */
    bool needs_resend;
    /* A bare acknowledgement would stay in the provider, since no request keeps a rank polling. */
    bool acks_by_link;
    bool registration_is_slow; /* so middling sizes are copied, and large ones go in steps */
    bool pipelines;     /* a post is cheap, so a long frame is posted a few packets at a time */
    bool sends_reports; /* `post` heeds an operation's `has_report` */
    struct mem_reg *any_memory; /* optional: serves any buffer of this rank's reads and writes */
    int ample_credits;          /* so many cost little; see rdma_path_offer_credit */
    /* For a device that keeps receive buffers for each path: gives the path its share. Those cannot
     * be taken back, so no credit is then recalled. */
    void (*credit_granted)(struct rdma_path *path);

    struct handles by_handle; /* the paths that have said hello */
    struct list paths, free_ops;
    struct list blocked; /* paths that could not post everything: each poll flushes them again */
    struct rdma_op *ops;
    uint8_t *memory; /* the probe page, and then each operation's buffer */
    struct mem_reg *probe, *buffers;
    int credits, free_credits;
    unsigned polled_in; /* the worker's pass, so that it is polled once in each */
    int64_t polled_at;  /* when the poller had last run, as of the last poll */
    bool warned, warned_of_failover;
    struct small_copy unkept; /* where the paths that keep no copies make their small packets */
};

/* A packet that goes over the control link instead of the device. The link may hold it for longer
 * than its path lives. */
struct tunnel_packet {
    struct outgoing out;
    struct rdma_path *path;
    struct list frames;
    uint16_t number;
    uint8_t bytes[];
};

struct resend_state {
    struct small_copy *small; /* NULL on an idle path. While it is set, the timers run */
    struct list copies;       /* of unacknowledged packets, oldest first */
    struct list frames;       /* of packets whose operations have failed */
    int sends_out;
    bool stalled; /* the provider still holds packets that have been resent */
    uint32_t sends_done;
    uint32_t done_then, sent_then; /* as they were when `late` and `idle` were started */
    struct timer late, idle;
};

/* See failover.c. */
struct failover {
    struct cm_client *client; /* NULL if a failure of the device connection ends the path */
    bool may_stay;            /* on the link, for longer than peer_timeout */
    struct timer step, warning;
    int64_t began_at, pause; /* of the last failure; before the next try */

    struct timer watch;
    uint32_t reads_and_writes, progress_then;
    int quiet_ticks, silent_ticks; /* without progress; those of them since the link answered */
    uint32_t link_number;          /* of the link's connection, at the first of those */
};

struct rdma_path {
    struct path path;
    struct rdma_iface *iface; /* NULL until rdma_path_attach */
    struct flow_control flow;
    struct list ready; /* operations that are yet to be posted */
    int rank;
    /* What each end's interface calls the path, and a random number that tells its packets from
     * strays. */
    uint32_t handle, token;
    uint32_t their_handle, their_token;
    bool flushing, draining; /* inside rdma_path_flush; rdma_path_drain has begun */
    bool stopped;            /* it posts nothing, and is about to close or fail over */
    bool is_shared;          /* it shares an XRC QP with other paths; see peer_may_have_left */
    size_t batched;          /* bytes queued since the last flush */
    size_t inject_max;

    struct list rma_waiting; /* transfers with parts yet to start */
    struct list rma_started;
    uint32_t receipted;     /* how many packets the last receipt covered */
    struct mem_reg *spent;  /* registrations that the next flush releases */
    int ops_out, parts_out; /* "out": started, and not yet complete */
    int reads_out;          /* counted only on soft-iWARP */
    size_t bytes_out;

    struct tunnel_packet *tunnel; /* the last packet that the link has yet to take */
    struct list early;            /* packets that cannot be delivered yet */
    int early_count;
    struct resend_state resend;
    struct failover failover;

    /* The other rank's probe page. Reading it is the trial, and later serves as a fence. */
    uint64_t probe_address, probe_key, probe_value;
    bool wants_probe, passed_trial, fenced;
    /* The trial begins with a read that fits any MTU. If only that passes, a smaller one may work.
     */
    bool awaits_short_read, passed_short_read, may_lower_mtu;
    int64_t trial_limit;
    struct timer timer;         /* for the trial, or for EXPLANATION_GRACE */
    struct error failure;       /* during the grace */
    const char *route, *advice; /* the provider may set these, for error texts */

    struct list in_iface, blocked;
    unsigned tunnelled;     /* data packets that have come over the link */
    uint32_t received_then; /* at `idle_since` */
    int64_t idle_since;
};

static inline struct rdma_path *rdma_path_of(struct path *path)
{
    return container_of(path, struct rdma_path, path);
}

/* ---- For providers: the interface. ---- */

/* Call rdma_iface_close also after a failure, and only once the device has stopped using the
 * buffers. */
int rdma_iface_open(struct rdma_iface *iface);
void rdma_iface_close(struct rdma_iface *iface);

/* The memory that rdma_iface_open registers, receive buffers included. */
size_t rdma_iface_memory(const struct rdma_iface *iface);

/* Whole pages for buffers that will be registered, or NULL. Free them with munmap. */
static inline uint8_t *map_buffers(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

/* A packet has come. The provider may reuse its buffer on return. */
void rdma_iface_receive(struct rdma_iface *iface, const uint8_t *bytes, size_t size);

/* Has the worker poll the interface, and arm it again afterwards. */
void rdma_iface_wake(struct rdma_iface *iface);

/* Ends the sends of these frames. A provider may do so for an operation's `frames` before
 * rdma_op_done, once the packet will be delivered with no further call. */
static inline void end_sends(struct list *frames, int error)
{
    for (struct list *node; (node = list_pop(frames));) {
        struct outgoing *outgoing = container_of(node, struct outgoing, link);
        outgoing->sent(outgoing, error);
    }
}

/* The device has completed the operation. After an error, call rdma_path_fail too. */
void rdma_op_done(struct rdma_iface *iface, struct rdma_op *op, bool succeeded);

/* ---- For providers: a path. ---- */

void rdma_path_init(struct rdma_path *path, const struct transport *transport,
                    const struct path_params *params);
void rdma_path_attach(struct rdma_path *path, struct rdma_iface *iface);

/* The first writes the bytes of the handshake's HELLO. The second takes the other end's, and starts
 * the trial. */
int rdma_path_hello(struct rdma_path *path, void *hello);
void rdma_path_start(struct rdma_path *path, struct reader hello);

/* The device connection has failed, with the error text as the cause. The path soon fails over, or
 * else breaks. Safe anywhere. */
void rdma_path_fail(struct rdma_path *path, int error);

/* Call the first as a pair's first path is confirmed, and the second from the client's
 * `disconnected`, after rdma_path_fail. The client's callbacks then run again for each try. */
void failover_allow(struct rdma_path *path, struct cm_client *client);
void failover_disconnected(struct rdma_path *path);

/* Packets that the other rank takes for delivered may be lost, so the path breaks for good, with
 * the error text as the cause. Safe anywhere. */
void rdma_path_break(struct rdma_path *path, int error);

/* To close a path: stop it, stop the device's work on its transfers, and finish it. Operations that
 * the provider still holds then lose their `path`. */
void rdma_path_stop(struct rdma_path *path);
void rdma_path_finish(struct rdma_path *path);

/* For struct transport. */
bool rdma_path_send(struct path *base, struct outgoing *outgoing);
bool rdma_path_inject(struct path *base, struct envelope envelope, const void *payload);
bool rdma_path_inject_now(struct path *base, struct envelope envelope, const void *payload);
void rdma_path_flush(struct poll_source *source);
bool rdma_path_poll(struct poll_source *source);
bool rdma_path_arm(struct poll_source *source);
bool rdma_path_drain(struct path *base);
void rdma_path_control(struct path *base, const struct frame *frame, struct reader payload, int fd);
struct mem_reg *rdma_path_register(struct path *base, void *memory, size_t size, unsigned rights);
void rdma_path_start_rma(struct path *base, struct rma_transfer *transfer);
bool rdma_path_stop_rma(struct path *base, struct rma_transfer *transfer);
bool rdma_path_send_now(struct path *base, const struct frame *frame);

extern const struct rma_ops rdma_rma_ops;

/* The members of struct transport that are the same for every provider. */
#define RDMA_TRANSPORT_COMMON                                                                     \
    .inject_max = PACKET_INJECT_MAX, .eager_max = PACKET_EAGER_MAX, .max_transfer = MAX_TRANSFER, \
    .send = rdma_path_send, .inject = rdma_path_inject, .inject_now = rdma_path_inject_now,       \
    .progress = {.poll = rdma_path_poll, .arm = rdma_path_arm, .flush = rdma_path_flush}

/* ---- Between the files of this folder. ---- */

/* A send on a shared XRC QP to a rank that has left would break it for the others. So after a
 * pause, the control link must be read before sending. A rank that leaves keeps its receives for
 * much longer than this pause after its goodbye (peer/leave.c). */
static inline bool peer_may_have_left(const struct rdma_path *path)
{
    return UNLIKELY(path->is_shared) &&
           (path->path.link->failure.code ||
            worker_time_since_poller(path->path.worker) > 20 * MILLISECOND);
}

/* Whether input may have lain unread, on the device or a control link, for over PAUSE_MIN. */
static inline bool rdma_iface_is_behind(const struct rdma_iface *iface)
{
    return clock_tick() - iface->polled_at > PAUSE_MIN;
}

/* NULL if all are in use: the path is then flushed again on each poll. */
struct rdma_op *rdma_op_new(struct rdma_path *path, enum rdma_op_kind kind);
void rdma_path_block(struct rdma_path *path);

/* With room for `size` bytes. NULL if the path has failed for lack of memory. */
struct tunnel_packet *tunnel_new(struct rdma_path *path, size_t size);
void tunnel_send(struct rdma_path *path, struct tunnel_packet *tunnel);

/* Keeps a copy of the packet that was numbered last. */
void resend_keep(struct rdma_path *path, const uint8_t *bytes, size_t size, bool ends_request);

/* After resend_keep: makes room for `small` copies, if it can. */
void resend_expect_small(struct rdma_path *path);

/* Leaves only the header of this packet's copy. */
void resend_blank(struct rdma_path *path, uint32_t number);

/* Frees the copies of the packets before this number, which are known to have arrived. */
void resend_forget(struct rdma_path *path, uint32_t number);
bool resend_has_copies(struct rdma_path *path);

static inline bool resend_keeps_copies(const struct rdma_path *path)
{
    return path->iface->needs_resend || path->failover.client;
}

/* Resends every copy over the control link, which also ends the sends in them. */
void resend_all(struct rdma_path *path);

/* Resends only as far as the last copy that holds a send which may have ended already. */
void resend_ended(struct rdma_path *path);
void resend_finish(struct rdma_path *path);

/* Ends the sends in the packets before number `received`, whose completions may never come. */
void resend_confirm(struct rdma_path *path, uint16_t received);

/* Sends a closing path's last acknowledgement. Nothing waits for it to go. */
void packets_send_final_ack(struct rdma_path *path);

/* Early packets are those that cannot be delivered yet; see receive.c. */
bool packets_deliver_early(struct rdma_path *path);
void packets_drop_early(struct rdma_path *path);

/* Makes a packet of the transfer's report, for this write to take along, if one can go now. */
void packets_add_report(struct rdma_path *path, struct rdma_op *write);

/* Adds a probe and the next parts of transfers to `ready`. Returns true if it has stopped short of
 * a registration, so that the device can work meanwhile: post, and call it again. */
bool rma_start_parts(struct rdma_path *path);
void rma_part_done(struct rdma_op *op);
void rma_release_spent(struct rdma_path *path);

/* The other rank has received the packets before this number, and so the writes that they report.
 */
void rma_confirm(struct rdma_path *path, uint32_t received);

/* The device has failed, so the reports of unfinished writes must not be sent again. */
void rma_withdraw_reports(struct rdma_path *path);
void rma_end_all(struct rdma_path *path, int error);
void rdma_path_want_probe(struct rdma_path *path);
void rdma_path_probed(struct rdma_path *path, const struct rdma_op *probe);

/* At either end. */
static inline void rdma_path_passed_short_read(struct rdma_path *path)
{
    path->awaits_short_read = false;
    path->passed_short_read = true;
    path->path.has_alternative |= path->may_lower_mtu;
    path->advice = "Small packets do pass: give the switches the MTU of the ports";
}

/* Forgets the operations that the device will not complete. Their frames go to `resend.frames`. */
void rdma_path_drop_ops(struct rdma_path *path);

/* The device has work for the path, which must advance. */
void failover_watch(struct rdma_path *path);

/* Takes the cause from the error text. False if the path cannot fail over. */
bool failover_begin(struct rdma_path *path);
void failover_end(struct rdma_path *path);
void failover_forbid(struct rdma_path *path);

/* A read or write has completed on iWARP. False if the operation has more to do, and is in `ready`
 * again. */
bool iwarp_finish_rma(struct rdma_op *op);

/* Posts as much of `ready` as soft-iWARP keeps in order. */
void soft_iwarp_post(struct rdma_path *path);

/* The caller has checked that the interface has a free credit. */
void rdma_path_take_credit(struct rdma_path *path);

/* A data packet has come over the link, so its sender could use a receive credit. */
void rdma_path_offer_credit(struct rdma_path *path);

#endif
