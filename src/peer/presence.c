/* This rank's card, and the TCP addresses at which it listens. */
#include "peer/presence.h"

#include "net/socket.h"
#include "util/fd.h"
#include "util/text.h"

#include <unistd.h>

enum { ADVERTISED_MAX = 8 };

_Static_assert(CARD_ADDRESSES_MAX + 2 <= LISTENER_SOCKETS_MAX, "every address can have a socket");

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
static void advertise_translated(struct presence *presence, const struct address *found, int count)
{
    const struct settings *settings = presence->settings;
    struct card *card = &presence->card;
    int port = address_port(card->addresses);

    for (int i = 0; i < count; i++)
        if (!settings->advertise_port && interfaces_find(&presence->interfaces, &found[i]))
            return;
    for (int i = count - 1; i >= 0; i--)
        if (!address_is_loopback(&found[i]))
            card->advertised = found[i];
    if (settings->advertise_port)
        port += settings->advertise_port - settings->first_port;
    if (card->advertised.size)
        address_set_port(&card->advertised, port);
}

static int listen_for_tcp(struct presence *presence, enum reach reach)
{
    struct address everywhere, advertised[ADVERTISED_MAX];
    struct card *card = &presence->card;

    card->restricted = *presence->settings->interfaces || reach == REACH_LOCAL;
    if (reach == REACH_LOCAL && !*presence->settings->interfaces)
        return listen_on_loopback(presence);
    int count = resolve_advertised(presence->settings, advertised);
    int rc = count < 0 ? count : addresses_choose(presence, advertised, count);
    if (rc < 0 || card->address_count == 0)
        return rc;
    address_from_text("::", 0, &everywhere);
    rc = card->restricted ? listen_at(presence, card->addresses, card->address_count)
                          : listen_at(presence, &everywhere, 1);
    if (rc == 0 && count)
        advertise_translated(presence, advertised, count);
    else if (rc == 0 && presence->join.translated.size)
        advertise_translated(presence, &presence->join.translated, 1);
    return rc;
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
    int rc = local_listen(presence);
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
    struct address file = local_file(presence, &presence->card);

    if (presence->in_run_dir)
        unlink(file.local.sun_path);
    presence->in_run_dir = false;
    while (presence->socket_count)
        fd_close(&presence->sockets[--presence->socket_count]);
    interfaces_free(&presence->interfaces);
}
