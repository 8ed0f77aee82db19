/* The `pmi1` boot method. Each PMI value costs a round trip, so PMI carries only the secret and the
 * address of a bootstrap server in rank 0. The peer addresses go through that server. */
#include "bootstrap/client.h"
#include "bootstrap/pmi.h"
#include "bootstrap/server.h"
#include "util/fd.h"
#include "util/linux.h"

#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>

#define CONTACT_KEY "wireup"

/* Null unless the program has an MPI library. */
int MPI_Initialized(int *flag) __attribute__((weak));

static atomic_bool socket_used;

/* Finds an MPI that was loaded privately too, as a Python extension's is. */
static int is_mpi(struct dl_phdr_info *object, size_t size, void *arg)
{
    const char *name = strrchr(object->dlpi_name, '/');

    (void)size, (void)arg;
    return name && strncmp(name, "/libmpi", 7) == 0 &&
           (name[7] == '.' || name[7] == '_' || strncmp(name + 7, "ch", 2) == 0);
}

/* A program that links MPI but will never start it can say so by naming the method. */
static bool mpi_needs_socket(const struct settings *settings)
{
    int started = 0;

    if (MPI_Initialized)
        MPI_Initialized(&started);
    return started || (!*settings->boot && (MPI_Initialized || dl_iterate_phdr(is_mpi, NULL)));
}

static uint64_t network_of(int fd)
{
    uint64_t cookie = 0;
    socklen_t size = sizeof cookie;

    getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
    return cookie;
}

/* A wrapper may have moved this rank out of the network namespace in which its socket was made. */
static bool is_local(const struct pmi *pmi)
{
    const char *local = env_value("MPI_LOCALNRANKS");
    int own = FD_OPEN(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    bool unmoved = network_of(own) && network_of(own) == network_of(pmi->fd);

    fd_close(&own);
    return local && strtol(local, NULL, 10) == pmi->size && unmoved;
}

static int await_all(struct boot *boot, struct pmi *pmi)
{
    int rc = pmi_barrier(pmi);

    if (rc != -ETIMEDOUT)
        return rc;
    return fail(
        ETIMEDOUT,
        "not all %d ranks came within join_timeout (%g s), and PMI does not say which are missing: "
        "every rank must call wu_join",
        pmi->size, in_seconds(boot->settings->join_timeout));
}

static int run_as_server(struct boot *boot, struct pmi *pmi, enum reach reach)
{
    uint8_t contact[SECRET_SIZE + PEER_ADDRESS_MAX];
    struct writer writer = writer_on(contact, sizeof contact);
    struct boot_server server;
    int rc;

    secret_random(boot->secret, SECRET_SIZE);
    put_bytes(&writer, boot->secret, SECRET_SIZE);
    if ((rc = rank0_server_open(&server, boot, reach)) < 0)
        return rc;
    if (!(rc = boot->addresses->write_for_server(boot->arg, reach, &writer, &server.listener)) &&
        !(rc = pmi_put(pmi, CONTACT_KEY, reader_of(&writer))) && !(rc = await_all(boot, pmi))) {
        pmi_finalize(pmi);
        rc = rank0_server_run(&server, boot);
    }
    rank0_server_close(&server);
    return rc;
}

struct server_contact {
    struct boot *boot;
    struct reader peer_address;
};

static int locate(const void *arg, struct dial_target targets[DIAL_TARGETS_MAX])
{
    const struct server_contact *contact = arg;

    return contact->boot->addresses->targets(contact->boot->arg, contact->peer_address, targets);
}

static int run_as_client(struct boot *boot, struct pmi *pmi)
{
    uint8_t bytes[SECRET_SIZE + PEER_ADDRESS_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    int rc;

    if ((rc = await_all(boot, pmi)) || (rc = pmi_get(pmi, CONTACT_KEY, &writer)))
        return rc;
    pmi_finalize(pmi);
    struct server_contact contact = {boot, reader_of(&writer)};
    get_bytes(&contact.peer_address, boot->secret, SECRET_SIZE);
    struct server_locator server = {
        .name = "rank 0",
        .locate = locate,
        .arg = &contact,
        .may_be_late = true,
        .advice =
            "Every rank must reach rank 0 during the join. If a firewall is in the way, open a "
            "range and set WIREUP_PORTS; for containers on one host, set WIREUP_RUN_DIR"};
    return boot_client_join(boot, &server);
}

static int join_over(struct boot *boot, struct pmi *pmi)
{
    int rc = pmi_open(pmi, boot->env.variable);

    if (rc < 0)
        return rc;
    if (pmi->size < 1 || pmi->size > RANKS_MAX)
        return fail(EINVAL,
                    "PMI_FD is set, but PMI_SIZE is not: pass on all of the launcher's variables");
    enum reach reach = is_local(pmi) ? REACH_LOCAL : REACH_ANYWHERE;
    if ((rc = boot_set_rank_and_size(boot, "the PMI launcher", pmi->rank, pmi->size)) ||
        (rc = boot_make_address(boot, reach)))
        return rc;
    return pmi->rank == 0 ? run_as_server(boot, pmi, reach) : run_as_client(boot, pmi);
}

int boot_by_pmi1(struct boot *boot)
{
    struct pmi pmi = {.deadline = boot->deadline, .rank = boot->env.rank, .size = boot->env.size};

    if (!boot->env.launcher)
        return fail(
            EINVAL,
            "boot=pmi1 needs PMI_FD or PMI_PORT: start the ranks with mpiexec or srun --mpi=pmi2");
    if (mpi_needs_socket(boot->settings))
        return fail(EBUSY, "this program has an MPI library, and a PMI-1 launcher serves only one "
                           "client in each process: call wu_join_with, passing MPI_Allgather. If "
                           "the program never starts MPI, set WIREUP_BOOT=pmi1");
    if (atomic_exchange(&socket_used, true))
        return fail(EBUSY, "a PMI-1 launcher serves only one join in each process: make the second "
                           "job with wu_join_with, passing the first job's wu_allgather");
    return join_over(boot, &pmi);
}
