/* The client of client.h. Every callback checks what verbs.h promises of its moment. */
#include "manager/client.h"

#include <fcntl.h>

enum { GRH = 40 };

struct note {
    char client[16];
    int from, to;
    unsigned lane;
};

/* One for each rank and lane. */
struct slot {
    struct note out;
    char in[GRH + sizeof(struct note)];
};

static struct note note_of(const struct client *client, int from, int to, unsigned lane)
{
    struct note note = {.from = from, .to = to, .lane = lane};
    snprintf(note.client, sizeof note.client, "%s", client->name);
    return note;
}

static void expect_note(const void *data, struct note expected)
{
    CHECK(memcmp(data, &expected, sizeof expected) == 0);
}

static unsigned slot_number(const struct client *client, int rank, unsigned lane)
{
    return (unsigned)rank * client->lanes + lane;
}

static bool is_xrc(const wu_lane *lane)
{
    return lane->qp->qp_type == IBV_QPT_XRC_SEND;
}

/* To the lane's XRC SRQ if `qp` is NULL. */
static void post_receive(struct client *client, struct ibv_qp *qp, unsigned number)
{
    struct slot *slot = &client->slots[number];
    struct ibv_sge sge = {(uintptr_t)slot->in, sizeof slot->in, client->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = number, .sg_list = &sge, .num_sge = 1}, *bad;
    OK(qp ? ibv_post_recv(qp, &wr, &bad)
          : ibv_post_srq_recv(client->xrc_srqs[number % client->lanes], &wr, &bad));
}

static void receive(struct client *client, const struct ibv_wc *wc)
{
    unsigned number = (unsigned)wc->wr_id, index = number % client->lanes;
    size_t offset = client->datagrams ? GRH : 0;
    struct note note;

    EQUAL(wc->byte_len, offset + sizeof note);
    memcpy(&note, client->slots[number].in + offset, sizeof note);
    CHECK(note.from >= 0 && note.from < ranks);
    expect_note(&note, note_of(client, note.from, me, index));
    const wu_lane *lane = wu_cm_lane(client->cm, note.from, index);
    CHECK(lane);
    if (!is_xrc(lane))
        EQUAL(wc->qp_num, lane->qp->qp_num);
    post_receive(client, is_xrc(lane) ? NULL : lane->qp, number);
    client->contacts[note.from].received++;
}

/* A failed completion counts as none. Whether the connection may end is for the case to say. */
static int drain(struct client *client)
{
    struct ibv_wc wc;
    int count, any = 0;

    while ((count = ibv_poll_cq(client->cq, 1, &wc)) == 1) {
        any = 1;
        if (wc.status != IBV_WC_SUCCESS)
            continue;
        if (wc.opcode == IBV_WC_RECV) {
            receive(client, &wc);
        } else {
            EQUAL(wc.opcode, IBV_WC_SEND);
            client->contacts[wc.wr_id / client->lanes].sent++;
        }
    }
    OK(count);
    return any;
}

