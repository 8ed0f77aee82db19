/* The bootstrap client. It dials the server and sends its request, again and again if need be,
 * until it has the table from the server, from the tree, from its relay or from its host's leader.
 */
#include "bootstrap/client.h"

#include "bootstrap/host_group.h"
#include "bootstrap/join_relay.h"
#include "bootstrap/server.h"
#include "bootstrap/tree.h"
#include "net/socket.h"
#include "util/memfd.h"
#include "util/text.h"

#define FIRST_PAUSE MILLISECOND
#define CONNECT_TIMEOUT (3 * SECOND)
#define RELAY_CONNECT_TIMEOUT (3 * SECOND / 2) /* TCP repeats a lost SYN after a second */
#define GRACE (2 * SECOND) /* for the outcome, which is decided at the deadline, to arrive */

struct boot_client {
    struct boot *boot;
    const struct server_locator *server;
    struct identity identity;
    struct join_request request;
    uint8_t entry[TABLE_ENTRY_MAX];
    bool in_tree;
    struct tree_node tree;
    struct host_group group; /* if it is its host's leader */
    struct address leader;   /* all zeros unless it is a member, and dials that */
    int groups_tried;
    bool leader_is_full;
    struct join_relay relay; /* while it is connected to the server itself */
    struct referral referral;
    enum { NOT_REFERRED, REFERRED /* and dials its relay */, BACK_FROM_RELAY } referral_state;
    struct timer relay_silence;
    bool server_is_crowded;
    bool must_send; /* on this connection, its request has yet to go */
    struct dialer *dialer;
    struct framed_conn conn;
    struct timer limit;
    int64_t pause, dial_timeout;
    int requests_sent;
    bool was_sent_away; /* by the last answer */
    bool gone;          /* the last dial found no server of this job */
    /* The code is this attempt's: -EINPROGRESS, -EAGAIN, or the join's result. The detail is the
     * last thing seen of the server, which may be from an earlier attempt. */
    struct error outcome;
};

struct join_request join_request_of(const struct boot *boot)
{
    const struct settings *settings = boot->settings;
    struct join_request request = {.rank = settings->rank,
                                   .size = settings->size,
                                   .min_size = settings->min_size,
                                   .slot = -1,
                                   .time_left = boot->deadline - clock_now()};

    secret_random(request.client_id, CLIENT_ID_SIZE);
    secret_sign(settings->key, boot->secret, SECRET_SIZE, request.key_fingerprint);
    return request;
}

static bool is_relayed(const struct boot_client *client)
{
    return client->referral_state == REFERRED;
}

static void hang_up(struct boot_client *client)
{
    dialer_cancel(&client->dialer);
    join_relay_close(&client->relay);
    framed_close(&client->conn);
    timer_stop(&client->relay_silence);
    if (is_relayed(client)) {
        client->referral_state = BACK_FROM_RELAY;
        client->pause = 0;
    }
}

/* Stores the error, since other callbacks may run before the loop sees it. */
static void end_attempt(struct boot_client *client, int result)
{
    error_store(&client->outcome, result);
    hang_up(client);
}

/* Without the empty request, its leader or relay would take this rank for dead. */
static void fall_back(struct boot_client *client)
{
    framed_send(&client->conn, JOIN_REQUEST, 0, NULL, 0);
    end_attempt(client, fail(EAGAIN, "it does not answer"));
}

static void on_relay_silent(struct timer *timer)
{
    fall_back(container_of(timer, struct boot_client, relay_silence));
}

static void expect_heartbeat(struct boot_client *client)
{
    timer_start(client->boot->poller, &client->relay_silence, RELAY_SILENCE_MAX, on_relay_silent);
}

/* The timer only wakes the poller. Loops ask whether it is still running. */
static void on_limit(struct timer *timer)
{
    (void)timer;
}

