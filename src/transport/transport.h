/* The interface that every transport implements. A transport opens paths, and a path carries frames
 * to one rank, reliably and in order. Matching, credits and regions are above it, in src/proto. */
#ifndef WIREUP_TRANSPORT_TRANSPORT_H
#define WIREUP_TRANSPORT_TRANSPORT_H

#include "progress/worker.h"
#include "transport/copy.h"
#include "transport/frame.h"
#include "util/codec.h"
#include "util/error.h"
#include "util/module.h"
#include "util/place.h"
#include "util/settings.h"

#include <wireup/wireup.h>

struct conn_manager;
struct control_link;
struct log;
struct network;
struct path;

/* ---- What is handed to a path ---- */

/* The owner of payloads that a path may go on using after their `sent`, in case it must send them
 * again. `returned` runs whenever it uses none any more, with an error if that is as it closes. */
struct lender {
    struct list link; /* linked while the loan lasts */
    uint64_t until;
    void (*returned)(struct lender *lender, int error);
};

/* A frame on its way out. It and its payload belong to the path until `sent` runs. */
struct outgoing {
    struct list link;
    struct frame frame;
    const void *payload;
    struct lender *lender; /* read only for a FRAME_DATA; with NULL the path keeps a copy */
    bool begun;            /* the transport has taken some of it. Clear this before sending */
    bool ends_request;     /* an operation ends with it, so wu_leave must see it delivered */
    uint16_t last_packet;  /* on an RDMA path: the number of the packet in which it ends */
    /* With 0, delivery needs no further call from this rank. It may send again. */
    void (*sent)(struct outgoing *outgoing, int error);
};

/* What a registration allows, beside sending from it. */
enum {
    MEM_REMOTE_READ = WU_REMOTE_READ,
    MEM_REMOTE_WRITE = WU_REMOTE_WRITE,
    MEM_LOCAL_WRITE = 4, /* by this rank's own receives and reads */
    MEM_OPTIONAL = 8,    /* not a right: a failure is harmless, and brings no warning */
};

/* Memory that is registered with a device. */
struct mem_reg {
    const void *domain; /* it serves the paths of this domain */
    uint8_t *memory;
    uint64_t address, key;                /* of memory[0], as other ranks name it */
    void (*release)(struct mem_reg *reg); /* on return no rank can reach the memory */
    struct mem_reg *next;                 /* for the owner's list */
    size_t size, unfinished;              /* for the owner, too */
};

#define PAUSE_MIN (20 * MILLISECOND)

/* An RDMA read or write of another rank's memory. It belongs to the path until `done` runs. */
struct rma_transfer {
    struct list link;
    bool is_write;
    /* The other rank withdraws the key of this write if its FRAME_STOP goes unanswered for many
     * times PAUSE_MIN. So after such a pause, the path reads its input before it writes more. */
    bool may_be_refused;
    uint8_t *buffer;
    size_t size, piece;  /* bytes in all, and the most for one work request */
    struct mem_reg *reg; /* of the buffer. With NULL, the path copies it or registers it */
    uint64_t address, key;
    /* Optional: a frame without payload that tells the other rank of the write. If the path can, it
     * sends that right behind the last byte, and sets `is_reported`. After -EAGAIN such a report
     * has either arrived behind all the bytes, or never will. */
    const struct frame *report;
    bool is_reported;

    /* The path's own. */
    bool is_confirmed, cannot_register;
    uint32_t report_number;     /* of its packet */
    size_t started, finished;   /* bytes */
    struct mem_reg *registered; /* what the path has registered for it, the newest first */

    /* With 0, a write is visible at the target, or will be before its report. With -EAGAIN the
     * device has failed and has stopped at both ends, and frames must do its work. After any other
     * error the path is closing. */
    void (*done)(struct rma_transfer *transfer, int error);
};

/* ---- A path ---- */

