/* Opens and closes one bulk path, at either end. */
#include "net/socket.h"
#include "peer/bulk_paths.h"
#include "util/fd.h"
#include "util/text.h"

/* A number is a serial, then the slot, and last whether the owner is the lower rank. */
enum { SERIAL_SHIFT = 5, CLIENT_MASK = (1 << SERIAL_SHIFT) - 1 };
_Static_assert(2 * PATHS_MAX == 1 << SERIAL_SHIFT, "a slot fits");

#define CONNECT_TIMEOUT (1500 * MILLISECOND) /* it outlasts one lost SYN */
/* For an idle connection, and one whose window is closed. One that is sending is noticed sooner. */
#define UNREACHABLE_AFTER (2 * SECOND)
/* The link looks again within this time. An answer may have been on its way at the first look. */
#define SECOND_LOOK (150 * MILLISECOND)

static void post(struct peer *peer, enum frame_type type, uint32_t number, struct reader payload)
{
    struct frame frame = {.type = (uint8_t)type,
                          .takes_none = peer->peers->settings->paths == 1,
                          .path_number = number};

    control_link_post(peer->link, frame, payload, -1);
}

static void set_state(struct bulk_path *bulk, enum bulk_state state)
{
    bulk->state = state;
    if (bulk->is_own)
        bulk_paths_note_change(bulk);
    bulk->peer->peers->events->bulk_changed(bulk);
}

/* ---- Closing ---- */

bool bulk_path_is_essential(const struct bulk_path *bulk)
{
    return bulk->bytes && !bulk->peer->peers->settings->reconnect;
}

void bulk_path_release(struct bulk_path *bulk)
{
    struct path *path = bulk->path;

    bulk->path = NULL;
    dialer_cancel(&bulk->dialer);
    if (path)
        path->transport->close(path);
    if (bulk->link) {
        socket_reset_on_close(bulk->link->watch.fd);
        control_link_close(bulk->link);
    }
    bulk->link = NULL;
    timer_stop(&bulk->step);
}

static void on_end_due(struct timer *timer)
{
    struct bulk_path *bulk = container_of(timer, struct bulk_path, step);
    bool is_over = !bulk->is_own || bulk->other_has_closed;

    bulk_path_release(bulk);
    if (bulk->failure.code)
        error_raise(&bulk->failure);
    if (!bulk->other_has_closed)
        post(bulk->peer, bulk->is_own ? FRAME_BULK_CLOSE : FRAME_BULK_CLOSED, bulk->number,
             reader_on_text(bulk->failure.code ? error_text() : ""));
    if (is_over) {
        set_state(bulk, BULK_CLOSED);
        error_clear(&bulk->failure);
    }
}

void bulk_path_end(struct bulk_path *bulk, int error)
{
    if (bulk->state == BULK_CLOSED || bulk->state == BULK_CLOSING)
        return;
    if (error)
        error_store(&bulk->failure, error);
    bulk->state = BULK_CLOSING;
    worker_call_soon(bulk->peer->peers->worker, &bulk->step, on_end_due);
}

/* ---- Opening ---- */

static void on_path_broken(struct path *path)
{
    bulk_path_end(path->opener, -ECONNRESET);
}

static void on_path_up(struct path *path)
{
    struct bulk_path *bulk = path->opener;

    if (bulk->state != BULK_OPENING)
        return;
    bulk->was_up = true;
    set_state(bulk, BULK_UP);
}

static int open_transport(struct bulk_path *bulk, struct path_params *params)
{
    const struct transport *transport = bulk->peer->path->transport;
    int fd = -1, rc = transport->open(params, &bulk->path, &fd);

    if (rc < 0)
        return rc;
    bulk->path->link = params->link;
    bulk->path->is_bulk = true;
    bulk->path->opener = bulk;
    bulk->path->broken = on_path_broken;
    bulk->path->trial_passed = on_path_up;
    if (transport->start_trial)
        return transport->start_trial(params, bulk->path);
    transport->confirm(bulk->path);
    on_path_up(bulk->path);
    return 0;
}

static int connect_qp(struct bulk_path *bulk, int port, int tries)
{
    struct path_params params = peer_path_params(bulk->peer);

    params.tries = tries;
    params.bulk = (struct bulk_params){(int)(bulk->number & CLIENT_MASK), port, bulk->is_own};
    return open_transport(bulk, &params);
}

static void on_link_broken(struct control_link *link)
{
    bulk_path_end(link->owner, fail(ECONNRESET, "its connection broke"));
}

static void on_still_silent(struct timer *timer)
{
    struct bulk_path *bulk = container_of(timer, struct bulk_path, step);

    if (bulk->link->is_silent && !bulk_path_is_essential(bulk))
        bulk_path_end(bulk, fail(ETIMEDOUT, "it has gone silent"));
}

