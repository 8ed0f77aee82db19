/* MSG: an endpoint for each tie. Whoever asked, the lower rank connects and the higher accepts, so
 * connects never cross. */
#include "ofi/cm/msg.h"

#include "util/sigpipe.h"

enum { PORT_TRIES = 32 };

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

static int open_msg(struct wu_fabric *fabric)
{
    int rc = get_listener_info(fabric, &fabric->listener_info);

    return rc < 0 ? rc : listen_with(fabric, fabric->listener_info);
}

static void close_msg(struct wu_fabric *fabric)
{
    NO_SIGPIPE;

    CLOSE_FID(fabric->listener);
    fi_freeinfo(fabric->listener_info);
    list_each(node, &fabric->domains)
        events_close(container_of(node, struct ofi_domain, link));
}

/* In the domain of the bond's `info`. An acceptor's endpoint is made from the request. */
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

    put_number(&data, (uint64_t)base->manager->rank, 4);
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

static void answer(struct cm_conn *base)
{
    struct ofi_conn *conn = base->state;
    int rc;

    if (!conn->request || !conn->expects_request || base->error)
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

/* It may overtake the connector's offer, which comes on the control link. */
void msg_on_request(struct wu_fabric *fabric, struct fi_info *request, struct reader data)
{
    struct cm_conn *base = cm_client_conn(&fabric->client, get_int(&data));
    struct ofi_conn *conn = base ? base->state : NULL;

    if (!conn || get_number(&data, 8) != conn->token || data.bad || cm_conn_is_lower(base) ||
        conn->request) {
        reject(fabric, request, "wireup expects no such request");
        return;
    }
    conn->request = request;
    answer(base);
}

/* ---- Both ---- */

/* Only now may `prepare` run: some providers take no receive sooner. Neither end sends until both
 * have been prepared. */
void msg_on_connected(struct ofi_conn *conn)
{
    conn->is_up = true;
    cm_conn_created(conn->base);
    cm_conn_activated(conn->base);
}

void msg_on_failure(struct ofi_conn *conn, const char *cause)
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
    answer(base);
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

const struct endpoint_kind msg_kind = {{.name = "fabric",
                                        .offer = offer,
                                        .create = create,
                                        .note = progress_timeout_note,
                                        .release = release},
                                       open_msg,
                                       close_msg};
