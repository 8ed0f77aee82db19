/* Makes one broadcast over lossy multicast reliable, as two state machines that do no I/O.
 *
 * The root cuts its data into chunks, and multicasts them no more than a window ahead of the
 * slowest receiver. Each receiver sends selective acks over a reliable path, and the root
 * multicasts again what they lack. A receiver cannot see that the last chunks were lost, so a root
 * that has been waiting for a while polls it for an ack. A receiver that is polled again and again,
 * and gets no chunk, declares itself deaf, and the root sends it the rest by unicast. */
#ifndef WIREUP_MCAST_REPAIR_H
#define WIREUP_MCAST_REPAIR_H

#include "util/clock.h"
#include "util/codec.h"

enum {
    WINDOW_MAX = 2048, /* chunks */
    REPAIR_ACK_MAX = 33 + WINDOW_MAX / 8,
    POLLS_UNTIL_DEAF = 10,
};

/* What both sides know beforehand. The last chunk is always short, and may be empty, so that no
 * receiver can complete a broadcast of another size than its own. */
struct repair_params {
    uint64_t size, chunk_size;
    uint64_t window; /* 2 to WINDOW_MAX */
};

static inline uint64_t chunk_count(const struct repair_params *params)
{
    return params->size / params->chunk_size + 1;
}

struct chunk_range {
    uint64_t first, count;
};

/* ---- A receiver ---- */

struct repair_receiver {
    struct repair_params params;
    uint64_t have;     /* it has all chunks below this one */
    uint64_t seen_end; /* one above the highest chunk that it has */
    uint64_t taken, acked;
    uint32_t polls;      /* that have ever come from this root */
    int fruitless_polls; /* since the last new chunk */
    bool owes_ack, deaf, ended;
    uint8_t present[WINDOW_MAX / 8]; /* a ring of bits, from `have` on */
};

void repair_receiver_start(struct repair_receiver *receiver, struct repair_params params,
                           uint32_t polls, bool deaf);

/* Returns whether this chunk is new, and so is to be stored. */
bool repair_take_chunk(struct repair_receiver *receiver, uint64_t index, size_t size);

/* Call it only after passing on the chunks that had come by then. */
void repair_take_poll(struct repair_receiver *receiver);

/* Writes an ack if one is due, and returns its size, or 0. After the last ack `ended` is set, and a
 * deaf receiver gets the chunks from `have` on as one message. */
size_t repair_write_ack(struct repair_receiver *receiver, uint8_t ack[REPAIR_ACK_MAX]);

/* ---- The root ---- */

/* What the root knows of one receiver. Set `polls`, and zero the rest. */
struct repair_member {
    uint64_t have, seen_end, taken;
    uint64_t sent_at_poll, serial_at_poll;
    int64_t quiet_since;
    uint32_t polls; /* that it has ever been sent */
    int fruitless_polls;
    bool polled, deaf, ended;
};

struct repair_sender {
    struct repair_params params;
    struct repair_member *members;
    int member_count, remaining;
    uint64_t floor, sent;       /* every member has the chunks below `floor` */
    uint64_t congestion_window; /* the part of the window in use */
    uint64_t cut_at;            /* losses below this chunk have already halved that */
    uint64_t serial;            /* counts repairs */
    uint64_t wanted_count;
    int64_t sent_at;
    uint8_t wanted[WINDOW_MAX / 8]; /* rings, from `floor` on */
    uint64_t repaired[WINDOW_MAX];  /* the serial of each chunk's last repair, or 0 */
};

void repair_sender_start(struct repair_sender *sender, struct repair_params params,
                         struct repair_member *members, int count);

/* The chunks to multicast next, if any. Tell repair_chunks_sent how many of them went. */
struct chunk_range repair_next_chunks(const struct repair_sender *sender);
void repair_chunks_sent(struct repair_sender *sender, struct chunk_range range, int64_t now);

/* Returns 0, or -EINVAL with a text. A member that has `ended` sends no more. */
int repair_take_ack(struct repair_sender *sender, struct repair_member *member, struct reader bytes,
                    int64_t now);

/* When the member is to be polled, or NEVER. Ask only while there is nothing to multicast. */
int64_t repair_poll_due(const struct repair_sender *sender, const struct repair_member *member);
void repair_poll_sent(struct repair_sender *sender, struct repair_member *member);

#endif
