/* Encodes and compares peer addresses. */
#include "peer/peer_address.h"

#include "bootstrap/table.h"
#include "util/text.h"

enum { SPEED_SIZE = 3, ADDRESS_SIZE_MAX = 17 + SPEED_SIZE + 3, OTHER_FIELDS_MAX = 160 };
_Static_assert(OTHER_FIELDS_MAX + PEER_IPS_MAX * ADDRESS_SIZE_MAX <= PEER_ADDRESS_MAX,
               "an address fits");

void peer_address_write(const struct peer_address *peer, struct writer *writer)
{
    put_number(writer, peer->incarnation, 8);
    put_number(writer, peer->socket_id, 8);
    put_number(writer, peer->place.kernel, 8);
    put_number(writer, peer->place.user_ns, 8);
    put_number(writer, peer->place.pid_ns, 8);
    put_number(writer, peer->place.net_ns, 8);
    put_number(writer, peer->run_dir_id, 8);
    put_number(writer, (uint64_t)peer->segments_up_to, 3);
    put_sized(writer, peer->transports, (size_t)peer->transport_count, 1);
    put_sized(writer, peer->host, strlen(peer->host), 1);
    put_number(writer, peer->address_count ? (uint64_t)address_port(peer->addresses) : 0, 2);
    put_number(writer, (uint64_t)peer->address_count, 1);
    for (int i = 0; i < peer->address_count; i++)
        put_address(writer, &peer->addresses[i]);
    for (int i = 0; i < peer->address_count; i++) {
        put_number(writer, (uint64_t)peer->networks[i].speed, SPEED_SIZE);
        put_number(writer, peer->networks[i].named, 1);
        put_number(writer, peer->networks[i].link, 2);
    }
    put_number(writer, peer->restricted, 1);
    put_optional_address(writer, &peer->advertised);
    if (peer->advertised.size)
        put_number(writer, (uint64_t)address_port(&peer->advertised), 2);
}

bool peer_address_read(struct peer_address *peer, struct reader reader)
{
    peer->incarnation = get_number(&reader, 8);
    peer->socket_id = get_number(&reader, 8);
    peer->place.kernel = get_number(&reader, 8);
    peer->place.user_ns = get_number(&reader, 8);
    peer->place.pid_ns = get_number(&reader, 8);
    peer->place.net_ns = get_number(&reader, 8);
    peer->run_dir_id = get_number(&reader, 8);
    peer->segments_up_to = (int)get_number(&reader, 3);

    struct reader transports = get_sized(&reader, 1), host = get_sized(&reader, 1);
    peer->transport_count = (int)min_size(transports.left, TRANSPORTS_MAX);
    get_bytes(&transports, peer->transports, (size_t)peer->transport_count);
    text_from_bytes(peer->host, sizeof peer->host, host.at, host.left);

    int port = (int)get_number(&reader, 2);
    peer->address_count = (int)min_size(get_number(&reader, 1), PEER_IPS_MAX);
    for (int i = 0; i < peer->address_count; i++)
        peer->addresses[i] = get_address(&reader, port);
    for (int i = 0; i < peer->address_count; i++) {
        peer->networks[i].speed = (int)get_number(&reader, SPEED_SIZE);
        peer->networks[i].named = get_number(&reader, 1);
        peer->networks[i].link = (uint16_t)get_number(&reader, 2);
    }
    peer->restricted = get_number(&reader, 1);
    peer->advertised = get_optional_address(&reader);
    if (peer->advertised.size)
        address_set_port(&peer->advertised, (int)get_number(&reader, 2));
    return !reader.bad;
}

bool peer_address_offers(const struct peer_address *peer, int transport)
{
    return memchr(peer->transports, transport, (size_t)peer->transport_count);
}

bool peer_address_has_ip(const struct peer_address *peer, const struct address *address)
{
    for (int i = 0; i < peer->address_count; i++)
        if (address_same_ip(&peer->addresses[i], address))
            return true;
    return false;
}

bool peer_address_same_host(const struct peer_address *a, const struct peer_address *b)
{
    return !ids_differ(a->place.kernel, b->place.kernel) &&
           (ids_agree(a->place.net_ns, b->place.net_ns) ||
            ids_agree(a->run_dir_id, b->run_dir_id) ||
            ((!a->place.net_ns || !b->place.net_ns) && strcmp(a->host, b->host) == 0));
}
