/* Reliable broadcast: does the I/O for the state machines of repair.h. Chunks go to a multicast
 * group; acks and polls are messages of the collective.
 *
 * Chunks are numbered on from one broadcast to the next, so a late datagram is never taken for a
 * later one's. A poll is an empty message, which needs no credit. It may cross the last ack, and is
 * then received in that root's next broadcast. */
#include "mcast/group.h"

#include "coll/op.h"
#include "mcast/repair.h"

#include <stdlib.h>

/* The messages between the root and one receiver. REST carries what a deaf receiver lacks. */
enum { ACK, POLL, REST, MESSAGES_EACH };

struct rank_history {
    uint32_t polls_to, polls_from;
    bool deaf_to; /* we do not hear that rank */
    bool warned;
};

/* One block of memory, which the job frees. */
struct broadcaster {
    struct wu_group *group; /* NULL if it could not be opened */
    uint64_t first_number;  /* of the next broadcast */
    struct rank_history histories[];
};

/* What the root and a receiver both start their states with. */
struct broadcast {
    struct coll_op *op;
    struct broadcaster *broadcaster;
    struct wu_group *group;
    struct repair_params params;
    uint8_t *buffer;
    int root; /* a member */
};

static struct rank_history *history_of(const struct broadcast *bcast, int member)
{
    return &bcast->broadcaster->histories[member_rank(bcast->op->collectives, member)];
}

static uint8_t *buffer_from(const struct broadcast *bcast, size_t offset)
{
    return bcast->buffer ? bcast->buffer + offset : NULL;
}

static bool all_have_ended(const struct coll_op *op, const struct coll_message *messages)
{
    return coll_op_has_ended(op, &messages[ACK]) && coll_op_has_ended(op, &messages[POLL]) &&
           coll_op_has_ended(op, &messages[REST]);
}

static int peek(struct broadcast *bcast)
{
    int rc = group_peek(bcast->group);

    if (rc < 0)
        coll_op_fail(bcast->op, rc, bcast->op->collectives->index, AGREED);
    return rc;
}

/* `size` bytes of state, which start with a struct broadcast. */
static void *begin(struct coll_op *op, size_t size)
{
    struct broadcast *bcast = coll_op_make_state(op, size, 0);
    struct broadcaster *broadcaster = op->call->broadcaster;
    struct wu_group *group = broadcaster->group;
    /* The other half of a receiver's buffer is for repairs that it did not need. */
    size_t window = min_size(group->backlog / 2, WINDOW_MAX);

    if (bcast)
        *bcast = (struct broadcast){
            .op = op,
            .broadcaster = broadcaster,
            .group = group,
            .params = {op->call->signature.count, group->max_size, window < 2 ? 2 : window},
            .buffer = op->call->out,
            .root = op->call->signature.root};
    return bcast;
}

static void end(struct broadcast *bcast)
{
    group_await(bcast->group, ROLE_NONE);
    bcast->broadcaster->first_number += chunk_count(&bcast->params);
}

static bool poll_group(struct coll_op *op)
{
    return group_poll(op->call->broadcaster->group);
}

static bool arm_group(struct coll_op *op)
{
    return group_arm(op->call->broadcaster->group);
}

/* ---- A receiver ---- */

struct receiver_state {
    struct broadcast bcast;
    struct repair_receiver receiver;
    struct coll_message messages[MESSAGES_EACH];
    bool awaits_poll;
    uint8_t ack[REPAIR_ACK_MAX];
};

/* It stops at the last chunk, since what follows may be the next broadcast's. */
static void take_chunks(struct broadcast *bcast, struct repair_receiver *receiver)
{
    int root = member_rank(bcast->op->collectives, bcast->root);
    struct wu_group *group = bcast->group;
    const struct datagram *datagram = &group->next;
    uint64_t count = chunk_count(&bcast->params), first = bcast->broadcaster->first_number;

    for (int i = 0; i < 2 * WINDOW_MAX && receiver->have < count && peek(bcast) > 0; i++) {
        uint64_t index = datagram->number - first;
        if (receiver->deaf && datagram->number >= first + count)
            break;
        group->has_next = false;
        bcast->broadcaster->histories[datagram->rank].deaf_to = false;
        if (datagram->rank == root && repair_take_chunk(receiver, index, datagram->size) &&
            datagram->size)
            memcpy(bcast->buffer + index * bcast->params.chunk_size, datagram->bytes,
                   datagram->size);
    }
}

