/* A station's life, and its registrations. */
#include "ofi/transport/station.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    RDM_RECEIVES = 64, /* whatever the number of ranks: the provider holds back the rest */
    WORKS = 1024,      /* 16 ranks that have stopped may each hold a full window */
    PINNED_WORKS = 128,
    QUEUE_MAX = 32767, /* the least that a device allows */
};

_Static_assert((int)FABRIC_PACKET <= CONTROL_PAYLOAD_MAX, "a packet can be repeated on the link");

struct fi_info *station_hints(enum fi_ep_type type)
{
    struct fi_info *hints = fi_allocinfo();

    if (!hints)
        return NULL;
    hints->caps = FI_MSG | FI_RMA;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = type;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = type == FI_EP_RDM ? FI_RM_ENABLED : FI_RM_UNSPEC;
    /* MSG endpoints share their send buffers, so those cannot be bound to one. */
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  (type == FI_EP_RDM ? FI_MR_ENDPOINT : 0);
    return hints;
}

/* ---- Pins ---- */

static void release_pin(struct pin *base)
{
    struct fabric_pin *pin = fabric_pin_of(base);

    if (pin->path)
        pin->path->transfers--;
    CLOSE_FID(pin->region);
    list_remove(&pin->link);
    free(pin);
}

/* Keys that count up would let a stranger on the fabric guess them. */
static uint64_t new_key(struct station *station)
{
    size_t size = station->client->pick.info->domain_attr->mr_key_size;

    station->next_key += UINT64_C(0x9e3779b97f4a7c15);
    return size && size < 8 ? station->next_key & ((UINT64_C(1) << 8 * size) - 1)
                            : station->next_key;
}

static int register_memory(struct fabric_pin *pin, size_t size, unsigned rights)
{
    struct station *station = pin->station;
    uint64_t access = FI_SEND | FI_WRITE | (rights & PIN_LOCAL_WRITE ? FI_RECV | FI_READ : 0) |
                      (rights & PIN_REMOTE_READ ? FI_REMOTE_READ : 0) |
                      (rights & PIN_REMOTE_WRITE ? FI_REMOTE_WRITE : 0);
    struct fid_mr *region;
    int rc = fi_mr_reg(station->domain, pin->pin.memory, size, access, 0, new_key(station), 0,
                       &region, NULL);

    if (rc < 0)
        return rc;
    pin->region = region;
    if (!(station->memory_mode & FI_MR_ENDPOINT))
        return 0;
    rc = station->endpoint ? fi_mr_bind(region, &station->endpoint->fid, 0) : -FI_EOPBADSTATE;
    return rc < 0 ? rc : fi_mr_enable(region);
}

static struct pin *pin_memory(struct hub *hub, void *memory, size_t size, unsigned rights)
{
    struct station *station = station_of(hub);
    struct fabric_pin *pin = calloc(1, sizeof *pin);
    int rc = -FI_ENOMEM;

    if (pin) {
        pin->pin = (struct pin){.memory = memory, .release = release_pin};
        pin->station = station;
        list_append(&station->pins, &pin->link);
        if ((rc = register_memory(pin, size, rights)) == 0) {
            pin->descriptor = fi_mr_desc(pin->region);
            pin->pin.key = fi_mr_key(pin->region);
            pin->pin.address = station->memory_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
            return &pin->pin;
        }
        release_pin(&pin->pin);
    }
    errno = library_error(rc, "%s on rank %d cannot register %zu bytes",
                          fabric_provider(station->client), hub->rank, size);
    if (rc == -FI_ENOMEM)
        error_set("%s. Raise the limit on locked memory (ulimit -l)", error_text());
    errno = -rc;
    return NULL;
}

/* ---- Life ---- */

/* No seat is ever short: an RDM provider holds back what finds no buffer, and a MSG endpoint has a
 * window's worth of its own. */
static int add_receives(struct hub *hub, int count)
{
    struct station *station = station_of(hub);
    struct bank *bank;

    (void)count;
    return station->endpoint ? bank_open(station, station->endpoint, RDM_RECEIVES, &bank) : 0;
}

static void describe_hub(struct station *station, const struct fi_info *info)
{
    static const struct carrier carrier = {add_receives, pin_memory, queue_inject,
                                           queue_post,   queue_poll, sleep_arm};
    const struct quirks *quirks = station->quirks;
    struct broker *broker = station->client->client.broker;
    size_t inject_max = min_size(info->tx_attr->inject_size, PACKET_INJECT_MAX);

    station->hub =
        (struct hub){.carrier = &carrier,
                     .engine = broker->engine,
                     .log = broker->log,
                     .rank = broker->rank,
                     .size = broker->size,
                     .packet_size = quirks->packet_size ? quirks->packet_size : FABRIC_PACKET,
                     .inject_max = quirks->hands_over ? inject_max : 0,
                     .access_max = info->ep_attr->max_msg_size,
                     .work_count = station->memory_mode & FI_MR_LOCAL ? PINNED_WORKS : WORKS,
                     .first_seats = broker->size,
                     .seats_max = broker->size,
                     .has_rma = true,
                     .acts_alone = quirks->acts_alone,
                     .repeats = !quirks->acts_alone};
}

