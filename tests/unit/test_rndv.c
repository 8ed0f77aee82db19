/* Both ends of several rendezvous on one pair, under random schedules. Memory is modelled as which
 * blocks have been filled, and whose request has ended or been aborted. */
#include "proto/rndv_state.h"
#include "unit.h"

enum { BLOCK = 4096, BLOCKS_MAX = 8, MESSAGES = 4, FRAMES_MAX = 256, STEPS_MAX = 10000 };

struct model_frame {
    enum { RTS, CTS, DATA, WRITTEN, FIN, ABORT, STOP } type;
    int message;
    int aborts;
    struct rndv_part part;
};

struct fifo {
    struct model_frame frames[FRAMES_MAX];
    int first, end;
};

struct message {
    size_t size, wanted;
    bool is_put;

    struct rndv_sender sender;
    bool is_started, is_cancelled, send_has_ended;
    bool send_is_aborted;
    struct rndv_part pushes[2]; /* what the sender has yet to move */

    struct rndv_receiver receiver;
    bool has_rts, is_matched, receive_has_ended;
    bool receive_is_aborted;
    bool filled[BLOCKS_MAX];
};

static struct {
    struct message messages[MESSAGES];
    struct rndv_options options;
    struct rndv_pair pair;
    struct fifo to_receiver, to_sender;
    struct {
        int counted, heard;
    } sender_aborts, receiver_aborts;
    size_t abort_odds;         /* 0: never */
    uint64_t forbidden_serial; /* the transport refuses writes up to this one */
    size_t failure_odds;       /* a read or write fails once in so many; 0: never */
    bool sender_is_dead, receiver_is_dead;
} world;

/* What the schedules have reached, so that a change cannot quietly make them trivial. */
enum { READ, FAILED_READ, WRITE, RDMA, ALONE, DROPPED, TRUNCATED, CANCELLED, DEATH };
enum { ASKED_FOR_LESS = DEATH + 1, WHOLE_DESPITE_ABORT, FORGOTTEN, STOPPED, EVENTS };
static int seen[EVENTS];
static int aborted_senders[RNDV_CONFIRMED + 1], aborted_receivers[RNDV_RECEIVED + 1]; /* by step */

static struct model_frame *push(struct fifo *fifo, int type, const struct message *message,
                                struct rndv_part part)
{
    EXPECT(fifo->end < FRAMES_MAX);
    fifo->frames[fifo->end] = (struct model_frame){
        .type = type, .message = (int)(message - world.messages), .part = part};
    return &fifo->frames[fifo->end++];
}

static size_t some_of(size_t size)
{
    return min_size(size, BLOCK * (1 + below(4)));
}

static struct model_frame *head(struct fifo *fifo)
{
    return fifo->first < fifo->end ? &fifo->frames[fifo->first] : NULL;
}

static bool copy_works(void)
{
    return !world.failure_odds || below(world.failure_odds);
}

static void use_send_buffer(const struct message *message, struct rndv_part part)
{
    EXPECT(!message->send_has_ended && !message->send_is_aborted);
    EXPECT(part.offset + part.size <= message->size);
}

static void fill(struct message *message, struct rndv_part part)
{
    EXPECT(!message->receive_has_ended && !message->receive_is_aborted);
    EXPECT(part.offset + part.size <= message->wanted);
    for (size_t at = part.offset; at < part.offset + part.size; at += BLOCK)
        message->filled[at / BLOCK] = true;
}

/* ---- The receiver ---- */

static void read_piece(struct message *message, struct rndv_part part)
{
    bool works = !world.sender_is_dead && copy_works() &&
                 world.sender_aborts.counted == world.sender_aborts.heard;

    EXPECT(world.options.can_read && part.size);
    if (message->receive_is_aborted) {
        rndv_receiver_on_read(&message->receiver, &world.pair, part.size);
        return;
    }
    part.size = some_of(part.size);
    if (works) {
        use_send_buffer(message, part);
        fill(message, part);
    }
    seen[works ? READ : FAILED_READ]++;
    rndv_receiver_on_read(&message->receiver, &world.pair, works ? part.size : 0);
}

static void send_cts(struct message *message, struct rndv_part part)
{
    EXPECT(!message->receive_is_aborted);
    if (part.method != RNDV_BY_FRAMES && rndv_receiver_may_ask_for_less(&message->receiver) &&
        below(2)) {
        seen[ASKED_FOR_LESS] += part.size > BLOCK;
        part.size = min_size(part.size, BLOCK);
    }
    rndv_receiver_on_cts(&message->receiver, part.size);
    push(&world.to_sender, CTS, message, part);
}

static bool is_receiving(const struct message *message)
{
    return message->is_matched && !message->receive_has_ended;
}

