/* A real job of two ranks, in which the input plays the other one. */
#include "fixture.h"

#include "proto/abort.h"
#include "proto/region.h"

#include <sys/uio.h>
#include <unistd.h>

enum { REGION_SIZE = 200, BUFFER_MAX = SINGLE_COPY_MIN + 256, PASSES_MAX = 1000 };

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

void fixture_open(struct fixture *fixture, int rank, const char *transports, const char *setting)
{
    /* With single copy, the input could have the job write to any address of this process. */
    const char *settings[] = {"single_copy=off", "log=off", transports, setting, NULL};
    int rounds = 0, ends[2];

    *fixture = (struct fixture){0};
    REQUIRE(wu_join_with(settings, rank, 2, mirror, &rounds, &fixture->job) == 0);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    fixture->link = ends[1];
    fixture->other = peers_get(&fixture->job->runtime->peers, !rank);
    link_up(fixture->other, (struct connection){.fd = ends[0]}, (struct purpose){0});
}

void fixture_poll(struct fixture *fixture)
{
    worker_poll_soon(&fixture->job->runtime->worker);
    worker_progress(&fixture->job->runtime->worker);
}

static void send_transport_frame(struct fixture *fixture, enum frame_type type,
                                 enum transport_id transport)
{
    struct path_select select = {.serial = fixture->other->select.serial, .transport = transport};
    uint8_t bytes[32];
    struct writer payload = writer_on(bytes, sizeof bytes);

    path_select_write(&select, &payload);
    fixture_send(fixture, (struct frame){.type = type, .length = (uint32_t)payload.size}, bytes,
                 payload.size);
}

void fixture_propose(struct fixture *fixture, enum transport_id transport)
{
    send_transport_frame(fixture, FRAME_PROPOSE, transport);
    fixture_poll(fixture);
}

void fixture_connect(struct fixture *fixture, enum transport_id transport)
{
    if (fixture->other->rank == 1) {
        send_transport_frame(fixture, FRAME_ACCEPT, transport);
        send_transport_frame(fixture, FRAME_PASSED, transport);
    } else {
        fixture_propose(fixture, transport);
        for (int i = 0; i < PASSES_MAX && fixture->other->select.state != SELECT_PASSED; i++)
            fixture_poll(fixture);
        send_transport_frame(fixture, FRAME_CONFIRM, transport);
    }
    fixture_poll(fixture);
    REQUIRE(fixture->other->state == PEER_CONNECTED);
}

