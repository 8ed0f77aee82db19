/* Collectives, built from messages in a tag space of their own. */
#include "collective/collective.h"

#include "base/text.h"

#include <stdlib.h>

enum { STEP_REQUESTS_MAX = 4 };

/* One call. Its messages all have its sequence number as their tag. */
struct operation {
    struct collectives *collectives;
    int64_t tag, deadline;
    struct wu_request *requests[STEP_REQUESTS_MAX];
    size_t sizes[STEP_REQUESTS_MAX];
    int count;
    int error;
    char why[ERROR_MAX];
};

int collectives_open(struct collectives *collectives, struct messenger *messenger)
{
    const struct peers *peers = messenger->peers;

    *collectives =
        (struct collectives){.messenger = messenger, .count = peers->size, .index = peers->rank};
    if (peers->gone == 0)
        return 0;
    collectives->members = calloc((size_t)peers->size, sizeof *collectives->members);
    if (!collectives->members)
        return fail_memory("the list of ranks that are present");
    collectives->count = 0;
    for (int rank = 0; rank < peers->size; rank++) {
        if (rank == peers->rank)
            collectives->index = collectives->count;
        if (!peers_is_absent(peers, rank))
            collectives->members[collectives->count++] = rank;
    }
    return 0;
}

void collectives_close(struct collectives *collectives)
{
    free(collectives->members);
    free(collectives->why);
}

static int rank_at(const struct collectives *collectives, int index)
{
    index %= collectives->count;
    return collectives->members ? collectives->members[index] : index;
}

static void note_failure(struct operation *operation, int error, int culprit)
{
    if (operation->error)
        return;
    operation->error = error;
    text_copy(operation->why, sizeof operation->why, error_text());
    message_revoke(operation->collectives->messenger, operation->tag, culprit);
}

static void note_revocation(struct operation *operation)
{
    const struct messenger *messenger = operation->collectives->messenger;
    char name[PEER_NAME_MAX];

    if (UNLIKELY(operation->tag >= messenger->revoked_from))
        note_failure(
            operation,
            fail(ECONNRESET,
                 "another rank reports that %s has died, left, timed out or made a different call",
                 peer_name(messenger->peers, messenger->culprit, name)),
            messenger->culprit);
}

static void begin(struct operation *operation, struct collectives *collectives, int64_t deadline)
{
    operation->collectives = collectives;
    operation->tag = collectives->sequence++;
    operation->deadline = deadline;
    operation->count = operation->error = 0;
    engine_keep_up(collectives->messenger->engine);
    note_revocation(operation);
}

static int finish(struct operation *operation, const char *name)
{
    struct collectives *collectives = operation->collectives;

    engine_flush(collectives->messenger->engine);
    if (!operation->error)
        return 0;
    if (collectives->error)
        return fail(-collectives->error, "%s failed because an earlier collective did: %s", name,
                    collectives->why ? collectives->why : "");
    collectives->error = operation->error;
    collectives->why = strdup(operation->why);
    return fail(-operation->error, "%s failed: %s", name, operation->why);
}

static void start(struct operation *operation, bool sends, int index, void *buffer, size_t size)
{
    struct messenger *messenger = operation->collectives->messenger;
    struct wu_request **request = &operation->requests[operation->count];
    int rank = rank_at(operation->collectives, index);

    if (operation->error)
        return;
    int rc = sends ? message_send(messenger, rank, SPACE_COLLECTIVE, operation->tag, buffer, size,
                                  request)
                   : message_receive(messenger, rank, SPACE_COLLECTIVE, operation->tag, buffer,
                                     size, request);
    if (rc < 0)
        note_failure(operation, rc, messenger->peers->rank);
    else
        operation->sizes[operation->count++] = size;
}

static void collect(struct operation *operation, int i, bool late)
{
    struct wu_request *request = operation->requests[i];
    size_t expected = operation->sizes[i];
    wu_status status;
    int rc = late ? request_give_up(request, &status) : request_collect(request, &status);

    if (rc == -EMSGSIZE || (rc == 0 && status.size != expected))
        rc = fail(
            rc ? EMSGSIZE : EINVAL,
            "rank %d sent %zu bytes where %zu were due: every rank must make the same collective "
            "calls, with the same sizes",
            status.rank, status.size, expected);
    if (rc < 0)
        note_failure(operation, rc, status.rank);
    operation->count--;
    operation->requests[i] = operation->requests[operation->count];
    operation->sizes[i] = operation->sizes[operation->count];
}

