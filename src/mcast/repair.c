/* Makes one broadcast over lossy multicast reliable.
 *
 * A receipt has the size (8 bytes), `have` (8), the chunks taken (8), the prods seen (4), how far
 * the horizon is beyond `have` (4), whether the receiver is deaf (1), and a bit for each chunk up
 * to the horizon. */
#include "mcast/repair.h"

#include "util/error.h"

#include <inttypes.h>

#define FIRST_PATIENCE (2 * MILLISECOND)

enum {
    RECEIPT_EVERY = 64, /* chunks */
    LEAST_ALLOWANCE = 2 * RECEIPT_EVERY,
    VAIN_REPAIRS = 8, /* for a receiver that may be deaf, more would only burden the others */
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

void intake_start(struct intake *intake, struct terms terms, uint32_t prods, bool deaf)
{
    *intake = (struct intake){.terms = terms, .prods = prods, .deaf = deaf};
}

bool intake_chunk(struct intake *intake, uint64_t index, size_t size)
{
    const struct terms *terms = &intake->terms;

    if (intake->deaf || index < intake->have || index >= chunk_count(terms) ||
        index - intake->have >= terms->window || bit_at(intake->present, index) ||
        size != least(terms->chunk_size, terms->size - index * terms->chunk_size))
        return false;
    intake->owes_receipt |= index > intake->horizon;
    if (index >= intake->horizon)
        intake->horizon = index + 1;
    intake->taken++;
    intake->vain_prods = 0;
    flip(intake->present, index);
    for (; bit_at(intake->present, intake->have); intake->have++)
        flip(intake->present, intake->have);
    return true;
}

void intake_prod(struct intake *intake)
{
    intake->prods++;
    intake->owes_receipt = true;
    if (++intake->vain_prods >= PRODS_UNTIL_DEAF && intake->have < chunk_count(&intake->terms))
        intake->deaf = true;
}

size_t intake_receipt(struct intake *intake, uint8_t receipt[RECEIPT_MAX])
{
    struct writer writer = writer_on(receipt, RECEIPT_MAX);
    uint64_t span = intake->horizon - intake->have;
    bool last = intake->deaf || intake->have == chunk_count(&intake->terms);

    if (intake->ended ||
        !(last || intake->owes_receipt ||
          intake->have - intake->told_have >= least(RECEIPT_EVERY, intake->terms.window / 2)))
        return 0;
    intake->ended = last;
    intake->owes_receipt = false;
    intake->told_have = intake->have;
    put_number(&writer, intake->terms.size, 8);
    put_number(&writer, intake->have, 8);
    put_number(&writer, intake->taken, 8);
    put_number(&writer, intake->prods, 4);
    put_number(&writer, span, 4);
    put_number(&writer, intake->deaf, 1);
    memset(receipt + writer.size, 0, (span + 7) / 8);
    for (uint64_t i = 0; i < span; i++)
        if (bit_at(intake->present, intake->have + i))
            flip(receipt + writer.size, i);
    return writer.size + (span + 7) / 8;
}

/* ---- The root ---- */

struct receipt {
    uint64_t size, have, taken, horizon;
    uint32_t prods;
    bool deaf;
    const uint8_t *present;
};

void outflow_start(struct outflow *outflow, struct terms terms, struct follower *followers,
                   int count)
{
    /* A chunk's `repaired` is cleared as it is first sent. */
    memset(outflow, 0, offsetof(struct outflow, repaired));
    outflow->terms = terms;
    outflow->followers = followers;
    outflow->remaining = outflow->follower_count = count;
    outflow->allowance = least(terms.window, (uint64_t)2 * LEAST_ALLOWANCE);
}

struct run outflow_next(const struct outflow *outflow)
{
    uint64_t end = least(chunk_count(&outflow->terms), outflow->floor + outflow->allowance);
    struct run run = {outflow->floor, 0};

    if (!outflow->remaining)
        return run;
    if (!outflow->wanted_count)
        return (struct run){outflow->sent, end > outflow->sent ? end - outflow->sent : 0};
    while (!bit_at(outflow->wanted, run.first))
        run.first++;
    while (run.first + run.count < outflow->sent && bit_at(outflow->wanted, run.first + run.count))
        run.count++;
    return run;
}

static void unwant(struct outflow *outflow, uint64_t index)
{
    if (bit_at(outflow->wanted, index)) {
        flip(outflow->wanted, index);
        outflow->wanted_count--;
    }
}

void outflow_sent(struct outflow *outflow, struct run run, int64_t now)
{
    for (uint64_t index = run.first; index < run.first + run.count; index++) {
        bool is_new = index == outflow->sent;
        outflow->sent += is_new;
        outflow->repaired[index % WINDOW_MAX] = is_new ? 0 : ++outflow->serial;
        unwant(outflow, index);
        if (is_new)
            outflow->sent_at = now;
    }
}

static int read_receipt(const struct outflow *outflow, const struct follower *follower,
                        struct reader reader, struct receipt *receipt)
{
    receipt->size = get_number(&reader, 8);
    receipt->have = get_number(&reader, 8);
    receipt->taken = get_number(&reader, 8);
    receipt->prods = (uint32_t)get_number(&reader, 4);
    uint64_t span = get_number(&reader, 4);
    receipt->horizon = receipt->have + span;
    receipt->deaf = get_number(&reader, 1);
    receipt->present = get_part(&reader, (span + 7) / 8).at;

