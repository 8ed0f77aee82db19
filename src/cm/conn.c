/* One connection of a client: does the I/O for the state machine in handshake.h. */
#include "cm/cm.h"
#include "util/text.h"

#include <stdlib.h>

struct cm_message {
    struct list link;
    enum cm_message_type type;
    size_t size;
    uint8_t bytes[];
};

static struct cm_message *message_new(enum cm_message_type type, struct reader bytes)
{
    struct cm_message *message = malloc(sizeof *message + bytes.left);

    if (!message)
        return NULL;
    *message = (struct cm_message){.type = type, .size = bytes.left};
    get_bytes(&bytes, message->bytes, message->size);
    return message;
}

static struct reader message_read(const struct cm_message *message)
{
    return reader_on(message->bytes, message->size);
}

static void forget_round(struct cm_conn *conn)
{
    timer_stop(&conn->grace);
    free(conn->offer);
    free(conn->hello);
    conn->offer = conn->hello = NULL;
    error_clear(&conn->failure);
    conn->their_error = 0;
    conn->offer_sent = conn->awaits_link = false;
}

void cm_conn_free(struct cm_conn *conn)
{
    forget_round(conn);
    timer_stop(&conn->step);
    for (struct list *node; (node = list_pop(&conn->to_self));)
        free(container_of(node, struct cm_message, link));
    free(conn);
}

const char *cm_conn_keep_text(struct cm_conn *conn, const char *text)
{
    return conn->manager->peer_ops->keep(conn->manager, text);
}

struct reader cm_conn_their_offer(const struct cm_conn *conn)
{
    return message_read(conn->offer);
}

bool cm_conn_is_prepared(const struct cm_conn *conn)
{
    return conn && conn->state && conn->handshake.step >= CM_STEP_HELLO;
}

/* ---- Sending ---- */

