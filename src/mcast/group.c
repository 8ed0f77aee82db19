/* A group's datagrams: sending, receiving, waiting and counting. */
#include "mcast/group.h"

#include <endian.h>
#include <stdlib.h>

enum { STANDALONE_SENDERS_MAX = 4096, PEEK_DATAGRAMS_MAX = 4096 };

/* For datagrams that are still on their way when their sender is seen to have gone. */
#define LATE_DATAGRAM_TIME (100 * MILLISECOND)

void groups_open(struct groups *groups, struct collectives *collectives)
{
    *groups = (struct groups){.collectives = collectives};
    list_init(&groups->all);
}

void groups_close(struct groups *groups)
{
    list_each(node, &groups->all)
        group_close(container_of(node, struct wu_group, link));
    free(groups->broadcaster);
}

static enum group_role awaited_roles(const struct wu_group *group)
{
    return (group->waiting_senders ? ROLE_SEND : ROLE_NONE) |
           (group->waiting_receivers ? ROLE_RECEIVE : ROLE_NONE);
}

static void signal_ready(struct wu_group *group)
{
    group->ready_count++;
    worker_signal(group->peers->worker);
}

/* The watch stays on from one wait to the next, and is turned off only if it fires in between. */
static void on_ready(struct watch *watch, uint32_t events)
{
    struct wu_group *group = container_of(watch, struct wu_group, watch);

    (void)events;
    if (awaited_roles(group))
        signal_ready(group);
    else
        poller_change(&group->peers->worker->poller, watch, 0);
}

static bool arm(struct wu_group *group, enum group_role awaited)
{
    uint32_t events = group->endpoint->transport->arm(group->endpoint, awaited);

    if (events)
        poller_change(&group->peers->worker->poller, &group->watch, events);
    return events;
}

static bool hook_poll(struct poll_source *hook)
{
    struct wu_group *group = container_of(hook, struct wu_group, hook);

    if (!group->waiting_receivers || !group_peek(group))
        return false;
    signal_ready(group);
    return true;
}

static bool hook_arm(struct poll_source *hook)
{
    struct wu_group *group = container_of(hook, struct wu_group, hook);

    if (arm(group, awaited_roles(group)))
        return true;
    signal_ready(group);
    return false;
}

static const struct poll_source_ops hook_ops = {.poll = hook_poll, .arm = hook_arm};

void group_await(struct wu_group *group, enum group_role awaited)
{
    group->waiting_senders = (awaited & ROLE_SEND) != 0;
    group->waiting_receivers = (awaited & ROLE_RECEIVE) != 0;
    group->ready_count = 0;
    if (awaited & ROLE_SEND)
        hook_arm(&group->hook);
}

bool group_poll(struct wu_group *group)
{
    return hook_poll(&group->hook) || group->ready_count;
}

bool group_arm(struct wu_group *group)
{
    return !group->ready_count && (!awaited_roles(group) || hook_arm(&group->hook));
}

struct group_condition {
    const struct wu_group *group;
    unsigned ready_count; /* the group's, when the wait began */
    bool (*is_met)(void *arg);
    void *arg;
};

static bool is_ready_or_met(void *arg)
{
    const struct group_condition *condition = arg;

    return condition->group->ready_count != condition->ready_count ||
           (condition->is_met && condition->is_met(condition->arg));
}

/* `change` is 1 or -1. The hook is there while any thread waits. */
static void count_waiter(struct wu_group *group, enum group_role awaited, int change)
{
    bool had_any = awaited_roles(group);

    group->waiting_senders += awaited & ROLE_SEND ? change : 0;
    group->waiting_receivers += awaited & ROLE_RECEIVE ? change : 0;
    if (!awaited_roles(group))
        worker_remove_hook(&group->hook);
    else if (!had_any)
        worker_add_hook(group->peers->worker, &group->hook, &hook_ops);
}

