/* MSG: an endpoint for each tie. Whoever asked, the lower rank connects and the higher accepts, so
 * connects never cross. */
#include "ofi/cm/msg.h"

#include "util/sigpipe.h"

enum { PORT_TRIES = 32 };

static int open_listener(struct wu_fabric *fabric, struct ground *ground, struct fi_info *info)
{
    NO_SIGPIPE;
    struct fid_pep *listener;
    int rc = fi_passive_ep(ground->fabric, info, &listener, NULL);

    if (rc < 0)
        return rc;
    if ((rc = fi_pep_bind(listener, &ground->events->fid, 0)) == 0 &&
        (rc = fi_listen(listener)) == 0)
        fabric->listener = listener;
    else
        CLOSE_FID(listener);
    return rc;
}

static int listen_with(struct wu_fabric *fabric, struct fi_info *info)
{
    struct ground *ground;
    int rc;

    if ((rc = ground_get(fabric, info, false, &ground)) < 0 || (rc = events_open(ground)) < 0)
        return rc;
    /* iWARP's ports are TCP's, and RDMA CM may pick one that a socket has. */
    rc = -FI_EADDRINUSE;
    for (int i = 0; i < PORT_TRIES && rc == -FI_EADDRINUSE; i++)
        rc = open_listener(fabric, ground, info);
    if (rc < 0)
        return fail_fabric(rc, "rank %d cannot listen with %s", fabric->client.broker->rank,
                           fabric_provider(fabric));
    events_expect(ground);
    return fabric_read_name(fabric, &fabric->listener->fid);
}

static int open_msg(struct wu_fabric *fabric)
{
    int rc = reach_listener_info(fabric, &fabric->listener_info);

    return rc < 0 ? rc : listen_with(fabric, fabric->listener_info);
}

static void close_msg(struct wu_fabric *fabric)
{
    NO_SIGPIPE;

    CLOSE_FID(fabric->listener);
    fi_freeinfo(fabric->listener_info);
    list_each(node, &fabric->grounds)
        events_close(container_of(node, struct ground, link));
}

/* In the domain of the bond's `info`. An acceptor's endpoint is made from the request. */
static int make_endpoint(struct tie *tie, struct fi_info *from)
{
    struct wu_fabric *fabric = fabric_of(tie);
    struct bond *bond = tie->state;
    struct fid_ep *endpoint;
    struct ground *ground;
    int rc;

    if ((rc = ground_get(fabric, bond->info, true, &ground)) < 0 || (rc = events_open(ground)) < 0)
        return rc;
    tie->device = tie_keep(tie, bond->info->domain_attr->name);
    if ((rc = fi_endpoint(ground->domain, from, &endpoint, NULL)) == 0) {
        bond->route =
            (wu_route){bond->info, ground->fabric, ground->domain, endpoint, FI_ADDR_UNSPEC};
        rc = fi_ep_bind(endpoint, &ground->events->fid, 0);
    }
    if (rc < 0)
        return fail_fabric(rc, "rank %d cannot open an endpoint of %s on %s", tie->broker->rank,
                           fabric_provider(fabric), bond->info->domain_attr->name);
    events_expect(ground);
    return fabric_enable(fabric, tie, &bond->route);
}

/* ---- The connector ---- */

static bool is_connecting(void *arg)
{
    return !((struct bond *)arg)->is_up;
}

static int connect_to(struct tie *tie, struct reader *offer, const struct whereabouts *other)
{
    struct bond *bond = tie->state;
    uint8_t bytes[KNOCK_SIZE];
    struct writer knock = writer_on(bytes, sizeof bytes);
    int rc;

    put_number(&knock, (uint64_t)tie->broker->rank, 4);
    put_number(&knock, get_number(offer, 8), 8);
    if ((rc = reach_listener(tie, offer, other)) < 0 || (rc = make_endpoint(tie, bond->info)) < 0)
        return rc;
    NO_SIGPIPE;
    if ((rc = fi_connect(bond->route.endpoint, bond->info->dest_addr, bytes, sizeof bytes)) < 0)
        return fail(EHOSTUNREACH, "%s on rank %d cannot connect to %s: %s", tie->method,
                    tie->broker->rank, bond->target, fi_strerror(-rc));
    vigil_start(tie, vigil_handshake_limit(tie), "has not connected", is_connecting, bond);
    return 0;
}

