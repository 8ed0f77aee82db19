/* The calls that can fail, and how. The build reads their names from this file. */
#include <dirent.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <search.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "failing/inject.h"
#include "support/case.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names */

enum { SIGNALS = true, NO_SIGNALS = false };

#define FAILS(name, error, interruptible, type, failure, parameters, arguments)                 \
    type __real_##name parameters;                                                              \
    type __wrap_##name parameters;                                                              \
    type __wrap_##name parameters                                                               \
    {                                                                                           \
        return inject_failure(#name, error, interruptible) ? failure : __real_##name arguments; \
    }

/* For those with one more argument after `last`, which fits in a pointer. */
#define FAILS_VARIADIC(name, error, interruptible, parameters, last, arguments)            \
    int __real_##name parameters;                                                          \
    int __wrap_##name parameters;                                                          \
    int __wrap_##name parameters                                                           \
    {                                                                                      \
        va_list list;                                                                      \
        va_start(list, last);                                                              \
        void *more = va_arg(list, void *);                                                 \
        va_end(list);                                                                      \
        return inject_failure(#name, error, interruptible) ? -1 : __real_##name arguments; \
    }

/* clang-format off */
FAILS(malloc, ENOMEM, NO_SIGNALS, void *, NULL, (size_t a), (a))
FAILS(calloc, ENOMEM, NO_SIGNALS, void *, NULL, (size_t a, size_t b), (a, b))
FAILS(aligned_alloc, ENOMEM, NO_SIGNALS, void *, NULL, (size_t a, size_t b), (a, b))
FAILS(realloc, ENOMEM, NO_SIGNALS, void *, NULL, (void *a, size_t b), (a, b))
FAILS(reallocarray, ENOMEM, NO_SIGNALS, void *, NULL, (void *a, size_t b, size_t c), (a, b, c))
FAILS(strdup, ENOMEM, NO_SIGNALS, char *, NULL, (const char *a), (a))
FAILS(tsearch, ENOMEM, NO_SIGNALS, void *, NULL, (const void *a, void **b, comparison_fn_t c),
      (a, b, c))
FAILS(mmap, ENOMEM, NO_SIGNALS, void *, MAP_FAILED,
      (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
FAILS(mremap, ENOMEM, NO_SIGNALS, void *, MAP_FAILED, (void *a, size_t b, size_t c, int d, void *e),
      (a, b, c, d, e))
FAILS(madvise, EINVAL, NO_SIGNALS, int, -1, (void *a, size_t b, int c), (a, b, c))
FAILS(memfd_create, EMFILE, NO_SIGNALS, int, -1, (const char *a, unsigned b), (a, b))
FAILS(ftruncate, ENOSPC, SIGNALS, int, -1, (int a, off_t b), (a, b))
FAILS(process_vm_readv, EPERM, NO_SIGNALS, ssize_t, -1,
      (pid_t a, const struct iovec *b, size_t c, const struct iovec *d, size_t e, size_t f),
      (a, b, c, d, e, f))
FAILS(process_vm_writev, EPERM, NO_SIGNALS, ssize_t, -1,
      (pid_t a, const struct iovec *b, size_t c, const struct iovec *d, size_t e, size_t f),
      (a, b, c, d, e, f))

FAILS_VARIADIC(open, EMFILE, SIGNALS, (const char *a, int b, ...), b, (a, b, more))
FAILS_VARIADIC(fcntl, EMFILE, NO_SIGNALS, (int a, int b, ...), b, (a, b, more))
FAILS_VARIADIC(ioctl, ENOMEM, NO_SIGNALS, (int a, unsigned long b, ...), b, (a, b, more))
FAILS(fopen, EMFILE, NO_SIGNALS, FILE *, NULL, (const char *a, const char *b), (a, b))
FAILS(opendir, EMFILE, NO_SIGNALS, DIR *, NULL, (const char *a), (a))
FAILS(read, EIO, SIGNALS, ssize_t, -1, (int a, void *b, size_t c), (a, b, c))
FAILS(write, EIO, SIGNALS, ssize_t, -1, (int a, const void *b, size_t c), (a, b, c))
FAILS(readv, EIO, SIGNALS, ssize_t, -1, (int a, const struct iovec *b, int c), (a, b, c))
FAILS(writev, EIO, SIGNALS, ssize_t, -1, (int a, const struct iovec *b, int c), (a, b, c))
FAILS(access, ENOMEM, NO_SIGNALS, int, -1, (const char *a, int b), (a, b))
FAILS(stat, ENOMEM, NO_SIGNALS, int, -1, (const char *a, struct stat *b), (a, b))
FAILS(lstat, ENOMEM, NO_SIGNALS, int, -1, (const char *a, struct stat *b), (a, b))
FAILS(fstat, ENOMEM, NO_SIGNALS, int, -1, (int a, struct stat *b), (a, b))
FAILS(chmod, EPERM, NO_SIGNALS, int, -1, (const char *a, mode_t b), (a, b))
FAILS(lchown, EPERM, NO_SIGNALS, int, -1, (const char *a, uid_t b, gid_t c), (a, b, c))
FAILS(mkdir, ENOSPC, NO_SIGNALS, int, -1, (const char *a, mode_t b), (a, b))
FAILS(link, ENOSPC, NO_SIGNALS, int, -1, (const char *a, const char *b), (a, b))
FAILS(fsync, EIO, NO_SIGNALS, int, -1, (int a), (a))
FAILS(unlink, EPERM, NO_SIGNALS, int, -1, (const char *a), (a))
FAILS(getcwd, ENOENT, NO_SIGNALS, char *, NULL, (char *a, size_t b), (a, b))
FAILS(gethostname, EPERM, NO_SIGNALS, int, -1, (char *a, size_t b), (a, b))
FAILS(getrlimit, EPERM, NO_SIGNALS, int, -1, (int a, struct rlimit *b), (a, b))
FAILS(getrusage, EPERM, NO_SIGNALS, int, -1, (int a, struct rusage *b), (a, b))

FAILS(epoll_create1, EMFILE, NO_SIGNALS, int, -1, (int a), (a))
FAILS(epoll_ctl, b == EPOLL_CTL_ADD ? ENOSPC : 0, NO_SIGNALS, int, -1,
      (int a, int b, int c, struct epoll_event *d), (a, b, c, d))
FAILS(epoll_wait, 0, SIGNALS, int, -1, (int a, struct epoll_event *b, int c, int d), (a, b, c, d))
FAILS(poll, ENOMEM, SIGNALS, int, -1, (struct pollfd *a, nfds_t b, int c), (a, b, c))
FAILS(eventfd, EMFILE, NO_SIGNALS, int, -1, (unsigned a, int b), (a, b))
FAILS(timerfd_create, EMFILE, NO_SIGNALS, int, -1, (int a, int b), (a, b))

FAILS(getifaddrs, ENOMEM, NO_SIGNALS, int, -1, (struct ifaddrs **a), (a))
FAILS(if_nametoindex, EMFILE, NO_SIGNALS, unsigned, 0, (const char *a), (a))
FAILS(if_indextoname, EMFILE, NO_SIGNALS, char *, NULL, (unsigned a, char *b), (a, b))
FAILS(getaddrinfo, ENOMEM, NO_SIGNALS, int, EAI_MEMORY,
      (const char *a, const char *b, const struct addrinfo *c, struct addrinfo **d), (a, b, c, d))
FAILS(socket, EMFILE, NO_SIGNALS, int, -1, (int a, int b, int c), (a, b, c))
FAILS(socketpair, EMFILE, NO_SIGNALS, int, -1, (int a, int b, int c, int *d), (a, b, c, d))
FAILS(bind, ENOMEM, NO_SIGNALS, int, -1, (int a, const void *b, socklen_t c), (a, b, c))
FAILS(listen, EADDRINUSE, NO_SIGNALS, int, -1, (int a, int b), (a, b))
FAILS(connect, ENOBUFS, NO_SIGNALS, int, -1, (int a, const void *b, socklen_t c), (a, b, c))
FAILS(accept4, ENOMEM, SIGNALS, int, -1, (int a, void *b, socklen_t *c, int d), (a, b, c, d))
FAILS(shutdown, ENOTCONN, NO_SIGNALS, int, -1, (int a, int b), (a, b))
FAILS(getsockname, ENOBUFS, NO_SIGNALS, int, -1, (int a, void *b, socklen_t *c), (a, b, c))
FAILS(getpeername, ENOBUFS, NO_SIGNALS, int, -1, (int a, void *b, socklen_t *c), (a, b, c))
FAILS(getsockopt, ENOBUFS, NO_SIGNALS, int, -1, (int a, int b, int c, void *d, socklen_t *e),
      (a, b, c, d, e))
FAILS(setsockopt, ENOBUFS, NO_SIGNALS, int, -1, (int a, int b, int c, const void *d, socklen_t e),
      (a, b, c, d, e))
FAILS(send, ENOBUFS, SIGNALS, ssize_t, -1, (int a, const void *b, size_t c, int d), (a, b, c, d))
FAILS(sendmsg, ENOBUFS, SIGNALS, ssize_t, -1, (int a, const struct msghdr *b, int c), (a, b, c))
FAILS(sendmmsg, ENOBUFS, SIGNALS, int, -1, (int a, struct mmsghdr *b, unsigned c, int d),
      (a, b, c, d))
FAILS(recv, ENOMEM, SIGNALS, ssize_t, -1, (int a, void *b, size_t c, int d), (a, b, c, d))
FAILS(recvmsg, ENOMEM, SIGNALS, ssize_t, -1, (int a, struct msghdr *b, int c), (a, b, c))
FAILS(recvmmsg, ENOMEM, SIGNALS, int, -1,
      (int a, struct mmsghdr *b, unsigned c, int d, struct timespec *e), (a, b, c, d, e))
/* clang-format on */

/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
