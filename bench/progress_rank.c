/* What the `progress` setting gives and costs, between two ranks: how much of a large message
 * arrives while both compute, the latency of a caller that waits, and the CPU used when idle. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wireup/wireup.h>

enum { SIZE = 16 << 20, FILL = 0x5a };
#define COMPUTE_SECONDS 0.2
#define PING_PONG_SECONDS 0.3
#define IDLE_SECONDS 1

static wu_job *job;
static int me;

static void must(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", wu_error());
        exit(1);
    }
}

static double seconds(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Rank 1 looks into its buffer before it makes another call, and rank 0 computes for longer. */
static void overlap(void)
{
    volatile char *buffer = malloc(SIZE);
    wu_request *request;
    size_t arrived = 0;

    must(buffer ? 0 : -1);
    memset((char *)buffer, me == 0 ? FILL : 0, SIZE);
    must(wu_barrier(job));
    must(me == 0 ? wu_isend(job, 1, 1, (char *)buffer, SIZE, &request)
                 : wu_irecv(job, 0, 1, (char *)buffer, SIZE, &request));
    for (double end = seconds(CLOCK_MONOTONIC) + COMPUTE_SECONDS * (me == 0 ? 2 : 1);
         seconds(CLOCK_MONOTONIC) < end;)
        continue;
    for (size_t i = 0; me == 1 && i < SIZE; i++)
        arrived += buffer[i] == FILL;
    must(wu_wait(&request, NULL, WU_FOREVER));
    if (me == 1)
        printf("%% of 16 MiB that arrives while both compute=%g\n", 100.0 * (double)arrived / SIZE);
    free((char *)buffer);
}

static void ping_pong(void)
{
    long turns = 0;

    must(wu_barrier(job));
    double start = seconds(CLOCK_MONOTONIC);
    for (long goes_on = 1; goes_on; turns++) {
        if (me == 0) {
            goes_on = turns % 256 || seconds(CLOCK_MONOTONIC) < start + PING_PONG_SECONDS;
            must(wu_send(job, 1, 2, &goes_on, sizeof goes_on));
        }
        must(wu_recv(job, 1 - me, 2, &goes_on, sizeof goes_on, NULL));
        if (me == 1)
            must(wu_send(job, 0, 2, &goes_on, sizeof goes_on));
    }
    if (me == 1)
        printf("8 B latency, us=%g\n", (seconds(CLOCK_MONOTONIC) - start) * 5e5 / (double)turns);
}

static void idle(void)
{
    must(wu_barrier(job));
    double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    sleep(IDLE_SECONDS);
    if (me == 1)
        printf("idle CPU %%=%g\n",
               (seconds(CLOCK_PROCESS_CPUTIME_ID) - before) * 100 / IDLE_SECONDS);
    must(wu_barrier(job));
}

int main(void)
{
    must(wu_join(NULL, &job));
    me = wu_rank(job);
    overlap();
    ping_pong();
    idle();
    must(wu_leave(job));
    return 0;
}