static void extend_limit(struct boot_client *client, int64_t grace)
{
    struct boot *boot = client->boot;

    timer_start(boot->poller, &client->limit, boot->deadline + grace - clock_now(), on_limit);
}

/* A rank in the tree retries only in case the tree fails, so it waits longer each time. */
static void schedule_retry(struct boot_client *client, int64_t interval)
{
    int64_t intervals =
        client->in_tree ? earlier(2L * client->requests_sent, RETRY_INTERVALS_MAX) : 1;
    int64_t left = client->boot->deadline - clock_now();

    client->pause = later(interval, earlier(intervals * interval, left));
    extend_limit(client, GRACE + 4 * interval);
}

static int take_answer(struct boot_client *client, struct framed_message *message)
{
    struct reader reader = reader_on(message->body, message->size);
    int number = message->number;
    char text[ERROR_MAX];
    void *bytes = message->body;

    switch (message->type) {
    case JOIN_TABLE:
        message->body = NULL;
        return boot_take_table(client->boot, bytes, message->size, false);
    case JOIN_SHARED_TABLE:
        if (message->fd < 0 || number < 1)
            return fail(EMFILE, "no descriptor is left for the table of ranks: raise ulimit -n");
        int rc = memfd_attach(message->fd, (size_t)number, (size_t)number, false, &bytes);
        return rc < 0 ? rc : boot_take_table(client->boot, bytes, (size_t)number, true);
    case JOIN_RETRY:
        client->request.slot = number;
        client->was_sent_away = true;
        schedule_retry(client, (int64_t)get_number(&reader, 4) * MILLISECOND);
        return fail(EAGAIN, "it %s", number < 0 ? "has closed the join" : "gave no outcome");
    case JOIN_REFUSED:
        text_from_bytes(text, sizeof text, reader.at, reader.left);
        return fail(number > 0 && number < 4096 && number != EAGAIN && number != EINPROGRESS
                        ? number
                        : EPROTO,
                    "%s", text);
    default:
        return fail(EPROTO, "%s sent something unknown", client->server->name);
    }
}

/* A rank that had to use the socket inherited from `wireup run` is in a network namespace of its
 * own, where loopback leads to no other rank. Its connection is a socket pair, which has no name.
 */
static bool is_socket_pair(int fd)
{
    struct address peer = {.size = sizeof peer.local};

    return getpeername(fd, &peer.any, &peer.size) == 0 && peer.size <= sizeof(sa_family_t);
}

static struct root_route route_of(int fd, uint32_t features)
{
    struct root_route route = {.features = features};

    if (is_socket_pair(fd))
        route.features &= ~(uint32_t)SERVER_ALL_LOCAL;
    socket_local_address(fd, &route.own);
    socket_remote_address(fd, &route.root);
    return route;
}

/* This needs a route, since only the server knows whether all ranks are on one host. */
static int make_entry(struct boot_client *client, const struct root_route *route)
{
    struct boot *boot = client->boot;
    struct writer writer = writer_on(client->entry, sizeof client->entry);
    bool local = route->features & SERVER_ALL_LOCAL;

    boot->join.own = route->own;
    int rc = boot_make_address(boot, local ? REACH_LOCAL : REACH_ANYWHERE);
    if (rc < 0)
        return rc;
    struct table_entry entry = {.peer_address = boot->own_address,
                                .tree = route->own,
                                .rank_address = route->own,
                                .root_address = route->root};
    entry.in_tree = route->features & SERVER_USES_TREE && route->own.size && !client->leader.size &&
                    (local || !address_is_loopback(&entry.tree)) &&
                    !address_is_link_local(&entry.tree) &&
                    tree_listen(&client->tree, boot, &client->identity, &entry.tree) == 0;
    client->in_tree = entry.in_tree;
    put_table_entry(&writer, &entry);
    client->request.entry = reader_of(&writer);
    return 0;
}

