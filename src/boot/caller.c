/* The method behind wu_join_with: three of the caller's allgathers, made by every rank whatever has
 * gone wrong, so that none is left waiting in one. */
#include "base/place.h"
#include "boot/share.h"

#include <stdlib.h>

/* The first round: a rank, and its kernel and network namespace. The same in every version. */
enum { GREETING_BYTES = 20, LENGTH_BYTES = 2 };

struct gathering {
    const struct boot_caller *caller;
    uint8_t *lengths, *shares;
    size_t stride;
};

static int gather(const struct boot_caller *caller, const void *mine, size_t size, uint8_t **all)
{
    if (!(*all = calloc((size_t)caller->size, size)))
        return fail_memory("the ranks' cards");
    int rc = caller->allgather(caller->arg, mine, size, *all);
    return rc ? fail(EIO, "the allgather given to wu_join_with returned %d", rc) : 0;
}

static int find_reach(const struct boot_caller *caller, enum reach *reach)
{
    struct place place = place_here();
    uint8_t mine[GREETING_BYTES], *all;
    struct writer writer = writer_on(mine, sizeof mine);

    put_number(&writer, (uint64_t)caller->rank, 4);
    put_number(&writer, place.kernel, 8);
    put_number(&writer, place.net_ns, 8);
    int rc = gather(caller, mine, sizeof mine, &all);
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
                      "it must order "
                      "them by the rank given to wu_join_with",
                      claimed, rank);
    }
    free(all);
    return rc;
}

static size_t length_of(const struct gathering *gathering, int rank)
{
    struct reader reader =
        reader_on(gathering->lengths + (size_t)rank * LENGTH_BYTES, LENGTH_BYTES);

    return min_size(get_number(&reader, LENGTH_BYTES), SHARE_MAX);
}

static struct reader share_of(const void *arg, int rank)
{
    const struct gathering *gathering = arg;

    return reader_on(gathering->shares + (size_t)rank * gathering->stride,
                     length_of(gathering, rank));
}

static int gather_shares(struct gathering *gathering, const struct writer *share)
{
    uint8_t length[LENGTH_BYTES];
    struct writer writer = writer_on(length, sizeof length);

    put_number(&writer, share->size, LENGTH_BYTES);
    int rc = gather(gathering->caller, length, sizeof length, &gathering->lengths);
    gathering->stride = share->size;
    for (int rank = 0; rc == 0 && rank < gathering->caller->size; rank++)
        if (length_of(gathering, rank) > gathering->stride)
            gathering->stride = length_of(gathering, rank);
    return rc < 0 ? rc
                  : gather(gathering->caller, share->start, gathering->stride, &gathering->shares);
}

/* With no `boot`, `error` is why there is none. */
static int take_part(const struct boot_caller *caller, struct boot *boot, int error)
{
    struct gathering gathering = {.caller = caller};
    uint8_t bytes[SHARE_MAX] = {0};
    struct writer share = writer_on(bytes, sizeof bytes);
    enum reach reach;

    if (!boot)
        share_write_failure(error, &share);
    int rc = find_reach(caller, &reach);
    if (rc < 0)
        return rc;
    if (boot && (error = boot_make_card(boot, reach)) < 0)
        share_write_failure(error, &share);
    else if (boot)
        share_write(boot, &share);
    if ((rc = gather_shares(&gathering, &share)) == 0 && boot)
        rc = shares_take(boot, caller->rank, caller->size, share_of, &gathering);
    free(gathering.lengths);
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
