/* What a transport is: a way of opening a path, which carries frames to one rank, reliably and in
 * order. Matching, credits and regions are above it and the same for all. */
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
struct path;
struct control_link;

/* A frame on its way out. It and its payload belong to the path until `sent` runs. */
struct outgoing {
    struct list link;
    struct frame frame;
    const void *payload;
    size_t done;   /* how far the transport has got, in its own terms; 0 until it begins */
    bool ends_one; /* an operation ends with it, so wu_leave must see it delivered */
    /* With 0, delivery needs no further call from this rank. It may send again. */
    void (*sent)(struct outgoing *outgoing, int error);
};

/* What a registration allows, beside sending from it. */
enum {
    MEM_REMOTE_READ = WU_REMOTE_READ,
    MEM_REMOTE_WRITE = WU_REMOTE_WRITE,
    MEM_LOCAL_WRITE = 4, /* by this rank's own receives and reads */
};

/* Memory that is registered with a device. */
struct mem_reg {
    const void *domain; /* it serves the paths of this domain */
    uint8_t *memory;
    uint64_t address, key;                /* of memory[0], as other ranks name it */
    void (*release)(struct mem_reg *pin); /* on return no rank can reach the memory */
    struct mem_reg *next;                 /* the owner's */
};

/* A read or write of another rank's pinned memory. It belongs to the path until `done` runs. */
struct rma_transfer {
    struct list link;
    bool is_write;
    uint8_t *buffer;
    size_t size, piece;  /* in all; and at most at once */
    struct mem_reg *pin; /* of the buffer; may be NULL up to the path's `unpinned_max` */
    uint64_t address, key;
    size_t started, finished;
    /* With 0, a write is visible at the target. After an error the path is closing. */
    void (*done)(struct rma_transfer *access, int error);
};

/* The layer above. A negative errno, with a text, breaks the path. */
struct path_events {
    /* A header has come. To keep the payload, set the sink's `at` and `room`. */
    int (*begin)(void *owner, const struct frame *frame);
    /* Its payload has come. PATH_ENOUGH: nothing more is expected, so polling may stop. */
    int (*end)(void *owner);
    /* Both at once, for a frame whose payload is all at hand. */
    int (*whole)(void *owner, const struct frame *frame, const void *payload);
    /* A short cut for messages that lie packed_size apart. Takes the first of them, as many as it
     * likes, and returns 0 or PATH_ENOUGH. */
    int (*run)(void *owner, struct reader *packed);
    /* The answer to FRAME_REGION_QUERY. The descriptor stays the transport's, and is negative if it
     * was lost. */
    void (*memory)(void *owner, const struct frame *frame, int fd);
};

enum { PATH_ENOUGH = 1 };

struct path {
    struct poll_source source; /* first, so that path_of costs nothing */
    const struct transport *transport;
    struct worker *worker;
    const struct path_events *events; /* NULL until the path is chosen */
    void *owner;
    struct list queue; /* of outgoing */
    struct sink {
        uint8_t *at;
        size_t room; /* payload beyond this is discarded */
        size_t left; /* of the frame that is coming in */
    } sink;
    bool reads, writes, is_written; /* direct access works: ours to it, and its to us */
    const void *domain;             /* if `pin` and `access` work */
    size_t unpinned_max;
    bool fences;  /* closing it stops the other rank's writes to pinned memory */
    bool shared;  /* sending on it to a rank that has gone breaks the paths to its neighbours */
    bool revokes; /* releasing a pin stops even an access that has begun: regions may stay pinned */

    bool has_alternative; /* if its trial fails, the transport has another way to try */

    int error; /* once set, nothing moves */
    char *why;
    struct timer breaking;
    void (*broken)(struct path *path, void *keeper); /* runs from the poller; must close it */
    void (*proved)(struct path *path, void *keeper); /* the trial has passed */
    void *keeper;
};

/* What a transport knows of a pair when it opens a path. */
struct path_params {
    struct control_link *link; /* the authenticated control link */
    const struct settings *settings;
    int rank, other_rank;
    struct place place, other_place;
    struct conn_manager *manager;
    /* These two hold only during the call. The proposal and the acceptance each carry some bytes.
     */
    struct writer *say;
    struct reader heard;
    /* After a failed trial the transport is proposed again, if its path `has_alternative`. */
    int tries;
};

struct transport {
    const char *name;
    size_t inject_max, eager_max, max_transfer;

