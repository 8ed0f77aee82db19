/* The rdmacm method. The higher rank listens, and the lower dials once for each lane.
 *
 * The QPs are ours and not the ids', so they exist before the dial, and outlive one that fails.
 * That matters because a rank may compute in the middle of this for longer than RDMA CM waits: the
 * dial is then repeated. What is timed is only the network, from each end's note that it has done
 * its part.
 */
#include "util/sigpipe.h"
#include "util/text.h"
#include "verbs/cm/manager.h"

#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdlib.h>

enum { LISTENING, DIALLED, ACCEPTED };
enum { RESOLVE_MS = 4000, QUICK_FAILURES_MAX = 8, PORT_TRIES = 16, GREETING_SIZE = 13 };
#define QUICK (3 * SECOND)
#define REDIAL_PAUSE (20 * MILLISECOND)
#define LONGEST_SILENCE (10 * SECOND) /* RDMA CM repeats a lost message after about 4 s */

struct rendezvous {
    struct joint *joint;
    struct rdma_cm_id *listener;
    uint64_t token; /* the listener's: a stranger cannot take a lane */
    int port;
    uint32_t dial; /* counts the dials, all lanes together */
    unsigned lane; /* the lanes connect in turn; this is the next */
    int quick_failures;
    int64_t dialled_at;
    struct timer silence, redial;
};

static bool is_iwarp(const struct joint *joint)
{
    return joint->cm->port->facts.kind == LINK_IWARP;
}

static struct address socket_address(const struct joint *joint, const struct port_source *source,
                                     int port)
{
    struct address address = source->ip;

    address_set_port(&address, port);
    if (address.any.sa_family == AF_INET6 && address_is_link_local(&address))
        address.v6.sin6_scope_id = joint->from.interface;
    return address;
}

static void say(struct joint *joint, int kind, uint32_t dial)
{
    uint8_t bytes[5];
    struct writer note = writer_on(bytes, sizeof bytes);

    put_number(&note, (uint64_t)kind, 1);
    put_number(&note, dial, 4);
    tie_note(joint->tie, &note);
}

static void drop_id(struct rdma_cm_id **id)
{
    if (!*id)
        return;
    NO_SIGPIPE; /* it rejects the requests that wait */
    rdma_destroy_id(*id);
    *id = NULL;
}

static int fail_call(const struct joint *joint, const char *call)
{
    return fail(EHOSTUNREACH, "%s failed on rank %d (%s): %s", call, joint->tie->broker->rank,
                joint->tie->reason ? joint->tie->reason : "", strerror(errno));
}

static int make_id(struct joint *joint, const struct lane *lane, struct rdma_cm_id **id)
{
    uint8_t tos = lane->attr.traffic_class;

    if (rdma_create_id(joint->cm->rdma->channel, id, joint, RDMA_PS_TCP) < 0) {
        *id = NULL;
        return fail_call(joint, "rdma_create_id");
    }
    if (tos && rdma_set_option(*id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos) < 0)
        return fail(EINVAL, "RDMA CM on rank %d refuses traffic_class=%d: %s",
                    joint->tie->broker->rank, tos, strerror(errno));
    return 0;
}

static struct rdma_conn_param parameters(const struct lane *lane)
{
    return (struct rdma_conn_param){.responder_resources = lane->attr.rd_atomic,
                                    .initiator_depth = lane->attr.rd_atomic,
                                    .retry_count = lane->attr.retry_count,
                                    .rnr_retry_count = lane->attr.rnr_retry,
                                    .srq = lane->attr.srq != NULL,
                                    .qp_num = lane->shown.qp->qp_num};
}

/* On iWARP the kernel moves the QP. Elsewhere RDMA CM gives the path, and the rest is as for oob.
 */
static int connect_qp(struct joint *joint, struct lane *lane)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR};
    int mask;

    if (is_iwarp(joint) || lane->settled)
        return 0;
    if (rdma_init_qp_attr(lane->id, &attr, &mask) < 0)
        return fail_call(joint, "rdma_init_qp_attr");
    if (joint->cm->port->facts.kind == LINK_ROCE) {
        attr.ah_attr.grh.dgid = joint->to.gid;
        attr.ah_attr.grh.sgid_index = (uint8_t)joint->from.gid_index;
        attr.ah_attr.grh.traffic_class = lane->attr.traffic_class;
    }
    lane->settled = true;
    return qp_connect(joint, lane, lane->shown.qp, &attr.ah_attr);
}