/* With FI_WAIT_FD the tcp provider of 1.17 keeps its sockets in an epoll set, which makes each
 * message a tenth slower than polling a few. Later releases do so whatever is asked. */
static enum waking best_waking(const struct station *station, bool is_rdm)
{
    if (!station->quirks->wakes && station->quirks->name)
        return BY_BELL;
    return station->quirks->lists && !is_rdm && station->hub.size <= LISTING_RANKS_MAX &&
                   fi_version() < FI_VERSION(1, 18)
               ? BY_LIST
               : BY_DESCRIPTOR;
}

/* verbs cannot tell when a queue overflows, so it has room for all that can be posted. */
static int open_queue(struct station *station, bool is_rdm)
{
    int fixed = station->hub.work_count + (is_rdm ? RDM_RECEIVES : 0);
    int most = (QUEUE_MAX - fixed) / RECEIVES_EACH, ranks = station->hub.size;
    int endpoints = is_rdm ? 0 : ranks < most ? ranks : most;
    struct fi_cq_attr attributes = {.size = (size_t)(fixed + endpoints * RECEIVES_EACH),
                                    .format = FI_CQ_FORMAT_MSG};
    static const enum fi_wait_obj objects[] = {
        [BY_BELL] = FI_WAIT_NONE, [BY_DESCRIPTOR] = FI_WAIT_FD, [BY_LIST] = FI_WAIT_POLLFD};
    struct fid_cq *queue;
    int rc = -FI_ENOSYS;

    station->paths_max = !is_rdm && station->quirks->acts_alone ? endpoints : ranks;
    for (int waking = best_waking(station, is_rdm); rc < 0 && waking >= 0; waking--) {
        station->waking = (enum waking)waking;
        attributes.wait_obj = objects[waking];
        rc = fi_cq_open(station->domain, &attributes, &queue, NULL);
    }
    if (rc < 0)
        return fail_fabric(rc, "%s on rank %d cannot open a completion queue of %zu entries",
                           fabric_provider(station->client), station->hub.rank, attributes.size);
    station->queue = queue;
    if (station->waking == BY_DESCRIPTOR && fi_control(&queue->fid, FI_GETWAIT, &station->wait_fd))
        station->waking = BY_BELL;
    return 0;
}

/* Under ofi_rxm the protocol does not say, so ask the kernel. A domain has its device's name. */
static bool device_says(const struct fi_info *info, const char *attribute, const char *words)
{
    char path[PATH_MAX], text[128] = "";

    snprintf(path, sizeof path, "/sys/class/infiniband/%s/%s", info->domain_attr->name, attribute);
    FILE *file = fopen(path, "re");
    bool says = file && fgets(text, sizeof text, file) && strstr(text, words);
    if (file)
        fclose(file);
    return says;
}

int station_open(struct wu_fabric *client, const wu_route *route, struct station **out)
{
    struct station *station = malloc(sizeof *station);
    bool is_rdm = route->info->ep_attr->type == FI_EP_RDM;

    if (!station)
        return fail_memory("a libfabric domain");
    *station = (struct station){
        .client = client,
        .quirks = client->quirks,
        .fabric = route->fabric,
        .domain = route->domain,
        .endpoint = is_rdm ? route->endpoint : NULL,
        .memory_mode = route->info->domain_attr->mr_mode,
        .is_iwarp = route->info->ep_attr->protocol == FI_PROTO_IWARP ||
                    device_says(route->info, "node_type", "RNIC"),
        .is_soft_iwarp = device_says(route->info, "node_desc", "Software iWARP"),
        .send_flags = FI_COMPLETION |
                      (client->quirks->hands_over ? FI_INJECT_COMPLETE : FI_TRANSMIT_COMPLETE),
        .watch.fd = -1};
    secret_random(&station->next_key, sizeof station->next_key);
    list_init(&station->pins);
    list_init(&station->banks);
    list_init(&station->unposted);
    list_init(&station->retired_works);
    describe_hub(station, route->info);
    int rc = open_queue(station, is_rdm);
    if (rc < 0)
        free(station);
    else
        *out = station;
    return rc;
}

int station_start(struct station *station)
{
    return hub_open(&station->hub);
}

void station_unbind(struct station *station)
{
    list_each(node, &station->banks)
        bank_retire(station, container_of(node, struct bank, link));
    list_each(node, &station->pins)
        if (station->memory_mode & FI_MR_ENDPOINT) /* the endpoint cannot close before them */
            CLOSE_FID(container_of(node, struct fabric_pin, link)->region);
    station->endpoint = NULL;
}

void station_close(struct station *station)
{
    sleep_unwatch(station);
    timer_stop(&station->nap);
    banks_free_retired(station);
    hub_close(&station->hub);
    CLOSE_FID(station->queue);
    free(station);
}