/* After a failure it still waits for transfers that have begun, since they hold the caller's
 * buffer. Their other ends have been told, and finish or discard them. */
static void await_step(struct operation *operation)
{
    struct engine *engine = operation->collectives->messenger->engine;

    for (bool late = false; operation->count; late = !engine_wait(engine, operation->deadline)) {
        for (int i = operation->count - 1; i >= 0; i--)
            if (operation->requests[i]->phase == PHASE_ENDED)
                collect(operation, i, false);
        note_revocation(operation);
        for (int i = operation->count - 1; i >= 0; i--)
            if (late || (operation->error && request_cancel(operation->requests[i])))
                collect(operation, i, late);
        if (!operation->count)
            break;
    }
}

struct blocks {
    uint8_t *all;
    size_t size;
    const size_t *offsets;
};

/* A member's block runs on over those of any absent ranks after it. */
static size_t offset_at(const struct collectives *collectives, const struct blocks *blocks,
                        int index)
{
    int rank = index == collectives->count ? collectives->messenger->peers->size
                                           : rank_at(collectives, index);

    return blocks->offsets ? blocks->offsets[rank] : (size_t)rank * blocks->size;
}

/* Moves `count` blocks from `first` on: one message, and a second if they wrap round. */
static void start_blocks(struct operation *operation, const struct blocks *blocks, bool sends,
                         int partner, int first, int count)
{
    const struct collectives *collectives = operation->collectives;
    int end = first % collectives->count + count, members = collectives->count;
    size_t from = offset_at(collectives, blocks, first % members);
    size_t to = offset_at(collectives, blocks, end < members ? end : members);

    start(operation, sends, partner, to > from ? blocks->all + from : NULL, to - from);
    from = offset_at(collectives, blocks, 0);
    to = end > members ? offset_at(collectives, blocks, end - members) : from;
    if (to > from)
        start(operation, sends, partner, blocks->all + from, to - from);
}

/* Bruck's algorithm, in place: after each round a rank holds twice as many blocks, from its own on.
 */
int collective_gather(struct collectives *collectives, const char *name, void *all, size_t size,
                      const size_t *offsets, int64_t deadline)
{
    struct blocks blocks = {all, size, offsets};
    int me = collectives->index, members = collectives->count;
    struct operation operation;

    begin(&operation, collectives, deadline);
    for (int held = 1; held < members && !operation.error; held *= 2) {
        int count = held < members - held ? held : members - held;
        start_blocks(&operation, &blocks, false, me + held, me + held, count);
        start_blocks(&operation, &blocks, true, me + members - held, me, count);
        await_step(&operation);
    }
    return finish(&operation, name);
}

/* A binomial tree: a rank's parent differs from it in its lowest set bit, counting from the root.
 */
int collective_broadcast(struct collectives *collectives, int root, void *buffer, size_t size,
                         int64_t deadline)
{
    int members = collectives->count, top = collectives->members ? 0 : root;
    struct operation operation;

    while (rank_at(collectives, top) != root)
        top++;
    int me = (collectives->index - top + members) % members, bit = 1;
    while (bit < members && !(me & bit))
        bit *= 2;
    begin(&operation, collectives, deadline);
    if (me) {
        start(&operation, false, top + me - bit, buffer, size);
        await_step(&operation);
    }
    /* One child at a time, the largest subtree first, so that each has the whole link. */
    for (bit /= 2; bit > 0; bit /= 2) {
        if (me + bit >= members)
            continue;
        start(&operation, true, top + me + bit, buffer, size);
        await_step(&operation);
    }
    return finish(&operation, "wu_broadcast");
}

int collective_abort(struct collectives *collectives, const char *name, int error)
{
    struct operation operation = {.collectives = collectives, .tag = collectives->sequence++};

    note_failure(&operation, error, collectives->messenger->peers->rank);
    return finish(&operation, name);
}