/* A read may be put off until this is next called. */
static void run_receiver(struct message *message)
{
    struct rndv_part part = {0};
    enum rndv_action action;

    while ((action = rndv_receiver_next(&message->receiver, &part)) != RNDV_FINISH) {
        if (action == RNDV_WAIT || (action == RNDV_READ && below(2)))
            return;
        if (action == RNDV_READ)
            read_piece(message, part);
        else if (action == RNDV_SEND_CTS)
            send_cts(message, part);
        else
            push(&world.to_sender, FIN, message, part);
    }
    for (size_t at = 0; at < message->wanted && !message->receive_is_aborted; at += BLOCK)
        EXPECT(message->filled[at / BLOCK]);
    seen[WHOLE_DESPITE_ABORT] += message->send_is_aborted && message->wanted;
    seen[ALONE] +=
        message->receiver.serial && rndv_pair_drops(&world.pair, message->receiver.serial);
    message->receive_has_ended = true;
    if (message->is_put)
        push(&world.to_sender, FIN, message, part);
}

static void abort_receive(struct message *message)
{
    if (!is_receiving(message) || message->is_put || message->receive_is_aborted)
        return;
    aborted_receivers[message->receiver.step]++;
    message->receive_is_aborted = true;
    if (rndv_receiver_abort(&message->receiver))
        push(&world.to_sender, STOP, message, (struct rndv_part){0})->aborts =
            ++world.receiver_aborts.counted;
}

static void take_abort(struct message *message, const struct model_frame *frame)
{
    if (frame->aborts)
        world.sender_aborts.heard = frame->aborts;
    if (message->receive_has_ended)
        return;
    if (!message->is_matched || message->receiver.owes_fin || message->is_put)
        push(&world.to_sender, FIN, message, frame->part);
    EXPECT(message->send_is_aborted || message->receive_is_aborted);
    message->is_matched = message->receive_has_ended = true;
    seen[FORGOTTEN]++;
}

static void match(struct message *message)
{
    struct rndv_options options = world.options;

    if (!message->has_rts || message->is_matched)
        return;
    message->is_matched = true;
    options.is_put_target = message->is_put;
    options.read_pays = options.can_read && below(4);
    options.is_truncated = message->wanted < message->size;
    seen[TRUNCATED] += options.is_truncated;
    rndv_receiver_start(&message->receiver, &world.pair, message->wanted, options);
    run_receiver(message);
}

static void receiver_takes_frame(void)
{
    const struct model_frame *frame = head(&world.to_receiver);

    if (!frame)
        return;
    world.to_receiver.first++;
    struct message *message = &world.messages[frame->message];
    if (frame->type == RTS) {
        message->has_rts = true;
        rndv_pair_on_rts(&world.pair);
    } else if (frame->type == ABORT) {
        take_abort(message, frame);
    } else if (rndv_pair_drops(&world.pair, frame->part.serial)) {
        EXPECT(message->receive_has_ended);
        seen[DROPPED]++;
    } else {
        EXPECT(!message->receive_has_ended);
        EXPECT(rndv_receiver_accepts(&message->receiver, frame->part.offset, frame->part.size));
        if (frame->type == DATA && !message->receive_is_aborted)
            fill(message, frame->part);
        rndv_receiver_on_data(&message->receiver, frame->part.size);
        run_receiver(message);
    }
}

static void stall_timer_fires(void)
{
    struct message *oldest = NULL;

    for (struct message *m = world.messages; m < world.messages + MESSAGES; m++)
        if (m->receiver.serial && !m->receive_has_ended &&
            (!oldest || m->receiver.serial < oldest->receiver.serial))
            oldest = m;
    if (!oldest || !rndv_receiver_can_finish_alone(&oldest->receiver))
        return;
    world.forbidden_serial = oldest->receiver.serial;
    rndv_receiver_finish_alone(&oldest->receiver);
    run_receiver(oldest);
}

/* ---- The sender ---- */

static bool is_pushing(const struct message *message)
{
    return message->pushes[0].size || message->pushes[1].size;
}

static void end_send_if_done(struct message *message)
{
    message->send_has_ended = !rndv_sender_awaits_frames(&message->sender) && !is_pushing(message);
}

/* Returns whether that has withheld bytes. */
static bool stop_pushes(struct message *message)
{
    bool has_withheld = is_pushing(message);

    message->pushes[0].size = message->pushes[1].size = 0;
    return has_withheld;
}

static struct model_frame *send_abort(struct message *message)
{
    return push(&world.to_receiver, ABORT, message, (struct rndv_part){0});
}

static void abort_send(struct message *message)
{
    if (!message->is_started || message->send_has_ended || message->send_is_aborted)
        return;
    aborted_senders[message->sender.step]++;
    message->send_is_aborted = true;
    if (rndv_sender_owes_abort(&message->sender, stop_pushes(message)))
        send_abort(message)->aborts = ++world.sender_aborts.counted;
    end_send_if_done(message);
}

