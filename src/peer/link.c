/* A peer's control links: carries out what crossing.h decides, and routes what they say. */
#include "peer/peer.h"
#include "util/fd.h"
#include "util/text.h"

/* These errors come from the other rank's own words, and are not the link's fault. */
enum { SAID_GOODBYE = -ESHUTDOWN, DROPPED = -ECANCELED };
enum { FREE_LOSSES = 8 };

static struct control_link *link_of(struct list *node)
{
    return container_of(node, struct control_link, link);
}

void link_close_all(struct peer *peer)
{
    peer->link = NULL;
    for (struct list *node; (node = list_pop(&peer->links));)
        stream_close(link_of(node));
}

void link_say_why(struct peer *peer, const char *lead, int error)
{
    char cause[ERROR_MAX], text[ERROR_MAX] = "";

    text_copy(cause, sizeof cause, error_text());
    text_append(text, sizeof text, "%s%s", lead, cause);
    list_each(node, &peer->links)
        control_link_post(link_of(node),
                          (struct frame){.type = FRAME_HANG_UP, .offset = (uint64_t)error},
                          reader_on_text(text), -1);
    error_set("%s", cause);
}

static void on_lingering_over(struct path *path, void *keeper)
{
    (void)keeper;
    stream_close(container_of(path, struct control_link, path));
}

void link_linger(struct peer *peer)
{
    struct control_link *link = peer->link;

    if (!link || link->path.error || stream_delivery(link) != DELIVERY_OWED)
        return;
    stream_half_close(link);
    link->path.broken = on_lingering_over;
    list_remove(&link->link);
    list_append(&peer->peers->lingering, &link->link);
}

/* The others close later, since one of them may be in the middle of a callback. */
static void choose(struct peer *peer, struct control_link *link)
{
    peer->link = link;
    list_each(node, &peer->links) {
        if (link_of(node) == link)
            continue;
        path_break(&link_of(node)->path, fail(ECANCELED, "another link was chosen"));
        path_stop(&link_of(node)->path, DROPPED);
    }
}

static int route(struct peer *peer, const struct frame *frame, struct reader payload, int fd)
{
    char text[ERROR_MAX];

    if (frame->type == FRAME_LEAVE)
        return fail(-SAID_GOODBYE, "it has left");
    if (frame->type == FRAME_HANG_UP) {
        text_from_bytes(text, sizeof text, payload.at, payload.left);
        return fail(frame->offset == EHOSTUNREACH ? EHOSTUNREACH : ECONNRESET, "%s", text);
    }
    if (frame->type == FRAME_CM)
        return cm_receive(&peer->peers->manager, peer->rank, frame->id, payload);
    if (frame->type < FRAME_WAKE)
        return choice_input(peer, frame, payload, fd);
    if (peer->state != PEER_CONNECTED || !peer->path->transport->control)
        return fail(EPROTO, "it sent junk on the control link");
    peer->path->transport->control(peer->path, frame, payload, fd);
    return 0;
}

static void on_control(struct control_link *link, const struct frame *frame, struct reader payload,
                       int fd)
{
    struct peer *peer = link->path.keeper;

    if (peer_is_gone(peer))
        return;
    if (simul_connect_link_spoke(&peer->connect) & SIMUL_CHOOSE)
        choose(peer, link);
    int rc = route(peer, frame, payload, fd);
    if (rc < 0)
        path_break(&link->path, rc);
}

/* What a caller sees of the many ways in which a path can break. */
static int public_error(const struct peer *peer, int error)
{
    return error == -EHOSTUNREACH && peer->state != PEER_CONNECTED ? error : -ECONNRESET;
}

/* A crossing or a crowded listener loses a link now and then. If every link passes its handshake
 * and then breaks, the dial's own time limit never runs out. */
static bool keeps_losing_links(struct peer *peer)
{
    if (peer->losses++ == 0)
        peer->losing_since = clock_now();
    return peer->losses > FREE_LOSSES &&
           clock_now() - peer->losing_since >= peer->peers->settings->peer_timeout;
}

void link_on_broken(struct path *path, void *keeper)
{
    struct peer *peer = keeper;
    struct control_link *link = container_of(path, struct control_link, path);
    int error = path->error;

    if (peer->peers->leaving) {
        if (path->transport == &tcp_transport)
            poller_change(&path->worker->poller, &link->watch, EPOLLONESHOT);
        return;
    }
    if (error == DROPPED) {
        stream_close(link);
        return;
    }
    if (peer->state != PEER_CONNECTED && !peer->connect.heard && keeps_losing_links(peer))
        error =
            fail(EHOSTUNREACH, "each of %d connections broke after its handshake, and the last: %s",
                 peer->losses, error_text());
    unsigned actions = peer->state == PEER_CONNECTED || error == -EHOSTUNREACH
                           ? SIMUL_FAIL
                           : simul_connect_link_down(&peer->connect);
    if (actions & SIMUL_FAIL) {
        if (peer->link &&
            path != &peer->link->path) /* or the rank would take our hanging up for a death */
            link_say_why(peer, "it broke off, saying of this rank: ", ECONNRESET);
        peer_end(peer, error == SAID_GOODBYE ? PEER_LEFT : PEER_FAILED, public_error(peer, error));
        return;
    }
    if (link == peer->link) {
        peer_close_path(peer);
        peer->link = NULL;
    }
    stream_close(link);
    if (actions & SIMUL_DIAL)
        dial_schedule(peer);
    else if (!peer->connect.wanted && list_empty(&peer->links))
        peer->state = PEER_IDLE;
}

void link_up(struct peer *peer, int fd)
{
    struct peers *peers = peer->peers;
    unsigned actions = simul_connect_link_up(&peer->connect);
    struct control_link *link;

    if (actions & SIMUL_STOP_DIAL)
        dial_stop(peer);
    if (actions & SIMUL_DROP) {
        fd_close(&fd);
        return;
    }
    peer->state = PEER_CONNECTING;
    if (stream_open(peers->worker, fd, peers->settings->peer_timeout, &link) < 0) {
        peer_end(peer, PEER_FAILED, -EHOSTUNREACH);
        return;
    }
    link->control = on_control;
    link->path.broken = link_on_broken;
    link->path.keeper = peer;
    list_append(&peer->links, &link->link);
    if (actions & SIMUL_CHOOSE)
        choose(peer, link);
    if (actions & SIMUL_SPEAK)
        choice_start(peer);
}

static struct peer *caller_of(struct listener *listener, int rank)
{
    struct peers *peers = container_of(listener, struct peers, listener);

    return rank >= 0 && rank < peers->size && rank != peers->rank ? peers_get(peers, rank) : NULL;
}

static enum hello_status on_greeted(struct listener *listener, int rank)
{
    struct peer *peer = caller_of(listener, rank);

    if (!peer || peer_is_gone(peer))
        return peer && peer->lacked_descriptors ? HELLO_NO_DESCRIPTORS : HELLO_GAVE_UP;
    peer->greeted_at = clock_now();
    return HELLO_ACCEPTED;
}

static void on_accepted(struct listener *listener, int fd, int rank)
{
    link_up(caller_of(listener, rank), fd);
}

const struct listener_events link_listener_events = {.greeted = on_greeted,
                                                     .accepted = on_accepted};