static void on_silence(struct timer *timer)
{
    struct joint *joint = container_of(timer, struct rendezvous, silence)->joint;

    tie_fail(joint->tie,
             fail(EHOSTUNREACH, "RDMA CM's messages from rank %d do not reach rank %d (%s): %s",
                  joint->tie->rank, joint->tie->broker->rank,
                  joint->tie->reason ? joint->tie->reason : "",
                  manager_advice(joint->cm->port->facts.kind)));
}

/* ---- The connector ---- */

static int dial(struct joint *joint)
{
    struct rendezvous *rendezvous = joint->rendezvous;
    struct lane *lane = &joint->lanes[rendezvous->lane];
    struct address from = socket_address(joint, &joint->from, 0);
    struct address to = socket_address(joint, &joint->to, rendezvous->port);
    int rc = make_id(joint, lane, &lane->id);

    rendezvous->dial++;
    rendezvous->dialled_at = clock_now();
    if (rc == 0 && rdma_resolve_addr(lane->id, &from.any, &to.any, RESOLVE_MS) < 0)
        rc = fail_call(joint, "rdma_resolve_addr");
    return rc;
}

static void on_redial(struct timer *timer)
{
    struct joint *joint = container_of(timer, struct rendezvous, redial)->joint;
    int rc = dial(joint);

    if (rc < 0)
        tie_fail(joint->tie, rc);
}

/* The error text says how this dial failed. */
static void redial(struct joint *joint, bool was_unanswered)
{
    struct rendezvous *rendezvous = joint->rendezvous;

    drop_id(&joint->lanes[rendezvous->lane].id);
    timer_stop(&rendezvous->silence);
    if (clock_now() - rendezvous->dialled_at < QUICK)
        rendezvous->quick_failures++;
    else if (!was_unanswered)
        rendezvous->quick_failures += QUICK_FAILURES_MAX / 2;
    if (rendezvous->quick_failures >= QUICK_FAILURES_MAX)
        tie_suspect(joint->tie);
    else
        timer_start(&joint->tie->broker->engine->poller, &rendezvous->redial, REDIAL_PAUSE,
                    on_redial);
}

/* Soft-iWARP opens its TCP connection inside the call, and gives up at any signal, so a fast timer
 * would fail every dial. Those that ask a process to end still get through. */
static int connect_undisturbed(struct rdma_cm_id *id, struct rdma_conn_param *asked)
{
    NO_SIGPIPE;
    sigset_t held, before;

    sigfillset(&held);
    sigdelset(&held, SIGINT);
    sigdelset(&held, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    int code = rdma_connect(id, asked) < 0 ? errno : 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = code;
    return -code;
}

static int ask_to_connect(struct joint *joint, struct lane *lane)
{
    struct rendezvous *rendezvous = joint->rendezvous;
    struct rdma_conn_param asked = parameters(lane);
    uint8_t greeting[GREETING_SIZE];
    struct writer writer = writer_on(greeting, sizeof greeting);

    put_number(&writer, rendezvous->token, 8);
    put_number(&writer, rendezvous->dial, 4);
    put_number(&writer, rendezvous->lane, 1);
    asked.private_data = greeting;
    asked.private_data_len = sizeof greeting;
    if (connect_undisturbed(lane->id, &asked) < 0)
        return fail_call(joint, "rdma_connect");
    say(joint, DIALLED, rendezvous->dial);
    return 0;
}

/* iWARP lets the acceptor send only after the connector has. A write of nothing takes no receive
 * and leaves no completion. The acceptor learns of it from the READY that follows. */
static int send_first_message(struct joint *joint, struct lane *lane)
{
    NO_SIGPIPE;
    struct ibv_send_wr first = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma.rkey = 1}, *bad;

    errno = abs(ibv_post_send(lane->shown.qp, &first, &bad));
    return errno ? fail_call(joint, "the first message") : 0;
}

static int finish_dial(struct joint *joint, struct lane *lane)
{
    struct rendezvous *rendezvous = joint->rendezvous;
    int rc = is_iwarp(joint) ? send_first_message(joint, lane) : connect_qp(joint, lane);

    timer_stop(&rendezvous->silence);
    if (rc == 0 && !is_iwarp(joint) && rdma_establish(lane->id) < 0)
        rc = fail_call(joint, "rdma_establish");
    if (rc < 0)
        return rc;
    if (++rendezvous->lane < joint->cm->lanes)
        return dial(joint);
    tie_linked(joint->tie);
    return 0;
}

static int on_dial_event(struct joint *joint, struct lane *lane, enum rdma_cm_event_type type)
{
    bool was_unanswered = false;

    switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(lane->id, RESOLVE_MS) == 0)
            return 0;
        return fail_call(joint, "rdma_resolve_route");
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (ask_to_connect(joint, lane) == 0)
            return 0;
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        return finish_dial(joint, lane);
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        break;
    default:
        was_unanswered = true;
    }
    redial(joint, was_unanswered);
    return 0;
}