/* As group_wait, with the result of worker_wait_until. */
static int wait_for_role(struct wu_group *group, enum group_role awaited, bool (*is_met)(void *arg),
                         void *arg, int64_t deadline, bool is_interruptible)
{
    struct worker *worker = group->peers->worker;
    struct group_condition condition = {group, group->ready_count, is_met, arg};

    if (!group->endpoint)
        awaited = ROLE_NONE;
    count_waiter(group, awaited, 1);
    /* Input is polled for, but room is only ever announced. */
    if (awaited & ROLE_SEND && !arm(group, awaited_roles(group))) {
        signal_ready(group);
        worker_progress(
            worker); /* the caller will try again at once, and must not starve the job */
    }
    int rc = worker_wait_until(worker, is_ready_or_met, &condition, deadline, is_interruptible);
    count_waiter(group, awaited, -1);
    /* A flood of foreign datagrams keeps the endpoint ready, and must not defeat the deadline. */
    return rc == 0 && deadline != NEVER && clock_now() >= deadline ? -ETIMEDOUT : rc;
}

bool group_wait(struct wu_group *group, enum group_role awaited, bool (*is_met)(void *arg),
                void *arg, int64_t deadline)
{
    return wait_for_role(group, awaited, is_met, arg, deadline, false) == 0;
}

bool groups_arm(struct groups *groups)
{
    list_each(node, &groups->all) {
        struct wu_group *group = container_of(node, struct wu_group, link);
        if (!group->internal && group->options.role & ROLE_RECEIVE &&
            (group_peek(group) || !arm(group, ROLE_RECEIVE)))
            return false;
    }
    return true;
}

int group_attach(struct wu_group *group, struct mcast_endpoint *endpoint)
{
    group->endpoint = endpoint;
    return poller_add(&group->peers->worker->poller, &group->watch, endpoint->fd, 0, on_ready);
}

void group_detach(struct wu_group *group)
{
    if (!group->endpoint)
        return;
    poller_remove(&group->peers->worker->poller, &group->watch);
    group->endpoint->transport->close(group->endpoint);
    group->endpoint = NULL;
    group->packet_count = group->packet_index = 0;
    group->has_next = false;
}

void group_close(struct wu_group *group)
{
    group_detach(group);
    list_remove(&group->link);
    free(group->roles);
    free(group->sources);
    free(group);
}

int group_put(struct wu_group *group, uint64_t number, const uint8_t *data, size_t size,
              size_t each)
{
    uint8_t headers[BURST_MAX][DATAGRAM_HEADER];
    struct burst burst = {.headers = (const uint8_t(*)[DATAGRAM_HEADER])headers,
                          .data = data ? data : headers[0],
                          .size = min_size(size, BURST_MAX * each),
                          .each = each};

    burst.count = size ? (int)((burst.size + each - 1) / each) : 1;
    for (int i = 0; i < burst.count; i++) {
        memcpy(headers[i], &(uint64_t){htole64(group->id)}, 8);
        memcpy(headers[i] + 8, &(uint32_t){htole32(group->sender_id)}, 4);
        memcpy(headers[i] + 12, &(uint64_t){htole64(number + (uint64_t)i)}, 8);
    }
    return group->endpoint->transport->send(group->endpoint, &burst);
}

int group_send(struct wu_group *group, const void *data, size_t size, size_t each, int64_t deadline)
{
    const uint8_t *at = data;

    for (;;) {
        int sent = group_put(group, group->next_number, at, size, each);
        if (sent < 0)
            return sent;
        group->next_number += (uint64_t)sent;
        if (sent && (size_t)sent * each >= size)
            break;
        if (sent) {
            at += (size_t)sent * each;
            size -= (size_t)sent * each;
        } else if (!group_wait(group, ROLE_SEND, NULL, NULL, deadline)) {
            return fail(ETIMEDOUT,
                        "rank %d timed out (the timeout setting) with %zu bytes left to send to "
                        "%s: %s takes no more. Check that its link is up",
                        group->peers->rank, size, group->address, group->endpoint->device);
        }
    }
    worker_progress_if_due(group->peers->worker);
    return 0;
}

