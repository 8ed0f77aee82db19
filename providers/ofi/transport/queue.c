/* The data path: posting, and completions. */
#include "ofi/transport/station.h"
#include "util/sigpipe.h"

#include <rdma/fi_rma.h>

#define LEAST_PATIENCE (5 * SECOND) /* one part of a transfer may be large */

_Static_assert(sizeof(struct fi_context2) <= sizeof((struct work){0}.scratch), "room for context");

/* ---- Posting ---- */

/* A rank that has had to sleep since it last sent suggests that the other one sleeps now. */
static inline void ring_for_sending(struct fabric_path *path)
{
    if (UNLIKELY(path->station->has_slept)) {
        path->station->has_slept = false;
        path->rang_at = 0;
    }
    ring_bell(path);
}

/* Whether nothing large can be between us and the other rank. */
static inline bool is_clear(const struct fabric_path *path)
{
    const struct ledger *ledger = &path->packets.ledger;

    return !path->transfers && ledger->sent - path->bulk_until >= ledger_outstanding(ledger);
}

bool queue_inject(struct packet_path *base, const void *bytes, size_t size)
{
    struct fabric_path *path = fabric_path_of(base);
    NO_SIGPIPE_IF(path->station->is_soft_iwarp);

    if (path->reads_out || (base->hub->repeats && base->works_out) ||
        (path->station->quirks->queues && !is_clear(path)) ||
        fi_inject(path->endpoint, bytes, size, path->address) != 0)
        return false;
    ring_for_sending(path);
    return true;
}

static ssize_t post_work(struct fabric_path *path, struct work *work)
{
    NO_SIGPIPE_IF(path->station->is_soft_iwarp);
    struct iovec local = {work->local, work->size};
    struct fi_rma_iov remote = {work->address, work->size, work->key};
    void **descriptor = &fabric_pin_of(work->pin)->descriptor;

    if (work->kind == WORK_SEND) {
        if (work->size > path->station->hub.inject_max)
            path->bulk_until = path->packets.ledger.sent;
        return fi_sendmsg(path->endpoint,
                          &(struct fi_msg){&local, descriptor, 1, path->address, work, 0},
                          path->station->send_flags);
    }
    if (work->kind == WORK_READ && work->access && work->access->is_write) { /* confirm_write */
        local = (struct iovec){work->buffer, 1};
        remote = (struct fi_rma_iov){path->packets.probe_address, 1, path->packets.probe_key};
        descriptor = &fabric_pin_of(path->station->hub.buffers)->descriptor;
    }
    struct fi_msg_rma access = {&local, descriptor, 1, path->address, &remote, 1, work, 0};
    return work->kind == WORK_WRITE
               ? fi_writemsg(path->endpoint, &access, FI_COMPLETION | FI_DELIVERY_COMPLETE)
               : fi_readmsg(path->endpoint, &access, FI_COMPLETION);
}

static const char *name_of(const struct work *work)
{
    return work->kind == WORK_SEND ? "send" : work->kind == WORK_WRITE ? "write" : "read";
}

static void fail_path(struct packet_path *path, const char *what, int error)
{
    packet_path_fail(path, fail(path->proved ? ECONNRESET : EHOSTUNREACH,
                                "a %s of %s on rank %d failed: %s", what,
                                fabric_provider(station_of(path->hub)->client), path->hub->rank,
                                fi_strerror(error)));
}

static bool has_work(void *arg)
{
    struct fabric_path *path = arg;

    if (path->has_moved)
        vigil_renew(client_tie(&path->station->client->client, path->packets.rank));
    path->has_moved = false;
    return path->is_watched = !list_empty(&path->packets.ready) || path->packets.parts_out;
}

/* Once a connection has failed, some providers give -FI_EAGAIN for ever, or never end an access. */
static void watch_work(struct fabric_path *path)
{
    if (path->is_watched || !path->packets.proved)
        return;
    struct tie *tie = client_tie(&path->station->client->client, path->packets.rank);
    path->is_watched = true;
    vigil_start(tie, later(tie->broker->settings->peer_timeout, LEAST_PATIENCE),
                "has completed no work", has_work, path);
}

void queue_post(struct packet_path *base)
{
    struct fabric_path *path = fabric_path_of(base);

    list_each(node, &base->ready) {
        struct work *work = container_of(node, struct work, link);
        ssize_t rc =
            path->reads_out && work->kind != WORK_READ ? -FI_EAGAIN : post_work(path, work);
        if (rc == -FI_EAGAIN || work->kind != WORK_SEND)
            watch_work(path);
        if (rc < 0 && rc != -FI_EAGAIN)
            fail_path(base, name_of(work), (int)-rc);
        if (rc < 0)
            break;
        path->station->works_out++;
        path->reads_out += path->station->is_soft_iwarp && work->kind == WORK_READ;
        list_remove(node);
        list_append(&path->posted, node);
    }
    if (list_empty(&base->ready))
        ring_for_sending(path);
    else
        ring_bell(path);
}

