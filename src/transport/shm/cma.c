/* Single copies between two processes by cross-memory attach (CMA), used only in a direction where
 * a probe has worked.
 *
 * A pid may name another process: in another pid namespace, or after the rank has died. So it comes
 * from the kernel, and each transfer also reads a random cookie that only the rank's memory holds.
 */
#include "net/socket.h"
#include "transport/control_link.h"
#include "transport/shm/segment.h"
#include "util/secret.h"
#include "util/text.h"

#include <poll.h>
#include <sys/uio.h>

static struct iovec remote(uint64_t address, size_t size)
{
    return (struct iovec){(void *)(uintptr_t)address, size}; // NOLINT(performance-no-int-to-ptr)
}

/* Returns CMA_WORKS, CMA_WRONG_PROCESS or an errno. The cookie follows the data, so that it also
 * proves that the owner had not closed the path. Then the kernel clears our `reading` flag, for the
 * reason that write_piece gives, by copying our `closed` to it. */
static int read_with_cookie(const struct shm *shm, void *to, uint64_t address, size_t size)
{
    uint64_t cookie = 0;
    size_t flag = size ? sizeof shm->mine->reading : 0;
    struct iovec here[] = {{to, size}, {&cookie, sizeof cookie}, {&shm->mine->reading, flag}};
    struct iovec there[] = {remote(address, size), remote(shm->their_cookie_address, sizeof cookie),
                            remote(shm->my_side_there + offsetof(struct shm_side, closed), flag)};
    size_t first = size ? 0 : 1, count = size ? 3 : 1;
    ssize_t got = process_vm_readv(shm->pid, here + first, count, there + first, count, 0);

    if (got < 0)
        return -error_negate(errno);
    if ((size_t)got != size + sizeof cookie + flag)
        return EFAULT;
    return cookie == shm->their_cookie ? CMA_WORKS : CMA_WRONG_PROCESS;
}

void cma_publish(struct shm *shm)
{
    secret_random(&shm->cookie, sizeof shm->cookie);
    shm->cookie |= 1; /* 0 stands for revoked */
    shm->mine->cookie = shm->cookie;
    shm->mine->cookie_address = shm->params.settings->single_copy ? (uintptr_t)&shm->cookie : 0;
    shm->mine->segment_address = (uintptr_t)shm->segment;
    atomic_store(&shm->mine->cma, CMA_OFF);
}

static int probe_outcome(struct shm *shm)
{
    const struct place *here = &shm->params.place, *there = &shm->params.other_place;

    if (!shm->params.settings->single_copy || !shm->their_cookie_address)
        return CMA_OFF;
    if (ids_differ(here->user_ns, there->user_ns) || ids_differ(here->pid_ns, there->pid_ns))
        return CMA_NAMESPACES;
    shm->pid = socket_peer_pid(shm->params.link->watch.fd);
    return shm->pid > 0 ? read_with_cookie(shm, NULL, 0, 0) : CMA_NO_PID;
}

static void set_outcome(struct shm *shm, int outcome)
{
    atomic_store(&shm->mine->cma, outcome);
    shm->path.can_read = shm->can_write = outcome == CMA_WORKS;
}

void cma_probe(struct shm *shm)
{
    shm->their_cookie = shm->theirs->cookie;
    shm->their_cookie_address = shm->theirs->cookie_address;
    shm->my_side_there =
        shm->theirs->segment_address + (uint64_t)((char *)shm->mine - (char *)shm->segment);
    set_outcome(shm, probe_outcome(shm));
}

bool cma_reaches_us(const struct shm *shm)
{
    return shm->params.settings->single_copy && atomic_load(&shm->theirs->cma) == CMA_WORKS;
}

/* A rank that has gone, or one odd buffer, says nothing about the next transfer. */
static bool is_refusal(int outcome)
{
    return outcome > 0 && outcome != ESRCH && outcome != EFAULT && outcome != ENOMEM;
}