static void on_link_changed(struct control_link *link)
{
    struct bulk_path *bulk = link->owner;

    if (link->is_silent && bulk->state != BULK_CLOSING)
        timer_start(&link->worker->poller, &bulk->step, SECOND_LOOK, on_still_silent);
}

static void on_control_frame(struct control_link *link, const struct frame *frame,
                             struct reader payload, int fd)
{
    (void)frame, (void)payload, (void)fd;
    control_link_break(link, control_link_junk());
}

/* The pair's first connection is on its network whatever the routes say. */
static bool takes_its_interface(const struct bulk_path *bulk, int fd)
{
    struct address from, to;

    if (!socket_local_address(fd, &from) || !socket_remote_address(fd, &to))
        return false;
    return address_same_ip(&from, &bulk->peer->link->local) ||
           networks_route_fits(bulk_paths_own_address(bulk->peer), &from, &to);
}

static int use_connection(struct bulk_path *bulk, struct connection connection)
{
    struct peers *peers = bulk->peer->peers;
    struct path_params params = peer_path_params(bulk->peer);
    int64_t timeout =
        peers->settings->reconnect ? UNREACHABLE_AFTER : peers->settings->peer_timeout;
    int rc = 0;

    /* The kernel gives out the lowest descriptor, so its number shows how many are in use. Bulk
     * paths get half of those that would be left if every rank had a link. */
    if (connection.fd >= (fd_limit() - peers->size) / 2)
        rc = fail(EMFILE, "rank %d keeps its remaining descriptors for other peers", peers->rank);
    else if (!takes_its_interface(bulk, connection.fd))
        rc = fail(EHOSTUNREACH, "rank %d would answer by another interface", peers->rank);
    if (rc < 0) {
        connection_close(&connection);
        return rc;
    }
    if ((rc = control_link_open(peers->worker, connection, timeout, &bulk->link)) < 0)
        return rc;
    bulk->link->owner = bulk;
    bulk->link->received = on_control_frame;
    bulk->link->broken = on_link_broken;
    bulk->link->changed = on_link_changed;
    params.link = bulk->link;
    return open_transport(bulk, &params);
}

static void end_if_failed(struct bulk_path *bulk, int rc)
{
    if (rc < 0)
        bulk_path_end(bulk, rc);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct bulk_path *bulk = arg;

    bulk->dialer = NULL;
    end_if_failed(bulk, result->outcome == DIAL_CONNECTED ? use_connection(bulk, result->connection)
                                                          : fail(EHOSTUNREACH, "%s", result->why));
}

static int dial(struct bulk_path *bulk, struct dial_target target)
{
    struct peers *peers = bulk->peer->peers;
    struct dial dial = {.poller = &peers->worker->poller,
                        .purpose = {PURPOSE_BULK, bulk->number},
                        .connect_timeout = CONNECT_TIMEOUT,
                        .peer_timeout = UNREACHABLE_AFTER,
                        .done = on_dialled,
                        .arg = bulk};

    destination_name_ends(bulk->peer, &dial);
    worker_poll_soon(peers->worker);
    bulk->dialer = dialer_start(&dial, &target, 1);
    return bulk->dialer ? 0 : fail_memory("a connection");
}

static void begin(struct bulk_path *bulk, uint32_t number)
{
    bulk->number = number;
    bulk->state = BULK_OPENING;
    bulk->was_up = bulk->other_has_closed = false;
    bulk->bytes = 0;
}

void bulk_path_open(struct bulk_path *bulk, const struct network *network, int tries)
{
    struct peer *peer = bulk->peer;
    uint32_t serial = (bulk->number >> SERIAL_SHIFT) + 1;
    uint8_t bytes[64];
    struct writer request = writer_on(bytes, sizeof bytes);

    begin(bulk, (serial << SERIAL_SHIFT | (uint32_t)bulk->slot << 1 | peer->connect.is_lower) &
                    PURPOSE_NUMBER_MAX);
    if (peer->path->transport != &tcp_transport) {
        put_number(&request, network->link, 1);
        put_number(&request, (uint64_t)tries & 0xff, 1);
        post(peer, FRAME_BULK_OPEN, bulk->number, reader_of(&request));
        end_if_failed(bulk, connect_qp(bulk, network->link, tries & 0xff));
    } else if (peer->attached ? destination_can_dial(peer) : tries % 2 == 0) {
        end_if_failed(bulk, dial(bulk, (struct dial_target){.address = network->to,
                                                            .source = network->from}));
    } else { /* which gets through a firewall that works one way */
        put_address(&request, &network->from);
        put_address(&request, &network->to);
        post(peer, FRAME_BULK_OPEN, bulk->number, reader_of(&request));
    }
}

