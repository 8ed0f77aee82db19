/* Watches a control link's connection, and replaces it: does the I/O for stream.h. */
#include "transport/control_link.h"

#include "net/socket.h"

enum { LINK_UNACKNOWLEDGED = -ETIME }; /* the watchdog's error; no socket gives it */
enum { LAST_READS_MAX = 512 };         /* enough to empty a socket, if nothing more comes */

static void on_changing(struct timer *timer)
{
    struct control_link *link = container_of(timer, struct control_link, changing);

    if (!link->failure.code && link->changed)
        link->changed(link);
}

static void report_change(struct control_link *link)
{
    worker_call_soon(link->worker, &link->changing, on_changing);
}

/* ---- Acknowledgements ---- */

void link_note_loan(struct control_link *link, struct lender *lender)
{
    if (link->discarding) /* its owner waits for nothing any more */
        return;
    list_remove(&lender->link);
    list_append(&link->lenders, &lender->link);
    lender->until = link->stream.end;
}

void control_link_reclaim(struct control_link *link, struct lender *lender)
{
    if (!list_linked(&lender->link))
        return;
    if (!stream_reclaim(&link->stream, lender))
        control_link_break(link, fail_memory("what a connection may have to send again"));
    list_remove(&lender->link);
    lender->returned(lender, 0);
}

void link_fail_lenders(struct control_link *link)
{
    for (struct list *node; (node = list_pop(&link->lenders));) {
        struct lender *lender = container_of(node, struct lender, link);
        lender->returned(lender, -ECONNRESET);
    }
}

int link_take_ack(struct control_link *link, const struct frame *ack)
{
    bool is_first = link->stream.state == STREAM_AWAITS_COUNT;

    link->was_held_up |= is_first || stream_is_full(&link->stream);
    if (!link->is_resumable || ack->length || !stream_acknowledge(&link->stream, ack->size))
        return control_link_junk();
    if (is_first)
        report_change(link);
    while (!list_empty(&link->lenders)) {
        struct lender *lender = container_of(link->lenders.next, struct lender, link);
        if (lender->until > ack->size)
            break;
        list_remove(&lender->link);
        lender->returned(lender, 0);
    }
    return 0;
}

/* ---- The end of a connection ---- */

static bool is_reset(int error)
{
    return error == -ECONNRESET || error == -ECONNABORTED || error == -EBADMSG;
}

/* A connection that times out gives the last error that ICMP has brought, if there was one. */
static bool is_timeout(int error)
{
    return error == LINK_UNACKNOWLEDGED || error == -ETIMEDOUT || error == -EHOSTUNREACH ||
           error == -ENETUNREACH || error == -EHOSTDOWN || error == -ECONNREFUSED;
}

bool control_link_was_reset(const struct control_link *link)
{
    return link->stream.state == STREAM_DOWN && !is_timeout(link->lost_with);
}

static int explain_end(const struct control_link *link, int error)
{
    if (!error || error == -ECONNRESET || error == -EPIPE)
        return fail(
            ECONNRESET,
            "it has died, or exited without wu_leave: look at its output. Its connection closed "
            "without a goodbye, which wu_leave in the middle of a transfer can also cause");
    if (error == LINK_UNACKNOWLEDGED)
        return fail(ECONNRESET,
                    "its host is down or cut off, or the path drops large packets: run wireup "
                    "check. That host has acknowledged nothing for peer_timeout (%g s)",
                    in_seconds(link->peer_timeout));
    if (is_timeout(error))
        return fail(ECONNRESET,
                    "its host is down or cut off: run wireup check. That host has not answered for "
                    "peer_timeout (%g s)",
                    in_seconds(link->peer_timeout));
    return fail(ECONNRESET, "its connection broke: %s", strerror(-error));
}

void control_link_give_up(struct control_link *link, bool is_unreachable)
{
    if (is_unreachable && (link->is_silent || !is_timeout(link->lost_with)))
        link->lost_with = link->is_silent ? LINK_UNACKNOWLEDGED : -ETIMEDOUT;
    control_link_break(link, explain_end(link, link->lost_with));
}

