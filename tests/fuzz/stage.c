/* A real job of two ranks, in which the input plays the other one. */
#include "stage.h"

#include "proto/region.h"

#include <sys/uio.h>
#include <unistd.h>

enum { REGION_SIZE = 200, BUFFER_MAX = DIRECT_MIN + 256, PASSES_MAX = 1000 };

static const uint8_t zeros[BUFFER_MAX];

/* The other rank gets this one's peer address, so all that the job could dial is itself. */
static int mirror(void *rounds, const void *mine, size_t size, void *all)
{
    uint8_t *first = memcpy(all, mine, size), *second = memcpy(first + size, mine, size);

    if ((*(int *)rounds)++ == 0) { /* this one opens with the rank */
        *first = 0;
        *second = 1;
    }
    return 0;
}

void stage_open(struct stage *stage, int rank, const char *transports, const char *setting)
{
    /* With single copy, the input could have the job write to any address of this process. */
    const char *settings[] = {"single_copy=off", "log=off", transports, setting, NULL};
    int rounds = 0, ends[2];

    *stage = (struct stage){0};
    REQUIRE(wu_join_with(settings, rank, 2, mirror, &rounds, &stage->job) == 0);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    stage->link = ends[1];
    stage->other = peers_get(&stage->job->peers, !rank);
    link_up(stage->other, ends[0]);
}

void stage_poll(struct stage *stage)
{
    worker_poll_soon(&stage->job->worker);
    worker_progress(&stage->job->worker);
}

static void say_of_transport(struct stage *stage, enum frame_type type, enum transport_id transport)
{
    struct path_select select = {.serial = stage->other->select.serial, .transport = transport};
    uint8_t bytes[32];
    struct writer payload = writer_on(bytes, sizeof bytes);

    path_select_write(&select, &payload);
    stage_say(stage, (struct frame){.type = type, .length = (uint32_t)payload.size}, bytes,
              payload.size);
}

void stage_connect(struct stage *stage, enum transport_id transport)
{
    if (stage->other->rank == 1) {
        say_of_transport(stage, FRAME_ACCEPT, transport);
        say_of_transport(stage, FRAME_PASSED, transport);
    } else {
        say_of_transport(stage, FRAME_PROPOSE, transport);
        for (int i = 0; i < PASSES_MAX && stage->other->select.state != SELECT_PASSED; i++)
            stage_poll(stage);
        say_of_transport(stage, FRAME_CONFIRM, transport);
    }
    stage_poll(stage);
    REQUIRE(stage->other->state == PEER_CONNECTED);
}

void stage_open_regions(struct stage *stage)
{
    enum { BOTH = WU_REMOTE_READ | WU_REMOTE_WRITE };
    wu_job *job = stage->job;
    wu_region **regions = stage->regions;
    struct region_key key = {.job = region_job_of(&job->proto),
                             .rank = stage->other->rank,
                             .size = BUFFER_MAX,
                             .access = BOTH,
                             .mappable = true};
    uint8_t bytes[REGION_KEY_SIZE];

    stage->writable = calloc(1, REGION_SIZE);
    stage->read_only = calloc(1, REGION_SIZE);
    REQUIRE(wu_region_register(job, stage->writable, REGION_SIZE, BOTH, regions) == 0);
    REQUIRE(!wu_region_register(job, stage->read_only, REGION_SIZE, WU_REMOTE_READ, regions + 1));
    REQUIRE(wu_region_alloc(job, BUFFER_MAX, BOTH, regions + 2) == 0);
    for (int i = 0; i < STAGE_REGIONS; i++)
        regions[i]->key.secret = 0;
    memset(stage->read_only, 1, REGION_SIZE);
    region_key_write(&key, bytes);
    REQUIRE(wu_remote_open(job, bytes, sizeof bytes, &stage->remote) == 0);
}

struct frame get_frame(struct reader *input)
{
    struct frame frame = {.type = (uint8_t)get_byte(input)};

    frame.context = (uint16_t)get_byte(input);
    frame.credit = (uint16_t)get_value(input);
    frame.length = (uint32_t)get_value(input);
    frame.tag = get_value(input);
    if (frame_header_size(frame.type) == FRAME_SHORT_SIZE)
        return frame;
    frame.id = (uint32_t)get_value(input);
    frame.their_id = (uint32_t)get_value(input);
    frame.size = get_value(input);
    frame.offset = get_value(input);
    frame.address = get_value(input);
    return frame;
}

