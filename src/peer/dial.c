/* When to dial a peer, when to give up, and what to say then. */
#include "base/fd.h"
#include "base/text.h"
#include "peer/peer.h"

enum { FREE_DROPS = 20, DESCRIPTORS_BESIDES = 16 };
#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE SECOND
#define LONGEST_RACE (2 * SECOND) /* so that a dead address keeps no other from another try */
#define AWAIT_GREETER (200 * MILLISECOND)
#define AWAIT_DESCRIPTORS (500 * MILLISECOND) /* for links that lost a crossing to close */

void dial_stop(struct peer *peer)
{
    timer_stop(&peer->timer);
    dialer_cancel(&peer->dialer);
}

static int64_t patience(const struct peer *peer, const struct dial_result *result)
{
    enum dial_outcome outcome = result->outcome;
    int64_t peer_timeout = peer->peers->settings->peer_timeout;
    const struct card *own = &peer->peers->presence.card;
    bool secluded = own->address_count == 0 || address_is_loopback(own->addresses);

    /* With nowhere to dial it, and nowhere for it to dial us, waiting cannot help. */
    if (outcome >= DIAL_GONE || (secluded && outcome == DIAL_UNREACHABLE && !*result->why))
        return 0;
    /* Meanwhile the rank may dial us, which gets through a firewall that works one way. */
    return outcome == DIAL_NO_RESOURCES ? earlier(AWAIT_DESCRIPTORS, peer_timeout) : peer_timeout;
}

static int blame_network(const struct peers *peers, const struct card *card,
                         const struct dial_result *result, const char *notes)
{
    const struct card *own = &peers->presence.card;
    bool crowded = card->address_count >= CARD_ADDRESSES_MAX - 2;

    /* The addresses are cut short if need be, so that the advice is not. */
    return fail(
        EHOSTUNREACH,
        "%.400s%.150s; tried for %g s. Unless %s, a firewall on %s may be blocking new connections "
        "from %s: open a range and set WIREUP_PORTS%s%s%s",
        result->why, notes, in_seconds(peers->settings->peer_timeout),
        result->outcome == DIAL_TIMED_OUT ? "that host is down" : "the rank has died or left",
        card->host, own->host,
        peers->settings->connect_all ? ", since dialling fails both ways"
                                     : ", or set WIREUP_CONNECT=all so that both ends dial",
        crowded ? ". It may have more addresses than it can offer: choose with WIREUP_INTERFACES"
                : "",
        ids_agree(card->place.kernel, own->place.kernel)
            ? ". Containers on one host can instead share a WIREUP_RUN_DIR"
            : "");
}

static int explain(struct peer *peer, const struct dial_result *result)
{
    struct peers *peers = peer->peers;
    struct dial_target targets[DIAL_TARGETS_MAX];
    char notes[ERROR_MAX] = "";
    struct card card;

    peer->lacked_descriptors = result->outcome == DIAL_NO_RESOURCES;
    if (result->outcome == DIAL_GONE)
        return fail(ECONNRESET, "it no longer listens, so it has died or left the job (%s)",
                    result->why);
    if (result->outcome == DIAL_GAVE_UP)
        return fail(ECONNRESET, "it has given up on this rank");
    if (result->outcome == DIAL_NO_RESOURCES)
        return fail(
            EHOSTUNREACH,
            "%s. Each peer in use costs a descriptor, so talking to all %d ranks needs about %d",
            result->why, peers->size, peers->size + DESCRIPTORS_BESIDES);
    peers_card(peers, peer->rank, &card);
    if (presence_targets(&peers->presence, &card, targets, notes) == 0)
        return fail(EHOSTUNREACH,
                    "it has no address that leads there from here%s. For ranks on one host, set "
                    "WIREUP_RUN_DIR to a directory that they share; otherwise set "
                    "WIREUP_INTERFACES to a network that joins them",
                    notes);
    return blame_network(peers, &card, result, notes);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct peer *peer = arg;

    peer->dialer = NULL;
    /* Somebody answered, so the time until now does not count as unreachable. */
    if (result->outcome == DIAL_CONNECTED ||
        (result->outcome == DIAL_DROPPED && peer->drops++ < FREE_DROPS))
        peer->dial_since = 0;
    if (result->outcome == DIAL_CONNECTED) {
        link_up(peer, result->fd);
        return;
    }
    bool for_good = peer->dial_since && clock_now() - peer->dial_since >= patience(peer, result);
    if (crossing_dial_failed(&peer->crossing, for_good) & CROSSING_FAIL)
        peer_end(peer, PEER_FAILED, explain(peer, result));
    else
        dial_schedule(peer);
}

static void on_dial_due(struct timer *timer)
{
    struct peer *peer = container_of(timer, struct peer, timer);
    struct peers *peers = peer->peers;
    struct dial_target targets[DIAL_TARGETS_MAX];
    int64_t now = clock_now(), peer_timeout = peers->settings->peer_timeout;
    char notes[ERROR_MAX] = "";
    struct card card;

    /* Its own dial is half done, and a second would only be thrown away. */
    if (peer->greeted_at && now < peer->greeted_at + AWAIT_GREETER) {
        peer->greeted_at = 0;
        timer_start(&peers->engine->poller, timer, AWAIT_GREETER, on_dial_due);
        return;
    }
    if (!peers_card(peers, peer->rank, &card)) {
        peer_end(peer, PEER_FAILED, fail(EHOSTUNREACH, "its card is malformed"));
        return;
    }
    if (!peer->dial_since)
        peer->dial_since = now;
    struct dial dial = {.poller = &peers->engine->poller,
                        .self = &peers->identity,
                        .rank = peer->rank,
                        .connect_timeout =
                            later(earlier(peer->dial_since + peer_timeout - now, LONGEST_RACE),
                                  earlier(peer_timeout, SECOND)),
                        .peer_timeout = peer_timeout,
                        .done = on_dialled,
                        .arg = peer};
    peer->dialer =
        dialer_start(&dial, targets, presence_targets(&peers->presence, &card, targets, notes));
    peers->engine->urgent = true;
    if (!peer->dialer)
        peer_end(peer, PEER_FAILED, fail(EHOSTUNREACH, "out of memory"));
}

/* Even the first dial waits for the poller, which may have the rank's own call waiting. */
void dial_schedule(struct peer *peer)
{
    struct engine *engine = peer->peers->engine;
    int64_t pause = peer->pause;

    if (peer->dial_since)
        pause =
            earlier(pause, peer->dial_since + peer->peers->settings->peer_timeout - clock_now());
    peer->pause = earlier(later(2 * peer->pause, FIRST_PAUSE), LONGEST_PAUSE);
    timer_start(&engine->poller, &peer->timer, pause, on_dial_due);
    engine->urgent = true;
}
