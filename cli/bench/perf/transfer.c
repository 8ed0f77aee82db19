/* The measurement loops of perf lat, bw and matrix. */
#include "bench/perf/transfer.h"

#include "bench/coordinator/pattern.h"

#include <stdlib.h>
#include <string.h>

enum { TAG_DATA = COORDINATOR_FIRST_TAG, TAG_SIGNAL };
enum { PAGE = 4096, CACHE_LINE = 64, BYTES_IN_FLIGHT = 8 << 20 };

#define SLOWEST_BYTES_PER_S 1e5

/* Starts the operation for the message with this sequence number, in this slot. */
typedef int start_function(struct transfer *transfer, int slot, uint64_t sequence);

static size_t rounded_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static size_t slot_offset(const struct transfer *transfer, int slot)
{
    return (size_t)slot * transfer->stride;
}

static int choose_window(size_t size)
{
    size_t fit = BYTES_IN_FLIGHT / (size ? size : 1);

    return fit > WINDOW_MAX ? WINDOW_MAX : fit < 2 ? 2 : (int)fit;
}

int transfer_open(struct transfer *transfer, struct coordinator *coordinator, int peer, size_t size,
                  const struct test_options *options, enum transfer_mode mode)
{
    *transfer = (struct transfer){.coordinator = coordinator,
                                  .peer = peer,
                                  .initiates = coordinator->rank == 0,
                                  .mode = mode,
                                  .size = size,
                                  .operation = options->operation,
                                  .verify = options->verify,
                                  .window = mode == TRANSFER_STREAM ? choose_window(size) : 1,
                                  .stride = options->verify ? rounded_up(size, CACHE_LINE) : 0};
    transfer->seconds = coordinator->limit + (double)size / SLOWEST_BYTES_PER_S;

    size_t half = rounded_up(slot_offset(transfer, transfer->window - 1) + size + 1, PAGE);
    if (transfer->operation == OP_SEND) {
        transfer->out = transfer->memory = aligned_alloc(PAGE, 2 * half);
        if (!transfer->memory)
            return -ENOMEM;
    } else {
        int rc = wu_region_alloc(coordinator->job, 2 * half, WU_REMOTE_READ | WU_REMOTE_WRITE,
                                 &transfer->region);
        if (rc < 0)
            return rc;
        transfer->out = wu_region_memory(transfer->region);
    }
    transfer->in = transfer->out + half;
    /* Untouched pages would all be the same page of zeros, which makes a copy look too fast. The
     * peer's reads are also verified against these patterns. */
    for (int slot = 0; slot < (transfer->verify ? transfer->window : 1); slot++)
        pattern_fill(transfer->out + slot_offset(transfer, slot), size, (uint64_t)slot);
    memset(transfer->in, 0, half);
    return 0;
}

const char *transfer_error(int rc)
{
    return rc == -ENOMEM ? "out of memory" : wu_error();
}

void transfer_close(struct transfer *transfer)
{
    for (int slot = 0; slot < WINDOW_MAX; slot++)
        if (transfer->requests[slot])
            coordinator_abandon(transfer->coordinator, transfer->peer, transfer->requests,
                                WINDOW_MAX);
    if (transfer->remote)
        wu_remote_close(transfer->remote);
    if (transfer->region)
        wu_region_close(transfer->region);
    free(transfer->memory);
    *transfer = (struct transfer){0};
}

struct bytes transfer_key(const struct transfer *transfer)
{
    struct bytes key = {0};
    ssize_t size =
        transfer->region ? wu_region_key(transfer->region, key.data, sizeof key.data) : 0;

    key.size = size < 0 ? 0 : (size_t)size;
    return key;
}

int transfer_take_key(struct transfer *transfer, const struct bytes *key)
{
    if (!transfer->region)
        return 0;
    return wu_remote_open(transfer->coordinator->job, key->data, key->size, &transfer->remote);
}

/* ---- One message ---- */

static char *fill_slot(struct transfer *transfer, int slot, uint64_t sequence)
{
    char *data = transfer->out + slot_offset(transfer, slot);

    if (transfer->verify)
        pattern_fill(data, transfer->size, sequence);
    return data;
}

static int start_send(struct transfer *transfer, int slot, uint64_t sequence)
{
    return wu_isend(transfer->coordinator->job, transfer->peer, TAG_DATA,
                    fill_slot(transfer, slot, sequence), transfer->size, &transfer->requests[slot]);
}

static int start_receive(struct transfer *transfer, int slot, uint64_t sequence)
{
    (void)sequence;
    return wu_irecv(transfer->coordinator->job, transfer->peer, TAG_DATA,
                    transfer->in + slot_offset(transfer, slot), transfer->size,
                    &transfer->requests[slot]);
}

static int start_put(struct transfer *transfer, int slot, uint64_t sequence)
{
    size_t target = (size_t)(transfer->in - transfer->out) + slot_offset(transfer, slot);

    return wu_put(transfer->remote, target, fill_slot(transfer, slot, sequence), transfer->size,
                  &transfer->requests[slot]);
}

static int start_get(struct transfer *transfer, int slot, uint64_t sequence)
{
    size_t offset = slot_offset(transfer, slot);

    (void)sequence;
    if (transfer->verify)
        pattern_spoil(transfer->in + offset, transfer->size, (uint64_t)slot);
    return wu_get(transfer->remote, offset, transfer->in + offset, transfer->size,
                  &transfer->requests[slot]);
}

static int wait_slot(struct transfer *transfer, int slot)
{
    int rc =
        coordinator_wait(transfer->coordinator, &transfer->requests[slot], NULL, transfer->seconds);

    return rc == 0 && coordinator_must_stop(transfer->coordinator) ? -EINTR : rc;
}