void stage_say(struct stage *stage, struct frame frame, const void *payload, size_t size)
{
    uint8_t header[FRAME_LONG_SIZE];
    struct iovec pieces[] = {{header, frame_store(header, &frame)},
                             {(void *)(payload ? payload : zeros), min_size(size, BUFFER_MAX)}};

    REQUIRE(writev(stage->link, pieces, 2) > 0 || errno == EAGAIN || errno == EPIPE ||
            errno == ECONNRESET);
}

void stage_discard_output(struct stage *stage)
{
    static uint8_t bytes[64 * KIB];

    while (read(stage->link, bytes, sizeof bytes) > 0)
        continue;
}

/* ---- The job's own calls ---- */

enum action { SEND, RECEIVE, RECEIVE_ANY, PUT, GET, NOTIFY, WATCH, CANCEL, PROBE, CLOSE, ACTIONS };

static void start(struct stage *stage, struct started *call, enum action action,
                  struct reader *input)
{
    size_t size = get_value(input) % BUFFER_MAX;
    int tag = (int)get_byte(input) - 1, rank = stage->other->rank;
    wu_request **request = &call->request;

    call->buffer = copy_of(reader_on(zeros, size));
    call->from_any = action == RECEIVE_ANY;
    if (action == SEND)
        wu_isend(stage->job, rank, tag, call->buffer, size, request);
    else if (action == RECEIVE || action == RECEIVE_ANY)
        wu_irecv(stage->job, call->from_any ? WU_ANY_RANK : rank, tag, call->buffer, size, request);
    else if (action == PUT)
        wu_put(stage->remote, (size_t)tag + 1, call->buffer, size, request);
    else if (action == GET)
        wu_get(stage->remote, (size_t)tag + 1, call->buffer, size, request);
    else if (action == NOTIFY)
        wu_notify(stage->remote, tag, call->buffer, size, request);
    else
        wu_watch(stage->job, rank, request);
}

static void close_region(struct stage *stage, unsigned index)
{
    if (index == STAGE_REGIONS) {
        wu_remote_close(stage->remote);
        stage->remote = NULL;
        return;
    }
    REQUIRE(wu_region_close(stage->regions[index]) == 0);
    stage->regions[index] = NULL;
    if (index == 0) {
        free(stage->writable);
        stage->writable = NULL;
    }
}

static void collect(struct stage *stage)
{
    for (struct started *call = stage->calls; call < stage->calls + STAGE_CALLS; call++) {
        if (call->request && call->request->phase == PHASE_ENDED)
            wu_wait(&call->request, NULL, 0);
        if (!call->request) {
            free(call->buffer);
            call->buffer = NULL;
        }
    }
}

void stage_call(struct stage *stage, struct reader *input)
{
    unsigned choice = get_byte(input), index = choice / 16 % STAGE_CALLS, action = choice % 16;
    struct started *call = &stage->calls[index];

    if (action < CANCEL && !call->request)
        start(stage, call, (enum action)action, input);
    else if (action == CANCEL && call->request)
        wu_cancel(call->request);
    else if (action == PROBE)
        wu_probe(stage->job, index % 2 ? stage->other->rank : WU_ANY_RANK, WU_ANY_TAG, NULL, 0);
    else if (action == CLOSE)
        close_region(stage, index % (STAGE_REGIONS + 1));
    stage_poll(stage);
    collect(stage);
}

void stage_close(struct stage *stage)
{
    stage_poll(stage);
    bool was_heard = stage->other->connect.heard;

    close(stage->link);
    for (int i = 0; was_heard && !peer_is_gone(stage->other); i++) {
        REQUIRE(i < PASSES_MAX);
        stage_poll(stage);
    }
    collect(stage);
    for (int i = 0; i < STAGE_CALLS; i++)
        REQUIRE(!stage->calls[i].request || stage->calls[i].from_any ||
                !peer_is_gone(stage->other));
    for (int i = 0; stage->read_only && i < REGION_SIZE; i++)
        REQUIRE(stage->read_only[i] == 1);
    wu_peer_info(stage->job, stage->other->rank, "reason");
    wu_remote_close(stage->remote);
    wu_leave(stage->job);
    for (int i = 0; i < STAGE_CALLS; i++)
        free(stage->calls[i].buffer);
    free(stage->writable);
    free(stage->read_only);
}
