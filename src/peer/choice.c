/* Chooses a pair's transport, before any user data moves. The lower rank proposes each of its
 * transports in turn, until both ends have opened one. Each refusal becomes part of the reason. */
#include "base/fd.h"
#include "base/text.h"
#include "peer/peer.h"

#include <stdlib.h>

static const struct transport *const transports[] = {
    [TRANSPORT_SHM] = &shm_transport,
    [TRANSPORT_TCP] = &tcp_transport,
};

static void set_refusals(struct peer *peer, const char *text)
{
    char *copy = *text ? strdup(text) : NULL;

    free(peer->refusals);
    peer->refusals = copy;
}

static void note_refusal(struct peer *peer, int id, const char *why)
{
    char text[ERROR_MAX] = "";

    text_append(text, sizeof text, "%sno %s because %s; ", peer->refusals ? peer->refusals : "",
                transports[id]->name, why);
    set_refusals(peer, text);
}

static struct pairing pairing_of(const struct peer *peer, const struct card *card)
{
    const struct peers *peers = peer->peers;

    return (struct pairing){.link = peer->link,
                            .settings = peers->settings,
                            .rank = peers->rank,
                            .other_rank = peer->rank,
                            .place = peers->presence.card.place,
                            .other_place = card->place};
}

static void say(struct peer *peer, enum frame_type type, int id, const char *text, int fd)
{
    stream_post(peer->link, (struct frame){.type = (uint8_t)type, .id = (uint32_t)id}, text, fd);
}

static int try_to_propose(struct peer *peer, const struct card *card, int id)
{
    struct pairing pairing = pairing_of(peer, card);
    int fd = -1;
    int rc =
        card_offers(card, id)
            ? transports[id]->propose(&pairing, &peer->path, &fd)
            : fail(EHOSTUNREACH, "the transports setting of rank %d leaves it out", peer->rank);

    if (rc == 0)
        say(peer, FRAME_PROPOSE, id, peer->refusals, fd);
    fd_close(&fd);
    return rc;
}

static void propose_next(struct peer *peer)
{
    const struct card *own = &peer->peers->presence.card;
    struct card card;

    peers_card(peer->peers, peer->rank, &card);
    for (; peer->proposal < own->transport_count; peer->proposal++) {
        int id = own->transports[peer->proposal];
        if (try_to_propose(peer, &card, id) == 0)
            return;
        note_refusal(peer, id, error_text());
    }
    error_set("%sand the transports setting of rank %d allows nothing else",
              peer->refusals ? peer->refusals : "", peer->peers->rank);
    link_say_why(peer, "", EHOSTUNREACH);
    path_break(&peer->link->path, -EHOSTUNREACH);
}

void choice_start(struct peer *peer)
{
    const struct card *own = &peer->peers->presence.card;
    char why[64] = "";

    peer->proposal = 0;
    set_refusals(peer, "");
    text_append(why, sizeof why, "the transports setting of rank %d leaves it out",
                peer->peers->rank);
    if (!card_offers(own, TRANSPORT_SHM))
        note_refusal(peer, TRANSPORT_SHM, why);
    propose_next(peer);
}

static void consider(struct peer *peer, uint32_t id, const char *refusals, int fd)
{
    struct card card;

    set_refusals(peer, refusals);
    peers_card(peer->peers, peer->rank, &card);
    struct pairing pairing = pairing_of(peer, &card);
    int rc = id < COUNT_OF(transports) && card_offers(&peer->peers->presence.card, (int)id)
                 ? transports[id]->accept(&pairing, &peer->path, fd)
                 : fail(EHOSTUNREACH, "rank %d does not have it", peer->peers->rank);
    say(peer, rc == 0 ? FRAME_ACCEPT : FRAME_DECLINE, (int)id, rc == 0 ? NULL : error_text(), -1);
}

static void settle(struct peer *peer)
{
    if (peer->path->transport->settle)
        peer->path->transport->settle(peer->path);
    if (peer->crossing.is_lower)
        say(peer, FRAME_CONFIRM, 0, NULL, -1);
    if (peer->path == &peer->link->path && !peer->link->is_tcp)
        log_say(peer->peers->log, LOG_WARNING,
                "the path to rank %d is slower than it should be: %susing a socket", peer->rank,
                peer->refusals ? peer->refusals : "");
    peer_connected(peer);
}

int choice_input(struct peer *peer, const struct frame *frame, const char *text, int fd)
{
    bool is_lower = peer->crossing.is_lower, pending = peer->path;

    if (peer->state == PEER_CONNECTED)
        return fail(EPROTO, "it sent junk on the control link");
    if (!is_lower && !pending && frame->type == FRAME_PROPOSE) {
        consider(peer, frame->id, text, fd);
    } else if (pending && frame->type == (is_lower ? FRAME_ACCEPT : FRAME_CONFIRM)) {
        settle(peer);
    } else if (is_lower && pending && frame->type == FRAME_DECLINE) {
        peer_close_path(peer);
        note_refusal(peer, peer->peers->presence.card.transports[peer->proposal++], text);
        propose_next(peer);
    } else {
        return fail(EPROTO, "it sent junk on the control link");
    }
    return 0;
}
