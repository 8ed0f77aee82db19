/* Ranks for what is special about RDMA: pinned memory, fork, and peers that die silently. */
#include <sys/wait.h>

#include "support/case.h"

/* Rank 0 connects to one rank after another, and says how much memory is pinned after each. */
CASE(report_pinned_memory, .start = JOINED)
{
    for (int rank = 1; rank < ranks; rank++) {
        if (me == 0 || me == rank) {
            swap_payloads(me ? 0 : rank, 1, SMALL);
        }
        if (me == 0)
            printf("pinned %ld\n", self_status("VmPin"));
    }
    if (me == 0)
        mark("counted");
    else
        await_mark("counted");
}

/* Each rank has a region for each value of `access`, of LARGE + access bytes, and uses it in every
 * way that is allowed. */
CASE(use_regions_of_each_access, .ranks = 2)
{
    enum { KINDS = (WU_REMOTE_READ | WU_REMOTE_WRITE) + 1 };
    wu_region *regions[KINDS];

    for (unsigned access = 0; access < KINDS; access++) {
        char key[256], *own = payload_new(LARGE, seed_of(me, access));
        wu_remote *remote;
        wu_request *request;
        wu_status status;
        OK(wu_region_alloc(job, LARGE + access, access, &regions[access]));
        char *memory = wu_region_memory(regions[access]);
        OK(wu_send(job, 1 - me, 0, key, (size_t)wu_region_key(regions[access], key, sizeof key)));
        OK(wu_recv(job, 1 - me, 0, key, sizeof key, &status));
        OK(wu_remote_open(job, key, status.size, &remote));

        OK(wu_irecv(job, 1 - me, access, memory, LARGE, &request));
        send_payload(1 - me, access, LARGE);
        OK(finish(&request));
        OK(wu_isend(job, 1 - me, access, memory, LARGE, &request));
        OK(wu_recv(job, 1 - me, access, own, LARGE, NULL));
        OK(finish(&request));
        if (access & WU_REMOTE_READ)
            OK(outcome(wu_get(remote, 0, own, LARGE, &request), &request));
        payload_check(own, LARGE, seed_of(me, access));
        if (access & WU_REMOTE_WRITE)
            OK(outcome(wu_put(remote, 0, own, LARGE, &request), &request));
        OK(wu_barrier(job));
        wu_remote_close(remote);
        buffer_free(own, LARGE);
    }
    printf("holding regions\n");
    serve_until_mark("counted");
    for (unsigned access = 0; access < KINDS; access++)
        OK(wu_region_close(regions[access]));
}

/* Each round starts a send from a region and a put into one, and forks before they have ended. The
 * writes after that would go to copies of the pages, if fork had left them shared. */
CASE(call_system_in_a_transfer, .ranks = 2)
{
    char *memory = buffer_new(3 * (size_t)LARGE), key[256];
    char *out = memory, *in = out + LARGE, *target = in + LARGE;
    wu_region *region;
    wu_remote *remote;
    wu_request *requests[3];
    wu_status status;

    OK(wu_region_register(job, memory, 3 * (size_t)LARGE, WU_REMOTE_WRITE, &region));
    OK(wu_send(job, 1 - me, 1, key, (size_t)wu_region_key(region, key, sizeof key)));
    OK(wu_recv(job, 1 - me, 1, key, sizeof key, &status));
    OK(wu_remote_open(job, key, status.size, &remote));
    for (int round = 0; round < 2; round++) {
        payload_fill(out, LARGE, seed_of(me, round));
        OK(wu_irecv(job, 1 - me, 2, in, LARGE, &requests[0]));
        OK(wu_isend(job, 1 - me, 2, out, LARGE, &requests[1]));
        OK(wu_put(remote, 2 * (size_t)LARGE, out, LARGE, &requests[2]));
        OK(wu_poll(job, NULL, 0, 0));
        EQUAL(system("exit 3"), W_EXITCODE(3, 0)); // NOLINT(cert-env33-c): it is what is tested
        pid_t child = fork();
        if (child == 0) {
            payload_check(out, LARGE, seed_of(me, round));
            _exit(0);
        }
        finish_all(requests, COUNT(requests));
        int ending;
        CHECK(waitpid(child, &ending, 0) == child && ending == 0);
        OK(wu_barrier(job));
        payload_check(in, LARGE, seed_of(1 - me, round));
        payload_check(target, LARGE, seed_of(1 - me, round));
        OK(wu_barrier(job));
    }
    wu_remote_close(remote);
    OK(wu_region_close(region));
    buffer_free(memory, 3 * (size_t)LARGE);
}

