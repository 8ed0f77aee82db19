/* Has OpenSSL allocate what it keeps for good, so that a test for leaks can leave that out. */
#include "net/tls_module.h"

#include <pthread.h>
#include <sys/socket.h>

#include "support/case.h"
#include "support/heap.h"

enum { THREADS = 8 };

static void *shake_hands(void *all_done)
{
    static const uint8_t key[SECRET_SIZE];
    const struct tls_module *tls = module_load("wireup/tls.so");
    int ends[2];

    CHECK(tls && !tls->start());
    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends));
    struct tls_session *sessions[] = {tls->open(ends[0], true, key),
                                      tls->open(ends[1], false, key)};
    for (int turn = 0; turn < 4; turn++)
        EQUAL(tls->handshake(sessions[turn % 2]), turn < 2 ? -EAGAIN : 0);
    for (int end = 0; end < 2; end++) {
        tls->close(sessions[end]);
        OK(close(ends[end]));
    }
    pthread_barrier_wait(all_done);
    return NULL;
}

/* Its table of threads grows with the number that use it at one time. */
void heap_warm_up_openssl(void)
{
    pthread_t threads[THREADS];
    pthread_barrier_t all_done;
    pthread_attr_t small; /* large stacks would push others out of glibc's cache */

    OK(pthread_attr_init(&small));
    OK(pthread_attr_setstacksize(&small, (size_t)256 * KIB));
    OK(pthread_barrier_init(&all_done, NULL, THREADS + 1));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], &small, shake_hands, &all_done));
    shake_hands(&all_done);
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    OK(pthread_barrier_destroy(&all_done));
    OK(pthread_attr_destroy(&small));
}
