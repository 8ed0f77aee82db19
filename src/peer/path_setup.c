/* Chooses a pair's transport, before any user data moves. The lower rank proposes each of its
 * transports in turn, until both ends have opened one and it has passed its trial, if it has one.
 * Each refusal becomes part of the reason.
 *
 * Every frame has the proposal's serial number in `their_id`.
 *   PROPOSE  transport `id`, try `offset`, `size` 1 if RDMA has failed; refusals, then its bytes
 *   ACCEPT   its bytes
 *   PROVEN   the trial has passed at the higher rank
 *   DECLINE  errno `offset` and the reason; in place of either answer
 *   CONFIRM  this is the path
 *   SKIPPED  why the link is not on the best network; see choice_note_skipped_network */
#include "peer/peer.h"
#include "util/fd.h"
#include "util/text.h"

#include <stdlib.h>

enum { TRANSPORT_BYTES_MAX = CONTROL_PAYLOAD_MAX - ERROR_MAX - 2, TRIES_MAX = 4 };

static void propose_next(struct peer *peer);

static const char *refusals_of(const struct peer *peer)
{
    return peer->refusals ? peer->refusals : "";
}

static void set_refusals(struct peer *peer, const char *text)
{
    char *copy = *text ? strdup(text) : NULL;

    free(peer->refusals);
    peer->refusals = copy;
}

static void note_refusal(struct peer *peer, int id, int error, const char *why)
{
    char text[ERROR_MAX] = "";

    text_append(text, sizeof text, "%sno %s because %s; ", refusals_of(peer), transport_names[id],
                why);
    set_refusals(peer, text);
    if (id > TRANSPORT_TCP) {
        peer->choice.fell |= error != -ENODEV;
        peer->choice.misled |= error == -EINVAL;
    }
}

static struct path_params params_of(struct peer *peer, struct writer *say, struct reader heard)
{
    struct peers *peers = peer->peers;
    struct peer_address peer_address;

    peers_address(peers, peer->rank, &peer_address);
    return (struct path_params){.link = peer->link,
                                .settings = peers->settings,
                                .rank = peers->rank,
                                .other_rank = peer->rank,
                                .place = peers->local.published.place,
                                .other_place = peer_address.place,
                                .manager = &peers->manager,
                                .say = say,
                                .heard = heard,
                                .tries = peer->choice.tries};
}

static void say(struct peer *peer, struct frame frame, struct reader payload, int fd)
{
    frame.their_id = peer->choice.serial;
    control_link_post(peer->link, frame, payload, fd);
}

static void say_only(struct peer *peer, enum frame_type type)
{
    say(peer, (struct frame){.type = (uint8_t)type}, reader_on(NULL, 0), -1);
}

/* ---- A link on a worse network ---- */

static void set_skipped_network(struct peer *peer, const char *why)
{
    free(peer->skipped_network);
    peer->skipped_network = why ? strdup(why) : NULL;
}

/* The higher rank does not know yet whether its link will be chosen. So it keeps only what the
 * lower rank sends, which repeats what it hears. That arrives before CONFIRM. */
void choice_note_skipped_network(struct peer *peer, const char *why)
{
    if (list_empty(&peer->links))
        return;
    if (peer->connect.is_lower)
        set_skipped_network(peer, why);
    control_link_post(container_of(peer->links.prev, struct control_link, link),
                      (struct frame){.type = FRAME_SKIPPED}, reader_on_text(why), -1);
}

static void hear_skipped_network(struct peer *peer, struct reader payload)
{
    char why[ERROR_MAX];

    text_from_bytes(why, sizeof why, payload.at, payload.left);
    if (!peer->connect.is_lower)
        set_skipped_network(peer, why);
    else if (!peer->skipped_network)
        choice_note_skipped_network(peer, why);
}

/* It matters only where the link carries the data. */
static void warn_of_skipped_network(struct peer *peer)
{
    struct peers *peers = peer->peers;
    char text[ERROR_MAX] = "", name[PEER_NAME_MAX];

    if (peer->skipped_network && peer->path == &peer->link->path) {
        log_say(peers->log, peers->warned_of_network ? LOG_INFO : LOG_WARNING,
                "the path to %s is on another network: %s", peer_name(peers, peer->rank, name),
                peer->skipped_network);
        peers->warned_of_network = true;
        text_append(text, sizeof text, "%s%s; ", refusals_of(peer), peer->skipped_network);
        set_refusals(peer, text);
    }
    set_skipped_network(peer, NULL);
}

/* ---- The outcome ---- */

