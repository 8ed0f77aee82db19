/* The libfabric connection manager, on a stand-in for the provider. The input plays the other rank:
 * its offers, hellos and notes, and the requests and rejections that come through the provider. */
#include "fixture.h"
#include "provider.h"

#include "ofi/cm/manager.h"

/* The flags in the first byte. */
enum { IS_HIGHER = 1, IS_MSG = 2, IS_TRANSPORT = 4 };

/* Each step is one of these or a message of the handshake, and then a piece. */
enum { CONNECT = CM_MSG_CLOSE + 1, DISCONNECT, REQUEST, ESTABLISH, SHUT_DOWN, REJECT, STEPS };

static int bind_nothing(void *arg, int rank, const wu_route *route)
{
    (void)arg, (void)rank, (void)route;
    return 0;
}

static struct wu_fabric *open_client(wu_job *job, unsigned flags)
{
    struct fi_info *hints = fi_allocinfo();
    wu_fabric_client user = {.hints = hints, .bind = bind_nothing};
    struct wu_fabric *fabric;
    struct settings settings = {.provider = "tcp"};

    hints->ep_attr->type = flags & IS_MSG ? FI_EP_MSG : FI_EP_RDM;
    const char *name = flags & IS_TRANSPORT ? NULL : "fuzz";
    REQUIRE(ofi_cm_open(&job->runtime->peers.manager, name, &settings, &user, &fabric) == 0);
    fi_freeinfo(hints);
    return fabric;
}

/* False if that broke the rules, for which a job drops the rank. */
static bool send_note(struct cm_client *client, int rank, unsigned word, struct reader body)
{
    size_t size = 1 + strlen(client->name) + body.left;
    struct writer message = writer_on(malloc(size), size);

    REQUIRE(message.start);
    put_sized(&message, client->name, strlen(client->name), 1);
    put_bytes(&message, body.at, body.left);
    int rc = cm_receive(client->manager, rank, word, reader_of(&message));
    free(message.start);
    return rc == 0;
}

static void report(struct wu_fabric *fabric, int rank, unsigned step, struct reader data)
{
    static const uint32_t events[] = {FI_CONNREQ, FI_CONNECTED, FI_SHUTDOWN, PROVIDER_ERROR};
    struct cm_conn *base = cm_client_conn(&fabric->client, rank);
    struct ofi_conn *conn = base ? base->state : NULL;

    if (conn)
        conn->token = 0; /* which the input can know */
    provider_post(events[step - REQUEST],
                  conn && conn->route.endpoint ? &conn->route.endpoint->fid : NULL, data);
    events_poll_soon(container_of(fabric->domains.next, struct ofi_domain, link));
}

TARGET(fabric_cm)
{
    unsigned flags = get_byte(&input);
    struct fixture fixture;

    fixture_open(&fixture, flags & IS_HIGHER ? 1 : 0, "transports=tcp", NULL);
    fixture_connect(&fixture, TRANSPORT_TCP);
    struct wu_fabric *fabric = open_client(fixture.job, flags);
    int rank = fixture.other->rank;
    while (input.left) {
        unsigned step = get_byte(&input) % STEPS;
        struct reader piece = get_piece(&input);
        if (step == CONNECT)
            cm_client_connect(&fabric->client, rank);
        else if (step == DISCONNECT)
            cm_client_disconnect(&fabric->client, rank);
        else if (step >= REQUEST && flags & IS_MSG)
            report(fabric, rank, step, piece);
        else if (!send_note(&fabric->client, rank, step, piece))
            break;
        fixture_poll(&fixture);
        fixture_discard_output(&fixture);
        const wu_route *route = ofi_cm_route(fabric, rank);
        const char *reason = cm_client_info(&fabric->client, rank, "reason");
        REQUIRE(!route || flags & IS_MSG || rdm_rank_at(fabric, route->address) == rank);
        REQUIRE(!reason || is_printable(reason));
    }
    if (flags & IS_TRANSPORT) /* the job closes only the user's */
        cm_client_close(&fabric->client);
    fixture_close(&fixture);
    provider_finish();
}
