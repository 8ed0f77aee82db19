/* Opens an endpoint on one of the multicast transports. */
#include "mcast/transport.h"
#include "util/module.h"

const char *const mcast_transport_names[MCAST_TRANSPORTS] = {
    [MCAST_VERBS] = "verbs", [MCAST_UDP] = "udp"};

static bool allows_verbs(const struct settings *settings)
{
    return memchr(settings->transports, TRANSPORT_VERBS, (size_t)settings->transport_count);
}

static int open_verbs(struct mcast_request request, struct mcast_endpoint **endpoint)
{
    const struct transport *verbs;
    struct mcast_route route;

    if (!request.forced && !allows_verbs(request.peers->settings))
        return fail(ENODEV, "the transports setting leaves it out");
    int rc = peers_transport(request.peers, TRANSPORT_VERBS, &verbs);
    if (rc < 0)
        return request.forced ? fail(-rc, "%s (a group over udp needs none)", error_text()) : rc;
    const struct mcast_transport *transport = module_symbol(verbs, "wu_mcast_transport");
    if (!transport)
        return -ENODEV;
    if (mcast_route_choose(&request, &route) == 0)
        request.interface = (unsigned)route.index;
    return transport->open(&request, endpoint);
}

int mcast_endpoint_open(enum mcast_transport_id id, const struct mcast_request *request,
                        struct mcast_endpoint **endpoint)
{
    return id == MCAST_UDP ? mcast_udp.open(request, endpoint) : open_verbs(*request, endpoint);
}
