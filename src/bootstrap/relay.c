/* Passes the table down a tree. */
#include "bootstrap/relay.h"

#include "net/dialer.h"
#include "net/socket.h"

enum { FAN_OUT = 8, CHILDREN_MAX = 32 };
#define CONNECT_TIMEOUT SECOND
#define PASS_TIMEOUT (5 * SECOND)

struct child {
    struct boot *boot;
    struct dialer *dialer;
    struct post post;
};

static void on_parent(struct post *post, enum post_event event)
{
    struct boot *boot = container_of(post, struct relay, from_parent)->boot;

    if (event == POST_RECEIVED && post->in.type == LETTER_TABLE && !boot->table.size) {
        boot_take_table(boot, post->in.body, post->in.size, false);
        post->in.body = NULL;
    }
    post_close(post);
}

static void on_accepted(struct listener *listener, int fd, int rank)
{
    struct relay *relay = container_of(listener, struct relay, listener);

    (void)rank;
    post_close(&relay->from_parent);
    post_open(&relay->from_parent, listener->poller, fd, LETTER_MAX, on_parent);
}

int relay_listen(struct relay *relay, struct boot *boot, const struct identity *self,
                 struct address *address)
{
    static const struct listener_events events = {.accepted = on_accepted};
    const struct settings *settings = boot->settings;
    int fd, port = socket_listen_all(address, 1, settings->first_port, settings->last_port, &fd);

    if (port < 0)
        return port;
    address_set_port(address, port);
    relay->boot = boot;
    relay->listener = (struct listener){.poller = boot->poller,
                                        .log = boot->log,
                                        .self = self,
                                        .events = &events,
                                        .peer_timeout = settings->peer_timeout};
    int opened = listener_open(&relay->listener), added = listener_add(&relay->listener, fd);
    if (opened < 0 || added < 0)
        relay_close(relay);
    return opened < 0 ? opened : added;
}

void relay_close(struct relay *relay)
{
    listener_close(&relay->listener);
    post_close(&relay->from_parent);
}

static void on_child(struct post *post, enum post_event event)
{
    (void)event;
    post_close(post);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct child *child = arg;
    struct boot *boot = child->boot;

    child->dialer = NULL;
    if (result->outcome != DIAL_CONNECTED)
        log_say(boot->log, LOG_INFO, "leaving a rank's table to the root: %s", result->why);
    else if (post_open(&child->post, boot->poller, result->fd, 0, on_child) == 0)
        post_send(&child->post,
                  (struct letter){LETTER_TABLE, boot->table.bytes, boot->table.length, -1});
}

static void dial_child(struct child *child, struct boot *boot, const struct identity *self,
                       const struct address *address)
{
    struct dial dial = {.poller = boot->poller,
                        .self = self,
                        .rank = self->rank,
                        .connect_timeout = CONNECT_TIMEOUT,
                        .peer_timeout = PASS_TIMEOUT,
                        .done = on_dialled,
                        .arg = child};

    *child = (struct child){.boot = boot};
    child->dialer = dialer_start(&dial, &(struct dial_target){.address = *address}, 1);
}

/* Ranks form a heap. We adopt the children of a child that is absent or takes no part. */
static int dial_children(struct child *children, struct boot *boot, const struct identity *self)
{
    int parents[CHILDREN_MAX] = {boot->rank}, parent_count = 1, count = 0;

    for (int i = 0; i < parent_count; i++) {
        int first = parents[i] * FAN_OUT + 1;
        for (int rank = first; rank < first + FAN_OUT && rank < boot->table.size; rank++) {
            struct listing listing = table_listing(&boot->table, rank);
            if (listing.has_relay && count < CHILDREN_MAX)
                dial_child(&children[count++], boot, self, &listing.relay);
            else if (!listing.has_relay && parent_count < CHILDREN_MAX)
                parents[parent_count++] = rank;
        }
    }
    return count;
}

void relay_pass_on(struct boot *boot, const struct identity *self)
{
    struct child children[CHILDREN_MAX];
    int64_t deadline = clock_after(PASS_TIMEOUT);
    int count = dial_children(children, boot, self);

    for (int i = 0; i < count; i++) {
        while ((children[i].dialer || children[i].post.poller) && clock_now() < deadline)
            poller_run(boot->poller, deadline);
        dialer_cancel(&children[i].dialer);
        post_close(&children[i].post);
    }
}
