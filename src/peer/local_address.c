/* Opens this rank's listening sockets, and makes the address that it publishes. */
#include "peer/local_address.h"

#include "net/route.h"
#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Unix sockets: one in the abstract namespace, and one in run_dir ---- */

enum { NAME_SIZE = 32, KERNEL_PART = 13 /* "wireup-" and 6 digits */, SWEEP_AGE_SECONDS = 2 };

_Static_assert(RUN_DIR_MAX + NAME_SIZE <= sizeof(struct sockaddr_un){0}.sun_path, "names fit");

/* The name starts with the kernel's id, since several hosts may mount one run_dir. */
static void socket_name(const struct peer_address *published, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "wireup-%06x-%016" PRIx64,
             (unsigned)(published->place.kernel & 0xffffff), published->socket_id);
}

static struct address in_run_dir(const struct local_address *local, const char *name)
{
    char path[RUN_DIR_MAX + NAME_SIZE + 1];

    snprintf(path, sizeof path, "%s/%s", local->settings->run_dir, name);
    return address_of_path(path);
}

struct address abstract_socket_of(const struct peer_address *published)
{
    char name[NAME_SIZE];

    socket_name(published, name);
    return address_abstract(name);
}

struct address run_dir_socket_of(const struct local_address *local,
                                 const struct peer_address *published)
{
    char name[NAME_SIZE];

    socket_name(published, name);
    return in_run_dir(local, name);
}

static int find_run_dir(struct local_address *local)
{
    struct stat directory;

    if (stat(local->settings->run_dir, &directory) < 0)
        return error_negate(errno);
    local->published.run_dir_id = (uint64_t)directory.st_dev << 40 ^ directory.st_ino;
    return 0;
}

static int refuse_run_dir(const char *run_dir, int error)
{
    return fail(EINVAL,
                "bad setting run_dir=%s: %s: it takes a directory in which this process "
                "may make a socket",
                run_dir, strerror(-error));
}

int local_address_listen_on_unix(struct local_address *local)
{
    const char *run_dir = local->settings->run_dir;
    struct address address = abstract_socket_of(&local->published);
    int fd = socket_listen(&address);

    errno = -fd;
    if (fd < 0)
        return fail_errno("cannot listen on a local socket");
    local->sockets[local->socket_count++] = fd;
    if (!*run_dir)
        return 0;
    address = run_dir_socket_of(local, &local->published);
    if ((fd = find_run_dir(local)) < 0 || (fd = socket_listen(&address)) < 0)
        return refuse_run_dir(run_dir, fd);
    local->sockets[local->socket_count++] = fd;
    local->in_run_dir = true;
    return 0;
}

/* A live rank's socket also refuses connections, between its bind and its listen. It gets mode 0666
 * only after that, so a socket without that mode is stale only once it is old. */
