/* The `pmix` boot method: one fence collects every rank's record (allgather.h). */
#include "bootstrap/allgather.h"
#include "bootstrap/pmix_module.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
static unsigned joins; /* PMIx caches values, so each try has a key of its own */

/* What the first join learnt, so that later ones need no PMIx. A fence among ranks that have
 * finalized and come back sometimes ends without one of them, which then waits for ever
 * (OpenPMIx 4.2). */
static struct {
    int rank, size; /* the size is 0 until a join has succeeded */
    enum reach reach;
    uint8_t secret[SECRET_SIZE], job_id[JOB_ID_SIZE], rank0_address[PEER_ADDRESS_MAX];
    size_t rank0_address_size;
} first;

static void remember(const struct boot *boot, enum reach reach)
{
    struct reader peer_address = table_entry(&boot->table, 0).peer_address;

    first.rank = boot->rank;
    first.size = boot->table.size;
    first.reach = reach;
    first.rank0_address_size = peer_address.left;
    get_bytes(&peer_address, first.rank0_address, peer_address.left);
    memcpy(first.secret, boot->secret, SECRET_SIZE);
    memcpy(first.job_id, boot->table.bytes, JOB_ID_SIZE);
}

static int join_again(struct boot *boot)
{
    int rc = boot_set_rank_and_size(boot, "the PMIx server", first.rank, first.size);

    memcpy(boot->secret, first.secret, SECRET_SIZE);
    secret_hex(boot->env.job, first.job_id, JOB_ID_SIZE);
    return rc < 0 ? rc
                  : boot_again(boot, first.reach,
                               reader_on(first.rank0_address, first.rank0_address_size));
}

static int collect(struct boot *boot, const struct pmix_module *pmix, const char *key)
{
    int size = boot->settings->size, rc = 0;
    struct reader *records = calloc((size_t)size, sizeof *records);

    if (!records)
        return fail_memory("the ranks' addresses");
    for (int rank = 0; rc == 0 && rank < size; rank++) {
        void *bytes = NULL;
        const char *why = pmix->get(rank, key, &bytes, &records[rank].left);
        records[rank].at = bytes;
        if (why)
            rc = fail(
                EHOSTUNREACH,
                "PMIx has no address from rank %d (%s): every rank must call wu_join, as often "
                "as the others",
                rank, why);
    }
    if (rc == 0)
        rc = records_make_table(boot, boot->settings->rank, size, records);
    for (int rank = 0; rank < size; rank++)
        free((void *)records[rank].at);
    free(records);
    return rc;
}

static int exchange(struct boot *boot, const struct pmix_module *pmix, int rank, int size,
                    int local)
{
    uint8_t bytes[RECORD_MAX];
    struct writer record = writer_on(bytes, sizeof bytes);
    enum reach reach = local == size ? REACH_LOCAL : REACH_ANYWHERE;
    int timed_out = 0;
    char key[32];

    int rc = size < 1 || size > RANKS_MAX
                 ? fail(EINVAL, "PMIx gives %d as the job's size", size)
                 : boot_set_rank_and_size(boot, "the PMIx server", rank, size);
    if (rc == 0)
        rc = boot_make_address(boot, reach);
    if (rc == 0)
        record_write(boot, &record);
    else
        record_write_failure(rc, &record);
    snprintf(key, sizeof key, "wireup.%u", joins++);
    const char *why = pmix->fence(key, bytes, record.size, boot->deadline, &timed_out);
    if (rc < 0)
        return rc;
    if (timed_out)
        return fail(ETIMEDOUT,
                    "not all %d ranks came within join_timeout (%g s), and PMIx does not say which "
                    "are missing: every rank must call wu_join",
                    size, in_seconds(boot->settings->join_timeout));
    if (why)
        return fail(ECONNRESET, "the PMIx fence failed (%s): a rank may have ended without joining",
                    why);
    if ((rc = collect(boot, pmix, key)) == 0)
        remember(boot, reach);
    return rc;
}

static int join_first(struct boot *boot)
{
    int rank = 0, size = 0, local = 0;

    if (!boot->env.launcher)
        return fail(EINVAL, "boot=pmix needs PMIX_NAMESPACE and PMIX_RANK: start the ranks with "
                            "mpirun or srun --mpi=pmix");
    const struct pmix_module *pmix = module_load("wireup/pmix.so");
    if (!pmix)
        return fail(
            ENOSYS,
            "the launcher speaks PMIx, but wireup's pmix module cannot be loaded (%s): install "
            "libpmix, and build wireup with its headers; or use srun --mpi=pmi2, or wu_join_with",
            error_text());

    const char *why = pmix->open(&rank, &size, &local);
    if (why)
        return fail(
            EHOSTUNREACH,
            "PMIX_NAMESPACE is set, but no PMIx server answers (%s). A rank must share its network "
            "namespace with the launcher; if the variable is left over from another job, unset it",
            why);
    int rc = exchange(boot, pmix, rank, size, local);
    pmix->close(); /* launchers take an exit without this for a failure, and end the whole job */
    return rc;
}

int boot_by_pmix(struct boot *boot)
{
    pthread_mutex_lock(&one_at_a_time);
    int rc = first.size ? join_again(boot) : join_first(boot);
    pthread_mutex_unlock(&one_at_a_time);
    return rc;
}
