/* Allreduce, reduce and reduce-scatter. Little data travels with the check. More is cut into
 * segments, and each goes through the steps of a schedule, so that it stays in the cache and the
 * scratch memory is bounded. A lane carries one segment at a time. Across hosts several lanes run
 * side by side, so that the network is busy while ranks compute or wait for an answer. */
#include "coll/check.h"
#include "coll/thresholds.h"

enum { NETWORK_LANES = 4, BLOCK_UNIT = 64 };

_Static_assert((int)HOST_PIECE <= SHM_CHUNK, "a piece arrives whole");
_Static_assert((int)NETWORK_LANES <= COLL_LANES, "each lane has a tag");

/* One direction of a step. It goes in pieces, one message at a time. */
struct transfer {
    struct coll_message message;
    size_t size, piece;
    size_t begun, ended; /* bytes */
};

struct lane {
    int64_t tag;
    size_t offset, size; /* of its segment */
    int step;
    struct transfer send, receive;
    const uint8_t *source;
    const uint8_t *operand; /* what the received data is combined with, or NULL */
    uint8_t *target;
    uint8_t *landing; /* scratch for a piece that could not be combined where it arrived */
    uint8_t *partial; /* scratch for the result so far, or NULL if `out` holds that */
};

struct reduction {
    const struct schedule *schedule;
    kernel_fn *kernel;
    size_t size;    /* of `out` */
    size_t segment; /* for a reduce-scatter, in each rank's block */
    int lane_count;
    struct lane lanes[];
};

static bool scatters(const struct coll_call *call)
{
    return call->signature.name == CALL_REDUCE_SCATTER;
}

static bool gets_result(const struct coll_op *op)
{
    const struct signature *signature = &op->call->signature;

    return signature->name != CALL_REDUCE || signature->root == op->collectives->index;
}

static size_t size_of_out(const struct coll_call *call)
{
    return call->signature.count * type_size(call->signature.type);
}

/* Where a member's block starts in the input of a reduce-scatter. */
static size_t block_offset(const struct coll_op *op, int member)
{
    return (size_t)member_rank(op->collectives, member) * size_of_out(op->call);
}

/* ---- Steps ---- */

/* Returns the span's size, and moves *offset from the segment's start to the span's. */
static size_t locate(const struct reduction *reduction, const struct lane *lane, struct span span,
                     size_t *offset)
{
    size_t blocks = (size_t)reduction->schedule->blocks;
    size_t each = round_up((lane->size + blocks - 1) / blocks, BLOCK_UNIT);

    *offset = min_size((size_t)span.first * each, lane->size);
    return min_size((size_t)span.count * each, lane->size - *offset);
}

static void aim_within_segment(const struct coll_op *op, struct lane *lane, const struct step *step)
{
    const uint8_t *in = (const uint8_t *)op->call->in + lane->offset;
    uint8_t *result = lane->partial ? lane->partial : (uint8_t *)op->call->out + lane->offset;
    size_t offset;

    lane->send.size = locate(op->state, lane, step->sent, &offset);
    lane->source = (step->sends_input ? in : result) + offset;
    lane->receive.size = locate(op->state, lane, step->received, &offset);
    lane->target = result + offset;
    lane->operand = !step->combines ? NULL : step->combines_input ? in + offset : lane->target;
}

static void aim_at_blocks(const struct coll_op *op, struct lane *lane, const struct step *step)
{
    const uint8_t *in = (const uint8_t *)op->call->in + lane->offset;
    bool is_own = step->received.first == op->collectives->index;

    lane->send.size = lane->receive.size = lane->size;
    lane->source = step->sends_input ? in + block_offset(op, step->sent.first) : lane->partial;
    lane->target = is_own ? (uint8_t *)op->call->out + lane->offset : lane->partial;
    lane->operand = in + block_offset(op, step->received.first);
}

static void begin_step(const struct coll_op *op, struct lane *lane, const struct step *step)
{
    if (scatters(op->call))
        aim_at_blocks(op, lane, step);
    else
        aim_within_segment(op, lane, step);
    lane->send.piece = step->is_to_this_host ? HOST_PIECE : NETWORK_PIECE;
    lane->receive.piece = step->is_from_this_host ? HOST_PIECE : NETWORK_PIECE;
    lane->send.begun = lane->send.ended = lane->receive.begun = lane->receive.ended = 0;
}

/* Puts the piece that has come into the target, unless that part of it has yet to be sent. */
static bool take(struct coll_op *op, struct coll_message *message, const uint8_t *payload)
{
    const struct reduction *reduction = op->state;
    struct lane *lane = container_of(message, struct lane, receive.message);
    size_t at = lane->receive.ended;

    if (lane->target == lane->source &&
        lane->send.ended < min_size(lane->receive.begun, lane->send.size))
        return false;
    if (lane->operand)
        combine(reduction->kernel, lane->target + at, lane->operand + at, payload, message->size);
    else
        copy_bytes(lane->target + at, payload, message->size);
    return true;
}

/* Returns the offset of the next piece, which counts as begun. */
static size_t next_piece(struct transfer *transfer)
{
    transfer->ended = transfer->begun;
    transfer->begun = min_size(transfer->begun + transfer->piece, transfer->size);
    return transfer->ended;
}

/* These two return whether all has been sent, or received. */
static bool send_pieces(struct coll_op *op, struct lane *lane, int member)
{
    struct transfer *send = &lane->send;

    while (coll_op_has_ended(op, &send->message)) {
        size_t at = next_piece(send);
        if (at == send->size)
            return true;
        coll_op_send(op, &send->message, member, lane->tag, lane->source + at, send->begun - at);
    }
    return false;
}

