/* What each rank puts into an allgather, and the table that comes out. */
#include "bootstrap/allgather.h"

#include "util/release.h"
#include "util/text.h"

enum { RECORD_HEADER_SIZE = RELEASE_SIZE + 2, ERRNO_LIMIT = 4096 };

struct gathered_records {
    const struct boot *boot;
    struct reader (*record_of)(const void *, int);
    const void *arg;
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
    put_table_entry(writer, &(struct table_entry){.card = reader_on(boot->card, boot->card_size)});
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
    struct reader record = records->record_of(records->arg, rank);

    get_part(&record, RECORD_HEADER_SIZE + SECRET_SIZE + SIGNATURE_SIZE);
    return record;
}

static int check_record(const struct gathered_records *records, int rank)
{
    struct reader record = records->record_of(records->arg, rank), entry = entry_of(records, rank);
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
    if (!get_table_entry(&entry).card.left || entry.bad || entry.left)
        return fail(EPROTO, "the card of rank %d is malformed", rank);
    return 0;
}

static bool has_other_key(const void *arg, int rank)
{
    const struct gathered_records *records = arg;
    const uint8_t *seed = records->record_of(records->arg, rank).at + RECORD_HEADER_SIZE;

    return !secret_verify(records->boot->settings->key, seed, SECRET_SIZE, seed + SECRET_SIZE);
}

int records_make_table(struct boot *boot, int rank, int size,
                       struct reader (*record_of)(const void *, int), const void *arg)
{
    struct gathered_records records = {boot, record_of, arg};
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
    const uint8_t *seed = record_of(arg, 0).at + RECORD_HEADER_SIZE;
    secret_mix(boot->secret, "seed", seed, SECRET_SIZE);
    secret_mix(job_id, "job id", seed, SECRET_SIZE);
    boot->rank = rank;
    return table_build(&boot->table, job_id, size, entry_of, &records);
}
