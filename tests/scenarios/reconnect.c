/* Ranks whose connections are reset, and whose networks fail and return. */
#include <dlfcn.h>
#include <time.h>

#include "support/case.h"
#include "support/heap.h"

enum { TAG_DATA = 1, TAG_KEY, TAG_DONE, TAG_LAST, MEDIUM = 20000, BIG = 140000 };

/* ---- A reset at every write, with doubles/resets.c ---- */

static long *variable(const char *name)
{
    long *found = dlsym(RTLD_DEFAULT, name);

    CHECK(found);
    return found;
}

static int gather_over(void *outer, const void *mine, size_t size, void *all)
{
    return wu_allgather(outer, mine, size, all);
}

static void put_and_get(wu_remote *remote, size_t size)
{
    char *out = payload_new(size, size), *in = buffer_new(size);
    wu_request *request;

    OK(outcome(wu_put(remote, 0, out, size, &request), &request));
    OK(outcome(wu_get(remote, 0, in, size, &request), &request));
    payload_check(in, size, size);
    buffer_free(out, size);
    buffer_free(in, size);
}

static wu_remote *swap_keys(wu_region *region)
{
    char key[256];
    wu_remote *remote;
    wu_status status;

    OK(wu_send(job, 1 - me, TAG_KEY, key, (size_t)wu_region_key(region, key, sizeof key)));
    OK(wu_recv(job, 1 - me, TAG_KEY, key, sizeof key, &status));
    OK(wu_remote_open(job, key, status.size, &remote));
    return remote;
}