/* Standalone senders get their numbers as they are first heard. */
static int find_standalone_sender(struct wu_group *group, uint32_t sender_id, uint64_t number,
                                  uint32_t drops)
{
    int count = group->source_count;

    if (count && group->sources[group->last_source].sender_id == sender_id)
        return group->last_source;
    for (int i = 0; i < count; i++)
        if (group->sources[i].sender_id == sender_id)
            return group->last_source = i;
    struct group_source *sources =
        count < STANDALONE_SENDERS_MAX
            ? realloc(group->sources, ((size_t)count + 1) * sizeof *sources)
            : NULL;
    if (!sources)
        return -1;
    sources[count] =
        (struct group_source){.sender_id = sender_id, .next = number, .drops = drops, .heard = 1};
    group->sources = sources;
    return group->last_source = group->source_count++;
}

/* The kernel counts the packets that it drops, and one packet may hold many datagrams. So that
 * count says only whether this host caused a gap. The datagrams' numbers give its size. */
static void account(struct wu_group *group, struct group_source *source, uint64_t number,
                    uint32_t drops)
{
    source->received++;
    if (UNLIKELY(drops != group->drops)) {
        group->all_drops += (uint32_t)(drops - group->drops);
        group->drops = drops;
    }
    if (number < source->next)
        return;
    if (UNLIKELY(drops != source->drops)) {
        int64_t most = (int64_t)(uint32_t)(drops - source->drops) * group->endpoint->per_drop;
        source->host_drops += earlier((int64_t)(number - source->next), most);
        source->drops = drops;
    }
    source->next = number + 1;
}

/* Makes a datagram group->next, unless it is foreign, our own, or a probe. */
static void classify(struct wu_group *group, const struct mcast_packet *packet, size_t size)
{
    const uint8_t *bytes = packet->bytes;
    uint32_t drops = packet->drops;
    uint64_t id = 0, number = 0;
    uint32_t sender_id = 0;
    int rank = -1;

    if (size >= DATAGRAM_HEADER) {
        memcpy(&id, bytes, 8);
        memcpy(&sender_id, bytes + 8, 4);
        memcpy(&number, bytes + 12, 8);
        sender_id = le32toh(sender_id);
        number = le64toh(number);
    }
    if (size >= DATAGRAM_HEADER && le64toh(id) == group->id) {
        if (sender_id == group->sender_id)
            return;
        if (group->options.standalone)
            rank =
                number <= INT64_MAX ? find_standalone_sender(group, sender_id, number, drops) : -1;
        else if (sender_id < (uint32_t)group->source_count && group->roles[sender_id] & ROLE_SEND)
            rank = (int)sender_id;
    }
    if (UNLIKELY(rank < 0 || (number > INT64_MAX && number != PROBE_NUMBER))) {
        group->foreign++;
        if (group->on_foreign)
            group->on_foreign(group->foreign_arg, packet, size);
        return;
    }
    size -= DATAGRAM_HEADER;
    if (UNLIKELY(number == PROBE_NUMBER)) {
        if (size > group->sources[rank].heard)
            group->sources[rank].heard = (uint32_t)size;
        worker_signal(group->peers->worker);
    } else {
        account(group, &group->sources[rank], number, drops);
        group->next = (struct datagram){bytes + DATAGRAM_HEADER, size, number, rank};
        group->has_next = true;
    }
}

int group_peek(struct wu_group *group)
{
    /* The bound keeps a flood of foreign datagrams from holding up the caller. */
    for (int seen = 0; !group->has_next; seen++) {
        if (group->packet_index == group->packet_count) {
            int count = seen < PEEK_DATAGRAMS_MAX
                            ? group->endpoint->transport->receive(group->endpoint, group->packets)
                            : 0;
            if (count <= 0)
                return count;
            group->packet_index = 0;
            group->packet_count = count;
        }
        struct mcast_packet *packet = &group->packets[group->packet_index];
        uint32_t size = packet->each && packet->each < packet->size ? packet->each : packet->size;
        classify(group, packet, size);
        packet->bytes += size;
        packet->size -= size;
        group->packet_index += !packet->size;
    }
    return 1;
}

/* One living sender is reason enough to wait, so only one is watched at a time. */
static bool no_sender_is_left(void *arg)
{
    struct wu_group *group = arg;
    struct peers *peers = group->peers;

    for (; group->watched_sender < peers->size; group->watched_sender++) {
        int rank = group->watched_sender;
        if (rank == peers->rank || !(group->roles[rank] & ROLE_SEND))
            continue;
        struct peer *peer = peers_get(peers, rank);
        if (peer)
            peer_want(peer);
        if (!peer || !peer_is_gone(peer))
            return false;
    }
    return true;
}

