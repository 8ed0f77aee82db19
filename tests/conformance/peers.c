/* Connecting, disconnecting, leaving, and what wu_peer_info says of them. */
#include <sys/stat.h>

#include "support/case.h"

static const char *state(int rank)
{
    return wu_peer_info(job, rank, "state");
}

CASE(a_path_opens_on_demand, .ranks = 3, .start = JOINED)
{
    if (me != 0) {
        mark(numbered("outside", me));
        await_mark("tried");
        serve_until_mark("done");
        return;
    }
    await_mark("outside-1");
    SAME_TEXT(state(1), "idle");
    CHECK(wu_peer_info(job, 1, "transport") == NULL);
    EQUAL(wu_connect(job, 1, 0), -ETIMEDOUT);
    EQUAL(wu_connect(job, 1, A_WHILE_MS), -ETIMEDOUT);
    SAME_TEXT(state(1), "connecting");
    mark("tried");
    OK(wu_connect(job, 1, WU_FOREVER));
    SAME_TEXT(state(1), "connected");
    OK(wu_connect(job, 1, 0));
    SAME_TEXT(state(2), "idle");
    mark("done");
}

CASE(connect_all_opens_every_path_in_the_join, .ranks = 4, .start = JOINED,
     .setting = "connect=all")
{
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me)
            SAME_TEXT(state(rank), "connected");
}

static void name_namespace(const char *path, char *name, size_t capacity)
{
    struct stat file;
    OK(stat(path, &file));
    snprintf(name, capacity, "%lu", (unsigned long)file.st_ino);
}

CASE(peer_info_gives_host_and_namespaces, .ranks = 2)
{
    struct {
        char host[256], user[32], pid[32];
    } mine = {0}, all[2];
    OK(gethostname(mine.host, sizeof mine.host));
    name_namespace("/proc/self/ns/user", mine.user, sizeof mine.user);
    name_namespace("/proc/self/ns/pid", mine.pid, sizeof mine.pid);
    OK(wu_allgather(job, &mine, sizeof mine, all));
    for (int rank = 0; rank < ranks; rank++) {
        SAME_TEXT(wu_peer_info(job, rank, "host"), all[rank].host);
        CONTAINS(wu_peer_info(job, rank, "user_namespace"), all[rank].user);
        CONTAINS(wu_peer_info(job, rank, "pid_namespace"), all[rank].pid);
        CHECK(wu_peer_info(job, rank, "colour") == NULL);
    }
}

CASE(peer_info_stays_valid_after_the_rank_is_gone, .ranks = 2, .parts = true)
{
    static const char *const names[] = {"state", "host", "transport", "method", "pid_namespace"};
    const char *facts[COUNT(names)];
    char copies[COUNT(names)][256];
    if (me == 1) {
        await_mark("asked");
        die();
    }
    for (size_t i = 0; i < COUNT(names); i++) {
        facts[i] = wu_peer_info(job, 1, names[i]);
        CHECK(facts[i]);
        snprintf(copies[i], sizeof copies[i], "%s", facts[i]);
    }
    mark("asked");
    serve_until_state(1, "failed");
    CHECK(wu_peer_info(job, 1, "reason"));
    for (size_t i = 0; i < COUNT(names); i++)
        SAME_TEXT(facts[i], copies[i]);
}

CASE(disconnect_ends_requests_and_returns_their_buffers, .ranks = 3, .parts = true)
{
    if (me == 2) {
        talk_with(0);
        talk_with(1);
        return;
    }
    char *out = buffer_new(LARGE), *in = buffer_new(LARGE);
    wu_request *requests[3];
    OK(wu_isend(job, 1 - me, 1, out, LARGE, &requests[0]));
    OK(wu_irecv(job, 1 - me, 2, in, LARGE, &requests[1]));
    OK(wu_watch(job, 1 - me, &requests[2]));
    if (me == 0) {
        await_mark("started");
        OK(wu_disconnect(job, 1));
        mark("disconnected");
    } else {
        mark("started");
        await_mark("disconnected");
    }
    for (size_t i = 0; i < COUNT(requests); i++)
        EQUAL(wu_wait(&requests[i], NULL, me == 0 ? 0 : WU_FOREVER), -ECONNRESET);
    buffer_free(out, LARGE);
    buffer_free(in, LARGE);
    SAME_TEXT(state(1 - me), "failed");
    EQUAL(wu_connect(job, 1 - me, WU_FOREVER), -ECONNRESET);
    talk_with(2);
}