static bool is_stale(const struct address *address)
{
    struct stat file;

    if (lstat(address->local.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return false;
    int fd = socket_connect(address, NULL);
    bool refused = fd == -ECONNREFUSED;
    fd_close(&fd);
    return refused &&
           ((file.st_mode & 0777) == 0666 || time(NULL) - file.st_mtime > SWEEP_AGE_SECONDS);
}

void local_address_sweep(const struct local_address *local)
{
    DIR *directory = local->in_run_dir ? opendir(local->settings->run_dir) : NULL;
    char own[NAME_SIZE];

    if (!directory)
        return;
    socket_name(&local->published, own);
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (strlen(entry->d_name) != strlen(own) || strncmp(entry->d_name, own, KERNEL_PART) != 0)
            continue;
        struct address address = in_run_dir(local, entry->d_name);
        if (is_stale(&address))
            unlink(address.local.sun_path);
    }
    closedir(directory);
}

/* ---- The IP addresses to publish ---- */

/* A host may have hundreds of addresses, so those that are known or likely to lead to other hosts
 * go first. Each of these signs outweighs all those before it. */
enum evidence {
    IS_IPV4 = 1 << 0,
    HAS_DEFAULT_ROUTE = 1 << 1,
    HAS_NEIGHBOUR = 1 << 2,   /* another host has answered in its subnet */
    FIRST_IN_SUBNET = 1 << 3, /* an alias leads nowhere else */
    LEADS_OUT = 1 << 4,       /* it has a carrier, and is no bridge to containers */
    USED_BY_JOIN = 1 << 5,
    NAMED = 1 << 6,
};

struct own_ip {
    const struct interface *interface;
    unsigned evidence;
};

struct own_ips {
    struct own_ip *all;
    int count;
};

static bool is_alias(const struct interfaces *interfaces, const struct interface *interface)
{
    return interface > interfaces->all && interface[-1].index == interface->index &&
           address_in_subnet(&interface->address, &interface[-1].address, interface->prefix);
}

static unsigned evidence_for(const struct local_address *local, const struct interface *interface,
                             const struct address *advertised, int count)
{
    bool joined = address_same_ip(&interface->address, &local->join.own);
    bool named = joined && local->join.named && !count;

    for (int i = 0; i < count; i++)
        named |= address_same_ip(&interface->address, &advertised[i]);
    return (interface->address.any.sa_family == AF_INET ? IS_IPV4 : 0) |
           (interface->has_default_route ? HAS_DEFAULT_ROUTE : 0) |
           (is_alias(&local->interfaces, interface) ? 0 : FIRST_IN_SUBNET) |
           (interface->speed ? LEADS_OUT : 0) | (joined ? USED_BY_JOIN : 0) | (named ? NAMED : 0);
}

static void note_neighbour(void *arg, unsigned index, const struct address *neighbour)
{
    struct own_ips *ips = arg;

    for (int i = 0; i < ips->count; i++) {
        const struct interface *interface = ips->all[i].interface;
        if (interface->index == index &&
            address_in_subnet(neighbour, &interface->address, interface->prefix))
            ips->all[i].evidence |= HAS_NEIGHBOUR;
    }
}

static int likeliest_first(const void *left, const void *right)
{
    const struct own_ip *a = left, *b = right;

    if (a->evidence != b->evidence)
        return a->evidence > b->evidence ? -1 : 1;
    if (a->interface->speed != b->interface->speed)
        return b->interface->speed - a->interface->speed;
    return a->interface < b->interface ? -1 : 1;
}

/* Every interface has a link-local address, so they would swell the table. They are left out if a
 * routed address leads out, unless the job is known to use them. */
static void drop_spare_link_local(struct own_ips *ips)
{
    bool has_routed = false;
    int kept = 0;

    for (int i = 0; i < ips->count; i++)
        has_routed |= ips->all[i].evidence >= LEADS_OUT &&
                      !address_is_link_local(&ips->all[i].interface->address);
    for (int i = 0; i < ips->count; i++)
        if (!has_routed || ips->all[i].evidence >= USED_BY_JOIN ||
            !address_is_link_local(&ips->all[i].interface->address))
            ips->all[kept++] = ips->all[i];
    ips->count = kept;
}

static void publish_ip(struct peer_address *published, const struct interface *interface,
                       bool named)
{
    published->networks[published->address_count] =
        (struct network_info){interface->speed, named, interface_link(interface)};
    published->addresses[published->address_count++] = interface->address;
}

/* `what` comes before the host's name. */
static int refuse_interfaces(const struct local_address *local, const char *what)
{
    char known[ERROR_MAX / 2] = "", text[ADDRESS_TEXT_MAX];

    for (int i = 0; i < local->interfaces.count; i++) {
        const struct interface *each = &local->interfaces.all[i];
        text_append(known, sizeof known, "%s%s (%s/%d)", i ? ", " : "", each->name,
                    address_ip_text(&each->address, text), each->prefix);
    }
    return fail(EINVAL, "bad setting interfaces=%s: %s %s, which has %s",
                local->settings->interfaces, what, local->published.host, *known ? known : "none");
}

/* A misspelt name would cost a network in silence. An interface that is only down is no error. */
static int check_interfaces(const struct local_address *local)
{
    const char *filter = local->settings->interfaces;
    char what[sizeof(struct filter_item) + 32] = "";
    struct filter_item item;

    if (!*filter)
        return 0;
    if (!local->published.address_count)
        return refuse_interfaces(local, "it selects no address of");
    for (bool is_first = true; filter_next_item(&filter, &item) > 0; is_first = false) {
        if (item.is_excluded && is_first)
            break;
        if (item.is_excluded || item.subnet.size || strpbrk(item.name, "*?[") ||
            address_zone_index(item.name))
            continue;
        text_append(what, sizeof what, "%s is no interface of", item.name);
        return refuse_interfaces(local, what);
    }
    return 0;
}

/* `advertised` holds what the setting of that name resolves to. */
static int choose_ips(struct local_address *local, const struct address *advertised, int count)
{
    enum { ROOM = PEER_IPS_MAX - 1 }; /* the last place is for loopback */
    struct interfaces *interfaces = &local->interfaces;
    int loopback = -1;
    struct peer_address *published = &local->published;
    int rc = interfaces_load(interfaces);

    if (rc < 0)
        return rc;
    struct own_ips ips = {calloc((size_t)interfaces->count + 1, sizeof *ips.all), 0};
    if (!ips.all)
        return fail_memory("the list of network interfaces");
    interfaces_measure_speed(interfaces);
    for (int i = 0; i < interfaces->count; i++) {
        const struct interface *each = &interfaces->all[i];
        if (!interfaces_filter_accepts(local->settings->interfaces, each))
            continue;
        if (!address_is_loopback(&each->address))
            ips.all[ips.count++] =
                (struct own_ip){each, evidence_for(local, each, advertised, count)};
        else if (loopback < 0)
            loopback = i;
    }
    drop_spare_link_local(&ips);
    if (ips.count > ROOM)
        route_each_neighbour(note_neighbour, &ips);
    qsort(ips.all, (size_t)ips.count, sizeof *ips.all, likeliest_first);
    for (int i = 0; i < ips.count && i < ROOM; i++)
        publish_ip(published, ips.all[i].interface, ips.all[i].evidence & NAMED);
    if (loopback >= 0)
        publish_ip(published, &interfaces->all[loopback], false);
    free(ips.all);
    return check_interfaces(local);
}

/* ---- TCP sockets ---- */

enum { ADVERTISED_MAX = 8 };

_Static_assert(PEER_IPS_MAX + 2 <= LISTENER_SOCKETS_MAX, "every address can have a socket");

static int listen_at(struct local_address *local, const struct address *addresses, int count)
{
    const struct settings *settings = local->settings;
    struct peer_address *published = &local->published;
    int fds[PEER_IPS_MAX];
    int port = socket_listen_all(addresses, count, settings->first_port, settings->last_port, fds);

    if (port < 0)
        return port;
    for (int i = 0; i < count; i++)
        if (fds[i] >= 0)
            local->sockets[local->socket_count++] = fds[i];
    for (int i = 0; i < published->address_count; i++)
        address_set_port(&published->addresses[i], port);
    return 0;
}

/* A container may have no loopback, and still reach the others through run_dir. */
static int listen_on_loopback(struct local_address *local)
{
    static const char *const choices[] = {"127.0.0.1", "::1"};
    struct peer_address *published = &local->published;

    published->address_count = 1;
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        address_from_text(choices[i], 0, published->addresses);
        int rc = listen_at(local, published->addresses, 1);
        if (rc != -EADDRNOTAVAIL && rc != -EAFNOSUPPORT)
            return rc;
    }
    published->address_count = 0;
    return 0;
}

