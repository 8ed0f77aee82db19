/* Where this rank listens, and where it dials another. */
#include "peer/presence.h"

#include "base/fd.h"
#include "base/socket.h"
#include "base/text.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_SIZE = 32, KERNEL_PART = 13 /* "wireup-" and 6 digits */, SWEEP_AGE_SECONDS = 2 };

_Static_assert(CARD_ADDRESSES_MAX + 2 <= LISTENER_SOCKETS_MAX, "every address can have a socket");
_Static_assert(RUN_DIR_MAX + NAME_SIZE <= sizeof(struct sockaddr_un){0}.sun_path, "names fit");

/* The kernel's part tells whose sockets these are in a directory that several hosts mount. */
static void socket_name(const struct card *card, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "wireup-%06x-%016" PRIx64, (unsigned)(card->place.kernel & 0xffffff),
             card->socket_id);
}

static struct address in_run_dir(const struct presence *presence, const char *name)
{
    char path[RUN_DIR_MAX + NAME_SIZE + 1];

    snprintf(path, sizeof path, "%s/%s", presence->settings->run_dir, name);
    return address_of_path(path);
}

static int listen_locally(struct presence *presence)
{
    const char *run_dir = presence->settings->run_dir;
    char name[NAME_SIZE];
    struct stat directory;

    socket_name(&presence->card, name);
    struct address address = address_abstract(name);
    int fd = socket_listen(&address);
    errno = -fd;
    if (fd < 0)
        return fail_errno("cannot listen on a local socket");
    presence->sockets[presence->socket_count++] = fd;
    if (!*run_dir)
        return 0;
    address = in_run_dir(presence, name);
    fd = stat(run_dir, &directory) < 0 ? error_negate(errno) : socket_listen(&address);
    if (fd < 0)
        return fail(EINVAL,
                    "bad setting run_dir=%s: %s: it takes a directory in which this process "
                    "may make a socket",
                    run_dir, strerror(-fd));
    presence->sockets[presence->socket_count++] = fd;
    presence->in_run_dir = true;
    presence->card.run_dir_id = (uint64_t)directory.st_dev << 40 ^ directory.st_ino;
    return 0;
}

enum address_class { ROUTED_V4, ROUTED_V6, LINK_LOCAL, LOOPBACK };

static enum address_class class_of(const struct address *address)
{
    if (address_is_loopback(address))
        return LOOPBACK;
    if (address_is_link_local(address))
        return LINK_LOCAL;
    return address->any.sa_family == AF_INET ? ROUTED_V4 : ROUTED_V6;
}

static void add_addresses(struct presence *presence, enum address_class class, int limit)
{
    struct card *card = &presence->card;

    for (int i = 0; i < presence->interfaces.count && card->address_count < limit; i++) {
        const struct interface *interface = &presence->interfaces.all[i];
        if (class_of(&interface->address) == class &&
            interfaces_filter_accepts(presence->settings->interfaces, interface))
            card->addresses[card->address_count++] = interface->address;
    }
}

static int choose_addresses(struct presence *presence)
{
    struct card *card = &presence->card;
    char known[ERROR_MAX / 2] = "", text[ADDRESS_TEXT_MAX];
    int rc = interfaces_load(&presence->interfaces);

    if (rc < 0)
        return rc;
    add_addresses(presence, ROUTED_V4, CARD_ADDRESSES_MAX - 3);
    add_addresses(presence, ROUTED_V6, CARD_ADDRESSES_MAX - 1);
    if (card->address_count == 0) /* every interface has one, so they would swell each card */
        add_addresses(presence, LINK_LOCAL, CARD_ADDRESSES_MAX - 1);
    add_addresses(presence, LOOPBACK, card->address_count + 1);
    if (card->address_count || !*presence->settings->interfaces)
        return 0;
    for (int i = 0; i < presence->interfaces.count; i++) {
        const struct interface *each = &presence->interfaces.all[i];
        text_append(known, sizeof known, "%s%s (%s/%d)", i ? ", " : "", each->name,
                    address_ip_text(&each->address, text), each->prefix);
    }
    return fail(EINVAL, "bad setting interfaces=%s: it selects no address of %s, which has %s",
                presence->settings->interfaces, card->host, *known ? known : "none");
}