    if (!reader.bad && receipt->size != outflow->terms.size)
        return fail(EINVAL,
                    "it expects %" PRIu64 " bytes where the root has %" PRIu64
                    ": every rank must make the same collective calls, with the same sizes",
                    receipt->size, outflow->terms.size);
    if (reader.bad || reader.left || span > WINDOW_MAX || receipt->have < follower->have ||
        !range_fits(receipt->have, span, outflow->sent))
        return fail(EINVAL, "its receipt makes no sense: every rank must make the same collective "
                            "calls, with the same broadcast setting");
    return 0;
}

/* Wants what the receipt lacks in `run`, except where a repair later than `serial` may be on its
 * way. Returns how many it lacks. */
static uint64_t want(struct outflow *outflow, const struct receipt *receipt, struct run run,
                     uint64_t serial)
{
    uint64_t lacking = 0;

    for (uint64_t index = run.first; index < run.first + run.count; index++) {
        if (index < receipt->have ||
            (index < receipt->horizon && bit_at(receipt->present, index - receipt->have)))
            continue;
        lacking++;
        if (outflow->repaired[index % WINDOW_MAX] <= serial && !bit_at(outflow->wanted, index)) {
            flip(outflow->wanted, index);
            outflow->wanted_count++;
        }
    }
    return lacking;
}

/* A queue that overflows loses much at once, and sending less cures that. It would not cure the odd
 * loss. */
static void adapt(struct outflow *outflow, struct run run, uint64_t lacking)
{
    uint64_t lowest = least(LEAST_ALLOWANCE, outflow->terms.window);

    if (lacking >= RECEIPT_EVERY / 4 && lacking > run.count / 3 && run.first >= outflow->cut_at) {
        outflow->allowance = outflow->allowance / 2 > lowest ? outflow->allowance / 2 : lowest;
        outflow->cut_at = outflow->sent;
    }
}

static void raise_floor(struct outflow *outflow)
{
    uint64_t floor = outflow->sent, before = outflow->floor;

    for (int i = 0; i < outflow->follower_count && floor > before; i++)
        if (!outflow->followers[i].ended)
            floor = least(floor, outflow->followers[i].have);
    for (; outflow->floor < floor; outflow->floor++)
        unwant(outflow, outflow->floor);
    if (before >= outflow->cut_at)
        outflow->allowance =
            least(outflow->terms.window, outflow->allowance + (floor - before) / 4);
}

static void take_answer(struct outflow *outflow, struct follower *follower,
                        const struct receipt *receipt)
{
    struct run run = {receipt->have, 0};

    if (follower->sent_at_prod > receipt->have)
        run.count = follower->sent_at_prod - receipt->have;
    if (follower->vain_prods > 1)
        run.count = least(run.count, VAIN_REPAIRS);
    adapt(outflow, run, want(outflow, receipt, run, follower->serial_at_prod));
    follower->prodded = false;
}

int outflow_receipt(struct outflow *outflow, struct follower *follower, struct reader bytes,
                    int64_t now)
{
    struct receipt receipt;
    int rc = read_receipt(outflow, follower, bytes, &receipt);

    if (rc < 0)
        return rc;
    if (receipt.taken != follower->taken)
        follower->vain_prods = 0;
    if (receipt.deaf || receipt.have == chunk_count(&outflow->terms)) {
        follower->ended = true;
        follower->deaf = receipt.deaf;
        outflow->remaining--;
    } else {
        if (receipt.horizon > follower->horizon) {
            struct run news = {follower->horizon, receipt.horizon - follower->horizon};
            adapt(outflow, news, want(outflow, &receipt, news, 0));
            follower->horizon = receipt.horizon;
        }
        if (follower->prodded && receipt.prods == follower->prods)
            take_answer(outflow, follower, &receipt);
    }
    bool was_slowest = follower->have == outflow->floor;
    follower->have = receipt.have;
    follower->taken = receipt.taken;
    follower->quiet_since = now;
    if (was_slowest)
        raise_floor(outflow);
    return 0;
}

/* A prod is never lost, so one is enough however long a receiver takes to answer. */
int64_t outflow_prod_due(const struct outflow *outflow, const struct follower *follower)
{
    int64_t patience = FIRST_PATIENCE;

    if (follower->ended || follower->prodded || follower->have == outflow->sent)
        return NEVER;
    for (int i = 0; i < follower->vain_prods && i < PRODS_UNTIL_DEAF; i++)
        patience += patience / 2;
    return later(follower->quiet_since, outflow->sent_at) + patience;
}

void outflow_prodded(struct outflow *outflow, struct follower *follower)
{
    follower->prods++;
    follower->vain_prods++;
    follower->prodded = true;
    follower->sent_at_prod = outflow->sent;
    follower->serial_at_prod = outflow->serial;
}
