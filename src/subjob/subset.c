/* wu_subset: the listed processes check that their lists are the same, and name the sub-job.
 *
 * The leader is the member with the lowest incarnation, so it is the same whatever the order of the
 * list. It tells each member that it has ENTERED a call, and each member tells it the same. Members
 * ACCEPT the leader's call once they have made the sub-job, and the leader gives its verdict.
 *
 * If two processes are in calls that list each other, and the lists differ, neither call can ever
 * end. That is a conflict. A process that finds one tells all that it lists, and waits to hear the
 * same from them, since their leaders may not know of it. */
#include "proto/receive.h"
#include "proto/send.h"
#include "subjob/parent.h"
#include "util/secret.h"

#include <stdlib.h>

/* After a conflict, how long a call waits for the rest of its members, so that they fail too. */
#define WAIT_AFTER_CONFLICT (5 * SECOND)

enum note_type {
    NOTE_ENTERED,   /* with a culprit, it is in a conflict */
    NOTE_WITHDRAWN, /* the call has ended without a verdict for the reader */
    NOTE_ACCEPT,
    NOTE_SUSPECT, /* to the leader: the culprit's call differs */
    NOTE_VERDICT, /* with a culprit, that member is gone */
};

struct note {
    enum note_type type;
    uint64_t call, readers_call; /* each call has a random id, which is not 0 */
    uint64_t list_hash;
    uint64_t culprit; /* an incarnation, or 0 */
};

/* What another process has said of the call that it is in. */
struct subset_call {
    uint64_t incarnation; /* a number may come to mean another attached peer */
    uint64_t id, list_hash, conflict_with;
    uint64_t accepted;    /* the call of this process's that it has accepted */
    uint64_t told_during; /* the call of this process's during which it told of a conflict */
};

struct note_send {
    struct list link;
    struct wu_request *request;
    bool is_awaited;
    uint8_t bytes[SUBSET_NOTE_SIZE];
};

/* This process's own call. */
struct subset {
    struct parent *parent;
    struct subjob_maker *maker;
    struct members listed; /* its `peers` are ranks of the parent */
    uint64_t id, list_hash;
    int leader;
    int awaited;            /* the members before this one have said all that is needed */
    uint64_t accepted;      /* the leader's call, once a member has accepted it */
    uint64_t conflict_with; /* an incarnation, or 0 */
    uint64_t lost;          /* the same */
    int64_t give_up_at;     /* after a conflict */
    bool has_ended;
    int error; /* of this process's own, with a text */
};

static struct peers *peers_of(const struct parent *parent)
{
    return parent->context.proto->peers;
}

static uint64_t incarnation_of(const struct parent *parent, int rank)
{
    return peers_incarnation(peers_of(parent), parent_peer_of(parent, rank));
}

static bool is_leader(const struct subset *subset)
{
    return subset->leader == subset->parent->rank;
}

static void end_with(struct subset *subset, int error)
{
    subset->has_ended = true;
    if (!subset->error)
        subset->error = error;
}

/* NULL if that rank is in none, as far as this process knows. */
static struct subset_call *call_of(const struct parent *parent, int rank)
{
    struct subset_call *call = rank < parent->subset.capacity ? &parent->subset.calls[rank] : NULL;

    return call && call->id && call->incarnation == incarnation_of(parent, rank) ? call : NULL;
}

/* ---- Sending ---- */

static void send_note(struct subset *subset, int rank, enum note_type type, uint64_t culprit)
{
    struct parent *parent = subset->parent;
    const struct subset_call *call = call_of(parent, rank);
    struct note_send *send = malloc(sizeof *send);

    if (!send) {
        end_with(subset, fail_memory("a message"));
        return;
    }
    struct writer writer = writer_on(send->bytes, sizeof send->bytes);
    put_number(&writer, type, 1);
    put_number(&writer, subset->id, 8);
    put_number(&writer, call ? call->id : 0, 8);
    put_number(&writer, subset->list_hash, 8);
    put_number(&writer, culprit, 8);
    int rc = send_post(&parent->context, parent_peer_of(parent, rank), SUBSET_TAG, send->bytes,
                       writer.size, &send->request);
    if (rc < 0) {
        free(send);
        end_with(subset, rc);
        return;
    }
    send->is_awaited = type == NOTE_VERDICT || (subset->conflict_with && call);
    list_append(&parent->subset.sends, &send->link);
}

