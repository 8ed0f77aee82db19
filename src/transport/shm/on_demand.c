/* A shm path that has no segment yet. Its frames go on the control link, since a segment costs more
 * than a few small messages do. The first rank that has more to send makes one:
 *
 *     make      -- SEGMENT -->   map
 *               <-- SWITCH --                or NO_SEGMENT, and the pair stays on the link
 *               -- SWITCH -->
 *
 * A rank's frames go on the link before its SWITCH, and in the ring after it. So they stay in
 * order, and no send waits for an answer. If both ranks make a segment, the lower rank's is used.
 * When both directions have switched, the path becomes an ordinary one of shm_transport. */
#include "transport/control_link.h"
#include "transport/shm/segment.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/text.h"

#include <stdlib.h>

enum { MESSAGES_ON_LINK = 8 }; /* in each direction; they cost about as much as a segment */

/* A FRAME_SWITCH on its way out. The link may keep it after the path has closed. */
struct switch_frame {
    struct outgoing outgoing;
    struct shm *shm; /* NULL from then on */
};

/* ---- Getting a segment ---- */

/* Takes the reason from the error text. */
static void stay_on_link(struct shm *shm)
{
    shm_drop_segment(shm);
    shm->on_demand.output = OUTPUT_STAYS_ON_LINK;
    error_store(&shm->on_demand.refusal, -ENOMEM);
    log_say(shm->params.log, LOG_WARNING,
            "the path to rank %d is slower than it should be: no shm because %s; using a socket",
            shm->params.other_rank, error_detail(&shm->on_demand.refusal));
}

static void refuse_segment(struct shm *shm)
{
    stay_on_link(shm);
    control_link_queue(shm->path.link, (struct frame){.type = FRAME_NO_SEGMENT},
                       reader_on_text(error_detail(&shm->on_demand.refusal)), -1);
}

static void offer_segment(struct shm *shm)
{
    int fd = shm_make_segment(shm);

    if (fd < 0) {
        refuse_segment(shm);
        return;
    }
    shm->on_demand.output = OUTPUT_OFFERED;
    control_link_queue(shm->path.link, (struct frame){.type = FRAME_SEGMENT}, reader_on(NULL, 0),
                       fd);
    fd_close(&fd);
}

static void log_switch(struct shm *shm)
{
    struct path_info info = {0};

    cma_describe(&shm->path, &info);
    log_say(shm->params.log, LOG_INFO, "the path to rank %d is now over shm (%s): %s",
            shm->params.other_rank, info.method, info.reason);
}

/* Runs after each direction has switched. */
static void finish_if_switched(struct shm *shm)
{
    if (shm->on_demand.output == OUTPUT_IN_RING && !shm->path.link->data_path) {
        shm->path.transport = &shm_transport;
        shm->path.source.ops = &shm_transport.progress;
        if (shm->params.log->level >= LOG_INFO)
            log_switch(shm);
    }
    path_activate(&shm->path);
    path_defer_flush(&shm->path);
}

static void on_switch_sent(struct outgoing *outgoing, int error)
{
    struct switch_frame *frame = container_of(outgoing, struct switch_frame, outgoing);
    struct shm *shm = frame->shm;

    free(frame);
    if (shm)
        shm->on_demand.switching = NULL;
    if (!shm || error)
        return;
    list_move_all(&shm->on_demand.held, &shm->path.queue);
    list_move_all(&shm->path.queue, &shm->on_demand.held);
    shm->on_demand.output = OUTPUT_IN_RING;
    finish_if_switched(shm);
}

/* A send in the ring has ended, and must arrive with no further call here. So later frames are held
 * until the socket has taken this one. */
static int switch_output(struct shm *shm)
{
    struct switch_frame *frame = malloc(sizeof *frame);

    if (!frame)
        return fail_memory("a frame");
    *frame = (struct switch_frame){{.frame.type = FRAME_SWITCH, .sent = on_switch_sent}, shm};
    shm->on_demand.switching = frame;
    shm->on_demand.output = OUTPUT_HELD;
    list_append(&shm->path.link->queue, &frame->outgoing.link);
    return 0;
}

static int receive_segment(struct shm *shm, int fd)
{
    enum shm_output output = shm->on_demand.output;

    if (output == OUTPUT_STAYS_ON_LINK || (output == OUTPUT_OFFERED && shm->params.is_lower))
        return 0;
    if (output != OUTPUT_ON_LINK && output != OUTPUT_OFFERED)
        return control_link_junk();
    /* The other rank hears of aborts that were counted in this rank's own segment. */
    uint32_t aborts = shm->segment ? atomic_load(&shm->mine->aborts) : 0;
    shm_drop_segment(shm);
    if (shm_attach_segment(shm, fd) < 0) {
        refuse_segment(shm);
        return 0;
    }
    atomic_store(&shm->mine->aborts, aborts);
    return switch_output(shm);
}

static int receive_switch(struct shm *shm)
{
    bool is_maker = shm->on_demand.output == OUTPUT_OFFERED;

    if (!shm->segment || !shm->path.link->data_path)
        return control_link_junk();
    if (is_maker)
        cma_probe(shm);
    shm->path.peer_can_write = cma_reaches_us(shm);
    shm->path.link->data_path = NULL;
    control_link_arm(shm->path.link); /* with no data path, it must wait for room by itself */
    finish_if_switched(shm);
    return is_maker ? switch_output(shm) : 0;
}