static int listen_at(struct presence *presence, const struct address *addresses, int count)
{
    const struct settings *settings = presence->settings;
    struct card *card = &presence->card;
    int fds[CARD_ADDRESSES_MAX];
    int port = socket_listen_all(addresses, count, settings->first_port, settings->last_port, fds);

    for (int i = 0; port >= 0 && i < count; i++)
        if (fds[i] >= 0)
            presence->sockets[presence->socket_count++] = fds[i];
    for (int i = 0; port >= 0 && i < card->address_count; i++)
        address_set_port(&card->addresses[i], port);
    return port < 0 ? port : 0;
}

/* A container may have no loopback, and still reach the others through run_dir. */
static int listen_on_loopback(struct presence *presence)
{
    static const char *const choices[] = {"127.0.0.1", "::1"};
    struct card *card = &presence->card;

    card->address_count = 1;
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        address_from_text(choices[i], 0, card->addresses);
        int rc = listen_at(presence, card->addresses, 1);
        if (rc != -EADDRNOTAVAIL && rc != -EAFNOSUPPORT)
            return rc;
    }
    card->address_count = 0;
    return 0;
}

static int listen_for_tcp(struct presence *presence, enum reach reach)
{
    struct card *card = &presence->card;
    struct address everywhere;

    if (reach == REACH_LOCAL && !*presence->settings->interfaces)
        return listen_on_loopback(presence);
    int rc = choose_addresses(presence);
    if (rc < 0 || card->address_count == 0)
        return rc;
    if (*presence->settings->interfaces)
        return listen_at(presence, card->addresses, card->address_count);
    address_from_text("::", 0, &everywhere);
    return listen_at(presence, &everywhere, 1);
}

int presence_open(struct presence *presence, enum reach reach)
{
    const struct settings *settings = presence->settings;
    struct card *card = &presence->card;
    char host[CARD_HOST_MAX] = "";

    gethostname(host, sizeof host - 1);
    text_from_bytes(card->host, sizeof card->host, host, strlen(host));
    card->place = place_here();
    secret_random(&card->socket_id, sizeof card->socket_id);
    memcpy(card->transports, settings->transports, sizeof card->transports);
    card->transport_count = settings->transport_count;
    if (reach == REACH_NOBODY)
        return 0;
    int rc = listen_locally(presence);
    return rc < 0 ? rc : listen_for_tcp(presence, reach);
}

int presence_hand_over(struct presence *presence, struct listener *listener)
{
    int rc = 0;

    while (rc == 0 && presence->socket_count)
        rc = listener_add(listener, presence->sockets[--presence->socket_count]);
    return rc;
}

void presence_close(struct presence *presence)
{
    char name[NAME_SIZE];

    socket_name(&presence->card, name);
    struct address file = in_run_dir(presence, name);
    if (presence->in_run_dir)
        unlink(file.local.sun_path);
    presence->in_run_dir = false;
    while (presence->socket_count)
        fd_close(&presence->sockets[--presence->socket_count]);
    interfaces_free(&presence->interfaces);
}