/* How a path delivers to the protocol layer. A negative errno, with a text, breaks the path. */
struct path_events {
    /* A header has come. To keep the payload, set the sink's `at` and `room`. */
    int (*begin)(void *owner, const struct frame *frame);
    /* Its payload has come. PATH_ENOUGH: nothing more is expected, so polling may stop. */
    int (*end)(void *owner);
    /* Both at once, for a frame whose payload is all at hand. */
    int (*whole)(void *owner, const struct frame *frame, const void *payload);
    /* A short cut for messages that lie packed_size apart. Takes as many from the front as it
     * likes, and returns 0 or PATH_ENOUGH. */
    int (*packed)(void *owner, struct reader *packed);
    /* FRAME_REGION_FD has come. The descriptor is only lent, and is negative if it was lost. */
    void (*region_fd)(void *owner, const struct frame *frame, int fd);
};

enum { PATH_ENOUGH = 1 };

/* Contiguous bytes of a message. */
struct part {
    uint8_t *address;
    size_t offset, size; /* within the message */
};

/* Where the payload of the incoming frame goes. */
struct sink {
    uint8_t *at;
    size_t room; /* at `at`. Once this is 0, payload is discarded */
    size_t left; /* payload that has yet to come */
    /* For a buffer in parts: the next one, and the room in it and those after it. */
    const struct part *next;
    size_t room_later;
};

/* Each transport embeds this in its own type. */
struct path {
    struct poll_source source; /* first, so that path_of costs nothing */
    const struct transport *transport;
    struct worker *worker;
    const struct path_events *events; /* NULL until the path is in use */
    void *owner;                      /* for `events` */
    struct list queue;                /* of outgoing */
    size_t first_taken;               /* how much of the first one's payload has gone */
    struct sink sink;
    struct control_link *link; /* it outlives the path. NULL from a rank to itself */

    /* For transport->single_copy. */
    bool can_read;         /* this rank can reach the other's memory */
    bool peer_can_write;   /* and the other way round */
    uint32_t aborts_heard; /* the last `aborts` in the other rank's frames */

    /* For transport->rma. */
    const void *domain;          /* NULL if RDMA reads and writes do not work */
    size_t unregistered_max;     /* up to this size, copying is quicker than registering */
    size_t register_step;        /* see path_next_registration */
    bool close_stops_writes;     /* closing the path stops the other rank's writes */
    bool dereg_stops_access;     /* deregistering stops even an access that has begun */
    struct error device_failure; /* see path_is_on_link */

    bool is_bulk;         /* see peer/bulk_path.h */
    bool has_alternative; /* if its trial fails, the transport has another way to try */
    struct error failure; /* once it has a code, nothing moves */
    struct timer breaking;

    /* The peer layer's. `broken` runs from the poller, with `failure` as the error text. */
    void (*broken)(struct path *path);
    void (*trial_passed)(struct path *path);
    void *opener;
};

/* ---- A transport ---- */

/* Both ends of a bulk path over RDMA give the same `id` and `port`. */
struct bulk_params {
    int id;   /* tells a pair's paths apart: below 2 * PATHS_MAX, and 0 for the first path */
    int port; /* the `link` of its network, at its owner */
    bool is_owner;
};

/* What a transport knows of a pair when it opens a path. */
struct path_params {
    struct control_link *link;
    const struct settings *settings;
    const struct log *log;
    struct conn_manager *manager;
    int rank, other_rank;
    bool is_lower; /* this end proposes. With an attached peer, the two numbers do not say that */
    struct place place, other_place;
    int tries; /* earlier paths of this transport that failed, and had `has_alternative` */
    struct bulk_params bulk;
};

/* What wu_peer_info says of a path. Each text starts empty. */
struct path_info {
    char method[ERROR_MAX], reason[ERROR_MAX], device[ERROR_MAX];
};

enum awaited_copy { AWAIT_NOTHING, AWAIT_READ, AWAIT_WRITE };

/* Copies that the CPU makes from or to the other rank's memory, where the path has `can_read`. */
struct single_copy_ops {
    /* Of up to COPY_PER_PASS bytes. After an error the same bytes go as frames. `cts` is the serial
     * of the FRAME_CTS that asked for the write, or 0. */
    int (*read)(struct path *path, void *to, uint64_t address, size_t size);
    int (*write)(struct path *path, uint64_t cts, uint64_t address, const void *from, size_t size);
    /* Forbids the other rank's writes for each FRAME_CTS up to this serial. Returns false if that
     * rank is at work: it is writing now, or its frames wait to be read. */
    bool (*take_over)(struct path *path, uint64_t cts);
    /* Counts an abort, and returns the count. Until that is its `aborts_heard`, the other rank's
     * reads and writes fail. It waits out a copy of the `awaited` kind that has begun. */
    uint32_t (*suspend)(struct path *path, enum awaited_copy awaited);
    /* Whether a single copy is faster than frames now, for SINGLE_COPY_MIN bytes or more. */
    bool (*is_faster)(struct path *path, size_t size);
};