static bool receive_pieces(struct coll_op *op, struct lane *lane, int member)
{
    struct transfer *receive = &lane->receive;
    struct coll_message *message = &receive->message;

    while (coll_op_has_ended(op, message)) {
        bool has_landed = lane->operand && receive->begun > receive->ended && !message->was_taken;
        if (has_landed && !take(op, message, lane->landing))
            return false;
        size_t at = next_piece(receive);
        if (at == receive->size)
            return true;
        coll_op_receive(op, message, member, lane->tag,
                        lane->operand ? lane->landing : lane->target + at, receive->begun - at);
    }
    return false;
}

/* ---- Lanes. Lane i takes segments i, i + lane_count, and so on, at every rank. ---- */

static void begin_segment(const struct coll_op *op, struct lane *lane, size_t offset)
{
    const struct reduction *reduction = op->state;

    lane->offset = offset;
    lane->step = 0;
    if (offset >= reduction->size)
        return;
    lane->size = min_size(reduction->segment, reduction->size - offset);
    begin_step(op, lane, reduction->schedule->steps);
}

/* Returns whether the lane has no more to do. */
static bool advance_lane(struct coll_op *op, struct lane *lane)
{
    const struct reduction *reduction = op->state;

    while (lane->offset < reduction->size) {
        const struct step *step = &reduction->schedule->steps[lane->step];
        bool has_sent = send_pieces(op, lane, step->to);
        if (!receive_pieces(op, lane, step->from) || !has_sent)
            return false;
        if (++lane->step < reduction->schedule->count)
            begin_step(op, lane, step + 1);
        else
            begin_segment(op, lane,
                          lane->offset + (size_t)reduction->lane_count * reduction->segment);
    }
    return true;
}

/* ---- Choosing how. All that goes into it is the same at every rank. ---- */

struct plan {
    enum schedule_kind kind;
    size_t segment;
    int lanes;
};

static struct plan choose_plan(const struct coll_op *op)
{
    const struct topology *topology = &op->topology;
    size_t size = size_of_out(op->call), leaders = (size_t)topology->leaders;
    size_t block = topology->hosts == 1 ? HOST_BLOCK_MAX : NETWORK_BLOCK_MAX;
    struct plan plan = {SCATTERING, min_size(size, block), 1};

    if (!scatters(op->call)) {
        plan.segment = min_size(size, leaders * block);
        if (op->call->signature.name == CALL_REDUCE)
            plan.segment = min_size(plan.segment, REDUCE_SEGMENT_MAX);
        plan.kind = plan.segment / leaders >= RING_BLOCK_MIN ? RING : HALVING;
    }
    if (topology->hosts > 1)
        plan.lanes = (int)min_size((size - 1) / plan.segment + 1, NETWORK_LANES);
    return plan;
}

static NEVER_INLINE void begin_lanes(struct coll_op *op)
{
    const struct signature *signature = &op->call->signature;
    struct plan plan = choose_plan(op);
    const struct schedule *schedule = topology_schedule(&op->topology, plan.kind);
    size_t lanes = (size_t)plan.lanes,
           fixed = sizeof(struct reduction) + lanes * sizeof(struct lane);
    size_t landing = min_size(plan.segment, op->topology.hosts == 1 ? HOST_PIECE : NETWORK_PIECE);
    size_t partial = scatters(op->call) || !gets_result(op) ? plan.segment : 0;

    if (!schedule) {
        coll_op_fail(op, fail_memory("a reduction"), op->collectives->index, AGREED);
        return;
    }
    struct reduction *reduction = coll_op_make_state(op, fixed, lanes * (landing + partial));
    if (!reduction)
        return;
    reduction->schedule = schedule;
    reduction->kernel = op->kernels->of[signature->type][signature->op];
    reduction->size = size_of_out(op->call);
    reduction->segment = plan.segment;
    reduction->lane_count = plan.lanes;
    for (size_t i = 0; i < lanes; i++) {
        struct lane *lane = &reduction->lanes[i];
        lane->tag = coll_op_tag(op, (int)i);
        lane->receive.message.take = take;
        lane->landing = (uint8_t *)reduction + fixed + i * (landing + partial);
        lane->partial = partial ? lane->landing + landing : NULL;
        begin_segment(op, lane, i * plan.segment);
    }
}

static void begin(struct coll_op *op)
{
    const struct coll_call *call = op->call;
    size_t size = size_of_out(call);
    size_t all = scatters(call) ? size * (size_t)op->collectives->size : size;

    if (UNLIKELY(op->collectives->count == 1 || !size)) {
        if (size)
            memmove(call->out,
                    (const uint8_t *)call->in + (scatters(call) ? block_offset(op, 0) : 0), size);
        op->is_done = true;
    } else if (all <= (op->topology.hosts == 1 ? HOST_DOUBLING_MAX : NETWORK_DOUBLING_MAX)) {
        op->carried = call->in;
        op->carried_size = all;
        op->is_done = !scatters(call);
        op->carried_to = op->is_done && gets_result(op) ? call->out : NULL;
    } else {
        begin_lanes(op);
    }
}

/* For a reduce-scatter that the check carries. */
static bool take_own_block(const struct coll_op *op)
{
    const uint8_t *result = check_result(op);

    if (result)
        copy_bytes(op->call->out, result + block_offset(op, op->collectives->index),
                   size_of_out(op->call));
    return result;
}

static NEVER_INLINE bool advance_lanes(struct coll_op *op)
{
    struct reduction *reduction = op->state;
    bool is_done = true;

    for (int i = 0; i < reduction->lane_count; i++)
        is_done &= advance_lane(op, &reduction->lanes[i]);
    return is_done;
}

static bool advance(struct coll_op *op)
{
    return op->state ? advance_lanes(op) : take_own_block(op);
}

const struct coll_algorithm reduce_algorithm = {.begin = begin, .advance = advance};
