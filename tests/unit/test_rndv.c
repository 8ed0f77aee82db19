/* Both ends of several rendezvous on one pair, under random schedules. Memory is modelled as which
 * blocks have been filled, and whose request has ended. */
#include "proto/rndv_state.h"
#include "unit.h"

enum { BLOCK = 4096, BLOCKS_MAX = 8, MESSAGES = 4, FRAMES_MAX = 256, STEPS_MAX = 10000 };

struct model_frame {
    enum { RTS, CTS, DATA, WRITTEN, FIN } type;
    int message;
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
    int pushes; /* parts that the sender has yet to move */

    struct rndv_receiver receiver;
    bool has_rts, is_matched, receive_has_ended;
    bool filled[BLOCKS_MAX];
};

static struct {
    struct message messages[MESSAGES];
    struct rndv_options options;
    struct rndv_pair pair;
    struct fifo to_receiver, to_sender;
    struct fifo pushes;        /* CTSs that the sender is answering with frames, or its device */
    uint64_t forbidden_serial; /* the transport refuses writes up to this one */
    size_t failure_odds;       /* a read or write fails once in so many; 0: never */
    bool sender_is_dead, receiver_is_dead;
} world;

/* What the schedules have reached, so that a change cannot quietly make them trivial. */
enum { READ, FAILED_READ, WRITE, RDMA, ALONE, DROPPED, TRUNCATED, CANCELLED, DEATH, EVENTS };
static int seen[EVENTS];

static void push(struct fifo *fifo, int type, const struct message *message, struct rndv_part part)
{
    EXPECT(fifo->end < FRAMES_MAX);
    fifo->frames[fifo->end++] = (struct model_frame){type, (int)(message - world.messages), part};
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
    EXPECT(!message->send_has_ended && part.offset + part.size <= message->size);
}

static void fill(struct message *message, struct rndv_part part)
{
    EXPECT(!message->receive_has_ended && part.offset + part.size <= message->wanted);
    for (size_t at = part.offset; at < part.offset + part.size; at += BLOCK)
        message->filled[at / BLOCK] = true;
}

/* ---- The receiver ---- */

static void read_part(struct message *message, struct rndv_part part)
{
    bool works = !world.sender_is_dead && copy_works();

    EXPECT(world.options.can_read);
    if (works) {
        use_send_buffer(message, part);
        fill(message, part);
    }
    seen[works ? READ : FAILED_READ]++;
    rndv_receiver_on_read(&message->receiver, &world.pair, works);
}

static void run_receiver(struct message *message)
{
    struct rndv_part part;
    enum rndv_action action;

    while ((action = rndv_receiver_next(&message->receiver, &part)) != RNDV_FINISH) {
        if (action == RNDV_WAIT)
            return;
        if (action == RNDV_READ)
            read_part(message, part);
        else
            push(&world.to_sender, action == RNDV_SEND_CTS ? CTS : FIN, message, part);
    }
    for (size_t at = 0; at < message->wanted; at += BLOCK)
        EXPECT(message->filled[at / BLOCK]);
    message->receive_has_ended = true;
    if (message->is_put)
        push(&world.to_sender, FIN, message, part);
}

static void match(struct message *message)
{
    struct rndv_options options = world.options;

    if (!message->has_rts || message->is_matched)
        return;
    message->is_matched = true;
    options.is_put_target = message->is_put;
    options.read_pays = options.can_read && below(4);
    seen[TRUNCATED] += message->wanted < message->size;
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
    } else if (rndv_pair_drops(&world.pair, frame->part.serial)) {
        EXPECT(message->receive_has_ended);
        seen[DROPPED]++;
    } else {
        EXPECT(rndv_receiver_accepts(&message->receiver, frame->part.offset, frame->part.size));
        if (frame->type == DATA)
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
    seen[ALONE] += oldest->receive_has_ended;
}

/* ---- The sender ---- */