/* Rank 1 leaves as soon as its last send has ended. */
static void use_every_protocol(void)
{
    static char memory[BIG];
    int numbers[2];
    wu_region *region;

    swap_payloads(1 - me, TAG_DATA, 8);
    swap_payloads(1 - me, TAG_DATA, MEDIUM);
    swap_payloads(1 - me, TAG_DATA, BIG);
    OK(wu_region_register(job, memory, BIG, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
    wu_remote *remote = swap_keys(region);
    if (me == 0) {
        put_and_get(remote, 8);
        put_and_get(remote, BIG);
    }
    OK(wu_allgather(job, &me, sizeof me, numbers));
    CHECK(numbers[0] == 0 && numbers[1] == 1);
    OK(wu_barrier(job));
    if (me == 1) {
        send_payload(0, TAG_LAST, SMALL);
    } else {
        recv_payload(1, TAG_LAST, SMALL);
        EQUAL(wu_recv(job, 1, WU_ANY_TAG, NULL, 0, NULL), -ECONNRESET);
    }
    leave();
}

/* The argument's rank suffers a reset at its first write, then in a new job at its second, and so
 * on. Most are followed by another, which meets a step of reconnecting. */
CASE(meet_a_reset_at_every_write, .ranks = 2)
{
    enum { STEPS_TO_RECONNECT = 7 };
    long *first = variable("resets_first"), *second = variable("resets_second");
    long *done = variable("resets_done"), counts[2], step = 0;
    wu_job *outer = job;

    for (long before = -1; step == 0 || counts[0] + counts[1] > before;) {
        before = step ? counts[0] + counts[1] : 0;
        OK(wu_join_with(NULL, me, 2, gather_over, outer, &job));
        *first = ++step * (me == number_argument(0));
        *second = step % STEPS_TO_RECONNECT;
        use_every_protocol();
        *first = 0;
        OK(wu_allgather(outer, done, sizeof *done, counts));
    }
    job = outer;
    printf("%ld steps\n", step);
}

/* ---- A stream that goes on until the test says so ---- */

static double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Says each new way that the path takes. */
static void print_route(void)
{
    static const char *last;
    const char *route = wu_peer_info(job, 1 - me, "method");

    if (route && route != last)
        printf("over %s %s\n", wu_peer_info(job, 1 - me, "transport"), route);
    last = route ? route : last;
}

/* Messages, puts and gets of every kind, with a pause of the argument's microseconds after each
 * round. Prints the longest round. */
CASE(stream_until_told, .ranks = 2)
{
    static char memory[BIG];
    double longest = 0;
    wu_region *region;

    OK(wu_region_register(job, memory, BIG, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
    wu_remote *remote = swap_keys(region);
    for (bool goes_on = true; goes_on; usleep((useconds_t)number_argument(0))) {
        double start = seconds_now();
        swap_payloads(1 - me, TAG_DATA, 8);
        swap_payloads(1 - me, TAG_DATA, MEDIUM);
        swap_payloads(1 - me, TAG_DATA, BIG);
        put_and_get(remote, 8);
        put_and_get(remote, BIG);
        goes_on = access("stop", F_OK) != 0;
        OK(wu_broadcast(job, 0, &goes_on, sizeof goes_on));
        print_route();
        if (seconds_now() - start > longest)
            longest = seconds_now() - start;
    }
    printf("longest round %.3f s\n", longest);
}

/* ---- Memory ---- */

/* Rank 1 stops reading in the middle of a large message, and later reads a stream of others. */
CASE(keep_little, .ranks = 2)
{
    enum { SLACK = 16 << 10, MESSAGES = 20 };
    char *large = me ? buffer_new(LARGE) : payload_new(LARGE, 1);
    wu_request *request;
    wu_status status;

    talk_with(1 - me); /* which fills the pools */
    serve_for(500);
    long idle = heap_in_use();
    if (me == 1) {
        OK(wu_probe(job, 0, TAG_DATA, &status, WU_FOREVER));
        OK(wu_irecv(job, 0, TAG_DATA, large, LARGE, &request));
        OK(wu_poll(job, NULL, 0, 0));
        mark("asked");
        await_mark("written");
    } else {
        OK(wu_isend(job, 1, TAG_DATA, large, LARGE, &request));
        serve_until_mark("asked");
        serve_for(A_WHILE_MS);
        AT_MOST(heap_in_use(), idle + SLACK);
        mark("written");
    }
    OK(finish(&request));
    for (int i = 0; i < MESSAGES; i++)
        (me ? recv_payload : send_payload)(1 - me, TAG_DATA, MEDIUM);
    while (heap_in_use() > idle + SLACK)
        serve_for(A_WHILE_MS);
    buffer_free(large, LARGE);
}

/* ---- A rank that makes no call ---- */

/* Rank 1 computes while rank 0's messages meet whatever the test does. */
CASE(send_to_a_computing_rank, .ranks = 2, .parts = true)
{
    enum { MESSAGES = 10 };
    if (me == 1) {
        mark("computing");
        await_mark("awake");
        for (int i = 0; i < MESSAGES; i++)
            recv_payload(0, i, SMALL);
        OK(wu_send(job, 0, TAG_DONE, NULL, 0));
        return;
    }
    await_mark("computing");
    send_payload(1, 0, SMALL);
    puts("sent one");
    await_mark("cut");
    wu_request *sends[MESSAGES] = {0};
    char *payloads[MESSAGES];
    for (int i = 1; i < MESSAGES; i++) {
        payloads[i] = payload_new(SMALL, seed_of(0, i));
        OK(wu_isend(job, 1, i, payloads[i], SMALL, &sends[i]));
    }
    puts(wu_recv(job, 1, TAG_DONE, NULL, 0, NULL) == 0 ? "survived" : wu_error());
    for (int i = 1; i < MESSAGES; i++) {
        wu_wait(&sends[i], NULL, WU_FOREVER);
        buffer_free(payloads[i], SMALL);
    }
}

/* ---- RDMA writes that are held up ---- */

static bool is_on_verbs(void)
{
    return strcmp(wu_peer_info(job, 1 - me, "transport"), "verbs") == 0;
}

/* Rank 1's put is stuck in its QP, and so is made again as frames. Rank 0 then reuses the region.
 */
CASE(reuse_buffers_after_failing_over, .ranks = 2)
{
    static char memory[BIG];
    wu_region *region;

    OK(wu_region_register(job, memory, BIG, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
    wu_remote *remote = swap_keys(region);
    put_and_get(remote, 8); /* after which it has the rkey */
    OK(wu_barrier(job));
    puts("ready");
    serve_until_mark("cut");
    CHECK(is_on_verbs());
    if (me == 1) {
        put_and_get(remote, BIG);
        send_payload(0, TAG_DATA, BIG);
    } else {
        recv_payload(1, TAG_DATA, BIG);
        payload_check(memory, BIG, BIG);
        memset(memory, BLANK, BIG);
        puts("reused");
    }
    CHECK(!is_on_verbs() && wu_peer_info(job, 1 - me, "fallback"));
    while (!is_on_verbs())
        serve_for(A_WHILE_MS);
    talk_with(1 - me);
    if (me == 0)
        check_all_bytes(memory, BIG, BLANK);
    puts("back");
}
