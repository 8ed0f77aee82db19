/* Passes a token round all ranks. Try: wireup run -n 4 ./ring */
#include <stdio.h>
#include <stdlib.h>
#include <wireup/wireup.h>

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "ring: %s\n", wu_error());
        exit(1);
    }
}

int main(void)
{
    wu_job *job;
    check(wu_join(NULL, &job));
    int rank = wu_rank(job), size = wu_size(job), token = 0;

    if (rank > 0)
        check(wu_recv(job, rank - 1, 0, &token, sizeof token, NULL));
    token++;
    check(wu_send(job, (rank + 1) % size, 0, &token, sizeof token));
    if (rank == 0) {
        check(wu_recv(job, size - 1, 0, &token, sizeof token, NULL));
        printf("the token passed %d of %d ranks\n", token, size);
    }
    check(wu_leave(job));
    return 0;
}
