/* A server and its clients, for the test that kills and restarts both and spoils their links. Every
 * byte depends on a session's random id, so a process fails on any that was meant for another. */
#include <sys/random.h>

#include "scenarios/attach.h"

enum { HELLO, REQUEST, REPLY, PUT_DONE };
enum {
    BIGGEST = 1 << 18,
    NUMBERS_MAX = 256,
    RECEIVES = 3,
    BOTH = WU_REMOTE_READ | WU_REMOTE_WRITE
};

struct hello {
    uint64_t process, session;
    size_t key_size;
    char key[64];
};

static uint64_t random_id(void)
{
    uint64_t id;

    EQUAL(getrandom(&id, sizeof id, 0), sizeof id);
    return id;
}

static size_t size_of(uint64_t state)
{
    size_t bits = 4 + next_random(&state) % 15;

    return 8 + next_random(&state) % ((1U << bits) - 8);
}

/* The first word is the state from which the size and the rest follow. */
static char *message_new(uint64_t state)
{
    char *message = buffer_new(size_of(state));

    memcpy(message, &state, 8);
    payload_fill(message + 8, size_of(state) - 8, state);
    return message;
}

static uint64_t check_message(const char *message, size_t size)
{
    uint64_t state;

    memcpy(&state, message, 8);
    EQUAL(size, size_of(state));
    payload_check(message + 8, size - 8, state);
    return state;
}

static struct hello hello_of(uint64_t process, uint64_t session, const wu_region *region)
{
    struct hello hello = {.process = process, .session = session};

    hello.key_size = (size_t)wu_region_key(region, hello.key, sizeof hello.key);
    return hello;
}

/* ---- The server. It forgets a client at the first error, whatever is still under way. ---- */

struct session {
    struct hello hello;
    uint64_t due; /* the state of the next request */
    wu_remote *remote;
    int number, tasks;
    bool is_forgotten;
};

struct task {
    void (*ended)(struct task *task, const wu_status *status);
    struct session *session;
    char *buffer;
    size_t size;
};

static struct session *sessions[NUMBERS_MAX];
static struct hello last_hellos[NUMBERS_MAX], own_hello;
static int live_sessions, accepted, refused_keys;
static wu_request *started;

static void detach(int rc, struct task task)
{
    struct task *copy = malloc(sizeof *copy);

    OK(rc);
    CHECK(copy);
    *copy = task;
    if (task.session)
        task.session->tasks++;
    wu_detach(started, copy);
}

static void forget(struct session *session)
{
    if (session->is_forgotten)
        return;
    session->is_forgotten = true;
    sessions[session->number] = NULL;
    OK(wu_forget(job, session->number));
}

static void on_request(struct task *task, const wu_status *status);

static void receive_request(void)
{
    struct task task = {on_request, NULL, buffer_new(BIGGEST), BIGGEST};

    detach(wu_irecv(job, WU_ANY_RANK, REQUEST, task.buffer, BIGGEST, &started), task);
}

static void answer(struct session *session, uint64_t state)
{
    struct task reply = {NULL, session, message_new(~state), size_of(~state)};
    struct task put = {NULL, session, message_new(state), size_of(state)};

    detach(wu_isend(job, session->number, REPLY, reply.buffer, reply.size, &started), reply);
    detach(wu_put(session->remote, 0, put.buffer, put.size, &started), put);
    detach(wu_notify(session->remote, PUT_DONE, NULL, 0, &started),
           (struct task){.session = session});
}

static void on_request(struct task *task, const wu_status *status)
{
    OK(status->error);
    uint64_t state = check_message(task->buffer, status->size);
    struct session *session = sessions[status->rank];

    receive_request();
    if (!session)
        return;
    EQUAL(state, session->due);
    next_random(&session->due);
    answer(session, state);
}

static void on_stale_put(struct task *task, const wu_status *status)
{
    (void)task;
    CHECK(status->error == -EACCES || status->error == -ECONNRESET);
}

/* The key of the last client with this number is refused, unless that process has attached again.
 * Then its region has closed. */
static void try_old_key(const struct hello *old)
{
    wu_remote *remote;

    if (!old->process)
        return;
    int rc = wu_remote_open(job, old->key, old->key_size, &remote);
    if (rc < 0) {
        EQUAL(rc, -EACCES);
        refused_keys++;
        return;
    }
    detach(wu_put(remote, 0, "stale", 5, &started), (struct task){.ended = on_stale_put});
    wu_remote_close(remote);
}

/* The client may have died since it sent its key. */
static void on_hello(struct task *task, const wu_status *status)
{
    struct session *session = task->session;
    struct hello *hello = &session->hello, *last = &last_hellos[session->number];

    if (status->error || session->is_forgotten)
        return;
    if (wu_remote_open(job, hello->key, hello->key_size, &session->remote) < 0) {
        CHECK(strcmp(wu_peer_info(job, session->number, "state"), "connected") != 0);
        return;
    }
    try_old_key(last);
    *last = *hello;
    session->due = hello->session;
    detach(wu_isend(job, session->number, HELLO, &own_hello, sizeof own_hello, &started),
           (struct task){.session = session});
}

static void on_departed(struct task *task, const wu_status *status)
{
    (void)status;
    forget(task->session);
}

static void on_accepted(struct task *task, const wu_status *status)
{
    struct session *session = calloc(1, sizeof *session);
    int number = status->rank;

    OK(status->error);
    CHECK(session && number < NUMBERS_MAX && !sessions[number]);
    session->number = number;
    sessions[number] = session;
    live_sessions++;
    accepted++;
    detach(wu_irecv(job, number, HELLO, &session->hello, sizeof session->hello, &started),
           (struct task){.ended = on_hello, .session = session});
    detach(wu_watch(job, number, &started),
           (struct task){.ended = on_departed, .session = session});
    detach(wu_accept(job, &started), *task);
}