static void warn_of_slow_path(struct peer *peer)
{
    struct peers *peers = peer->peers;
    bool is_tcp = peer->link->is_tcp;

    if (peer->path != &peer->link->path || (is_tcp && !peer->choice.fell))
        return;
    /* One bad port would otherwise bring a warning for every rank. */
    log_say(peers->log, is_tcp && peers->warned_of_fallback ? LOG_INFO : LOG_WARNING,
            "the path to rank %d is slower than it should be: %susing %s", peer->rank,
            refusals_of(peer), is_tcp ? "TCP" : "a socket");
    peers->warned_of_fallback |= is_tcp;
}

static void settle(struct peer *peer)
{
    if (peer->path->transport->settle)
        peer->path->transport->settle(peer->path);
    if (peer->connect.is_lower)
        say_only(peer, FRAME_CONFIRM);
    warn_of_slow_path(peer);
    warn_of_skipped_network(peer);
    peer_connected(peer);
}

/* The open proposal has failed, at either end. The error text says why. */
static void give_up(struct peer *peer, int error)
{
    struct choice *choice = &peer->choice;
    char why[ERROR_MAX];

    text_copy(why, sizeof why, error_text());
    choice->has_more = peer->path && peer->path->has_alternative;
    peer_close_path(peer);
    if (!peer->connect.is_lower) {
        say(peer, (struct frame){.type = FRAME_DECLINE, .offset = (uint64_t)-error},
            reader_on_text(why), -1);
        return;
    }
    if (!choice->tries)
        note_refusal(peer, peer->peers->local.published.transports[choice->proposal], error, why);
    if (!choice->has_more || ++choice->tries == TRIES_MAX) {
        choice->proposal++;
        choice->tries = 0;
    }
    propose_next(peer);
}

/* ---- The trial ---- */

static void on_proved(struct path *path, void *keeper)
{
    struct peer *peer = keeper;

    (void)path;
    peer->choice.own_proven = true;
    if (!peer->connect.is_lower)
        say_only(peer, FRAME_PASSED);
    else if (peer->choice.other_proven)
        settle(peer);
}

static void on_trial_broken(struct path *path, void *keeper)
{
    struct peer *peer = keeper;

    /* Once PROVEN has gone, the path may be confirmed, and then it fails as any other. */
    if (!peer->peers->leaving && (peer->connect.is_lower || !peer->choice.own_proven))
        give_up(peer, path->error);
}

static void start_trial(struct peer *peer, struct reader heard)
{
    struct path_params params = params_of(peer, NULL, heard);
    struct path *path = peer->path;

    path->proved = on_proved;
    path->broken = on_trial_broken;
    path->keeper = peer;
    int rc = path->transport->attempt(&params, path);
    if (rc < 0)
        give_up(peer, rc);
}

/* ---- The lower rank ---- */

static int check_offered(struct peer *peer, int id)
{
    struct peer_address peer_address;

    peers_address(peer->peers, peer->rank, &peer_address);
    if (!peer_address_offers(&peer_address, id))
        return fail(ENODEV, "the transports setting of rank %d leaves it out", peer->rank);
    if (id == TRANSPORT_TCP && peer->choice.misled)
        return fail(EINVAL, "it would hide that bad setting");
    return 0;
}

