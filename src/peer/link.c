/* A peer's control links: does the I/O for simul_connect.h, and dispatches the frames that come. */
#include "net/socket.h"
#include "peer/attach.h"
#include "peer/bulk_paths.h"
#include "util/text.h"

/* Errors with which a link is broken on purpose. */
enum { SAID_GOODBYE = -ESHUTDOWN, NOT_CHOSEN = -ECANCELED };

enum { FREE_LOSSES = 8 }; /* lost links that are never held against a peer */

void links_close(struct peer *peer)
{
    reconnect_stop(peer);
    peer->link = NULL;
    for (struct list *node; (node = list_pop(&peer->links));)
        control_link_close(link_at(node));
}

/* The payload is the errno, whether a bad setting is to blame, and the text. */
void links_hang_up(struct peer *peer, const char *lead, int code)
{
    char cause[ERROR_MAX];
    uint8_t bytes[2 * ERROR_MAX];
    struct writer payload = writer_on(bytes, sizeof bytes);

    text_copy(cause, sizeof cause, error_text());
    put_number(&payload, (uint64_t)code, 2);
    put_number(&payload, peer->select.bad_setting, 1);
    put_bytes(&payload, lead, strlen(lead));
    put_bytes(&payload, cause, strlen(cause));
    list_each(node, &peer->links)
        control_link_post(link_at(node), (struct frame){.type = FRAME_HANG_UP}, reader_of(&payload),
                          -1);
    error_set("%s", cause);
}

static int receive_hang_up(struct peer *peer, struct reader payload)
{
    int code = get_number(&payload, 2) == EHOSTUNREACH ? EHOSTUNREACH : ECONNRESET;
    char text[ERROR_MAX];

    peer->hung_up = true;
    peer->select.bad_setting |= get_number(&payload, 1) != 0;
    text_from_bytes(text, sizeof text, payload.at, payload.left);
    return fail(code, "%s", text);
}

void link_linger(struct peer *peer)
{
    struct control_link *link = peer->link;

    if (!link || link->failure.code || link->stream.state != STREAM_FLOWING ||
        control_link_delivery(link) != DELIVERY_OWED)
        return;
    control_link_stop(link);
    link->is_final = true;
    link->changed = NULL;
    shutdown(link->watch.fd, SHUT_WR);
    link->broken = control_link_close;
    list_remove(&link->in_owner);
    list_append(&peer->peers->lingering, &link->in_owner);
}

/* The others close later, since one of them may be in the middle of a callback. */
static void choose(struct peer *peer, struct control_link *link)
{
    peer->link = link;
    list_each(node, &peer->links) {
        if (link_at(node) == link)
            continue;
        socket_reset_on_close(link_at(node)->watch.fd);
        control_link_break(link_at(node), fail(ECANCELED, "another link was chosen"));
        link_at(node)->failure.code = NOT_CHOSEN; /* also if it had broken already */
    }
    reconnect_prepare(peer);
    path_setup_tell_skipped_network(peer);
}

static int dispatch(struct peer *peer, const struct frame *frame, struct reader payload, int fd)
{
    bool is_connected = peer->state == PEER_CONNECTED;

    if (frame->type == FRAME_LEAVE)
        return fail(-SAID_GOODBYE, "it has left");
    if (frame->type == FRAME_HANG_UP)
        return receive_hang_up(peer, payload);
    if (frame->type == FRAME_CM)
        return cm_receive(&peer->peers->manager, peer->rank, frame->cm_type, payload);
    if (frame->type >= FRAME_BULK_OPEN && frame->type <= FRAME_BULK_CLOSED && is_connected)
        return bulk_path_receive(peer, frame, payload);
    if (frame->type < FRAME_WAKE && !is_connected)
        path_setup_receive(peer, frame->type, payload, fd);
    else if (frame->type >= FRAME_WAKE && is_connected && peer->path->transport->control)
        peer->path->transport->control(peer->path, frame, payload, fd);
    else
        return control_link_junk();
    return 0;
}

static void on_received(struct control_link *link, const struct frame *frame, struct reader payload,
                        int fd)
{
    struct peer *peer = link->owner;

    if (peer_is_gone(peer))
        return;
    if (simul_connect_frame_came(&peer->connect) & SIMUL_CHOOSE)
        choose(peer, link);
    int rc = dispatch(peer, frame, payload, fd);
    if (rc < 0)
        control_link_break(link, rc);
}

/* A simultaneous connect or a crowded listener loses a link now and then. But if every link passes
 * its handshake and then breaks, the dial's own time limit never runs out. */
static bool keeps_losing_links(struct peer *peer)
{
    if (peer->links_lost++ == 0)
        peer->first_loss_at = clock_now();
    return peer->links_lost > FREE_LOSSES &&
           clock_now() - peer->first_loss_at >= peer->peers->settings->peer_timeout;
}