/* Returns how many addresses the advertise setting has. They carry its port, or 0. */
static int resolve_advertised(const struct settings *settings, struct address found[ADVERTISED_MAX])
{
    if (!*settings->advertise)
        return 0;
    if (settings->advertise_port && !settings->first_port)
        return fail(EINVAL, "bad setting advertise: it has a port, so set ports to the port or "
                            "range that is published there");
    if (settings->advertise_port + settings->last_port - settings->first_port > UINT16_MAX)
        return fail(EINVAL, "bad setting advertise: ports=%d-%d does not fit above its port %d",
                    settings->first_port, settings->last_port, settings->advertise_port);
    int count =
        address_resolve(settings->advertise, settings->advertise_port, found, ADVERTISED_MAX);
    return count < 0 ? fail(EINVAL, "bad setting advertise: %s", error_text()) : count;
}

/* This host's own addresses are published already. Any other leads here through NAT. */
static void advertise_translated(struct local_address *local, const struct address *found,
                                 int count)
{
    const struct settings *settings = local->settings;
    struct peer_address *published = &local->published;
    int port = address_port(published->addresses);

    for (int i = 0; i < count; i++)
        if (!settings->advertise_port && interfaces_find(&local->interfaces, &found[i]))
            return;
    for (int i = count - 1; i >= 0; i--)
        if (!address_is_loopback(&found[i]))
            published->advertised = found[i];
    if (settings->advertise_port)
        port += settings->advertise_port - settings->first_port;
    if (published->advertised.size)
        address_set_port(&published->advertised, port);
}

