/* Reports what exists: one line of JSON for each context, open or closed, each QP and each MR. */
#include "fabric.h"

static void describe_client(FILE *out, struct client *client, const char *what)
{
    unsigned counts[KINDS] = {0};
    uint64_t registered = 0;
    each_in(object, &client->objects, struct object, link) {
        counts[object->kind]++;
        registered += object->kind == MR ? object->mr.length : 0;
    }
    fprintf(out, "{\"is\": \"%s\", \"host\": %u, \"pid\": %d, \"registered\": %lu", what,
            client->host->adapter.host, client->pid, registered);
    for (int kind = 0; kind < KINDS; kind++)
        fprintf(out, ", \"%s\": %u", kind_names[kind], counts[kind]);
    fprintf(out, ", \"sends\": %lu, \"writes\": %lu, \"reads\": %lu", client->sends, client->writes,
            client->reads);
    fprintf(out, ", \"dropped\": %lu, \"rnr_waits\": %lu}\n", client->dropped, client->rnr_waits);
}

static void describe_qp(FILE *out, struct qp *qp)
{
    static const char *const types[] = {[IBV_QPT_RC] = "rc",
                                        [IBV_QPT_UD] = "ud",
                                        [IBV_QPT_XRC_SEND] = "xrc_send",
                                        [IBV_QPT_XRC_RECV] = "xrc_recv"};
    const struct ibv_qp_attr *attr = &qp->attr;
    fprintf(out, "{\"is\": \"qp\", \"host\": %u, \"number\": %u, \"type\": \"%s\", \"failed\": %s",
            qp->host->adapter.host, qp->number, types[qp->type],
            attr->qp_state == IBV_QPS_ERR ? "true" : "false");
    fprintf(out, ", \"port\": %u, \"peer_host\": %u, \"peer_number\": %u, \"mtu\": %u",
            attr->port_num, attr->ah_attr.dlid / 10U, attr->dest_qp_num, mtu_bytes(attr->path_mtu));
    fprintf(out, ", \"service_level\": %u, \"traffic_class\": %u, \"timeout\": %u, \"pids\": [",
            attr->ah_attr.sl, attr->ah_attr.grh.traffic_class, attr->timeout);
    each_in(handle, &qp->handles, struct object, sibling)
        fprintf(out, "%s%d", handle == qp_handle(qp) ? "" : ", ", handle->client->pid);
    fputs("]}\n", out);
}

static void describe_mr(FILE *out, const struct client *client, const struct region *mr)
{
    fprintf(out, "{\"is\": \"mr\", \"pid\": %d, \"length\": %lu, \"remote\": \"%s%s\"}\n",
            client->pid, mr->length, mr->access & IBV_ACCESS_REMOTE_READ ? "r" : "",
            mr->access & IBV_ACCESS_REMOTE_WRITE ? "w" : "");
}

void list_objects(int fd)
{
    FILE *out = fdopen(dup(fd), "w");
    if (!out)
        return;
    each_in(client, &clients, struct client, link) {
        if (client->host)
            describe_client(out, client, client->socket < 0 ? "closed" : "context");
        each_in(object, &client->objects, struct object, link)
            if (object->kind == QP && qp_handle(object->qp) == object)
                describe_qp(out, object->qp);
            else if (object->kind == MR && client->socket >= 0)
                describe_mr(out, client, &object->mr);
    }
    fclose(out);
}