static void verify_slot(struct transfer *transfer, int slot, uint64_t sequence)
{
    uint64_t seed = transfer->operation == OP_READ ? (uint64_t)slot : sequence;

    if (transfer->verify)
        transfer->corrupt += pattern_check(transfer->in + slot_offset(transfer, slot),
                                           transfer->size, seed) < transfer->size;
}

/* An empty message. After puts it is a notification, and so arrives behind them. */
static int signal_peer(struct transfer *transfer, int slot)
{
    wu_request **request = &transfer->requests[slot];
    int rc = transfer->operation == OP_WRITE
                 ? wu_notify(transfer->remote, TAG_SIGNAL, "", 0, request)
                 : wu_isend(transfer->coordinator->job, transfer->peer, TAG_SIGNAL, "", 0, request);

    return rc < 0 ? rc : wait_slot(transfer, slot);
}

static int await_signal(struct transfer *transfer)
{
    int rc = wu_irecv(transfer->coordinator->job, transfer->peer, TAG_SIGNAL, transfer->in, 0,
                      transfer->requests);

    return rc < 0 ? rc : wait_slot(transfer, 0);
}

/* The responder signals the initiator, so that the clock starts when both are ready, and stops when
 * all has arrived. */
static int sync_with_responder(struct transfer *transfer)
{
    return transfer->initiates ? await_signal(transfer) : signal_peer(transfer, 0);
}

/* ---- Latency ---- */

static int send_one(struct transfer *transfer)
{
    bool writes = transfer->operation == OP_WRITE;
    int rc = (writes ? start_put : start_send)(transfer, 0, transfer->sequence++);

    if (rc == 0 && writes)
        rc = signal_peer(transfer, 1);
    return rc < 0 ? rc : wait_slot(transfer, 0);
}

static int receive_one(struct transfer *transfer)
{
    int rc;

    if (transfer->operation == OP_WRITE)
        rc = await_signal(transfer);
    else if ((rc = (transfer->operation == OP_READ ? start_get : start_receive)(transfer, 0, 0)) ==
             0)
        rc = wait_slot(transfer, 0);
    if (rc == 0)
        verify_slot(transfer, 0, transfer->sequence++);
    return rc;
}

static int ping_pong(struct transfer *transfer, long count, double *seconds,
                     struct histogram *latencies)
{
    bool reads = transfer->operation == OP_READ;
    int rc = sync_with_responder(transfer);

    if (!transfer->initiates) {
        for (long i = 0; rc == 0 && i < count && !reads; i++)
            if ((rc = receive_one(transfer)) == 0)
                rc = send_one(transfer);
        return rc;
    }
    double start = now();
    if (rc == 0 && !reads)
        rc = send_one(transfer);
    /* The clock is read just after each send, while the message is on its way, so that reading it
     * adds nothing to the trip. No send follows the last trip, which is given the first one's. */
    double last = now(), first_send = last - start;
    for (long i = 1; rc == 0 && i <= count && (rc = receive_one(transfer)) == 0; i++) {
        if (!reads && i < count)
            rc = send_one(transfer);
        double time = now(), trip = time - last + (i == count ? first_send : 0);
        histogram_add(latencies, reads ? trip : trip / 2);
        last = time;
    }
    *seconds = last - start;
    return rc;
}

/* ---- Bandwidth ---- */

/* Keeps the window full until `count` operations have ended. */
static int pipeline(struct transfer *transfer, long count, start_function *start, bool incoming)
{
    uint64_t first = transfer->sequence, window = (uint64_t)transfer->window;
    int rc = 0, slot = 0;

    transfer->sequence += (uint64_t)count;
    for (uint64_t i = 0; rc == 0 && i < (uint64_t)count + window; i++) {
        if (i >= window && (rc = wait_slot(transfer, slot)) == 0 && incoming)
            verify_slot(transfer, slot, first + i - window);
        if (rc == 0 && i < (uint64_t)count)
            rc = start(transfer, slot, first + i);
        slot = slot + 1 < transfer->window ? slot + 1 : 0;
    }
    return rc;
}

/* To be verified, a slot must be looked at before it is written again: one window at a time. */
static int stream_writes(struct transfer *transfer, long count)
{
    int rc = 0;

    for (long part; rc == 0 && count > 0; count -= part) {
        part = transfer->verify && count > transfer->window ? transfer->window : count;
        if (transfer->initiates) {
            if ((rc = pipeline(transfer, part, start_put, false)) == 0)
                rc = signal_peer(transfer, 0);
        } else if ((rc = await_signal(transfer)) == 0) {
            for (int slot = 0; transfer->verify && slot < part; slot++)
                verify_slot(transfer, slot, transfer->sequence++);
        }
        if (rc == 0)
            rc = sync_with_responder(transfer);
    }
    return rc;
}

static int stream(struct transfer *transfer, long count, double *seconds)
{
    int rc = sync_with_responder(transfer);
    double start = now();

    if (rc < 0)
        return rc;
    if (transfer->operation == OP_WRITE)
        rc = stream_writes(transfer, count);
    else if (transfer->operation == OP_READ)
        rc = transfer->initiates ? pipeline(transfer, count, start_get, true) : 0;
    else if ((rc = pipeline(transfer, count, transfer->initiates ? start_send : start_receive,
                            !transfer->initiates)) == 0)
        rc = sync_with_responder(transfer);
    *seconds = now() - start;
    return rc;
}

int transfer_run(struct transfer *transfer, long count, double *seconds,
                 struct histogram *latencies)
{
    return transfer->mode == TRANSFER_STREAM ? stream(transfer, count, seconds)
                                             : ping_pong(transfer, count, seconds, latencies);
}
