/* Peers from outside the job. Each process is a job of its own, and the first argument gives its
 * part: 0 listens, and 1 attaches. */
#include "scenarios/attach.h"

#include <dlfcn.h>
#include <sys/socket.h>

#include "support/heap.h"

enum {
    BOTH_RIGHTS = WU_REMOTE_READ | WU_REMOTE_WRITE,
    KEY_TAG = 100,
    KEY_MAX = 64,
    BACKLOG = 1024
};

void listen_and_publish(const char *address)
{
    char text[512];
    FILE *file = fopen("address.new", "we");

    OK(wu_listen(job, address));
    ssize_t size = wu_address(job, text, sizeof text);
    EQUAL(size, strlen(text) + 1);
    EQUAL(wu_address(job, NULL, 0), size);
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
    OK(rename("address.new", "address"));
}

const char *published_address(void)
{
    static char text[512];

    await_mark("address");
    FILE *file = fopen("address", "re");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return text;
}

static int number_from(wu_request **request)
{
    wu_status status;

    OK(wu_wait(request, &status, WU_FOREVER));
    CHECK(status.rank >= wu_size(job));
    CHECK(wu_peer_info(job, status.rank, "host"));
    expect_path(status.rank);
    return status.rank;
}

int accept_peer(void)
{
    wu_request *request;

    OK(wu_accept(job, &request));
    return number_from(&request);
}

int attach_to(const char *address)
{
    wu_request *request;

    OK(wu_attach(job, address, &request));
    return number_from(&request);
}

static bool is_server(void)
{
    return number_argument(0) == 0;
}

/* The second argument, if there is one, is where to listen. */
static void listen_if_server(void)
{
    if (is_server())
        listen_and_publish(arguments[1]);
}

static int meet(void)
{
    return is_server() ? accept_peer() : attach_to(published_address());
}

static void send_checked(int peer, int64_t tag, size_t size)
{
    char *data = payload_new(size, (uint64_t)tag);

    OK(wu_send(job, peer, tag, data, size));
    buffer_free(data, size);
}

static int receive_checked(int peer, int64_t tag, size_t size)
{
    char *buffer = buffer_new(size);
    wu_status status;

    OK(wu_recv(job, peer, tag, buffer, size, &status));
    EQUAL(status.size, size);
    payload_check(buffer, size, (uint64_t)tag);
    buffer_free(buffer, size);
    return status.rank;
}

static void round_trip(int peer, int64_t tag, size_t size)
{
    if (is_server())
        EQUAL(receive_checked(WU_ANY_RANK, tag, size), peer);
    send_checked(peer, tag, size);
    if (!is_server())
        EQUAL(receive_checked(WU_ANY_RANK, tag, size), peer);
}

struct key {
    char bytes[KEY_MAX];
    size_t size;
};

static void send_key(int peer, const wu_region *region)
{
    char key[KEY_MAX];

    OK(wu_send(job, peer, KEY_TAG, key, (size_t)wu_region_key(region, key, sizeof key)));
}

static wu_remote *receive_key(int peer, struct key *key)
{
    wu_remote *remote;
    wu_status status;

    OK(wu_recv(job, peer, KEY_TAG, key->bytes, sizeof key->bytes, &status));
    key->size = status.size;
    OK(wu_remote_open(job, key->bytes, key->size, &remote));
    return remote;
}

static void put_and_get(int peer, bool allocate, size_t size)
{
    char *own = buffer_new(size), *data = payload_new(size, 5), *back = buffer_new(size);
    wu_request *request;
    wu_region *region;
    wu_status status;

    OK(allocate ? wu_region_alloc(job, size, BOTH_RIGHTS, &region)
                : wu_region_register(job, own, size, BOTH_RIGHTS, &region));
    send_key(peer, region);
    wu_remote *remote = receive_key(peer, &(struct key){0});
    OK(wu_put(remote, 0, data, size, &request));
    OK(wu_wait(&request, &status, WU_FOREVER));
    EQUAL(status.rank, peer);
    OK(outcome(wu_get(remote, 0, back, size, &request), &request));
    payload_check(back, size, 5);
    OK(outcome(wu_notify(remote, 6, NULL, 0, &request), &request));
    OK(wu_recv(job, peer, 6, NULL, 0, NULL));
    payload_check(wu_region_memory(region), size, 5);
    wu_remote_close(remote);
    OK(wu_region_close(region));
    buffer_free(own, size);
    buffer_free(data, size);
    buffer_free(back, size);
}

