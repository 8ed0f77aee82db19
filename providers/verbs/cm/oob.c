/* The oob (out of band) method: the two ends exchange their QP numbers over the control link. */
#include "verbs/cm/manager.h"

static int create(struct cm_conn *base)
{
    struct verbs_conn *conn = base->state;

    each_lane(lane, conn) {
        int rc = qp_create(conn, lane, 0);
        if (rc < 0)
            return rc;
    }
    cm_conn_created(conn->base);
    return 0;
}

static int activate_lanes(struct cm_conn *base, struct reader details)
{
    struct verbs_conn *conn = base->state;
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

const struct cm_driver oob_driver = {.create = create,
                                     .details = lanes_write,
                                     .activate = activate_lanes,
                                     .halt = verbs_conn_halt,
                                     .release = verbs_conn_release};
