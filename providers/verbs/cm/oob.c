/* The oob method: the ends swap their QPs' numbers over the control link. */
#include "verbs/cm/manager.h"

static int build(struct verbs_conn *conn)
{
    each_lane(lane, conn) {
        int rc = qp_create(conn, lane, 0);
        if (rc < 0)
            return rc;
    }
    cm_conn_created(conn->base);
    return 0;
}

static int activate_lanes(struct verbs_conn *conn, struct reader details)
{
    int rc = lanes_read(conn, &details);

    each_lane(lane, conn) {
        struct ibv_ah_attr address = qp_address(conn, lane);
        if (rc == 0)
            rc = lane->attr.type == IBV_QPT_UD ? qp_connect_datagrams(conn, lane)
                                               : qp_connect(conn, lane, lane->view.qp, &address);
    }
    if (rc == 0)
        cm_conn_activated(conn->base);
    return rc;
}

const struct method oob_method = {.build = build, .details = lanes_write, .link = activate_lanes};
