/* Domains, registered memory, and the limit on locked memory. */
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "library.h"

#undef ibv_reg_mr

static size_t locked;
static bool has_registered, fork_safe;

static size_t lock_limit(void)
{
    if (*option("MEMLOCK"))
        return strtoull(option("MEMLOCK"), NULL, 0);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[2] = {0};
    struct rlimit limit;
    syscall(SYS_capget, &header, held);
    if (held[0].effective & 1U << CAP_IPC_LOCK || getrlimit(RLIMIT_MEMLOCK, &limit))
        return SIZE_MAX;
    return limit.rlim_cur;
}

static size_t whole_pages(size_t bytes)
{
    size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

bool memory_lock(struct handle *handle, size_t bytes)
{
    LOCKED;
    bytes = whole_pages(bytes);
    if (locked + bytes > lock_limit())
        return false;
    locked += bytes;
    handle->locked += bytes;
    return true;
}

void memory_unlock(struct handle *handle)
{
    locked -= handle->locked;
}

struct ring *ring_create(struct handle *handle, size_t capacity, size_t entry_size, int *fd)
{
    /* A device's entries are about this large, whatever ours are. */
    if (!memory_lock(handle, capacity * 64)) {
        errno = ENOMEM;
        return NULL;
    }
    size_t size = ring_bytes(capacity, entry_size);
    *fd = memfd_create("verbs-double", MFD_CLOEXEC);
    if (*fd < 0)
        return NULL;
    struct ring *ring = ftruncate(*fd, (off_t)size)
                            ? MAP_FAILED
                            : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (ring == MAP_FAILED) {
        close(*fd);
        return NULL;
    }
    ring->capacity = (uint32_t)capacity;
    ring->entry_size = (uint32_t)entry_size;
    return ring;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return fork_safe             ? IBV_FORK_ENABLED
           : *option("OLD_FORK") ? IBV_FORK_DISABLED
                                 : IBV_FORK_UNNEEDED;
}

EXPORT int ibv_fork_init(void)
{
    if (ibv_is_fork_initialized() != IBV_FORK_DISABLED)
        return 0;
    fork_safe = !has_registered;
    return fork_safe ? 0 : EINVAL;
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct handle *handle = handle_new(context, PD);
    handle->pd.context = context;
    return handle_create(handle, &(struct request){0}, NULL);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return handle_destroy(pd, PD);
}

/* Faults the pages in, as pinning does, and so finds those that are missing or read-only. A kernel
 * before 5.14 refuses the advice even for no bytes. */
static bool can_pin(char *start, size_t size, bool writable)
{
    int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return !madvise(start, size, advice) || madvise(start, 0, advice);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                       unsigned access)
{
    const unsigned writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    struct request request = {.pd = handle_of(pd, PD)->id,
                              .mr = {(uintptr_t)addr, length, iova, access}};
    REQUIRE(!(access & writes) || access & IBV_ACCESS_LOCAL_WRITE,
            "ibv_reg_mr: remote write access needs IBV_ACCESS_LOCAL_WRITE");
    struct handle *handle = handle_new(pd->context, MR);
    size_t lead = (uintptr_t)addr % (size_t)getpagesize();
    if (access & IBV_ACCESS_ON_DEMAND)
        return handle_fail(handle, EOPNOTSUPP);
    if (!length)
        return handle_fail(handle, EINVAL);
    if (!memory_lock(handle, lead + length))
        return handle_fail(handle, ENOMEM);
    if (!can_pin((char *)addr - lead, lead + length, access & IBV_ACCESS_LOCAL_WRITE))
        return handle_fail(handle, EFAULT);
    if (!handle_create(handle, &request, NULL))
        return NULL;
    has_registered = true;
    handle->mr = (struct ibv_mr){.context = pd->context,
                                 .pd = pd,
                                 .addr = addr,
                                 .length = length,
                                 .lkey = key_of(handle->id, LKEY_TAG),
                                 .rkey = key_of(handle->id, RKEY_TAG)};
    return &handle->mr;
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
    return handle_destroy(mr, MR);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
    REQUIRE(attr->comp_mask == (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS),
            "ibv_open_xrcd: comp_mask must name the fd and the oflags");
    REQUIRE(attr->fd != -1 || attr->oflags == O_CREAT, "ibv_open_xrcd: fd -1 needs O_CREAT");
    struct handle *handle = handle_new(context, XRCD);
    if (!handle->context->adapter.has_xrc)
        return handle_fail(handle, EOPNOTSUPP);
    int fds[] = {-1, -1};
    if (attr->fd != -1 && (fds[0] = fcntl(attr->fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return handle_fail(handle, errno);
    handle->xrcd.context = context;
    return handle_create(handle, &(struct request){.oflags = attr->oflags}, fds);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
    return handle_destroy(xrcd, XRCD);
}

void memory_operations(struct verbs_context *verbs)
{
    verbs->open_xrcd = open_xrcd;
    verbs->close_xrcd = close_xrcd;
}
