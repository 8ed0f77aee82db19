/* Checked blocking traffic from more threads of the chaos test's ranks. */
#include "scenarios/chaos_threads.h"

#include <malloc.h>

#include "support/case.h"
#include "support/threads.h"

enum { STREAMS = 2, THREADS = 2 * STREAMS, BIGGEST = 1 << 18, PAUSE_US = 20000 };

static struct thread threads[THREADS];
static atomic_bool lost_next, lost_previous;
static int first_tag;

static int ring_neighbour(int step)
{
    int evens = (ranks + 1) / 2;

    return (me / 2 + evens + step) % evens * 2;
}

static size_t next_message_size(uint64_t *dice)
{
    return 1 + next_random(dice) % (BIGGEST >> next_random(dice) % 16);
}

static bool succeeded(int rc, atomic_bool *lost)
{
    CHECK(rc == 0 || rc == -ECONNRESET || rc == -EHOSTUNREACH);
    if (rc < 0)
        *lost = true;
    return rc == 0;
}

/* An empty message ends the stream. */
static void send_stream(int tag)
{
    uint64_t dice = seed_of(me, tag);

    for (size_t size = 1; size; usleep(PAUSE_US)) {
        size = access("stop", F_OK) == 0 ? 0 : next_message_size(&dice);
        char *data = payload_new(size, dice);
        int rc = wu_send(job, ring_neighbour(1), tag, data, size);
        buffer_free(data, size);
        if (!succeeded(rc, &lost_next))
            return;
    }
}

static void receive_stream(int tag)
{
    int from = ring_neighbour(-1);
    uint64_t dice = seed_of(from, tag);
    char *buffer = buffer_new(BIGGEST);
    wu_status status;

    check_context("the stream with tag %d from rank %d", tag, from);
    while (succeeded(wu_recv(job, from, tag, buffer, BIGGEST, &status), &lost_previous) &&
           status.size) {
        EQUAL(status.size, next_message_size(&dice));
        payload_check(buffer, status.size, dice);
    }
    buffer_free(buffer, BIGGEST);
}

static void run_stream(int index)
{
    (index < STREAMS ? send_stream : receive_stream)(first_tag + index % STREAMS);
}

static void do_nothing(int index)
{
    (void)index;
}

static void *return_at_once(void *arg)
{
    return arg;
}

/* libc keeps a little of the heap with each stack that it has used, and with each arena. */
void chaos_threads_prepare(void)
{
    const char *rank = getenv("WIREUP_RANK");
    pthread_t like_the_progress_thread;

    mallopt(M_ARENA_MAX, 1);
    in_threads(THREADS, do_nothing);
    OK(pthread_create(&like_the_progress_thread, NULL, return_at_once, NULL));
    OK(pthread_join(like_the_progress_thread, NULL));
    CHECK(rank);
    if (strtol(rank, NULL, 10) % 4 == 1)
        OK(setenv("WIREUP_PROGRESS", "thread", 1));
}

void chaos_threads_start(int tag)
{
    first_tag = tag;
    for (int i = 0; i < THREADS && me % 2 == 0; i++)
        thread_begin(&threads[i], run_stream, i);
}

void chaos_threads_finish(void)
{
    for (int i = 0; i < THREADS && me % 2 == 0; i++)
        thread_end(&threads[i]);
}

bool chaos_threads_lost(int rank)
{
    return (lost_next && rank == ring_neighbour(1)) ||
           (lost_previous && rank == ring_neighbour(-1));
}