/* One end sends its last words and forgets the other, which still gets them. */
static void part(int peer, bool forgets_first)
{
    wu_request *watch, *receive;

    OK(wu_watch(job, peer, &watch));
    OK(wu_irecv(job, peer, 99, NULL, 0, &receive));
    round_trip(peer, 7, 1);
    if (forgets_first) {
        for (int i = 0; i < 8; i++)
            send_checked(peer, 8, SMALL);
        OK(wu_forget(job, peer));
        REFUSED(finish(&watch), ECONNRESET, "wu_forget");
        REFUSED(finish(&receive), ECONNRESET, "attached peer");
        return;
    }
    OK(finish(&watch));
    REFUSED(finish(&receive), ECONNRESET, "has called wu_forget or wu_leave");
    SAME_TEXT(wu_peer_info(job, peer, "state"), "left");
    for (int i = 0; i < 8; i++)
        receive_checked(peer, 8, SMALL);
    OK(wu_forget(job, peer));
}

static void expect_no_peer(int number, const char *words)
{
    wu_request *request;

    REFUSED(wu_send(job, number, 0, NULL, 0), EINVAL, words);
    REFUSED(wu_isend(job, number, 0, NULL, 0, &request), EINVAL, words);
    REFUSED(wu_recv(job, number, 0, NULL, 0, NULL), EINVAL, words);
    REFUSED(wu_irecv(job, number, 0, NULL, 0, &request), EINVAL, words);
    REFUSED(wu_probe(job, number, 0, NULL, 0), EINVAL, words);
    REFUSED(wu_watch(job, number, &request), EINVAL, words);
    REFUSED(wu_connect(job, number, 0), EINVAL, words);
    REFUSED(wu_disconnect(job, number), EINVAL, words);
    REFUSED(wu_forget(job, number), EINVAL, words);
    CHECK(!wu_peer_info(job, number, "state"));
}

/* The same two processes meet twice, and each has its turn to say goodbye. */
CASE(attached_peers_talk, .start = JOINED, .parts = true)
{
    listen_if_server();
    for (int round = 0; round < 2; round++) {
        int peer = meet();
        SAME_TEXT(wu_peer_info(job, peer, "state"), "connected");
        printf("encrypted %s: %s\n", wu_peer_info(job, peer, "encrypted"),
               wu_peer_info(job, peer, "reason"));
        for (size_t size = 0; size <= max_size; size = 30 * size + 1)
            round_trip(peer, 1, size);
        put_and_get(peer, false, 100);
        put_and_get(peer, false, max_size / 8);
        put_and_get(peer, true, max_size / 8);
        OK(wu_barrier(job));
        part(peer, is_server() == round);
        expect_no_peer(peer, "has been forgotten");
        expect_no_peer(peer + 1000, "there is no rank");
    }
    if (!is_server())
        REFUSED(wu_recv(job, WU_ANY_RANK, 0, NULL, 0, NULL), ECONNRESET, "would wait for ever");
}

/* Each attach leaves the earlier ones as they are, as when their goodbyes are still on the way. */
CASE(a_key_names_the_newest_attach_of_its_owner, .start = JOINED, .parts = true)
{
    int peers[6];

    listen_if_server();
    for (size_t i = 0; i < COUNT(peers); i++) {
        peers[i] = meet();
        put_and_get(peers[i], false, 100);
    }
    for (size_t i = COUNT(peers) - 1; i > 0; i--) {
        part(peers[i], is_server());
        put_and_get(peers[i - 1], false, 100);
    }
}