static int receive_refusal(struct shm *shm, struct reader payload)
{
    char why[ERROR_MAX];

    if (shm->on_demand.output == OUTPUT_STAYS_ON_LINK)
        return 0;
    if (shm->on_demand.output != OUTPUT_ON_LINK && shm->on_demand.output != OUTPUT_OFFERED)
        return control_link_junk();
    text_from_bytes(why, sizeof why, payload.at, payload.left);
    error_set("at rank %d, %s", shm->params.other_rank, why);
    stay_on_link(shm);
    return 0;
}

static void on_control(struct path *path, const struct frame *frame, struct reader payload, int fd)
{
    struct shm *shm = shm_of(path);
    int rc = 0;

    if (frame->type == FRAME_SEGMENT)
        rc = receive_segment(shm, fd);
    else if (frame->type == FRAME_SWITCH)
        rc = receive_switch(shm);
    else if (frame->type == FRAME_NO_SEGMENT)
        rc = receive_refusal(shm, payload);
    else
        shm_transport.control(path, frame, payload, fd);
    if (rc < 0)
        path_break(path, rc);
    path_defer_flush(path);
}

/* ---- Frames ---- */

/* The offer goes before the frame, so that the receiver of an RTS can use single copy. */
static void queue_on_link(struct shm *shm, struct outgoing *outgoing)
{
    const struct frame *frame = &outgoing->frame;

    if (shm->on_demand.output == OUTPUT_ON_LINK &&
        (frame->type != FRAME_EAGER || frame->length > BUFFERED_MAX ||
         ++shm->on_demand.messages > MESSAGES_ON_LINK))
        offer_segment(shm);
    list_append(shm->on_demand.output == OUTPUT_HELD ? &shm->on_demand.held
                                                     : &shm->path.link->queue,
                &outgoing->link);
}

static void flush(struct poll_source *source)
{
    struct path *path = path_of(source);
    struct shm *shm = shm_of(path);

    if (path->failure.code)
        return;
    if (shm->on_demand.output == OUTPUT_IN_RING) {
        shm_flush(source);
        return;
    }
    for (struct list *node; (node = list_pop(&path->queue));)
        queue_on_link(shm, container_of(node, struct outgoing, link));
    if (!list_empty(&path->link->queue) && !path->link->blocked)
        control_link_write(path->link);
}

static bool send_frame(struct path *path, struct outgoing *outgoing)
{
    if (shm_of(path)->on_demand.output == OUTPUT_IN_RING)
        return shm_send(path, outgoing);
    list_append(&path->queue, &outgoing->link);
    if (worker_in_callback(path->worker))
        path_defer_flush(path);
    else
        flush(&path->source);
    return false;
}

/* While input comes on the link the poller finds it, so the path need not stay among the polled. */
static bool poll_path(struct poll_source *source)
{
    struct path *path = path_of(source);

    flush(source);
    if (!path->link->data_path)
        return (path->transport == &shm_transport || list_empty(&path->queue)) && shm_poll(source);
    control_link_arm(path->link);
    if (!source_is_deferred(source))
        worker_remove(path->worker, source);
    return false;
}

static bool arm(struct poll_source *source)
{
    struct control_link *link = path_of(source)->link;

    control_link_arm(link);
    return link->data_path || shm_arm(source);
}

/* ---- The path ---- */

static void describe(struct path *path, struct path_info *info)
{
    const struct error *refusal = &shm_of(path)->on_demand.refusal;

    text_copy(info->method, ERROR_MAX, "unix");
    text_copy(info->reason, ERROR_MAX, "same host; the data goes over the local control socket ");
    if (refusal->code)
        text_append(info->reason, ERROR_MAX, "because %s", error_detail(refusal));
    else
        text_append(info->reason, ERROR_MAX, "until the pair sends enough to share memory");
}

/* A frame that has begun stays with the link, which must finish it before it can say goodbye. */
static void close_path(struct path *path)
{
    struct shm *shm = shm_of(path);

    path->failure.code = -ECONNRESET; /* for the callbacks, which may send */
    if (shm->on_demand.switching)
        shm->on_demand.switching->shm = NULL;
    control_link_abandon(path->link);
    list_move_all(&path->queue, &shm->on_demand.held);
    error_clear(&shm->on_demand.refusal);
    shm_transport.close(path);
}

static const struct transport on_demand_transport = {
    .name = "shm",
    .inject_max = SHM_CHUNK,
    .eager_max = SHM_EAGER_MAX,
    .max_transfer = MAX_TRANSFER,
    .passes_memory = true,
    .control = on_control,
    .describe = describe,
    .close = close_path,
    .send = send_frame,
    .inject = transport_never_inject,
    .inject_now = transport_never_inject,
    .progress = {.flush = flush, .poll = poll_path, .arm = arm},
    .single_copy = &cma_single_copy,
};

struct path *shm_open_on_demand(const struct path_params *params)
{
    struct shm *shm = shm_new(params, &on_demand_transport);

    if (!shm)
        return NULL;
    list_init(&shm->on_demand.held);
    shm->path.link = params->link;
    params->link->data_path = &shm->path;
    return &shm->path;
}
