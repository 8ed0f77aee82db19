/* What the paths of one device share: works with their send buffers, and the seats. */
#include "transport/rdma/packet.h"
#include "util/secret.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { RECALL_EVERY = 8, GROW_AFTER = 64 /* tunnelled packets */, SEATS_AT_ONCE = 4 };
#define QUIET_ENOUGH (20 * MILLISECOND)

static size_t own_memory(const struct hub *hub)
{
    return PROBE_SIZE + (size_t)hub->work_count * hub->packet_size;
}

size_t hub_memory(const struct hub *hub)
{
    return own_memory(hub) +
           (size_t)(hub->first_seats * SEAT_PACKETS + SPARE_RECEIVES) * hub->packet_size;
}

static int add_seats(struct hub *hub, int count, int spare)
{
    int rc = hub->carrier->add_receives(hub, count * SEAT_PACKETS + spare);

    if (rc == 0) {
        hub->seats += count;
        hub->free_seats += count;
    }
    return rc;
}

int hub_open(struct hub *hub)
{
    list_init(&hub->paths);
    list_init(&hub->starved);
    list_init(&hub->free_works);
    hub->by_rank = calloc((size_t)hub->size, sizeof(struct packet_path *));
    hub->works = calloc((size_t)hub->work_count, sizeof *hub->works);
    void *memory =
        mmap(NULL, own_memory(hub), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    hub->memory = memory == MAP_FAILED ? NULL : memory;
    if (!hub->by_rank || !hub->works || !hub->memory)
        return fail_memory("send buffers");
    secret_random(hub->memory + PROBE_SIZE - 8, 8);
    for (int i = 0; i < hub->work_count; i++) {
        hub->works[i].buffer = hub->memory + PROBE_SIZE + (size_t)i * hub->packet_size;
        list_init(&hub->works[i].riders);
        list_append(&hub->free_works, &hub->works[i].link);
    }
    if (!(hub->probe = hub->carrier->pin(hub, hub->memory, PROBE_SIZE, PIN_REMOTE_READ)) ||
        !(hub->buffers = hub->carrier->pin(hub, hub->memory + PROBE_SIZE,
                                           own_memory(hub) - PROBE_SIZE, PIN_LOCAL_WRITE)))
        return -ENOMEM;
    return add_seats(hub, hub->first_seats, SPARE_RECEIVES);
}

void hub_close(struct hub *hub)
{
    if (hub->probe)
        hub->probe->release(hub->probe);
    if (hub->buffers)
        hub->buffers->release(hub->buffers);
    if (hub->memory)
        munmap(hub->memory, own_memory(hub));
    free(hub->works);
    free(hub->by_rank);
}

void hub_wake(struct hub *hub)
{
    if (!list_empty(&hub->paths))
        engine_heat(&container_of(hub->paths.next, struct packet_path, in_hub)->path);
}

struct pin *packet_pin(struct path *base, void *memory, size_t size, unsigned rights)
{
    struct hub *hub = packet_path_of(base)->hub;
    struct pin *pin = hub->carrier->pin(hub, memory, size, rights);

    if (pin) {
        pin->domain = hub;
        pin->next = NULL;
    } else if (errno != EFAULT && !hub->warned) { /* EFAULT: it is read-only, or device memory */
        hub->warned = true;
        log_say(hub->log, LOG_WARNING, "%s. Until then, what does not fit is copied", error_text());
    }
    return pin;
}

/* ---- Works ---- */

void packet_path_starve(struct packet_path *path)
{
    if (!list_linked(&path->starved))
        list_append(&path->hub->starved, &path->starved);
}

struct work *work_new(struct packet_path *path, enum work_kind kind)
{
    struct list *node = list_pop(&path->hub->free_works);

    if (!node) {
        packet_path_starve(path);
        return NULL;
    }
    struct work *work = container_of(node, struct work, link);
    work->kind = kind;
    work->local = work->buffer;
    work->pin = path->hub->buffers;
    work->path = path;
    work->access = NULL;
    path->works_out++;
    path->repeats.sends_out += kind == WORK_SEND;
    list_append(&path->ready, node);
    return work;
}

void work_gone(struct work *work)
{
    riders_end(&work->riders, 0);
}

void work_done(struct hub *hub, struct work *work, bool succeeded)
{
    struct packet_path *path = work->path;

    if (path && succeeded) {
        path->works_out--;
        if (work->kind == WORK_SEND) {
            path->repeats.sends_done++;
            path->repeats.stalled &= --path->repeats.sends_out > 0;
            work_gone(work);
        } else {
            accesses_part_done(work);
        }
    } else if (path) { /* closing the path fails them */
        for (struct list *node; (node = list_pop(&work->riders));)
            list_append(&path->path.queue, node);
    }
    work->path = NULL;
    list_append(hub->free_works.next, &work->link); /* first, while it is in the cache */
}

/* ---- Seats ---- */

static struct packet_path *find_quiet_holder(struct hub *hub)
{
    struct packet_path *found = NULL;
    int64_t now = clock_now();

    list_each(node, &hub->paths) {
        struct packet_path *path = container_of(node, struct packet_path, in_hub);
        if (path->ledger.seat != SEAT_TAKEN || path->ledger.news || !path->path.events)
            continue;
        if (path->taken_then != path->ledger.taken) {
            path->taken_then = path->ledger.taken;
            path->quiet_since = now;
        } else if (now - path->quiet_since > QUIET_ENOUGH &&
                   (!found || path->quiet_since < found->quiet_since)) {
            found = path;
        }
    }
    return found;
}

/* A quiet peer gives its seat up first. The pool grows only for a sender that stays busy. */
void seats_ask(struct packet_path *path)
{
    struct hub *hub = path->hub;
    struct packet_path *quiet;

    if (path->ledger.seat != SEAT_NONE)
        return;
    if (!hub->free_seats && path->tunnelled % RECALL_EVERY == 0 &&
        (quiet = find_quiet_holder(hub))) {
        ledger_recall_seat(&quiet->ledger);
        engine_defer(&quiet->path);
    }
    if (!hub->free_seats && ++path->tunnelled % GROW_AFTER == 0 &&
        hub->seats + SEATS_AT_ONCE <= hub->seats_max && add_seats(hub, SEATS_AT_ONCE, 0) < 0) {
        hub->seats_max = hub->seats;
        log_say(hub->log, LOG_WARNING,
                "%s. Until then, only %d ranks at a time send small messages to this one over RDMA",
                error_text(), hub->seats);
    }
    if (hub->free_seats) {
        hub->free_seats--;
        path->tunnelled = 0;
        path->quiet_since = clock_now();
        ledger_give_seat(&path->ledger);
    }
}
