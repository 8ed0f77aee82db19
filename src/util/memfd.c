/* Makes and maps sealed memfds. */
#include "util/memfd.h"

#include "util/error.h"
#include "util/fd.h"
#include "util/linux.h"

#include <sys/resource.h>
#include <sys/stat.h>

static int map(int fd, size_t size, bool writable, void **memory)
{
    void *mapped = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);

    if (mapped == MAP_FAILED)
        return fail_errno("cannot map %zu bytes of shared memory", size);
    *memory = mapped;
    return 0;
}

static int set_size(int fd, size_t size)
{
    struct rlimit limit;

    /* Past this limit ftruncate would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return fail(
            EFBIG, "%zu bytes of shared memory exceed RLIMIT_FSIZE: raise it with ulimit -f", size);
    if (TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)size)) < 0)
        return fail_errno("cannot size %zu bytes of shared memory", size);
    return 0;
}

/* Some kernels warn of a memfd that could be executed, or refuse it. Older ones refuse the flag. */
static int create(const char *name)
{
    unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    int fd = FD_OPEN(memfd_create(name, flags | MFD_NOEXEC_SEAL));

    return fd < 0 && errno == EINVAL ? FD_OPEN(memfd_create(name, flags)) : fd;
}

int memfd_make(const char *name, size_t size, size_t mapped, bool others_write, void **memory)
{
    int seals =
        F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | (others_write ? 0 : F_SEAL_FUTURE_WRITE);
    int fd = create(name);

    if (fd < 0)
        return fail_errno("memfd_create failed");
    int rc = set_size(fd, size);
    if (rc == 0)
        rc = map(fd, mapped, true, memory);
    if (rc == 0 && fcntl(fd, F_ADD_SEALS, seals) < 0) {
        rc = errno == EINVAL && !others_write
                 ? fail(ENOTSUP, "this kernel cannot share memory for reading only")
                 : fail_errno("cannot seal shared memory");
        munmap(*memory, mapped);
        *memory = NULL;
    }
    if (rc == 0)
        return fd;
    fd_close(&fd);
    return rc;
}

int memfd_attach(int fd, size_t size, size_t mapped, bool writable, void **memory)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;

    /* Without the seal, the maker could shrink the file and our next read would raise SIGBUS. */
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) < 0 ||
        (size_t)file.st_size != size)
        return fail(EPROTO, "the shared memory received is not sealed at %zu bytes", size);
    return map(fd, mapped, writable, memory);
}
