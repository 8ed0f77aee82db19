/* The listening end of an attach: its sockets, and the queue of peers that wait to be accepted. */
#include "net/host_port.h"
#include "net/socket.h"
#include "peer/attach.h"
#include "util/fd.h"
#include "util/text.h"

#include <stdlib.h>
#include <unistd.h>

struct incoming_attach {
    struct attach_setup setup;
    bool is_ready; /* which of the two lists it is in */
};

static struct incoming_attach *incoming_at(struct list *node)
{
    return container_of(node, struct incoming_attach, setup.in_stage);
}

/* ---- The queue ---- */

static void leave_stage(struct incoming_attach *incoming)
{
    struct attachments *attachments = incoming->setup.peers->attachments;

    list_remove(&incoming->setup.in_stage);
    --*(incoming->is_ready ? &attachments->ready_count : &attachments->arriving_count);
}

static void enter_stage(struct incoming_attach *incoming, bool is_ready)
{
    struct attachments *attachments = incoming->setup.peers->attachments;

    incoming->is_ready = is_ready;
    list_append(is_ready ? &attachments->ready : &attachments->arriving, &incoming->setup.in_stage);
    ++*(is_ready ? &attachments->ready_count : &attachments->arriving_count);
}

static void drop(struct incoming_attach *incoming)
{
    attached_abandon(&incoming->setup);
    leave_stage(incoming);
    free(incoming);
}

static void on_settled(struct attach_setup *setup, struct peer *peer)
{
    struct attachments *attachments = setup->peers->attachments;

    drop(container_of(setup, struct incoming_attach, setup));
    if (peer_is_gone(peer))
        return;
    struct attach_wait *wait =
        container_of(list_pop(&attachments->accepts), struct attach_wait, in_accepts);
    wait->done(wait, peer, 0);
}

/* A path that was ready may have broken since. Its peer is then trying another. */
static void match_accepts(struct attachments *attachments)
{
    while (!list_empty(&attachments->accepts) && !list_empty(&attachments->ready)) {
        struct incoming_attach *incoming = incoming_at(attachments->ready.next);
        leave_stage(incoming);
        enter_stage(incoming, false);
        if (path_select_is_ready(&incoming->setup.peer->select))
            path_setup_release(incoming->setup.peer);
    }
}

void attach_on_path_ready(struct peer *peer)
{
    struct attachments *attachments = peer->peers->attachments;

    if (!peer->attached->setup)
        return;
    struct incoming_attach *incoming =
        container_of(peer->attached->setup, struct incoming_attach, setup);
    if (!incoming->is_ready && attachments->ready_count >= ATTACH_BACKLOG) {
        /* The queue has filled meanwhile. It will dial again, and be told so. */
        control_link_break(peer->link, fail(ECONNRESET, "too many attaches wait"));
        return;
    }
    leave_stage(incoming);
    enter_stage(incoming, true);
    match_accepts(attachments);
}

void attach_accept(struct peers *peers, struct attach_wait *wait)
{
    wait->outgoing = NULL;
    list_append(&peers->attachments->accepts, &wait->in_accepts);
    match_accepts(peers->attachments);
}

/* ---- A new link ---- */

static int answer(struct attach_setup *setup, const struct attach_message *request)
{
    struct attachments *attachments = setup->peers->attachments;
    struct dial_target targets[DIAL_TARGETS_MAX];

    if (request->type > ATTACH_REQUEST_HERE)
        return control_link_junk();
    if (attachments->ready_count >= ATTACH_BACKLOG) {
        attach_send(setup, ATTACH_REFUSAL);
        return fail(ECONNREFUSED, "%d attaches wait to be accepted", ATTACH_BACKLOG);
    }
    if (request->type == ATTACH_REQUEST && setup->link->is_tcp &&
        dial_targets_list_local(&attachments->local, &request->address, targets)) {
        attach_send(setup, ATTACH_GO_LOCAL);
        return 0;
    }
    int rc = attached_add(setup, request, true);
    if (rc == 0)
        path_setup_start(setup->peer);
    return rc;
}

