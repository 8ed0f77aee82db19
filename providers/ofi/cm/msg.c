/* MSG endpoints: one for each connection. Whichever end asked, the lower rank connects and the
 * higher accepts, so two connects never collide. */
#include "ofi/cm/manager.h"

#include "util/signals.h"
#include "util/text.h"

/* A connection request carries the token from the acceptor's offer. */
enum { CONNECT_DATA_SIZE = 8 };
enum { PORT_TRIES = 32, EVENT_DATA_MAX = 256, EVENTS_AT_ONCE = 64 };
#define POLL_INTERVAL (10 * MILLISECOND) /* for an event queue without a descriptor */

static int events_open(struct ofi_domain *domain);
static void on_due(struct timer *timer);

static struct worker *worker_of(const struct ofi_domain *domain)
{
    return domain->owner->client.manager->worker;
}

void events_poll_soon(struct ofi_domain *domain)
{
    worker_call_soon(worker_of(domain), &domain->timer, on_due);
}

/* In the domain of the connection's `info`. An acceptor's endpoint is made from the request. */
static int make_endpoint(struct cm_conn *base, struct fi_info *from)
{
    struct wu_fabric *fabric = fabric_of(base);
    struct ofi_conn *conn = base->state;
    struct fid_ep *endpoint;
    struct ofi_domain *domain;
    int rc;

    if ((rc = ofi_domain_get(fabric, conn->info, true, &domain)) < 0 ||
        (rc = events_open(domain)) < 0)
        return rc;
    base->device = cm_conn_keep_text(base, conn->info->domain_attr->name);
    if ((rc = fi_endpoint(domain->domain, from, &endpoint, NULL)) == 0) {
        conn->route =
            (wu_route){conn->info, domain->fabric, domain->domain, endpoint, FI_ADDR_UNSPEC};
        rc = fi_ep_bind(endpoint, &domain->events->fid, 0);
    }
    if (rc < 0)
        return fail_fabric(rc, "rank %d cannot open an endpoint of %s on %s", base->manager->rank,
                           ofi_provider(fabric), conn->info->domain_attr->name);
    events_poll_soon(domain);
    return ofi_enable_endpoint(fabric, base, &conn->route);
}

/* ---- The connector ---- */

static bool is_connecting(void *arg)
{
    return !((struct ofi_conn *)arg)->is_up;
}

static int connect_to(struct cm_conn *base, struct reader *offer, const struct cm_location *other)
{
    struct ofi_conn *conn = base->state;
    uint8_t bytes[CONNECT_DATA_SIZE];
    struct writer data = writer_on(bytes, sizeof bytes);
    int rc;

    put_number(&data, get_number(offer, 8), 8);
    if ((rc = resolve_listener(base, offer, other)) < 0 ||
        (rc = make_endpoint(base, conn->info)) < 0)
        return rc;
    NO_SIGPIPE;
    if ((rc = fi_connect(conn->route.endpoint, conn->info->dest_addr, bytes, sizeof bytes)) < 0)
        return fail(EHOSTUNREACH, "%s on rank %d cannot connect to %s: %s", base->method,
                    base->manager->rank, conn->target, fi_strerror(-rc));
    progress_timeout_start(base, ofi_handshake_timeout(base), "has not connected", is_connecting,
                           conn);
    return 0;
}

/* ---- The acceptor ---- */

static void reject(struct wu_fabric *fabric, struct fi_info *request, const char *why)
{
    NO_SIGPIPE;

    fi_reject(fabric->listener, request->handle, why, strlen(why));
    fi_freeinfo(request);
}

static void accept_request(struct cm_conn *base)
{
    struct ofi_conn *conn = base->state;
    int rc;

    if (!conn->request || !conn->expects_request || base->failure.code)
        return;
    conn->expects_request = false;
    if ((rc = resolve_connector(base, conn->request)) == 0)
        rc = make_endpoint(base, conn->request);
    conn->accepted = rc == 0;
    NO_SIGPIPE;
    if (conn->accepted && (rc = fi_accept(conn->route.endpoint, NULL, 0)) < 0)
        rc = fail(EHOSTUNREACH, "%s on rank %d cannot accept: %s", base->method,
                  base->manager->rank, fi_strerror(-rc));
    if (rc < 0)
        cm_conn_fail(base, rc);
}

