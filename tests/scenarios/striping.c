/* Two ranks that move much data while their networks come and go. */
#include "scenarios/attach.h"

enum { SIZE = (4 << 20) + 3, END = 9 };

static bool is_marked(const char *name)
{
    return access(name, F_OK) == 0;
}

/* One buffer is always the program's, so a late fragment would show in it. */
static void receive_stream(void)
{
    char *buffers[] = {buffer_new(SIZE), buffer_new(SIZE)};
    wu_status status;

    for (uint64_t i = 0;; i++) {
        OK(wu_recv(job, 0, WU_ANY_TAG, buffers[i % 2], SIZE, &status));
        if (status.tag == END)
            break;
        payload_check(buffers[i % 2], SIZE, i % 3);
        memset(buffers[i % 2], BLANK, SIZE);
        EQUAL(memcmp(buffers[0], buffers[1], SIZE), 0);
        printf("received %d\n", (int)i + 1);
    }
    buffer_free(buffers[0], SIZE);
    buffer_free(buffers[1], SIZE);
}

/* Sends `count` messages, or until the mark `until` if that is not NULL. */
static void stream(long count, const char *until)
{
    if (me == 1) {
        receive_stream();
        return;
    }
    char *payloads[] = {payload_new(SIZE, 0), payload_new(SIZE, 1), payload_new(SIZE, 2)};
    for (long i = 0; until ? !is_marked(until) : i < count; i++)
        OK(wu_send(job, 1, 1, payloads[i % 3], SIZE));
    OK(wu_send(job, 1, END, NULL, 0));
    for (int i = 0; i < 3; i++)
        buffer_free(payloads[i], SIZE);
}

/* Rank 0 puts to a region of rank 1, or gets from it. */
static void access_region(bool is_put, long count)
{
    char key[256], *memory = is_put == (me == 0) ? payload_new(SIZE, 5) : buffer_new(SIZE);
    wu_region *region = NULL;
    wu_remote *remote;
    wu_request *request;
    wu_status status;

    if (me == 1) {
        OK(wu_region_register(job, memory, SIZE, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
        OK(wu_send(job, 0, 2, key, (size_t)wu_region_key(region, key, sizeof key)));
    } else {
        OK(wu_recv(job, 1, 2, key, sizeof key, &status));
        OK(wu_remote_open(job, key, status.size, &remote));
        for (long i = 0; i < count; i++)
            OK(outcome(is_put ? wu_put(remote, 0, memory, SIZE, &request)
                              : wu_get(remote, 0, memory, SIZE, &request),
                       &request));
        wu_remote_close(remote);
    }
    OK(wu_barrier(job));
    payload_check(memory, SIZE, 5);
    if (region)
        OK(wu_region_close(region));
    buffer_free(memory, SIZE);
}

/* Rank 1 accepts more than its sockets hold, and then makes no call until the mark. */
static void compute(const char *until)
{
    enum { MUCH = 4 * SIZE };
    wu_request *request;
    wu_status status;

    if (me == 0) {
        send_payload(1, 3, MUCH);
        return;
    }
    char *buffer = buffer_new(MUCH);
    OK(wu_probe(job, 0, 3, &status, WU_FOREVER));
    OK(wu_irecv(job, 0, 3, buffer, MUCH, &request));
    OK(wu_poll(job, NULL, 0, 0));
    printf("computing\n");
    await_mark(until);
    OK(finish(&request));
    payload_check(buffer, MUCH, seed_of(0, 3));
    buffer_free(buffer, MUCH);
}

/* One rank gives up a transfer in its middle, and spoils its buffer. The next must be whole. */
static void abort_midway(int aborter, int after_ms)
{
    char *buffer = me == 0 ? payload_new(SIZE, 7) : buffer_new(SIZE);
    wu_request *request;

    OK(wu_barrier(job));
    OK(me == 0 ? wu_isend(job, 1, 4, buffer, SIZE, &request)
               : wu_irecv(job, 0, 4, buffer, SIZE, &request));
    if (me == aborter) {
        serve_for(after_ms);
        OK(wu_abort(request));
        if (finish(&request) == 0 && me == 1)
            payload_check(buffer, SIZE, 7);
        else
            printf("aborted\n");
        memset(buffer, BLANK, SIZE);
    }
    swap_payloads(1 - me, 5, LARGE);
    OK(wu_barrier(job));
    if (me == aborter) {
        check_all_bytes(buffer, SIZE, BLANK);
    } else {
        OK(wu_abort(request));
        if (finish(&request) == 0 && me == 1)
            payload_check(buffer, SIZE, 7);
    }
    buffer_free(buffer, SIZE);
}

static void report(const char *name)
{
    OK(wu_barrier(job));
    printf("%ssockets=%d\nat %s\n", wu_peer_info(job, 1 - me, "paths"),
           count_descriptors(is_connected_socket), name);
    serve_until_mark(name);
}

static void take_step(const char *step, const char *value)
{
    long count = strtol(value, NULL, 10);

    if (strcmp(step, "send") == 0)
        stream(count, NULL);
    else if (strcmp(step, "send_until") == 0)
        stream(0, value);
    else if (strcmp(step, "put") == 0 || strcmp(step, "get") == 0)
        access_region(*step == 'p', count);
    else if (strcmp(step, "compute_until") == 0)
        compute(value);
    else if (strcmp(step, "abort_send") == 0 || strcmp(step, "abort_receive") == 0)
        abort_midway(strcmp(step, "abort_receive") == 0, (int)count);
    else if (strcmp(step, "report") == 0)
        report(value);
    else
        for (long i = 0; i < count; i++)
            swap_payloads(1 - me, 6, strcmp(step, "swap") == 0 ? SIZE : 60000);
}

/* The arguments are steps, each with a count or the name of a mark. */
CASE(stripe, .ranks = 2)
{
    for (char **step = arguments; *step; step += 2)
        take_step(step[0], step[1]);
}

CASE(attached_peers_stripe, .start = JOINED, .parts = true)
{
    bool is_server = strcmp(arguments[0], "server") == 0;
    char *out = payload_new(SIZE, is_server), *in = buffer_new(SIZE);
    wu_request *request;

    if (is_server)
        listen_and_publish(NULL);
    int peer = is_server ? accept_peer() : attach_to(published_address());
    for (int i = 0; i < 6; i++) {
        OK(wu_irecv(job, peer, 1, in, SIZE, &request));
        OK(wu_send(job, peer, 1, out, SIZE));
        OK(finish(&request));
        payload_check(in, SIZE, !is_server);
    }
    OK(wu_forget(job, peer));
    buffer_free(out, SIZE);
    buffer_free(in, SIZE);
}
