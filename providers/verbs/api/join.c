/* wu_cm_join: a client's own queue pair in a multicast group. */
#include "api/clients.h"
#include "verbs/cm/membership.h"

static int check_qp(const wu_cm *cm, const struct membership_request *request)
{
    const struct ibv_qp *qp = request->qp;

    if (!qp || qp->qp_type != IBV_QPT_UD ||
        qp->context != adapter_of(cm->devices, cm->ports[0])->context)
        return fail(EINVAL, "`qp` must be of the type IBV_QPT_UD, and made in wu_cm_context");
    list_each(node, &cm->memberships) {
        const struct membership_request *old =
            &container_of(node, struct membership, link)->request;
        if (old->qp == qp &&
            memcmp(old->address.bytes, request->address.bytes, sizeof old->address.bytes) == 0)
            return fail(EALREADY, "this QP has joined it before");
    }
    return 0;
}

/* A QP has one Q_Key, which the groups that it hears must share. */
static const uint32_t *qkey_in_use(const wu_cm *cm, const struct ibv_qp *qp)
{
    list_each(node, &cm->memberships) {
        const struct membership *old = container_of(node, struct membership, link);
        if (old->request.qp == qp)
            return &old->group_attr.qkey;
    }
    return NULL;
}

int wu_cm_join(wu_cm *cm, const char *group, struct ibv_qp *qp, unsigned flags,
               const wu_lane **lane)
{
    struct membership *membership = NULL;
    char shown[ADDRESS_TEXT_MAX];
    int rc;

    if (lane)
        *lane = NULL;
    if ((rc = check_client(cm ? &cm->client : NULL, __func__)) ||
        (rc = check_given(group, "group", __func__)))
        return rc;
    if (flags & ~(unsigned)WU_SEND_ONLY)
        return refuse(EINVAL, "wu_cm_join: `flags` is 0x%x; give 0 or WU_SEND_ONLY", flags);
    struct membership_request request = {.manager = cm->client.manager,
                                         .settings = &cm->settings,
                                         .port = cm->ports[0],
                                         .qp = qp,
                                         .qkey = qkey_in_use(cm, qp),
                                         .send_only = flags & WU_SEND_ONLY,
                                         .hops = cm->settings.multicast_hops};
    if ((rc = group_address_parse(group, &request.address)) < 0)
        return refuse(-rc, "wu_cm_join: %s", error_text());
    if ((rc = membership_check_port(cm->ports[0])) < 0 || (rc = check_qp(cm, &request)) < 0 ||
        (rc = membership_open(&request, &membership)) < 0)
        return refuse(-rc, "rank %d cannot join the group %s: %s", request.manager->rank,
                      group_address_text(&request.address, shown), error_text());
    list_append(&cm->memberships, &membership->link);
    if (lane)
        *lane = &membership->lane;
    return 0;
}