    /* The lower rank proposes, the other accepts, and then each settles, the lower first. The
     * proposal may carry a descriptor, which the caller closes. An error's text is the reason.
     * From an RDMA transport, -ENODEV says that the host has none, and -EINVAL that a setting is
     * bad. */
    int (*propose)(const struct path_params *params, struct path **path, int *fd);
    int (*accept)(const struct path_params *params, struct path **path, int fd);
    /* Optional: starts a trial at each end, after the acceptance. It ends with the path's `proved`,
     * or by breaking it. */
    int (*attempt)(struct path_params *params, struct path *path);
    void (*settle)(struct path *path);
    /* A frame from FRAME_WAKE on has come on the link. Optional, as is `settle`. */
    void (*control)(struct path *path, const struct frame *frame, struct reader payload, int fd);
    /* Fills in what wu_peer_info gives. Each has room for ERROR_MAX bytes. */
    void (*describe)(struct path *path, char *method, char *reason);
    /* Optional: the name of the device in use. */
    const char *(*device)(struct path *path);
    /* Optional: stops sending frames. Returns whether the sends that have ended are
     * beyond the harm of closing. */
    bool (*drain)(struct path *path);
    /* Fails what is queued. On return the other rank can no longer change our memory. */
    void (*close)(struct path *path);

    /* Returns true if the frame went at once; `sent` then does not run. */
    bool (*send)(struct path *path, struct outgoing *outgoing);
    /* Optional: a short cut for a FRAME_EAGER of up to `inject_max`. False, having done nothing,
     * if it cannot go now. */
    bool (*inject)(struct path *path, struct envelope envelope, const void *payload);
    /* How the worker polls a path. `flush` finishes what `send` put off with path_defer_flush. */
    struct poll_source_ops progress;

    /* One copy from or to the other rank's memory, under `reads` and `writes`. After an error the
     * caller sends the same bytes as frames. `pull` is the number of the FRAME_CTS that asked for
     * the write, or 0. */
    int (*read)(struct path *path, void *to, uint64_t address, size_t size);
    int (*write)(struct path *path, uint64_t pull, uint64_t address, const void *from, size_t size);
    /* Under `reads`: forbids the other rank's writes for our pulls up to this number. Returns false
     * if that rank is at work: it is writing now, or frames of it wait to be read. */
    bool (*take_over)(struct path *path, uint64_t pull);
    /* Optional: whether those are faster than frames, for DIRECT_MIN bytes or more. */
    bool (*direct_pays)(struct path *path);
    /* Where the path has a `domain`. The first gives NULL if the memory cannot be pinned. */
    struct mem_reg *(*pin)(struct path *path, void *memory, size_t size, unsigned rights);
    void (*access)(struct path *path, struct rma_transfer *access);
    /* Optional: answers FRAME_REGION_QUERY. */
    void (*share)(struct path *path, const struct frame *answer, int fd);
};

struct port_summary; /* transport/port_summary.h */

/* What a transport's module exports. See util/module.h. */
struct transport_module {
    struct module_header header;
    const struct transport *transport;
    /* Optional, for `wireup info`. Shows each port, and returns NULL or why some may be missing. */
    const char *(*list_ports)(void (*show)(void *arg, const struct port_summary *port), void *arg);
};

extern const struct transport shm_transport, tcp_transport;

/* ---- For transports. ---- */

void path_init(struct path *path, const struct transport *transport, struct worker *worker);

/* Fails what is queued, begun or not. */
void path_drop_queue(struct path *path);

/* Undoes path_init, and fails what is queued. */
void path_finish(struct path *path);

/* Stops the path, keeping the error text, and has `broken` run soon. Safe anywhere. */
void path_break(struct path *path, int error);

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

/* Nothing moves on the path after this. Unlike path_break, it tells nobody. */
static inline void path_stop(struct path *path, int error)
{
    path->error = error;
    source_stop(&path->source);
}

/* Takes back a frame that the transport has not begun. */
bool path_withdraw(struct outgoing *outgoing);

static inline struct outgoing *path_first(const struct path *path)
{
    return list_empty(&path->queue) ? NULL : container_of(path->queue.next, struct outgoing, link);
}

/* Notes that `size` bytes of payload, at most sink.left, have come, of which `kept` are in place.
 */
static inline void sink_advance(struct sink *sink, size_t size, size_t kept)
{
    if (kept)
        sink->at += kept;
    sink->room -= kept;
    sink->left -= size;
}

static inline void sink_fill(struct sink *sink, const void *bytes, size_t size)
{
    size_t kept = min_size(size, sink->room);

    copy_bytes(sink->at, bytes, kept);
    sink_advance(sink, size, kept);
}

static inline int path_begin(struct path *path, const struct frame *frame)
{
    path->sink = (struct sink){.left = frame->length};
    return path->events->begin(path->owner, frame);
}

#endif
