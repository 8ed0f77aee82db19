/* Every rank writes and reads a table in rank 0's memory. Try: wireup run -n 4 ./put_get */
#include <stdio.h>
#include <stdlib.h>
#include <wireup/wireup.h>

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "put_get: %s\n", wu_error());
        exit(1);
    }
}

int main(void)
{
    wu_job *job;
    wu_region *region;
    wu_remote *table;
    wu_request *request;
    char key[256];

    check(wu_join(NULL, &job));
    int rank = wu_rank(job), size = wu_size(job), square = rank * rank, last;

    if (rank == 0) {
        check(wu_region_alloc(job, size * sizeof(int), WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
        check(wu_publish(job, WU_SCOPE_ALL, "table", key, wu_region_key(region, key, sizeof key)));
    }
    check(wu_fence(job));
    check(wu_remote_open(job, key, wu_lookup(job, 0, "table", key, sizeof key), &table));

    check(wu_put(table, rank * sizeof(int), &square, sizeof square, &request));
    check(wu_wait(&request, NULL, WU_FOREVER));
    check(wu_barrier(job)); /* now every put has ended */

    check(wu_get(table, (size - 1) * sizeof(int), &last, sizeof last, &request));
    check(wu_wait(&request, NULL, WU_FOREVER));
    printf("rank %d reads %d in the last entry\n", rank, last);
    check(wu_barrier(job)); /* rank 0 must stay until every get has ended */
    check(wu_leave(job));
    return 0;
}
