/* The fabric transport: a client of the libfabric connection manager, with a station for each
 * domain that it is given. */
#include "ofi/transport/station.h"
#include "transport/ofi_module.h"
#include "util/text.h"

#include <stdlib.h>

#define SETTLING (20 * MILLISECOND)

/* What the transport has in one job. */
struct plant {
    struct tenant tenant;
    struct broker *broker;
    struct wu_fabric *client;
    struct list stations;
    struct fabric_path **paths; /* by rank */
    int error;                  /* once set, no more paths open */
    const char *why_not;
};

static const struct transport fabric_transport;

static struct fabric_path *path_of(struct path *path)
{
    return fabric_path_of(packet_path_of(path));
}

/* ---- As the manager's client ---- */

static struct station *station_in(struct plant *plant, const struct fid_domain *domain)
{
    list_each(node, &plant->stations)
        if (container_of(node, struct station, link)->domain == domain)
            return container_of(node, struct station, link);
    return NULL;
}

static int add_station(struct plant *plant, const wu_route *route, struct station **station)
{
    int rc = station_open(plant->client, route, station);

    if (rc == 0 && !(*station)->endpoint && (rc = station_start(*station)) < 0)
        station_close(*station);
    if (rc == 0)
        list_append(&plant->stations, &(*station)->link);
    return rc;
}

static int on_bind(void *arg, int rank, const wu_route *route)
{
    struct station *station = station_in(arg, route->domain);
    int rc = station ? 0 : add_station(arg, route, &station), paths = 0;

    if (rc < 0)
        return rc;
    if (rank != WU_ANY_RANK)
        list_each(node, &station->hub.paths)
            paths++;
    if (paths >= station->paths_max)
        return fail(ENOSPC,
                    "rank %d has MSG endpoints to %d ranks, and its queue has room for no "
                    "more: set endpoint=rdm",
                    station->hub.rank, paths);
    if ((rc = fi_ep_bind(route->endpoint, &station->queue->fid, FI_TRANSMIT | FI_RECV)) < 0)
        return fail_fabric(rc, "rank %d cannot bind a completion queue", station->hub.rank);
    return 0;
}

static int on_prepare(void *arg, int rank, void *hello)
{
    struct plant *plant = arg;
    const wu_route *route = fabric_route(plant->client, rank);
    struct station *station = station_in(plant, route->domain);
    struct fabric_path *path = plant->paths[rank];
    int rc;

    path->station = station;
    path->endpoint = route->endpoint;
    path->address = route->address;
    path->device = client_info(&plant->client->client, rank, "device");
    packet_path_attach(&path->packets, &station->hub);
    if (station->quirks->loses_writes)
        path->packets.path.domain = NULL;
    path->packets.path.fences = fabric_drops_peers(plant->client);
    path->packets.path.revokes = station->quirks->revokes && plant->client->tuning.uncached;
    if (!station->endpoint) {
        rc = bank_open(station, route->endpoint, RECEIVES_EACH, &path->bank);
        if (path->bank)
            path->bank->path = path;
        if (rc < 0) {
            tie_fail(client_tie(&plant->client->client, rank), rc);
            return rc;
        }
    }
    return packet_path_hello(&path->packets, hello);
}

static bool is_on_trial(void *arg)
{
    return !((struct fabric_path *)arg)->packets.proved;
}

static void on_connected(void *arg, int rank, const void *hello, size_t size)
{
    struct plant *plant = arg;
    struct fabric_path *path = plant->paths[rank];
    struct tie *tie = client_tie(&plant->client->client, rank);

    packet_path_start(&path->packets, reader_on(hello, size));
    vigil_start(tie, vigil_handshake_limit(tie), "has not completed a trial read", is_on_trial,
                path);
}

static void on_disconnected(void *arg, int rank, int error, const char *why)
{
    struct fabric_path *path = ((struct plant *)arg)->paths[rank];

    /* What has come is taken while the endpoint is still there. */
    for (int i = 0; path->endpoint && i < 4 * SEAT_PACKETS && queue_poll(&path->station->hub); i++)
        continue;
    error_set("%s", why);
    packet_path_fail(&path->packets, error);
    if (path->endpoint)
        queue_detach(path);
}

