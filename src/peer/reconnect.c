/* When and where to dial a peer again, when to give up, and when to go back to a better network. */
#include "peer/attach.h"
#include "util/text.h"

enum { FREE_SETBACKS = 3 };
#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE (200 * MILLISECOND)
#define SHORT_DIAL (250 * MILLISECOND)
#define LONG_DIAL SECOND
#define GRACE (100 * MILLISECOND)           /* for a better network to answer */
#define AWAIT_OTHER_DIAL (20 * MILLISECOND) /* which is half done */
/* A firewall may refuse dials for this long, where nothing else shows that the process has gone. */
#define REFUSALS_MAX SECOND
/* Two refusals with a slow dial between them may come from two separate faults. */
enum { REFUSALS_MIN = 4 };
#define FIRST_RETURN_PAUSE (500 * MILLISECOND)
#define LONGEST_RETURN_PAUSE (16 * SECOND)
#define STABLE_AFTER (60 * SECOND)

static void on_dial_due(struct timer *timer);

static struct poller *poller_of(const struct peer *peer)
{
    return &peer->peers->worker->poller;
}

static void dial_after(struct peer *peer, int64_t pause)
{
    timer_start(poller_of(peer), &peer->reconnect.timer, pause, on_dial_due);
    worker_poll_soon(peer->peers->worker);
}

void reconnect_stop(struct peer *peer)
{
    timer_stop(&peer->reconnect.timer);
    dialer_cancel(&peer->reconnect.dialer);
    port_probe_stop(&peer->reconnect.probe);
}

void reconnect_prepare(struct peer *peer)
{
    struct peers *peers = peer->peers;
    const struct peer_address *own = &peers->local.published;
    const struct control_link *link = peer->link;

    if (!link->is_resumable || !peers->settings->reconnect || address_is_loopback(&link->remote) ||
        address_same_ip(&link->local, &link->remote))
        return;
    if (!peer->attached && peers->held_port < 0 && own->address_count)
        peers->held_port = port_hold(address_port(own->addresses));
    else if (!destination_can_dial(peer) && peers->attachments->held_port < 0)
        peers->attachments->held_port = port_hold(address_port(&link->local));
}

/* ---- A new connection ---- */

/* The warning is given once, since one bad cable would bring it for every rank. */
static void report_new_connection(struct peer *peer, const struct address *before)
{
    struct peers *peers = peer->peers;
    char name[PEER_NAME_MAX], from[ADDRESS_TEXT_MAX], to[ADDRESS_TEXT_MAX];

    peer_name(peers, peer->rank, name);
    if (!before->size || !peer->link->remote.size || address_same_ip(before, &peer->link->remote)) {
        log_say(peers->log, LOG_INFO, "reconnected to %s", name);
        return;
    }
    log_say(peers->log, peers->warned_of_move ? LOG_INFO : LOG_WARNING,
            "the connection to %s has moved from %s to %s, because a network has failed or come "
            "back: wireup check shows which",
            name, address_ip_text(before, from), address_ip_text(&peer->link->remote, to));
    peers->warned_of_move = true;
}

bool reconnect_adopt(struct peer *peer, struct connection connection, uint32_t number)
{
    struct address before = peer->link->remote;

    if (!control_link_resume(peer->link, connection, number))
        return false;
    reconnect_stop(peer);
    peer->reconnect.is_below_best = false;
    peer->reconnect.refused_at = 0;
    peer->reconnect.port_is_closed = false;
    peer->dial.greeted_at = 0;
    report_new_connection(peer, &before);
    return true;
}

/* ---- Where to dial ---- */

static int keep_better(struct dial_target *targets, int count, int priority)
{
    int better = 0;

    while (better < count && targets[better].priority > priority)
        better++;
    return better;
}

/* Unix sockets are left out, since the link must stay on TCP. */
static int list_targets(struct peer *peer, struct dial_target targets[DIAL_TARGETS_MAX])
{
    char notes[ERROR_MAX] = "";
    struct destination other;
    int count = 0, kept = 0;

    if (destination_find(peer->peers, peer->rank, &other))
        count = dial_targets_list(&peer->peers->local, &other, targets, notes);
    for (int i = 0; i < count; i++)
        if (address_is_ip(&targets[i].address))
            targets[kept++] = targets[i];
    return kept;
}

/* After a reset, every other dial goes to the link's last address alone: only a refusal there says
 * anything of the process. After silence, that address is the last resort. */
