/* Paths over a device that moves packets into posted buffers, and reads and writes pinned memory.
 * This layer cuts frames into packets, keeps the flow control (ledger.h), and runs the trial. A
 * carrier drives the device. The paths of one device share a hub, with its buffers and queues. */
#ifndef WIREUP_TRANSPORT_RDMA_PACKET_H
#define WIREUP_TRANSPORT_RDMA_PACKET_H

#include "transport/engine.h"
#include "transport/rdma/ledger.h"
#include "transport/tcp/stream.h"
#include "transport/thresholds.h"
#include "util/log.h"

enum {
    PACKET_HEADER_SIZE = 16,
    PACKET_INJECT_MAX = 512,
    PROBE_SIZE = 4096,   /* the largest MTU, so that a trial meets any smaller one on the way */
    SPARE_RECEIVES = 32, /* beyond the seats: so many may wait to be posted again */
};

enum work_kind { WORK_SEND, WORK_WRITE, WORK_READ };

/* One operation on the device. */
struct work {
    uint64_t scratch[8]; /* the carrier's */
    struct list link;    /* in the path's `ready`; then the carrier's */
    enum work_kind kind;
    uint8_t *local;
    size_t size;
    struct pin *pin;          /* of `local` */
    uint64_t address, key;    /* at the other rank */
    struct packet_path *path; /* NULL once that has closed */

    uint8_t *buffer;
    struct list riders;    /* the outgoing frames that end in this packet */
    struct access *access; /* NULL for a packet or a probe */
    size_t offset;
};

struct hub;

/* None of these may close a path: report a failure with packet_path_fail. */
struct carrier {
    /* Posts `count` more receive buffers, for good. An error has a text. */
    int (*add_receives)(struct hub *hub, int count);
    /* Sets all but `domain` and `next`. NULL, with an error text, on failure. */
    struct pin *(*pin)(struct hub *hub, void *memory, size_t size, unsigned rights);
    /* Sends a copy of up to `inject_max` bytes, whose delivery needs no further call; or returns
     * false, having done nothing. */
    bool (*inject)(struct packet_path *path, const void *bytes, size_t size);
    /* Starts as many of the path's `ready` as it can, in order. It is asked again on each poll. */
    void (*post)(struct packet_path *path);
    /* Calls hub_receive and work_done. Returns whether anything moved. */
    bool (*poll)(struct hub *hub);
    /* Arranges a call of hub_wake when there is work. False if there was some now. */
    bool (*arm)(struct hub *hub);
};

struct hub {
    /* The carrier sets these. */
    const struct carrier *carrier;
    struct engine *engine;
    const struct log *log;
    int rank, size;
    size_t packet_size; /* at least PROBE_SIZE, and the same at every rank */
    size_t inject_max, access_max;
    size_t read_max; /* if not 0, a lower limit for reads */
    int work_count, first_seats, seats_max;
    bool has_rma;
    bool acts_alone; /* the other rank's device answers while that rank is outside a call */
    bool repeats;    /* see repeat.c */

    struct packet_path **by_rank;
    struct list paths, starved, free_works;
    struct work *works;
    uint8_t *memory; /* the probe, then a buffer for each work */
    struct pin *probe, *buffers;
    int seats, free_seats;
    unsigned polled_in;
    bool warned;
};

/* A packet for the control link, which may hold it for longer than its path lives. */
struct tunnel {
    struct outgoing out;
    struct packet_path *path;
    struct list riders;
    uint16_t number;
    uint8_t bytes[];
};

struct repeats {
    struct list copies; /* of tunnels, oldest first */
    int sends_out;
    bool stalled; /* the device holds packets that have been repeated */
    uint32_t sends_done, done_then, sent_then;
    struct timer late, idle;
};

struct packet_path {
    struct path path;
    struct hub *hub; /* NULL until packet_path_attach */
    struct ledger ledger;
    struct list ready; /* of works */
    int rank;
    uint32_t secret, their_secret;
    bool pushing, draining, stopped;
    size_t batched;

    struct list accesses; /* with parts yet to start */
    struct list accessing;
    int works_out, parts_out;
    size_t bytes_out;

    struct stream *link;
    struct tunnel *tunnel; /* the last packet that the link has yet to take */
    struct list early;     /* packets that cannot be taken yet */
    int early_count;
    struct repeats repeats;

    uint64_t probe_address, probe_key, probe_value;
    bool wants_probe, proved, fenced;
    int64_t trial_limit;
    struct timer timer; /* for the trial, or the grace */
    char *why;
    const char *route, *advice; /* the carrier may set these, for errors */

    struct list in_hub, starved;
    unsigned tunnelled; /* data packets that have come over the link */
    uint32_t taken_then;
    int64_t quiet_since;
};

static inline struct packet_path *packet_path_of(struct path *path)
{
    return container_of(path, struct packet_path, path);
}

/* ---- For carriers: the hub. ---- */

/* Call hub_close also after a failure, and only once the device has stopped using the buffers. */
int hub_open(struct hub *hub);
void hub_close(struct hub *hub);

/* The memory that hub_open pins, receive buffers included. */
size_t hub_memory(const struct hub *hub);

