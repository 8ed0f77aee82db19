/* Streams 1 MiB messages from rank 0 to rank 1, for bench/paths.py. It prints "streaming" once the
 * paths are warm. At the end rank 1 prints the rate, and the longest time between two messages.
 *
 * usage: paths_rank SECONDS SIZE */
#define _GNU_SOURCE
#include <mpi.h>
#include <sys/socket.h>

#include "yardstick.h"

enum { IN_FLIGHT = 8, MORE = 1, LAST };
#define WARM_UP 0.5

static int count_connections(void)
{
    struct sockaddr_storage other;
    int count = 0;

    for (int fd = 0; fd < 1024; fd++)
        count += getpeername(fd, (struct sockaddr *)&other, &(socklen_t){sizeof other}) == 0 &&
                 other.ss_family != AF_UNIX;
    return count;
}

/* The first byte of each message says whether it is among the last. */
static void send_stream(char *memory, int size, double seconds)
{
    MPI_Request requests[IN_FLIGHT];
    double end = now() + WARM_UP + seconds;
    int last_ones = 0;

    for (long i = 0; last_ones < IN_FLIGHT; i++) {
        char *message = memory + i % IN_FLIGHT * size;
        if (i >= IN_FLIGHT)
            MPI_Wait(&requests[i % IN_FLIGHT], MPI_STATUS_IGNORE);
        last_ones += now() >= end;
        *message = last_ones ? LAST : MORE;
        MPI_Isend(message, size, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[i % IN_FLIGHT]);
    }
    for (int i = 0; i < IN_FLIGHT; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

/* The rate is of the whole run, since messages that are in flight together may end together. */
static void receive_stream(char *memory, int size)
{
    MPI_Request requests[IN_FLIGHT];
    double began = now(), previous = 0, longest = 0;
    long count = 0;

    for (long i = 0; i < IN_FLIGHT; i++)
        MPI_Irecv(memory + i * size, size, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[i]);
    for (int last_ones = 0; last_ones < IN_FLIGHT; count++) {
        char *message = memory + count % IN_FLIGHT * size;
        MPI_Wait(&requests[count % IN_FLIGHT], MPI_STATUS_IGNORE);
        if (previous && now() - previous > longest)
            longest = now() - previous;
        if (!previous && now() > began + WARM_UP)
            puts("streaming");
        if (now() > began + WARM_UP)
            previous = now();
        if (*message == LAST)
            last_ones++;
        else
            MPI_Irecv(message, size, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[count % IN_FLIGHT]);
    }
    printf("megabits=%.1f pause=%.3f connections=%d\n", 8e-6 * count * size / (now() - began),
           longest, count_connections());
}

int main(int argc, char **argv)
{
    int rank, size = atoi(argv[2]);
    char *memory = buffer((size_t)IN_FLIGHT * size);

    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        send_stream(memory, size, atof(argv[1]));
    else
        receive_stream(memory, size);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
