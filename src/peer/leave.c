/* Ends peers from this side: one by wu_disconnect or wu_forget, or all by wu_leave.
 *
 * Input that reaches a closed TCP socket brings a reset, which discards whatever that socket still
 * had to send. So a link stays open until the other host has acknowledged its data. */
#include "net/socket.h"
#include "peer/attach.h"
#include "peer/bulk_paths.h"
#include "util/text.h"

#define FIRST_PAUSE (50 * MICROSECOND)
#define LONGEST_PAUSE (10 * MILLISECOND)
#define GOODBYE_TIMEOUT (300 * MILLISECOND) /* for a goodbye stuck behind an abandoned transfer */
#define LONGEST_GOODBYE_PAUSE SECOND        /* between looks at a forgotten peer's link */
#define DRAIN_TIMEOUT SECOND                /* for a rank that we give up on */

static bool is_drained(void *arg)
{
    struct peer *peer = arg;
    struct path *path = peer->path;

    if (peer->state != PEER_CONNECTED || !peer->link || peer->link->failure.code)
        return true;
    return !path || path->failure.code || !path->transport->drain || path->transport->drain(path);
}

/* The kernel cannot deliver what a reset has lost. */
static bool may_have_to_resend(const struct peer *peer)
{
    const struct control_link *link = peer->link;

    return link && link->is_resumable && !link->failure.code &&
           control_link_delivery_of(link, peer->drain_until) == DELIVERY_OWED;
}

static bool all_are_drained(void *peers)
{
    bool drained = true;

    list_each(node, &((struct peers *)peers)->in_use) {
        struct peer *peer = container_of(node, struct peer, in_use);
        drained &= is_drained(peer) && !may_have_to_resend(peer);
    }
    return drained;
}

/* Other threads may go on sending, and their later sends are not waited for. */
void peers_drain(struct peers *peers)
{
    int64_t deadline = clock_after(peers->settings->peer_timeout);

    list_each(node, &peers->in_use) {
        struct peer *peer = container_of(node, struct peer, in_use);
        peer->drain_until = peer->link ? peer->link->completed : 0;
    }
    while (!worker_wait(peers->worker, all_are_drained, peers, clock_after(LONGEST_PAUSE)) &&
           clock_now() < deadline)
        continue;
}

static void break_off(struct peer *peer, const char *why)
{
    if (peer_is_gone(peer))
        return;
    simul_connect_end(&peer->connect); /* first, so that this does not count as a death */
    if (peer_is_forgotten(peer)) {
        if (peer->link)
            control_link_post(peer->link, (struct frame){.type = FRAME_LEAVE}, reader_on(NULL, 0),
                              -1);
        peer_lose(peer, PEER_FAILED, fail(ECONNRESET, "the program called wu_forget"));
        return;
    }
    error_set("%s", why);
    links_hang_up(peer, "it gave up on this rank because ", ECONNRESET);
    peer_lose(peer, PEER_FAILED, fail(ECONNRESET, "this rank gave up on it because %s", why));
}

/* A timer runs inside a pass, and so cannot wait. */
static void on_hang_up_due(struct timer *timer)
{
    struct peer *peer = container_of(timer, struct peer, hang_up);

    if (peer->peers->leaving)
        return;
    if (is_drained(peer) || clock_now() >= peer->hang_up_by)
        break_off(peer, peer->hang_up_why);
    else
        timer_start(&peer->peers->worker->poller, timer, MILLISECOND, on_hang_up_due);
}

static bool is_gone(void *peer)
{
    return peer_is_gone(peer);
}

void peer_hang_up(struct peer *peer, const char *why)
{
    struct worker *worker = peer->peers->worker;
    int64_t deadline = clock_after(DRAIN_TIMEOUT);

    if (!worker_in_callback(worker)) {
        peer->holds++; /* another thread may forget it meanwhile */
        worker_wait(worker, is_drained, peer, deadline);
        break_off(peer, why);
        worker_wait(worker, is_gone, peer, NEVER); /* its paths may have to quiesce */
        peer->holds--;
    } else if (!peer->hang_up_by) {
        peer->hang_up_by = deadline;
        peer->hang_up_why = why;
        worker_call_soon(worker, &peer->hang_up, on_hang_up_due);
    }
}

void peer_say_goodbye(struct peer *peer)
{
    struct worker *worker = peer->peers->worker;

    peer->hang_up_by = clock_after(DRAIN_TIMEOUT);
    if (peer->state == PEER_CONNECTED && worker_in_callback(worker))
        worker_call_soon(worker, &peer->hang_up, on_hang_up_due);
    else
        on_hang_up_due(&peer->hang_up);
}

bool peer_goodbye_must_wait(const struct peer *peer)
{
    const struct control_link *link = peer->link;

    return peer_is_forgotten(peer) && link && !link->failure.code &&
           (control_link_delivery(link) == DELIVERY_OWED || !list_empty(&link->queue));
}

void peer_end_goodbye(struct peer *peer)
{
    timer_stop(&peer->hang_up);
    links_close(peer);
    peer->holds--;
}

/* Sends that have ended get as long as the other host answers, and the goodbye alone peer_timeout.
 * No event tells of an acknowledgement. */