/* The sender goes on, perhaps writing straight into the receiver, which has given up part-way. */
CASE(nothing_reaches_a_buffer_after_disconnect, .ranks = 2, .parts = true)
{
    size_t size = max_size < 64 << 20 ? max_size : 64 << 20;
    char *buffer = me == 1 ? payload_new(size, 1) : buffer_new(size);
    wu_request *request;
    wu_status status;
    if (me == 1) {
        int rc = wu_send(job, 0, 1, buffer, size);
        CHECK(rc == 0 || rc == -ECONNRESET);
        serve_until_state(0, "failed");
        mark("sender-knows");
    } else {
        OK(wu_probe(job, 1, 1, &status, WU_FOREVER));
        OK(wu_irecv(job, 1, 1, buffer, size, &request));
        OK(wu_poll(job, NULL, 0, 0));
        OK(wu_disconnect(job, 1));
        int rc = wu_wait(&request, NULL, 0);
        CHECK(rc == 0 || rc == -ECONNRESET);
        /* The end first: a copy that is still running would get there last. */
        memset(buffer + size - SMALL, 0, SMALL);
        memset(buffer, 0, size - SMALL);
        await_mark("sender-knows");
        check_all_bytes(buffer, size, 0);
    }
    buffer_free(buffer, size);
}

CASE(a_watch_connects_and_ends_well_when_the_rank_leaves, .ranks = 2, .start = JOINED,
     .parts = true)
{
    if (me == 1) {
        await_mark("watching");
        serve_until_mark("connected");
        return;
    }
    wu_request *watch;
    wu_status status;
    OK(wu_watch(job, 1, &watch));
    mark("watching");
    serve_until_state(1, "connected");
    expect_path(1);
    EQUAL(wu_wait(&watch, NULL, 0), -ETIMEDOUT);
    mark("connected");
    OK(wu_wait(&watch, &status, WU_FOREVER));
    EQUAL(status.rank, 1);
    SAME_TEXT(state(1), "left");
    OK(outcome(wu_watch(job, 1, &watch), &watch));
    EQUAL(wu_send(job, 1, 1, NULL, 0), -ECONNRESET);
    CONTAINS(wu_error(), "rank 1");
    EQUAL(wu_recv(job, 1, 1, NULL, 0, NULL), -ECONNRESET);
}

CASE(leaving_abandons_requests_and_waits_for_no_rank, .ranks = 2, .parts = true,
     .setting = "peer_timeout=600")
{
    char *buffer = buffer_new(LARGE);
    if (me == 0) {
        wu_request *request;
        wu_region *region;
        OK(wu_isend(job, 1, 1, buffer, LARGE, &request));
        OK(wu_irecv(job, WU_ANY_RANK, 2, NULL, 0, &request));
        OK(wu_watch(job, 1, &request));
        wu_detach(request, NULL);
        OK(wu_region_alloc(job, LARGE, WU_REMOTE_READ, &region));
        OK(wu_publish(job, WU_SCOPE_ALL, "unfenced", "x", 1));
        OK(wu_poll(job, NULL, 0, 0));
        leave();
        mark("left");
        await_mark("refused");
    } else {
        await_mark("left");
        EQUAL(wu_recv(job, 0, 1, buffer, LARGE, NULL), -ECONNRESET);
        mark("refused");
    }
    buffer_free(buffer, LARGE);
}

/* Unread input makes a closing TCP socket send a reset, which would discard what it had queued. */
CASE(ended_sends_survive_leaving_with_input_unread, .ranks = 2, .parts = true)
{
    enum { MESSAGES = 16 };
    if (me == 0) {
        await_mark("input-sent");
        for (int i = 0; i < MESSAGES; i++)
            send_payload(1, i, SMALL);
        leave();
        mark("left");
        return;
    }
    send_payload(0, 1, SMALL);
    mark("input-sent");
    await_mark("left");
    int rc = wu_send(job, 0, 1, "late", 4);
    CHECK(rc == 0 || rc == -ECONNRESET);
    for (int i = 0; i < MESSAGES; i++)
        recv_payload(0, i, SMALL);
    serve_until_state(0, "left");
}
