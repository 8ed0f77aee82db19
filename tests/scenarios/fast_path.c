/* What a small message between two busy ranks on one host may not cost. */
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "support/case.h"

static atomic_ulong allocations;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/* The program's definitions take the library's calls too. */
// NOLINTBEGIN(readability-inconsistent-*)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size)
{
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    allocations++;
    return __libc_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    allocations++;
    return __libc_memalign(alignment, size);
}
// NOLINTEND(readability-inconsistent-*)
#endif

enum { WINDOW = 64 };

/* A window of requests, then messages that arrive before their receive. */
static void small_messages(size_t size)
{
    static char out[SMALL], in[WINDOW][SMALL];
    wu_request *requests[2 * WINDOW];
    for (int i = 0; i < WINDOW; i++) {
        OK(wu_irecv(job, 1 - me, 1, in[i], size, &requests[i]));
        OK(wu_isend(job, 1 - me, 1, out, size, &requests[WINDOW + i]));
    }
    finish_all(requests, COUNT(requests));
    for (int tag = 2; tag < 10; tag++)
        OK(wu_send(job, 1 - me, tag, out, size));
    for (int tag = 10; tag-- > 2;)
        OK(wu_recv(job, 1 - me, tag, in[0], size, NULL));
}

CASE(count_allocations, .ranks = 2, .start = NOT_JOINED)
{
    enum { ROUNDS = 1000 };
    unsigned long before = allocations;
    join();
    CHECK(allocations > before); /* or they are not being counted */
    connect_all();
    before = allocations;
    for (int round = 0; round < ROUNDS; round++) {
        small_messages(8);
        small_messages(200);
        small_messages(SMALL);
    }
    /* Pools may grow to the most that is ever in use at once. */
    AT_MOST(allocations - before, 50);
}

/* The ranks take turns, spinning outside the library between them. So whatever the scheduler does,
 * no call has to wait, and each system call between the two markers is a message's own. */
CASE(take_turns_between_markers, .ranks = 2)
{
    enum { TURNS = 200, BATCH = 200 /* fits in a ring */ };
    int fd = open("turn", O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    OK(ftruncate(fd, sizeof(atomic_int)));
    atomic_int *turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(turn != MAP_FAILED);
    close(fd);
    small_messages(8);

    printf("begin\n");
    for (int number = me; number < TURNS; number += 2) {
        while (atomic_load(turn) != number)
            continue;
        for (long i = 0, value; number > 0 && i < BATCH; i++) {
            OK(wu_recv(job, 1 - me, 1, &value, sizeof value, NULL));
            EQUAL(value, i);
        }
        for (long i = 0; number < TURNS - 1 && i < BATCH; i++)
            OK(wu_send(job, 1 - me, 1, &i, sizeof i));
        atomic_store(turn, number + 1);
    }
    printf("end %d\n", (TURNS - 1) * BATCH);
}
