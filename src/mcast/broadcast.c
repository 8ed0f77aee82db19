/* Reliable broadcast: does the I/O for the state machines of repair.h. Chunks go to a multicast
 * group; acks and polls are messages of the collective.
 *
 * Chunks are numbered on from one broadcast to the next, so a late datagram is never taken for a
 * later one's. A poll is an empty message, which needs no credit. It may cross the last ack, and is
 * then received in that root's next broadcast. */
#include "mcast/group.h"

#include "coll/collective.h"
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

struct broadcast {
    struct coll_op operation;
    struct broadcaster *broadcaster;
    struct wu_group *group;
    struct repair_params params;
    uint8_t *buffer;
    struct coll_message *messages; /* all that this rank may have under way */
    size_t message_count;
};

static bool message_ended_or_failed(void *arg)
{
    struct broadcast *bcast = arg;

    for (size_t i = 0; i < bcast->message_count; i++)
        if (bcast->messages[i].request && bcast->messages[i].request->phase == PHASE_ENDED)
            return true;
    return !coll_op_is_ok(&bcast->operation);
}

static void wait_until(struct broadcast *bcast, enum group_role awaited, int64_t due, int rank)
{
    struct coll_op *operation = &bcast->operation;
    const struct peers *peers = bcast->group->peers;
    char name[PEER_NAME_MAX];

    if (!group_wait(bcast->group, awaited, message_ended_or_failed, bcast,
                    earlier(due, operation->deadline)) &&
        clock_now() >= operation->deadline)
        coll_op_fail(
            operation,
            fail(ETIMEDOUT, "rank %d timed out waiting for %s after %g s (the timeout setting)",
                 peers->rank, peer_name(peers, rank, name), in_seconds(peers->settings->timeout)),
            rank);
}

static int peek(struct broadcast *bcast)
{
    int rc = group_peek(bcast->group);

    if (rc < 0)
        coll_op_fail(&bcast->operation, rc, bcast->group->peers->rank);
    return rc;
}

/* ---- A receiver ---- */

