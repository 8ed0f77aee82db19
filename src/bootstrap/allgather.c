/* Joins through an allgather: the ranks' records, and the method behind wu_join_with. */
#include "bootstrap/allgather.h"

#include "util/place.h"
#include "util/release.h"
#include "util/text.h"

#include <stdlib.h>

enum { RECORD_HEADER_SIZE = RELEASE_SIZE + 2, ERRNO_LIMIT = 4096 };

struct gathered_records {
    const struct boot *boot;
    const struct reader *all;
};

void record_write(const struct boot *boot, struct writer *writer)
{
    uint8_t seed[SECRET_SIZE], proof[SIGNATURE_SIZE];

    secret_random(seed, sizeof seed);
    secret_sign(boot->settings->key, seed, sizeof seed, proof);
    put_number(writer, release_number(), RELEASE_SIZE);
    put_number(writer, 0, 2);
    put_bytes(writer, seed, sizeof seed);
    put_bytes(writer, proof, sizeof proof);
    put_table_entry(writer, &(struct table_entry){.peer_address = boot->own_address});
}

void record_write_failure(int error, struct writer *writer)
{
    put_number(writer, release_number(), RELEASE_SIZE);
    put_number(writer, (uint64_t)-error, 2);
    put_bytes(writer, error_text(),
              min_size(strlen(error_text()), RECORD_MAX - RECORD_HEADER_SIZE));
}

static struct reader entry_of(const void *arg, int rank)
{
    const struct gathered_records *records = arg;
    struct reader record = records->all[rank];

    get_part(&record, RECORD_HEADER_SIZE + SECRET_SIZE + SIGNATURE_SIZE);
    return record;
}

/* The rank whose record has this index in the allgather. */
static int rank_at(const struct boot *boot, int index)
{
    return boot->allgather && boot->allgather->job_ranks ? boot->allgather->job_ranks[index]
                                                         : index;
}

static struct reader entry_or_absent(const void *arg, int rank)
{
    const struct boot *boot = ((const struct gathered_records *)arg)->boot;

    for (int index = 0; index < boot->allgather->size; index++)
        if (rank_at(boot, index) == rank)
            return entry_of(arg, index);
    return (struct reader){0};
}

static int check_record(const struct gathered_records *records, int index)
{
    struct reader record = records->all[index], entry = entry_of(records, index);
    int rank = rank_at(records->boot, index);
    uint32_t release = (uint32_t)get_number(&record, RELEASE_SIZE);
    int error = (int)get_number(&record, 2);
    char why[ERROR_MAX];

    if (release != release_number())
        return fail(EPROTONOSUPPORT,
                    "rank %d runs wireup %s, and this process runs %s. Use one release of wireup",
                    rank, release_name(release).text, release_name(release_number()).text);
    if (error) {
        text_from_bytes(why, sizeof why, record.at, record.left);
        return fail(error < ERRNO_LIMIT ? error : EPROTO, "rank %d failed: %s", rank, why);
    }
    if (!get_table_entry(&entry).peer_address.left || entry.bad || entry.left)
        return fail(EPROTO, "the address of rank %d is malformed", rank);
    return 0;
}

static bool has_other_key(const void *arg, int rank)
{
    const struct gathered_records *records = arg;
    const uint8_t *seed = records->all[rank].at + RECORD_HEADER_SIZE;

    return !secret_verify(records->boot->settings->key, seed, SECRET_SIZE, seed + SECRET_SIZE);
}

int records_make_table(struct boot *boot, int rank, int size, const struct reader *all)
{
    struct gathered_records records = {boot, all};
    uint8_t job_id[SECRET_SIZE] = {0};
    char ranks[ERROR_MAX / 2] = "";

    for (int each = 0; each < size; each++) {
        int rc = check_record(&records, each);
        if (rc < 0)
            return rc;
    }
    int count = text_append_ranks(ranks, sizeof ranks, size, has_other_key, &records);
    if (count)
        return fail(EACCES, "the key of rank%s %s differs from this rank's: give all the same key",
                    count > 1 ? "s" : "", ranks);
    const uint8_t *seed = all[0].at + RECORD_HEADER_SIZE;
    secret_mix(boot->secret, "seed", seed, SECRET_SIZE);
    secret_mix(job_id, "job id", seed, SECRET_SIZE);
    boot->rank = rank_at(boot, rank);
    if (boot->allgather && boot->allgather->job_ranks)
        return table_build(&boot->table, job_id, boot->allgather->job_size, entry_or_absent,
                           &records);
    return table_build(&boot->table, job_id, size, entry_of, &records);
}

