/* What each rank puts into an allgather, and the table that comes out. */
#include "bootstrap/share.h"

#include "util/release.h"
#include "util/text.h"

enum { HEAD_SIZE = RELEASE_SIZE + 2, ERRNO_LIMIT = 4096 };

struct shares {
    const struct boot *boot;
    struct reader (*share_of)(const void *, int);
    const void *arg;
};

void share_write(const struct boot *boot, struct writer *writer)
{
    uint8_t seed[SECRET_SIZE], proof[SIGNATURE_SIZE];

    secret_random(seed, sizeof seed);
    secret_sign(boot->settings->key, seed, sizeof seed, proof);
    put_number(writer, release_number(), RELEASE_SIZE);
    put_number(writer, 0, 2);
    put_bytes(writer, seed, sizeof seed);
    put_bytes(writer, proof, sizeof proof);
    put_listing(writer, &(struct listing){.card = reader_on(boot->card, boot->card_size)});
}

void share_write_failure(int error, struct writer *writer)
{
    put_number(writer, release_number(), RELEASE_SIZE);
    put_number(writer, (uint64_t)-error, 2);
    put_bytes(writer, error_text(), min_size(strlen(error_text()), SHARE_MAX - HEAD_SIZE));
}

static struct reader listing_of(const void *arg, int rank)
{
    const struct shares *shares = arg;
    struct reader share = shares->share_of(shares->arg, rank);

    get_part(&share, HEAD_SIZE + SECRET_SIZE + SIGNATURE_SIZE);
    return share;
}

static int check_share(const struct shares *shares, int rank)
{
    struct reader share = shares->share_of(shares->arg, rank), listing = listing_of(shares, rank);
    uint32_t release = (uint32_t)get_number(&share, RELEASE_SIZE);
    int error = (int)get_number(&share, 2);
    char why[ERROR_MAX];

    if (release != release_number())
        return fail(EPROTONOSUPPORT,
                    "rank %d runs wireup %s, and this process runs %s. Use one release of wireup",
                    rank, release_name(release).text, release_name(release_number()).text);
    if (error) {
        text_from_bytes(why, sizeof why, share.at, share.left);
        return fail(error < ERRNO_LIMIT ? error : EPROTO, "rank %d failed: %s", rank, why);
    }
    if (!get_listing(&listing).card.left || listing.bad || listing.left)
        return fail(EPROTO, "the card of rank %d is malformed", rank);
    return 0;
}

static bool has_other_key(const void *arg, int rank)
{
    const struct shares *shares = arg;
    const uint8_t *seed = shares->share_of(shares->arg, rank).at + HEAD_SIZE;

    return !secret_verify(shares->boot->settings->key, seed, SECRET_SIZE, seed + SECRET_SIZE);
}

int shares_take(struct boot *boot, int rank, int size, struct reader (*share_of)(const void *, int),
                const void *arg)
{
    struct shares shares = {boot, share_of, arg};
    uint8_t job_id[SECRET_SIZE] = {0};
    char ranks[ERROR_MAX / 2] = "";

    for (int each = 0; each < size; each++) {
        int rc = check_share(&shares, each);
        if (rc < 0)
            return rc;
    }
    int count = text_append_ranks(ranks, sizeof ranks, size, has_other_key, &shares);
    if (count)
        return fail(EACCES, "the key of rank%s %s differs from this rank's: give all the same key",
                    count > 1 ? "s" : "", ranks);
    const uint8_t *seed = share_of(arg, 0).at + HEAD_SIZE;
    secret_mix(boot->secret, "seed", seed, SECRET_SIZE);
    secret_mix(job_id, "job id", seed, SECRET_SIZE);
    boot->rank = rank;
    return table_build(&boot->table, job_id, size, listing_of, &shares);
}
