/* The event queue of a fabric with MSG endpoints. */
#include "ofi/cm/msg.h"
#include "util/sigpipe.h"
#include "util/text.h"

enum { CONNECTION_DATA_MAX = 256, EVENTS_AT_ONCE = 64 };
#define POLL_INTERVAL (10 * MILLISECOND) /* at a queue without a descriptor */

static struct engine *engine_of(const struct ofi_domain *domain)
{
    return domain->owner->client.manager->engine;
}

/* An event may name an endpoint that has closed, so its context cannot be trusted. */
static struct ofi_conn *find_conn(const struct wu_fabric *fabric, const struct fid *endpoint)
{
    list_each(node, &fabric->client.conns) {
        struct ofi_conn *conn = container_of(node, struct cm_conn, in_client)->state;
        if (conn && conn->route.endpoint && &conn->route.endpoint->fid == endpoint)
            return conn;
    }
    return NULL;
}

static bool take_error(struct ofi_domain *domain)
{
    char data[CONNECTION_DATA_MAX] = "", said[sizeof data], cause[ERROR_MAX] = "";
    struct fi_eq_err_entry entry = {.err_data = data, .err_data_size = sizeof data - 1};

    if (fi_eq_readerr(domain->events, &entry, 0) < 0)
        return false;
    struct ofi_conn *conn = find_conn(domain->owner, entry.fid);
    text_append(cause, sizeof cause, "%s", fi_strerror(entry.err));
    text_from_bytes(said, sizeof said, data, strlen(data));
    if (entry.err == FI_ECONNREFUSED && *said)
        text_append(cause, sizeof cause, " (%s)", said);
    if (conn)
        msg_on_failure(conn, cause);
    return true;
}

static ssize_t read_event(struct ofi_domain *domain, uint32_t *type, void *event, size_t size)
{
    NO_SIGPIPE; /* the provider may reject a request itself */

    return fi_eq_read(domain->events, type, event, size, 0);
}

static bool take_event(struct ofi_domain *domain)
{
    union {
        struct fi_eq_cm_entry entry;
        uint8_t bytes[sizeof(struct fi_eq_cm_entry) + CONNECTION_DATA_MAX];
    } event;
    uint32_t type;
    ssize_t size = read_event(domain, &type, &event, sizeof event);

    if (size < (ssize_t)sizeof event.entry)
        return size == -FI_EAVAIL && take_error(domain);
    struct ofi_conn *conn = find_conn(domain->owner, event.entry.fid);
    if (type == FI_CONNREQ)
        msg_on_request(domain->owner, event.entry.info,
                       reader_on(event.entry.data, (size_t)size - sizeof event.entry));
    else if (conn && type == FI_CONNECTED)
        msg_on_connected(conn);
    else if (conn && type == FI_SHUTDOWN)
        msg_on_failure(conn, "the other end shut it down");
    return true;
}

static void on_due(struct timer *timer);

static void take_events(struct ofi_domain *domain)
{
    struct fid *queue = &domain->events->fid;
    int count = 0;

    while (count < EVENTS_AT_ONCE && take_event(domain))
        count++;
    if (count)
        events_poll_soon(domain);
    else if (domain->watch.fd < 0 || fi_trywait(domain->fabric, &queue, 1) != 0)
        timer_start(&engine_of(domain)->poller, &domain->timer, POLL_INTERVAL, on_due);
}

static void on_due(struct timer *timer)
{
    take_events(container_of(timer, struct ofi_domain, timer));
}

static void on_readable(struct watch *watch, uint32_t events)
{
    (void)events;
    take_events(container_of(watch, struct ofi_domain, watch));
}

void events_poll_soon(struct ofi_domain *domain)
{
    engine_soon(engine_of(domain), &domain->timer, on_due);
}

int events_open(struct ofi_domain *domain)
{
    struct fi_eq_attr with_fd = {.wait_obj = FI_WAIT_FD}, plain = {.wait_obj = FI_WAIT_NONE};
    struct fid_eq *queue;
    int rc, fd;

    if (domain->events)
        return 0;
    if (fi_eq_open(domain->fabric, &with_fd, &queue, NULL) < 0 &&
        (rc = fi_eq_open(domain->fabric, &plain, &queue, NULL)) < 0)
        return fail_fabric(rc, "rank %d cannot open an event queue of %s",
                           domain->owner->client.manager->rank, ofi_provider(domain->owner));
    domain->events = queue;
    if (fi_control(&queue->fid, FI_GETWAIT, &fd) == 0)
        poller_add(&engine_of(domain)->poller, &domain->watch, fd, EPOLLIN, on_readable);
    return 0;
}

void events_close(struct ofi_domain *domain)
{
    poller_remove(&engine_of(domain)->poller, &domain->watch); /* the descriptor is the queue's */
    timer_stop(&domain->timer);
    CLOSE_FID(domain->events);
}