static int await_datagram(struct wu_group *group, int64_t deadline)
{
    bool no_sender = false;
    int rc = 0;

    for (bool more = true; !rc && more; rc = group_peek(group)) {
        bool watches_senders = deadline == NEVER && !group->options.standalone;
        if (watches_senders && no_sender_is_left(group)) {
            no_sender = true;
            deadline = clock_after(LATE_DATAGRAM_TIME);
        }
        int waited = wait_for_role(group, deadline ? ROLE_RECEIVE : ROLE_NONE,
                                   watches_senders && !no_sender ? no_sender_is_left : NULL, group,
                                   deadline, true);
        if (waited == -EINTR)
            return fail_interrupted();
        more = waited == 0;
        if (!deadline)
            break;
    }
    if (rc)
        return rc;
    return no_sender ? fail(ECONNRESET,
                            "rank %d would wait for ever on the group %s: no other rank that sends "
                            "to it is left",
                            group->peers->rank, group->address)
                     : fail(ETIMEDOUT, "the time limit passed, and no datagram has come");
}

int group_receive(struct wu_group *group, struct datagram *datagram, int timeout_ms)
{
    if (group->packet_index == group->packet_count)
        worker_progress_if_due(group->peers->worker);

    int rc = group_peek(group);
    if (rc == 0)
        rc = await_datagram(group, timeout_ms < 0 ? NEVER
                                   : timeout_ms   ? clock_after(timeout_ms * MILLISECOND)
                                                  : 0);
    if (rc < 0)
        return rc;
    *datagram = group->next;
    group->has_next = false;
    return 0;
}

/* ---- Counters ---- */

static bool is_reachable(const struct wu_group *group, int rank)
{
    const struct group_source *source = &group->sources[rank];

    if (group->options.standalone)
        return true;
    if (rank != group->peers->rank && group->roles[rank] & ROLE_SEND &&
        group->options.role & ROLE_RECEIVE)
        return source->heard;
    return group->roles[rank] && !source->deaf;
}

static int64_t count_reachable(const struct wu_group *group, int rank)
{
    if (rank != WU_ANY_RANK)
        return is_reachable(group, rank);
    for (rank = 0; rank < group->source_count; rank++)
        if (group->sources[rank].deaf)
            return 0;
    return 1;
}

static int64_t count_drops(struct wu_group *group, int rank, bool recent)
{
    struct mcast_endpoint *endpoint = group->endpoint;

    if (!endpoint || !endpoint->per_drop)
        return fail(ENOENT, "rank %d has no count of the datagrams that its host dropped",
                    group->peers->rank);
    uint32_t now = endpoint->transport->drops(endpoint);
    int64_t since = (uint32_t)(now - (rank < 0 ? group->drops : group->sources[rank].drops));
    int64_t placed = 0;

    if (recent)
        return since;
    if (rank != WU_ANY_RANK)
        return group->sources[rank].host_drops;
    for (int i = 0; i < group->source_count; i++)
        placed += group->sources[i].host_drops;
    return later(placed, group->all_drops) + since;
}

int64_t group_count(struct wu_group *group, int rank, const char *name)
{
    int64_t received = 0;

    if (strcmp(name, "reachable") == 0)
        return count_reachable(group, rank);
    if (strcmp(name, "host_drops") == 0 || strcmp(name, "recent_drops") == 0)
        return count_drops(group, rank, *name == 'r');
    if (strcmp(name, "foreign") == 0)
        return rank == WU_ANY_RANK ? group->foreign : 0;
    if (strcmp(name, "received") != 0)
        return fail(ENOENT,
                    "a group has no counter \"%.40s\": there are reachable, received, host_drops, "
                    "recent_drops and foreign",
                    name);
    for (int i = 0; i < group->source_count; i++)
        if (rank == WU_ANY_RANK || rank == i)
            received += group->sources[i].received - (group->has_next && group->next.rank == i);
    return received;
}