static void begin_receiver(struct coll_op *op)
{
    struct receiver_state *state = begin(op, sizeof *state);

    if (!state)
        return;
    const struct rank_history *history = history_of(&state->bcast, state->bcast.root);
    repair_receiver_start(&state->receiver, state->bcast.params, history->polls_from,
                          history->deaf_to);
}

/* Takes what has come, and sends an ack if one is due. Returns whether to do so again at once. */
static bool take_and_acknowledge(struct coll_op *op, struct receiver_state *state)
{
    struct broadcast *bcast = &state->bcast;
    struct repair_receiver *receiver = &state->receiver;
    struct coll_message *messages = state->messages;

    if (!state->awaits_poll)
        coll_op_receive(op, &messages[POLL], bcast->root, UNSEQUENCED_TAG, NULL, 0);
    bool polled = coll_op_has_ended(op, &messages[POLL]), was_deaf = receiver->deaf;
    state->awaits_poll = !polled;
    take_chunks(bcast, receiver);
    if (polled)
        repair_take_poll(receiver);
    history_of(bcast, bcast->root)->deaf_to |= receiver->deaf && !was_deaf;
    size_t size =
        coll_op_has_ended(op, &messages[ACK]) ? repair_write_ack(receiver, state->ack) : 0;
    if (size)
        coll_op_send(op, &messages[ACK], bcast->root, coll_op_tag(op, 0), state->ack, size);
    return polled || size;
}

static void after_last_ack(struct coll_op *op, struct receiver_state *state)
{
    struct broadcast *bcast = &state->bcast;
    size_t held = state->receiver.have * bcast->params.chunk_size;

    if (state->awaits_poll && !coll_op_cancel(&state->messages[POLL]))
        state->receiver.polls++;
    history_of(bcast, bcast->root)->polls_from = state->receiver.polls;
    if (state->receiver.deaf)
        coll_op_receive(op, &state->messages[REST], bcast->root, coll_op_tag(op, 0),
                        buffer_from(bcast, held), bcast->params.size - held);
}

static bool advance_receiver(struct coll_op *op)
{
    struct receiver_state *state = op->state;
    struct repair_receiver *receiver = &state->receiver;

    for (bool again = true; again && !receiver->ended && !op->has_failed;) {
        again = take_and_acknowledge(op, state);
        if (receiver->ended)
            after_last_ack(op, state);
    }
    bool is_complete = receiver->deaf || receiver->have == chunk_count(&state->bcast.params);
    group_await(state->bcast.group, is_complete ? ROLE_NONE : ROLE_RECEIVE);
    if (!receiver->ended || !all_have_ended(op, state->messages))
        return false;
    if (receiver->deaf)
        take_chunks(&state->bcast, receiver); /* only to learn whether it hears again */
    return true;
}

static void end_receiver(struct coll_op *op)
{
    end(op->state);
}

/* ---- The root. Its receivers are numbered from the member after it. ---- */

struct receiver_link {
    struct coll_message messages[MESSAGES_EACH];
    bool awaits_ack;
    uint8_t ack[REPAIR_ACK_MAX];
};

struct root_state {
    struct broadcast bcast;
    struct repair_sender sender;
    int count;
    struct repair_member *members; /* they follow the links */
    struct receiver_link links[];
};

static int member_at(const struct root_state *root, int i)
{
    return (root->bcast.root + 1 + i) % (root->count + 1);
}

