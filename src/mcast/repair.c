/* Makes one broadcast over lossy multicast reliable.
 *
 * An ack has the size (8 bytes), `have` (8), the chunks taken (8), the polls seen (4), how far
 * `seen_end` is beyond `have` (4), whether the receiver is deaf (1), and a bit for each chunk in
 * between. */
#include "mcast/repair.h"

#include "util/error.h"

#include <inttypes.h>

#define FIRST_POLL_DELAY (2 * MILLISECOND)

enum {
    ACK_EVERY = 64, /* chunks */
    CONGESTION_WINDOW_MIN = 2 * ACK_EVERY,
    DOUBTFUL_REPAIRS = 8, /* for a receiver that may be deaf; more would burden the others */
};

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static bool bit_at(const uint8_t *ring, uint64_t index)
{
    return ring[index % WINDOW_MAX / 8] >> index % 8 & 1;
}

static void flip(uint8_t *ring, uint64_t index)
{
    ring[index % WINDOW_MAX / 8] ^= (uint8_t)(1 << index % 8);
}

/* ---- A receiver ---- */

void repair_receiver_start(struct repair_receiver *receiver, struct repair_params params,
                           uint32_t polls, bool deaf)
{
    *receiver = (struct repair_receiver){.params = params, .polls = polls, .deaf = deaf};
}

bool repair_take_chunk(struct repair_receiver *receiver, uint64_t index, size_t size)
{
    const struct repair_params *params = &receiver->params;

    if (receiver->deaf || index < receiver->have || index >= chunk_count(params) ||
        index - receiver->have >= params->window || bit_at(receiver->present, index) ||
        size != least(params->chunk_size, params->size - index * params->chunk_size))
        return false;
    receiver->owes_ack |= index > receiver->seen_end;
    if (index >= receiver->seen_end)
        receiver->seen_end = index + 1;
    receiver->taken++;
    receiver->fruitless_polls = 0;
    flip(receiver->present, index);
    for (; bit_at(receiver->present, receiver->have); receiver->have++)
        flip(receiver->present, receiver->have);
    return true;
}

void repair_take_poll(struct repair_receiver *receiver)
{
    receiver->polls++;
    receiver->owes_ack = true;
    if (++receiver->fruitless_polls >= POLLS_UNTIL_DEAF &&
        receiver->have < chunk_count(&receiver->params))
        receiver->deaf = true;
}

size_t repair_write_ack(struct repair_receiver *receiver, uint8_t ack[REPAIR_ACK_MAX])
{
    struct writer writer = writer_on(ack, REPAIR_ACK_MAX);
    uint64_t span = receiver->seen_end - receiver->have;
    bool last = receiver->deaf || receiver->have == chunk_count(&receiver->params);

    if (receiver->ended ||
        !(last || receiver->owes_ack ||
          receiver->have - receiver->acked >= least(ACK_EVERY, receiver->params.window / 2)))
        return 0;
    receiver->ended = last;
    receiver->owes_ack = false;
    receiver->acked = receiver->have;
    put_number(&writer, receiver->params.size, 8);
    put_number(&writer, receiver->have, 8);
    put_number(&writer, receiver->taken, 8);
    put_number(&writer, receiver->polls, 4);
    put_number(&writer, span, 4);
    put_number(&writer, receiver->deaf, 1);
    memset(ack + writer.size, 0, (span + 7) / 8);
    for (uint64_t i = 0; i < span; i++)
        if (bit_at(receiver->present, receiver->have + i))
            flip(ack + writer.size, i);
    return writer.size + (span + 7) / 8;
}

/* ---- The root ---- */

struct repair_ack {
    uint64_t size, have, taken, seen_end;
    uint32_t polls;
    bool deaf;
    const uint8_t *present;
};

void repair_sender_start(struct repair_sender *sender, struct repair_params params,
                         struct repair_member *members, int count)
{
    /* A chunk's `repaired` is cleared as it is first sent. */
    memset(sender, 0, offsetof(struct repair_sender, repaired));
    sender->params = params;
    sender->members = members;
    sender->remaining = sender->member_count = count;
    sender->congestion_window = least(params.window, (uint64_t)2 * CONGESTION_WINDOW_MIN);
}

struct chunk_range repair_next_chunks(const struct repair_sender *sender)
{
    uint64_t end = least(chunk_count(&sender->params), sender->floor + sender->congestion_window);
    struct chunk_range range = {sender->floor, 0};

    if (!sender->remaining)
        return range;
    if (!sender->wanted_count)
        return (struct chunk_range){sender->sent, end > sender->sent ? end - sender->sent : 0};
    while (!bit_at(sender->wanted, range.first))
        range.first++;
    while (range.first + range.count < sender->sent &&
           bit_at(sender->wanted, range.first + range.count))
        range.count++;
    return range;
}

static void cancel_repair(struct repair_sender *sender, uint64_t index)
{
    if (bit_at(sender->wanted, index)) {
        flip(sender->wanted, index);
        sender->wanted_count--;
    }
}

void repair_chunks_sent(struct repair_sender *sender, struct chunk_range range, int64_t now)
{
    for (uint64_t index = range.first; index < range.first + range.count; index++) {
        bool is_new = index == sender->sent;
        sender->sent += is_new;
        sender->repaired[index % WINDOW_MAX] = is_new ? 0 : ++sender->serial;
        cancel_repair(sender, index);
        if (is_new)
            sender->sent_at = now;
    }
}

