/* The event queue of a fabric with MSG endpoints. */
#include "ofi/cm/msg.h"
#include "util/sigpipe.h"
#include "util/text.h"

enum { CONNECTION_DATA_MAX = 256, EVENTS_AT_ONCE = 64 };
#define LOOK_EVERY (10 * MILLISECOND) /* at a queue without a descriptor */

static struct engine *engine_of(const struct ground *ground)
{
    return ground->owner->client.broker->engine;
}

/* An event may name an endpoint that has closed, so its context cannot be trusted. */
static struct bond *bond_with(const struct wu_fabric *fabric, const struct fid *endpoint)
{
    list_each(node, &fabric->client.ties) {
        struct bond *bond = container_of(node, struct tie, in_client)->state;
        if (bond && bond->route.endpoint && &bond->route.endpoint->fid == endpoint)
            return bond;
    }
    return NULL;
}

static bool take_error(struct ground *ground)
{
    char data[CONNECTION_DATA_MAX] = "", said[sizeof data], cause[ERROR_MAX] = "";
    struct fi_eq_err_entry entry = {.err_data = data, .err_data_size = sizeof data - 1};

    if (fi_eq_readerr(ground->events, &entry, 0) < 0)
        return false;
    struct bond *bond = bond_with(ground->owner, entry.fid);
    text_append(cause, sizeof cause, "%s", fi_strerror(entry.err));
    text_from_bytes(said, sizeof said, data, strlen(data));
    if (entry.err == FI_ECONNREFUSED && *said)
        text_append(cause, sizeof cause, " (%s)", said);
    if (bond)
        msg_on_failure(bond, cause);
    return true;
}

static ssize_t read_event(struct ground *ground, uint32_t *type, void *event, size_t size)
{
    NO_SIGPIPE; /* the provider may reject a request itself */

    return fi_eq_read(ground->events, type, event, size, 0);
}

static bool take_event(struct ground *ground)
{
    union {
        struct fi_eq_cm_entry entry;
        uint8_t bytes[sizeof(struct fi_eq_cm_entry) + CONNECTION_DATA_MAX];
    } event;
    uint32_t type;
    ssize_t size = read_event(ground, &type, &event, sizeof event);

    if (size < (ssize_t)sizeof event.entry)
        return size == -FI_EAVAIL && take_error(ground);
    struct bond *bond = bond_with(ground->owner, event.entry.fid);
    if (type == FI_CONNREQ)
        msg_on_request(ground->owner, event.entry.info,
                       reader_on(event.entry.data, (size_t)size - sizeof event.entry));
    else if (bond && type == FI_CONNECTED)
        msg_on_connected(bond);
    else if (bond && type == FI_SHUTDOWN)
        msg_on_failure(bond, "the other end shut it down");
    return true;
}

static void on_due(struct timer *timer);

static void take_events(struct ground *ground)
{
    struct fid *queue = &ground->events->fid;
    int count = 0;

    while (count < EVENTS_AT_ONCE && take_event(ground))
        count++;
    if (count)
        events_expect(ground);
    else if (ground->watch.fd < 0 || fi_trywait(ground->fabric, &queue, 1) != 0)
        timer_start(&engine_of(ground)->poller, &ground->timer, LOOK_EVERY, on_due);
}

static void on_due(struct timer *timer)
{
    take_events(container_of(timer, struct ground, timer));
}

static void on_readable(struct watch *watch, uint32_t events)
{
    (void)events;
    take_events(container_of(watch, struct ground, watch));
}

void events_expect(struct ground *ground)
{
    engine_soon(engine_of(ground), &ground->timer, on_due);
}

int events_open(struct ground *ground)
{
    struct fi_eq_attr with_fd = {.wait_obj = FI_WAIT_FD}, plain = {.wait_obj = FI_WAIT_NONE};
    struct fid_eq *queue;
    int rc, fd;

    if (ground->events)
        return 0;
    if (fi_eq_open(ground->fabric, &with_fd, &queue, NULL) < 0 &&
        (rc = fi_eq_open(ground->fabric, &plain, &queue, NULL)) < 0)
        return fail_fabric(rc, "rank %d cannot open an event queue of %s",
                           ground->owner->client.broker->rank, fabric_provider(ground->owner));
    ground->events = queue;
    if (fi_control(&queue->fid, FI_GETWAIT, &fd) == 0)
        poller_add(&engine_of(ground)->poller, &ground->watch, fd, EPOLLIN, on_readable);
    return 0;
}

void events_close(struct ground *ground)
{
    poller_remove(&engine_of(ground)->poller, &ground->watch); /* the descriptor is the queue's */
    timer_stop(&ground->timer);
    CLOSE_FID(ground->events);
}
