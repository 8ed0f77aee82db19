/* The rate of 8-byte messages from rank 0 to rank 1, with several threads at each end on one
 * communicator. Each pair of threads has a tag, and sends windows that are acknowledged, as in
 * osu_mbw_mr. It prints the time for one message. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { THREADS = 4, WINDOW = 64 };
#define WARM_SECONDS 0.1
#define TIMED_SECONDS 0.4

static int rank;
static double end;
static long messages[THREADS];

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Messages hold their numbers, which are negated in the last window. */
static void *stream(void *arg)
{
    int tag = (int)((long *)arg - messages);
    long values[WINDOW], count = 0;
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];

    for (int is_last = 0; !is_last; is_last = values[0] < 0) {
        long sign = rank == 0 && now() > end ? -1 : 1;
        for (int i = 0; i < WINDOW; i++) {
            values[i] = rank == 0 ? sign * (count + i + 1) : 0;
            if (rank == 0)
                MPI_Isend(&values[i], 1, MPI_LONG, 1, tag, MPI_COMM_WORLD, &requests[i]);
            else
                MPI_Irecv(&values[i], 1, MPI_LONG, 0, tag, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(WINDOW, requests, statuses);
        for (int i = 0; i < WINDOW; i++)
            if (labs(values[i]) != ++count)
                puts("CORRUPT");
        if (rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, tag, MPI_COMM_WORLD);
    }
    messages[tag] = count;
    return NULL;
}

static double microseconds_for_each(double seconds)
{
    pthread_t threads[THREADS];
    long total = 0;

    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    end = start + seconds;
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, stream, &messages[i]) != 0)
            exit(1);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += messages[i];
    }
    return (now() - start) * 1e6 / (double)total;
}

int main(int argc, char **argv)
{
    int provided;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    if (provided != MPI_THREAD_MULTIPLE)
        return 1;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    microseconds_for_each(WARM_SECONDS);
    double us = microseconds_for_each(TIMED_SECONDS);
    if (rank == 0)
        printf("test=bw size=8 touch=0 us=%g\n", us);
    MPI_Finalize();
    return 0;
}
