/* Times MPI_Allreduce of float32 by MPI_SUM, from one buffer to another. Prints a line for each
 * size.
 *
 * usage: allreduce_rank BYTES...
 */
#define _GNU_SOURCE
#include <mpi.h>

#include "yardstick.h"

#define WORLD MPI_COMM_WORLD
#define MIN_SECONDS 0.06

static int rank, ranks;

/* After a warm-up, doubles the calls until a batch lasts MIN_SECONDS. Returns its time for each. */
static double measure(float *in, float *out, int count)
{
    double seconds = 0;
    long calls = 0;

    MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, WORLD);
    while (seconds < MIN_SECONDS) {
        calls = calls ? 2 * calls : 1;
        MPI_Barrier(WORLD);
        seconds = now();
        for (long i = 0; i < calls; i++)
            MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, WORLD);
        MPI_Barrier(WORLD);
        seconds = now() - seconds;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
    }
    return seconds / (double)calls;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    for (int i = 1; i < argc; i++) {
        int size = atoi(argv[i]), count = size / (int)sizeof(float), wrong = 0;
        float *in = (float *)buffer(size), *out = (float *)buffer(size);
        for (int at = 0; at < count; at++)
            in[at] = (float)(at % 1009 + rank);
        double seconds = measure(in, out, count);
        for (int at = 0; at < count; at++)
            wrong |= out[at] != (float)(at % 1009 * ranks + ranks * (ranks - 1) / 2);
        if (rank == 0 || wrong)
            printf("test=allreduce size=%d touch=0 us=%.3f data=%s\n", size, seconds * 1e6,
                   wrong ? "CORRUPT" : "ok");
        free(in);
        free(out);
    }
    MPI_Finalize();
    return 0;
}