static void send_own_request(struct boot_client *client)
{
    uint8_t bytes[JOIN_REQUEST_MAX];
    struct writer writer = writer_on(bytes, sizeof bytes);

    client->request.time_left = client->boot->deadline - clock_now();
    client->requests_sent++;
    put_join_request(&writer, &client->request);
    framed_send(&client->conn, JOIN_REQUEST, 0, bytes, writer.size);
}

/* The members go first, so that any answer to the leader shows that the server has read them. */
static void send_request(struct boot_client *client)
{
    client->must_send = false;
    host_group_report(&client->group, &client->conn, true);
    send_own_request(client);
    error_store(&client->outcome, fail(EINPROGRESS, "it gave no outcome, so it may be stopped"));
    if (!client->request.has_table)
        extend_limit(client, GRACE + 4 * boot_retry_interval(client->request.size));
}

static int take_route(struct boot_client *client, struct framed_message *message)
{
    struct reader reader = reader_on(message->body, message->size);
    struct root_route route = get_root_route(&reader);

    if (reader.bad || client->request.entry.left)
        return fail(EAGAIN, "this host's leader sent something unknown");
    int rc = make_entry(client, &route);
    client->must_send = rc == 0;
    return rc;
}

/* The members are served before the connection closes, so that the server hears of it there. */
static void serve_members(struct boot_client *client)
{
    if (!client->boot->table.size)
        return;
    host_group_deliver(&client->group);
    host_group_report(&client->group, &client->conn, false);
}

static void on_not_taken(struct boot_client *client, const struct framed_message *message)
{
    if (message->number)
        join_relay_pass_down(&client->relay, message);
    else if (message->size == CLIENT_ID_SIZE &&
             memcmp(message->body, client->request.client_id, CLIENT_ID_SIZE) == 0)
        fall_back(client); /* the server will say why */
    else
        host_group_dismiss(&client->group, reader_on(message->body, message->size));
}

/* A relay and its children stay connected, until the server is told that all have the table. */
static void on_outcome(struct boot_client *client, struct framed_message *message)
{
    bool tree_was_quicker = client->boot->table.size && message->type != JOIN_RETRY;
    int rc = tree_was_quicker ? 0 : take_answer(client, message);

    if (rc == 0)
        serve_members(client);
    if (rc == 0 && join_relay_has_children(&client->relay))
        join_relay_send_table(&client->relay);
    else if (rc < 0 || !is_relayed(client))
        end_attempt(client, rc);
}

static bool on_answer(struct framed_conn *conn, struct framed_message *message)
{
    struct boot_client *client = container_of(conn, struct boot_client, conn);
    int rc;

    if (message->type == JOIN_NOT_TAKEN) {
        on_not_taken(client, message);
    } else if (message->type == JOIN_HEARTBEAT && is_relayed(client)) {
        expect_heartbeat(client);
    } else if (message->type == JOIN_PASSED_ON && client->request.has_table) {
        end_attempt(client, 0);
    } else if (message->type == JOIN_RETRY && client->leader.size) {
        client->leader_is_full = true;
        end_attempt(client, fail(EAGAIN, "it does not answer"));
    } else if (message->type == JOIN_ROUTE && client->leader.size) {
        if ((rc = take_route(client, message)) < 0)
            end_attempt(client, rc);
    } else {
        on_outcome(client, message);
    }
    return true;
}

/* A rank without memory for the table does not try again: the server counts it as answered. */
static void on_server_ended(struct framed_conn *conn, enum framed_end why)
{
    end_attempt(container_of(conn, struct boot_client, conn),
                why == FRAMED_NO_MEMORY ? fail_memory("the table of ranks")
                                        : fail(EAGAIN, "it hung up"));
}

/* Makes this rank's entry, at its first contact with the server. */
static int learn_route(struct boot_client *client, const struct dial_result *result)
{
    if (client->request.entry.left)
        return 0;
    struct root_route route = route_of(result->connection.fd, result->features);
    int rc = make_entry(client, &route);

    host_group_set_route(&client->group, &route);
    return rc;
}