/* The ranks of a job serve a client each, or attach themselves, beside their own collectives. */
CASE(a_job_with_attached_peers, .ranks = 2, .parts = true)
{
    int peer = -1;

    if (me == 1) {
        listen_if_server();
        peer = meet();
        EQUAL(peer, 2);
        round_trip(peer, 1, LARGE);
        put_and_get(peer, true, SMALL);
        REFUSED(wu_forget(job, 0), EINVAL, "is a rank of the job");
        REFUSED(wu_lookup(job, peer, "key", NULL, 0), EINVAL, "there is no rank 2");
    }
    OK(wu_barrier(job));
    if (me == 0) {
        if (is_server())
            die();
        await_mark("revoked");
        OK(wu_barrier(job));
        return;
    }
    /* The server's failed collective must not reach the client's job. */
    if (is_server())
        REFUSED(wu_barrier(job), ECONNRESET, "rank 0");
    send_checked(peer, 2, 1);
    receive_checked(peer, 2, 1);
    if (!is_server()) {
        mark("revoked");
        OK(wu_barrier(job));
    }
}

/* ---- Connections that are reset ---- */

/* If a reset takes the server's last word of an attach, the client attaches again. */
static int meet_despite_a_reset(void)
{
    for (;;) {
        int peer = meet();
        if ((is_server() ? wu_recv(job, peer, 0, NULL, 0, NULL) : wu_send(job, peer, 0, NULL, 0)) ==
            0)
            return peer;
        CHECK(is_server());
        OK(wu_forget(job, peer));
    }
}

/* With doubles/resets.c preloaded, a process suffers a reset at its first write. In the next attach
 * that comes at its second, and so on. */
CASE(attach_and_meet_a_reset_at_every_write, .start = JOINED, .parts = true)
{
    enum { STEPS = 18, MEDIUM = 20000 };
    long *first = dlsym(RTLD_DEFAULT, "resets_first"), *done = dlsym(RTLD_DEFAULT, "resets_done");

    listen_if_server();
    for (long step = 1; step <= STEPS; step++) {
        check_context("step %ld", step);
        if (first)
            *first = step;
        int peer = meet_despite_a_reset();
        for (int i = 0; i < STEPS; i++)
            round_trip(peer, i, i % 3 ? 8 : MEDIUM);
        CHECK(!first || *done == step);
        part(peer, step % 2 == is_server());
    }
}

/* ---- A goodbye that has to wait ---- */

enum { LAST_SENDS = 20, LAST_SIZE = 20000, ABANDONED_TAG = 1000 };

static void reset_connections(void)
{
    for (int fd = 0; fd < 100; fd++) {
        struct sockaddr_storage other = {0};
        if (getpeername(fd, (struct sockaddr *)&other, &(socklen_t){sizeof other}) == 0 &&
            other.ss_family == AF_INET)
            OK(connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)));
    }
}

/* Each send that ends leaves a mark. A large one then begins behind them. */
static void send_and_forget(int peer)
{
    char *data = payload_new(LARGE, ABANDONED_TAG);
    wu_request *sends[LAST_SENDS], *abandoned;
    char *payloads[LAST_SENDS];

    OK(wu_isend(job, peer, ABANDONED_TAG, data, LARGE, &abandoned));
    serve_until_mark("probed");
    for (int i = 0; i < LAST_SENDS; i++) {
        payloads[i] = payload_new(LAST_SIZE, (uint64_t)i);
        OK(wu_isend(job, peer, i, payloads[i], LAST_SIZE, &sends[i]));
    }
    mark("sent");
    serve_until_mark("asked");
    serve_for(A_WHILE_MS);
    OK(wu_forget(job, peer));
    for (int i = 0; i < LAST_SENDS; i++) {
        int rc = wu_wait(&sends[i], NULL, 0);
        CHECK(rc == 0 || rc == -ECONNRESET);
        if (rc == 0)
            mark(numbered("ended", i));
        buffer_free(payloads[i], LAST_SIZE);
    }
    EQUAL(wu_wait(&abandoned, NULL, 0), -ECONNRESET);
    buffer_free(data, LARGE);
}

/* One end forgets the other, which makes no call, and so has not taken what was sent. The arguments
 * are the part, the address, the part that forgets, and what follows: "reset" or "leave". */