/* For `suspend`. It skips 0, which stands for no count. */
static inline uint32_t next_abort_count(uint32_t count)
{
    return count == UINT32_MAX ? 1 : count + 1;
}

/* Reads and writes that a device makes, where the path has a `domain`. */
struct rma_ops {
    /* NULL if the memory cannot be registered. */
    struct mem_reg *(*register_memory)(struct path *path, void *memory, size_t size,
                                       unsigned rights);
    void (*start)(struct path *path, struct rma_transfer *transfer);
    /* Starts no more of it. Returns true if it is the caller's again; otherwise `done` runs once
     * the device has finished what had been started. */
    bool (*stop)(struct path *path, struct rma_transfer *transfer);
    /* Optional: sends a frame without payload at once, even inside a callback, so that it does not
     * wait out the next registration. False, having done nothing, if it cannot go now. */
    bool (*send_now)(struct path *path, const struct frame *frame);
};

enum { TRIAL_PASSED = 1 };

/* A call marked optional may be NULL, if the transport has nothing to do at that point.
 * peer/path_select.h shows when each end calls the first three. */
struct transport {
    const char *name;
    size_t inject_max, eager_max, max_transfer;
    bool passes_memory; /* its links can carry FRAME_REGION_FD */

    /* Makes a path. The lower rank is first, and may store a descriptor in *fd. The higher rank
     * then finds a copy there. The caller closes both. An error's text says why the transport is
     * not used; see path_select_failed for the codes. */
    int (*open)(const struct path_params *params, struct path **path, int *fd);
    /* Optional: tests the path, once both ends have opened it. Returns TRIAL_PASSED or an error, or
     * returns 0 and later calls the path's `trial_passed` or breaks it. */
    int (*start_trial)(const struct path_params *params, struct path *path);
    /* Optional: the path has passed at both ends, and is about to be used. */
    void (*confirm)(struct path *path);

    /* Returns true if the frame went at once; `sent` then does not run. */
    bool (*send)(struct path *path, struct outgoing *outgoing);
    /* A short cut for a FRAME_EAGER of up to `inject_max`. False, having done nothing, if it cannot
     * go now. A transport without one puts transport_never_inject here. */
    bool (*inject)(struct path *path, struct envelope envelope, const void *payload);
    /* As `inject` followed by a flush, while nothing else awaits one, and the poller has run since
     * the clock last ticked. A transport with no quicker way puts transport_inject_and_flush here.
     */
    bool (*inject_now)(struct path *path, struct envelope envelope, const void *payload);
    /* Optional: a short cut for a blocking receive, in place of a poll. It may spin for a
     * microsecond or two. If the next frame is whole, and envelope_suits that receive, it copies
     * the payload and returns the envelope's `head`. Otherwise it returns 0, having delivered
     * nothing. */
    uint64_t (*take)(struct path *path, int64_t tag, void *buffer, size_t capacity);
    /* Optional: as `inject`, for a payload that the other rank will read at once, and only once.
     * A flush must follow soon. */
    bool (*inject_awaited)(struct path *path, struct envelope envelope, const void *payload);
    /* Optional: spins for a microsecond or two, until a frame is there to be polled. Returns
     * whether one is. */
    bool (*await_frame)(struct path *path);
    /* How the worker polls a path. `flush` finishes what `send` put off with path_defer_flush. */
    struct poll_source_ops progress;
    /* Optional: a frame from FRAME_WAKE on has come on the control link. Without this call, such
     * a frame breaks the link. */
    void (*control)(struct path *path, const struct frame *frame, struct reader payload, int fd);
    void (*describe)(struct path *path, struct path_info *info);
    /* Optional, for a transport that can open bulk paths on RDMA ports. Lists up to PATHS_MAX, and
     * returns how many. `first` gets the place of the one that this path is on. */
    int (*list_networks)(struct path *path, struct network *networks, int *first);