static void end_task(struct task *task, const wu_status *status)
{
    struct session *session = task->session;

    if (task->ended)
        task->ended(task, status);
    if (session) {
        EQUAL(status->rank, session->number);
        CHECK(!status->error || status->error == -ECONNRESET || status->error == -EACCES);
        if (status->error)
            forget(session);
    }
    if (session && --session->tasks == 0) {
        wu_remote_close(session->remote);
        free(session);
        live_sessions--;
    }
    if (task->buffer)
        buffer_free(task->buffer, task->size);
    free(task);
}

/* The argument is the address. It exits without leaving, since it cannot list its tasks. */
CASE(a_server_in_chaos, .start = JOINED, .parts = true)
{
    uint64_t process = random_id();
    wu_region *region;
    wu_status ended[8];

    OK(wu_region_alloc(job, BIGGEST, WU_REMOTE_READ, &region));
    payload_fill(wu_region_memory(region), BIGGEST, process);
    own_hello = hello_of(process, 0, region);
    OK(wu_listen(job, arguments[0]));
    int segments = each_segment(NULL);
    detach(wu_accept(job, &started), (struct task){.ended = on_accepted});
    for (int i = 0; i < RECEIVES; i++)
        receive_request();
    while (live_sessions || access("stop server", F_OK) != 0) {
        int count = wu_poll(job, ended, COUNT(ended), 20);
        CHECK(count >= 0);
        for (int i = 0; i < count; i++)
            end_task(ended[i].context, &ended[i]);
    }
    EQUAL(each_segment(NULL), segments);
    printf("accepted %d and refused %d keys\n", accepted, refused_keys);
    die();
}

/* ---- A client. It attaches again and again, with a new region each time. ---- */

static int exchange(int server, uint64_t state, wu_region *region)
{
    char *request = message_new(state), *reply = buffer_new(BIGGEST);
    wu_status status;
    int rc = wu_send(job, server, REQUEST, request, size_of(state));

    if (rc == 0 && (rc = wu_recv(job, server, WU_ANY_TAG, reply, BIGGEST, &status)) == 0) {
        EQUAL(status.tag, REPLY);
        EQUAL(check_message(reply, status.size), ~state);
    }
    if (rc == 0 && (rc = wu_recv(job, server, WU_ANY_TAG, NULL, 0, &status)) == 0) {
        EQUAL(status.tag, PUT_DONE);
        EQUAL(check_message(wu_region_memory(region), size_of(state)), state);
    }
    buffer_free(request, size_of(state));
    buffer_free(reply, BIGGEST);
    return rc;
}

static void read_from(const struct hello *server, size_t size)
{
    char *buffer = buffer_new(size);
    wu_request *request;
    wu_remote *remote;

    if (wu_remote_open(job, server->key, server->key_size, &remote) == 0) {
        int rc = outcome(wu_get(remote, 0, buffer, size, &request), &request);
        if (rc == 0)
            payload_check(buffer, size, server->process);
        else
            EQUAL(rc, -ECONNRESET);
        wu_remote_close(remote);
    }
    buffer_free(buffer, size);
}

/* Returns whether there was a key to try: that of another process, which has been forgotten. */
static bool expect_refusal(const struct hello *old, const struct hello *new)
{
    wu_remote *remote;

    if (!old->process || old->process == new->process)
        return false;
    EQUAL(wu_remote_open(job, old->key, old->key_size, &remote), -EACCES);
    return true;
}

/* Returns how many exchanges it made. */
static int visit(uint64_t process, struct hello *last_server)
{
    int server = attach_to(arguments[0]), done = 0;
    uint64_t state = random_id();
    struct hello theirs;
    wu_region *region;

    OK(wu_region_alloc(job, BIGGEST, BOTH, &region));
    struct hello own = hello_of(process, state, region);
    int rc = wu_send(job, server, HELLO, &own, sizeof own);
    if (rc == 0 && (rc = wu_recv(job, server, WU_ANY_TAG, &theirs, sizeof theirs, NULL)) == 0) {
        refused_keys += expect_refusal(last_server, &theirs);
        *last_server = theirs;
        read_from(&theirs, size_of(state) / 8 * 8);
    }
    for (int wanted = (int)(state % 16); rc == 0 && done < wanted; next_random(&state)) {
        rc = exchange(server, state, region);
        done += rc == 0;
        usleep(state % 8000); /* computing */
    }
    if (rc == 0) { /* the answer to this one must not reach the next session */
        char *request = message_new(state);
        rc = wu_send(job, server, REQUEST, request, size_of(state));
        buffer_free(request, size_of(state));
    }
    CHECK(rc == 0 || rc == -ECONNRESET);
    if (rc < 0)
        printf("lost the server: %s\n", wu_error());
    OK(wu_forget(job, server));
    OK(wu_region_close(region));
    return done;
}

CASE(a_client_in_chaos, .start = NOT_JOINED, .parts = true)
{
    int descriptors = count_descriptors(is_open), exchanges = 0;
    uint64_t process = random_id();
    struct hello last_server = {0};

    join();
    while (!exchanges || access("stop", F_OK) != 0)
        exchanges += visit(process, &last_server);
    leave();
    EQUAL(count_descriptors(is_open), descriptors);
    EQUAL(each_segment(NULL), 0);
    printf("made %d exchanges and refused %d keys\n", exchanges, refused_keys);
}
