/* A packet path's life: its hello, its trial, its turn in the engine, and its end. */
#include "transport/rdma/packet.h"
#include "util/secret.h"

#include <stdlib.h>
#include <wireup/wireup.h>

#define LONGEST_TRIAL (5 * SECOND)

void packet_path_init(struct packet_path *path, const struct transport *transport,
                      const struct pairing *pairing)
{
    *path = (struct packet_path){
        .rank = pairing->other_rank,
        .link = pairing->link,
        .trial_limit = earlier(later(pairing->settings->peer_timeout, SECOND), LONGEST_TRIAL)};
    path_init(&path->path, transport, pairing->link->path.engine);
    list_init(&path->ready);
    list_init(&path->accesses);
    list_init(&path->accessing);
    list_init(&path->early);
    list_init(&path->repeats.copies);
    list_init(&path->in_hub);
    list_init(&path->starved);
    secret_random(&path->secret, sizeof path->secret);
}

void packet_path_attach(struct packet_path *path, struct hub *hub)
{
    path->hub = hub;
    path->path.domain = hub->has_rma ? hub : NULL;
    path->path.unpinned_max = hub->packet_size;
    path->path.fences = path->path.revokes = true;
    hub->by_rank[path->rank] = path;
    list_append(&hub->paths, &path->in_hub);
    engine_heat(&path->path);
}

/* ---- The trial: each end reads a page of the other's. ---- */

static uint64_t value_of_probe(const uint8_t *page)
{
    struct reader end = reader_on(page + PROBE_SIZE - 8, 8);

    return get_number(&end, 8);
}

int packet_path_hello(struct packet_path *path, void *hello)
{
    struct writer writer = writer_on(hello, WU_HELLO_MAX);
    struct hub *hub = path->hub;

    if (hub->free_seats) {
        hub->free_seats--;
        path->ledger.seat = SEAT_TAKEN;
        path->quiet_since = clock_now();
    }
    put_number(&writer, path->secret, 4);
    put_number(&writer, path->ledger.seat == SEAT_TAKEN, 1);
    put_number(&writer, hub->probe->address, 8);
    put_number(&writer, hub->probe->key, 8);
    put_number(&writer, value_of_probe(hub->memory), 8);
    return (int)writer.size;
}

static void pass_trial(struct packet_path *path)
{
    timer_stop(&path->timer);
    path->proved = true;
    path->path.proved(&path->path, path->path.keeper);
}

static void on_trial_over(struct timer *timer)
{
    struct packet_path *path = container_of(timer, struct packet_path, timer);

    path->hub->carrier->poll(path->hub);
    if (!path->proved)
        packet_path_fail(path, fail(EHOSTUNREACH, "a trial read got no answer in %g s",
                                    in_seconds(path->trial_limit)));
}

void packet_path_start(struct packet_path *path, struct reader hello)
{
    path->their_secret = (uint32_t)get_number(&hello, 4);
    path->ledger.has_seat = get_number(&hello, 1);
    path->probe_address = get_number(&hello, 8);
    path->probe_key = get_number(&hello, 8);
    path->probe_value = get_number(&hello, 8);
    if (hello.bad) {
        packet_path_fail(path, fail(EPROTO, "rank %d sent a malformed hello", path->rank));
    } else if (!path->hub->has_rma) {
        pass_trial(path);
    } else {
        if (path->hub->acts_alone)
            timer_start(&path->hub->engine->poller, &path->timer, path->trial_limit, on_trial_over);
        path->wants_probe = true;
        engine_heat(&path->path);
        engine_defer(&path->path);
    }
}

void packet_path_probed(struct packet_path *path, const uint8_t *bytes)
{
    if (path->stopped)
        return;
    if (value_of_probe(bytes) != path->probe_value)
        packet_path_fail(path, fail(EIO, "a trial read brought the wrong bytes"));
    else if (!path->proved)
        pass_trial(path);
    else
        path->fenced = path->hub->engine->news = true;
}

/* ---- In the engine ---- */

bool packet_poll(struct path *base)
{
    struct packet_path *path = packet_path_of(base);
    struct hub *hub = path->hub;
    bool moved = UNLIKELY(path->early_count) && packets_take_early(path);

    if (hub->polled_in == hub->engine->passes)
        return moved;
    hub->polled_in = hub->engine->passes;
    moved |= hub->carrier->poll(hub);
    for (struct list *node; (node = list_pop(&hub->starved));)
        engine_defer(&container_of(node, struct packet_path, starved)->path);
    return moved;
}

bool packet_arm(struct path *base)
{
    struct packet_path *path = packet_path_of(base);

    if (path->early_count && packets_take_early(path))
        return false;
    if (list_linked(&path->starved) && may_have_gone(path))
        return false;
    return !list_linked(&base->dirty) && path->hub->carrier->arm(path->hub);
}

/* ---- The end ---- */

/* A read is answered after the sends before it have arrived. */
bool packet_drain(struct path *base)
{
    struct packet_path *path = packet_path_of(base);
    struct hub *hub = path->hub;
    bool fences = hub->has_rma && hub->acts_alone;

    if (hub->repeats) {
        repeat_promised(path);
        if (!path->draining && path->ledger.taken)
            packets_send_receipt(path);
        path->draining = true;
        return !path->tunnel;
    }
    if (path->stopped || !ledger_outstanding(&path->ledger))
        return true;
    if (!path->draining) {
        path->draining = true;
        path->wants_probe = fences;
        engine_heat(base);
        engine_defer(base);
    }
    return !path->tunnel && (fences ? path->fenced : !path->works_out);
}

static void on_grace_over(struct timer *timer)
{
    struct packet_path *path = container_of(timer, struct packet_path, timer);

    path_break(&path->path, fail(ECONNRESET, "%s", path->why ? path->why : "its path broke"));
}

void packet_path_fail(struct packet_path *path, int error)
{
    if (path->stopped)
        return;
    path->stopped = path->path.engine->news = true;
    timer_stop(&path->timer);
    if (path->route && path->advice && !path->proved)
        error_set("RDMA from rank %d to rank %d fails: %s (%s). %s", path->hub->rank, path->rank,
                  error_text(), path->route, path->advice);
    else if (path->route)
        error_set("%s (%s)", error_text(), path->route);
    if (!path->proved) {
        path_break(&path->path, error);
        return;
    }
    path->why = strdup(error_text());
    timer_start(&path->path.engine->poller, &path->timer, EXPLANATION_GRACE, on_grace_over);
}

static void leave_hub(struct packet_path *path, struct hub *hub)
{
    for (struct list *node; (node = list_pop(&path->ready));)
        work_done(hub, container_of(node, struct work, link), false);
    for (int i = 0; i < hub->work_count; i++) {
        if (hub->works[i].path != path)
            continue;
        for (struct list *node; (node = list_pop(&hub->works[i].riders));)
            list_append(&path->path.queue, node);
        hub->works[i].path = NULL;
    }
    hub->by_rank[path->rank] = NULL;
    hub->free_seats += path->ledger.seat != SEAT_NONE;
    list_remove(&path->in_hub);
    list_remove(&path->starved);
    hub_wake(hub); /* this may have been the one that polled it */
}

void packet_path_stop(struct packet_path *path)
{
    path->stopped = true;
    path->path.events = NULL;
}

void packet_path_finish(struct packet_path *path)
{
    if (path->hub)
        leave_hub(path, path->hub);
    packets_drop_tunnel(path);
    packets_drop_early(path);
    repeat_finish(path);
    accesses_drop(path);
    path_finish(&path->path);
    timer_stop(&path->timer);
    free(path->why);
}
