/* The media that a group can use. */
#include "mcast/route.h"
#include "util/module.h"

const char *const medium_names[MEDIA] = {[MEDIUM_VERBS] = "verbs", [MEDIUM_UDP] = "udp"};

static bool allows_verbs(const struct settings *settings)
{
    return memchr(settings->transports, TRANSPORT_VERBS, (size_t)settings->transport_count);
}

static int open_verbs(struct medium_request request, struct medium **medium)
{
    const struct transport *verbs;
    struct route route;

    if (!request.insisted && !allows_verbs(request.peers->settings))
        return fail(ENODEV, "the transports setting leaves it out");
    int rc = peers_transport(request.peers, TRANSPORT_VERBS, &verbs);
    if (rc < 0)
        return request.insisted ? fail(-rc, "%s (a group over udp needs none)", error_text()) : rc;
    const struct medium_kind *kind = module_symbol(verbs, "wu_medium");
    if (!kind)
        return -ENODEV;
    if (route_choose(&request, &route) == 0)
        request.interface = (unsigned)route.index;
    return kind->open(&request, medium);
}

int medium_open(enum medium_id id, const struct medium_request *request, struct medium **medium)
{
    return id == MEDIUM_UDP ? udp_medium.open(request, medium) : open_verbs(*request, medium);
}
