/* Every rank swaps a large buffer with its neighbours. Try: wireup run -n 4 ./neighbours */
#include <stdio.h>
#include <stdlib.h>
#include <wireup/wireup.h>

enum { TAG = 0, COUNT = 1 << 20 };

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "neighbours: %s\n", wu_error());
        exit(1);
    }
}

int main(void)
{
    static int out[COUNT], in[COUNT];
    wu_request *receive, *send;
    wu_status status;
    wu_job *job;

    check(wu_join(NULL, &job));
    int rank = wu_rank(job), size = wu_size(job);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;

    for (int i = 0; i < COUNT; i++)
        out[i] = rank;
    check(wu_irecv(job, left, TAG, in, sizeof in, &receive));
    check(wu_isend(job, right, TAG, out, sizeof out, &send));
    check(wu_wait(&receive, &status, WU_FOREVER));
    check(wu_wait(&send, NULL, WU_FOREVER));
    printf("rank %d got %zu bytes from rank %d\n", rank, status.size, in[COUNT - 1]);
    check(wu_leave(job));
    return 0;
}