/* It stops at the last chunk, since what follows may be the next broadcast's. */
static void take_chunks(struct broadcast *bcast, struct repair_receiver *receiver, int root)
{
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

static void receive(struct broadcast *bcast, int root)
{
    struct rank_history *history = &bcast->broadcaster->histories[root];
    struct coll_op *operation = &bcast->operation;
    struct coll_message messages[MESSAGES_EACH] = {0};
    uint8_t ack[REPAIR_ACK_MAX];
    struct repair_receiver receiver;

    bcast->messages = messages;
    bcast->message_count = MESSAGES_EACH;
    repair_receiver_start(&receiver, bcast->params, history->polls_from, history->deaf_to);
    while (coll_op_is_ok(operation)) {
        if (!messages[POLL].request)
            coll_op_receive(operation, &messages[POLL], root, UNSEQUENCED_TAG, NULL, 0);
        bool polled = coll_op_test(operation, &messages[POLL]), was_deaf = receiver.deaf;
        take_chunks(bcast, &receiver, root);
        if (polled)
            repair_take_poll(&receiver);
        history->deaf_to |= receiver.deaf && !was_deaf;
        coll_op_test(operation, &messages[ACK]);
        size_t size = messages[ACK].request ? 0 : repair_write_ack(&receiver, ack);
        if (size)
            coll_op_send(operation, &messages[ACK], root, operation->tag, ack, size);
        if (receiver.ended)
            break;
        bool complete = receiver.deaf || receiver.have == chunk_count(&bcast->params);
        if (!polled && !size && !operation->error)
            wait_until(bcast, complete ? ROLE_NONE : ROLE_RECEIVE, NEVER, root);
    }
    if (messages[POLL].request) { /* it is empty, so it has ended or can be cancelled */
        request_cancel(messages[POLL].request);
        receiver.polls += request_collect(messages[POLL].request, NULL) == 0;
        messages[POLL].request = NULL;
    }
    history->polls_from = receiver.polls;
    size_t held = receiver.have * bcast->params.chunk_size;
    if (receiver.deaf)
        coll_op_receive(operation, &messages[REST], root, operation->tag,
                        bcast->buffer ? bcast->buffer + held : NULL, bcast->params.size - held);
    coll_op_wait(operation, messages, MESSAGES_EACH);
    bcast->messages = NULL; /* they are on this stack */
    if (receiver.deaf)
        take_chunks(bcast, &receiver, root); /* only to learn whether it hears again */
}

/* ---- The root ---- */

struct root_state {
    struct repair_sender sender;
    struct repair_member *members;
    uint8_t (*acks)[REPAIR_ACK_MAX];
    int count;
};

static int rank_of(const struct broadcast *bcast, int member)
{
    const struct collectives *collectives = bcast->operation.collectives;

    return member_rank(collectives, collectives->index + 1 + member);
}

static struct coll_message *message_of(const struct broadcast *bcast, int member, int which)
{
    return &bcast->messages[(size_t)member * MESSAGES_EACH + (size_t)which];
}

static void send_rest_by_unicast(struct broadcast *bcast, struct root_state *root, int i)
{
    const struct peers *peers = bcast->group->peers;
    size_t held = root->members[i].have * bcast->params.chunk_size;
    int rank = rank_of(bcast, i);
    struct rank_history *history = &bcast->broadcaster->histories[rank];
    char name[PEER_NAME_MAX];

    if (!history->warned)
        log_say(peers->log, LOG_WARNING,
                "%s is deaf to rank %d's multicast to %s, and gets its broadcasts by unicast: "
                "`wireup perf mcast` looks for the cause",
                peer_name(peers, rank, name), peers->rank, bcast->group->address);
    history->warned = true;
    coll_op_send(&bcast->operation, message_of(bcast, i, REST), rank, bcast->operation.tag,
                 bcast->buffer ? bcast->buffer + held : NULL, bcast->params.size - held);
}

static void take_acks(struct broadcast *bcast, struct root_state *root, int i, int64_t now)
{
    struct coll_op *operation = &bcast->operation;
    struct repair_member *member = &root->members[i];
    struct coll_message *message = message_of(bcast, i, ACK);
    int rank = rank_of(bcast, i);

    coll_op_test(operation, message_of(bcast, i, POLL));
    coll_op_test(operation, message_of(bcast, i, REST));
    while (!member->ended && !operation->error) {
        if (!message->request) {
            coll_op_receive(operation, message, rank, operation->tag, root->acks[i],
                            REPAIR_ACK_MAX);
            message->any_size = true;
        }
        if (!coll_op_test(operation, message))
            return;
        int rc =
            repair_take_ack(&root->sender, member, reader_on(root->acks[i], message->size), now);
        if (rc < 0)
            coll_op_fail(operation, fail(-rc, "rank %d: %s", rank, error_text()), rank);
        else if (member->deaf)
            send_rest_by_unicast(bcast, root, i);
    }
}

/* Returns when the next poll is due. */
static int64_t send_polls(struct broadcast *bcast, struct root_state *root, int64_t now)
{
    int64_t next = NEVER;

    for (int i = 0; i < root->count; i++) {
        struct coll_message *message = message_of(bcast, i, POLL);
        int64_t due = repair_poll_due(&root->sender, &root->members[i]);
        if (due > now) {
            next = earlier(next, due);
        } else if (!message->request) {
            repair_poll_sent(&root->sender, &root->members[i]);
            coll_op_send(&bcast->operation, message, rank_of(bcast, i), UNSEQUENCED_TAG, NULL, 0);
        }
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
                         bcast->buffer ? bcast->buffer + at : NULL,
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

static int slowest(const struct broadcast *bcast, const struct root_state *root)
{
    int i = 0;

    while (i < root->count - 1 &&
           (root->members[i].ended || root->members[i].have > root->sender.floor))
        i++;
    return rank_of(bcast, i);
}

static void run_root(struct broadcast *bcast, struct root_state *root)
{
    struct repair_sender *sender = &root->sender;
    struct worker *worker = bcast->group->peers->worker;

    while (sender->remaining && coll_op_is_ok(&bcast->operation)) {
        struct chunk_range range = repair_next_chunks(sender);
        int64_t now = clock_now();
        bool full = range.count && !send_chunks(bcast, sender, range, now);
        if (range.count && !full) {
            discard_echoes(bcast);
            worker_progress_if_due(worker);
        }
        for (int i = 0; i < root->count; i++)
            take_acks(bcast, root, i, now);
        if (!sender->remaining || bcast->operation.error)
            break;
        if (full)
            wait_until(bcast, ROLE_SEND, NEVER, bcast->group->peers->rank);
        else if (!repair_next_chunks(sender).count)
            wait_until(bcast, ROLE_NONE, send_polls(bcast, root, now), slowest(bcast, root));
    }
}

static void send_to_all(struct broadcast *bcast)
{
    struct rank_history *histories = bcast->broadcaster->histories;
    size_t count = (size_t)bcast->operation.collectives->count - 1;
    struct root_state root;

    root.count = (int)count;
    root.members = calloc(count, sizeof *root.members);
    bcast->message_count = count * MESSAGES_EACH;
    bcast->messages = calloc(bcast->message_count, sizeof *bcast->messages);
    root.acks = malloc(count * sizeof *root.acks);
    if (root.members && bcast->messages && root.acks) {
        for (int i = 0; i < root.count; i++)
            root.members[i].polls = histories[rank_of(bcast, i)].polls_to;
        repair_sender_start(&root.sender, bcast->params, root.members, root.count);
        run_root(bcast, &root);
        coll_op_wait(&bcast->operation, bcast->messages, bcast->message_count);
        for (int i = 0; i < root.count; i++)
            histories[rank_of(bcast, i)].polls_to = root.members[i].polls;
    } else {
        coll_op_fail(&bcast->operation, fail_memory("a broadcast"), bcast->group->peers->rank);
    }
    free(root.members);
    free(bcast->messages);
    free(root.acks);
}

/* ---- Both ---- */

/* Only this root probes: N ranks that all did would each have N probes to hear. */
static int prepare(struct groups *groups, int root, int64_t deadline)
{
    struct collectives *collectives = groups->collectives;
    const struct peers *peers = collectives->proto->peers;
    struct group_options options = {
        .role = ROLE_BOTH, .transport = MCAST_TRANSPORTS, .allows_deaf = true, .prober = root};
    struct broadcaster *broadcaster =
        calloc(1, sizeof *broadcaster + (size_t)peers->size * sizeof(struct rank_history));

    if (!broadcaster)
        return collective_abort(collectives, "wu_broadcast", fail_memory("a broadcast"));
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

int groups_broadcast(struct groups *groups, int root, void *buffer, size_t size, int64_t deadline)
{
    struct collectives *collectives = groups->collectives;
    int rc = groups->broadcaster || collectives->count == 1 ? 0 : prepare(groups, root, deadline);
    struct broadcast bcast;

    if (rc < 0)
        return rc;
    if (!groups->broadcaster || !groups->broadcaster->group)
        return collective_broadcast(collectives, root, buffer, size, deadline);
    bcast.broadcaster = groups->broadcaster;
    bcast.group = bcast.broadcaster->group;
    bcast.buffer = buffer;
    /* The other half of a receiver's buffer is for repairs that it did not need. */
    size_t window = min_size(bcast.group->backlog / 2, WINDOW_MAX);
    bcast.params = (struct repair_params){size, bcast.group->max_size, window < 2 ? 2 : window};
    coll_op_begin(&bcast.operation, collectives, deadline);
    if (root == bcast.group->peers->rank)
        send_to_all(&bcast);
    else
        receive(&bcast, root);
    bcast.broadcaster->first_number += chunk_count(&bcast.params);
    return coll_op_finish(&bcast.operation, "wu_broadcast");
}

const char *groups_broadcast_method(const struct groups *groups)
{
    const struct wu_group *group = groups->broadcaster ? groups->broadcaster->group : NULL;

    return group ? mcast_transport_names[group->options.transport] : "tree";
}
