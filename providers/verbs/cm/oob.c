/* The oob method: the ends swap their QPs' numbers over the control link. */
#include "verbs/cm/manager.h"

static int build(struct joint *joint)
{
    each_lane(lane, joint) {
        int rc = qp_create(joint, lane, 0);
        if (rc < 0)
            return rc;
    }
    tie_built(joint->tie);
    return 0;
}

static int link_lanes(struct joint *joint, struct reader details)
{
    int rc = lanes_read(joint, &details);

    each_lane(lane, joint) {
        struct ibv_ah_attr address = qp_address(joint, lane);
        if (rc == 0)
            rc = lane->attr.type == IBV_QPT_UD ? qp_connect_datagrams(joint, lane)
                                               : qp_connect(joint, lane, lane->shown.qp, &address);
    }
    if (rc == 0)
        tie_linked(joint->tie);
    return rc;
}

const struct method oob_method = {.build = build, .details = lanes_write, .link = link_lanes};
