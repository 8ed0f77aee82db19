/* When to dial a peer, when to give up, and what to say then. */
#include "peer/peer.h"
#include "util/fd.h"
#include "util/text.h"

enum { FREE_DROPS = 20 };        /* dropped handshakes that do not count towards peer_timeout */
enum { OTHER_DESCRIPTORS = 16 }; /* that a rank needs beside one for each peer */
#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE SECOND
#define LONGEST_DIAL (2 * SECOND) /* so that a dead address does not delay retrying the others */
/* How long a pair waits for a silent network before it settles for a worse one. GRACE outlasts one
 * lost SYN. SHORT_GRACE applies once a network has been silent, or every pair would wait as long.
 */
#define GRACE (1500 * MILLISECOND)
#define SHORT_GRACE (250 * MILLISECOND)
#define AWAIT_OTHER_DIAL (200 * MILLISECOND)
#define AWAIT_DESCRIPTORS (500 * MILLISECOND) /* for links that were not chosen to close */

void dial_stop(struct peer *peer)
{
    timer_stop(&peer->dial.timer);
    dialer_cancel(&peer->dial.dialer);
}

static int64_t time_to_keep_trying(const struct peer *peer, const struct dial_result *result)
{
    enum dial_outcome outcome = result->outcome;
    int64_t peer_timeout = peer->peers->settings->peer_timeout;
    const struct peer_address *own = &peer->peers->local.published;
    bool has_no_network = own->address_count == 0 || address_is_loopback(own->addresses);

    /* With nowhere to dial it, and nowhere for it to dial us, waiting cannot help. */
    if (outcome >= DIAL_GONE || (has_no_network && outcome == DIAL_UNREACHABLE && !*result->why))
        return 0;
    if (outcome == DIAL_UNREACHABLE)
        return peer_timeout + NEIGHBOUR_RETRY;
    /* Meanwhile the rank may dial us, which gets through a firewall that works one way. */
    return outcome == DIAL_NO_RESOURCES ? earlier(AWAIT_DESCRIPTORS, peer_timeout) : peer_timeout;
}

static int blame_network(const struct peers *peers, const struct peer_address *theirs,
                         const struct dial_result *result, const char *notes)
{
    const struct peer_address *own = &peers->local.published;
    bool is_full = theirs->address_count == PEER_IPS_MAX;
    bool was_refused = result->outcome == DIAL_REFUSED;
    /* A firewall that rejects can cause either of these answers, so it is always named too. */
    const char *likelier =
        was_refused ? "it has probably exited, since the connection was refused: look at its "
                      "output. If it still runs, "
        : result->outcome == DIAL_UNREACHABLE
            ? "a link or route to it is probably down: check those of the addresses below. If "
              "they are up, "
            : "";

    return fail(
        EHOSTUNREACH,
        "%sa firewall on %s may be blocking new connections from %s: open a range and set "
        "WIREUP_PORTS%s.%s%s%s Tried for %g s: %.400s%.150s",
        likelier, theirs->host, own->host,
        peers->settings->connect_all ? ", since dialling fails both ways"
                                     : ", or set WIREUP_CONNECT=all so that both ends dial",
        *likelier ? "" : " It may also be that the link to it has gone down.",
        is_full ? " It may have more addresses than it can offer: choose with WIREUP_INTERFACES."
                : "",
        !was_refused && ids_agree(theirs->place.kernel, own->place.kernel)
            ? " Containers on one host can instead share a WIREUP_RUN_DIR."
            : "",
        in_seconds(peers->settings->peer_timeout), result->why, notes);
}

static int blame_nat(const struct peers *peers, const struct destination *other,
                     const struct dial_result *result, const char *notes)
{
    const struct peer_address *theirs = &other->published;
    char evidence[2 * ADDRESS_TEXT_MAX] = "", text[ADDRESS_TEXT_MAX];

    if (theirs->advertised.size)
        text_append(evidence, sizeof evidence, "it advertises %s, which is not its own address",
                    address_text(&theirs->advertised, text));
    else if (other->translated)
        text_append(evidence, sizeof evidence,
                    "the join saw it at %s, which is not its own address",
                    address_ip_text(&other->joined, text));
    else
        text_append(evidence, sizeof evidence, "all its addresses are this host's too");
    return fail(
        EHOSTUNREACH,
        "it seems to be behind NAT, since %s. Set WIREUP_PORTS to a range, and publish that "
        "range.%s%s Tried for %g s: %.300s%.150s",
        evidence,
        other->translated && !theirs->advertised.size
            ? ""
            : " Set WIREUP_ADVERTISE there to the address at which it is published.",
        ids_agree(theirs->place.kernel, peers->local.published.place.kernel)
            ? " Containers on one host can instead share a WIREUP_RUN_DIR."
            : "",
        in_seconds(peers->settings->peer_timeout),
        *result->why ? result->why : "no address leads there", notes);
}