/* Frees the sends that have ended. One that is not awaited may be to a process that never calls. */
static bool awaited_notes_have_gone(void *arg)
{
    struct list *sends = &((struct parent *)arg)->subset.sends, all;
    bool have_gone = true;

    list_init(&all);
    list_move_all(&all, sends);
    for (struct list *node; (node = list_pop(&all));) {
        struct note_send *send = container_of(node, struct note_send, link);
        if (send->request->phase == PHASE_ENDED) {
            request_report(send->request, NULL);
            free(send);
        } else {
            have_gone &= !send->is_awaited;
            list_append(sends, node);
        }
    }
    return have_gone;
}

void subset_free(struct parent *parent)
{
    for (struct list *node; (node = list_pop(&parent->subset.sends));)
        free(container_of(node, struct note_send, link));
    free(parent->subset.calls);
}

/* ---- Conflicts ---- */

static void begin_conflict(struct subset *subset, uint64_t culprit)
{
    if (subset->conflict_with)
        return;
    subset->conflict_with = culprit;
    subset->give_up_at = clock_after(WAIT_AFTER_CONFLICT);
    subset->awaited = 0;
    for (int i = 0; i < subset->listed.count; i++)
        if (subset->listed.peers[i] != subset->parent->rank)
            send_note(subset, subset->listed.peers[i], NOTE_ENTERED, culprit);
}

static void accept_leaders_call(struct subset *subset, uint64_t id)
{
    const struct members *listed = &subset->listed;
    int rc = subset->maker->make(subset->maker, id, listed->peers, listed->count);

    subset->accepted = id;
    if (rc < 0)
        end_with(subset, rc);
    else if (!is_leader(subset))
        send_note(subset, subset->leader, NOTE_ACCEPT, 0);
}

/* A member that has accepted cannot be sure of a conflict. Its leader may have ended the call, and
 * the other process may only be early for the next one. */
static void look_at_call(struct subset *subset, int rank)
{
    struct subset_call *call = call_of(subset->parent, rank);

    if (!call)
        return;
    uint64_t culprit =
        call->list_hash != subset->list_hash ? call->incarnation : call->conflict_with;
    if (call->conflict_with)
        call->told_during = subset->id;
    if (culprit && (is_leader(subset) || rank == subset->leader || !subset->accepted))
        begin_conflict(subset, culprit);
    else if (culprit)
        send_note(subset, subset->leader, NOTE_SUSPECT, culprit);
    else if (rank == subset->leader && !subset->conflict_with)
        accept_leaders_call(subset, call->id);
}

/* ---- Receiving ---- */

static int remember_call(struct parent *parent, int rank, struct note note)
{
    if (rank >= parent->subset.capacity) {
        int old = parent->subset.capacity, capacity = 2 * rank + 1;
        struct subset_call *calls =
            reallocarray(parent->subset.calls, (size_t)capacity, sizeof *calls);
        if (!calls)
            return fail_memory("the calls of other ranks");
        memset(calls + old, 0, (size_t)(capacity - old) * sizeof *calls);
        parent->subset.calls = calls;
        parent->subset.capacity = capacity;
    }
    struct subset_call *call = &parent->subset.calls[rank];
    call->incarnation = incarnation_of(parent, rank);
    call->id = note.call;
    call->list_hash = note.list_hash;
    call->conflict_with = note.culprit;
    return 0;
}

/* For a note to this call from one of its members. */
static void act_on_note(struct subset *subset, int rank, struct note note)
{
    if (note.type == NOTE_ENTERED) {
        look_at_call(subset, rank);
    } else if (note.type == NOTE_WITHDRAWN) {
        subset->awaited = 0;
        if (rank == subset->leader)
            subset->accepted = 0;
    } else if (note.type == NOTE_SUSPECT && note.readers_call == subset->id && note.culprit) {
        begin_conflict(subset, note.culprit);
    } else if (note.type == NOTE_VERDICT && note.readers_call == subset->id &&
               (subset->accepted || note.culprit)) {
        subset->lost = note.culprit;
        subset->has_ended = true;
    }
}

