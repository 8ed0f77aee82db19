/* The fabric transport's share of one libfabric domain: a completion queue, registrations and
 * receive buffers. It carries the packets of a hub. */
#ifndef WIREUP_PROVIDERS_OFI_TRANSPORT_STATION_H
#define WIREUP_PROVIDERS_OFI_TRANSPORT_STATION_H

#include "ofi/cm/manager.h"
#include "transport/rdma/packet.h"

enum {
    COMPLETIONS_AT_ONCE = 16,
    RECEIVES_EACH = SEAT_PACKETS + COMPLETIONS_AT_ONCE, /* of a MSG endpoint */
    LISTING_RANKS_MAX = 8,
};

enum waking {
    BY_BELL,       /* the queue has no wait object: a rank naps, and a sender rings */
    BY_DESCRIPTOR, /* FI_WAIT_FD */
    BY_LIST,       /* FI_WAIT_POLLFD */
};

struct fabric_pin {
    struct pin pin;
    struct list link;
    struct station *station;
    struct fid_mr *region;
    void *descriptor;
    struct fabric_path *path; /* if it serves one transfer of that path's */
};

struct slot {
    struct fi_context2 context;
    struct list link; /* while it waits to be posted */
    struct bank *bank;
    uint8_t *buffer;
};

/* The receive buffers of one endpoint. */
struct bank {
    struct list link;
    struct fid_ep *endpoint;  /* NULL once that has closed */
    struct fabric_path *path; /* MSG */
    struct pin *pin;
    uint8_t *memory;
    int count;
    struct slot slots[];
};

struct station {
    struct hub hub;
    struct list link;
    struct wu_fabric *client;
    const struct quirks *quirks;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_ep *endpoint; /* RDM */
    struct fid_cq *queue;
    int memory_mode, paths_max;
    bool is_iwarp;
    /* Soft-iWARP completes a send or a write ahead of a read before it, and the verbs provider then
     * corrupts its lists. So there only reads may follow a read that is out. */
    bool is_soft_iwarp;
    uint64_t send_flags, next_key;
    struct list pins, banks, unposted;

    /* Works and banks of closed endpoints, which the queue may name until it has been empty. */
    struct list retired_works;
    bool has_retired;

    enum waking waking;
    int wait_fd; /* under BY_DESCRIPTOR */
    struct watch watch;
    struct timer nap;
    int64_t nap_span, awake_until;
    bool has_slept, has_warned;
    int works_out; /* of open paths */
};

struct fabric_path {
    struct packet_path packets;
    struct plant *plant;
    struct station *station;
    struct fid_ep *endpoint;
    fi_addr_t address;
    struct bank *bank; /* MSG */
    struct list posted;
    int reads_out;       /* counted only under `is_soft_iwarp` */
    int transfers;       /* its pins */
    uint32_t bulk_until; /* the number after that of the last packet that was not injected */
    int64_t rang_at;
    bool is_watched, has_moved; /* by a vigil; and since that last looked */
    const char *device;
};

static inline struct station *station_of(struct hub *hub)
{
    return container_of(hub, struct station, hub);
}

static inline struct fabric_path *fabric_path_of(struct packet_path *path)
{
    return container_of(path, struct fabric_path, packets);
}

static inline struct fabric_pin *fabric_pin_of(struct pin *pin)
{
    return container_of(pin, struct fabric_pin, pin);
}

/* ---- station.c ---- */

/* What the transport asks of a provider, and can honour. NULL when out of memory. */
struct fi_info *station_hints(enum fi_ep_type type);

/* Makes the queue. The rest has to wait for station_start, until an RDM endpoint is enabled. */
int station_open(struct wu_fabric *client, const wu_route *route, struct station **out);
int station_start(struct station *station);

/* Call it before the RDM endpoint closes. */
void station_unbind(struct station *station);
void station_close(struct station *station);

/* ---- bank.c ---- */

int bank_open(struct station *station, struct fid_ep *endpoint, int count, struct bank **out);

/* Its endpoint is closing. */
void bank_retire(struct station *station, struct bank *bank);
void banks_free_retired(struct station *station);

/* Posts the slots that are waiting, as far as it can. Returns 0, or libfabric's error with the
 * bank that met it. */
int banks_post(struct station *station, struct bank **failed);

/* NULL unless `context` is a slot. */
struct slot *banks_find(const struct station *station, const void *context);

/* ---- queue.c ---- */

bool queue_inject(struct packet_path *base, const void *bytes, size_t size);
void queue_post(struct packet_path *base);
bool queue_poll(struct hub *hub);

/* The path's endpoint or address is about to go. */
void queue_detach(struct fabric_path *path);

/* ---- sleep.c ---- */

bool sleep_arm(struct hub *hub);
void sleep_unwatch(struct station *station);

/* The other rank has sent something that no descriptor announces. */
void sleep_hear_bell(struct station *station);

/* A transfer shows no completion until it ends, so the rank would nap through that moment. */
void sleep_expect_transfer(struct station *station);

/* One ring on the control link in each tick keeps the other rank's naps short. */
static inline void ring_bell(struct fabric_path *path)
{
    if (path->station->waking != BY_BELL || !path->packets.path.events ||
        path->rang_at == clock_tick())
        return;
    path->rang_at = clock_tick();
    stream_wake(path->packets.link);
}

#endif
