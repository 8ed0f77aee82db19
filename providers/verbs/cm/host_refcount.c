/* A reference count among this host's processes, made of file locks. */
#include "verbs/cm/host_refcount.h"

#include "util/clock.h"
#include "util/error.h"
#include "util/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MUTEX_BYTE, REFERENCE_BYTE, ANY_USER = 0666, LOCK_POLL_MS = 2 };
#define LOCK_TIMEOUT (40 * SECOND)

static bool lock(const struct host_refcount *refcount, int byte, short type)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};

    return fcntl(refcount->fd, F_OFD_SETLK, &range) == 0;
}

/* In a sticky directory, O_CREAT may be refused for a file that another user has made. */
static int open_file(struct host_refcount *refcount)
{
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

    do {
        refcount->fd = FD_OPEN(open(refcount->path, flags | O_CREAT | O_EXCL, ANY_USER));
        if (refcount->fd >= 0)
            return fchmod(refcount->fd, ANY_USER) < 0
                       ? fail_errno("cannot share %s", refcount->path)
                       : 0;
    } while (errno == EEXIST && (refcount->fd = FD_OPEN(open(refcount->path, flags))) < 0 &&
             errno == ENOENT);
    return refcount->fd < 0 ? fail_errno("cannot open %s", refcount->path) : 0;
}

int refcount_acquire(struct host_refcount *refcount, const char *name)
{
    struct stat file = {0};
    int rc;

    snprintf(refcount->path, sizeof refcount->path, "/dev/shm/wireup-%s", name);
    /* The last holder may have removed the file while we waited for the mutex. */
    while ((rc = open_file(refcount)) == 0 && (rc = refcount_lock(refcount)) == 0 &&
           fstat(refcount->fd, &file) == 0 && !file.st_nlink)
        fd_close(&refcount->fd);
    if (rc == 0 && (!S_ISREG(file.st_mode) || file.st_nlink > 1 || file.st_size > 1 ||
                    !lock(refcount, REFERENCE_BYTE, F_RDLCK)))
        rc = fail(EEXIST, "%s is not wireup's: remove it", refcount->path);
    if (rc < 0)
        fd_close(&refcount->fd);
    return rc;
}

int refcount_lock(struct host_refcount *refcount)
{
    int64_t deadline = clock_after(LOCK_TIMEOUT);

    while (!lock(refcount, MUTEX_BYTE, F_WRLCK)) {
        if (errno != EAGAIN && errno != EACCES)
            return fail_errno("cannot lock %s", refcount->path);
        if (clock_now() > deadline)
            return fail(ETIMEDOUT, "another process keeps %s locked: resume it or end it",
                        refcount->path);
        poll(NULL, 0, LOCK_POLL_MS);
    }
    if (pread(refcount->fd, &refcount->value, 1, 0) != 1)
        refcount->value = 0;
    return 0;
}

void refcount_unlock(struct host_refcount *refcount)
{
    lock(refcount, MUTEX_BYTE, F_UNLCK);
}

void refcount_store(struct host_refcount *refcount, uint8_t value)
{
    if (pwrite(refcount->fd, &value, 1, 0) == 1)
        refcount->value = value;
}

bool refcount_is_last(const struct host_refcount *refcount)
{
    return lock(refcount, REFERENCE_BYTE, F_WRLCK);
}

void refcount_release(struct host_refcount *refcount, bool remove)
{
    if (remove)
        unlink(refcount->path);
    fd_close(&refcount->fd);
}