static struct ofi_conn *find_by_token(struct wu_fabric *fabric, uint64_t token)
{
    list_each(node, &fabric->client.conns) {
        struct ofi_conn *conn = container_of(node, struct cm_conn, in_client)->state;
        if (conn && conn->token == token)
            return conn;
    }
    return NULL;
}

/* It may overtake the connector's offer, which comes on the control link. */
static void on_request(struct wu_fabric *fabric, struct fi_info *request, struct reader data)
{
    struct ofi_conn *conn = find_by_token(fabric, get_number(&data, 8));

    if (!conn || data.bad || cm_conn_is_lower(conn->base) || conn->request) {
        reject(fabric, request, "wireup expects no such request");
        return;
    }
    conn->request = request;
    accept_request(conn->base);
}

/* ---- Both ---- */

/* Only now may `prepare` run: some providers take no receive sooner. Neither end sends until both
 * have been prepared. */
static void on_connected(struct ofi_conn *conn)
{
    conn->is_up = true;
    cm_conn_created(conn->base);
    cm_conn_activated(conn->base);
}

static void on_failure(struct ofi_conn *conn, const char *cause)
{
    struct cm_conn *base = conn->base;

    if (conn->is_up || !cm_conn_is_lower(base))
        error_set("the %s connection of rank %d has failed: %s", base->method, base->manager->rank,
                  cause);
    else
        error_set("%s on rank %d cannot connect to %s: %s", base->method, base->manager->rank,
                  conn->target, cause);
    cm_conn_fail_after_grace(base);
}

static int offer(struct cm_conn *base, struct writer *writer)
{
    if (base->rank == base->manager->rank)
        return fail(EOPNOTSUPP, "a MSG endpoint cannot connect to itself: use RDM, or wu_send");
    int rc = ofi_conn_offer(base, writer);
    if (rc < 0)
        return rc;
    struct ofi_conn *conn = base->state;
    secret_random(&conn->token, sizeof conn->token);
    put_number(writer, conn->token, 8);
    write_addresses(base, writer);
    return 0;
}

static int create(struct cm_conn *base)
{
    struct reader theirs = cm_conn_their_offer(base);
    struct ofi_conn *conn = base->state;
    struct cm_location other;
    int rc = ofi_conn_agree(base, &theirs, &other);

    if (rc < 0)
        return rc;
    if (cm_conn_is_lower(base))
        return connect_to(base, &theirs, &other);
    conn->expects_request = true;
    accept_request(base);
    return 0;
}

static void release(struct cm_conn *base)
{
    NO_SIGPIPE;
    struct ofi_conn *conn = base->state;

    /* Only fi_accept or fi_reject frees a request's handle, even once it has an endpoint. */
    if (conn->request && !conn->accepted)
        reject(fabric_of(base), conn->request, "its handshake has ended");
    else
        fi_freeinfo(conn->request);
    CLOSE_FID(conn->route.endpoint);
    fi_freeinfo(conn->info);
    ofi_conn_free(base);
}

const struct cm_driver msg_driver = {.name = "fabric",
                                     .offer = offer,
                                     .create = create,
                                     .note = progress_timeout_note,
                                     .release = release};

/* ---- The event queue ---- */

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

static bool handle_error(struct ofi_domain *domain)
{
    char data[EVENT_DATA_MAX] = "", reject_text[sizeof data], cause[ERROR_MAX] = "";
    struct fi_eq_err_entry entry = {.err_data = data, .err_data_size = sizeof data - 1};

    if (fi_eq_readerr(domain->events, &entry, 0) < 0)
        return false;
    struct ofi_conn *conn = find_conn(domain->owner, entry.fid);
    text_append(cause, sizeof cause, "%s", fi_strerror(entry.err));
    text_from_bytes(reject_text, sizeof reject_text, data, strlen(data));
    if (entry.err == FI_ECONNREFUSED && *reject_text)
        text_append(cause, sizeof cause, " (%s)", reject_text);
    if (conn)
        on_failure(conn, cause);
    return true;
}

