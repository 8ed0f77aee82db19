/* A shared segment, in which the other rank writes frames and junk, among the job's own calls. */
#include "fixture.h"

#include "transport/shm/segment.h"

enum { CALL, SLOT, CHUNK, CONSUME, SCRIBBLE, CONTROL, PACK, CLOSE_BATCH, STEPS };

static void publish(struct shm *shm, uint64_t *written, const struct frame *frame, uint32_t bulk)
{
    struct slot *slot = RING_SLOT(&shm->in, *written);

    frame_store(slot->body, frame);
    slot->bulk = bulk;
    slot->stamp = ring_stamp((*written)++);
}

/* Anywhere in either side's words or slots. */
static void scribble(struct segment *segment, struct reader *input)
{
    size_t at = get_number(input, 2) % sizeof *segment;
    struct reader bytes = get_piece(input);

    get_bytes(&bytes, (uint8_t *)segment + at, min_size(bytes.left, sizeof *segment - at));
}

/* Adds a message to the open batch, which lies at the start of the bulk area. */
static void pack(struct shm *shm, uint64_t written, struct reader *input)
{
    struct frame frame = get_frame(input);
    size_t size = bulk_size((uint32_t)shm->theirs->open_batch);

    if (!shm->bulk && !shm_map_bulk(shm))
        return;
    frame_store((uint8_t *)shm->in.bulk + size, &frame);
    shm->theirs->open_batch = written << 32 | (size + packed_size(frame.length % SLOT_BODY_SIZE));
}

static void run_step(struct fixture *fixture, uint64_t *written, struct reader *input)
{
    struct shm *shm = shm_of(fixture->other->path);
    unsigned step = get_byte(input) % STEPS;

    if (step == CALL) {
        fixture_call(fixture, input);
    } else if (step == CONSUME) {
        shm->theirs->taken = (uint32_t)(shm->out.written - get_value(input));
    } else if (step == SCRIBBLE) {
        scribble(shm->segment, input);
    } else if (step == PACK) {
        pack(shm, *written, input);
    } else if (step == CLOSE_BATCH) {
        publish(shm, written, &(struct frame){.type = FRAME_BATCH},
                (uint32_t)atomic_exchange(&shm->theirs->open_batch, 0));
    } else {
        struct frame frame = get_frame(input);
        if (step == CONTROL)
            fixture_send(fixture, frame, NULL, frame.length);
        else
            publish(shm, written, &frame, step == CHUNK ? (uint32_t)get_value(input) : 0);
    }
}

TARGET(segment)
{
    struct fixture fixture;
    uint64_t written = 0;

    fixture_open(&fixture, 0, "transports=shm", get_byte(&input) % 2 ? "max_transfer=1024" : NULL);
    fixture_connect(&fixture, TRANSPORT_SHM);
    fixture_open_regions(&fixture);
    while (input.left && fixture.other->path)
        run_step(&fixture, &written, &input);
    fixture_close(&fixture);
}