/* ---- The plant ---- */

static void close_client(struct plant *plant)
{
    list_each(node, &plant->stations)
        station_unbind(container_of(node, struct station, link));
    if (plant->client)
        client_close(&plant->client->client);
    plant->client = NULL;
    for (struct list *node; (node = list_pop(&plant->stations));)
        station_close(container_of(node, struct station, link));
}

static void close_plant(struct tenant *tenant)
{
    struct plant *plant = container_of(tenant, struct plant, tenant);

    close_client(plant);
    free(plant->paths);
    free(plant);
}

static void shut_plant(struct plant *plant, int error)
{
    plant->error = error;
    plant->why_not = plant->broker->host->keep(plant->broker, error_text());
}

static int open_client(struct plant *plant, const struct settings *settings)
{
    struct fi_info *hints = station_hints(settings->endpoint_is_msg ? FI_EP_MSG : FI_EP_RDM);
    wu_fabric_client client = {.arg = plant,
                               .version = FABRIC_API,
                               .hints = hints,
                               .bind = on_bind,
                               .prepare = on_prepare,
                               .connected = on_connected,
                               .disconnected = on_disconnected};
    int rc = hints ? fabric_open(plant->broker, NULL, settings, &client, &plant->client)
                   : fail_memory("hints");

    fi_freeinfo(hints);
    if (rc == 0 && !settings->endpoint_is_msg)
        rc = station_start(container_of(plant->stations.next, struct station, link));
    return rc;
}

static int get_plant(const struct pairing *pairing, struct plant **out)
{
    struct tenant *tenant = broker_tenant(pairing->broker, &fabric_transport);
    struct plant *plant = tenant ? container_of(tenant, struct plant, tenant) : NULL;
    int rc;

    if (!plant) {
        if (!(plant = calloc(1, sizeof *plant)))
            return fail_memory("the fabric transport");
        plant->tenant = (struct tenant){.key = &fabric_transport, .close = close_plant};
        plant->broker = pairing->broker;
        list_init(&plant->stations);
        list_append(&pairing->broker->tenants, &plant->tenant.link);
        plant->paths = calloc((size_t)plant->broker->size, sizeof(struct fabric_path *));
        rc = plant->paths ? open_client(plant, pairing->settings) : fail_memory("a table of paths");
        if (rc < 0) {
            shut_plant(plant, rc);
            close_client(plant);
        }
    }
    *out = plant;
    return plant->error ? fail(-plant->error, "%s", plant->why_not ? plant->why_not : "") : 0;
}

/* ---- Opening a path. The manager's handshake does all the work. ---- */

static int make_path(const struct pairing *pairing, struct path **out)
{
    struct plant *plant = NULL;

    int rc = get_plant(pairing, &plant);
    if (rc < 0)
        return rc;
    struct fabric_path *path = calloc(1, sizeof *path);
    if (!path)
        return fail_memory("a libfabric path");
    packet_path_init(&path->packets, &fabric_transport, pairing);
    list_init(&path->posted);
    path->plant = plant;
    plant->paths[pairing->other_rank] = path;
    *out = &path->packets.path;
    return 0;
}

static int fabric_propose(const struct pairing *pairing, struct path **path, int *fd)
{
    *fd = -1;
    return make_path(pairing, path);
}

static int fabric_accept(const struct pairing *pairing, struct path **path, int fd)
{
    (void)fd;
    return make_path(pairing, path);
}

static int fabric_attempt(struct pairing *pairing, struct path *path)
{
    return client_connect(&path_of(path)->plant->client->client, pairing->other_rank, NULL);
}