static void send_rest_by_unicast(struct root_state *root, int i)
{
    struct broadcast *bcast = &root->bcast;
    const struct peers *peers = bcast->group->peers;
    size_t held = root->members[i].have * bcast->params.chunk_size;
    int member = member_at(root, i);
    struct rank_history *history = history_of(bcast, member);
    char name[PEER_NAME_MAX];

    if (!history->warned)
        log_say(peers->log, LOG_WARNING,
                "%s is deaf to rank %d's multicast to %s, and gets its broadcasts by unicast: "
                "`wireup perf mcast` looks for the cause",
                member_name(bcast->op->collectives, member, name), peers->rank,
                bcast->group->address);
    history->warned = true;
    coll_op_send(bcast->op, &root->links[i].messages[REST], member, coll_op_tag(bcast->op, 0),
                 buffer_from(bcast, held), bcast->params.size - held);
}

static void take_acks(struct root_state *root, int i, int64_t now)
{
    struct coll_op *op = root->bcast.op;
    struct receiver_link *link = &root->links[i];
    struct coll_message *message = &link->messages[ACK];
    int member = member_at(root, i);

    message->any_size = true;
    while (!root->members[i].ended) {
        if (!link->awaits_ack)
            coll_op_receive(op, message, member, coll_op_tag(op, 0), link->ack, REPAIR_ACK_MAX);
        link->awaits_ack = !coll_op_has_ended(op, message);
        if (link->awaits_ack)
            return;
        struct reader ack =
            reader_on(link->ack, message->size > REPAIR_ACK_MAX ? 0 : message->size);
        int rc = repair_take_ack(&root->sender, &root->members[i], ack, now);
        if (rc < 0)
            coll_op_fail(
                op, fail(-rc, "rank %d: %s", member_rank(op->collectives, member), error_text()),
                member, AGREED);
        else if (root->members[i].deaf)
            send_rest_by_unicast(root, i);
    }
}

/* Returns when the next poll is due. */
static int64_t send_polls(struct root_state *root, int64_t now)
{
    struct coll_op *op = root->bcast.op;
    int64_t next = NEVER;

    for (int i = 0; i < root->count; i++) {
        struct coll_message *message = &root->links[i].messages[POLL];
        if (!coll_op_has_ended(op, message))
            continue;
        if (repair_poll_due(&root->sender, &root->members[i]) <= now) {
            repair_poll_sent(&root->sender, &root->members[i]);
            coll_op_send(op, message, member_at(root, i), UNSEQUENCED_TAG, NULL, 0);
        }
        next = earlier(next, repair_poll_due(&root->sender, &root->members[i]));
    }
    return next;
}

/* Returns whether there was room. What cannot be sent counts as lost, so that the receivers find
 * themselves deaf, and the broadcast goes on. */
static bool send_chunks(struct broadcast *bcast, struct repair_sender *sender,
                        struct chunk_range range, int64_t now)
{
    size_t each = bcast->params.chunk_size, at = range.first * each;
    int sent = group_put(bcast->group, bcast->broadcaster->first_number + range.first,
                         buffer_from(bcast, at),
                         min_size(range.count * each, bcast->params.size - at), each);

    if (sent < 0)
        log_say(bcast->group->peers->log, LOG_INFO, "%s", error_text());
    else
        range.count = (uint64_t)sent;
    repair_chunks_sent(sender, range, now);
    return sent;
}

/* Our own datagrams may come back, and would fill the buffer that the next root counts on. */
static void discard_echoes(struct broadcast *bcast)
{
    struct wu_group *group = bcast->group;

    while (peek(bcast) > 0 && group->next.number < bcast->broadcaster->first_number)
        group->has_next = false;
}

static int slowest(const struct root_state *root)
{
    int i = 0;

    while (i < root->count - 1 &&
           (root->members[i].ended || root->members[i].have > root->sender.floor))
        i++;
    return member_at(root, i);
}