void fixture_open_regions(struct fixture *fixture)
{
    enum { BOTH = WU_REMOTE_READ | WU_REMOTE_WRITE };
    wu_job *job = fixture->job;
    wu_region **regions = fixture->regions;
    struct region_key key = {.owner = fixture->other->incarnation,
                             .rank = fixture->other->rank,
                             .size = BUFFER_MAX,
                             .access = BOTH,
                             .mappable = true};
    uint8_t bytes[REGION_KEY_SIZE];

    fixture->writable = calloc(1, REGION_SIZE);
    fixture->read_only = calloc(1, REGION_SIZE);
    REQUIRE(wu_region_register(job, fixture->writable, REGION_SIZE, BOTH, regions) == 0);
    REQUIRE(!wu_region_register(job, fixture->read_only, REGION_SIZE, WU_REMOTE_READ, regions + 1));
    REQUIRE(wu_region_alloc(job, BUFFER_MAX, BOTH, regions + 2) == 0);
    for (int i = 0; i < FIXTURE_REGIONS; i++)
        regions[i]->key.secret = 0;
    memset(fixture->read_only, 1, REGION_SIZE);
    region_key_write(&key, bytes);
    REQUIRE(wu_remote_open(job, bytes, sizeof bytes, &fixture->remote) == 0);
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

void fixture_send(struct fixture *fixture, struct frame frame, const void *payload, size_t size)
{
    uint8_t header[FRAME_LONG_SIZE];
    struct iovec pieces[] = {{header, frame_store(header, &frame)},
                             {(void *)(payload ? payload : zeros), min_size(size, BUFFER_MAX)}};

    REQUIRE(writev(fixture->link, pieces, 2) > 0 || errno == EAGAIN || errno == EPIPE ||
            errno == ECONNRESET);
}

void fixture_discard_output(struct fixture *fixture)
{
    static uint8_t bytes[64 * KIB];

    while (read(fixture->link, bytes, sizeof bytes) > 0)
        continue;
}

/* ---- The job's own calls ---- */

enum action {
    SEND,
    RECEIVE,
    RECEIVE_ANY,
    PUT,
    GET,
    NOTIFY,
    WATCH,
    CANCEL,
    PROBE,
    CLOSE,
    ABORT,
    SEND_PARTS,
    RECEIVE_PARTS,
    RECEIVE_ALLOCATING
};

static void start(struct fixture *fixture, struct started *call, enum action action,
                  struct reader *input)
{
    size_t size = get_value(input) % BUFFER_MAX;
    int tag = (int)get_byte(input) - 1, rank = fixture->other->rank;
    wu_request **request = &call->request;

    call->buffer = copy_of(reader_on(zeros, size));
    call->from_any = action == RECEIVE_ANY;
    /* Out of order, so that they are not joined. */
    struct iovec parts[] = {{call->buffer + size / 2, size - size / 2},
                            {call->buffer + size / 64, size / 2 - size / 64},
                            {call->buffer, size / 64}};
    if (action == SEND_PARTS)
        wu_isendv(fixture->job, rank, tag, parts, 3, request);
    else if (action == RECEIVE_PARTS)
        wu_irecvv(fixture->job, rank, tag, parts, 3, request);
    else if (action == RECEIVE_ALLOCATING)
        wu_irecv_alloc(fixture->job, rank, tag, size, &call->allocated, request);
    else if (action == SEND)
        wu_isend(fixture->job, rank, tag, call->buffer, size, request);
    else if (action == RECEIVE || action == RECEIVE_ANY)
        wu_irecv(fixture->job, call->from_any ? WU_ANY_RANK : rank, tag, call->buffer, size,
                 request);
    else if (action == PUT)
        wu_put(fixture->remote, (size_t)tag + 1, call->buffer, size, request);
    else if (action == GET)
        wu_get(fixture->remote, (size_t)tag + 1, call->buffer, size, request);
    else if (action == NOTIFY)
        wu_notify(fixture->remote, tag, call->buffer, size, request);
    else
        wu_watch(fixture->job, rank, request);
}

static void close_region(struct fixture *fixture, unsigned index)
{
    if (index == FIXTURE_REGIONS) {
        wu_remote_close(fixture->remote);
        fixture->remote = NULL;
        return;
    }
    REQUIRE(wu_region_close(fixture->regions[index]) == 0);
    fixture->regions[index] = NULL;
    if (index == 0) {
        free(fixture->writable);
        fixture->writable = NULL;
    }
}

static void collect(struct fixture *fixture)
{
    for (struct started *call = fixture->calls; call < fixture->calls + FIXTURE_CALLS; call++) {
        if (call->request && call->request->phase == PHASE_ENDED)
            wu_wait(&call->request, NULL, 0);
        if (!call->request) {
            free(call->buffer);
            free(call->allocated);
            call->allocated = call->buffer = NULL;
        }
    }
}

void fixture_call(struct fixture *fixture, struct reader *input)
{
    unsigned choice = get_byte(input), index = choice / 16 % FIXTURE_CALLS, action = choice % 16;
    struct started *call = &fixture->calls[index];

    if ((action < CANCEL || (action > ABORT && action <= RECEIVE_ALLOCATING)) && !call->request)
        start(fixture, call, (enum action)action, input);
    else if (action == CANCEL && call->request)
        wu_cancel(call->request);
    else if (action == ABORT && call->request)
        request_abort(call->request); /* wu_abort would wait for a device that the input plays */
    else if (action == PROBE)
        wu_probe(fixture->job, index % 2 ? fixture->other->rank : WU_ANY_RANK, WU_ANY_TAG, NULL, 0);
    else if (action == CLOSE)
        close_region(fixture, index % (FIXTURE_REGIONS + 1));
    fixture_poll(fixture);
    collect(fixture);
}

void fixture_close(struct fixture *fixture)
{
    fixture_poll(fixture);
    bool was_heard = fixture->other->connect.has_received;

    close(fixture->link);
    for (int i = 0; was_heard && !peer_is_gone(fixture->other); i++) {
        REQUIRE(i < PASSES_MAX);
        fixture_poll(fixture);
    }
    collect(fixture);
    for (int i = 0; i < FIXTURE_CALLS; i++)
        REQUIRE(!fixture->calls[i].request || fixture->calls[i].from_any ||
                !peer_is_gone(fixture->other));
    for (int i = 0; fixture->read_only && i < REGION_SIZE; i++)
        REQUIRE(fixture->read_only[i] == 1);
    wu_peer_info(fixture->job, fixture->other->rank, "reason");
    wu_remote_close(fixture->remote);
    wu_leave(fixture->job);
    for (int i = 0; i < FIXTURE_CALLS; i++)
        free(fixture->calls[i].buffer);
    free(fixture->writable);
    free(fixture->read_only);
}
