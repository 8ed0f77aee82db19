/* What one rank tells another about an RDMA port. */
#include "verbs/cm/facts.h"

#include "net/route.h"
#include "util/text.h"

#include <arpa/inet.h>

const char *link_kind_name(enum link_kind kind)
{
    return kind == LINK_INFINIBAND ? "InfiniBand" : kind == LINK_ROCE ? "RoCE" : "iWARP";
}

void facts_write(const struct port_facts *facts, struct writer *writer)
{
    put_sized(writer, facts->name, strlen(facts->name), 1);
    put_number(writer, facts->kind, 1);
    put_number(writer, facts->mtu, 1);
    put_number(writer, facts->lid, 2);
    put_number(writer, facts->gigabits, 2);
    put_number(writer, facts->is_near, 1);
    put_number(writer, facts->needs_grh, 1);
    put_number(writer, (uint64_t)facts->pkey_count, 1);
    for (int i = 0; i < facts->pkey_count; i++)
        put_number(writer, facts->pkeys[i], 2);
    put_number(writer, (uint64_t)facts->source_count, 1);
    for (int i = 0; i < facts->source_count; i++) {
        const struct port_source *source = &facts->sources[i];
        put_bytes(writer, source->gid.raw, sizeof source->gid.raw);
        put_number(writer, (uint32_t)source->gid_index, 4);
        put_number(writer, source->type, 1);
        put_number(writer, source->carries_link, 1);
        put_number(writer, (uint64_t)source->prefix, 1);
        put_number(writer, address_is_ip(&source->ip), 1);
        if (address_is_ip(&source->ip))
            put_address(writer, &source->ip);
    }
}

static int get_at_most(struct reader *reader, int limit)
{
    int value = (int)get_number(reader, 1);

    reader->bad |= value > limit;
    return value > limit ? 0 : value;
}

void facts_read(struct port_facts *facts, struct reader *reader)
{
    struct reader name = get_sized(reader, 1);

    *facts = (struct port_facts){0};
    text_from_bytes(facts->name, sizeof facts->name, name.at, name.left);
    facts->kind = (enum link_kind)get_at_most(reader, LINK_IWARP);
    facts->mtu = (enum ibv_mtu)get_at_most(reader, IBV_MTU_4096);
    facts->lid = (uint16_t)get_number(reader, 2);
    facts->gigabits = (unsigned)get_number(reader, 2);
    facts->is_near = get_number(reader, 1);
    facts->needs_grh = get_number(reader, 1);
    facts->pkey_count = get_at_most(reader, PKEYS_MAX);
    for (int i = 0; i < facts->pkey_count; i++)
        facts->pkeys[i] = (uint16_t)get_number(reader, 2);
    facts->source_count = get_at_most(reader, SOURCES_MAX);
    for (int i = 0; i < facts->source_count; i++) {
        struct port_source *source = &facts->sources[i];
        get_bytes(reader, source->gid.raw, sizeof source->gid.raw);
        source->gid_index = get_int(reader);
        source->type = (enum ibv_gid_type)get_at_most(reader, IBV_GID_TYPE_ROCE_V2);
        source->carries_link = get_number(reader, 1);
        source->prefix = get_at_most(reader, 128);
        if (get_number(reader, 1))
            source->ip = get_address(reader, 0);
    }
}

static enum reach_kind reach_by_ip(const struct port_source *own, const struct port_source *other,
                                   bool is_here)
{
    const struct address *from = &own->ip, *to = &other->ip;

    if (!address_is_ip(from) || from->any.sa_family != to->any.sa_family ||
        address_is_link_local(from) != address_is_link_local(to))
        return UNREACHED;
    if (address_in_subnet(from, to, 128) && !is_here) /* each host's own, such as a bridge's */
        return UNREACHED;
    if (address_is_link_local(from))
        return REACHED_ON_LINK;
    bool is_routable = own->type != IBV_GID_TYPE_ROCE_V1;
    bool shares_subnet = address_in_subnet(to, from, own->prefix);
    if (own->carries_link && other->carries_link && (is_routable || shares_subnet))
        return REACHED_BEFORE;
    if (shares_subnet)
        return REACHED_IN_SUBNET;
    return is_routable && route_interface(from, to) == own->interface ? REACHED_BY_ROUTER
                                                                      : UNREACHED;
}

struct source_pair facts_best_pair(const struct port_facts *own, const struct port_facts *other,
                                   bool is_here, bool needs_ip)
{
    struct source_pair best = {UNREACHED, 0, 0};

    /* Each port lists its sources best first, so the first pair of a kind is kept. */
    for (int i = 0; own->kind == other->kind && i < own->source_count; i++) {
        for (int j = 0; j < other->source_count; j++) {
            const struct port_source *from = &own->sources[i], *to = &other->sources[j];
            enum reach_kind reach = UNREACHED;
            if (from->type == to->type && (own->kind != LINK_INFINIBAND || needs_ip))
                reach = reach_by_ip(from, to, is_here);
            else if (own->kind == LINK_INFINIBAND &&
                     from->gid.global.subnet_prefix == to->gid.global.subnet_prefix)
                reach = REACHED_IN_SUBNET;
            if (reach > best.reach)
                best = (struct source_pair){reach, i, j};
        }
    }
    return best;
}

uint16_t facts_common_pkey(const struct port_facts *first, const struct port_facts *second)
{
    for (int i = 0; i < first->pkey_count; i++)
        for (int j = 0; j < second->pkey_count; j++)
            if (!((first->pkeys[i] ^ second->pkeys[j]) & PKEY_PARTITION) &&
                (first->pkeys[i] | second->pkeys[j]) & PKEY_FULL)
                return first->pkeys[i] & PKEY_PARTITION;
    return 0;
}

const char *source_text(const struct port_source *source, char text[SOURCE_TEXT_MAX])
{
    char address[ADDRESS_TEXT_MAX];

    if (address_is_ip(&source->ip))
        address_ip_text(&source->ip, address);
    else
        inet_ntop(AF_INET6, source->gid.raw, address, sizeof address);
    *text = '\0';
    if (source->gid_index < 0)
        text_copy(text, SOURCE_TEXT_MAX, address);
    else
        text_append(text, SOURCE_TEXT_MAX, "GID %d (%s%s)", source->gid_index, address,
                    source->type == IBV_GID_TYPE_ROCE_V2   ? ", RoCE v2"
                    : source->type == IBV_GID_TYPE_ROCE_V1 ? ", RoCE v1"
                                                           : "");
    return text;
}

void facts_describe(const struct port_facts *facts, char *text, size_t capacity)
{
    char source[SOURCE_TEXT_MAX];

    text_append(text, capacity, "%s, %s with ", facts->name, link_kind_name(facts->kind));
    for (int i = 0; i < facts->source_count; i++)
        text_append(text, capacity, "%s%s", i ? ", " : "", source_text(&facts->sources[i], source));
    if (!facts->source_count)
        text_append(text, capacity, "no address");
}