/* ---- The acceptor ---- */

static int listen_at(struct joint *joint, int port)
{
    struct rendezvous *rendezvous = joint->rendezvous;
    struct address address = socket_address(joint, &joint->from, port);
    int rc = make_id(joint, joint->lanes, &rendezvous->listener);

    if (rc == 0 && (rdma_bind_addr(rendezvous->listener, &address.any) < 0 ||
                    rdma_listen(rendezvous->listener, LANES_MAX) < 0))
        rc = errno == EADDRINUSE ? -EADDRINUSE : fail_call(joint, "rdma_listen");
    if (rc < 0)
        drop_id(&rendezvous->listener);
    else
        rendezvous->port = ntohs(rdma_get_src_port(rendezvous->listener));
    return rc;
}

/* iWARP's ports are TCP's, so they follow the setting, and RDMA CM may pick one that a socket has.
 */
static int start_listening(struct joint *joint)
{
    const struct settings *settings = &joint->cm->settings;
    int first = is_iwarp(joint) ? settings->first_port : 0, rc = -EADDRINUSE;
    int tries = first ? settings->last_port - first + 1 : PORT_TRIES;

    for (int i = 0; i < tries && rc == -EADDRINUSE; i++)
        rc = listen_at(joint, first ? first + i : 0);
    return rc != -EADDRINUSE
               ? rc
               : fail(EHOSTUNREACH, "RDMA CM on rank %d finds no free port: widen WIREUP_PORTS",
                      joint->tie->broker->rank);
}

static int on_request(struct joint *joint, struct rdma_cm_id *id, struct reader greeting)
{
    NO_SIGPIPE;
    struct rendezvous *rendezvous = joint->rendezvous;
    uint64_t token = get_number(&greeting, 8);
    uint32_t dial = (uint32_t)get_number(&greeting, 4);
    uint64_t index = get_number(&greeting, 1);

    if (token != rendezvous->token || dial <= rendezvous->dial || index >= joint->cm->lanes ||
        joint->tie->error) {
        rdma_reject(id, NULL, 0);
        rdma_destroy_id(id);
        return 0;
    }
    struct lane *lane = &joint->lanes[index];
    struct rdma_conn_param granted = parameters(lane);
    drop_id(&lane->id);
    lane->id = id;
    rendezvous->dial = dial;
    timer_stop(&rendezvous->silence);
    int rc = connect_qp(joint, lane);
    if (rc < 0)
        return rc;
    if (rdma_accept(id, &granted) < 0) { /* the connector has given this dial up */
        drop_id(&lane->id);
        return 0;
    }
    say(joint, ACCEPTED, dial);
    if (index + 1 == joint->cm->lanes)
        tie_linked(joint->tie);
    return 0;
}

/* ---- Events ---- */

