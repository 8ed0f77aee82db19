/* Rank 2 is killed, and the others go on. Try: wireup run -n 4 --keep-going ./survivor */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <wireup/wireup.h>

enum { TAG = 0, VICTIM = 2 };

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "survivor: %s\n", wu_error());
        exit(1);
    }
}

int main(void)
{
    wu_job *job;
    int number;

    check(wu_join(NULL, &job));
    int rank = wu_rank(job), size = wu_size(job);

    if (rank == 0) {
        for (int worker = 1; worker < size; worker++)
            check(wu_send(job, worker, TAG, &worker, sizeof worker));
        for (int worker = 1; worker < size; worker++) {
            if (wu_recv(job, worker, TAG, &number, sizeof number, NULL) == 0)
                printf("rank %d answered %d\n", worker, number);
            else
                printf("no answer: %s\n", wu_error());
        }
    } else {
        check(wu_recv(job, 0, TAG, &number, sizeof number, NULL));
        if (rank == VICTIM)
            raise(SIGKILL);
        number *= number;
        check(wu_send(job, 0, TAG, &number, sizeof number));
    }
    check(wu_leave(job));
    return 0;
}