/* A member has no request until its leader has sent the route. */
static int use_connection(struct boot_client *client, const struct dial_result *result)
{
    static const struct framed_protocol protocol = {.last_type = JOIN_PASSED_ON,
                                                    .body_max = FRAMED_BODY_MAX,
                                                    .receive = on_answer,
                                                    .ended = on_server_ended};
    struct connection connection = result->connection;
    bool is_server = !client->leader.size && !is_relayed(client);
    int rc = is_server ? learn_route(client, result) : 0;

    if (rc < 0) {
        connection_close(&connection);
        return rc;
    }
    client->must_send = !client->leader.size;
    client->server_is_crowded = result->features & SERVER_IS_CROWDED;
    rc = framed_open_socket(&client->conn, client->boot->poller, connection, &protocol);
    if (is_server) {
        join_relay_open(&client->relay, client->boot, &client->conn);
    } else if (is_relayed(client)) {
        send_root_route(&client->conn, &client->referral.seen);
        expect_heartbeat(client);
    }
    return rc;
}

static void take_referral(struct boot_client *client, const struct dial_result *result)
{
    struct connection connection = result->connection;
    struct reader reader = reader_on(result->referral, REFERRAL_SIZE);
    int rc = learn_route(client, result);

    connection_close(&connection);
    end_attempt(client, rc < 0 ? rc : fail(EAGAIN, "it gave no outcome"));
    client->referral = get_referral(&reader);
    client->referral_state = reader.bad ? BACK_FROM_RELAY : REFERRED;
    client->pause = 0;
}

static int explain(const struct server_locator *server, const struct dial_result *result)
{
    if (result->outcome == DIAL_WRONG_KEY)
        return fail(EACCES, "%s refused this process: %s. Give every rank the same key",
                    server->name, result->why);
    if (result->outcome == DIAL_WRONG_VERSION)
        return fail(EPROTONOSUPPORT, "%s refused this process: %s. Use one release of wireup",
                    server->name, result->why);
    if (result->outcome == DIAL_CANNOT_ENCRYPT)
        return fail(EPROTONOSUPPORT, "cannot connect to %s: %s", server->name, result->why);
    if (result->outcome < DIAL_DROPPED && !server->may_be_late)
        return fail(EHOSTUNREACH, "cannot reach %s: %s. %s", server->name, result->why,
                    server->advice);
    return fail(EAGAIN, "%s", result->why);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct boot_client *client = arg;

    client->dialer = NULL;
    client->gone = result->outcome < DIAL_DROPPED && result->outcome != DIAL_TIMED_OUT;
    if (result->outcome == DIAL_REFERRED) {
        take_referral(client, result);
        return;
    }
    if (result->outcome != DIAL_CONNECTED && is_relayed(client))
        log_say(client->boot->log, LOG_INFO, "going back to the root, since the relay at %s",
                result->why);
    int rc = result->outcome == DIAL_CONNECTED           ? use_connection(client, result)
             : client->leader.size || is_relayed(client) ? fail(EAGAIN, "it does not answer")
                                                         : explain(client->server, result);
    if (rc < 0)
        end_attempt(client, rc);
}

/* The server takes a relay's word only for a rank that has come no other way. */
static enum purpose_kind purpose_of_dial(const struct boot_client *client)
{
    if (is_relayed(client))
        return PURPOSE_RELAYED;
    return client->referral_state == NOT_REFERRED && !client->requests_sent &&
                   client->boot->deadline - clock_now() >= REFERRAL_MARGIN
               ? PURPOSE_REFERABLE
               : PURPOSE_FIRST;
}