/* Before the call has begun, its `id` is 0, and notes are only remembered. */
static void take_note(struct subset *subset, int rank, struct note note)
{
    struct subset_call *call = call_of(subset->parent, rank);
    int rc;

    if (note.type == NOTE_ENTERED && (rc = remember_call(subset->parent, rank, note)) < 0)
        end_with(subset, rc);
    else if (call && note.type == NOTE_ACCEPT)
        call->accepted = note.readers_call;
    else if (call && (note.type == NOTE_WITHDRAWN || note.type == NOTE_VERDICT))
        call->id = call->accepted = 0;
    if (subset->id && members_rank_of(&subset->listed, rank) >= 0)
        act_on_note(subset, rank, note);
}

/* Takes the notes that have come, and leaves a receive posted for the next. */
static void take_notes(struct subset *subset)
{
    struct parent *parent = subset->parent;
    struct wu_request **receive = &parent->subset.receive;

    while (!subset->has_ended && (!*receive || (*receive)->phase == PHASE_ENDED)) {
        wu_status status = {0};
        if (*receive)
            request_report(*receive, &status);
        *receive = NULL;
        struct reader reader = reader_on(parent->subset.received, SUBSET_NOTE_SIZE);
        struct note note = {.type = (enum note_type)get_number(&reader, 1)};
        note.call = get_number(&reader, 8);
        note.readers_call = get_number(&reader, 8);
        note.list_hash = get_number(&reader, 8);
        note.culprit = get_number(&reader, 8);
        if (!status.error && status.size == SUBSET_NOTE_SIZE && note.type <= NOTE_VERDICT)
            take_note(subset, status.rank, note);
        int rc = receive_post(&parent->context, WU_ANY_RANK, SUBSET_TAG, parent->subset.received,
                              SUBSET_NOTE_SIZE, receive);
        if (rc < 0)
            end_with(subset, rc);
    }
}

/* ---- Waiting ---- */

/* This call has sent it a note, so its queues exist. */
static const struct match_queues *queues_of(const struct subset *subset, int rank)
{
    struct parent *parent = subset->parent;

    return context_queues(&parent->context, parent_peer_of(parent, rank));
}

static bool awaits_all(const struct subset *subset)
{
    return is_leader(subset) || subset->conflict_with;
}

static int awaited_rank(const struct subset *subset)
{
    return awaits_all(subset) ? subset->listed.peers[subset->awaited] : subset->leader;
}

/* The culprit of a conflict may not list this process, and then says nothing to it. */
static bool has_answered(const struct subset *subset, int rank)
{
    const struct parent *parent = subset->parent;
    const struct subset_call *call = call_of(parent, rank);

    if (!subset->conflict_with)
        return call && call->accepted == subset->id;
    return incarnation_of(parent, rank) == subset->conflict_with ||
           (rank < parent->subset.capacity && parent->subset.calls[rank].told_during == subset->id);
}

/* It waits for every living member even when the call must fail. Otherwise one that came later
 * would wait for this process. */
static void check_members(struct subset *subset)
{
    for (; subset->awaited < subset->listed.count; subset->awaited++) {
        int rank = awaited_rank(subset);
        if (rank == subset->parent->rank || has_answered(subset, rank))
            continue;
        if (!queues_error(queues_of(subset, rank)))
            return;
        if (!subset->lost)
            subset->lost = incarnation_of(subset->parent, rank);
    }
    subset->has_ended = true;
}

static bool has_news(void *arg)
{
    const struct subset *subset = arg;

    return subset->parent->subset.receive->phase == PHASE_ENDED ||
           queues_error(queues_of(subset, awaited_rank(subset)));
}

static void wait_for_verdict(struct subset *subset, int64_t deadline)
{
    struct worker *worker = subset->parent->context.proto->worker;
    char name[PEER_NAME_MAX];

    for (;;) {
        take_notes(subset);
        if (!subset->has_ended && awaits_all(subset))
            check_members(subset);
        else if (!subset->has_ended && queues_error(queues_of(subset, subset->leader)))
            end_with(subset, queues_failure(queues_of(subset, subset->leader)));
        if (subset->has_ended)
            return;
        if (!worker_wait(worker, has_news, subset, earlier(deadline, subset->give_up_at)))
            break;
    }
    if (!subset->conflict_with)
        subset->error =
            fail(ETIMEDOUT, "it timed out (the timeout setting) while waiting for %s%s",
                 peer_name(peers_of(subset->parent),
                           parent_peer_of(subset->parent, awaited_rank(subset)), name),
                 is_leader(subset) ? " to call it" : ", which waits for all the other members");
}

