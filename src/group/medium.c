/* The media that a group can use. */
#include "group/medium.h"

const char *const medium_names[MEDIA] = {[MEDIUM_VERBS] = "verbs", [MEDIUM_UDP] = "udp"};

int medium_open(enum medium_id id, const struct medium_request *request, struct medium **medium)
{
    if (id == MEDIUM_UDP)
        return udp_medium.open(request, medium);
    return fail(ENODEV, "this build has no multicast over verbs: use udp");
}