static bool is_suspended(const struct shm *shm)
{
    return atomic_load(&shm->theirs->aborts) != shm->path.aborts_heard;
}

/* A sender that can write copies as much meanwhile. */
static void note_read(struct shm *shm, size_t size, int64_t time)
{
    size_t copied = shm->path.peer_can_write ? 2 * size : size;

    copy_select_note_single(&shm->copy_select, time * SHM_CHUNK / (int64_t)copied);
}

static int cma_read(struct path *path, void *to, uint64_t address, size_t size)
{
    struct shm *shm = shm_of(path);
    int64_t start = clock_now();

    /* Sequentially consistent: pairs with cma_suspend, so it sees this flag or we see its count. */
    atomic_store(&shm->mine->reading, 1);
    int outcome = is_suspended(shm) ? EFAULT : read_with_cookie(shm, to, address, size);
    atomic_store(&shm->mine->reading, 0);
    if (is_refusal(outcome))
        set_outcome(shm, outcome);
    if (outcome == CMA_WORKS && size >= SINGLE_COPY_MIN / 2)
        note_read(shm, size, clock_now() - start);
    /* Pairs with the fence in cma_suspend: if we have read bytes that the owner stored after it
     * took its buffer back, we see its count. */
    atomic_thread_fence(memory_order_seq_cst);
    return outcome == CMA_WORKS && !is_suspended(shm) ? 0 : -EIO;
}

/* The kernel clears our `writing` flag as the call's last act. A signal that stops us takes effect
 * as the call returns, and would otherwise leave the flag set and the owner waiting. */
static int write_piece(struct shm *shm, uint64_t cts, uint64_t address, const void *from,
                       size_t size)
{
    static const uint32_t zero;
    struct iovec here[] = {{(void *)from, size}, {(void *)&zero, sizeof zero}};
    struct iovec there[] = {
        remote(address, size),
        remote(shm->my_side_there + offsetof(struct shm_side, writing), sizeof zero)};
    ssize_t written = 0;

    /* Sequentially consistent: pairs with cma_revoke, cma_suspend and cma_take_over, so either they
     * see this flag or we see what they stored. */
    atomic_store(&shm->mine->writing, 1);
    if (!atomic_load(&shm->theirs->closed) && !is_suspended(shm) &&
        (!cts || cts >= atomic_load(&shm->theirs->first_live_cts)))
        written = process_vm_writev(shm->pid, here, 2, there, 2, 0);
    if (written < 0 && is_refusal(errno))
        shm->can_write = false;
    atomic_store(&shm->mine->writing, 0);
    return written >= (ssize_t)size ? 0 : -EIO;
}

static int cma_write(struct path *path, uint64_t cts, uint64_t address, const void *from,
                     size_t size)
{
    struct shm *shm = shm_of(path);

    if (!shm->can_write || read_with_cookie(shm, NULL, 0, 0) != CMA_WORKS)
        return -EIO;
    return write_piece(shm, cts, address, from, size);
}

static bool cma_take_over(struct path *path, uint64_t cts)
{
    struct shm *shm = shm_of(path);
    struct slot *slot;

    if (ring_peek(&shm->in, &slot) != RING_EMPTY || atomic_load(&shm->theirs->writing))
        return false;
    /* Sequentially consistent: pairs with write_piece. */
    atomic_store(&shm->mine->first_live_cts, cts + 1);
    return !atomic_load(&shm->theirs->writing);
}

static bool cma_is_faster(struct path *path, size_t size)
{
    struct shm *shm = shm_of(path);

    return shm->params.settings->always_single_copy ||
           copy_select_single(&shm->copy_select, shm->theirs->chunk_time, size);
}

static void await_copy(const struct shm *shm, _Atomic uint32_t *flag)
{
    struct pollfd link = {.fd = shm->path.link->watch.fd, .events = POLLRDHUP};
    /* With a segment on demand, it may copy before this rank has heard that it can. */
    bool may_copy = shm->path.peer_can_write || cma_reaches_us(shm);

    /* Any value but 1 is junk, and a rank that has hung up copies no more. */
    while (may_copy && atomic_load(flag) == 1 && poll(&link, 1, 1) <= 0)
        continue;
}