static void on_received(struct control_link *link, const struct frame *frame, struct reader payload,
                        int fd)
{
    struct incoming_attach *incoming = link->owner;
    struct attach_message request;
    int rc = attach_message_read(&request, frame, payload);

    (void)fd;
    if (rc < 0 || (rc = answer(&incoming->setup, &request)) < 0)
        control_link_break(link, rc);
}

static void on_broken(struct control_link *link)
{
    struct incoming_attach *incoming = link->owner;

    log_say(incoming->setup.peers->log, LOG_DEBUG, "dropped an attach: %s", error_text());
    drop(incoming);
}

/* The oldest that has no path yet makes room, so silent ones keep nobody out. If that one was only
 * slow, it dials again. */
void attach_listener_take(struct peers *peers, struct connection connection)
{
    struct attachments *attachments = peers->attachments;
    struct control_link *link;

    if (attachments->arriving_count >= attachments->arriving_max)
        drop(incoming_at(attachments->arriving.next));
    if (attach_open_link(peers, connection, &link) < 0)
        return;
    struct incoming_attach *incoming = calloc(1, sizeof *incoming);
    if (!incoming) {
        control_link_close(link);
        return;
    }
    incoming->setup = (struct attach_setup){.peers = peers, .link = link, .settled = on_settled};
    enter_stage(incoming, false);
    link->received = on_received;
    link->broken = on_broken;
    link->owner = incoming;
}

/* ---- The handshake. A further connection of a pair goes on as one between ranks does. ---- */

static struct peers *peers_of(struct listener *listener)
{
    return container_of(listener, struct attachments, listener)->peers;
}

/* Returns false unless the caller has the ticket of a peer. */
static bool find_caller(const struct peers *peers, struct caller *caller)
{
    const struct peer *peer = attached_at(peers, caller->rank);

    if (!peer || !peer->connect.is_lower ||
        (peer->state != PEER_CONNECTED && !peer_resumes_goodbye(peer, caller->purpose)) ||
        caller->incarnation != peer->attached->identity.incarnation)
        return false;
    caller->incarnation = (uint32_t)peer->incarnation;
    return true;
}

static enum hello_status on_greeted(struct listener *listener, struct caller caller)
{
    struct peers *peers = peers_of(listener);

    if (caller.purpose.kind == PURPOSE_FIRST)
        return peers->leaving ? HELLO_LEAVING : HELLO_ACCEPTED;
    return find_caller(peers, &caller) ? link_listener_events.greeted(&peers->listener, caller)
                                       : HELLO_GAVE_UP;
}

static void on_accepted(struct listener *listener, struct connection connection,
                        struct caller caller)
{
    struct peers *peers = peers_of(listener);

    if (caller.purpose.kind == PURPOSE_FIRST && !peers->leaving)
        attach_listener_take(peers, connection);
    else if (find_caller(peers, &caller))
        link_listener_events.accepted(&peers->listener, connection, caller);
    else
        connection_close(&connection);
}

/* ---- Listening ---- */

static void append_address(char text[SETTING_TEXT_MAX], struct address address, int port)
{
    char item[ADDRESS_TEXT_MAX];

    address_set_port(&address, port);
    if (address_is_link_local(&address)) /* a zone means nothing on another host */
        address.v6.sin6_scope_id = 0;
    text_append(text, SETTING_TEXT_MAX, "%s%s", *text ? "," : "", address_text(&address, item));
}

/* Lists the fastest networks. Those that lead to no other host, such as loopback, are left out if
 * there are others: dialled from elsewhere, they could reach a different listener. */