/* ---- What the other rank asks for ---- */

/* It dials only between addresses that the two ranks have published. */
static int dial_back(struct bulk_path *bulk, struct reader request)
{
    const struct local_address *local = bulk_paths_own_address(bulk->peer);
    struct peer_address other;

    if (!destination_can_dial(bulk->peer) || !bulk_paths_peer_address(bulk->peer, &other) ||
        !other.address_count)
        return fail(EHOSTUNREACH, "it cannot be dialled");
    struct address to = get_address(&request, address_port(other.addresses));
    struct address from = get_address(&request, 0);
    const struct interface *own = interfaces_find(&local->interfaces, &from);
    if (request.bad || !own || !peer_address_has_ip(&other, &to) ||
        !peer_address_has_ip(&local->published, &from))
        return fail(EHOSTUNREACH, "the other end does not listen there");
    if (address_is_link_local(&to))
        to.v6.sin6_scope_id = own->index;
    return dial(bulk, (struct dial_target){.address = to, .source = own->address});
}

static int open_as_asked(struct bulk_path *bulk, struct reader request)
{
    if (bulk->peer->path->transport == &tcp_transport)
        return dial_back(bulk, request);
    int port = (int)get_number(&request, 1);
    return connect_qp(bulk, port, (int)get_number(&request, 1));
}

static bool is_ours(const struct peer *peer, uint32_t number)
{
    return (number & 1) == peer->connect.is_lower;
}

static struct bulk_path *find_own(const struct peer *peer, uint32_t number)
{
    struct bulk_path *bulk = peer->bulk ? peer->bulk->own[bulk_slot_of(number)] : NULL;

    return bulk && bulk->number == number ? bulk : NULL;
}

/* Serials wrap. A connection may be accepted late, after its owner has closed the path. */
static bool is_new(const struct bulk_path *bulk, uint32_t number)
{
    uint32_t ahead = (number - bulk->number) & PURPOSE_NUMBER_MAX;

    return bulk->state == BULK_CLOSED && ahead && ahead <= PURPOSE_NUMBER_MAX / 2;
}

void bulk_path_accept(struct peer *peer, struct connection connection, uint32_t number)
{
    bool is_own = is_ours(peer, number);
    struct bulk_path *bulk = NULL;

    if (bulk_paths_are_possible(peer) && peer->path->transport == &tcp_transport)
        bulk = is_own ? find_own(peer, number) : bulk_paths_incoming(peer, bulk_slot_of(number));
    if (bulk && !is_own && is_new(bulk, number))
        begin(bulk, number);
    if (bulk && bulk->number == number && bulk->state == BULK_OPENING && !bulk->dialer)
        end_if_failed(bulk, use_connection(bulk, connection));
    else
        connection_close(&connection);
}

static void receive_closed(struct bulk_path *bulk, bool takes_none, struct reader why)
{
    char text[ERROR_MAX];

    if (!bulk || bulk->state == BULK_CLOSED)
        return;
    text_from_bytes(text, sizeof text, why.at, why.left);
    bulk_path_end(bulk, fail(ECONNRESET, "%s", text));
    if (takes_none && !bulk->bytes) { /* which explains whatever this end has seen */
        bulk->peer->bulk->are_refused = true;
        error_store(&bulk->failure, fail(ECONNREFUSED, "it has paths=1"));
    }
    bulk->other_has_closed = true;
    worker_call_soon(bulk->peer->peers->worker, &bulk->step, on_end_due);
}

int bulk_path_receive(struct peer *peer, const struct frame *frame, struct reader payload)
{
    uint32_t number = frame->path_number & PURPOSE_NUMBER_MAX;

    if (peer->peers->leaving)
        return 0;
    if (!bulk_slot_of(number) || is_ours(peer, number) != (frame->type == FRAME_BULK_CLOSED))
        return control_link_junk();
    if (frame->type == FRAME_BULK_CLOSED) {
        receive_closed(find_own(peer, number), frame->takes_none, payload);
        return 0;
    }
    struct bulk_path *bulk =
        bulk_paths_are_possible(peer) ? bulk_paths_incoming(peer, bulk_slot_of(number)) : NULL;
    if (bulk && is_new(bulk, number)) {
        begin(bulk, number);
        if (frame->type == FRAME_BULK_OPEN)
            end_if_failed(bulk, open_as_asked(bulk, payload));
    }
    if (!bulk)
        post(peer, FRAME_BULK_CLOSED, number, reader_on_text("it takes no further path"));
    else if (frame->type == FRAME_BULK_CLOSE && bulk->number == number)
        bulk_path_end(bulk, 0);
    return 0;
}
