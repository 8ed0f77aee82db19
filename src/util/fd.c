/* The descriptors that the library owns. */
#include "util/fd.h"

#include "util/thread.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

unsigned fd_epoch;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *owned;
static size_t capacity, count;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_in_child(void)
{
    for (size_t fd = 0; fd < capacity; fd++) {
        if (owned[fd])
            close((int)fd);
        owned[fd] = false;
    }
    count = 0;
    fd_epoch++;
    drop_lock();
}

static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, close_in_child);
}

void fd_guard(void)
{
    pthread_once(&once, watch_forks);
    take_lock();
}

static bool make_room(size_t fd)
{
    if (fd < capacity)
        return true;
    size_t larger = 2 * fd + 64;
    bool *grown = realloc(owned, larger * sizeof *owned);
    if (!grown)
        return false;
    memset(grown + capacity, 0, (larger - capacity) * sizeof *owned);
    owned = grown;
    capacity = larger;
    return true;
}

int fd_adopt(int fd)
{
    int error = errno;

    if (fd >= 0 && make_room((size_t)fd)) {
        owned[fd] = true;
        count++;
    } else if (fd >= 0) {
        close(fd);
        fd = -1;
        error = ENOMEM;
    }
    drop_lock();
    errno = error;
    return fd;
}

void fd_close(int *fd)
{
    int error = errno;

    if (*fd < 0)
        return;
    take_lock();
    if ((size_t)*fd < capacity && owned[*fd]) {
        owned[*fd] = false;
        count--;
    }
    close(*fd);
    if (count == 0) {
        free(owned);
        owned = NULL;
        capacity = 0;
    }
    drop_lock();
    *fd = -1;
    errno = error;
}

size_t fd_list(int **fds)
{
    size_t listed = 0;

    *fds = NULL;
    if (!thread_lock_briefly(&lock))
        return 0;
    *fds = calloc(count + 1, sizeof **fds);
    for (size_t fd = 0; *fds && fd < capacity && listed < count; fd++)
        if (owned[fd])
            (*fds)[listed++] = (int)fd;
    drop_lock();
    return listed;
}

int fd_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur > INT_MAX)
        return INT_MAX;
    return (int)limit.rlim_cur;
}
