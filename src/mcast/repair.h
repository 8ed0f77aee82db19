/* Makes one broadcast over lossy multicast reliable, as two state machines that do no I/O.
 *
 * The root's data is a run of chunks. It multicasts them no more than a window ahead of the slowest
 * receiver. Each receiver sends receipts, over a path that loses nothing, and the root multicasts
 * again what they lack. A receiver cannot see a loss that nothing follows, so a root that has been
 * waiting for a while prods it for a receipt. One that is prodded again and again, and hears
 * nothing, declares itself deaf, and the root sends it the rest by unicast. */
#ifndef WIREUP_MCAST_REPAIR_H
#define WIREUP_MCAST_REPAIR_H

#include "util/clock.h"
#include "util/codec.h"

enum {
    WINDOW_MAX = 2048, /* chunks */
    RECEIPT_MAX = 33 + WINDOW_MAX / 8,
    PRODS_UNTIL_DEAF = 10,
};

/* What both sides know beforehand. The last chunk is always short, and may be empty, so that no
 * receiver can complete a broadcast of another size than its own. */
struct terms {
    uint64_t size, chunk_size;
    uint64_t window; /* 2 to WINDOW_MAX */
};

static inline uint64_t chunk_count(const struct terms *terms)
{
    return terms->size / terms->chunk_size + 1;
}

struct run {
    uint64_t first, count;
};

/* ---- A receiver ---- */

struct intake {
    struct terms terms;
    uint64_t have;    /* all chunks below this one */
    uint64_t horizon; /* one above the highest */
    uint64_t taken, told_have;
    uint32_t prods; /* that have ever come from this root */
    int vain_prods; /* since the last new chunk */
    bool owes_receipt, deaf, ended;
    uint8_t present[WINDOW_MAX / 8]; /* a ring of bits, from `have` on */
};

void intake_start(struct intake *intake, struct terms terms, uint32_t prods, bool deaf);

/* Returns whether this chunk is new, and so is to be stored. */
bool intake_chunk(struct intake *intake, uint64_t index, size_t size);

/* Call it only after passing on the chunks that had come by then. */
void intake_prod(struct intake *intake);

/* Writes a receipt if one is due, and returns its size, or 0. After the last one `ended` is set,
 * and a deaf receiver gets chunks from `have` on as one message. */
size_t intake_receipt(struct intake *intake, uint8_t receipt[RECEIPT_MAX]);

/* ---- The root ---- */

/* What the root knows of one receiver. Set `prods`, and zero the rest. */
struct follower {
    uint64_t have, horizon, taken;
    uint64_t sent_at_prod, serial_at_prod;
    int64_t quiet_since;
    uint32_t prods; /* that it has ever been sent */
    int vain_prods;
    bool prodded, deaf, ended;
};

struct outflow {
    struct terms terms;
    struct follower *followers;
    int follower_count, remaining;
    uint64_t floor, sent; /* every follower has what is below the first */
    uint64_t allowance;   /* the part of the window in use */
    uint64_t cut_at;      /* losses below this chunk have been paid for */
    uint64_t serial;      /* counts repairs */
    uint64_t wanted_count;
    int64_t sent_at;
    uint8_t wanted[WINDOW_MAX / 8]; /* rings, from `floor` on */
    uint64_t repaired[WINDOW_MAX];  /* the serial of each chunk's last repair, or 0 */
};

void outflow_start(struct outflow *outflow, struct terms terms, struct follower *followers,
                   int count);

/* The chunks to multicast next, if any. Tell outflow_sent how many of them went. */
struct run outflow_next(const struct outflow *outflow);
void outflow_sent(struct outflow *outflow, struct run run, int64_t now);

/* Returns 0, or -EINVAL with a text. A follower that has `ended` sends no more. */
int outflow_receipt(struct outflow *outflow, struct follower *follower, struct reader bytes,
                    int64_t now);

/* When the follower is to be prodded, or NEVER. Ask only while there is nothing to multicast. */
int64_t outflow_prod_due(const struct outflow *outflow, const struct follower *follower);
void outflow_prodded(struct outflow *outflow, struct follower *follower);

#endif