static void start_send(struct message *message)
{
    if (message->is_started)
        return;
    message->is_started = true;
    rndv_sender_start(&message->sender, message->size, message->is_put);
    push(&world.to_receiver, RTS, message, (struct rndv_part){0});
}

/* A send can be cancelled only while its RTS is still queued at the sender. */
static void cancel_last_send(void)
{
    struct fifo *fifo = &world.to_receiver;

    if (!head(fifo) || fifo->frames[fifo->end - 1].type != RTS)
        return;
    struct message *message = &world.messages[fifo->frames[--fifo->end].message];
    EXPECT(rndv_sender_awaits_frames(&message->sender));
    message->is_cancelled = message->send_has_ended = true;
    seen[CANCELLED]++;
}

static void answer_cts(struct message *message, struct rndv_part part)
{
    EXPECT(rndv_sender_on_cts(&message->sender, part));
    EXPECT(part.method == RNDV_BY_FRAMES || !message->is_put);
    EXPECT(part.method != RNDV_BY_RDMA || world.options.method == RNDV_BY_RDMA);
    EXPECT(part.method != RNDV_BY_SINGLE_COPY || world.options.sender_can_write);
    EXPECT(!message->pushes[1].size || !message->pushes[0].size);
    if (!message->send_is_aborted)
        message->pushes[message->pushes[0].size != 0] = part;
}

static void sender_takes_frame(void)
{
    const struct model_frame *frame = head(&world.to_sender);

    if (!frame)
        return;
    world.to_sender.first++;
    struct message *message = &world.messages[frame->message];
    EXPECT(!message->send_has_ended || frame->type == STOP);
    if (frame->type == CTS) {
        answer_cts(message, frame->part);
    } else if (frame->type == FIN) {
        EXPECT(rndv_sender_on_fin(&message->sender));
        stop_pushes(message);
    } else {
        world.receiver_aborts.heard = frame->aborts;
        seen[STOPPED] += stop_pushes(message) && send_abort(message);
    }
    /* A confirmed send succeeds whatever happens next, so it must have been received. */
    EXPECT(!rndv_sender_is_confirmed(&message->sender) || message->receive_has_ended);
    end_send_if_done(message);
}

/* A device writes whether or not the receive has been aborted, which waits for it. */
static bool can_write(const struct rndv_part *part)
{
    return part->method == RNDV_BY_RDMA ||
           (world.receiver_aborts.counted == world.receiver_aborts.heard &&
            !world.receiver_is_dead && (!part->serial || part->serial > world.forbidden_serial));
}

/* Sends one fragment, or makes one write. */
static void sender_pushes(struct message *message)
{
    struct rndv_part *rest = &message->pushes[below(2)];

    if (!rest->size)
        return;
    if (!copy_works() || !can_write(rest))
        rest->method = RNDV_BY_FRAMES;
    struct rndv_part part = *rest;
    part.size = some_of(part.size);
    use_send_buffer(message, part);
    if (part.method == RNDV_BY_SINGLE_COPY ||
        (part.method == RNDV_BY_RDMA && !world.receiver_is_dead && !message->receive_is_aborted))
        fill(message, part);
    seen[WRITE] += part.method == RNDV_BY_SINGLE_COPY;
    seen[RDMA] += part.method == RNDV_BY_RDMA;
    push(&world.to_receiver, part.method == RNDV_BY_FRAMES ? DATA : WRITTEN, message, part);
    rest->offset += part.size;
    rest->size -= part.size;
    end_send_if_done(message);
}

/* ---- Schedules ---- */

static void make_world(void)
{
    memset(&world, 0, sizeof world);
    world.options.can_read = below(3);
    world.options.sender_can_write = below(3);
    if (!world.options.can_read && below(3))
        world.options.method =
            world.options.sender_can_write && below(2) ? RNDV_BY_SINGLE_COPY : RNDV_BY_RDMA;
    world.abort_odds = below(2) ? 0 : 2 + below(30);
    world.failure_odds = below(2) ? 0 : 1 + below(4);
    for (struct message *m = world.messages; m < world.messages + MESSAGES; m++) {
        m->is_put = !below(5);
        m->size = below(8) ? below((size_t)BLOCKS_MAX * BLOCK) : 0;
        m->wanted = m->is_put || below(3) ? m->size : below(2) * below(m->size + 1);
    }
}

static bool aborts_now(void)
{
    return world.abort_odds && !below(world.abort_odds);
}

static void step_sender(void)
{
    struct message *message = &world.messages[below(MESSAGES)];
    size_t choice = below(61);

    if (aborts_now())
        abort_send(message);
    else if (choice < 10)
        start_send(message);
    else if (choice < 20)
        sender_takes_frame();
    else if (choice < 60)
        sender_pushes(message);
    else
        cancel_last_send();
}

