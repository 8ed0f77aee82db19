/* The pmix module: the only code that calls OpenPMIx. */
#include "bootstrap/pmix_module.h"
#include "util/clock.h"

#include <limits.h>
#include <pmix.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

enum { GET_SECONDS = 10 };

static pmix_proc_t self;

static const char *words(pmix_status_t status)
{
    return status == PMIX_SUCCESS ? NULL : PMIx_Error_string(status);
}

static pmix_status_t get_value(pmix_rank_t rank, const char *key, pmix_data_type_t type,
                               pmix_value_t **value)
{
    pmix_info_t limit = {.key = PMIX_TIMEOUT,
                         .value = {.type = PMIX_INT, .data.integer = GET_SECONDS}};
    pmix_proc_t owner = self;

    owner.rank = rank;
    pmix_status_t status = PMIx_Get(&owner, key, &limit, 1, value);
    if (status != PMIX_SUCCESS || (*value)->type == type)
        return status;
    PMIX_VALUE_RELEASE(*value);
    return PMIX_ERR_TYPE_MISMATCH;
}

static pmix_status_t get_count(const char *key, int *count)
{
    pmix_value_t *value;
    pmix_status_t status = get_value(PMIX_RANK_WILDCARD, key, PMIX_UINT32, &value);

    *count = 0;
    if (status == PMIX_SUCCESS) {
        *count = (int)value->data.uint32;
        PMIX_VALUE_RELEASE(value);
    }
    return status;
}

static void close_client(void)
{
    PMIx_Finalize(NULL, 0);
}

/* Without a server PMIx leaves a job of one, which a second PMIx_Init would pass off as ours, and
 * on which PMIx_Finalize crashes (4.2.2). So that failure stands for good. */
static pmix_status_t start_client(void)
{
    static bool unreachable;
    sigset_t all, before;

    if (unreachable)
        return PMIX_ERR_UNREACH;
    /* PMIx starts a thread, which must not take the program's signals. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pmix_status_t status = PMIx_Init(&self, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    unreachable = status == PMIX_ERR_UNREACH;
    return status;
}

static const char *open_client(int *rank, int *size, int *local)
{
    pmix_status_t status = start_client();

    if (status != PMIX_SUCCESS)
        return words(status);
    if ((status = get_count(PMIX_JOB_SIZE, size)) != PMIX_SUCCESS) {
        close_client();
        return words(status);
    }
    *rank = (int)self.rank;
    get_count(PMIX_LOCAL_SIZE, local);
    return NULL;
}

/* Runs in PMIx's thread, perhaps after await_all has given up. A socket of its own lets it report
 * without sharing any memory. */
static void on_fenced(pmix_status_t status, void *socket)
{
    send((int)(intptr_t)socket, &status, sizeof status, MSG_NOSIGNAL);
    close((int)(intptr_t)socket);
}

/* Servers need not honour PMIX_TIMEOUT in a fence, so the time limit is our own. */
static pmix_status_t await_all(int64_t deadline)
{
    static const pmix_info_t collect = {.key = PMIX_COLLECT_DATA,
                                        .value = {.type = PMIX_BOOL, .data.flag = true}};
    int ends[2], ready;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return PMIX_ERR_OUT_OF_RESOURCE;
    void *socket = (void *)(intptr_t)ends[1]; // NOLINT(performance-no-int-to-ptr)
    pmix_status_t status = PMIx_Fence_nb(NULL, 0, &collect, 1, on_fenced, socket);
    if (status != PMIX_SUCCESS) /* then PMIx does not call back */
        on_fenced(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, socket);
    do {
        int64_t left = later(deadline - clock_now(), 0) / MILLISECOND + 1;
        ready = poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, (int)earlier(left, INT_MAX));
    } while (ready <= 0 && clock_now() < deadline);
    if (recv(ends[0], &status, sizeof status, MSG_DONTWAIT) != sizeof status)
        status = PMIX_ERR_TIMEOUT;
    close(ends[0]);
    return status;
}

static const char *put_and_fence(const char *key, const void *value, size_t size, int64_t deadline,
                                 int *timed_out)
{
    pmix_value_t bytes = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)value, size}};
    pmix_status_t status = PMIx_Put(PMIX_GLOBAL, key, &bytes);

    if (status == PMIX_SUCCESS && (status = PMIx_Commit()) == PMIX_SUCCESS)
        status = await_all(deadline);
    *timed_out = status == PMIX_ERR_TIMEOUT;
    return words(status);
}

static const char *get_bytes(int rank, const char *key, void **bytes, size_t *size)
{
    pmix_value_t *value;
    pmix_status_t status = get_value((pmix_rank_t)rank, key, PMIX_BYTE_OBJECT, &value);

    if (status != PMIX_SUCCESS)
        return words(status);
    *size = value->data.bo.size;
    if ((*bytes = malloc(*size + 1)) && *size)
        memcpy(*bytes, value->data.bo.bytes, *size);
    PMIX_VALUE_RELEASE(value);
    return *bytes ? NULL : words(PMIX_ERR_NOMEM);
}

const struct pmix_module wu_module = {
    {build_name, NULL}, open_client, put_and_fence, get_bytes, close_client};
