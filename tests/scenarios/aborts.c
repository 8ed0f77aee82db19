/* Aborts against a process that is stopped, and in large numbers. */
#include "support/case.h"

enum { BULK = 24 << 20, KEY_MAX = 256 }; /* more than a socket's buffers hold */
enum { BULK_TAG, SMALL_TAG };
enum operation { SEND, RECEIVE, PUT, GET, OPERATIONS };

static bool is_stopped(pid_t pid)
{
    char path[32], state = 0;

    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

static void start(enum operation operation, char *buffer, wu_remote *remote, wu_request **request)
{
    OK(operation == SEND      ? wu_isend(job, 1, BULK_TAG, buffer, BULK, request)
       : operation == RECEIVE ? wu_irecv(job, 1, BULK_TAG, buffer, BULK, request)
       : operation == PUT     ? wu_put(remote, 0, buffer, BULK, request)
                              : wu_get(remote, 0, buffer, BULK, request));
}

/* The ranks poll in turn until the transfer is under way. */
static void get_under_way(enum operation operation)
{
    for (long turn = 0; turn < 2; turn++) {
        long number = 100 * (long)operation + turn;
        if (me == 1)
            await_mark(numbered("polled-0", number));
        OK(wu_poll(job, NULL, 0, 0));
        mark(numbered(me ? "polled-1" : "polled-0", number));
        await_mark(numbered("polled-1", number));
    }
}

static void abort_while_stopped(enum operation operation, char *buffer, wu_remote *remote,
                                pid_t pid)
{
    wu_request *request;

    memset(buffer, 1, BULK);
    start(operation, buffer, remote, &request);
    get_under_way(operation);
    while (!is_stopped(pid))
        usleep(1000);
    for (int i = 0; i < 8 && operation != RECEIVE; i++) /* to fill the socket or the ring */
        OK(wu_poll(job, NULL, 0, 0));
    OK(wu_abort(request));
    EQUAL(wu_wait(&request, NULL, 0), -ECANCELED);
    memset(buffer, BLANK, BULK);
    OK(kill(pid, SIGCONT));
    send_payload(1, BULK_TAG, 8);
    recv_payload(1, SMALL_TAG, 8);
    check_all_bytes(buffer, BULK, BLANK);
}

static void stop_in_the_middle(enum operation operation, char *buffer)
{
    wu_request *request = NULL;
    wu_status status;

    if (operation == SEND)
        OK(wu_irecv(job, 0, BULK_TAG, buffer, BULK, &request));
    else if (operation == RECEIVE)
        OK(wu_isend(job, 0, BULK_TAG, buffer, BULK, &request));
    get_under_way(operation);
    raise(SIGSTOP);
    OK(wu_wait(&request, &status, WU_FOREVER));
    if (operation == SEND) { /* the receive has taken the next message instead */
        EQUAL(status.size, 8);
        payload_check(buffer, 8, seed_of(0, BULK_TAG));
        memset(buffer, 0, BULK);
    } else {
        recv_payload(0, BULK_TAG, 8);
    }
    CHECK(!memchr(buffer, BLANK, BULK));
    send_payload(0, SMALL_TAG, 8);
}

CASE(abort_with_a_stopped_peer, .ranks = 2)
{
    char *buffer = calloc(1, BULK), key[KEY_MAX];
    pid_t pid = getpid();
    wu_region *region = NULL;
    wu_remote *remote = NULL;
    size_t size = 0;

    if (me == 1) {
        OK(wu_region_register(job, buffer, BULK, WU_REMOTE_READ | WU_REMOTE_WRITE, &region));
        size = (size_t)wu_region_key(region, key, sizeof key);
    }
    OK(wu_broadcast(job, 1, &pid, sizeof pid));
    OK(wu_broadcast(job, 1, &size, sizeof size));
    OK(wu_broadcast(job, 1, key, size));
    if (me == 0)
        OK(wu_remote_open(job, key, size, &remote));
    for (enum operation operation = 0; operation < OPERATIONS; operation++) {
        check_context("operation %d", operation);
        mark(numbered("ready", 2 * operation + me));
        await_mark(numbered("ready", 2 * operation + 1 - me));
        if (me == 0)
            abort_while_stopped(operation, buffer, remote, pid);
        else
            stop_in_the_middle(operation, buffer);
    }
    OK(wu_barrier(job));
    wu_remote_close(remote);
    OK(wu_region_close(region));
    free(buffer);
}

static void abort_all(wu_request **requests, long count, bool newest_first)
{
    for (long i = 0; i < count; i++)
        OK(wu_abort(requests[newest_first ? count - 1 - i : i]));
    for (long i = 0; i < count; i++)
        EQUAL(wu_wait(&requests[i], NULL, 0), -ECANCELED);
}

/* Sends are aborted, oldest or newest first, while they are queued or once receives have matched
 * them. Rank 0 makes no call meanwhile, so that no bytes move. */
CASE(abort_many_sends, .ranks = 2, .start = JOINED, .parts = true)
{
    long count = number_argument(0);
    wu_request **requests = calloc((size_t)count, sizeof(wu_request *));
    char *buffer = buffer_new(LARGE);

    for (int round = 0; round < 4; round++) {
        long number = 4 * count + round;
        OK(wu_barrier(job));
        if (me == 0) {
            for (long i = 0; i < count; i++)
                OK(wu_isend(job, 1, BULK_TAG, buffer, LARGE, &requests[i]));
            send_payload(1, SMALL_TAG, 0);
            await_mark(numbered("matched", number));
            abort_all(requests, count, round % 2);
            send_payload(1, SMALL_TAG, 0);
            continue;
        }
        recv_payload(0, SMALL_TAG, 0);
        for (long i = 0; round >= 2 && i < count; i++)
            OK(wu_irecv(job, 0, BULK_TAG, buffer, LARGE, &requests[i]));
        mark(numbered("matched", number));
        recv_payload(0, SMALL_TAG, 0);
        for (long i = 0; round >= 2 && i < count; i++) {
            OK(wu_cancel(requests[i])); /* it is unmatched again */
            EQUAL(finish(&requests[i]), -ECANCELED);
        }
    }
    OK(wu_barrier(job));
    buffer_free(buffer, LARGE);
    free(requests);
}