/* A live rank's socket refuses between its bind and its listen, after which it gets its mode. */
static bool is_stale(const struct address *address)
{
    struct stat file;

    if (lstat(address->local.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return false;
    int fd = socket_connect(address);
    bool refused = fd == -ECONNREFUSED;
    fd_close(&fd);
    return refused &&
           ((file.st_mode & 0777) == 0666 || time(NULL) - file.st_mtime > SWEEP_AGE_SECONDS);
}

void presence_sweep(const struct presence *presence)
{
    DIR *directory = presence->in_run_dir ? opendir(presence->settings->run_dir) : NULL;
    char own[NAME_SIZE];

    if (!directory)
        return;
    socket_name(&presence->card, own);
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (strlen(entry->d_name) != strlen(own) || strncmp(entry->d_name, own, KERNEL_PART) != 0)
            continue;
        struct address address = in_run_dir(presence, entry->d_name);
        if (is_stale(&address))
            unlink(address.local.sun_path);
    }
    closedir(directory);
}

struct targets {
    struct dial_target *all;
    int count;
};

static void add_target(struct targets *targets, struct address address, bool certain)
{
    if (targets->count < DIAL_TARGETS_MAX)
        targets->all[targets->count++] =
            (struct dial_target){.address = address, .certain = certain};
}

/* The lower rank's order decides the transport, but either rank may be the one to dial. */
static bool wants_local_link(const struct card *a, const struct card *b)
{
    bool both_tcp = card_offers(a, TRANSPORT_TCP) && card_offers(b, TRANSPORT_TCP);
    bool both_shm = card_offers(a, TRANSPORT_SHM) && card_offers(b, TRANSPORT_SHM);

    return !ids_differ(a->place.kernel, b->place.kernel) &&
           (!both_tcp ||
            (both_shm && (a->transports[0] != TRANSPORT_TCP || b->transports[0] != TRANSPORT_TCP)));
}

/* A link-local address means nothing without an interface, so try each of ours. */
static void add_link_local(struct targets *targets, const struct presence *presence,
                           struct address address)
{
    for (int i = 0; i < presence->interfaces.count; i++) {
        const struct address *own = &presence->interfaces.all[i].address;
        if (!address_is_link_local(own) ||
            !interfaces_filter_accepts(presence->settings->interfaces,
                                       &presence->interfaces.all[i]))
            continue;
        address.v6.sin6_scope_id = own->v6.sin6_scope_id;
        add_target(targets, address, false);
    }
}

/* Under the interfaces setting: the one of ours to dial from. That is a chosen one in the address's
 * subnet; or, if the address is in none of our subnets and so is routed, any chosen one. */
static const struct interface *source_for(const struct presence *presence,
                                          const struct address *address)
{
    const struct interface *routed = NULL;
    bool on_link = false;

    for (int i = 0; i < presence->interfaces.count; i++) {
        const struct interface *each = &presence->interfaces.all[i];
        bool chosen = interfaces_filter_accepts(presence->settings->interfaces, each);
        bool near = address_in_subnet(address, &each->address, each->prefix);
        if (chosen && near)
            return each;
        on_link |= near;
        if (chosen && !routed && class_of(&each->address) == class_of(address))
            routed = each;
    }
    return on_link ? NULL : routed;
}

static void add_routed(struct targets *targets, const struct presence *presence,
                       const struct address *address, char notes[ERROR_MAX])
{
    const struct interface *source = source_for(presence, address);
    char text[ADDRESS_TEXT_MAX];

    if (!*presence->settings->interfaces)
        add_target(targets, *address, false);
    else if (!source)
        text_append(notes, ERROR_MAX, "; interfaces=%s rules out %s",
                    presence->settings->interfaces, address_text(address, text));
    else if (targets->count < DIAL_TARGETS_MAX)
        targets->all[targets->count++] =
            (struct dial_target){.address = *address, .source = source->address};
}

static void add_far_targets(struct targets *targets, struct presence *presence,
                            const struct card *other, char notes[ERROR_MAX])
{
    bool elsewhere = ids_differ(presence->card.place.kernel, other->place.kernel) ||
                     ids_differ(presence->card.place.net_ns, other->place.net_ns);
    char text[ADDRESS_TEXT_MAX];

    if (!presence->interfaces.all)
        interfaces_load(&presence->interfaces);
    for (int i = 0; i < other->address_count; i++) {
        const struct address *address = &other->addresses[i];
        const struct interface *own = interfaces_find(&presence->interfaces, address);
        if (elsewhere && address_is_loopback(address)) {
            if (other->address_count == 1)
                text_append(notes, ERROR_MAX, "; it listens only on its own loopback");
        } else if (elsewhere && own) {
            text_append(notes, ERROR_MAX, "; %s is this host's own %s", address_text(address, text),
                        own->name);
        } else if (address_is_link_local(address)) {
            add_link_local(targets, presence, *address);
        } else {
            add_routed(targets, presence, address, notes);
        }
    }
}

int presence_targets(struct presence *presence, const struct card *other,
                     struct dial_target all[DIAL_TARGETS_MAX], char notes[ERROR_MAX])
{
    const struct card *own = &presence->card;
    bool same_kernel = ids_agree(own->place.kernel, other->place.kernel);
    bool same_network = same_kernel && ids_agree(own->place.net_ns, other->place.net_ns);
    const struct address *last =
        &other->addresses[other->address_count ? other->address_count - 1 : 0];
    struct targets targets = {all, 0};
    char name[NAME_SIZE];

    socket_name(other, name);
    if (wants_local_link(own, other) && !ids_differ(own->place.net_ns, other->place.net_ns))
        add_target(&targets, address_abstract(name), same_network);
    if (wants_local_link(own, other) && own->run_dir_id && other->run_dir_id)
        add_target(&targets, in_run_dir(presence, name),
                   same_kernel && own->run_dir_id == other->run_dir_id);
    if (same_network && other->address_count && !address_is_link_local(last))
        add_target(&targets, *last, true);
    else
        add_far_targets(&targets, presence, other, notes);
    return targets.count;
}
