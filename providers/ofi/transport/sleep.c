/* How a rank sleeps on a station's queue, and is woken. */
#include "ofi/transport/station.h"
#include "util/fd.h"

#include <poll.h>

/* Without a descriptor, naps double in length from the first. They outlast a tick of the coarse
 * clock before they get long. */
#define FIRST_NAP (250 * MICROSECOND)
#define BUSY_NAP MILLISECOND
#define LAST_SHORT_NAP (8 * MILLISECOND)
#define LONG_NAP (100 * MILLISECOND)
#define TRANSFER_SPIN (2 * MILLISECOND)

enum { LISTED_MAX = 2 * LISTING_RANKS_MAX + 8 };

void sleep_unwatch(struct station *station)
{
    int fd = poller_remove(&station->hub.engine->poller, &station->watch);

    if (station->waking == BY_LIST)
        fd_close(&fd);
}

/* It stays readable until the next fi_trywait, so it is watched only during a sleep. */
static void on_readable(struct watch *watch, uint32_t events)
{
    struct station *station = container_of(watch, struct station, watch);

    (void)events;
    sleep_unwatch(station);
    hub_wake(&station->hub);
}

/* An epoll set of the descriptors that the provider polls now, or a negative errno. The first that
 * it lists only interrupts its own waits, and stays readable until it makes one. */
static int gather_listed(struct station *station)
{
    struct pollfd fds[LISTED_MAX];
    struct fi_wait_pollfd list = {.nfds = LISTED_MAX, .fd = fds};
    int rc = fi_control(&station->queue->fid, FI_GETWAIT, &list);
    int set = rc < 0 ? -1 : FD_OPEN(epoll_create1(EPOLL_CLOEXEC));

    for (const struct pollfd *each = fds + 1; set >= 0 && each < fds + list.nfds; each++) {
        struct epoll_event event = {.events = (each->events & POLLIN ? EPOLLIN : 0) |
                                              (each->events & POLLOUT ? EPOLLOUT : 0)};
        if (each->fd >= 0 && epoll_ctl(set, EPOLL_CTL_ADD, each->fd, &event) < 0)
            fd_close(&set);
    }
    return set < 0 ? -EIO : set;
}

static int watch_queue(struct station *station)
{
    struct poller *poller = &station->hub.engine->poller;

    if (station->waking == BY_DESCRIPTOR)
        return station->watch.fd >= 0
                   ? 0
                   : poller_add(poller, &station->watch, station->wait_fd, EPOLLIN, on_readable);
    sleep_unwatch(station);
    int set = gather_listed(station);
    int rc = set < 0 ? set : poller_add(poller, &station->watch, set, EPOLLIN, on_readable);
    if (rc < 0)
        fd_close(&set);
    return rc;
}

static void on_nap_over(struct timer *timer)
{
    struct station *station = container_of(timer, struct station, nap);

    station->nap_span = later(2 * station->nap_span, 2 * FIRST_NAP);
    if (station->nap_span > LAST_SHORT_NAP)
        station->nap_span = LONG_NAP;
    hub_wake(&station->hub);
}

void sleep_hear_bell(struct station *station)
{
    station->nap_span = 0;
    hub_wake(&station->hub);
}

/* The other rank may have to poll many times for one of our works, and sees no completion. */
static void ring_for_works(struct station *station)
{
    list_each(node, &station->hub.paths) {
        struct fabric_path *path = fabric_path_of(container_of(node, struct packet_path, in_hub));
        if (!list_empty(&path->posted))
            ring_bell(path);
    }
}

void sleep_expect_transfer(struct station *station)
{
    if (station->waking == BY_BELL)
        station->awake_until = clock_after(TRANSFER_SPIN);
}

static bool is_proving(const struct hub *hub)
{
    list_each(node, &hub->paths)
        if (!container_of(node, struct packet_path, in_hub)->path.events)
            return true;
    return false;
}

bool sleep_arm(struct hub *hub)
{
    struct station *station = station_of(hub);
    struct poller *poller = &hub->engine->poller;
    struct fid *queue = &station->queue->fid;

    if (queue_poll(hub) || (!hub->engine->crowded && clock_now() < station->awake_until))
        return false;
    int rc = station->waking == BY_BELL ? -FI_ENOSYS : fi_trywait(station->fabric, &queue, 1);
    if (rc == -FI_EAGAIN)
        return false;
    if (rc == 0)
        rc = watch_queue(station);
    if (station->waking == BY_BELL && station->works_out)
        ring_for_works(station);
    station->has_slept = true;
    int64_t span = rc == 0 ? NEVER : later(station->nap_span, FIRST_NAP);
    /* Retransmissions and hidden connections run on the provider's own clock. */
    if (station->works_out || !list_empty(&hub->starved) || !list_empty(&station->unposted) ||
        is_proving(hub) || (rc < 0 && station->waking != BY_BELL))
        span = earlier(span, BUSY_NAP);
    if (span != NEVER)
        timer_start(poller, &station->nap, span, on_nap_over);
    return true;
}