static int explain(struct peer *peer, const struct dial_result *result)
{
    struct peers *peers = peer->peers;
    struct dial_target targets[DIAL_TARGETS_MAX];
    char notes[ERROR_MAX] = "";
    struct destination other;

    if (result->outcome == DIAL_NO_RESOURCES)
        peer->failure.cause = CAUSE_NO_DESCRIPTORS;
    if (result->outcome == DIAL_GONE)
        return fail(ECONNRESET,
                    "it has died or left the job: look at its output. It no longer listens (%s)",
                    result->why);
    if (result->outcome == DIAL_CANNOT_ENCRYPT) {
        peer->failure.cause = CAUSE_SETTING;
        return fail(EHOSTUNREACH, "%s", result->why);
    }
    if (result->outcome == DIAL_GAVE_UP)
        return fail(ECONNRESET, "it has given up on this rank");
    if (result->outcome == DIAL_NO_RESOURCES)
        return fail(
            EHOSTUNREACH,
            "%s. Each peer in use costs a descriptor, so talking to all %d ranks needs about %d",
            result->why, peers->size, peers->size + OTHER_DESCRIPTORS);
    destination_find(peers, peer->rank, &other);
    int count = dial_targets_list(&peers->local, &other, targets, notes);
    if (other.translated || other.published.advertised.size ||
        dial_targets_are_all_local(&peers->local, &other.published))
        return blame_nat(peers, &other, result, notes);
    if (count == 0)
        return fail(EHOSTUNREACH,
                    "it has no address that leads there from here%s. For ranks on one host, set "
                    "WIREUP_RUN_DIR to a directory that they share; otherwise set "
                    "WIREUP_INTERFACES to a network that joins them",
                    notes);
    return blame_network(peers, &other.published, result, notes);
}

static void report_skipped_network(struct peer *peer, const struct dial_result *result)
{
    char why[ERROR_MAX] = "";

    peer->peers->met_silent_network |= result->skipped_silent;
    text_append(why, sizeof why, "not %s network, because from rank %d, %s",
                result->skipped_priority >= PRIORITY_NAMED_SUBNET ? "the named" : "the fastest",
                peer->peers->rank, result->skipped);
    path_setup_note_skipped_network(peer, why);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct peer *peer = arg;

    peer->dial.dialer = NULL;
    /* Somebody answered, so the time until now does not count as unreachable. */
    if (result->outcome == DIAL_CONNECTED ||
        (result->outcome == DIAL_DROPPED && peer->dial.drops++ < FREE_DROPS))
        peer->dial.failing_since = 0;
    if (result->outcome == DIAL_CONNECTED) {
        link_up(peer, result->connection, peer->dial.purpose);
        if (*result->skipped)
            report_skipped_network(peer, result);
        return;
    }
    /* Judge by when this dial began. It says nothing of the network after that, and a rank that
     * polls rarely may see its result much later. */
    bool for_good = peer->dial.failing_since && peer->dial.started_at - peer->dial.failing_since >=
                                                    time_to_keep_trying(peer, result);
    if (simul_connect_dial_failed(&peer->connect, for_good) & SIMUL_FAIL)
        peer_end(peer, PEER_FAILED, explain(peer, result));
    else
        dial_schedule(peer);
}

static void on_dial_due(struct timer *timer)
{
    struct peer *peer = container_of(timer, struct peer, dial.timer);
    struct peers *peers = peer->peers;
    struct dial_target targets[DIAL_TARGETS_MAX];
    int64_t now = clock_now(), peer_timeout = peers->settings->peer_timeout;
    char notes[ERROR_MAX] = "";
    struct destination other;

    /* The other rank's dial is half done, and ours would only be thrown away. */
    if (peer->dial.greeted_at && now < peer->dial.greeted_at + AWAIT_OTHER_DIAL) {
        peer->dial.greeted_at = 0;
        timer_start(&peers->worker->poller, timer, AWAIT_OTHER_DIAL, on_dial_due);
        return;
    }
    if (!destination_find(peers, peer->rank, &other)) {
        peer_end(peer, PEER_FAILED, fail(EHOSTUNREACH, "its address is malformed"));
        return;
    }
    if (!peer->dial.failing_since)
        peer->dial.failing_since = now;
    peer->dial.started_at = now;
    /* The lower rank may have chosen the link that this one has lost, and be waiting to resume it.
     */
    if (peer->links_lost && !peer->connect.is_lower)
        peer->dial.purpose = (struct purpose){PURPOSE_RESUME, 2 * (uint32_t)peer->links_lost};
    int64_t left = peer->dial.failing_since + peer_timeout - now;
    struct dial dial = {.poller = &peers->worker->poller,
                        .self = &peers->identity,
                        .rank = peer->rank,
                        .purpose = peer->dial.purpose,
                        .connect_timeout =
                            left > 0 ? earlier(left, LONGEST_DIAL) : earlier(peer_timeout, SECOND),
                        .peer_timeout = peer_timeout,
                        .grace = peers->met_silent_network ? SHORT_GRACE : GRACE,
                        .keeps_in_poller = true,
                        .done = on_dialled,
                        .arg = peer};
    peer->dial.dialer =
        dialer_start(&dial, targets, dial_targets_list(&peers->local, &other, targets, notes));
    worker_poll_soon(peers->worker);
    if (!peer->dial.dialer)
        peer_end(peer, PEER_FAILED, fail(EHOSTUNREACH, "out of memory"));
}

/* Even the first dial waits for the poller, which may find that the other rank has dialled. */
void dial_schedule(struct peer *peer)
{
    struct worker *worker = peer->peers->worker;
    int64_t pause = peer->dial.pause,
            deadline = peer->dial.failing_since + peer->peers->settings->peer_timeout;

    if (peer->dial.failing_since && peer->dial.started_at < deadline)
        pause = earlier(pause, deadline - clock_now());
    peer->dial.pause = earlier(later(2 * peer->dial.pause, FIRST_PAUSE), LONGEST_PAUSE);
    timer_start(&worker->poller, &peer->dial.timer, pause, on_dial_due);
    worker_poll_soon(worker);
}