static int progress(void *arg, int *fd)
{
    struct client *client = arg;
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(client->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    OK(ibv_req_notify_cq(client->cq, 0));
    *fd = client->channel->fd;
    return drain(client);
}

static int describe(void *arg, int rank, unsigned lane, wu_lane_attr *attr)
{
    struct client *client = arg;

    CHECK(lane < client->lanes);
    attr->pd = client->pd;
    attr->send_cq = attr->recv_cq = client->cq;
    attr->xrc_srq = client->xrc_srqs[lane];
    attr->cap.max_send_wr = attr->cap.max_recv_wr = 4;
    if (client->datagrams)
        attr->type = IBV_QPT_UD;
    return client->describing ? client->describing(client, rank, attr) : 0;
}

static int prepare(void *arg, int rank, void *hello)
{
    struct client *client = arg;
    struct note note = note_of(client, me, rank, client->lanes);

    CHECK(!client->contacts[rank].up);
    CHECK(!wu_cm_lane(client->cm, rank, client->lanes));
    client->contacts[rank].prepared++;
    for (unsigned index = 0; index < client->lanes; index++) {
        const wu_lane *lane = wu_cm_lane(client->cm, rank, index);
        CHECK(lane && lane->cap.max_send_wr >= 4);
        if (!is_xrc(lane))
            post_receive(client, lane->qp, slot_number(client, rank, index));
    }
    memcpy(hello, &note, sizeof note);
    int rc = client->preparing ? client->preparing(client, rank) : 0;
    return rc < 0 ? rc : (int)sizeof note;
}

static void connected(void *arg, int rank, const void *hello, size_t size)
{
    struct client *client = arg;
    struct contact *contact = &client->contacts[rank];

    CHECK(!contact->up && contact->connected < contact->prepared);
    EQUAL(size, sizeof(struct note));
    expect_note(hello, note_of(client, rank, me, client->lanes));
    contact->connected++;
    contact->up = true;
    if (client->on_connected)
        client->on_connected(client, rank);
}

static void disconnected(void *arg, int rank, int error, const char *why)
{
    struct client *client = arg;
    struct contact *contact = &client->contacts[rank];

    CHECK(why && error <= 0);
    CHECK(!contact->up || wu_cm_lane(client->cm, rank, 0));
    drain(client);
    contact->disconnected++;
    contact->up = false;
    contact->error = error;
    snprintf(contact->why, sizeof contact->why, "%s", why);
}

static void open_xrc_srq(struct client *client, unsigned lane)
{
    struct ibv_srq_init_attr_ex attr = {.attr = {.max_wr = (uint32_t)ranks, .max_sge = 1},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE |
                                                     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ |
                                                     IBV_SRQ_INIT_ATTR_PD,
                                        .srq_type = IBV_SRQT_XRC,
                                        .pd = client->pd,
                                        .xrcd = wu_cm_xrcd(client->cm),
                                        .cq = client->cq};

    CHECK(client->xrc_srqs[lane] = ibv_create_srq_ex(wu_cm_context(client->cm), &attr));
    for (int rank = 0; rank < ranks; rank++)
        post_receive(client, NULL, slot_number(client, rank, lane));
}

void client_open(struct client *client)
{
    unsigned slots = slot_number(client, ranks, 0);

    CHECK(client->lanes <= MOST_LANES);
    OK(wu_cm_open(job, client->name, (const char *[]){client->setting, NULL}, &client->cm));
    struct ibv_context *context = wu_cm_context(client->cm);
    CHECK(client->contacts = calloc((size_t)ranks, sizeof *client->contacts));
    CHECK(client->slots = calloc(slots, sizeof *client->slots));
    CHECK(client->pd = ibv_alloc_pd(context));
    CHECK(client->channel = ibv_create_comp_channel(context));
    OK(fcntl(client->channel->fd, F_SETFL, O_NONBLOCK));
    CHECK(client->cq = ibv_create_cq(context, 8 * (int)slots, NULL, client->channel, 0));
    CHECK(client->mr = ibv_reg_mr(client->pd, client->slots, slots * sizeof *client->slots,
                                  IBV_ACCESS_LOCAL_WRITE));
    for (unsigned lane = 0; lane < client->lanes; lane++)
        if (wu_cm_xrcd(client->cm) && !client->datagrams)
            open_xrc_srq(client, lane);
}

void client_start(struct client *client)
{
    OK(wu_cm_start(client->cm,
                   &(wu_cm_client){sizeof(wu_cm_client), client, client->lanes, describe, prepare,
                                   connected, disconnected, progress}));
}

void client_begin(struct client *client)
{
    client_open(client);
    client_start(client);
}

/* The CQ and the PD cannot be destroyed while the manager has left a QP behind. */
void client_close(struct client *client)
{
    wu_cm_close(client->cm);
    for (unsigned lane = 0; lane < client->lanes; lane++)
        if (client->xrc_srqs[lane])
            OK(ibv_destroy_srq(client->xrc_srqs[lane]));
    OK(ibv_dereg_mr(client->mr));
    OK(ibv_destroy_cq(client->cq));
    OK(ibv_destroy_comp_channel(client->channel));
    OK(ibv_dealloc_pd(client->pd));
    free(client->slots);
    free(client->contacts);
}

int client_connect(struct client *client, int rank)
{
    wu_request *request;
    return outcome(wu_cm_connect(client->cm, rank, &request), &request);
}

void client_connect_to_all(struct client *client)
{
    wu_request **requests = calloc((size_t)ranks, sizeof(wu_request *));

    CHECK(requests);
    for (int rank = 0; rank < ranks; rank++)
        if (rank != me)
            OK(wu_cm_connect(client->cm, rank, &requests[rank]));
    finish_all(requests, (size_t)ranks);
    free(requests);
}

static void send_note(struct client *client, int rank, unsigned index)
{
    const wu_lane *lane = wu_cm_lane(client->cm, rank, index);
    unsigned number = slot_number(client, rank, index);
    struct note *note = &client->slots[number].out;
    struct ibv_sge sge = {(uintptr_t)note, sizeof *note, client->mr->lkey};
    struct ibv_send_wr wr = {.wr_id = number,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad;

    CHECK(lane);
    *note = note_of(client, me, rank, index);
    if (is_xrc(lane))
        wr.qp_type.xrc.remote_srqn = lane->remote_srq;
    if (client->datagrams) {
        wr.wr.ud.ah = lane->ah;
        wr.wr.ud.remote_qpn = lane->remote_qpn;
        wr.wr.ud.remote_qkey = lane->remote_qkey;
    }
    OK(ibv_post_send(lane->qp, &wr, &bad));
}

void client_send(struct client *client, int rank)
{
    for (unsigned lane = 0; lane < client->lanes; lane++)
        send_note(client, rank, lane);
}

void client_await_notes(struct client *client, int rank)
{
    struct contact *contact = &client->contacts[rank];

    contact->due += (int)client->lanes;
    SERVE_UNTIL(contact->received >= contact->due || !contact->up);
    if (contact->received < contact->due)
        check_failed(__FILE__, __LINE__, "no note from rank %d: %s", rank, contact->why);
}

void client_greet(struct client *client, int rank)
{
    struct contact *contact = &client->contacts[rank];
    int sent = contact->sent + (int)client->lanes;

    SERVE_UNTIL(contact->up);
    client_send(client, rank);
    client_await_notes(client, rank);
    SERVE_UNTIL(contact->sent == sent || !contact->up);
    EQUAL(contact->sent, sent);
}

void client_report(struct client *client, int rank)
{
    static const char *const facts[] = {"state", "method", "device", "gid", "gid_index"};
    const wu_lane *lane = wu_cm_lane(client->cm, rank, 0);
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr = {0};

    OK(ibv_query_qp(lane->qp, &attr, IBV_QP_AV | IBV_QP_PATH_MTU, &init));
    printf("lane %d %d", me, rank);
    for (size_t i = 0; i < COUNT(facts); i++) {
        const char *text = wu_cm_info(client->cm, rank, facts[i]);
        printf(" %s=%s", facts[i], text ? text : "-");
    }
    printf(" mtu=%d qp_device=%s qp_mtu=%d qp_gid_index=%d qp_traffic_class=%d"
           " qp_service_level=%d\n",
           128 << lane->mtu, ibv_get_device_name(lane->qp->context->device), 128 << attr.path_mtu,
           attr.ah_attr.grh.sgid_index, attr.ah_attr.grh.traffic_class, attr.ah_attr.sl);
}

void hold(const char *name)
{
    printf("holding %s\n", name);
    serve_until_mark(name);
}
