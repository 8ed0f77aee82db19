/* This rank's card, and the TCP addresses at which it listens. */
#include "peer/local_address.h"

#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <unistd.h>

enum { ADVERTISED_MAX = 8 };

_Static_assert(PEER_IPS_MAX + 2 <= LISTENER_SOCKETS_MAX, "every address can have a socket");

static int listen_at(struct local_address *local, const struct address *addresses, int count)
{
    const struct settings *settings = local->settings;
    struct peer_address *peer_address = &local->published;
    int fds[PEER_IPS_MAX];
    int port = socket_listen_all(addresses, count, settings->first_port, settings->last_port, fds);

    for (int i = 0; port >= 0 && i < count; i++)
        if (fds[i] >= 0)
            local->sockets[local->socket_count++] = fds[i];
    for (int i = 0; port >= 0 && i < peer_address->address_count; i++)
        address_set_port(&peer_address->addresses[i], port);
    return port < 0 ? port : 0;
}

/* A container may have no loopback, and still reach the others through run_dir. */
static int listen_on_loopback(struct local_address *local)
{
    static const char *const choices[] = {"127.0.0.1", "::1"};
    struct peer_address *peer_address = &local->published;

    peer_address->address_count = 1;
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        address_from_text(choices[i], 0, peer_address->addresses);
        int rc = listen_at(local, peer_address->addresses, 1);
        if (rc != -EADDRNOTAVAIL && rc != -EAFNOSUPPORT)
            return rc;
    }
    peer_address->address_count = 0;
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

/* This host's own addresses are on the card already. Any other leads here through NAT. */
static void advertise_translated(struct local_address *local, const struct address *found,
                                 int count)
{
    const struct settings *settings = local->settings;
    struct peer_address *peer_address = &local->published;
    int port = address_port(peer_address->addresses);

    for (int i = 0; i < count; i++)
        if (!settings->advertise_port && interfaces_find(&local->interfaces, &found[i]))
            return;
    for (int i = count - 1; i >= 0; i--)
        if (!address_is_loopback(&found[i]))
            peer_address->advertised = found[i];
    if (settings->advertise_port)
        port += settings->advertise_port - settings->first_port;
    if (peer_address->advertised.size)
        address_set_port(&peer_address->advertised, port);
}

static int listen_for_tcp(struct local_address *local, enum reach reach)
{
    struct address everywhere, advertised[ADVERTISED_MAX];
    struct peer_address *peer_address = &local->published;

    peer_address->restricted = *local->settings->interfaces || reach == REACH_LOCAL;
    if (reach == REACH_LOCAL && !*local->settings->interfaces)
        return listen_on_loopback(local);
    int count = resolve_advertised(local->settings, advertised);
    int rc = count < 0 ? count : addresses_choose(local, advertised, count);
    if (rc < 0 || peer_address->address_count == 0)
        return rc;
    address_from_text("::", 0, &everywhere);
    rc = peer_address->restricted
             ? listen_at(local, peer_address->addresses, peer_address->address_count)
             : listen_at(local, &everywhere, 1);
    if (rc == 0 && count)
        advertise_translated(local, advertised, count);
    else if (rc == 0 && local->join.translated.size)
        advertise_translated(local, &local->join.translated, 1);
    return rc;
}

int local_address_open(struct local_address *local, enum reach reach)
{
    const struct settings *settings = local->settings;
    struct peer_address *peer_address = &local->published;
    char host[PEER_HOST_MAX] = "";

    gethostname(host, sizeof host - 1);
    text_from_bytes(peer_address->host, sizeof peer_address->host, host, strlen(host));
    peer_address->place = place_here();
    secret_random(&peer_address->socket_id, sizeof peer_address->socket_id);
    memcpy(peer_address->transports, settings->transports, sizeof peer_address->transports);
    peer_address->transport_count = settings->transport_count;
    if (reach == REACH_NOBODY)
        return 0;
    int rc = local_listen(local);
    return rc < 0 ? rc : listen_for_tcp(local, reach);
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
    struct address file = local_file(local, &local->published);

    if (local->in_run_dir)
        unlink(file.local.sun_path);
    local->in_run_dir = false;
    while (local->socket_count)
        fd_close(&local->sockets[--local->socket_count]);
    interfaces_free(&local->interfaces);
}