static void end_send_if_done(struct message *message)
{
    message->send_has_ended = !rndv_sender_awaits_frames(&message->sender) && !message->pushes;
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
    EXPECT(part.method != RNDV_BY_RDMA || world.options.rdma_pays);
    EXPECT(part.method != RNDV_BY_SINGLE_COPY || world.options.sender_can_write);
    if (!copy_works() || world.receiver_is_dead ||
        (part.serial && part.serial <= world.forbidden_serial))
        part.method = RNDV_BY_FRAMES;
    if (part.method == RNDV_BY_SINGLE_COPY) {
        use_send_buffer(message, part);
        fill(message, part);
        push(&world.to_receiver, WRITTEN, message, part);
        seen[WRITE]++;
    } else {
        message->pushes++;
        push(&world.pushes, CTS, message, part);
    }
}

static void sender_takes_frame(void)
{
    const struct model_frame *frame = head(&world.to_sender);

    if (!frame)
        return;
    world.to_sender.first++;
    struct message *message = &world.messages[frame->message];
    EXPECT(!message->send_has_ended);
    if (frame->type == CTS)
        answer_cts(message, frame->part);
    else
        EXPECT(rndv_sender_on_fin(&message->sender));
    /* A confirmed send succeeds whatever happens next, so it must have been received. */
    EXPECT(!rndv_sender_is_confirmed(&message->sender) || message->receive_has_ended);
    end_send_if_done(message);
}

/* Sends one fragment, or completes one RDMA write. */
static void sender_pushes(void)
{
    struct model_frame *cts = head(&world.pushes);

    if (!cts)
        return;
    struct message *message = &world.messages[cts->message];
    struct rndv_part part = cts->part;
    if (part.method == RNDV_BY_RDMA) {
        if (!world.receiver_is_dead)
            fill(message, part);
        seen[RDMA]++;
    } else {
        part.size = min_size(part.size, BLOCK * (1 + below(2)));
    }
    use_send_buffer(message, part);
    push(&world.to_receiver, part.method == RNDV_BY_RDMA ? WRITTEN : DATA, message, part);
    cts->part.offset += part.size;
    cts->part.size -= part.size;
    if (cts->part.size && !rndv_sender_is_confirmed(&message->sender))
        return;
    world.pushes.first++;
    message->pushes--;
    end_send_if_done(message);
}

/* ---- Schedules ---- */

static void make_world(void)
{
    memset(&world, 0, sizeof world);
    world.options.can_read = below(3);
    world.options.sender_can_write = below(3);
    world.options.rdma_pays = !world.options.can_read && below(2);
    world.failure_odds = below(2) ? 0 : 1 + below(4);
    for (struct message *m = world.messages; m < world.messages + MESSAGES; m++) {
        m->is_put = !below(5);
        m->size = below(8) ? below((size_t)BLOCKS_MAX * BLOCK) : 0;
        m->wanted = m->is_put || below(3) ? m->size : below(2) * below(m->size + 1);
    }
}

static void step_sender(void)
{
    size_t choice = below(31);

    if (choice < 10)
        start_send(&world.messages[below(MESSAGES)]);
    else if (choice < 20)
        sender_takes_frame();
    else if (choice < 30)
        sender_pushes();
    else
        cancel_last_send();
}

static void step_receiver(void)
{
    size_t choice = below(7);

    if (choice < 3)
        receiver_takes_frame();
    else if (choice < 6)
        match(&world.messages[below(MESSAGES)]);
    else
        stall_timer_fires();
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
    for_seeds(3000, run_to_the_end);
    for_seeds(3000, run_with_a_death);
    for (int event = 0; event < EVENTS && !getenv("SEED"); event++)
        assert_true(seen[event] > 100);
}

TEST(a_receiver_that_can_read_needs_no_call_from_the_sender)
{
    make_world();
    world.options = (struct rndv_options){.can_read = true, .sender_can_write = true};
    world.failure_odds = 0;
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