CASE(ended_sends_outlast_a_forget, .start = JOINED, .parts = true)
{
    bool resets = strcmp(arguments[3], "reset") == 0;
    wu_request *watch, *abandoned, *unwanted;

    listen_if_server();
    int peer = meet();
    if (number_argument(0) == number_argument(2)) {
        send_and_forget(peer);
        if (resets)
            reset_connections();
        mark("forgotten");
        if (resets)
            serve_until_mark("received");
        leave();
        return;
    }
    char *buffer = buffer_new(LARGE);
    OK(wu_probe(job, peer, ABANDONED_TAG, NULL, WU_FOREVER));
    mark("probed");
    await_mark("sent");
    OK(wu_irecv(job, peer, ABANDONED_TAG, buffer, LARGE, &abandoned));
    mark("asked");
    await_mark("forgotten");
    usleep(A_WHILE_MS * 1000);                      /* for a wu_leave that would not wait */
    OK(wu_isend(job, peer, 0, NULL, 0, &unwanted)); /* a closed socket would answer with a reset */
    int departure = outcome(wu_watch(job, peer, &watch), &watch);
    for (int i = 0; i == 0 || access(numbered("ended", i), F_OK) == 0; i++)
        receive_checked(peer, i, LAST_SIZE);
    mark("received");
    CHECK(departure == 0 || !resets); /* wu_leave waits only a moment for the goodbye alone */
    if (finish(&abandoned) == 0)
        payload_check(buffer, LARGE, ABANDONED_TAG);
    buffer_free(buffer, LARGE);
}

/* ---- A number that is used again ---- */

/* It leaves a message unreceived and a region open, and then waits to be killed. */
CASE(a_client_that_will_be_killed, .start = JOINED, .parts = true)
{
    int server = attach_to(published_address());
    wu_region *region;

    OK(wu_region_alloc(job, SMALL, BOTH_RIGHTS, &region));
    send_key(server, region);
    send_checked(server, 1, 10);
    send_checked(server, 2, 10);
    serve_until_mark("sent");
    die();
}

/* It has the same region id as the one before, and takes whatever comes. */
CASE(a_successor, .start = JOINED, .parts = true)
{
    int server = attach_to(published_address());
    wu_region *region;
    wu_status status;

    OK(wu_region_alloc(job, SMALL, BOTH_RIGHTS, &region));
    send_checked(server, 3, 10);
    OK(wu_recv(job, server, WU_ANY_TAG, NULL, 0, &status));
    EQUAL(status.tag, 4);
    check_all_bytes(wu_region_memory(region), SMALL, 0);
}

static int serve_successor(int turn)
{
    wu_status status;

    printf("wants client %d\n", turn);
    int peer = accept_peer();
    OK(wu_probe(job, WU_ANY_RANK, WU_ANY_TAG, &status, WU_FOREVER));
    EQUAL(status.tag, 3);
    EQUAL(receive_checked(peer, 3, 10), peer);
    return peer;
}

static void dismiss(int peer)
{
    wu_request *watch;

    OK(wu_send(job, peer, 4, NULL, 0));
    OK(outcome(wu_watch(job, peer, &watch), &watch));
}

CASE(nothing_reaches_a_successor, .start = JOINED, .parts = true)
{
    char *large = payload_new(LARGE, 0), small[10];
    wu_request *received, *sent, *put;
    wu_remote *other;
    wu_status status;
    struct key key;

    listen_and_publish(NULL);
    int first = accept_peer();
    wu_remote *remote = receive_key(first, &key);
    OK(wu_irecv(job, first, 1, small, sizeof small, &received));
    OK(wu_probe(job, first, 2, NULL, WU_FOREVER));
    send_checked(first, 5, 10);
    OK(wu_isend(job, first, 5, large, LARGE, &sent));
    mark("sent");
    REFUSED(wu_recv(job, WU_ANY_RANK, 9, NULL, 0, &status), ECONNRESET, "died");
    EQUAL(status.rank, first);
    OK(wu_forget(job, first));
    REFUSED(wu_remote_open(job, key.bytes, key.size, &other), EACCES, "no longer attached");

    int peer = serve_successor(1);
    CHECK(peer != first); /* requests have yet to report that number */
    dismiss(peer);
    OK(wu_wait(&received, &status, 0));
    EQUAL(status.rank, first);
    REFUSED(finish(&sent), ECONNRESET, "died");

    peer = serve_successor(2);
    CHECK(peer != first); /* the remote region still names it */
    REFUSED(outcome(wu_put(remote, 0, large, SMALL, &put), &put), ECONNRESET, "died");
    dismiss(peer);
    wu_remote_close(remote);

    EQUAL(serve_successor(3), first);
    REFUSED(wu_remote_open(job, key.bytes, key.size, &other), EACCES, "no longer attached");
    dismiss(first);
    buffer_free(large, LARGE);
}