static void fabric_describe(struct path *base, char *method, char *reason)
{
    struct fabric_path *path = path_of(base);
    const struct wu_fabric *client = path->plant->client;

    text_copy(method, ERROR_MAX, fabric_provider(client));
    text_append(reason, ERROR_MAX, "%s endpoint on %s, with libfabric %u.%u",
                client->kind == &msg_kind ? "a MSG" : "the RDM", path->device,
                FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

static const char *fabric_device(struct path *path)
{
    return path_of(path)->device;
}

static void fabric_control(struct path *base, const struct frame *frame, struct reader payload,
                           int fd)
{
    if (frame->type == FRAME_WAKE)
        sleep_hear_bell(path_of(base)->station);
    else
        packet_control(base, frame, payload, fd);
}

/* ---- Transfers, and their end ---- */

static struct pin *fabric_pin(struct path *base, void *memory, size_t size, unsigned rights)
{
    struct fabric_path *path = path_of(base);
    struct pin *pin = path->packets.draining || path->packets.stopped
                          ? NULL
                          : packet_pin(base, memory, size, rights);

    sleep_expect_transfer(path->station);
    if (pin && !base->revokes) {
        fabric_pin_of(pin)->path = path;
        path->transfers++;
    }
    return pin;
}

/* Whether the provider may touch the program's memory even after the path has closed. */
static bool is_unstoppable(const struct fabric_path *path)
{
    return path->station && path->station->endpoint && !path->packets.path.fences &&
           (path->transfers || path->packets.parts_out);
}

static bool fabric_drain(struct path *base)
{
    struct fabric_path *path = path_of(base);

    if (!path->packets.draining)
        packet_flush(base);
    /* A rank that leaves has no events, and waits for no transfer. */
    return packet_drain(base) && !(base->events && !path->packets.stopped && is_unstoppable(path));
}

/* The last resort: only closing the endpoint makes the buffers the program's again. */
static void halt(struct fabric_path *culprit, bool is_leaving)
{
    struct plant *plant = culprit->plant;
    struct station *station = culprit->station;

    shut_plant(plant,
               fail(ECONNRESET,
                    "rank %d closed its %s endpoint, since nothing else stops its unfinished "
                    "transfer with rank %d",
                    station->hub.rank, fabric_provider(plant->client), culprit->packets.rank));
    list_each(node, &station->hub.paths) {
        struct packet_path *path = container_of(node, struct packet_path, in_hub);
        packet_drain(&path->path);
        error_set("%s", plant->why_not ? plant->why_not : "its endpoint has closed");
        if (is_leaving)
            packet_path_stop(path);
        else
            packet_path_fail(path, -ECONNRESET);
    }
    station_unbind(station);
    rdm_halt(plant->client);
}

/* The other rank has died, or has stopped its end itself. What it had sent may still trickle in. */
static void settle(struct fabric_path *path)
{
    for (int64_t end = clock_after(SETTLING); clock_now() < end;)
        if (!queue_poll(&path->station->hub))
            nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
}

static void fabric_close(struct path *base)
{
    struct fabric_path *path = path_of(base);
    bool is_leaving = !base->events;
    char cause[ERROR_MAX];

    text_copy(cause, sizeof cause, error_text());
    packet_path_stop(&path->packets);
    if (is_unstoppable(path) && path->packets.draining)
        halt(path, is_leaving);
    else if (is_unstoppable(path))
        settle(path);
    client_disconnect(&path->plant->client->client, path->packets.rank);
    packet_path_finish(&path->packets);
    if (path->transfers)
        list_each(node, &path->station->pins)
            if (container_of(node, struct fabric_pin, link)->path == path)
                container_of(node, struct fabric_pin, link)->path = NULL;
    path->plant->paths[path->packets.rank] = NULL;
    free(path);
    error_set("%s", cause);
}

static const struct transport fabric_transport = {.name = "fabric",
                                                  .propose = fabric_propose,
                                                  .accept = fabric_accept,
                                                  .attempt = fabric_attempt,
                                                  .control = fabric_control,
                                                  .describe = fabric_describe,
                                                  .device = fabric_device,
                                                  .drain = fabric_drain,
                                                  .close = fabric_close,
                                                  .pin = fabric_pin,
                                                  PACKET_DATA_OPERATIONS};

const struct fabric_module wu_module = {{{build_name, error_text}, &fabric_transport, NULL},
                                        fabric_survey};