static int choose_targets(struct peer *peer, struct dial_target targets[DIAL_TARGETS_MAX])
{
    struct reconnect *reconnect = &peer->reconnect;
    const struct control_link *link = peer->link;
    int count = list_targets(peer, targets), last = 0;

    reconnect->best_priority = count ? targets[0].priority : 0;
    reconnect->dials_last_address = false;
    if (!reconnect->deadline)
        return keep_better(targets, count, reconnect->priority);
    while (last < count && !address_same_ip(&targets[last].address, &link->remote))
        last++;
    if (last == count) /* the peer has dialled from an address at which it does not listen */
        last = 0;
    if (!count)
        return 0;
    struct dial_target target = targets[last];
    if (control_link_was_reset(link) && reconnect->dials % 2 == 0 && !reconnect->port_is_closed) {
        reconnect->dials_last_address = true;
        targets[0] = target;
        return 1;
    }
    memmove(&targets[last], &targets[last + 1], (size_t)(count - 1 - last) * sizeof target);
    target.priority = -1;
    targets[count - 1] = target;
    return count;
}

static int priority_of(struct peer *peer, const struct address *address)
{
    struct dial_target targets[DIAL_TARGETS_MAX];
    int count = list_targets(peer, targets);

    for (int i = 0; i < count; i++)
        if (address_same_ip(&targets[i].address, address))
            return targets[i].priority;
    return 0;
}

/* ---- What a dial shows ---- */

/* A firewall on one network may refuse datagrams too, so any other addresses get one last dial. */
static void on_port_refused(struct port_probe *probe)
{
    struct peer *peer = container_of(probe, struct peer, reconnect.probe);
    struct dial_target targets[DIAL_TARGETS_MAX];

    if (list_targets(peer, targets) < 2) {
        control_link_give_up(peer->link, false);
        return;
    }
    reconnect_stop(peer);
    peer->reconnect.port_is_closed = true;
    dial_after(peer, 0);
}

static int64_t refusals_max(const struct peer *peer)
{
    return earlier(REFUSALS_MAX, peer->peers->settings->peer_timeout);
}

/* Returns whether the process has gone. */
static bool judge_refusal(struct peer *peer, const struct dial_result *result)
{
    struct reconnect *reconnect = &peer->reconnect;

    if (result->outcome == DIAL_GONE || result->outcome == DIAL_WRONG_KEY)
        return true;
    if (result->outcome != DIAL_REFUSED) {
        reconnect->refused_at = 0;
        return false;
    }
    /* Each time, since a process that is dying closes its ports one after another. */
    port_probe_start(&reconnect->probe, poller_of(peer), &result->target.address, on_port_refused);
    if (!reconnect->refused_at) {
        reconnect->refused_at = clock_now();
        reconnect->refusals = 0;
    }
    return ++reconnect->refusals >= REFUSALS_MIN &&
           reconnect->started_at - reconnect->refused_at >= refusals_max(peer);
}

/* It is judged by when it began, since a rank that polls rarely may see its result much later. */
static void on_dial_failed(struct peer *peer, const struct dial_result *result)
{
    struct reconnect *reconnect = &peer->reconnect;
    struct control_link *link = peer->link;

    if (result->outcome == DIAL_GAVE_UP)
        control_link_break(
            link, fail(ECONNRESET, peer->attached ? "it has restarted, or given up on this process"
                                                  : "it has given up on this rank"));
    else if (reconnect->port_is_closed ||
             (control_link_was_reset(link) && reconnect->dials_last_address &&
              judge_refusal(peer, result)))
        control_link_give_up(link, false);
    else if (link->stream.state == STREAM_DOWN && reconnect->started_at >= reconnect->deadline &&
             !reconnect->dials_last_address)
        control_link_give_up(link, true);
    else
        dial_after(peer, reconnect->pause);
}

static void await_better_network(struct peer *peer)
{
    struct reconnect *reconnect = &peer->reconnect;

    dial_after(peer, reconnect->return_pause);
    reconnect->return_pause = earlier(2 * reconnect->return_pause, LONGEST_RETURN_PAUSE);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct peer *peer = arg;
    struct reconnect *reconnect = &peer->reconnect;

    reconnect->dialer = NULL;
    if (result->outcome == DIAL_CONNECTED &&
        reconnect_adopt(peer, result->connection, reconnect->number)) {
        reconnect->priority = priority_of(peer, &result->target.address);
        reconnect->is_below_best = reconnect->priority < reconnect->best_priority;
    } else if (peer->link->failure.code) {
        return;
    } else if (reconnect->deadline) {
        on_dial_failed(peer, result);
    } else {
        await_better_network(peer);
    }
}

static int64_t connect_timeout_of(const struct reconnect *reconnect, int64_t now)
{
    if (reconnect->port_is_closed) /* a silent address must not hide a death for long */
        return GRACE;
    return !reconnect->dials && (reconnect->dials_last_address || now >= reconnect->deadline)
               ? SHORT_DIAL
               : LONG_DIAL;
}