/* The client is in this process, so that both ends are measured, and no turn waits for the CPU. */
static void come_and_go(wu_job *client, const char *address, int turn)
{
    wu_request *attach, *accept, *watch;
    wu_status at_client = {0}, at_server = {0};
    int rc;

    OK(wu_attach(client, address, &attach));
    OK(wu_accept(job, &accept));
    while (attach || accept) {
        CHECK(!attach || (rc = wu_wait(&attach, &at_client, 0)) == 0 || rc == -ETIMEDOUT);
        CHECK(!accept || (rc = wu_wait(&accept, &at_server, 0)) == 0 || rc == -ETIMEDOUT);
    }
    if (turn < 2)
        expect_path(at_server.rank);
    AT_MOST(at_server.rank, 3);
    OK(wu_watch(job, at_server.rank, &watch));
    OK(wu_send(client, at_client.rank, 1, &turn, sizeof turn));
    OK(wu_send(client, at_client.rank, 2, "never received", 14));
    OK(wu_recv(job, at_server.rank, 1, &rc, sizeof rc, NULL));
    EQUAL(rc, turn);
    OK(wu_forget(client, at_client.rank));
    if (turn % 2 == 0)
        OK(wu_forget(job, at_server.rank));
    while ((rc = wu_wait(&watch, NULL, 0)) == -ETIMEDOUT)
        wu_poll(client, NULL, 0, 0); /* over RDMA, a goodbye first waits for the device */
    EQUAL(rc, turn % 2 ? 0 : -ECONNRESET);
    if (turn % 2) {
        CHECK(strstr(wu_peer_info(job, at_server.rank, "reason"), "has called wu_forget"));
        CHECK(wu_peer_info(job, at_server.rank, "host"));
        OK(wu_forget(job, at_server.rank));
    }
}

CASE(attaches_leave_nothing_behind, .start = JOINED, .parts = true)
{
    enum { WARM_UP = 20, SLACK = 8192 };
    wu_job *client;

    listen_and_publish(arguments[1]);
    OK(wu_join(NULL, &client));
    const char *address = published_address();
    for (int turn = 0; turn < WARM_UP; turn++)
        come_and_go(client, address, turn);
    int descriptors = count_descriptors(is_open), segments = each_segment(NULL);
    long heap = heap_in_use();
    for (int turn = 0; turn < number_argument(0); turn++)
        come_and_go(client, address, turn);
    AT_MOST(count_descriptors(is_open), descriptors);
    AT_MOST(each_segment(NULL), segments);
    AT_MOST(heap_in_use(), heap + SLACK);
    OK(wu_leave(client));
}

/* ---- Refusals ---- */