int boot_alone(struct boot *boot)
{
    uint8_t bytes[RECORD_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    int rc = boot_make_address(boot, REACH_NOBODY);

    if (rc < 0)
        return rc;
    record_write(boot, &writer);
    struct reader record = reader_of(&writer);
    return records_make_table(boot, 0, 1, &record);
}

/* ---- wu_join_with ----
 *
 * It makes up to three of the program's allgathers: where the ranks are, the lengths of their
 * records, and the records. Every rank makes the same calls whatever has gone wrong, so that none
 * is left waiting in one. */

/* The first round has a rank, and its kernel and network namespace, in every release alike. */
enum { LOCATION_BYTES = 20, LENGTH_BYTES = 2 };

/* A rank without memory must still take part to say so. Up to this size, the stack is enough. */
enum { RANKS_ON_STACK = 512 };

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

/* Leaves in *records one block of memory: a reader for each rank, and then the bytes. No record is
 * empty, so a length of 0 says that its rank has no memory for the last round. */
static int gather_records(const struct boot_allgather *given, const struct writer *own,
                          uint8_t *scratch, struct reader **records)
{
    struct reader lengths = reader_on(scratch, (size_t)given->size * LENGTH_BYTES);
    struct reader *all = *records = calloc((size_t)given->size, sizeof *all + RECORD_MAX);
    uint8_t length[LENGTH_BYTES];
    struct writer writer = writer_on(length, sizeof length);
    size_t stride = own->size;

    put_number(&writer, all ? own->size : 0, LENGTH_BYTES);
    int rc = gather(given, length, sizeof length, scratch);
    if (rc < 0 || !all)
        return rc < 0 ? rc : fail_memory("the ranks' addresses");
    for (int rank = 0; rank < given->size; rank++) {
        all[rank].left = min_size(get_number(&lengths, LENGTH_BYTES), RECORD_MAX);
        if (!all[rank].left)
            return fail(ENOMEM, "rank %d failed: out of memory for the ranks' addresses", rank);
        if (all[rank].left > stride)
            stride = all[rank].left;
    }
    uint8_t *bytes = (uint8_t *)(all + given->size);
    for (int rank = 0; rank < given->size; rank++)
        all[rank].at = bytes + (size_t)rank * stride;
    return gather(given, own->start, stride, bytes);
}

/* `scratch` takes the results of the first round, and then of the second. */
static int make_rounds(const struct boot_allgather *given, struct boot *boot, int error,
                       uint8_t *scratch)
{
    uint8_t bytes[RECORD_MAX] = {0};
    struct writer record = writer_on(bytes, sizeof bytes);
    struct reader *records;
    enum reach reach;

    if (!boot)
        record_write_failure(error, &record);
    int rc = find_reach(given, scratch, &reach);
    if (rc < 0)
        return rc;
    if (boot && (error = boot_make_address(boot, reach)) < 0)
        record_write_failure(error, &record);
    else if (boot)
        record_write(boot, &record);
    if ((rc = gather_records(given, &record, scratch, &records)) == 0 && boot)
        rc = records_make_table(boot, given->rank, given->size, records);
    free(records);
    return rc;
}

/* With no `boot`, `error` is why there is none. */
static int take_part(const struct boot_allgather *given, struct boot *boot, int error)
{
    uint8_t few[RANKS_ON_STACK * LOCATION_BYTES] = {0}, *many = NULL;

    if (given->size > RANKS_ON_STACK && !(many = calloc((size_t)given->size, LOCATION_BYTES)))
        return fail_memory("the ranks' locations");
    int rc = make_rounds(given, boot, error, many ? many : few);
    free(many);
    return rc;
}

int boot_by_allgather(struct boot *boot)
{
    boot->log->rank = boot->settings->rank = rank_at(boot, boot->allgather->rank);
    return take_part(boot->allgather, boot, 0);
}

void boot_decline(const struct boot_allgather *given, int error)
{
    take_part(given, NULL, error);
}