static void check_goodbye(struct timer *timer)
{
    struct peer *peer = container_of(timer, struct peer, hang_up);
    int64_t waited = clock_now() - peer->goodbye_at;

    if (peer->peers->leaving)
        return;
    enum link_delivery delivery = control_link_delivery(peer->link);
    if (delivery == DELIVERY_COMPLETE ||
        (delivery == DELIVERY_SENDS_SAFE && waited > peer->peers->settings->peer_timeout))
        peer_end_goodbye(peer);
    else
        timer_start(&peer->peers->worker->poller, timer, earlier(waited, LONGEST_GOODBYE_PAUSE),
                    check_goodbye);
}

void peer_await_goodbye(struct peer *peer)
{
    peer->said_goodbye = true;
    peer->goodbye_at = clock_now();
    peer->holds++;
    control_link_abandon(peer->link);
    control_link_write(peer->link);
    timer_start(&peer->peers->worker->poller, &peer->hang_up, LONGEST_PAUSE, check_goodbye);
}

static void say_goodbye(struct peer *peer, enum leave_manner manner)
{
    dial_stop(peer);
    peer_close_paths(peer);
    peer->said_goodbye = true;
    list_each(node, &peer->links) {
        struct control_link *link = link_at(node);
        if (manner == LEAVE_SILENTLY) {
            control_link_stop(link);
            continue;
        }
        control_link_abandon(link);
        if (!link->is_tcp) /* messages may have filled it, and their reader may be computing */
            socket_make_room(link->watch.fd);
        control_link_post(link, (struct frame){.type = FRAME_LEAVE}, reader_on(NULL, 0), -1);
    }
}

/* `awaits_close` is for a rank that must stop sending before our receives go, as under XRC. It
 * closes its link once it has read the goodbye. If it is computing, it reads the link before it
 * sends. */
static bool link_may_close(const struct peer *peer, bool awaits_goodbye)
{
    if (!peer->said_goodbye || !peer->link)
        return peer->said_goodbye;
    if (!awaits_goodbye)
        return control_link_delivery(peer->link) >= DELIVERY_SENDS_SAFE;
    return control_link_delivery(peer->link) >= DELIVERY_COMPLETE &&
           (!peer->link->awaits_close || peer->link->failure.code);
}

struct leaving {
    struct peers *peers;
    enum leave_manner manner;
    int64_t goodbye_deadline;
    struct peer *waiting; /* one that still has a link */
};

/* Closes the links that may close, and returns whether none is left. */
static bool close_finished(void *arg)
{
    struct leaving *leaving = arg;
    bool awaits_goodbye =
        leaving->manner == LEAVE_WITH_GOODBYE && clock_now() < leaving->goodbye_deadline;

    leaving->waiting = NULL;
    list_each(node, &leaving->peers->in_use) {
        struct peer *peer = container_of(node, struct peer, in_use);
        if (!peer->said_goodbye && is_drained(peer))
            say_goodbye(peer, leaving->manner);
        if (link_may_close(peer, awaits_goodbye))
            links_close(peer);
        else
            leaving->waiting = peer;
    }
    return !leaving->waiting;
}

/* An outage that a link would survive must not use up the time for leaving. */
static bool outage_needs_more_time(struct peers *peers, int64_t now)
{
    bool needs_more = false;

    list_each(node, &peers->in_use) {
        struct peer *peer = container_of(node, struct peer, in_use);
        if (!peer->link || peer->link->failure.code)
            continue;
        if (liveness_in_outage(&peer->link->liveness) ||
            (peer->link->stream.state == STREAM_DOWN && !peer->outage_seen_at))
            peer->outage_seen_at = now;
        needs_more |=
            peer->outage_seen_at && now < peer->outage_seen_at + peers->settings->peer_timeout;
    }
    return needs_more;
}

static bool has_resumable_link(const struct peers *peers)
{
    list_each(node, &peers->in_use) {
        const struct control_link *link = container_of(node, struct peer, in_use)->link;
        if (link && link->is_resumable)
            return true;
    }
    return false;
}

int peers_leave(struct peers *peers, enum leave_manner manner)
{
    int64_t timeout = peers->settings->peer_timeout, deadline = clock_after(timeout);
    struct leaving leaving = {peers, manner, earlier(clock_after(GOODBYE_TIMEOUT), deadline), NULL};
    char name[PEER_NAME_MAX];

    peers->leaving = true;
    list_each(node, &peers->in_use) {
        struct peer *peer = container_of(node, struct peer, in_use);
        if (peer->path)
            peer->path->events = NULL;
        bulk_paths_close(peer); /* no send ends before its fragments there have arrived */
    }
    attachments_stop(peers);
    if (!has_resumable_link(peers)) { /* whose other end may yet have to dial */
        listener_close(&peers->listener);
        if (peers->attachments)
            listener_close(&peers->attachments->listener);
    }
    local_address_close(&peers->local);
    /* No event tells of an acknowledgement, so each wait is short. */
    for (int64_t pause = FIRST_PAUSE;; pause = earlier(2 * pause, LONGEST_PAUSE)) {
        int64_t now = clock_now();
        if (worker_wait(peers->worker, close_finished, &leaving, now + pause))
            return 0;
        if (!outage_needs_more_time(peers, now) && now >= deadline)
            break;
    }
    return fail(ETIMEDOUT,
                "%s has not called wireup for peer_timeout (%g s), or its host is cut off: raise "
                "peer_timeout if it computes that long. Rank %d left while that host had not taken "
                "all that was sent to it",
                peer_name(peers, leaving.waiting->rank, name), in_seconds(timeout), peers->rank);
}