static uint32_t cma_suspend(struct path *path, enum awaited_copy awaited)
{
    struct shm *shm = shm_of(path);

    if (!shm->segment)
        return 0;
    uint32_t count = next_abort_count(atomic_load(&shm->mine->aborts));
    /* Sequentially consistent: pairs with write_piece and cma_read. The fence pairs with that in
     * cma_read. */
    atomic_store(&shm->mine->aborts, count);
    atomic_thread_fence(memory_order_seq_cst);
    if (awaited != AWAIT_NOTHING)
        await_copy(shm, awaited == AWAIT_WRITE ? &shm->theirs->writing : &shm->theirs->reading);
    return count;
}

const struct single_copy_ops cma_single_copy = {.read = cma_read,
                                                .write = cma_write,
                                                .take_over = cma_take_over,
                                                .suspend = cma_suspend,
                                                .is_faster = cma_is_faster};

void cma_revoke(struct shm *shm)
{
    *(volatile uint64_t *)&shm->cookie = 0;
    /* Sequentially consistent: pairs with write_piece. */
    atomic_store(&shm->mine->closed, 1);
    await_copy(shm, &shm->theirs->writing);
}

static void name_namespaces(const struct path_params *params, char *reason)
{
    const struct place *here = &params->place, *there = &params->other_place;
    bool users = ids_differ(here->user_ns, there->user_ns);

    text_append(reason, ERROR_MAX, "the ranks are in different ");
    if (users)
        text_append(reason, ERROR_MAX, "user namespaces");
    if (ids_differ(here->pid_ns, there->pid_ns))
        text_append(reason, ERROR_MAX, "%spid namespaces", users ? " and " : "");
}

static void name_refusal(int error, int reader, char *reason)
{
    char scope[8] = "0";

    text_append(reason, ERROR_MAX, "process_vm_readv is refused to rank %d (%s)", reader,
                strerror(error));
    text_read_file("/proc/sys/kernel/yama/ptrace_scope", scope, sizeof scope);
    if (error == EPERM && *scope != '0')
        text_append(reason, ERROR_MAX, ", and kernel.yama.ptrace_scope is %c", *scope);
    else if (error == EPERM)
        text_append(reason, ERROR_MAX,
                    ", by seccomp or because the ranks' users or privileges differ");
    else
        text_append(reason, ERROR_MAX, ", by seccomp or a security module");
}

static void explain(const struct shm *shm, int outcome, int reader, char *reason)
{
    if (outcome == CMA_OFF)
        text_append(reason, ERROR_MAX, "single_copy is off");
    else if (outcome == CMA_NAMESPACES)
        name_namespaces(&shm->params, reason);
    else if (outcome > 0)
        name_refusal(outcome, reader, reason);
    else
        text_append(reason, ERROR_MAX, "the ranks seem to be in different pid namespaces");
}

/* The receiver reads, so it is the other rank's probe that decides our direction. */
void cma_describe(struct path *path, struct path_info *info)
{
    struct shm *shm = shm_of(path);
    int outward = atomic_load(&shm->theirs->cma), inward = atomic_load(&shm->mine->cma);
    char *reason = info->reason;

    text_copy(info->method, ERROR_MAX, outward == CMA_WORKS ? "cma" : "copy");
    if (outward != CMA_WORKS) {
        text_copy(reason, ERROR_MAX,
                  "same host; large messages are copied through shared memory because ");
        explain(shm, outward, shm->params.other_rank, reason);
        return;
    }
    text_copy(reason, ERROR_MAX, "same host; large messages take a single copy");
    if (!shm->params.settings->always_single_copy)
        text_append(reason, ERROR_MAX, " where that is faster");
    if (inward != CMA_WORKS) {
        text_append(reason, ERROR_MAX, ", but two on the way back because ");
        explain(shm, inward, shm->params.rank, reason);
    }
}