static void write_address(const struct peer_address *own, char text[SETTING_TEXT_MAX])
{
    int port = address_port(own->addresses), count = 0;
    bool is_listed[PEER_IPS_MAX] = {false};

    if (own->advertised.size) {
        append_address(text, own->advertised, address_port(&own->advertised));
        count++;
    }
    for (; count < ATTACH_ADDRESSES_MAX; count++) {
        int best = -1;
        for (int i = 0; i < own->address_count; i++)
            if (!is_listed[i] && !address_is_loopback(&own->addresses[i]) &&
                own->networks[i].speed > (best < 0 ? 0 : own->networks[best].speed))
                best = i;
        if (best < 0)
            break;
        is_listed[best] = true;
        append_address(text, own->addresses[best], port);
    }
    if (count == 0)
        append_address(text, own->addresses[0], port);
}

static int listen_at_any_port(struct attachments *attachments)
{
    struct local_address *local = &attachments->local;
    int rc = local_address_listen_on_tcp(local);

    if (rc == 0 && !local->published.address_count)
        return fail(EADDRNOTAVAIL, "this host has no IP address: give the path of a socket");
    if (rc == 0)
        write_address(&local->published, attachments->address);
    return rc;
}

static int listen_at(struct attachments *attachments, const char *text)
{
    struct peer_address *own = &attachments->local.published;
    struct attach_address address;
    int rc = attach_address_parse(&address, text);

    if (rc < 0)
        return rc;
    if (address.count > 1)
        return fail(EINVAL, "\"%s\" is a list: give one address, or :PORT for all", text);
    int fd = host_port_listen(address.all);
    errno = -fd;
    if (fd == -EADDRINUSE)
        return fail(EADDRINUSE, "%s is in use by another process or a file: choose another address",
                    text);
    if (fd < 0)
        return fail_errno("cannot listen at %s", text);
    text_copy(attachments->address, sizeof attachments->address, text);
    if (!*address.all->host && own->address_count) {
        for (int i = 0; i < own->address_count; i++)
            address_set_port(&own->addresses[i], address.all->port);
        *attachments->address = '\0';
        write_address(own, attachments->address);
    }
    return listener_add(&attachments->listener, fd);
}

static int open_sockets(struct attachments *attachments, const char *address)
{
    int rc;

    if ((rc = listener_open(&attachments->listener)) < 0 ||
        (rc = address ? listen_at(attachments, address) : listen_at_any_port(attachments)) < 0 ||
        (rc = local_address_listen_on_unix(&attachments->local)) < 0)
        return rc;
    local_address_sweep(&attachments->local);
    return local_address_hand_over(&attachments->local, &attachments->listener);
}

int attach_listen(struct peers *peers, const char *address)
{
    static const struct listener_events events = {.greeted = on_greeted, .accepted = on_accepted};
    int rc = attachments_open(peers);

    if (rc < 0)
        return rc;
    struct attachments *attachments = peers->attachments;
    if (*attachments->address)
        return fail(EALREADY, "this job listens already, at %s", attachments->address);
    attachments->arriving_max = (int)earlier(fd_limit() / 4 + 1, ATTACH_BACKLOG);
    attachments->listener = (struct listener){.poller = &peers->worker->poller,
                                              .log = peers->log,
                                              .self = &attachments->identity,
                                              .events = &events,
                                              .peer_timeout = peers->settings->peer_timeout};
    if ((rc = open_sockets(attachments, address)) < 0) {
        attach_listener_stop(attachments);
        listener_close(&attachments->listener);
        return rc;
    }
    peers->manager.peers_expected += ATTACH_BACKLOG;
    return 0;
}

void attach_listener_stop(struct attachments *attachments)
{
    if (strchr(attachments->address, '/'))
        unlink(attachments->address); /* while we listen, so that it cannot be a successor's */
    *attachments->address = '\0';
    local_address_close(&attachments->local);
    list_each(node, &attachments->arriving)
        drop(incoming_at(node));
    list_each(node, &attachments->ready)
        drop(incoming_at(node));
}
