/* The attaching end: dials the listener, again and again if need be, until it has been accepted. */
#include "peer/attach.h"
#include "util/text.h"

#include <stdlib.h>

#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE (250 * MILLISECOND)
#define CONNECT_TIMEOUT (2 * SECOND)
#define GRACE (250 * MILLISECOND) /* for a better network of the listener's to answer */

struct outgoing_attach {
    struct attach_setup setup;
    struct attach_wait *wait;
    struct dialer *dialer;
    struct timer retry, limit;
    int64_t pause;
    struct error last_failure;
    const char *text; /* the listener's address, which follows `targets` */
    int target_count;
    struct dial_target targets[];
};

static void dial_listener(struct timer *timer);

static void attach_free(struct outgoing_attach *attach)
{
    attached_abandon(&attach->setup);
    list_remove(&attach->setup.in_stage);
    dialer_cancel(&attach->dialer);
    timer_stop(&attach->retry);
    timer_stop(&attach->limit);
    error_clear(&attach->last_failure);
    free(attach);
}

void attach_cancel(struct attach_wait *wait)
{
    if (wait->outgoing)
        attach_free(wait->outgoing);
    else
        list_remove(&wait->in_accepts);
}

void attach_dial_stop(struct attachments *attachments)
{
    list_each(node, &attachments->outgoing)
        attach_free(container_of(node, struct outgoing_attach, setup.in_stage));
}

/* ---- Failures. Each takes its cause from the error text. ---- */

static void give_up(struct outgoing_attach *attach, int error)
{
    error_set("cannot attach to %s: %s", attach->text, error_text());
    attach->wait->done(attach->wait, NULL, error);
    attach_free(attach);
}

static void try_again(struct outgoing_attach *attach)
{
    error_store(&attach->last_failure, -EHOSTUNREACH);
    attached_abandon(&attach->setup);
    dialer_cancel(&attach->dialer);
    timer_start(&attach->setup.peers->worker->poller, &attach->retry, attach->pause, dial_listener);
    attach->pause = earlier(2 * attach->pause, LONGEST_PAUSE);
}

static void on_limit(struct timer *timer)
{
    struct outgoing_attach *attach = container_of(timer, struct outgoing_attach, limit);
    double seconds = in_seconds(attach->setup.peers->settings->join_timeout);

    if (attach->setup.link || attach->setup.peer)
        error_set("it has not accepted within join_timeout (%g s): it must call wu_accept, and "
                  "wait or poll",
                  seconds);
    else
        error_set("%s, for join_timeout (%g s). Check that a process there has called wu_listen "
                  "and is inside a call, and that no firewall blocks the port",
                  attach->last_failure.code ? error_detail(&attach->last_failure)
                                            : "it does not answer",
                  seconds);
    give_up(attach, -EHOSTUNREACH);
}

static int explain_wrong_key(const struct attachments *attachments)
{
    if (*attachments->default_key)
        return fail(EACCES,
                    "it has another key. This process has the default key: copy the listener's "
                    "~/.config/wireup/key to %s, or give both the same key_file",
                    attachments->default_key);
    return fail(EACCES, "it has another key: give both processes the same key or key_file");
}

static void on_settled(struct attach_setup *setup, struct peer *peer)
{
    struct outgoing_attach *attach = container_of(setup, struct outgoing_attach, setup);

    if (!peer_is_gone(peer)) {
        attach->wait->done(attach->wait, peer, 0);
        attach_free(attach);
    } else if (error_raise(&peer->failure) == -EHOSTUNREACH) { /* no transport suits both */
        give_up(attach, -EHOSTUNREACH);
    } else {
        error_set("it closed the connection before it accepted");
        try_again(attach);
    }
}

/* ---- The link ---- */

static void dial(struct outgoing_attach *attach, const struct dial_target *targets, int count,
                 void (*done)(void *, const struct dial_result *))
{
    struct peers *peers = attach->setup.peers;
    struct dial dial = {.poller = &peers->worker->poller,
                        .self = &peers->attachments->identity,
                        .rank = ATTACH_ID,
                        .connect_timeout = CONNECT_TIMEOUT,
                        .peer_timeout = peers->settings->peer_timeout,
                        .grace = GRACE,
                        .done = done,
                        .arg = attach};

    attach->dialer = dialer_start(&dial, targets, count);
    worker_poll_soon(peers->worker);
}

