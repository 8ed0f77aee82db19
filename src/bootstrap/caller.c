/* The method behind wu_join_with: up to three of the caller's allgathers, made alike by every rank
 * whatever has gone wrong, so that none is left waiting in one. */
#include "bootstrap/share.h"
#include "util/place.h"

#include <stdlib.h>

/* The first round: a rank, and its kernel and network namespace. The same in every version. */
enum { GREETING_BYTES = 20, LENGTH_BYTES = 2 };

/* A rank without memory must still say so. For this many ranks, that takes only the stack. */
enum { RANKS_ON_STACK = 512 };

struct gathering {
    const struct boot_caller *caller;
    uint8_t *heads; /* the greetings, and then the lengths */
    uint8_t *shares;
    size_t stride;
};

static int gather(const struct boot_caller *caller, const void *mine, size_t size, uint8_t *all)
{
    int rc = caller->allgather(caller->arg, mine, size, all);

    return rc ? fail(EIO, "the allgather given to wu_join_with returned %d", rc) : 0;
}

static int find_reach(const struct boot_caller *caller, uint8_t *all, enum reach *reach)
{
    struct place place = place_here();
    uint8_t mine[GREETING_BYTES];
    struct writer writer = writer_on(mine, sizeof mine);

    put_number(&writer, (uint64_t)caller->rank, 4);
    put_number(&writer, place.kernel, 8);
    put_number(&writer, place.net_ns, 8);
    int rc = gather(caller, mine, sizeof mine, all);
    struct reader reader = reader_on(all, (size_t)caller->size * sizeof mine);
    *reach = caller->size == 1 ? REACH_NOBODY : REACH_LOCAL;
    for (int rank = 0; rc == 0 && rank < caller->size; rank++) {
        int claimed = get_int(&reader);
        uint64_t kernel = get_number(&reader, 8), network = get_number(&reader, 8);
        if (rank != caller->rank &&
            !(ids_agree(kernel, place.kernel) && ids_agree(network, place.net_ns)))
            *reach = REACH_ANYWHERE;
        if (claimed != rank)
            rc = fail(EINVAL,
                      "the allgather given to wu_join_with put the bytes of rank %d in place %d: "
                      "it must order them by the rank given to wu_join_with",
                      claimed, rank);
    }
    return rc;
}

static size_t length_of(const struct gathering *gathering, int rank)
{
    struct reader reader = reader_on(gathering->heads + (size_t)rank * LENGTH_BYTES, LENGTH_BYTES);

    return min_size(get_number(&reader, LENGTH_BYTES), SHARE_MAX);
}

static struct reader share_of(const void *arg, int rank)
{
    const struct gathering *gathering = arg;

    return reader_on(gathering->shares + (size_t)rank * gathering->stride,
                     length_of(gathering, rank));
}

/* No share is empty, so a length of 0 says that its rank has no room for the last round. */
static int gather_shares(struct gathering *gathering, const struct writer *share)
{
    const struct boot_caller *caller = gathering->caller;
    uint8_t length[LENGTH_BYTES];
    struct writer writer = writer_on(length, sizeof length);

    gathering->shares = calloc((size_t)caller->size, SHARE_MAX);
    put_number(&writer, gathering->shares ? share->size : 0, LENGTH_BYTES);
    int rc = gather(caller, length, sizeof length, gathering->heads);
    if (rc == 0 && !gathering->shares)
        return fail_memory("the ranks' cards");
    gathering->stride = share->size;
    for (int rank = 0; rc == 0 && rank < caller->size; rank++) {
        if (length_of(gathering, rank) == 0)
            rc = fail(ENOMEM, "rank %d failed: out of memory for the ranks' cards", rank);
        if (length_of(gathering, rank) > gathering->stride)
            gathering->stride = length_of(gathering, rank);
    }
    return rc < 0 ? rc : gather(caller, share->start, gathering->stride, gathering->shares);
}

static int make_rounds(struct gathering *gathering, struct boot *boot, int error)
{
    const struct boot_caller *caller = gathering->caller;
    uint8_t bytes[SHARE_MAX] = {0};
    struct writer share = writer_on(bytes, sizeof bytes);
    enum reach reach;

    if (!boot)
        share_write_failure(error, &share);
    int rc = find_reach(caller, gathering->heads, &reach);
    if (rc < 0)
        return rc;
    if (boot && (error = boot_make_card(boot, reach)) < 0)
        share_write_failure(error, &share);
    else if (boot)
        share_write(boot, &share);
    if ((rc = gather_shares(gathering, &share)) == 0 && boot)
        rc = shares_take(boot, caller->rank, caller->size, share_of, gathering);
    return rc;
}

/* With no `boot`, `error` is why there is none. */
static int take_part(const struct boot_caller *caller, struct boot *boot, int error)
{
    uint8_t few[RANKS_ON_STACK * GREETING_BYTES] = {0}, *many = NULL;

    if (caller->size > RANKS_ON_STACK && !(many = calloc((size_t)caller->size, GREETING_BYTES)))
        return fail_memory("the ranks' greetings");
    struct gathering gathering = {.caller = caller, .heads = many ? many : few};
    int rc = make_rounds(&gathering, boot, error);
    free(many);
    free(gathering.shares);
    return rc;
}

int boot_by_caller(struct boot *boot)
{
    boot->log->rank = boot->settings->rank = boot->caller->rank;
    return take_part(boot->caller, boot, 0);
}

void boot_decline(const struct boot_caller *caller, int error)
{
    take_part(caller, NULL, error);
}