/* A packet has come. Its buffer is the carrier's again on return. */
void hub_receive(struct hub *hub, const uint8_t *bytes, size_t size);

/* Has the engine poll the hub, and arm it again afterwards. */
void hub_wake(struct hub *hub);

/* Optional, before work_done: the packet's delivery needs no further call. */
void work_gone(struct work *work);

/* The device has finished with it, and a write is visible at its target. After an error, call
 * packet_path_fail too. */
void work_done(struct hub *hub, struct work *work, bool succeeded);

/* ---- For carriers: a path. ---- */

void packet_path_init(struct packet_path *path, const struct transport *transport,
                      const struct pairing *pairing);
void packet_path_attach(struct packet_path *path, struct hub *hub);

/* The two ends swap these bytes. Taking the other's starts the trial. */
int packet_path_hello(struct packet_path *path, void *hello);
void packet_path_start(struct packet_path *path, struct reader hello);

/* Stops the path, with the error text as the cause, and breaks it soon. Safe anywhere. */
void packet_path_fail(struct packet_path *path, int error);

/* To close a path: stop it, stop the device's work on its accesses, and finish it. Works that the
 * carrier still holds then lose their `path`. */
void packet_path_stop(struct packet_path *path);
void packet_path_finish(struct packet_path *path);

/* For struct transport. */
bool packet_send(struct path *base, struct outgoing *outgoing);
bool packet_inject(struct path *base, struct envelope envelope, const void *payload);
void packet_flush(struct path *base);
bool packet_poll(struct path *base);
bool packet_arm(struct path *base);
bool packet_drain(struct path *base);
void packet_control(struct path *base, const struct frame *frame, struct reader payload, int fd);
struct pin *packet_pin(struct path *base, void *memory, size_t size, unsigned rights);
void packet_access(struct path *base, struct access *access);

/* All but `drain`, `control` and `pin`, which a carrier may wrap. */
#define PACKET_DATA_OPERATIONS                                                                    \
    .inject_max = PACKET_INJECT_MAX, .eager_max = PACKET_EAGER_MAX, .max_transfer = MAX_TRANSFER, \
    .send = packet_send, .inject = packet_inject, .flush = packet_flush, .poll = packet_poll,     \
    .arm = packet_arm, .access = packet_access
#define PACKET_OPERATIONS \
    PACKET_DATA_OPERATIONS, .drain = packet_drain, .control = packet_control, .pin = packet_pin

/* ---- Between the files of this folder. ---- */

/* A packet opens with this, little-endian. Frames follow; a payload may go on in the next packet.
 */
struct packet_header {
    uint32_t rank, secret; /* the sender; and what the receiver's hello gave it */
    uint32_t number;
    uint16_t taken;
    uint8_t news, unused;
};

_Static_assert(sizeof(struct packet_header) == PACKET_HEADER_SIZE, "a header has no padding");

/* Whether to read the control link before using a shared path. A rank that leaves keeps its
 * receives for much longer than this after its goodbye (peer/leave.c). */
static inline bool may_have_gone(const struct packet_path *path)
{
    return UNLIKELY(path->path.shared) &&
           (path->link->path.error || clock_tick() - path->path.engine->tick > 20 * MILLISECOND);
}

static inline void riders_end(struct list *riders, int error)
{
    for (struct list *node; (node = list_pop(riders));) {
        struct outgoing *rider = container_of(node, struct outgoing, link);
        rider->sent(rider, error);
    }
}

/* NULL if all are in use: the path is then flushed again on each poll. */
struct work *work_new(struct packet_path *path, enum work_kind kind);
void packet_path_starve(struct packet_path *path);

/* With room for `size` bytes. NULL if the path has failed for lack of memory. */
struct tunnel *tunnel_new(struct packet_path *path, size_t size);
void tunnel_send(struct packet_path *path, struct tunnel *tunnel);

/* Keeps a copy of the packet that was numbered last. */
void repeat_keep(struct packet_path *path, const uint8_t *bytes, size_t size, bool ends_one);

/* Hands the copies to the link: all, which also ends the sends in them; or as far as needed for the
 * sends that may have ended. */
void repeat_all(struct packet_path *path);
void repeat_promised(struct packet_path *path);
void repeat_finish(struct packet_path *path);

/* Ends the sends in the packets before number `taken`, whose completions may never come. */
void repeat_confirm(struct packet_path *path, uint16_t taken);

/* The last packet of a path: it says what has arrived. Nothing waits for it to go. */
void packets_send_receipt(struct packet_path *path);

void packets_drop_tunnel(struct packet_path *path);
bool packets_take_early(struct packet_path *path);
void packets_drop_early(struct packet_path *path);

/* Adds the next part of an access, or a probe, to `ready`. False if none can go now. */
bool accesses_start_part(struct packet_path *path);
void accesses_part_done(struct work *work);
void accesses_drop(struct packet_path *path);
void packet_path_probed(struct packet_path *path, const uint8_t *bytes);

/* A data packet has come over the link, so its sender could use a seat. */
void seats_ask(struct packet_path *path);

#endif