static int try_to_propose(struct peer *peer, int id)
{
    uint8_t bytes[CONTROL_PAYLOAD_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    struct path_params params = params_of(peer, &writer, reader_on(NULL, 0));
    struct choice *choice = &peer->choice;
    const struct transport *transport = NULL;
    int fd = -1, rc;

    put_sized(&writer, refusals_of(peer), strlen(refusals_of(peer)), 2);
    if ((rc = check_offered(peer, id)) < 0 ||
        (rc = peers_transport(peer->peers, id, &transport)) < 0)
        return rc;
    choice->serial++;
    choice->accepted = choice->has_more = choice->own_proven = choice->other_proven = false;
    if ((rc = transport->propose(&params, &peer->path, &fd)) == 0)
        say(peer,
            (struct frame){.type = FRAME_PROPOSE,
                           .id = (uint32_t)id,
                           .offset = (uint64_t)choice->tries,
                           .size = choice->fell},
            reader_of(&writer), fd);
    fd_close(&fd);
    return rc;
}

static void propose_next(struct peer *peer)
{
    const struct peer_address *own = &peer->peers->local.published;
    struct choice *choice = &peer->choice;

    for (; choice->proposal < own->transport_count; choice->proposal++, choice->tries = 0) {
        int id = own->transports[choice->proposal], rc = try_to_propose(peer, id);
        if (rc == 0)
            return;
        note_refusal(peer, id, rc, error_text());
    }
    if (peer->peers->settings->transports_given)
        error_set("%sand the transports setting of rank %d allows nothing else", refusals_of(peer),
                  peer->peers->rank);
    else
        error_set("%sand rank %d has no other transport", refusals_of(peer), peer->peers->rank);
    link_say_why(peer, "", EHOSTUNREACH);
    path_break(&peer->link->path, -EHOSTUNREACH);
}

void choice_start(struct peer *peer)
{
    char why[64] = "";

    peer->choice = (struct choice){0};
    set_refusals(peer, "");
    set_skipped_network(peer, NULL);
    text_append(why, sizeof why, "the transports setting of rank %d leaves it out",
                peer->peers->rank);
    if (!peer_address_offers(&peer->peers->local.published, TRANSPORT_SHM))
        note_refusal(peer, TRANSPORT_SHM, -ENODEV, why);
    propose_next(peer);
}

static bool hear_answer(struct peer *peer, const struct frame *frame, struct reader payload)
{
    struct choice *choice = &peer->choice;
    char why[ERROR_MAX];

    if (frame->type == FRAME_DECLINE) {
        text_from_bytes(why, sizeof why, payload.at, payload.left);
        give_up(peer, fail(frame->offset < 4096 ? (int)frame->offset : EPROTO, "%s", why));
    } else if (frame->type == FRAME_ACCEPT && !choice->accepted) {
        choice->accepted = true;
        if (peer->path->transport->attempt)
            start_trial(peer, payload);
        else
            settle(peer);
    } else if (frame->type == FRAME_PASSED && choice->accepted) {
        choice->other_proven = true;
        if (choice->own_proven && !peer->path->error)
            settle(peer);
    } else {
        return false;
    }
    return true;
}

/* ---- The higher rank ---- */

static void consider(struct peer *peer, const struct frame *frame, struct reader payload, int fd)
{
    uint8_t bytes[TRANSPORT_BYTES_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);
    struct reader refusals = get_sized(&payload, 2);
    const struct transport *transport = NULL;
    char text[ERROR_MAX];

    peer_close_path(peer);
    peer->choice = (struct choice){
        .serial = frame->their_id, .tries = (int)(frame->offset % TRIES_MAX), .fell = frame->size};
    text_from_bytes(text, sizeof text, refusals.at, refusals.left);
    set_refusals(peer, text);
    struct path_params params = params_of(peer, &writer, payload);
    int rc =
        frame->id < TRANSPORTS && peer_address_offers(&peer->peers->local.published, (int)frame->id)
            ? peers_transport(peer->peers, (int)frame->id, &transport)
            : fail(ENODEV, "rank %d does not have it", peer->peers->rank);
    if (rc < 0 || (rc = transport->accept(&params, &peer->path, fd)) < 0) {
        give_up(peer, rc);
        return;
    }
    say(peer, (struct frame){.type = FRAME_ACCEPT}, reader_of(&writer), -1);
    peer->choice.own_proven = !transport->attempt;
    if (transport->attempt)
        start_trial(peer, reader_on(NULL, 0));
}

static bool hear_proposer(struct peer *peer, const struct frame *frame, struct reader payload,
                          int fd)
{
    /* The link's own path cannot be closed alone, and is never withdrawn. */
    if (frame->type == FRAME_PROPOSE && peer->path != &peer->link->path) {
        consider(peer, frame, payload, fd);
        return true;
    }
    if (frame->type != FRAME_CONFIRM || !peer->path || !peer->choice.own_proven)
        return false;
    if (peer->path->error && peer->path != &peer->link->path)
        path_break(&peer->link->path,
                   fail(ECONNRESET, "%s", peer->path->why ? peer->path->why : "its path broke"));
    else
        settle(peer);
    return true;
}

int choice_input(struct peer *peer, const struct frame *frame, struct reader payload, int fd)
{
    if (frame->type == FRAME_SKIPPED && peer->state != PEER_CONNECTED) {
        hear_skipped_network(peer, payload);
        return 0;
    }
    if (peer->connect.is_lower && frame->their_id < peer->choice.serial)
        return 0;
    if (peer->state != PEER_CONNECTED &&
        (peer->connect.is_lower ? peer->path && hear_answer(peer, frame, payload)
                                : hear_proposer(peer, frame, payload, fd)))
        return 0;
    return fail(EPROTO, "it sent junk on the control link");
}
