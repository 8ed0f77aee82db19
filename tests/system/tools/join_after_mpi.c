/* Calls wu_join in an MPI program, and then shows that MPI still works. With an argument, the join
 * comes before MPI_Init. */
#include <mpi.h>
#include <stdio.h>
#include <wireup/wireup.h>

static void try_to_join(void)
{
    wu_job *job;

    if (wu_join(NULL, &job) == 0 && wu_barrier(job) == 0)
        printf("joined %d of %d\n", wu_rank(job), wu_size(job));
    else
        printf("refused: %s\n", wu_error());
    fflush(stdout);
    wu_leave(job);
}

int main(int argc, char **argv)
{
    int one = 1, sum = 0;

    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    if (argc > 1)
        try_to_join();
    MPI_Init(&argc, &argv);
    if (argc == 1)
        try_to_join();
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("MPI counts %d\n", sum);
    return MPI_Finalize();
}