static void on_dialled_locally(void *arg, const struct dial_result *result)
{
    struct outgoing_attach *attach = arg;

    attach->dialer = NULL;
    if (result->outcome == DIAL_CONNECTED) {
        attach_dial_take(attach->wait, result->connection);
    } else if (result->outcome == DIAL_DROPPED) { /* it is busy: no reason to settle for TCP */
        error_set("%s", result->why);
        try_again(attach);
    } else {
        attach_send(&attach->setup, ATTACH_REQUEST_HERE);
    }
}

static int take_answer(struct outgoing_attach *attach, const struct attach_message *answer)
{
    struct attach_setup *setup = &attach->setup;
    struct dial_target targets[DIAL_TARGETS_MAX];

    if (attach->dialer || answer->type < ATTACH_WELCOME)
        return control_link_junk();
    if (answer->type == ATTACH_WELCOME)
        return attached_add(setup, answer, false);
    if (answer->type == ATTACH_REFUSAL)
        return fail(ECONNREFUSED,
                    "%d attaches wait for its wu_accept already, which is the limit: try later",
                    ATTACH_BACKLOG);
    if (!setup->link->is_tcp)
        return control_link_junk();
    dial(attach, targets,
         dial_targets_list_local(&setup->peers->attachments->local, &answer->address, targets),
         on_dialled_locally);
    return attach->dialer ? 0 : fail_memory("dialling");
}

static void on_received(struct control_link *link, const struct frame *frame, struct reader payload,
                        int fd)
{
    struct attach_message answer;
    int rc = attach_message_read(&answer, frame, payload);

    (void)fd;
    if (rc < 0 || (rc = take_answer(link->owner, &answer)) < 0)
        control_link_break(link, rc);
}

static void on_broken(struct control_link *link)
{
    if (link->failure.code == -ECONNRESET) {
        error_set("it closed the connection");
        try_again(link->owner);
    } else {
        give_up(link->owner, link->failure.code);
    }
}

void attach_dial_take(struct attach_wait *wait, struct connection connection)
{
    struct outgoing_attach *attach = wait->outgoing;
    struct attach_setup *setup = &attach->setup;
    struct peers *peers = setup->peers;
    struct control_link *link;
    int rc = attach_open_link(peers, connection, &link);

    if (rc < 0) {
        give_up(attach, rc);
        return;
    }
    struct control_link *first = setup->link;
    timer_stop(&attach->retry);
    link->received = on_received;
    link->broken = on_broken;
    link->owner = attach;
    setup->link = link;
    attach_send(setup, ATTACH_REQUEST);
    if (first)
        control_link_close(first);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct outgoing_attach *attach = arg;

    attach->dialer = NULL;
    error_set("%s", result->why);
    if (result->outcome == DIAL_CONNECTED)
        attach_dial_take(attach->wait, result->connection);
    else if (result->outcome == DIAL_WRONG_KEY)
        give_up(attach, explain_wrong_key(attach->setup.peers->attachments));
    else if (result->outcome == DIAL_WRONG_VERSION)
        give_up(attach, fail(EPROTONOSUPPORT, "%s. Use one release of wireup", result->why));
    else if (result->outcome == DIAL_CANNOT_ENCRYPT)
        give_up(attach, -EPROTONOSUPPORT);
    else
        try_again(attach);
}

static void dial_listener(struct timer *timer)
{
    struct outgoing_attach *attach = container_of(timer, struct outgoing_attach, retry);

    dial(attach, attach->targets, attach->target_count, on_dialled);
    if (!attach->dialer)
        give_up(attach, fail_memory("dialling"));
}

int attach_start(struct peers *peers, const struct attach_targets *targets,
                 struct attach_wait *wait)
{
    size_t targets_size = (size_t)targets->count * sizeof *targets->all;
    size_t text_size = strlen(targets->text) + 1;
    int rc = attachments_open(peers);

    if (rc < 0)
        return rc;
    struct outgoing_attach *attach = malloc(sizeof *attach + targets_size + text_size);
    if (!attach)
        return fail_memory("an attach");
    *attach = (struct outgoing_attach){.setup = {.peers = peers, .settled = on_settled},
                                       .wait = wait,
                                       .pause = FIRST_PAUSE,
                                       .target_count = targets->count};
    memcpy(attach->targets, targets->all, targets_size);
    attach->text = memcpy(attach->targets + targets->count, targets->text, text_size);
    list_append(&peers->attachments->outgoing, &attach->setup.in_stage);
    wait->outgoing = attach;
    timer_start(&peers->worker->poller, &attach->limit, peers->settings->join_timeout, on_limit);
    worker_call_soon(peers->worker, &attach->retry, dial_listener);
    return 0;
}
