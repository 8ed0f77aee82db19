/* Joins from an MPI program, and uses both libraries. Try:
 *   mpicc with_mpi.c $(pkg-config --cflags --libs wireup) && mpiexec -n 4 ./a.out */
#include <mpi.h>
#include <stdio.h>
#include <wireup/wireup.h>

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "with_mpi: %s\n", wu_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int allgather(void *communicator, const void *mine, size_t size, void *all)
{
    return MPI_Allgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE,
                         *(MPI_Comm *)communicator);
}

int main(int argc, char **argv)
{
    MPI_Comm world = MPI_COMM_WORLD;
    int rank, size, heard, sum;
    wu_job *job;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    check(wu_join_with(NULL, rank, size, allgather, &world, &job));

    check(wu_send(job, (rank + 1) % size, 0, &rank, sizeof rank));
    check(wu_recv(job, (rank + size - 1) % size, 0, &heard, sizeof heard, NULL));
    /* Neither library advances inside the other's calls, so finish with one before the next. */
    check(wu_barrier(job));

    MPI_Reduce(&heard, &sum, 1, MPI_INT, MPI_SUM, 0, world);
    if (rank == 0)
        printf("%d ranks sent their numbers with wireup, and MPI adds them up to %d\n", size, sum);
    check(wu_leave(job));
    MPI_Finalize();
    return 0;
}