/* ---- Completions ---- */

static inline struct work *work_at(struct hub *hub, void *context)
{
    return (uintptr_t)context - (uintptr_t)hub->works < (size_t)hub->work_count * sizeof *hub->works
               ? context
               : NULL;
}

/* iWARP completes a write as it leaves. A read that follows it is answered once it has landed. The
 * read is of the peer's probe, since the memory that was written may not be readable. */
static void confirm_write(struct work *work)
{
    work->kind = WORK_READ;
    list_append(&work->path->ready, &work->link);
    engine_defer(&work->path->path);
}

static inline void finish_work(struct station *station, struct work *work, bool succeeded)
{
    bool is_wanted = work->path && fabric_path_of(work->path)->endpoint;

    station->works_out -= is_wanted;
    if (is_wanted) {
        struct fabric_path *path = fabric_path_of(work->path);
        path->has_moved = true;
        path->reads_out -= station->is_soft_iwarp && work->kind == WORK_READ;
    }
    list_remove(&work->link);
    if (work->kind == WORK_WRITE && station->is_iwarp && succeeded && is_wanted)
        confirm_write(work);
    else
        work_done(&station->hub, work, succeeded && is_wanted);
}

/* It is posted again in the next poll, when the answer to its packet is on its way. */
static inline void reuse(struct station *station, struct slot *slot)
{
    if (slot->bank->endpoint)
        list_append(&station->unposted, &slot->link);
}

static bool take_error(struct station *station)
{
    struct fi_cq_err_entry entry = {0};

    if (fi_cq_readerr(station->queue, &entry, 0) != 1)
        return false;
    struct work *work = work_at(&station->hub, entry.op_context);
    struct slot *slot = work ? NULL : banks_find(station, entry.op_context);
    int error = entry.err < 0 ? -entry.err : entry.err;
    if (work && work->path)
        fail_path(work->path, name_of(work), error);
    if (work)
        finish_work(station, work, false);
    else if (slot && slot->bank->path)
        fail_path(&slot->bank->path->packets, "receive", error);
    else if (slot)
        reuse(station, slot);
    return true;
}

static void reclaim(struct station *station)
{
    for (struct list *node; (node = list_pop(&station->retired_works));)
        work_done(&station->hub, container_of(node, struct work, link), false);
    banks_free_retired(station);
    station->has_retired = false;
}

/* A buffer that is refused stays listed, and is tried again. */
static inline void post_receives(struct station *station)
{
    struct bank *bank;
    int rc = banks_post(station, &bank);

    if (LIKELY(rc == 0))
        return;
    if (bank->path) {
        fail_path(&bank->path->packets, "receive", -rc);
    } else if (!station->has_warned) {
        station->has_warned = true;
        log_say(station->hub.log, LOG_WARNING, "%s refuses a receive buffer: %s",
                fabric_provider(station->client), fi_strerror(-rc));
    }
}

static inline ssize_t read_queue(struct station *station, struct fi_cq_msg_entry *entries)
{
    NO_SIGPIPE_IF(station->is_soft_iwarp && station->endpoint); /* ofi_rxm sends as it progresses */

    return fi_cq_read(station->queue, entries, COMPLETIONS_AT_ONCE);
}

bool queue_poll(struct hub *hub)
{
    struct station *station = station_of(hub);
    struct fi_cq_msg_entry entries[COMPLETIONS_AT_ONCE];

    if (!list_empty(&station->unposted))
        post_receives(station);
    ssize_t count = read_queue(station, entries);
    if (count <= 0) {
        if (UNLIKELY(count == -FI_EAVAIL))
            return take_error(station);
        if (UNLIKELY(station->has_retired))
            reclaim(station);
        return false;
    }
    for (ssize_t i = 0; i < count; i++) {
        struct work *work = work_at(hub, entries[i].op_context);
        struct slot *slot = entries[i].op_context;
        if (work) {
            finish_work(station, work, true);
        } else if (slot) {
            hub_receive(hub, slot->buffer, min_size(entries[i].len, hub->packet_size));
            reuse(station, slot);
        }
    }
    station->nap_span = 0;
    return true;
}

void queue_detach(struct fabric_path *path)
{
    struct station *station = path->station;
    bool are_dropped = fabric_drops_peers(station->client);

    for (struct list *node; (node = list_pop(&path->posted));) {
        station->works_out--;
        if (are_dropped)
            list_append(&station->retired_works, node);
    }
    station->has_retired = true;
    if (path->bank)
        bank_retire(station, path->bank);
    path->bank = NULL;
    path->endpoint = NULL;
}