static ssize_t read_event(struct ofi_domain *domain, uint32_t *type, void *event, size_t size)
{
    NO_SIGPIPE; /* the provider may reject a request itself */

    return fi_eq_read(domain->events, type, event, size, 0);
}

static bool handle_event(struct ofi_domain *domain)
{
    union {
        struct fi_eq_cm_entry entry;
        uint8_t bytes[sizeof(struct fi_eq_cm_entry) + EVENT_DATA_MAX];
    } event;
    uint32_t type;
    ssize_t size = read_event(domain, &type, &event, sizeof event);

    if (size < (ssize_t)sizeof event.entry)
        return size == -FI_EAVAIL && handle_error(domain);
    struct ofi_conn *conn = find_conn(domain->owner, event.entry.fid);
    if (type == FI_CONNREQ)
        on_request(domain->owner, event.entry.info,
                   reader_on(event.entry.data, (size_t)size - sizeof event.entry));
    else if (conn && type == FI_CONNECTED)
        on_connected(conn);
    else if (conn && type == FI_SHUTDOWN)
        on_failure(conn, "the other end shut it down");
    return true;
}

static void handle_events(struct ofi_domain *domain)
{
    struct fid *queue = &domain->events->fid;
    int count = 0;

    while (count < EVENTS_AT_ONCE && handle_event(domain))
        count++;
    if (count)
        events_poll_soon(domain);
    else if (domain->watch.fd < 0 || fi_trywait(domain->fabric, &queue, 1) != 0)
        timer_start(&worker_of(domain)->poller, &domain->timer, POLL_INTERVAL, on_due);
}

static void on_due(struct timer *timer)
{
    handle_events(container_of(timer, struct ofi_domain, timer));
}

static void on_readable(struct watch *watch, uint32_t events)
{
    (void)events;
    handle_events(container_of(watch, struct ofi_domain, watch));
}

static int events_open(struct ofi_domain *domain)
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
        poller_add(&worker_of(domain)->poller, &domain->watch, fd, EPOLLIN, on_readable);
    return 0;
}

static void events_close(struct ofi_domain *domain)
{
    poller_remove(&worker_of(domain)->poller, &domain->watch); /* the descriptor is the queue's */
    timer_stop(&domain->timer);
    CLOSE_FID(domain->events);
}

/* ---- The passive endpoint ---- */

static int open_listener(struct wu_fabric *fabric, struct ofi_domain *domain, struct fi_info *info)
{
    NO_SIGPIPE;
    struct fid_pep *listener;
    int rc = fi_passive_ep(domain->fabric, info, &listener, NULL);

    if (rc < 0)
        return rc;
    if ((rc = fi_pep_bind(listener, &domain->events->fid, 0)) == 0 &&
        (rc = fi_listen(listener)) == 0)
        fabric->listener = listener;
    else
        CLOSE_FID(listener);
    return rc;
}

static int listen_with(struct wu_fabric *fabric, struct fi_info *info)
{
    struct ofi_domain *domain;
    int rc;

    if ((rc = ofi_domain_get(fabric, info, false, &domain)) < 0 || (rc = events_open(domain)) < 0)
        return rc;
    /* iWARP's ports are TCP's, and RDMA CM may pick one that a socket has. */
    rc = -FI_EADDRINUSE;
    for (int i = 0; i < PORT_TRIES && rc == -FI_EADDRINUSE; i++)
        rc = open_listener(fabric, domain, info);
    if (rc < 0)
        return fail_fabric(rc, "rank %d cannot listen with %s", fabric->client.manager->rank,
                           ofi_provider(fabric));
    events_poll_soon(domain);
    return ofi_read_name(fabric, &fabric->listener->fid);
}

int msg_open(struct wu_fabric *fabric)
{
    int rc = get_listener_info(fabric, &fabric->listener_info);

    return rc < 0 ? rc : listen_with(fabric, fabric->listener_info);
}

void msg_close(struct wu_fabric *fabric)
{
    NO_SIGPIPE;

    CLOSE_FID(fabric->listener);
    fi_freeinfo(fabric->listener_info);
    list_each(node, &fabric->domains)
        events_close(container_of(node, struct ofi_domain, link));
}
