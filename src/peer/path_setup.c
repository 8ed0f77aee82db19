/* Sets up a peer's path: does the I/O for the state machine in path_select.h. */
#include "peer/attach.h"
#include "util/fd.h"
#include "util/text.h"

#include <stdlib.h>

static void carry_out(struct peer *peer, unsigned actions, int received_fd);

/* ---- A control link that is not on the best network ---- */

static void set_skipped_network(struct peer *peer, const char *why)
{
    free(peer->skipped_network);
    peer->skipped_network = why ? strdup(why) : NULL;
}

/* The higher rank sends nothing on a link until that is chosen. The text then goes before its
 * ACCEPT, and so arrives before the lower rank uses a path. */
void path_setup_note_skipped_network(struct peer *peer, const char *why)
{
    if (list_empty(&peer->links))
        return;
    set_skipped_network(peer, why);
    peer->skipped_on = link_at(peer->links.prev);
    if (peer->link)
        path_setup_tell_skipped_network(peer);
}

void path_setup_tell_skipped_network(struct peer *peer)
{
    if (peer->skipped_network && peer->skipped_on == peer->link)
        control_link_post(peer->link, (struct frame){.type = FRAME_SKIPPED},
                          reader_on_text(peer->skipped_network), -1);
    else
        set_skipped_network(peer, NULL);
}

static void receive_skipped_network(struct peer *peer, struct reader payload)
{
    char why[ERROR_MAX];

    text_from_bytes(why, sizeof why, payload.at, payload.left);
    set_skipped_network(peer, why);
}

/* ---- The outcome ---- */

/* Each kind of warning is given once, since one bad port would bring it for every rank. */
static void warn_of_tcp(struct peer *peer)
{
    struct peers *peers = peer->peers;
    bool is_tcp = peer->link->is_tcp;
    char name[PEER_NAME_MAX];

    if (!is_tcp || peer->select.rdma_failed) {
        log_say(peers->log, is_tcp && peers->warned_of_fallback ? LOG_INFO : LOG_WARNING,
                "the path to rank %d is slower than it should be: %susing %s", peer->rank,
                path_select_refusals(&peer->select), is_tcp ? "TCP" : "a socket");
        peers->warned_of_fallback |= is_tcp;
    }
    if (peer->skipped_network) {
        log_say(peers->log, peers->warned_of_network ? LOG_INFO : LOG_WARNING,
                "the path to %s is on another network: %s", peer_name(peers, peer->rank, name),
                peer->skipped_network);
        peers->warned_of_network = true;
        path_select_note(&peer->select, peer->skipped_network);
    }
}

static void use_candidate(struct peer *peer)
{
    struct path *path = peer->candidate;

    peer->candidate = NULL;
    if (peer->select.transport == TRANSPORT_TCP)
        warn_of_tcp(peer);
    set_skipped_network(peer, NULL);
    peer_connected(peer, path);
}

static void fail_pair(struct peer *peer)
{
    int rc = error_raise(&peer->select.failure);

    if (rc == -EHOSTUNREACH)
        links_hang_up(peer, "", EHOSTUNREACH);
    control_link_break(peer->link, rc);
}

/* ---- The candidate ---- */

static bool has_alternative(const struct peer *peer)
{
    return peer->candidate && peer->candidate->has_alternative;
}

/* Takes the reason from the error text. */
static unsigned report_failure(struct peer *peer, int error)
{
    return path_select_failed(&peer->select, error, has_alternative(peer));
}

static void on_trial_passed(struct path *path)
{
    struct peer *peer = path->opener;

    carry_out(peer, path_select_passed(&peer->select), -1);
}

static void on_candidate_broken(struct path *path)
{
    struct peer *peer = path->opener;

    if (!peer->peers->leaving)
        carry_out(peer, report_failure(peer, path->failure.code), -1);
}

struct path_params peer_path_params(struct peer *peer)
{
    struct peers *peers = peer->peers;
    struct peer_address other;

    peers_address(peers, peer->rank, &other);
    return (struct path_params){.link = peer->link,
                                .settings = peers->settings,
                                .log = peers->log,
                                .manager = &peers->manager,
                                .rank = peers->rank,
                                .other_rank = peer->rank,
                                .is_lower = peer->connect.is_lower,
                                .place = peers->local.published.place,
                                .other_place = other.place,
                                .tries = peer->select.tries};
}

static unsigned open_candidate(struct peer *peer, int *fd)
{
    struct path_params params = peer_path_params(peer);
    const struct transport *transport = NULL;
    int rc = peers_transport(peer->peers, (int)peer->select.transport, &transport);

    if (rc < 0 || (rc = transport->open(&params, &peer->candidate, fd)) < 0)
        return report_failure(peer, rc);
    peer->candidate->link = peer->link;
    peer->candidate->trial_passed = on_trial_passed;
    peer->candidate->broken = on_candidate_broken;
    peer->candidate->opener = peer;
    return path_select_opened(&peer->select);
}