/* For a slow link, where the device is done with a send long before it has arrived. Each get is
 * followed by sends, which must neither end it early nor overwrite each other's packets. */
CASE(mix_gets_with_sends, .ranks = 2)
{
    enum { SIZE = 30000, ROUNDS = 3, SENDS = 4 };
    char *shown = payload_new(SIZE, seed_of(me, 0)), *got = buffer_new(SIZE), key[256];
    wu_region *region;
    wu_remote *remote;
    wu_request *get;
    wu_status status;

    OK(wu_region_register(job, shown, SIZE, WU_REMOTE_READ, &region));
    OK(wu_send(job, 1 - me, 0, key, (size_t)wu_region_key(region, key, sizeof key)));
    OK(wu_recv(job, 1 - me, 0, key, sizeof key, &status));
    OK(wu_remote_open(job, key, status.size, &remote));
    for (int round = 0; round < ROUNDS; round++) {
        OK(wu_barrier(job));
        memset(got, 0, SIZE);
        OK(wu_get(remote, 0, got, SIZE, &get));
        for (int tag = 1; tag <= SENDS; tag++)
            send_payload(1 - me, tag, SIZE);
        OK(finish(&get));
        payload_check(got, SIZE, seed_of(1 - me, 0));
        for (int tag = 1; tag <= SENDS; tag++)
            recv_payload(1 - me, tag, SIZE);
    }
    OK(wu_barrier(job));
    wu_remote_close(remote);
    OK(wu_region_close(region));
    buffer_free(shown, SIZE);
    buffer_free(got, SIZE);
}

/* Rank 1 is killed while, as the argument says, the path is "idle" or carries a "transfer". */
CASE(outlive_a_rank, .ranks = 2, .parts = true)
{
    bool transfer = strcmp(arguments[0], "transfer") == 0;
    char *buffer = buffer_new(LARGE);
    int rc = 0;

    for (int round = 0; rc == 0; round++) {
        if (round == transfer)
            printf("waiting\n");
        rc = transfer && me == 0 ? wu_send(job, 1, 1, buffer, LARGE)
                                 : wu_recv(job, 1 - me, 1, buffer, LARGE, NULL);
    }
    printf("%s %s\n", strerrorname_np(-rc), wu_error());
    buffer_free(buffer, LARGE);
}

CASE(try_to_talk, .ranks = 2, .start = JOINED, .parts = true)
{
    int rc = wu_connect(job, 1 - me, WU_FOREVER);
    if (rc < 0)
        printf("refused %s: %s\n", strerrorname_np(-rc), wu_error());
    else
        talk_with(1 - me);
    mark(numbered("tried", me));
    serve_until_mark(numbered("tried", 1 - me));
}

/* The argument is a size that the memlock limit does not allow to be registered. */
CASE(swap_beyond_the_limit, .ranks = 2)
{
    swap_payloads(1 - me, 1, (size_t)number_argument(0));
}

/* Every rank has a message in flight to and from every other at once. */
CASE(swap_with_all_at_once)
{
    enum { SIZE = 300000 };
    char *out = payload_new(SIZE, seed_of(me, 1));
    wu_request **sends = calloc((size_t)ranks, sizeof(wu_request *));

    CHECK(sends);
    for (int rank = 0; rank < ranks; rank++)
        OK(wu_isend(job, rank, 1, out, SIZE, &sends[rank]));
    for (int step = 0; step < ranks; step++)
        recv_payload((me + step) % ranks, 1, SIZE);
    finish_all(sends, (size_t)ranks);
    buffer_free(out, SIZE);
    free(sends);
}

/* All others send to rank 0, at first while it makes no call. */
CASE(flood_a_busy_rank, .start = JOINED)
{
    enum { EACH = 200 };
    wu_request *sends[EACH];
    int numbers[EACH];

    for (int rank = 1; rank < ranks; rank++)
        if (me == 0 || me == rank)
            swap_payloads(me ? 0 : rank, 1, 0);
    if (me == 0) {
        for (int rank = 1; rank < ranks; rank++)
            await_mark(numbered("sent", rank));
        for (int i = 0; i < EACH * (ranks - 1); i++) {
            OK(wu_recv(job, 1 + i % (ranks - 1), 2, numbers, sizeof *numbers, NULL));
            EQUAL(numbers[0], i / (ranks - 1));
        }
        return;
    }
    for (int i = 0; i < EACH; i++) {
        numbers[i] = i;
        OK(wu_isend(job, 0, 2, &numbers[i], sizeof *numbers, &sends[i]));
        OK(wu_poll(job, NULL, 0, 0));
    }
    mark(numbered("sent", me));
    finish_all(sends, EACH);
}
