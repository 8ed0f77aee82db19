/* This rank's card, and the TCP addresses at which it listens. */
#include "peer/presence.h"

#include "base/fd.h"
#include "base/socket.h"
#include "base/text.h"

#include <unistd.h>

_Static_assert(CARD_ADDRESSES_MAX + 2 <= LISTENER_SOCKETS_MAX, "every address can have a socket");

enum address_class address_class_of(const struct address *address)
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
        if (address_class_of(&interface->address) == class &&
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