static int on_lane_event(struct joint *joint, struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct tie *tie = joint->tie;
    struct lane *lane = joint->lanes;

    while (lane < joint->lanes + joint->cm->lanes && lane->id != id)
        lane++;
    if (tie->error || type == RDMA_CM_EVENT_TIMEWAIT_EXIT || type == RDMA_CM_EVENT_ADDR_CHANGE)
        return 0;
    if (type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        return -ECONNRESET;
    if (tie_leads(tie) && lane == &joint->lanes[joint->rendezvous->lane] &&
        joint->rendezvous->lane < joint->cm->lanes)
        return on_dial_event(joint, lane, type);
    /* Until it is connected, the acceptor leaves a failed dial to the connector. */
    if (type != RDMA_CM_EVENT_ESTABLISHED &&
        (tie_leads(tie) || tie->dialogue.step == STEP_CONNECTED ||
         type == RDMA_CM_EVENT_DISCONNECTED))
        tie_suspect(tie);
    return 0;
}

static void on_channel_ready(struct watch *watch, uint32_t events)
{
    struct rdma *rdma = container_of(watch, struct rdma, channel_watch);

    (void)events;
    for (struct rdma_cm_event *event; rdma_get_cm_event(rdma->channel, &event) == 0;) {
        struct rdma_cm_id *id = event->id;
        struct joint *joint = id->context;
        enum rdma_cm_event_type type = event->event;
        uint8_t greeting[GREETING_SIZE] = {0};

        if (type == RDMA_CM_EVENT_CONNECT_REQUEST &&
            event->param.conn.private_data_len >= GREETING_SIZE)
            memcpy(greeting, event->param.conn.private_data, GREETING_SIZE);
        error_set("RDMA CM on rank %d reports %s, status %d (%s): %s", rdma->broker->rank,
                  rdma_event_str(type), event->status, joint->tie->reason ? joint->tie->reason : "",
                  manager_advice(joint->cm->port->facts.kind));
        rdma_ack_cm_event(event); /* first, since destroying an id waits for this */
        int rc = type == RDMA_CM_EVENT_CONNECT_REQUEST
                     ? on_request(joint, id, reader_on(greeting, sizeof greeting))
                     : on_lane_event(joint, id, type);
        if (rc < 0)
            tie_fail(joint->tie, rc);
    }
}

static int open_channel(struct joint *joint)
{
    struct rdma *rdma = joint->cm->rdma;

    if (rdma->channel)
        return 0;
    if (!(rdma->channel = rdma_create_event_channel()))
        return fail_call(joint, "rdma_create_event_channel");
    make_non_blocking(rdma->channel->fd);
    int rc = poller_add(&rdma->broker->engine->poller, &rdma->channel_watch, rdma->channel->fd,
                        EPOLLIN, on_channel_ready);
    if (rc < 0) {
        rdma_destroy_event_channel(rdma->channel);
        rdma->channel = NULL;
    }
    return rc;
}

/* ---- The method ---- */

static int build(struct joint *joint)
{
    int rc = open_channel(joint);

    if (rc == 0 && !(joint->rendezvous = calloc(1, sizeof *joint->rendezvous)))
        return fail_memory("a connection");
    if (rc < 0)
        return rc;
    joint->rendezvous->joint = joint;
    each_lane(lane, joint)
        rc = rc < 0 ? rc : qp_create(joint, lane, is_iwarp(joint) && tie_leads(joint->tie));
    if (rc == 0)
        tie_built(joint->tie);
    return rc;
}

/* The acceptor listens only once it knows the other QPs, so no dial can come too soon. */
static int link_lanes(struct joint *joint, struct reader details)
{
    struct rendezvous *rendezvous = joint->rendezvous;
    uint8_t bytes[11];
    struct writer note = writer_on(bytes, sizeof bytes);
    int rc = lanes_read(joint, &details);

    if (rc < 0 || tie_leads(joint->tie) || (rc = start_listening(joint)) < 0)
        return rc;
    secret_random(&rendezvous->token, sizeof rendezvous->token);
    put_number(&note, LISTENING, 1);
    put_number(&note, rendezvous->token, 8);
    put_number(&note, (uint64_t)rendezvous->port, 2);
    tie_note(joint->tie, &note);
    return 0;
}

static int take_note(struct joint *joint, struct reader note)
{
    struct rendezvous *rendezvous = joint->rendezvous;
    struct tie *tie = joint->tie;
    uint64_t kind = get_number(&note, 1);

    if (kind == LISTENING && tie_leads(tie) && tie->dialogue.step == STEP_LINK &&
        !rendezvous->dial) {
        rendezvous->token = get_number(&note, 8);
        rendezvous->port = (int)get_number(&note, 2);
        return dial(joint);
    }
    uint32_t number = (uint32_t)get_number(&note, 4);
    if (note.bad || !rendezvous || kind != (tie_leads(tie) ? ACCEPTED : DIALLED))
        return fail(EPROTO, "rank %d sent a malformed note", tie->rank);
    bool is_awaited = tie_leads(tie) ? number == rendezvous->dial && !tie->dialogue.linked &&
                                           !timer_running(&rendezvous->redial)
                                     : number > rendezvous->dial;
    if (is_awaited && !timer_running(&rendezvous->silence))
        timer_start(&tie->broker->engine->poller, &rendezvous->silence,
                    earlier(later(joint->cm->settings.peer_timeout, SECOND), LONGEST_SILENCE),
                    on_silence);
    return 0;
}

static void stop_waiting(struct joint *joint)
{
    timer_stop(&joint->rendezvous->silence);
    timer_stop(&joint->rendezvous->redial);
    drop_id(&joint->rendezvous->listener);
}

static void release(struct joint *joint)
{
    if (!joint->rendezvous)
        return;
    stop_waiting(joint);
    each_lane(lane, joint) {
        if (lane->id)
            rdma_disconnect(lane->id);
        drop_id(&lane->id);
    }
    free(joint->rendezvous);
}

const struct method rdmacm_method = {.build = build,
                                     .note = take_note,
                                     .details = lanes_write,
                                     .link = link_lanes,
                                     .connected = stop_waiting,
                                     .release = release};