static int read_ack(const struct repair_sender *sender, const struct repair_member *member,
                    struct reader reader, struct repair_ack *ack)
{
    ack->size = get_number(&reader, 8);
    ack->have = get_number(&reader, 8);
    ack->taken = get_number(&reader, 8);
    ack->polls = (uint32_t)get_number(&reader, 4);
    uint64_t span = get_number(&reader, 4);
    ack->seen_end = ack->have + span;
    ack->deaf = get_number(&reader, 1);
    ack->present = get_part(&reader, (span + 7) / 8).at;

    if (!reader.bad && ack->size != sender->params.size)
        return fail(EINVAL,
                    "it expects %" PRIu64 " bytes where the root has %" PRIu64
                    ": every rank must make the same collective calls, with the same sizes",
                    ack->size, sender->params.size);
    if (reader.bad || reader.left || span > WINDOW_MAX || ack->have < member->have ||
        !range_fits(ack->have, span, sender->sent))
        return fail(EINVAL,
                    "its acknowledgement makes no sense: every rank must make the same collective "
                    "calls, with the same broadcast setting");
    return 0;
}

/* Queues a repair of each chunk in `range` that the ack lacks, except where a repair later than
 * `serial` may be on its way. Returns how many it lacks. */
static uint64_t queue_repairs(struct repair_sender *sender, const struct repair_ack *ack,
                              struct chunk_range range, uint64_t serial)
{
    uint64_t lacking = 0;

    for (uint64_t index = range.first; index < range.first + range.count; index++) {
        if (index < ack->have || (index < ack->seen_end && bit_at(ack->present, index - ack->have)))
            continue;
        lacking++;
        if (sender->repaired[index % WINDOW_MAX] <= serial && !bit_at(sender->wanted, index)) {
            flip(sender->wanted, index);
            sender->wanted_count++;
        }
    }
    return lacking;
}

/* Halves the congestion window after a burst of losses, which means that a queue has overflowed.
 * Sending less would not cure an occasional loss. */
static void adapt(struct repair_sender *sender, struct chunk_range range, uint64_t lacking)
{
    uint64_t lowest = least(CONGESTION_WINDOW_MIN, sender->params.window);

    if (lacking >= ACK_EVERY / 4 && lacking > range.count / 3 && range.first >= sender->cut_at) {
        sender->congestion_window =
            sender->congestion_window / 2 > lowest ? sender->congestion_window / 2 : lowest;
        sender->cut_at = sender->sent;
    }
}

static void raise_floor(struct repair_sender *sender)
{
    uint64_t floor = sender->sent, before = sender->floor;

    for (int i = 0; i < sender->member_count && floor > before; i++)
        if (!sender->members[i].ended)
            floor = least(floor, sender->members[i].have);
    for (; sender->floor < floor; sender->floor++)
        cancel_repair(sender, sender->floor);
    if (before >= sender->cut_at)
        sender->congestion_window =
            least(sender->params.window, sender->congestion_window + (floor - before) / 4);
}

static void take_poll_answer(struct repair_sender *sender, struct repair_member *member,
                             const struct repair_ack *ack)
{
    struct chunk_range range = {ack->have, 0};

    if (member->sent_at_poll > ack->have)
        range.count = member->sent_at_poll - ack->have;
    if (member->fruitless_polls > 1)
        range.count = least(range.count, DOUBTFUL_REPAIRS);
    adapt(sender, range, queue_repairs(sender, ack, range, member->serial_at_poll));
    member->polled = false;
}

int repair_take_ack(struct repair_sender *sender, struct repair_member *member, struct reader bytes,
                    int64_t now)
{
    struct repair_ack ack;
    int rc = read_ack(sender, member, bytes, &ack);

    if (rc < 0)
        return rc;
    if (ack.taken != member->taken)
        member->fruitless_polls = 0;
    if (ack.deaf || ack.have == chunk_count(&sender->params)) {
        member->ended = true;
        member->deaf = ack.deaf;
        sender->remaining--;
    } else {
        if (ack.seen_end > member->seen_end) {
            struct chunk_range fresh = {member->seen_end, ack.seen_end - member->seen_end};
            adapt(sender, fresh, queue_repairs(sender, &ack, fresh, 0));
            member->seen_end = ack.seen_end;
        }
        if (member->polled && ack.polls == member->polls)
            take_poll_answer(sender, member, &ack);
    }
    bool was_slowest = member->have == sender->floor;
    member->have = ack.have;
    member->taken = ack.taken;
    member->quiet_since = now;
    if (was_slowest)
        raise_floor(sender);
    return 0;
}

/* A poll is never lost, so one is enough however long a receiver takes to answer. */
int64_t repair_poll_due(const struct repair_sender *sender, const struct repair_member *member)
{
    int64_t delay = FIRST_POLL_DELAY;

    if (member->ended || member->polled || member->have == sender->sent)
        return NEVER;
    for (int i = 0; i < member->fruitless_polls && i < POLLS_UNTIL_DEAF; i++)
        delay += delay / 2;
    return later(member->quiet_since, sender->sent_at) + delay;
}

void repair_poll_sent(struct repair_sender *sender, struct repair_member *member)
{
    member->polls++;
    member->fruitless_polls++;
    member->polled = true;
    member->sent_at_poll = sender->sent;
    member->serial_at_poll = sender->serial;
}