static int listen_on_tcp(struct local_address *local, enum reach reach)
{
    struct address everywhere, advertised[ADVERTISED_MAX];
    struct peer_address *published = &local->published;

    published->restricted = *local->settings->interfaces || reach == REACH_LOCAL;
    if (reach == REACH_LOCAL && !*local->settings->interfaces)
        return listen_on_loopback(local);
    int count = resolve_advertised(local->settings, advertised);
    int rc = count < 0 ? count : choose_ips(local, advertised, count);
    if (rc < 0 || published->address_count == 0)
        return rc;
    address_from_text("::", 0, &everywhere);
    rc = published->restricted ? listen_at(local, published->addresses, published->address_count)
                               : listen_at(local, &everywhere, 1);
    if (rc == 0 && count)
        advertise_translated(local, advertised, count);
    else if (rc == 0 && local->join.translated.size)
        advertise_translated(local, &local->join.translated, 1);
    return rc;
}

/* ---- Opening and closing ---- */

static void describe_process(struct local_address *local)
{
    const struct settings *settings = local->settings;
    struct peer_address *published = &local->published;
    char host[PEER_HOST_MAX] = "";

    gethostname(host, sizeof host - 1);
    text_from_bytes(published->host, sizeof published->host, host, strlen(host));
    published->place = place_here();
    secret_random(&published->incarnation, sizeof published->incarnation);
    secret_random(&published->socket_id, sizeof published->socket_id);
    memcpy(published->transports, settings->transports, sizeof published->transports);
    published->transport_count = settings->transport_count;
    /* connect=all asks for paths that are ready at once. */
    published->segments_up_to = settings->connect_all ? RANKS_MAX : settings->segments_up_to;
}

int local_address_open(struct local_address *local, enum reach reach)
{
    describe_process(local);
    if (reach == REACH_NOBODY)
        return 0;
    int rc = local_address_listen_on_unix(local);
    return rc < 0 ? rc : listen_on_tcp(local, reach);
}

int local_address_describe(struct local_address *local)
{
    const char *run_dir = local->settings->run_dir;

    describe_process(local);
    int rc = *run_dir ? find_run_dir(local) : 0;
    return rc < 0 ? refuse_run_dir(run_dir, rc) : choose_ips(local, NULL, 0);
}

int local_address_listen_on_tcp(struct local_address *local)
{
    interfaces_free(&local->interfaces);
    local->published.address_count = 0;
    return listen_on_tcp(local, REACH_ANYWHERE);
}

int local_address_hand_over(struct local_address *local, struct listener *listener)
{
    int rc = 0;

    while (rc == 0 && local->socket_count)
        rc = listener_add(listener, local->sockets[--local->socket_count]);
    return rc;
}

void local_address_close(struct local_address *local)
{
    struct address file = run_dir_socket_of(local, &local->published);

    if (local->in_run_dir)
        unlink(file.local.sun_path);
    local->in_run_dir = false;
    while (local->socket_count)
        fd_close(&local->sockets[--local->socket_count]);
    interfaces_free(&local->interfaces);
}