static void send_message(struct cm_conn *conn, enum cm_message_type type, const struct writer *body)
{
    uint8_t bytes[1 + CM_NAME_SIZE + CM_MESSAGE_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    struct conn_manager *manager = conn->manager;

    if (conn->rank != manager->rank) {
        put_sized(&writer, conn->name, strlen(conn->name), 1);
        put_bytes(&writer, body->start, body->size);
        manager->peer_ops->send(manager, conn->rank, type, reader_of(&writer));
        return;
    }
    struct cm_message *message = message_new(type, reader_of(body));
    if (message)
        list_append(&conn->to_self, &message->link);
    else
        cm_conn_fail(conn, fail_memory("a handshake"));
    cm_conn_run_soon(conn);
}

void cm_conn_send_note(struct cm_conn *conn, const struct writer *note)
{
    send_message(conn, CM_MSG_NOTE, note);
}

/* ---- Ending ---- */

static void end_waiters(struct cm_conn *conn, int error, const char *why)
{
    if (!list_empty(&conn->waiters))
        conn->manager->end_requests(&conn->waiters, error, why);
}

void cm_conn_abort(struct cm_conn *conn, int error, int their_error)
{
    if (conn->failure.code)
        return;
    error_store(&conn->failure, error);
    conn->their_error = their_error;
    cm_conn_run_soon(conn);
}

void cm_conn_fail(struct cm_conn *conn, int error)
{
    bool is_up = conn->handshake.step == CM_STEP_CONNECTED;

    if (error == -ETIMEDOUT) /* to callers, that means only that their own wait has timed out */
        error = is_up ? -ECONNRESET : -EHOSTUNREACH;
    cm_conn_abort(conn, error, error);
}

static void on_grace_over(struct timer *timer)
{
    struct cm_conn *conn = container_of(timer, struct cm_conn, grace);

    error_set("%s", error_detail(&conn->failure));
    cm_conn_fail(conn, conn->handshake.step == CM_STEP_CONNECTED ? -ECONNRESET : -EHOSTUNREACH);
}

void cm_conn_fail_after_grace(struct cm_conn *conn)
{
    if (conn->failure.code || timer_running(&conn->grace))
        return;
    error_store(&conn->failure, 0); /* only the text, for now */
    timer_start(&conn->manager->worker->poller, &conn->grace, EXPLANATION_GRACE, on_grace_over);
}

int cm_conn_refused(struct cm_conn *conn, const char *callback, int result)
{
    int error = result == -ETIMEDOUT || result < -4095 ? -ECONNREFUSED : result;

    error_set("`%s` on rank %d refused the connection: %s", callback, conn->manager->rank,
              strerror(-error));
    cm_conn_abort(conn, error, -ECONNREFUSED);
    return error;
}

/* A transport gets the bare cause, since the peer layer adds who failed to reach whom. */
static const char *reason_for_client(struct cm_conn *conn, const char *cause)
{
    struct conn_manager *manager = conn->manager;
    char text[ERROR_MAX] = "";

    if (!conn->client->is_internal && conn->their_error) {
        struct cm_location other = cm_locate(manager, conn->rank);
        text_append(text, sizeof text,
                    "client \"%s\" on rank %d %s %s: ", strchr(conn->name, ':') + 1, manager->rank,
                    conn->handshake.step == CM_STEP_CONNECTED ? "is disconnected from"
                                                              : "cannot connect to",
                    other.name);
    }
    text_append(text, sizeof text, "%s", cause);
    const char *kept = cm_conn_keep_text(conn, text);
    return kept ? kept : strerror(-conn->failure.code);
}

static void report_disconnect(struct cm_conn *conn, const char *cause)
{
    struct cm_client *client = conn->client;
    struct conn_manager *manager = conn->manager;

    conn->reason = reason_for_client(conn, cause);
    if (conn->state && conn->driver->halt)
        conn->driver->halt(conn);
    if (client->callbacks.disconnected) {
        cm_callback_begin(manager);
        client->callbacks.disconnected(client->callbacks.arg, conn->rank, conn->failure.code,
                                       conn->reason);
        cm_callback_end(manager);
    }
    if (conn->state)
        conn->driver->release(conn);
    conn->state = NULL;
    end_waiters(conn, conn->failure.code, conn->reason);
}

static void end_round(struct cm_conn *conn)
{
    const char *cause = error_detail(&conn->failure);
    struct cm_handshake next = conn->handshake;

    /* CLOSE goes first, so that the other end has the cause before its device reports an error. */
    if (cm_handshake_end(&next, conn->offer_sent) && conn->their_error) {
        uint8_t bytes[4 + ERROR_MAX];
        struct writer writer = writer_on(bytes, sizeof bytes);
        put_number(&writer, (uint64_t)-conn->their_error, 4);
        put_bytes(&writer, cause, strlen(cause));
        send_message(conn, CM_MSG_CLOSE, &writer);
    }
    if (conn->client && (conn->handshake.step || conn->handshake.wanted))
        report_disconnect(conn, cause);
    conn->handshake = next;
    forget_round(conn);
    list_move_all(&conn->waiters, &conn->next_waiters);
    if (conn->wanted_next)
        cm_conn_request(conn);
}

/* ---- Steps ---- */

void cm_conn_request(struct cm_conn *conn)
{
    struct conn_manager *manager = conn->manager;

    conn->was_used = true;
    conn->wanted_next = conn->failure.code;
    if (conn->failure.code || conn->handshake.wanted || conn->handshake.step)
        return;
    /* A transport connects while the path is being chosen, on a link that both ends have used. */
    int rc = conn->client->is_internal || conn->rank == manager->rank
                 ? 1
                 : manager->peer_ops->want(manager, conn->rank);
    conn->handshake.wanted = true;
    conn->awaits_link = rc == 0;
    if (rc < 0)
        cm_conn_abort(conn, rc, 0);
    cm_conn_run_soon(conn);
}

void cm_conn_created(struct cm_conn *conn)
{
    conn->handshake.created = true;
    cm_conn_run_soon(conn);
}

void cm_conn_activated(struct cm_conn *conn)
{
    conn->handshake.activated = true;
    cm_conn_run_soon(conn);
}

static int write_hello(struct cm_conn *conn, struct writer *writer)
{
    struct cm_client *client = conn->client;
    _Alignas(max_align_t) uint8_t hello[WU_HELLO_MAX] = {0};
    int size = 0;

    if (client->callbacks.prepare) {
        cm_callback_begin(conn->manager);
        size = client->callbacks.prepare(client->callbacks.arg, conn->rank, hello);
        cm_callback_end(conn->manager);
    }
    if (size < 0)
        return cm_conn_refused(conn, "prepare", size);
    if (size > WU_HELLO_MAX)
        return fail(EMSGSIZE, "`prepare` on rank %d returned %d, but a hello has at most %d bytes",
                    conn->manager->rank, size, WU_HELLO_MAX);
    put_sized(writer, hello, (size_t)size, 2);
    return conn->driver->details ? conn->driver->details(conn, writer) : 0;
}

static int activate(struct cm_conn *conn)
{
    struct reader details = message_read(conn->hello);

    if (get_sized(&details, 2).left > WU_HELLO_MAX || details.bad)
        return fail(EPROTO, "rank %d sent a malformed hello", conn->rank);
    return conn->driver->activate ? conn->driver->activate(conn, details) : 0;
}

static void report_connected(struct cm_conn *conn)
{
    struct cm_client *client = conn->client;
    struct reader message = message_read(conn->hello), sent = get_sized(&message, 2);
    _Alignas(max_align_t) uint8_t hello[WU_HELLO_MAX];
    size_t size = sent.left;

    get_bytes(&sent, hello, size);
    if (conn->driver->connected)
        conn->driver->connected(conn);
    end_waiters(conn, 0, NULL);
    cm_callback_begin(conn->manager);
    if (client->callbacks.connected)
        client->callbacks.connected(client->callbacks.arg, conn->rank, hello, size);
    cm_callback_end(conn->manager);
}

static int write_and_send(struct cm_conn *conn, enum cm_message_type type,
                          int (*write)(struct cm_conn *, struct writer *))
{
    uint8_t bytes[CM_MESSAGE_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    int rc = write ? write(conn, &writer) : 0;

    if (rc == 0 && writer.bad)
        rc = fail(EMSGSIZE, "the handshake of rank %d is above %d bytes", conn->manager->rank,
                  CM_MESSAGE_MAX);
    if (rc == 0) {
        conn->offer_sent = true;
        send_message(conn, type, &writer);
    }
    return rc;
}

static int take_step(struct cm_conn *conn, enum cm_step step)
{
    switch (step) {
    case CM_STEP_OFFER:
        conn->driver = conn->client->driver;
        conn->was_used = true;
        conn->method = conn->device = conn->reason = NULL;
        return write_and_send(conn, CM_MSG_OFFER, conn->driver->offer);
    case CM_STEP_CREATE:
        return conn->driver->create(conn);
    case CM_STEP_HELLO:
        return write_and_send(conn, CM_MSG_HELLO, write_hello);
    case CM_STEP_ACTIVATE:
        return activate(conn);
    case CM_STEP_READY:
        return write_and_send(conn, CM_MSG_READY, NULL);
    default:
        report_connected(conn);
        return 0;
    }
}

void cm_conn_run(struct cm_conn *conn)
{
    if (conn->running)
        return;
    conn->running = true;
    if (conn->failure.code)
        end_round(conn);
    while (!conn->failure.code && !conn->awaits_link && conn->client && conn->client->started) {
        enum cm_step step = cm_handshake_next(&conn->handshake, !conn->client->is_internal);
        if (step == CM_STEP_NONE)
            break;
        int rc = take_step(conn, step);
        if (rc < 0)
            cm_conn_fail(conn, rc);
    }
    conn->running = false;
}

static void on_step_due(struct timer *timer)
{
    struct cm_conn *conn = container_of(timer, struct cm_conn, step);
    struct list *node = list_pop(&conn->to_self);

    if (node) {
        struct cm_message *message = container_of(node, struct cm_message, link);
        cm_conn_receive(conn, message->type, message_read(message));
        free(message);
        cm_conn_run_soon(conn);
    }
    cm_conn_run(conn);
}

void cm_conn_run_soon(struct cm_conn *conn)
{
    worker_call_soon(conn->manager->worker, &conn->step, on_step_due);
}

/* ---- Receiving ---- */

static int handle_message(struct cm_conn *conn, enum cm_message_type type, struct reader bytes)
{
    char cause[ERROR_MAX];

    if (type == CM_MSG_OFFER || type == CM_MSG_HELLO) {
        struct cm_message **kept = type == CM_MSG_OFFER ? &conn->offer : &conn->hello;
        return (*kept = message_new(type, bytes)) ? 0 : fail_memory("a handshake");
    }
    if (type == CM_MSG_NOTE)
        return conn->driver->note ? conn->driver->note(conn, bytes)
                                  : fail(EPROTO, "rank %d sent a note out of turn", conn->rank);
    if (type == CM_MSG_CLOSE) {
        int error = get_int(&bytes);
        text_from_bytes(cause, sizeof cause, bytes.at, bytes.left);
        return fail(error > 0 && error < 4096 ? error : ECONNRESET, "%s", cause);
    }
    return 0;
}

int cm_conn_receive(struct cm_conn *conn, unsigned type, struct reader bytes)
{
    cm_conn_run(conn);
    if (conn->failure.code) /* a step of that run has failed */
        cm_conn_run(conn);
    enum cm_validity validity = cm_handshake_receive(&conn->handshake, (enum cm_message_type)type);
    if (validity == CM_INVALID)
        return fail(EPROTO, "it sent junk (a handshake out of order)");
    int rc = validity == CM_VALID ? handle_message(conn, (enum cm_message_type)type, bytes) : 0;
    if (rc < 0)
        cm_conn_fail(conn, rc);
    cm_conn_run(conn);
    return 0;
}