/* ---- The acceptor ---- */

static void reject(struct wu_fabric *fabric, struct fi_info *request, const char *why)
{
    NO_SIGPIPE;

    fi_reject(fabric->listener, request->handle, why, strlen(why));
    fi_freeinfo(request);
}

static void answer(struct tie *tie)
{
    struct bond *bond = tie->state;
    int rc;

    if (!bond->request || !bond->expects_request || tie->error)
        return;
    bond->expects_request = false;
    if ((rc = reach_back(tie, bond->request)) == 0)
        rc = make_endpoint(tie, bond->request);
    bond->accepted = rc == 0;
    NO_SIGPIPE;
    if (bond->accepted && (rc = fi_accept(bond->route.endpoint, NULL, 0)) < 0)
        rc = fail(EHOSTUNREACH, "%s on rank %d cannot accept: %s", tie->method, tie->broker->rank,
                  fi_strerror(-rc));
    if (rc < 0)
        tie_fail(tie, rc);
}

/* It may overtake the connector's offer, which comes on the control link. */
void msg_on_request(struct wu_fabric *fabric, struct fi_info *request, struct reader knock)
{
    struct tie *tie = client_tie(&fabric->client, get_int(&knock));
    struct bond *bond = tie ? tie->state : NULL;

    if (!bond || get_number(&knock, 8) != bond->token || knock.bad || tie_leads(tie) ||
        bond->request) {
        reject(fabric, request, "wireup expects no such request");
        return;
    }
    bond->request = request;
    answer(tie);
}

/* ---- Both ---- */

/* Only now may `prepare` run: some providers take no receive sooner. Neither end sends until both
 * have been prepared. */
void msg_on_connected(struct bond *bond)
{
    bond->is_up = true;
    tie_built(bond->tie);
    tie_linked(bond->tie);
}

void msg_on_failure(struct bond *bond, const char *cause)
{
    struct tie *tie = bond->tie;

    if (bond->is_up || !tie_leads(tie))
        error_set("the %s connection of rank %d has failed: %s", tie->method, tie->broker->rank,
                  cause);
    else
        error_set("%s on rank %d cannot connect to %s: %s", tie->method, tie->broker->rank,
                  bond->target, cause);
    tie_suspect(tie);
}

static int offer(struct tie *tie, struct writer *writer)
{
    if (tie->rank == tie->broker->rank)
        return fail(EOPNOTSUPP, "a MSG endpoint cannot connect to itself: use RDM, or wu_send");
    int rc = bond_offer(tie, writer);
    if (rc < 0)
        return rc;
    struct bond *bond = tie->state;
    secret_random(&bond->token, sizeof bond->token);
    put_number(writer, bond->token, 8);
    reach_offer(tie, writer);
    return 0;
}

static int build(struct tie *tie, struct reader theirs)
{
    struct bond *bond = tie->state;
    struct whereabouts other;
    int rc = bond_agree(tie, &theirs, &other);

    if (rc < 0)
        return rc;
    if (tie_leads(tie))
        return connect_to(tie, &theirs, &other);
    bond->expects_request = true;
    answer(tie);
    return 0;
}

static void release(struct tie *tie)
{
    NO_SIGPIPE;
    struct bond *bond = tie->state;

    /* Only fi_accept or fi_reject frees a request's handle, even once it has an endpoint. */
    if (bond->request && !bond->accepted)
        reject(fabric_of(tie), bond->request, "its handshake has ended");
    else
        fi_freeinfo(bond->request);
    CLOSE_FID(bond->route.endpoint);
    fi_freeinfo(bond->info);
    bond_free(tie);
}

const struct endpoint_kind msg_kind = {
    {.name = "fabric", .offer = offer, .build = build, .note = vigil_note, .release = release},
    open_msg,
    close_msg};
