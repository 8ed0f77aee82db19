/* Where a device needs both ranks to make progress, a packet that it has taken is not yet safe. So
 * each is kept until the other rank acknowledges it, and is repeated on the control link, whose
 * kernel needs neither rank, if its completion is late or the path is about to close. The receiver
 * takes whichever comes first. */
#include "transport/rdma/packet.h"

#include <stdlib.h>

#define PATIENCE (2 * MILLISECOND)
#define KEEP_FOR SECOND /* after that, an idle peer costs no memory again */

static struct tunnel *copy_at(struct list *node)
{
    return container_of(node, struct tunnel, out.link);
}

static void forget_acknowledged(struct packet_path *path)
{
    while (!list_empty(&path->repeats.copies) &&
           (uint16_t)(path->ledger.sent - copy_at(path->repeats.copies.next)->number) >
               ledger_outstanding(&path->ledger))
        free(copy_at(list_pop(&path->repeats.copies)));
}

static bool is_own_send(const struct packet_path *path, const struct work *work)
{
    return work->path == path && work->kind == WORK_SEND;
}

static void take_riders(struct packet_path *path, struct list *riders)
{
    struct hub *hub = path->hub;

    for (int i = 0; path->repeats.sends_out && i < hub->work_count; i++)
        if (is_own_send(path, &hub->works[i]))
            for (struct list *node; (node = list_pop(&hub->works[i].riders));)
                list_append(riders, node);
    list_each(node, &path->ready) {
        if (is_own_send(path, container_of(node, struct work, link))) {
            list_remove(node);
            work_done(hub, container_of(node, struct work, link), true);
        }
    }
}

void repeat_all(struct packet_path *path)
{
    struct list *copies = &path->repeats.copies, riders;

    forget_acknowledged(path);
    list_init(&riders);
    take_riders(path, &riders);
    path->repeats.stalled = path->repeats.sends_out;
    for (struct list *node; (node = list_pop(copies));)
        tunnel_send(path, copy_at(node));
    for (struct list *node; path->tunnel && (node = list_pop(&riders));)
        list_append(&path->tunnel->riders, node);
    riders_end(&riders, 0);
}

void repeat_promised(struct packet_path *path)
{
    struct list *copies = &path->repeats.copies;
    int count = 0, needed = 0;

    forget_acknowledged(path);
    list_each(node, copies) {
        count++;
        if (copy_at(node)->out.ends_one)
            needed = count;
    }
    for (struct list *node; (node = list_pop(copies)); needed--) {
        if (needed > 0)
            tunnel_send(path, copy_at(node));
        else
            free(copy_at(node));
    }
}

static void take_arrived(struct list *riders, uint16_t taken, struct list *arrived)
{
    list_each(node, riders) {
        if ((int16_t)(taken - container_of(node, struct outgoing, link)->done) > 0) {
            list_remove(node);
            list_append(arrived, node);
        }
    }
}

void repeat_confirm(struct packet_path *path, uint16_t taken)
{
    struct hub *hub = path->hub;
    struct list arrived;

    list_init(&arrived);
    if (path->tunnel)
        take_arrived(&path->tunnel->riders, taken, &arrived);
    for (int i = 0; path->repeats.sends_out && i < hub->work_count; i++)
        if (is_own_send(path, &hub->works[i]))
            take_arrived(&hub->works[i].riders, taken, &arrived);
    riders_end(&arrived, 0);
}

static void on_impatient(struct timer *timer)
{
    struct packet_path *path = container_of(timer, struct packet_path, repeats.late);
    struct repeats *repeats = &path->repeats;

    if (repeats->sends_done == repeats->done_then) /* this rank may be the one that was away */
        path->hub->carrier->poll(path->hub);
    if (!repeats->sends_out || repeats->stalled || path->stopped || path->draining)
        return;
    if (repeats->sends_done == repeats->done_then) {
        repeat_all(path);
        return;
    }
    repeats->done_then = repeats->sends_done;
    timer_start(&path->hub->engine->poller, timer, PATIENCE, on_impatient);
}

static void on_idle(struct timer *timer)
{
    struct packet_path *path = container_of(timer, struct packet_path, repeats.idle);

    if (path->stopped || path->draining)
        return;
    if (path->repeats.sent_then == path->ledger.sent) {
        repeat_all(path);
        return;
    }
    path->repeats.sent_then = path->ledger.sent;
    timer_start(&path->hub->engine->poller, timer, KEEP_FOR, on_idle);
}

void repeat_keep(struct packet_path *path, const uint8_t *bytes, size_t size, bool ends_one)
{
    struct poller *poller = &path->hub->engine->poller;
    struct repeats *repeats = &path->repeats;

    forget_acknowledged(path);
    struct tunnel *copy = tunnel_new(path, size);
    if (!copy)
        return;
    copy_bytes(copy->bytes, bytes, size);
    copy->number = (uint16_t)(path->ledger.sent - 1);
    copy->out.ends_one = ends_one;
    list_append(&repeats->copies, &copy->out.link);
    if (!timer_running(&repeats->idle))
        timer_start(poller, &repeats->idle, KEEP_FOR, on_idle);
    if (repeats->sends_out && !timer_running(&repeats->late)) {
        repeats->done_then = repeats->sends_done;
        timer_start(poller, &repeats->late, PATIENCE, on_impatient);
    }
}

void repeat_finish(struct packet_path *path)
{
    timer_stop(&path->repeats.late);
    timer_stop(&path->repeats.idle);
    for (struct list *node; (node = list_pop(&path->repeats.copies));)
        free(copy_at(node));
}
