/* Every rank sends a block to every rank, all at once. Try: wireup run -n 4 ./alltoall */
#include <stdio.h>
#include <stdlib.h>
#include <wireup/wireup.h>

enum { TAG = 0, WORDS = 1024 };

struct exchange {
    int out[WORDS], in[WORDS];
    wu_request *send, *receive;
};

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "alltoall: %s\n", wu_error());
        exit(1);
    }
}

int main(void)
{
    wu_job *job;
    check(wu_join(NULL, &job));
    int rank = wu_rank(job), size = wu_size(job), right = 0;
    struct exchange *with = calloc((size_t)size, sizeof *with);
    if (!with)
        return 1;

    /* Starting after our own rank keeps everyone from calling on rank 0 first. */
    for (int step = 1; step <= size; step++) {
        int peer = (rank + step) % size;
        struct exchange *e = &with[peer];
        for (int i = 0; i < WORDS; i++)
            e->out[i] = rank * size + peer;
        check(wu_irecv(job, peer, TAG, e->in, sizeof e->in, &e->receive));
        check(wu_isend(job, peer, TAG, e->out, sizeof e->out, &e->send));
    }
    for (int peer = 0; peer < size; peer++) {
        check(wu_wait(&with[peer].receive, NULL, WU_FOREVER));
        check(wu_wait(&with[peer].send, NULL, WU_FOREVER));
        right += with[peer].in[WORDS - 1] == peer * size + rank;
    }
    printf("rank %d has the right block from %d of %d ranks\n", rank, right, size);
    free(with);
    check(wu_leave(job));
    return right != size;
}