static void begin_root(struct coll_op *op)
{
    int count = op->collectives->count - 1;
    size_t each = sizeof(struct receiver_link) + sizeof(struct repair_member);
    struct root_state *root = begin(op, sizeof *root + (size_t)count * each);

    if (!root)
        return;
    root->count = count;
    root->members = (struct repair_member *)(root->links + count);
    for (int i = 0; i < count; i++)
        root->members[i].polls = history_of(&root->bcast, member_at(root, i))->polls_to;
    repair_sender_start(&root->sender, root->bcast.params, root->members, count);
}

/* It sends one range of chunks in each pass, so that the rest of the job advances too. */
static bool advance_root(struct coll_op *op)
{
    struct root_state *root = op->state;
    struct repair_sender *sender = &root->sender;
    struct chunk_range range = repair_next_chunks(sender);
    int64_t now = clock_now();
    bool is_sending = sender->remaining && range.count;
    bool is_full = is_sending && !send_chunks(&root->bcast, sender, range, now), is_idle = true;

    if (is_sending && !is_full)
        discard_echoes(&root->bcast);
    for (int i = 0; i < root->count; i++) {
        take_acks(root, i, now);
        is_idle &= all_have_ended(op, root->links[i].messages);
    }
    group_await(root->bcast.group, is_full && sender->remaining ? ROLE_SEND : ROLE_NONE);
    op->awaited = !sender->remaining ? NO_MEMBER : is_full ? root->bcast.root : slowest(root);
    if (!sender->remaining || is_full)
        return !sender->remaining && is_idle;
    if (repair_next_chunks(sender).count)
        coll_op_wake(op);
    else
        coll_op_wake_at(op, send_polls(root, now));
    return false;
}

static void end_root(struct coll_op *op)
{
    struct root_state *root = op->state;

    for (int i = 0; i < root->count; i++)
        history_of(&root->bcast, member_at(root, i))->polls_to = root->members[i].polls;
    end(&root->bcast);
}

/* ---- Both ---- */

/* Only this root probes: N ranks that all did would each have N probes to hear. */
int groups_prepare_broadcast(struct groups *groups, int root, int64_t deadline)
{
    struct collectives *collectives = groups->collectives;
    const struct peers *peers = collectives->proto->peers;
    struct group_options options = {
        .role = ROLE_BOTH, .transport = MCAST_TRANSPORTS, .allows_deaf = true, .prober = root};

    if (groups->broadcaster || collectives->count == 1)
        return 0;
    struct broadcaster *broadcaster =
        calloc(1, sizeof *broadcaster + (size_t)peers->size * sizeof(struct rank_history));
    if (!broadcaster)
        return collective_abort(collectives, CALL_BROADCAST, fail_memory("a broadcast"));
    groups->broadcaster = broadcaster;
    int rc = group_open(groups, &options, 0, deadline, &broadcaster->group);
    if (rc == 0) {
        broadcaster->group->internal = true;
        broadcaster->histories[root].deaf_to = !broadcaster->group->sources[root].heard;
    } else if (collectives->failure.code) {
        return fail(-rc, "wu_broadcast failed: %s", error_detail(&collectives->failure));
    } else if (peers->rank == root) {
        log_say(peers->log, LOG_WARNING, "broadcasts go down the tree, not by multicast: %s",
                error_text());
    }
    return 0;
}

void groups_take_broadcast(const struct groups *groups, struct coll_call *call)
{
    static const struct coll_algorithm as_root = {begin_root, advance_root, end_root, poll_group,
                                                  arm_group},
                                       as_receiver = {begin_receiver, advance_receiver,
                                                      end_receiver, poll_group, arm_group};

    if (!groups->broadcaster || !groups->broadcaster->group)
        return;
    call->algorithm = call->signature.root == groups->collectives->index ? &as_root : &as_receiver;
    call->signature.name = CALL_MULTICAST_BROADCAST;
    call->broadcaster = groups->broadcaster;
}

const char *groups_broadcast_method(const struct groups *groups)
{
    const struct wu_group *group = groups->broadcaster ? groups->broadcaster->group : NULL;

    return group ? mcast_transport_names[group->options.transport] : "tree";
}
