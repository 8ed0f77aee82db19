/* A multicast transport, UDP or verbs, and its endpoints, each of which carries one group's
 * datagrams. It knows nothing of ranks, headers or probes, and apart from `open` and `close` it
 * never waits. A failure is a negative errno, with an error text. */
#ifndef WIREUP_MCAST_TRANSPORT_H
#define WIREUP_MCAST_TRANSPORT_H

#include "net/group_address.h"
#include "peer/peer.h"

enum { DATAGRAM_HEADER = 20, BURST_MAX = 64, MCAST_DEVICE_MAX = 80 };

/* Also what a caller may wait for: room to send, and input. */
enum group_role { ROLE_NONE, ROLE_SEND, ROLE_RECEIVE, ROLE_BOTH };

/* The only hosts that a receiver of a source-specific group hears. Linux allows a socket 10. */
enum { SOURCE_FILTER_MAX = 8 };

struct source_filter {
    struct address addresses[SOURCE_FILTER_MAX];
    int count; /* 0 for any source */
};

struct mcast_request {
    struct peers *peers; /* for the settings, the log and the peer addresses */
    struct group_address address;
    enum group_role role; /* never ROLE_NONE */
    const uint8_t *roles; /* of every rank; NULL if standalone, when anyone may be listening */
    bool forced;          /* the caller has named this transport */
    unsigned interface;   /* for verbs: the one that UDP would take, or 0 */
    struct source_filter filter; /* for UDP */
};

/* Datagram i is header i, and then the i-th `each` bytes of `data`. Only the last may be short. */
struct burst {
    const uint8_t (*headers)[DATAGRAM_HEADER];
    const uint8_t *data;
    size_t size, each;
    int count; /* 1 to BURST_MAX */
};

/* One datagram, or several in a row that are `each` bytes long but for the last. */
struct mcast_packet {
    const uint8_t *bytes;
    uint32_t size, each;
    uint32_t drops; /* what `drops` would have said as it came in */
    /* Only for a standalone group over UDP; otherwise NULL and 0: */
    const struct address *source;
    int64_t arrived_at; /* by the kernel, in nanoseconds of CLOCK_REALTIME */
};

struct mcast_endpoint {
    const struct mcast_transport *transport;
    int fd;            /* see `arm` */
    size_t max_size;   /* of a datagram with its header, as far as this host knows */
    size_t backlog;    /* how many of that size can wait here unread */
    unsigned per_drop; /* the most datagrams that one drop stands for; 0 if none are counted */
    char device[MCAST_DEVICE_MAX];
};

struct mcast_transport {
    /* Joins the group. Not collective. The network need not be forwarding yet on return. */
    int (*open)(const struct mcast_request *request, struct mcast_endpoint **endpoint);
    void (*close)(struct mcast_endpoint *endpoint);

    /* Returns how many of the first datagrams it took, 0 if it has no room. Keeps no pointer. */
    int (*send)(struct mcast_endpoint *endpoint, const struct burst *burst);

    /* Returns how many it found, at most BURST_MAX. Their bytes stay until the next `receive`. They
     * may include this rank's own. */
    int (*receive)(struct mcast_endpoint *endpoint, struct mcast_packet packets[BURST_MAX]);

    /* Comes before a sleep. Returns the epoll events of `fd` that will announce room (ROLE_SEND) or
     * input (ROLE_RECEIVE), or 0 if the caller should try again first. It may be woken for less. */
    uint32_t (*arm)(struct mcast_endpoint *endpoint, enum group_role awaited);

    /* How often this host has had no room for input. It wraps. NULL if `per_drop` is 0. */
    uint32_t (*drops)(struct mcast_endpoint *endpoint);
};

static inline size_t burst_size_of(const struct burst *burst, int index)
{
    return min_size(burst->each, burst->size - (size_t)index * burst->each);
}

/* Best first. These numbers travel between ranks. */
enum mcast_transport_id { MCAST_VERBS, MCAST_UDP, MCAST_TRANSPORTS };

extern const char *const mcast_transport_names[MCAST_TRANSPORTS];
extern const struct mcast_transport mcast_udp;

/* -ENODEV says that this host has nothing of the kind, which is worth no warning. */
int mcast_endpoint_open(enum mcast_transport_id id, const struct mcast_request *request,
                        struct mcast_endpoint **endpoint);

/* The interface and the hop limit for a group over UDP. */
struct mcast_route {
    struct interface interface;
    int index, mtu, hops;
    bool loops; /* another receiver may be on this host */
};

/* Prefers an interface on the members' subnets, and then the one in the routing table. Returns
 * -ENETUNREACH if none will do. */
int mcast_route_choose(const struct mcast_request *request, struct mcast_route *route);

#endif