static void on_broken(struct control_link *link)
{
    struct peer *peer = link->owner;
    bool is_connected = peer->state == PEER_CONNECTED;
    int error = link->failure.code;

    if (peer->peers->leaving)
        return;
    if (peer->said_goodbye) {
        peer_end_goodbye(peer);
        return;
    }
    if (link == peer->skipped_on)
        peer->skipped_on = NULL;
    if (error == NOT_CHOSEN) {
        control_link_close(link);
        return;
    }
    if (!is_connected && !peer->connect.has_received && keeps_losing_links(peer))
        error =
            fail(EHOSTUNREACH, "each of %d connections broke after its handshake, and the last: %s",
                 peer->links_lost, error_text());
    unsigned actions = is_connected || error == -EHOSTUNREACH
                           ? SIMUL_FAIL
                           : simul_connect_link_down(&peer->connect);
    if (actions & SIMUL_FAIL) {
        peer_lose(peer, error == SAID_GOODBYE ? PEER_LEFT : PEER_FAILED,
                  error == -EHOSTUNREACH && !is_connected ? error : -ECONNRESET);
        return;
    }
    if (link == peer->link) {
        peer_close_paths(peer);
        reconnect_stop(peer);
        peer->reconnect = (struct reconnect){0};
        peer->link = NULL;
    }
    control_link_close(link);
    if (actions & SIMUL_DIAL)
        dial_schedule(peer);
    else if (!peer->connect.wanted && list_empty(&peer->links))
        peer->state = PEER_IDLE;
}

static void add_link(struct peer *peer, struct control_link *link)
{
    link->received = on_received;
    link->broken = on_broken;
    link->changed = link->is_resumable ? reconnect_on_change : NULL;
    link->owner = peer;
    list_append(&peer->links, &link->in_owner);
}

void link_adopt(struct peer *peer, struct control_link *link)
{
    simul_connect_link_up(&peer->connect);
    simul_connect_frame_came(&peer->connect);
    peer->state = PEER_CONNECTING;
    add_link(peer, link);
    peer->link = link;
}

/* An end that has chosen no link has consumed nothing, so it resumes from the stream's start. */
struct control_link *link_up(struct peer *peer, struct connection connection,
                             struct purpose purpose)
{
    struct peers *peers = peer->peers;
    struct address local;
    bool resumes = purpose.kind == PURPOSE_RESUME && socket_local_address(connection.fd, &local);

    if (resumes && peer->link) {
        reconnect_adopt(peer, connection, purpose.number);
        return NULL;
    }
    unsigned actions = peers->leaving ? SIMUL_DROP : simul_connect_link_up(&peer->connect);
    struct control_link *link;

    if (actions & SIMUL_STOP_DIAL)
        dial_stop(peer);
    if (actions & SIMUL_DROP) {
        connection_close(&connection);
        return NULL;
    }
    peer->state = PEER_CONNECTING;
    if (control_link_open(peers->worker, connection, peers->settings->peer_timeout, &link) < 0) {
        peer_end(peer, PEER_FAILED, -EHOSTUNREACH);
        return NULL;
    }
    link->is_resumable = link->is_tcp;
    add_link(peer, link);
    if (resumes)
        control_link_greet(link, purpose.number);
    if (actions & SIMUL_CHOOSE)
        choose(peer, link);
    if (actions & SIMUL_SEND_FIRST && !peer_starts_on_link(peer, link))
        path_setup_start(peer);
    return link;
}

/* ---- Links that other ranks dial ---- */

static struct peer *caller_of(struct listener *listener, int rank)
{
    struct peers *peers = container_of(listener, struct peers, listener);

    if (rank >= peers->size)
        return attached_at(peers, rank);
    return rank >= 0 && rank != peers->rank ? peers_get(peers, rank) : NULL;
}

static enum hello_status on_greeted(struct listener *listener, struct caller caller)
{
    struct peer *peer = caller_of(listener, caller.rank);

    if (!peer || (peer_is_gone(peer) && !peer_resumes_goodbye(peer, caller.purpose)))
        return peer && peer->failure.cause == CAUSE_NO_DESCRIPTORS ? HELLO_NO_DESCRIPTORS
                                                                   : HELLO_GAVE_UP;
    if (caller.purpose.kind != PURPOSE_FIRST && caller.incarnation != (uint32_t)peer->incarnation)
        return HELLO_GAVE_UP;
    if (peer->peers->leaving && !(caller.purpose.kind == PURPOSE_RESUME && peer->link))
        return HELLO_LEAVING;
    peer->dial.greeted_at = clock_now();
    return HELLO_ACCEPTED;
}

static void on_accepted(struct listener *listener, struct connection connection,
                        struct caller caller)
{
    struct peer *peer = caller_of(listener, caller.rank);

    if (caller.purpose.kind == PURPOSE_BULK) {
        bulk_path_accept(peer, connection, caller.purpose.number);
        return;
    }
    struct control_link *link = link_up(peer, connection, caller.purpose);
    if (!link || !peer_starts_on_link(peer, link))
        return;
    /* A lower rank chooses a link as it sends the proof, so that stands for its first frame. */
    if (simul_connect_frame_came(&peer->connect) & SIMUL_CHOOSE)
        choose(peer, link);
    path_setup_confirm_link(peer);
}

const struct listener_events link_listener_events = {.greeted = on_greeted,
                                                     .accepted = on_accepted};