static unsigned start_trial(struct peer *peer)
{
    struct path_params params = peer_path_params(peer);
    const struct transport *transport = peer->candidate->transport;
    int rc =
        transport->start_trial ? transport->start_trial(&params, peer->candidate) : TRIAL_PASSED;

    if (rc < 0)
        return report_failure(peer, rc);
    return rc == TRIAL_PASSED ? path_select_passed(&peer->select) : 0;
}

static void queue_message(struct peer *peer, int fd)
{
    uint8_t bytes[2 * ERROR_MAX];
    struct writer payload = writer_on(bytes, sizeof bytes);
    enum frame_type type = peer->select.to_send;

    path_select_write(&peer->select, &payload);
    control_link_queue(peer->link, (struct frame){.type = (uint8_t)type}, reader_of(&payload),
                       type == FRAME_PROPOSE ? fd : -1);
}

/* Goes on until the state machine has to wait. Its messages then go in one write. */
static void carry_out(struct peer *peer, unsigned actions, int received_fd)
{
    int own_fd = -1;

    for (;;) {
        if (actions & SELECT_CLOSE) {
            peer_close_paths(peer);
            fd_close(&own_fd);
        }
        /* Before CONFIRM goes, so that the other end sees its effect. */
        if (actions & SELECT_USE && peer->candidate->transport->confirm)
            peer->candidate->transport->confirm(peer->candidate);
        if (actions & SELECT_SEND)
            queue_message(peer, own_fd);
        if (actions & SELECT_OPEN)
            actions = open_candidate(peer, peer->connect.is_lower ? &own_fd : &received_fd);
        else if (actions & SELECT_TRY)
            actions = start_trial(peer);
        else
            break;
    }
    fd_close(&own_fd);
    control_link_write(peer->link);
    if (actions & SELECT_USE)
        use_candidate(peer);
    else if (actions & SELECT_FAIL)
        fail_pair(peer);
    else if (path_select_is_ready(&peer->select))
        attach_on_path_ready(peer);
}

/* ---- A path that starts on the link ---- */

static void use_link(struct peer *peer)
{
    struct path_params params = peer_path_params(peer);
    struct path *path = shm_open_on_demand(&params);

    if (!path) {
        int rc = fail_memory("a shared-memory path");
        links_hang_up(peer, "it broke off, saying of this rank: ", ECONNRESET);
        control_link_break(peer->link, rc);
        return;
    }
    path_defer_flush(path);
    peer_connected(peer, path);
}

/* Messages that wait for the path share the write of CONFIRM. */
void path_setup_confirm_link(struct peer *peer)
{
    control_link_queue(peer->link, (struct frame){.type = FRAME_CONFIRM}, reader_on(NULL, 0), -1);
    use_link(peer);
}

/* ---- Events from the link ---- */

void path_setup_init(struct peer *peer)
{
    const struct peers *peers = peer->peers;

    if (!peer->attached)
        path_select_init(&peer->select, peers->settings, peers->rank, peer->rank);
    else if (peer->connect.is_lower)
        path_select_init(&peer->select, peers->settings, SELECT_LISTENER, SELECT_ATTACHER);
    else
        path_select_init(&peer->select, peers->settings, SELECT_ATTACHER, SELECT_LISTENER);
    peer->select.is_held = peer->attached;
}

void path_setup_release(struct peer *peer)
{
    carry_out(peer, path_select_release(&peer->select), -1);
}

void path_setup_start(struct peer *peer)
{
    struct peers *peers = peer->peers;
    struct peer_address other;

    path_setup_init(peer);
    peers_address(peers, peer->rank, &other);
    for (int id = 0; id < TRANSPORTS; id++)
        peer->select.other_transports |= (unsigned)peer_address_offers(&other, id) << id;
    set_skipped_network(peer, NULL);
    carry_out(peer, path_select_start(&peer->select), -1);
}

void path_setup_receive(struct peer *peer, enum frame_type type, struct reader payload, int fd)
{
    struct path *path = peer->candidate;

    if (type == FRAME_SKIPPED) {
        receive_skipped_network(peer, payload);
        return;
    }
    if (type == FRAME_CONFIRM && peer_starts_on_link(peer, peer->link)) {
        use_link(peer);
        return;
    }
    /* These lead to using the candidate, so a break that is still to be reported goes first. */
    if ((type == FRAME_PASSED || type == FRAME_CONFIRM) && path && path->failure.code) {
        error_raise(&path->failure);
        on_candidate_broken(path);
    }
    carry_out(peer, path_select_receive(&peer->select, type, payload, has_alternative(peer)), fd);
}
