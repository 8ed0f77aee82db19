/* Passes the table down a tree. */
#include "bootstrap/tree.h"

#include "net/dialer.h"
#include "net/socket.h"

enum { FAN_OUT = 8, CHILDREN_MAX = 32 };
#define CONNECT_TIMEOUT SECOND
#define PASS_TIMEOUT (5 * SECOND)

struct tree_child {
    struct boot *boot;
    struct dialer *dialer;
    struct post post;
};

static void on_parent(struct post *post, enum post_event event)
{
    struct boot *boot = container_of(post, struct tree_node, from_parent)->boot;

    if (event == POST_RECEIVED && post->in.type == JOIN_TABLE && !boot->table.size) {
        boot_take_table(boot, post->in.body, post->in.size, false);
        post->in.body = NULL;
    }
    post_close(post);
}

static void on_accepted(struct listener *listener, int fd, int rank)
{
    struct tree_node *tree = container_of(listener, struct tree_node, listener);

    (void)rank;
    post_close(&tree->from_parent);
    post_open(&tree->from_parent, listener->poller, fd, LETTER_MAX, on_parent);
}

int tree_listen(struct tree_node *tree, struct boot *boot, const struct identity *self,
                struct address *address)
{
    static const struct listener_events events = {.accepted = on_accepted};
    const struct settings *settings = boot->settings;
    int fd, port = socket_listen_all(address, 1, settings->first_port, settings->last_port, &fd);

    if (port < 0)
        return port;
    address_set_port(address, port);
    tree->boot = boot;
    tree->listener = (struct listener){.poller = boot->poller,
                                       .log = boot->log,
                                       .self = self,
                                       .events = &events,
                                       .peer_timeout = settings->peer_timeout};
    int opened = listener_open(&tree->listener), added = listener_add(&tree->listener, fd);
    if (opened < 0 || added < 0)
        tree_close(tree);
    return opened < 0 ? opened : added;
}

void tree_close(struct tree_node *tree)
{
    listener_close(&tree->listener);
    post_close(&tree->from_parent);
}

static void on_child(struct post *post, enum post_event event)
{
    (void)event;
    post_close(post);
}

static void on_dialled(void *arg, const struct dial_result *result)
{
    struct tree_child *child = arg;
    struct boot *boot = child->boot;

    child->dialer = NULL;
    if (result->outcome != DIAL_CONNECTED)
        log_say(boot->log, LOG_INFO, "leaving a rank's table to the root: %s", result->why);
    else if (post_open(&child->post, boot->poller, result->fd, 0, on_child) == 0)
        post_send(&child->post,
                  (struct letter){JOIN_TABLE, boot->table.bytes, boot->table.length, -1});
}

static void dial_child(struct tree_child *child, struct boot *boot, const struct identity *self,
                       const struct address *address)
{
    struct dial dial = {.poller = boot->poller,
                        .self = self,
                        .rank = self->rank,
                        .connect_timeout = CONNECT_TIMEOUT,
                        .peer_timeout = PASS_TIMEOUT,
                        .done = on_dialled,
                        .arg = child};

    *child = (struct tree_child){.boot = boot};
    child->dialer = dialer_start(&dial, &(struct dial_target){.address = *address}, 1);
}

/* Ranks form a heap. We adopt the children of a child that is absent or takes no part. */
static int dial_children(struct tree_child *children, struct boot *boot,
                         const struct identity *self)
{
    int parents[CHILDREN_MAX] = {boot->rank}, parent_count = 1, count = 0;

    for (int i = 0; i < parent_count; i++) {
        int first = parents[i] * FAN_OUT + 1;
        for (int rank = first; rank < first + FAN_OUT && rank < boot->table.size; rank++) {
            struct table_entry entry = table_entry(&boot->table, rank);
            if (entry.in_tree && count < CHILDREN_MAX)
                dial_child(&children[count++], boot, self, &entry.tree);
            else if (!entry.in_tree && parent_count < CHILDREN_MAX)
                parents[parent_count++] = rank;
        }
    }
    return count;
}

void tree_send_table(struct boot *boot, const struct identity *self)
{
    struct tree_child children[CHILDREN_MAX];
    int64_t deadline = clock_after(PASS_TIMEOUT);
    int count = dial_children(children, boot, self);

    for (int i = 0; i < count; i++) {
        while ((children[i].dialer || children[i].post.poller) && clock_now() < deadline)
            poller_run(boot->poller, deadline);
        dialer_cancel(&children[i].dialer);
        post_close(&children[i].post);
    }
}
