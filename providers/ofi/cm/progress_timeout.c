/* A time limit that counts only while the other rank is making progress. Most providers move
 * nothing while a rank computes, so a plain timer would blame the network for that. This one pings
 * over the control link instead, and counts one interval for each answer. */
#include "ofi/cm/manager.h"

#define PING_INTERVAL (100 * MILLISECOND)
#define HANDSHAKE_TIMEOUT_MAX (10 * SECOND)

enum { NOTE_PING = 1, NOTE_PONG };

static void send_note(struct cm_conn *base, unsigned note)
{
    uint8_t byte;
    struct writer writer = writer_on(&byte, 1);

    put_number(&writer, note, 1);
    cm_conn_send_note(base, &writer);
}

static void on_ping_due(struct timer *timer)
{
    struct ofi_conn *conn = container_of(timer, struct ofi_conn, timeout.timer);
    struct progress_timeout *timeout = &conn->timeout;

    if (!timeout->is_pending(timeout->arg))
        return;
    if (timeout->waited < timeout->limit) {
        timeout->awaits_pong = true;
        send_note(conn->base, NOTE_PING);
        return;
    }
    cm_conn_fail(conn->base,
                 fail(ETIMEDOUT,
                      "on rank %d, %s %s in %g s, though rank %d answers on its control "
                      "link. A firewall may be in the way, or the provider may be on the "
                      "wrong network: set interfaces or device",
                      conn->base->manager->rank, conn->base->method, timeout->failure,
                      in_seconds(timeout->limit), conn->base->rank));
}

static void schedule_ping(struct cm_conn *base)
{
    struct ofi_conn *conn = base->state;

    timer_start(&base->manager->worker->poller, &conn->timeout.timer, PING_INTERVAL, on_ping_due);
}

void progress_timeout_start(struct cm_conn *base, int64_t limit, const char *failure,
                            bool (*is_pending)(void *arg), void *arg)
{
    struct progress_timeout *timeout = &((struct ofi_conn *)base->state)->timeout;

    timeout->is_pending = is_pending;
    timeout->arg = arg;
    timeout->failure = failure;
    timeout->limit = limit;
    timeout->waited = 0;
    if (!timeout->awaits_pong && !timer_running(&timeout->timer))
        schedule_ping(base);
}

void progress_timeout_reset(struct cm_conn *base)
{
    ((struct ofi_conn *)base->state)->timeout.waited = 0;
}

int64_t ofi_handshake_timeout(const struct cm_conn *base)
{
    return earlier(later(base->manager->settings->peer_timeout, SECOND), HANDSHAKE_TIMEOUT_MAX);
}

int progress_timeout_note(struct cm_conn *base, struct reader note)
{
    struct progress_timeout *timeout = &((struct ofi_conn *)base->state)->timeout;

    if (get_number(&note, 1) == NOTE_PING) {
        send_note(base, NOTE_PONG);
    } else if (timeout->awaits_pong) {
        timeout->awaits_pong = false;
        timeout->waited += PING_INTERVAL;
        schedule_ping(base);
    }
    return 0;
}
