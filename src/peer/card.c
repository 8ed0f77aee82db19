/* What each rank publishes at the join. */
#include "peer/card.h"

#include "bootstrap/table.h"
#include "util/text.h"

enum { SPEED_SIZE = 3, ADDRESS_SIZE_MAX = 17 + SPEED_SIZE + 1, OTHER_FIELDS_MAX = 160 };
_Static_assert(OTHER_FIELDS_MAX + CARD_ADDRESSES_MAX * ADDRESS_SIZE_MAX <= CARD_MAX, "a card fits");

void card_write(const struct card *card, struct writer *writer)
{
    put_number(writer, card->socket_id, 8);
    put_number(writer, card->place.kernel, 8);
    put_number(writer, card->place.user_ns, 8);
    put_number(writer, card->place.pid_ns, 8);
    put_number(writer, card->place.net_ns, 8);
    put_number(writer, card->run_dir_id, 8);
    put_sized(writer, card->transports, (size_t)card->transport_count, 1);
    put_sized(writer, card->host, strlen(card->host), 1);
    put_number(writer, card->address_count ? (uint64_t)address_port(card->addresses) : 0, 2);
    put_number(writer, (uint64_t)card->address_count, 1);
    for (int i = 0; i < card->address_count; i++)
        put_address(writer, &card->addresses[i]);
    for (int i = 0; i < card->address_count; i++) {
        put_number(writer, (uint64_t)card->networks[i].speed, SPEED_SIZE);
        put_number(writer, card->networks[i].named, 1);
    }
    put_number(writer, card->restricted, 1);
    put_optional_address(writer, &card->advertised);
    if (card->advertised.size)
        put_number(writer, (uint64_t)address_port(&card->advertised), 2);
}

bool card_read(struct card *card, struct reader reader)
{
    card->socket_id = get_number(&reader, 8);
    card->place.kernel = get_number(&reader, 8);
    card->place.user_ns = get_number(&reader, 8);
    card->place.pid_ns = get_number(&reader, 8);
    card->place.net_ns = get_number(&reader, 8);
    card->run_dir_id = get_number(&reader, 8);

    struct reader transports = get_sized(&reader, 1), host = get_sized(&reader, 1);
    card->transport_count = (int)min_size(transports.left, TRANSPORTS_MAX);
    get_bytes(&transports, card->transports, (size_t)card->transport_count);
    text_from_bytes(card->host, sizeof card->host, host.at, host.left);

    int port = (int)get_number(&reader, 2);
    card->address_count = (int)min_size(get_number(&reader, 1), CARD_ADDRESSES_MAX);
    for (int i = 0; i < card->address_count; i++)
        card->addresses[i] = get_address(&reader, port);
    for (int i = 0; i < card->address_count; i++) {
        card->networks[i].speed = (int)get_number(&reader, SPEED_SIZE);
        card->networks[i].named = get_number(&reader, 1);
    }
    card->restricted = get_number(&reader, 1);
    card->advertised = get_optional_address(&reader);
    if (card->advertised.size)
        address_set_port(&card->advertised, (int)get_number(&reader, 2));
    return !reader.bad;
}

bool card_offers(const struct card *card, int transport)
{
    return memchr(card->transports, transport, (size_t)card->transport_count);
}

bool card_has_address(const struct card *card, const struct address *address)
{
    for (int i = 0; i < card->address_count; i++)
        if (address_same_ip(&card->addresses[i], address))
            return true;
    return false;
}

bool card_same_host(const struct card *a, const struct card *b)
{
    return !ids_differ(a->place.kernel, b->place.kernel) &&
           (ids_agree(a->place.net_ns, b->place.net_ns) ||
            ids_agree(a->run_dir_id, b->run_dir_id) ||
            ((!a->place.net_ns || !b->place.net_ns) && strcmp(a->host, b->host) == 0));
}