    /* Optional: this rank is ending the path, so it stops sending frames. Returns whether closing
     * can no longer lose a send that has ended. It is called until then. */
    bool (*drain)(struct path *path);
    /* Optional: the peer is lost, so the path stops. Returns how long the worker should run before
     * `close`, for the device to finish with the program's buffers. */
    int64_t (*quiesce)(struct path *path);
    /* Fails what is queued. On return the other rank can no longer change our memory. */
    void (*close)(struct path *path);

    const struct single_copy_ops *single_copy;
    const struct rma_ops *rma;
};

bool transport_never_inject(struct path *path, struct envelope envelope, const void *payload);
bool transport_inject_and_flush(struct path *path, struct envelope envelope, const void *payload);

extern const struct transport shm_transport, tcp_transport;

/* A shm path that is ready for use on a local link, and has no segment until it needs one. NULL
 * when out of memory. */
struct path *shm_open_on_demand(const struct path_params *params);

/* The path from a rank to itself. NULL when out of memory. */
struct path *self_open(struct worker *worker);

struct port_summary; /* transport/device_summary.h */

/* What a transport's module exports. See util/module.h. */
struct transport_module {
    struct module_header header;
    const struct transport *transport;
    /* Optional, for `wireup info`. Shows each port, and returns NULL or why some may be missing. */
    const char *(*list_ports)(void (*show)(void *arg, const struct port_summary *port), void *arg);
};

/* ---- What all paths have in common ---- */

void path_init(struct path *path, const struct transport *transport, struct worker *worker);

/* Undoes path_init, and fails what is queued. */
void path_finish(struct path *path);

/* Stops the path, keeping the error text, and has `broken` run soon. Safe anywhere. */
void path_break(struct path *path, int error);

/* Takes back a frame that the transport has not begun. */
bool path_withdraw(struct outgoing *outgoing);

/* Fails each frame in the list, begun or not. */
void outgoing_fail_all(struct list *queue);

static inline struct outgoing *outgoing_first(const struct list *queue)
{
    return list_empty(queue) ? NULL : container_of(queue->next, struct outgoing, link);
}

static inline struct outgoing *path_first(const struct path *path)
{
    return outgoing_first(&path->queue);
}

/* Whether an RDMA path has failed over to its control link. It then starts no read or write. */
static inline bool path_is_on_link(const struct path *path)
{
    return UNLIKELY(path->device_failure.code);
}

/* How many of `size` bytes to register in one go. No small remainder is left. */
static inline size_t path_next_registration(const struct path *path, size_t size)
{
    return size < path->register_step + path->register_step / 2 ? size : path->register_step;
}

static inline struct path *path_of(struct poll_source *source)
{
    return container_of(source, struct path, source);
}

/* Has the worker poll the path in every pass, until it falls idle. */
static inline void path_activate(struct path *path)
{
    worker_activate(path->worker, &path->source);
}

/* Has the path flushed before the worker next polls or waits. */
static inline void path_defer_flush(struct path *path)
{
    worker_defer_flush(path->worker, &path->source);
}

static inline int path_begin(struct path *path, const struct frame *frame)
{
    path->sink = (struct sink){.left = frame->length};
    return path->events->begin(path->owner, frame);
}

/* For the two below. */
void sink_take_next_part(struct sink *sink);
void sink_scatter(struct sink *sink, const uint8_t *bytes, size_t size);

/* Notes that `size` bytes of payload have come, at most `left`, of which `kept` are in place. */
static inline void sink_advance(struct sink *sink, size_t size, size_t kept)
{
    if (kept)
        sink->at += kept;
    sink->room -= kept;
    sink->left -= size;
    if (UNLIKELY(sink->room_later) && !sink->room)
        sink_take_next_part(sink);
}

static inline void sink_fill(struct sink *sink, const void *bytes, size_t size)
{
    size_t kept = min_size(size, sink->room);

    if (UNLIKELY(sink->room_later)) {
        sink_scatter(sink, bytes, size);
        return;
    }
    copy_bytes(sink->at, bytes, kept);
    sink_advance(sink, size, kept);
}

#endif