static int dial_server(struct boot_client *client)
{
    struct boot *boot = client->boot;
    struct dial_target targets[DIAL_TARGETS_MAX] = {
        {.address = is_relayed(client) ? client->referral.relay : client->leader}};
    int count = targets->address.size ? 1 : client->server->locate(client->server->arg, targets);
    struct dial dial = {.poller = boot->poller,
                        .self = &client->identity,
                        .rank = boot->handshake_id,
                        .purpose.kind = purpose_of_dial(client),
                        .connect_timeout =
                            is_relayed(client)
                                ? RELAY_CONNECT_TIMEOUT
                                : earlier(CONNECT_TIMEOUT, boot->settings->join_timeout / 2),
                        .peer_timeout = boot->settings->peer_timeout,
                        .done = on_dialled,
                        .arg = client};

    if (count < 0) /* a name may resolve later, but an unknown zone is a mistake */
        return count == -ENODEV ? -EINVAL : -EAGAIN;

    if (is_relayed(client))
        expect_heartbeat(client);
    client->dialer = dialer_start(&dial, targets, count);
    return client->dialer ? -EINPROGRESS : fail_memory("dialling the root");
}

static bool still_waiting(const struct boot_client *client)
{
    return timer_running(&client->limit) &&
           (client->request.has_table || !client->boot->table.size);
}

/* A member stops waiting for its leader while there is still time to ask the server itself. */
static int64_t leader_deadline(const struct boot_client *client)
{
    const struct boot *boot = client->boot;

    return client->leader.size
               ? boot->deadline - earlier(CONNECT_TIMEOUT, boot->settings->join_timeout / 4)
               : NEVER;
}

/* Sends what is due on an open connection. Returns when to look again. */
static int64_t send_pending(struct boot_client *client)
{
    bool may_be_sent_away = client->server_is_crowded && !client->request.has_table;
    int64_t due = may_be_sent_away ? host_group_settles_at(&client->group) : 0;

    if (!client->conn.poller)
        return NEVER;
    if (client->must_send && clock_now() < due)
        return due;
    if (client->must_send)
        send_request(client);
    else
        host_group_report(&client->group, &client->conn, false);
    return NEVER;
}

static void try_once(struct boot_client *client)
{
    const struct framed_conn *conn = &client->conn;
    int64_t dial_deadline = clock_after(client->dial_timeout);

    client->outcome.code = dial_server(client);
    if (client->outcome.code != -EINPROGRESS)
        end_attempt(client, client->outcome.code);
    while (client->outcome.code == -EINPROGRESS && still_waiting(client)) {
        int64_t due = earlier(send_pending(client), leader_deadline(client));
        /* Another program that never answers at one address must not keep us from the others. */
        if (client->dialer && clock_now() >= dial_deadline) {
            client->dial_timeout *= 2;
            client->outcome.code = -EAGAIN;
        } else if (clock_now() >= leader_deadline(client)) {
            fall_back(client);
        } else if (client->request.has_table && conn->poller && !framed_busy(conn) &&
                   !conn->send_error) {
            end_attempt(client, 0); /* an acknowledgement gets no answer */
        } else {
            poller_run(client->boot->poller, earlier(due, client->dialer ? dial_deadline : NEVER));
        }
    }
    dialer_cancel(&client->dialer);
    client->leader = (struct address){0};
}

/* A leader that was sent away comes back early for members that have come or gone since. */
static void back_off(struct boot_client *client, int64_t span)
{
    for (int64_t end = clock_after(span); still_waiting(client);) {
        bool has_news = client->was_sent_away && client->group.has_news;
        int64_t due = earlier(end, has_news ? host_group_settles_at(&client->group) : NEVER);
        if (clock_now() >= due)
            break;
        poller_run(client->boot->poller, due);
    }
    client->was_sent_away = false;
}

/* Becomes the leader or a member of this host's next group, if the job has groups. */
static void enter_group(struct boot_client *client)
{
    struct boot *boot = client->boot;

    client->leader_is_full = false;
    if (client->server->takes_groups &&
        host_group_locate(boot, client->server->name, client->groups_tried++, &client->leader) &&
        host_group_open(&client->group, boot, &client->identity, &client->leader) == 0)
        client->leader = (struct address){0};
}