CASE(bad_calls_about_attaching, .start = JOINED, .parts = true, .setting = "join_timeout=0.2")
{
    static const char *const malformed[] = {"",       "host",       "host:",
                                            "host:0", "host:65536", "::1:5",
                                            "[::1:5", "a:1,",       "a:1,b:1,c:1,d:1,e:1",
                                            "a b:1",  "tcp://a:1"};
    char text[700] = "/";
    wu_request *request;
    wu_job *second;

    for (size_t i = 0; i < COUNT(malformed); i++) {
        check_context("\"%s\"", malformed[i]);
        REFUSED(wu_attach(job, malformed[i], &request), EINVAL, "is not an address");
        REFUSED(wu_listen(job, malformed[i]), EINVAL, "is not an address");
    }
    memset(text + 1, 'x', sizeof text - 2);
    REFUSED(wu_attach(job, text, &request), EINVAL, "is not an address");
    REFUSED(wu_attach(job, NULL, &request), EINVAL, "`address` is NULL");
    REFUSED(wu_attach(job, "./socket", NULL), EINVAL, "`request` is NULL");
    REFUSED(wu_attach(NULL, "./socket", &request), EINVAL, "the job is NULL");
    REFUSED(wu_accept(job, &request), EINVAL, "call wu_listen first");
    REFUSED(wu_address(job, text, sizeof text), EINVAL, "call wu_listen first");
    REFUSED(wu_listen(job, "127.0.0.1:1,127.0.0.1:2"), EINVAL, "is a list");
    REFUSED(wu_listen(job, "./missing/socket"), ENOENT, "cannot listen at ./missing/socket");
    REFUSED(wu_forget(job, 1), EINVAL, "there is no rank 1");
    REFUSED(outcome(wu_attach(job, "./socket", &request), &request), EHOSTUNREACH,
            "./socket does not exist, for join_timeout (0.2 s)");

    OK(wu_join(NULL, &second));
    OK(wu_listen(second, "127.0.0.1:7000"));
    REFUSED(wu_listen(job, "127.0.0.1:7000"), EADDRINUSE, "127.0.0.1:7000 is in use");
    OK(wu_listen(job, "./socket"));
    REFUSED(wu_listen(job, NULL), EALREADY, "listens already, at ./socket");
    REFUSED(wu_address(job, text, 3), EMSGSIZE, "wu_address");
    OK(wu_attach(job, "127.0.0.1:7000", &request));
    while (wu_wait(&request, NULL, 1) == -ETIMEDOUT)
        wu_poll(second, NULL, 0, 0);
    CONTAINS(wu_error(), "has not accepted within join_timeout");
    OK(wu_leave(second));

    /* Nothing is left of those that are cancelled, and a job can attach to itself. */
    OK(wu_accept(job, &request));
    OK(wu_cancel(request));
    EQUAL(finish(&request), -ECANCELED);
    OK(wu_attach(job, "./socket", &request));
    serve_for(20);
    OK(wu_cancel(request));
    EQUAL(finish(&request), -ECANCELED);
    serve_for(20);
    OK(wu_attach(job, "./socket", &request));
    int accepted = accept_peer(), attached = number_from(&request);
    send_checked(attached, 1, 10);
    EQUAL(receive_checked(WU_ANY_RANK, 1, 10), accepted);
    leave();
    CHECK(access("socket", F_OK) < 0);
}

/* Says how one attach ends. */
CASE(try_to_attach, .start = JOINED, .parts = true)
{
    wu_request *request;
    int rc = outcome(wu_attach(job, arguments[0], &request), &request);

    printf("%s: %s\n", rc ? strerror(-rc) : "attached", rc ? wu_error() : "");
}

/* Answers each message of each client, until it is killed. */
CASE(an_echo_server, .start = JOINED, .parts = true)
{
    wu_status status;

    listen_and_publish(arguments[0]);
    for (;;) {
        int peer = accept_peer();
        while (wu_recv(job, peer, WU_ANY_TAG, NULL, 0, &status) == 0)
            wu_send(job, peer, status.tag, NULL, 0);
        OK(wu_forget(job, peer));
    }
}

/* The client makes one attach more than may wait. */
CASE(the_backlog_is_limited, .start = JOINED, .parts = true)
{
    static wu_request *requests[BACKLOG + 1];
    wu_status status;

    listen_if_server();
    if (is_server()) {
        serve_until_mark("refused");
        for (int i = 0; i < BACKLOG; i++)
            accept_peer();
        serve_until_mark("accepted");
        return;
    }
    for (int i = 0; i <= BACKLOG; i++)
        OK(wu_attach(job, published_address(), &requests[i]));
    CHECK(wu_wait_any(requests, BACKLOG + 1, &status, WU_FOREVER) >= 0);
    REFUSED(status.error, ECONNREFUSED, "1024 attaches wait for its wu_accept");
    mark("refused");
    finish_all(requests, BACKLOG + 1);
    mark("accepted");
}

/* Each of many jobs begins an attach, and then stops calling at one of its steps. */
CASE(stall_in_the_middle_of_attaches, .start = NOT_JOINED)
{
    enum { STALLED = 60 };
    wu_request *requests[STALLED];
    wu_job *jobs[STALLED];

    for (int i = 0; i < STALLED; i++) {
        OK(wu_join(NULL, &jobs[i]));
        OK(wu_attach(jobs[i], arguments[0], &requests[i]));
        for (int polls = i % 6 ? 2 : 1 + i % 4; polls; polls--) {
            wu_poll(jobs[i], NULL, 0, 0);
            usleep(1000);
        }
    }
    puts("stalled");
    await_mark("go on");
    for (int i = 0; i < STALLED; i++) {
        OK(finish(&requests[i]));
        OK(wu_leave(jobs[i]));
    }
}