static void step_receiver(void)
{
    struct message *message = &world.messages[below(MESSAGES)];
    size_t choice = below(10);

    if (aborts_now())
        abort_receive(message);
    else if (choice < 3)
        receiver_takes_frame();
    else if (choice < 6)
        match(message);
    else if (choice < 7)
        stall_timer_fires();
    else if (is_receiving(message))
        run_receiver(message);
}

static bool all_ended(void)
{
    for (struct message *m = world.messages; m < world.messages + MESSAGES; m++)
        if (!m->send_has_ended || m->receive_has_ended == m->is_cancelled)
            return false;
    return !head(&world.to_receiver) && !head(&world.to_sender);
}

static void run_to_the_end(void)
{
    make_world();
    for (int steps = 0; !all_ended(); steps++) {
        EXPECT(steps < STEPS_MAX);
        below(2) ? step_sender() : step_receiver();
    }
}

/* The survivor carries on with the frames that it has. Every check above must still hold: above
 * all, no receive ends without its bytes, and no send is confirmed that was not received. */
static void run_with_a_death(void)
{
    make_world();
    for (size_t steps = below(150); steps; steps--)
        below(2) ? step_sender() : step_receiver();
    seen[DEATH] += !all_ended();
    world.sender_is_dead = below(2);
    world.receiver_is_dead = !world.sender_is_dead;
    for (int steps = 0; steps < 100; steps++)
        world.sender_is_dead ? step_receiver() : step_sender();
}

TEST(every_message_arrives_and_no_buffer_is_used_after_its_request)
{
    for_seeds(6000, run_to_the_end);
    for_seeds(3000, run_with_a_death);
    for (int event = 0; event < EVENTS && !getenv("SEED"); event++)
        assert_true(seen[event] > 100);
    /* At the other steps, a request has ended or goes on at once. */
    for (int step = RNDV_AWAIT_CTS; step <= RNDV_CLEARED && !getenv("SEED"); step++)
        assert_true(aborted_senders[step] > 10);
    assert_true(getenv("SEED") ||
                (aborted_receivers[RNDV_READ_HEAD] > 10 &&
                 aborted_receivers[RNDV_AWAIT_DATA] > 10 && aborted_receivers[RNDV_READ_REST] > 0));
}

TEST(a_receiver_that_can_read_needs_no_call_from_the_sender)
{
    make_world();
    world.options = (struct rndv_options){.can_read = true, .sender_can_write = true};
    world.failure_odds = world.abort_odds = 0;
    for (struct message *m = world.messages; m < world.messages + MESSAGES; m++) {
        m->is_put = false;
        start_send(m);
    }
    for (int steps = 0; steps < 1000; steps++)
        step_receiver();
    for (struct message *m = world.messages; m < world.messages + MESSAGES; m++)
        assert_true(m->receive_has_ended);
}

TEST(frames_that_break_the_protocol_are_refused)
{
    struct rndv_sender sender;
    struct rndv_receiver receiver;

    rndv_sender_start(&sender, 100, false);
    assert_false(rndv_sender_on_cts(&sender, (struct rndv_part){.size = 0}));
    assert_false(rndv_sender_on_cts(&sender, (struct rndv_part){.offset = 1, .size = 100}));
    assert_false(rndv_sender_on_cts(&sender, (struct rndv_part){.offset = SIZE_MAX, .size = 2}));
    assert_true(rndv_sender_on_cts(&sender, (struct rndv_part){.size = 60, .serial = 1}));
    assert_false(rndv_sender_on_cts(&sender, (struct rndv_part){.size = 60, .serial = 1}));
    assert_false(rndv_sender_on_cts(&sender, (struct rndv_part){0, 1, RNDV_BY_RDMA, 0}));
    assert_true(rndv_sender_on_fin(&sender));
    assert_false(rndv_sender_on_fin(&sender));
    assert_false(rndv_sender_on_cts(&sender, (struct rndv_part){.size = 1}));

    rndv_receiver_expect(&receiver, 100, false);
    assert_false(rndv_receiver_accepts(&receiver, 1, 100));
    assert_false(rndv_receiver_accepts(&receiver, SIZE_MAX, 2));
    rndv_receiver_on_data(&receiver, 60);
    assert_false(rndv_receiver_accepts(&receiver, 0, 60));
    assert_true(rndv_receiver_accepts(&receiver, 60, 40));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_message_arrives_and_no_buffer_is_used_after_its_request),
        cmocka_unit_test(a_receiver_that_can_read_needs_no_call_from_the_sender),
        cmocka_unit_test(frames_that_break_the_protocol_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