static int await_table(struct boot_client *client)
{
    struct boot *boot = client->boot;
    int64_t backoff = FIRST_PAUSE;

    extend_limit(client, 0);
    while (still_waiting(client)) {
        client->pause = backoff;
        backoff = earlier(2 * backoff, boot_retry_interval(client->request.size));
        try_once(client);
        if (client->outcome.code != -EAGAIN && client->outcome.code != -EINPROGRESS)
            break;
        if (client->leader_is_full)
            enter_group(client);
        else
            back_off(client, client->pause);
    }
    if (boot->table.size)
        return 0;
    if (client->outcome.code != -EAGAIN && client->outcome.code != -EINPROGRESS)
        return error_raise(&client->outcome);
    return fail(ETIMEDOUT, "missing %s after join_timeout (%g s): %s. %s", client->server->name,
                in_seconds(boot->settings->join_timeout), error_detail(&client->outcome),
                client->server->advice);
}

/* The server waits until it knows that every rank has the table. It knows that if it sent the table
 * itself, or when a waiting client closes its connection. But only a client's first request is sure
 * to have been read by now. */
static bool closing_acknowledges(struct boot_client *client)
{
    if (client->conn.poller)
        poller_run(client->boot->poller, 0); /* the server may have asked for a retry */
    return client->outcome.code == 0 || (client->conn.poller && client->requests_sent == 1 &&
                                         !client->must_send && !framed_busy(&client->conn));
}

/* Dials once more to say that the tree has delivered; otherwise the server would wait for this rank
 * until the deadline. All ranks do this at once, so the server may be slow. */
static void acknowledge_table(struct boot_client *client)
{
    int64_t overdue = later(clock_now() - client->boot->deadline, 0);

    client->request.has_table = true;
    extend_limit(client, overdue + CONNECT_TIMEOUT + GRACE);
    for (int64_t pause = FIRST_PAUSE; still_waiting(client);) {
        try_once(client);
        if (client->outcome.code != -EAGAIN || client->gone)
            break;
        pause = earlier(2 * pause, boot_retry_interval(client->boot->table.size));
        back_off(client, pause);
    }
    hang_up(client);
}

/* Passes the table on, and sees to it that the server hears that this rank has it. */
static void finish_join(struct boot_client *client)
{
    bool stays = is_relayed(client) || join_relay_has_children(&client->relay);
    bool is_acknowledged = !stays && closing_acknowledges(client);

    if (!stays)
        hang_up(client);
    if (is_relayed(client)) {
        client->request.has_table = true;
        send_own_request(client);
    }
    if (client->in_tree)
        tree_send_table(client->boot, &client->identity);
    if (stays) {
        join_relay_finish(&client->relay);
        while (is_relayed(client))
            poller_run(client->boot->poller, NEVER);
        is_acknowledged = closing_acknowledges(client);
        hang_up(client);
    }
    if (!is_acknowledged)
        acknowledge_table(client);
}

int boot_client_join(struct boot *boot, const struct server_locator *server)
{
    struct boot_client client = {.boot = boot,
                                 .server = server,
                                 .identity.rank = boot->handshake_id,
                                 .identity.encrypt = boot->settings->encrypt,
                                 .request = join_request_of(boot),
                                 .dial_timeout = CONNECT_TIMEOUT + SECOND};

    memcpy(client.identity.key, boot->secret, SECRET_SIZE);
    error_store(&client.outcome, fail(EINPROGRESS, "it does not answer"));
    client.tree.relay = &client.relay;
    enter_group(&client);
    int rc = await_table(&client);
    tree_close(&client.tree);
    serve_members(&client);
    if (rc == 0)
        finish_join(&client);
    hang_up(&client);
    host_group_close(&client.group);
    timer_stop(&client.limit);
    error_clear(&client.outcome);
    return rc;
}