/* ---- Starting and ending ---- */

/* Also finds the leader. */
static int read_list(struct subset *subset, const int *ranks, int count)
{
    const struct parent *parent = subset->parent;
    uint64_t lowest = UINT64_MAX;
    int rc = members_init(&subset->listed, count);

    if (rc < 0)
        return rc;
    memcpy(subset->listed.peers, ranks, (size_t)count * sizeof *ranks);
    int twice = members_sort(&subset->listed);
    if (twice >= 0)
        return fail(EINVAL, "rank %d is listed twice", ranks[twice]);
    if (members_rank_of(&subset->listed, parent->rank) < 0)
        return fail(EINVAL, "the caller, rank %d, is not listed: only the members call it",
                    parent->rank);
    for (int i = 0; i < count; i++) {
        uint64_t incarnation = incarnation_of(parent, ranks[i]);
        if (!incarnation)
            return fail(EHOSTUNREACH, "rank %d is absent", ranks[i]);
        subset->list_hash = context_name(subset->list_hash ^ incarnation, "member", NULL, 0);
        if (incarnation <= lowest) {
            lowest = incarnation;
            subset->leader = ranks[i];
        }
    }
    return 0;
}

static void enter(struct subset *subset)
{
    const struct members *listed = &subset->listed;

    secret_random(&subset->id, sizeof subset->id);
    subset->id |= 1;
    if (is_leader(subset))
        accept_leaders_call(subset, subset->id);
    for (int i = 0; i < listed->count && !subset->has_ended; i++)
        if (is_leader(subset) != (listed->peers[i] == subset->leader))
            send_note(subset, listed->peers[i], NOTE_ENTERED, 0);
    for (int i = 0; i < listed->count && !subset->has_ended; i++)
        look_at_call(subset, listed->peers[i]);
}

/* Tells all that know of this call how it has ended, and forgets their calls that end with it. */
static void say_ended(struct subset *subset)
{
    bool has_verdict = !subset->error && !subset->conflict_with;

    for (int i = 0; i < subset->listed.count; i++) {
        int rank = subset->listed.peers[i];
        struct subset_call *call = call_of(subset->parent, rank);
        if (rank == subset->parent->rank || !(awaits_all(subset) || rank == subset->leader))
            continue;
        if (!has_verdict)
            send_note(subset, rank, NOTE_WITHDRAWN, 0);
        else if (is_leader(subset))
            send_note(subset, rank, NOTE_VERDICT, subset->lost);
        if (call && (has_verdict ? is_leader(subset)
                                 : call->told_during == subset->id && call->conflict_with))
            call->id = 0;
    }
}

static int explain(const struct subset *subset)
{
    const struct parent *parent = subset->parent;
    uint64_t culprit = subset->conflict_with ? subset->conflict_with : subset->lost;
    char name[PEER_NAME_MAX] = "another process";

    if (subset->error || !culprit)
        return subset->error;
    for (int i = 0; i < subset->listed.count; i++)
        if (incarnation_of(parent, subset->listed.peers[i]) == culprit)
            peer_name(peers_of(parent), parent_peer_of(parent, subset->listed.peers[i]), name);
    if (!subset->conflict_with)
        return fail(ECONNRESET, "%s has died, has left or cannot be reached", name);
    return fail(EINVAL,
                "the members disagree: the list of %s differs from another's. Each must list the "
                "same processes in the same order",
                name);
}

int subset_run(struct parent *parent, const int *ranks, int count, struct subjob_maker *maker,
               int64_t deadline)
{
    struct worker *worker = parent->context.proto->worker;
    struct subset subset = {.parent = parent, .maker = maker, .give_up_at = NEVER};

    subset.error = read_list(&subset, ranks, count);
    if (!subset.error) {
        worker_progress(worker); /* a call that has been withdrawn is no conflict */
        take_notes(&subset);
        enter(&subset);
        wait_for_verdict(&subset, deadline);
        say_ended(&subset);
        worker_flush(worker);
        worker_wait(worker, awaited_notes_have_gone, parent, NEVER);
    }
    int rc = explain(&subset);
    members_free(&subset.listed);
    return rc;
}
