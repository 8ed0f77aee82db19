/* Ranks short of memory, descriptors or CPUs. */
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "support/case.h"

enum {
    PAYLOAD_CAP = (512 + 16) << 10, /* for each sender, as the docs state */
    ENVELOPE_CAP = 64,
    HEAP_SLACK = 1 << 20, /* for pools that grow in steps, and for malloc's own use */
};
enum { FLOOD, LAST };

static long private_memory(void)
{
    return self_status("RssAnon") * 1024;
}

/* Message N starts at word N of one payload, so that each differs and none needs its own buffer. */
static void send_flood(const char *data, size_t count, size_t size, bool blocking)
{
    wu_request **requests = calloc(count, sizeof(wu_request *));
    CHECK(requests);
    await_mark("measured");
    for (size_t i = 0; i < count; i++)
        if (blocking)
            OK(wu_send(job, 0, FLOOD, data + 8 * i, size));
        else
            OK(wu_isend(job, 0, FLOOD, data + 8 * i, size, &requests[i]));
    send_payload(0, LAST, 0);
    finish_all(requests, count);
    free(requests);
}

static void receive_flood(const char *data, size_t count, size_t size, bool blocking)
{
    char *buffer = buffer_new(size);
    long before = private_memory();
    wu_status status;
    mark("measured");
    for (int rank = 1; rank < ranks; rank++)
        OK(wu_probe(job, rank, blocking ? FLOOD : LAST, &status, WU_FOREVER));
    for (long last = 0; last != private_memory();) {
        last = private_memory();
        serve_for(100);
    }
    size_t envelopes = blocking ? 1 : count;
    AT_MOST(private_memory() - before,
            (size_t)(ranks - 1) * (PAYLOAD_CAP + ENVELOPE_CAP * envelopes) + HEAP_SLACK);

    for (int rank = 1; rank < ranks; rank++) {
        for (size_t i = 0; i < count; i++) {
            OK(wu_recv(job, rank, FLOOD, buffer, size, &status));
            EQUAL(status.size, size);
            CHECK(memcmp(buffer, data + 8 * i, size) == 0);
        }
        recv_payload(rank, LAST, 0);
    }
    buffer_free(buffer, size);
}

/* The arguments are "blocking" or not, the count for each sender, and the size. */
CASE(flood_rank_0, .start = CONNECTED)
{
    size_t count = (size_t)number_argument(1), size = (size_t)number_argument(2);
    char *data = payload_new(8 * count + size, 1);
    OK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)); /* huge pages would round the figure up */
    (me == 0 ? receive_flood : send_flood)(data, count, size, !strcmp(arguments[0], "blocking"));
    buffer_free(data, 8 * count + size);
}

/* Prints each failure. Every request must end, one way or the other. */
CASE(try_all_to_all, .start = JOINED, .parts = true)
{
    wu_request **requests = calloc((size_t)ranks, 2 * sizeof(wu_request *));
    int *results = calloc((size_t)ranks, 2 * sizeof *results);
    CHECK(requests && results);
    for (int i = 0; i < 2 * ranks; i++) {
        int rank = (me + i / 2) % ranks;
        results[i] = i % 2 ? wu_irecv(job, rank, 1, NULL, 0, &requests[i])
                           : wu_isend(job, rank, 1, NULL, 0, &requests[i]);
        if (results[i] < 0)
            printf("%s %s\n", strerrorname_np(-results[i]), wu_error());
    }
    for (int i = 0; i < 2 * ranks; i++) {
        int rc = results[i] < 0 ? 0 : finish(&requests[i]);
        if (rc < 0)
            printf("%s %s\n", strerrorname_np(-rc), wu_error());
    }
    free(requests);
    free(results);
}

/* A listener that cannot accept stays readable, which tempts a loop to spin. */
CASE(be_dialled_without_descriptors, .ranks = 3, .start = JOINED, .parts = true)
{
    if (me == 1) {
        await_mark("exhausted");
        mark("dialling");
        int rc = wu_connect(job, 0, WU_FOREVER);
        CHECK(rc == 0 || rc == -EHOSTUNREACH || rc == -ECONNRESET);
        serve_until_mark("measured");
        return;
    }
    if (me == 2) {
        await_mark("measured");
        talk_with(0);
        return;
    }
    bool mine[64] = {0};
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    for (int fd; (fd = dup(STDIN_FILENO)) >= 0;)
        mine[fd] = true;
    OK(mknod("exhausted", S_IFREG | 0666, 0)); /* a mark that takes no descriptor */
    await_mark("dialling");

    wu_status status;
    double before = cpu_time();
    EQUAL(wu_probe(job, WU_ANY_RANK, 1, &status, 1000), -ETIMEDOUT);
    AT_MOST(cpu_time() - before, 0.1);
    for (int fd = 0; fd < 64; fd++)
        if (mine[fd])
            close(fd);
    mark("measured");
    talk_with(2);
}

/* A rank that spun until the scheduler stopped it would use a millisecond or more for each. */
CASE(pass_a_token_cheaply, .start = CONNECTED)
{
    enum { LAPS = 1000 };
    double before = cpu_time();
    for (int lap = 0; lap < LAPS; lap++) {
        if (me == 0)
            OK(wu_send(job, 1, 1, NULL, 0));
        OK(wu_recv(job, (me + ranks - 1) % ranks, 1, NULL, 0, NULL));
        if (me != 0)
            OK(wu_send(job, (me + 1) % ranks, 1, NULL, 0));
    }
    AT_MOST((cpu_time() - before) / LAPS, 250e-6);
}

/* Each rank but 0 waits in a different call. */
CASE(wait_idly, .ranks = 5)
{
    char *data = buffer_new(LARGE);
    double before = cpu_time();
    long sleeps = self_status("voluntary_ctxt_switches");
    wu_status status;
    if (me == 0) {
        usleep(1500000);
        send_payload(1, 1, 0);
        OK(wu_recv(job, 2, 1, data, LARGE, NULL));
        send_payload(3, 1, 0);
    } else if (me == 1) {
        recv_payload(0, 1, 0);
    } else if (me == 2) {
        OK(wu_send(job, 0, 1, data, LARGE));
    } else if (me == 3) {
        OK(wu_probe(job, WU_ANY_RANK, 1, &status, WU_FOREVER));
    }
    OK(wu_barrier(job));
    if (me != 0) {
        AT_MOST(cpu_time() - before, 0.015);
        AT_MOST(self_status("voluntary_ctxt_switches") - sleeps, 50);
    }
    buffer_free(data, LARGE);
}
