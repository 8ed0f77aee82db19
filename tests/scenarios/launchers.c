/* Ranks for other people's launchers, and for wu_join_with. */
#include <dlfcn.h>

#include "support/case.h"

/* A thread that has been joined may show in /proc for a moment longer. */
static void await_threads(long count)
{
    for (double end = now() + 10; self_status("Threads") != count && now() < end;)
        usleep(1000);
}

/* libpmix opens the topology that Open MPI 5's daemon shares, and never closes it. */
static bool is_shared_topology(int fd)
{
    char link[32], path[256] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/hwloc.sm");
}

/* Rank 1 ends without leaving. The others stay for longer than any launcher takes to react. */
CASE(outlive_the_join, .start = NOT_JOINED, .parts = true)
{
    struct process_state before = process_state();
    int sockets = count_descriptors(is_connected_socket), given = getenv("PMI_FD") != NULL;
    join();
    await_threads(before.threads);
    before.inheritable += count_descriptors(is_shared_topology) - given;
    expect_state(&before);
    EQUAL(count_descriptors(is_connected_socket), sockets - given);
    OK(wu_barrier(job));
    if (me == 1)
        die();
    serve_for(1500);
    for (int rank = 0; rank < ranks; rank++)
        if (rank != 1)
            talk_with(rank);
    printf("outlived %d\n", me);
}

static int allgather_on_job(void *first, const void *mine, size_t size, void *all)
{
    return wu_allgather(first, mine, size, all);
}

/* If the launcher refuses, it does as the error advises. */
CASE(join_again, .start = JOINED)
{
    wu_job *first = job;
    for (int round = 0; round < 2; round++) {
        int rc = wu_join(NULL, &job);
        printf("again %s %s\n", rc ? strerrorname_np(-rc) : "ok", rc ? wu_error() : "");
        if (rc < 0)
            OK(wu_join_with(NULL, me, ranks, allgather_on_job, first, &job));
        EQUAL(wu_rank(job), me);
        for (int rank = 0; rank < ranks; rank++)
            talk_with(rank);
        OK(wu_barrier(job));
        leave();
    }
    job = first;
}

CASE(join_many_times, .start = NOT_JOINED, .parts = true)
{
    for (int round = 0; round < 100; round++) {
        join();
        leave();
    }
    printf("joined every time\n");
}

CASE(fail_to_join_twice, .start = NOT_JOINED)
{
    int rc = wu_join(NULL, &job);
    CHECK(rc < 0);
    EQUAL(wu_join(NULL, &job), rc);
    printf("refused %s: %s\n", strerrorname_np(-rc), wu_error());
}

/* Gives a launcher time to kill it before it speaks, and then waits to be killed. */
CASE(fail_to_join_and_linger, .start = NOT_JOINED)
{
    int rc = wu_join(NULL, &job);
    CHECK(rc < 0);
    usleep(300000);
    printf("refused %s: %s\n", strerrorname_np(-rc), wu_error());
    await_mark("never");
}

CASE(say_whether_pmix_is_loaded, .start = JOINED)
{
    printf("pmix %s\n", dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD) ? "loaded" : "absent");
}

struct store {
    int calls;
    const char *fault; /* "none", "fails" or "reverses" */
};

/* A store of one's own: a file for each call and rank. */
static int allgather_in_files(void *arg, const void *mine, size_t size, void *all)
{
    struct store *store = arg;
    long first = (long)store->calls++ * ranks;
    FILE *file = fopen(numbered("part", first + me), "we");
    printf("allgather %zu\n", size);
    CHECK(file && fwrite(mine, size, 1, file) == 1);
    OK(fclose(file));
    mark(numbered("written", first + me));
    for (int rank = 0; rank < ranks; rank++) {
        int place = strcmp(store->fault, "reverses") == 0 ? ranks - 1 - rank : rank;
        await_mark(numbered("written", first + rank));
        file = fopen(numbered("part", first + rank), "re");
        CHECK(file && fread((char *)all + (size_t)place * size, size, 1, file) == 1);
        fclose(file);
    }
    return strcmp(store->fault, "fails") == 0 ? 77 : 0;
}

/* The arguments are the rank, the size, the store's fault, and settings. */
CASE(try_to_join_with, .start = NOT_JOINED)
{
    me = (int)number_argument(0);
    ranks = (int)number_argument(1);
    struct store store = {.fault = arguments[2]};
    int rc = wu_join_with((const char *const *)arguments + 3, me, ranks, allgather_in_files, &store,
                          &job);
    if (rc < 0) {
        CHECK(!job);
        printf("refused %s: %s\n", strerrorname_np(-rc), wu_error());
        return;
    }
    printf("joined %d of %d\n", wu_rank(job), wu_size(job));
    for (int rank = 0; rank < ranks; rank++)
        talk_with(rank);
}