/* Part of a header is not counted as consumed, so it will come again. */
static void close_connection(struct control_link *link)
{
    socket_reset_on_close(link->watch.fd);
    poller_remove(&link->worker->poller, &link->watch);
    connection_close(&link->connection);
    timer_stop(&link->retry);
    stream_interrupt(&link->stream);
    link->header_size = link->ack_left = 0;
    link->write_error = 0;
    link->blocked = link->must_greet = link->is_silent = false;
    link->liveness = (struct liveness){0};
}

/* Only a process that ends closes a connection in the orderly way, or a listener that is crowded.
 */
void link_lose_connection(struct control_link *link, int error)
{
    bool is_new = link->stream.state == STREAM_AWAITS_COUNT;

    if (link->failure.code)
        return;
    if (!link->is_resumable || link->is_final ||
        !(is_new || is_reset(error) || is_timeout(error))) {
        control_link_break(link, explain_end(link, error));
        return;
    }
    link->lost_with = error;
    close_connection(link);
    report_change(link);
}

static void read_what_has_come(struct control_link *link)
{
    for (int i = 0; i < LAST_READS_MAX && !link->failure.code && control_link_read(link); i++)
        continue;
}

void link_end_after_reading(struct control_link *link, int error)
{
    link->write_error = error;
    while (!link->failure.code && control_link_read(link))
        continue;
    if (link->stream.state != STREAM_DOWN)
        link_lose_connection(link, error);
}

/* ---- A new connection ---- */

void control_link_greet(struct control_link *link, uint32_t number)
{
    stream_adopt(&link->stream, number);
    link->must_greet = true;
    report_change(link);
    control_link_write(link);
}

/* The old one is read first, since a rank that leaves takes what this host has acknowledged for
 * delivered. */
bool control_link_resume(struct control_link *link, struct connection connection, uint32_t number)
{
    bool adopts = link->is_resumable && stream_prefers(&link->stream, number);

    if (adopts)
        read_what_has_come(link);
    if (!adopts || link->failure.code || link->is_final) {
        socket_reset_on_close(connection.fd);
        connection_close(&connection);
        return false;
    }
    if (link->stream.state != STREAM_DOWN)
        close_connection(link);
    int rc = link_use_connection(link, connection);
    if (rc < 0) {
        connection_close(&connection);
        control_link_break(link, rc);
        return false;
    }
    control_link_greet(link, number);
    return true;
}

/* ---- The watchdog ---- */

/* Lets both ends free what they no longer need. Returns whether to look again. */
static bool settle_stream(struct control_link *link)
{
    struct stream *stream = &link->stream;
    bool has_written = link->end_at_check != stream->end;

    link->end_at_check = stream->end;
    stream_trim(stream);
    if (stream->received != stream->reported && !link->discarding) {
        stream->must_report = true;
        if (!link->blocked)
            control_link_write(link);
    }
    return has_written;
}

static void on_watchdog(struct timer *timer)
{
    struct control_link *link = container_of(timer, struct control_link, watchdog);

    if (link->stream.state == STREAM_DOWN)
        return;
    struct liveness_result result =
        liveness_check(&link->liveness, link->watch.fd, link->peer_timeout);
    if (result.unreachable) {
        link_end_after_reading(link, LINK_UNACKNOWLEDGED);
        return;
    }
    if (link->changed && result.silent != link->is_silent) {
        link->is_silent = result.silent;
        report_change(link);
    }
    if ((link->is_resumable && settle_stream(link)) || link->liveness.deadline ||
        socket_unacknowledged(link->watch.fd))
        timer_start(&link->worker->poller, timer, result.check_after, on_watchdog);
}

/* Keepalives stop while written bytes are unacknowledged. This notices a dead host meanwhile. */
void link_start_watchdog(struct control_link *link)
{
    if (link->is_tcp && !timer_running(&link->watchdog))
        timer_start(&link->worker->poller, &link->watchdog, liveness_period(link->peer_timeout),
                    on_watchdog);
}