static void on_dial_due(struct timer *timer)
{
    struct peer *peer = container_of(timer, struct peer, reconnect.timer);
    struct reconnect *reconnect = &peer->reconnect;
    struct peers *peers = peer->peers;
    struct dial_target targets[DIAL_TARGETS_MAX];
    int64_t now = clock_now();

    if (peer->link->failure.code || (peers->leaving && !reconnect->deadline))
        return;
    if (peer->dial.greeted_at && now < peer->dial.greeted_at + AWAIT_OTHER_DIAL) {
        dial_after(peer, AWAIT_OTHER_DIAL);
        peer->dial.greeted_at = 0;
        return;
    }
    int count = choose_targets(peer, targets);
    int64_t connect_timeout = connect_timeout_of(reconnect, now);
    reconnect->dials++;
    reconnect->started_at = now;
    reconnect->pause = earlier(later(2 * reconnect->pause, FIRST_PAUSE), LONGEST_PAUSE);
    reconnect->number = stream_next_number(&peer->link->stream, peer->connect.is_lower);
    struct dial dial = {.poller = poller_of(peer),
                        .purpose = {PURPOSE_RESUME, reconnect->number},
                        .connect_timeout = connect_timeout,
                        .peer_timeout = peers->settings->peer_timeout,
                        .grace = GRACE,
                        .done = on_dialled,
                        .arg = peer};
    destination_name_ends(peer, &dial);
    if (!(reconnect->dialer = dialer_start(&dial, targets, count)))
        control_link_break(peer->link, fail_memory("a dial"));
    worker_poll_soon(peers->worker);
}

/* ---- What the link reports ---- */

/* As where dials get through, but large packets do not. */
static bool keeps_failing(struct peer *peer, int64_t now)
{
    struct reconnect *reconnect = &peer->reconnect;
    const struct stream *stream = &peer->link->stream;

    if (!reconnect->setbacks || stream->acknowledged != reconnect->acknowledged_then ||
        (!reconnect->deadline && stream->acknowledged == stream->end)) {
        reconnect->setbacks = 0;
        reconnect->first_setback_at = now;
        reconnect->acknowledged_then = stream->acknowledged;
    }
    return ++reconnect->setbacks > FREE_SETBACKS &&
           now - reconnect->first_setback_at >= peer->peers->settings->peer_timeout;
}

static void begin_outage(struct peer *peer, int64_t now)
{
    struct reconnect *reconnect = &peer->reconnect;

    reconnect_stop(peer);
    if (!reconnect->return_pause || now - reconnect->last_outage_at > STABLE_AFTER)
        reconnect->return_pause = FIRST_RETURN_PAUSE;
    reconnect->last_outage_at = now;
    reconnect->deadline = now + peer->peers->settings->peer_timeout + NEIGHBOUR_RETRY;
    reconnect->pause = reconnect->refused_at = reconnect->dials = 0;
}

static bool is_dialling(const struct reconnect *reconnect)
{
    return reconnect->dialer || timer_running(&reconnect->timer);
}

static void seek_connection(struct peer *peer)
{
    struct reconnect *reconnect = &peer->reconnect;
    struct control_link *link = peer->link;
    int64_t now = clock_now();

    if (!(reconnect->deadline && is_dialling(reconnect)) && keeps_failing(peer, now)) {
        control_link_give_up(link, true);
        return;
    }
    if (!reconnect->deadline)
        begin_outage(peer, now);
    /* A connection times out only after peer_timeout, so the next result decides. */
    if (link->stream.state == STREAM_DOWN && !control_link_was_reset(link))
        reconnect->deadline =
            earlier(reconnect->deadline, reconnect->dialer ? reconnect->started_at : now);
    if (!is_dialling(reconnect))
        dial_after(peer, reconnect->pause);
}

static void on_no_dial_came(struct timer *timer)
{
    control_link_give_up(container_of(timer, struct peer, reconnect.timer)->link, false);
}

/* The listener of an attached pair cannot ask whether a reset was a death, so it waits a moment. */
static void await_dial(struct peer *peer)
{
    if (peer->link->stream.state != STREAM_DOWN)
        return;
    if (!control_link_was_reset(peer->link))
        control_link_give_up(peer->link, true);
    else if (!timer_running(&peer->reconnect.timer))
        timer_start(poller_of(peer), &peer->reconnect.timer, refusals_max(peer), on_no_dial_came);
}

void reconnect_on_change(struct control_link *link)
{
    struct peer *peer = link->owner;
    struct reconnect *reconnect = &peer->reconnect;

    if (link != peer->link || !peer->peers->settings->reconnect ||
        (peer->loss.failure.code && !peer_is_forgotten(peer))) {
        if (link->stream.state == STREAM_DOWN)
            control_link_give_up(link, false);
    } else if (control_link_needs_connection(link)) {
        (destination_can_dial(peer) ? seek_connection : await_dial)(peer);
    } else {
        reconnect_stop(peer);
        if (link->stream.state != STREAM_FLOWING)
            return;
        reconnect->deadline = 0;
        if (reconnect->is_below_best)
            await_better_network(peer);
    }
}
