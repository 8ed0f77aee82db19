/* The method behind wu_join_with: up to three of the caller's allgathers, made alike by every rank
 * whatever has gone wrong, so that none is left waiting in one. */
#include "bootstrap/allgather.h"
#include "util/place.h"

#include <stdlib.h>

/* The first round: a rank, and its kernel and network namespace. The same in every version. */
enum { LOCATION_BYTES = 20, LENGTH_BYTES = 2 };

/* A rank without memory must still say so. For this many ranks, that takes only the stack. */
enum { RANKS_ON_STACK = 512 };

struct rounds {
    const struct boot_allgather *given;
    uint8_t *small; /* the greetings, and then the lengths */
    uint8_t *records;
    size_t stride;
};

static int gather(const struct boot_allgather *given, const void *mine, size_t size, uint8_t *all)
{
    int rc = given->allgather(given->arg, mine, size, all);

    return rc ? fail(EIO, "the allgather given to wu_join_with returned %d", rc) : 0;
}

static int find_reach(const struct boot_allgather *given, uint8_t *all, enum reach *reach)
{
    struct place place = place_here();
    uint8_t mine[LOCATION_BYTES];
    struct writer writer = writer_on(mine, sizeof mine);

    put_number(&writer, (uint64_t)given->rank, 4);
    put_number(&writer, place.kernel, 8);
    put_number(&writer, place.net_ns, 8);
    int rc = gather(given, mine, sizeof mine, all);
    struct reader reader = reader_on(all, (size_t)given->size * sizeof mine);
    *reach = given->size == 1 ? REACH_NOBODY : REACH_LOCAL;
    for (int rank = 0; rc == 0 && rank < given->size; rank++) {
        int claimed = get_int(&reader);
        uint64_t kernel = get_number(&reader, 8), network = get_number(&reader, 8);
        if (rank != given->rank &&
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

static size_t length_of(const struct rounds *rounds, int rank)
{
    struct reader reader = reader_on(rounds->small + (size_t)rank * LENGTH_BYTES, LENGTH_BYTES);

    return min_size(get_number(&reader, LENGTH_BYTES), RECORD_MAX);
}

static struct reader gathered_record(const void *arg, int rank)
{
    const struct rounds *rounds = arg;

    return reader_on(rounds->records + (size_t)rank * rounds->stride, length_of(rounds, rank));
}

/* No share is empty, so a length of 0 says that its rank has no room for the last round. */
static int gather_records(struct rounds *rounds, const struct writer *record)
{
    const struct boot_allgather *given = rounds->given;
    uint8_t length[LENGTH_BYTES];
    struct writer writer = writer_on(length, sizeof length);

    rounds->records = calloc((size_t)given->size, RECORD_MAX);
    put_number(&writer, rounds->records ? record->size : 0, LENGTH_BYTES);
    int rc = gather(given, length, sizeof length, rounds->small);
    if (rc == 0 && !rounds->records)
        return fail_memory("the ranks' cards");
    rounds->stride = record->size;
    for (int rank = 0; rc == 0 && rank < given->size; rank++) {
        if (length_of(rounds, rank) == 0)
            rc = fail(ENOMEM, "rank %d failed: out of memory for the ranks' cards", rank);
        if (length_of(rounds, rank) > rounds->stride)
            rounds->stride = length_of(rounds, rank);
    }
    return rc < 0 ? rc : gather(given, record->start, rounds->stride, rounds->records);
}

static int make_rounds(struct rounds *rounds, struct boot *boot, int error)
{
    const struct boot_allgather *given = rounds->given;
    uint8_t bytes[RECORD_MAX] = {0};
    struct writer record = writer_on(bytes, sizeof bytes);
    enum reach reach;

    if (!boot)
        record_write_failure(error, &record);
    int rc = find_reach(given, rounds->small, &reach);
    if (rc < 0)
        return rc;
    if (boot && (error = boot_make_card(boot, reach)) < 0)
        record_write_failure(error, &record);
    else if (boot)
        record_write(boot, &record);
    if ((rc = gather_records(rounds, &record)) == 0 && boot)
        rc = records_make_table(boot, given->rank, given->size, gathered_record, rounds);
    return rc;
}

/* With no `boot`, `error` is why there is none. */
static int take_part(const struct boot_allgather *given, struct boot *boot, int error)
{
    uint8_t few[RANKS_ON_STACK * LOCATION_BYTES] = {0}, *many = NULL;

    if (given->size > RANKS_ON_STACK && !(many = calloc((size_t)given->size, LOCATION_BYTES)))
        return fail_memory("the ranks' greetings");
    struct rounds rounds = {.given = given, .small = many ? many : few};
    int rc = make_rounds(&rounds, boot, error);
    free(many);
    free(rounds.records);
    return rc;
}

int boot_by_allgather(struct boot *boot)
{
    boot->log->rank = boot->settings->rank = boot->allgather->rank;
    return take_part(boot->allgather, boot, 0);
}

void boot_decline(const struct boot_allgather *given, int error)
{
    take_part(given, NULL, error);
}
