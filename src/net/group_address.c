/* A multicast group's address. */
#include "net/group_address.h"

#include "util/error.h"
#include "util/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

static const uint8_t ipv4_prefix[12] = {[10] = 0xff, [11] = 0xff};

static bool parse_ip(const char *text, struct group_address *group)
{
    struct host_port host_port;
    bool has_port = host_port_parse(text, &host_port) && host_port.port;
    struct ip_literal ip;

    if (!ip_literal_parse(has_port ? host_port.host : text, &ip))
        return false;
    memcpy(group->bytes, ipv4_prefix, sizeof ipv4_prefix); /* an IPv6 address overwrites it */
    memcpy(group->bytes + sizeof group->bytes - ip.size, ip.bytes, ip.size);
    group->port = has_port ? host_port.port : GROUP_PORT;
    text_copy(group->zone, sizeof group->zone, ip.zone);
    return true;
}

/* As perftest reads them: C's numbers. After a first byte of "ff" they are all hexadecimal. */
static bool parse_bytes(const char *text, uint8_t bytes[16])
{
    int base = strncasecmp(text, "ff:", 3) == 0 ? 16 : 0;

    for (int i = 0; i < 16; i++) {
        char *end;
        unsigned long value = strtoul(text, &end, base);
        if (!isxdigit((unsigned char)*text) || end == text || value > 255 ||
            *end != (i < 15 ? ':' : '\0'))
            return false;
        bytes[i] = (uint8_t)value;
        text = end + 1;
    }
    return true;
}

/* 0xff12401bffff0000 : 0x00000000ffffffff */
static bool parse_halves(const char *text, uint8_t bytes[16])
{
    for (int half = 0; half < 2; half++) {
        text += half ? strspn(text, " :") : 0;
        if (strncmp(text, "0x", 2) != 0 || strspn(text + 2, "0123456789abcdefABCDEF") != 16)
            return false;
        uint64_t value = strtoull(text, NULL, 16);
        for (int i = 0; i < 8; i++)
            bytes[8 * half + i] = (uint8_t)(value >> (56 - 8 * i));
        text += 18;
    }
    return !*text;
}

int group_address_parse(const char *text, struct group_address *group)
{
    char shown[ADDRESS_TEXT_MAX];

    *group = (struct group_address){.port = GROUP_PORT};
    text_from_bytes(shown, sizeof shown, text, strlen(text));
    if (!parse_ip(text, group) && !parse_bytes(text, group->bytes) &&
        !parse_halves(text, group->bytes))
        return fail(EINVAL,
                    "\"%s\" is neither an IP group nor an MGID: write it as 239.1.2.3, ff15::77, "
                    "ff12:401b:ffff::1 (as saquery -g prints it), or 16 bytes of 0 to 255 with "
                    "colons between them",
                    shown);
    if (group_address_is_ipv4(group) ? group->bytes[12] >> 4 != 0xe : group->bytes[0] != 0xff)
        return fail(EINVAL,
                    "%s is not a multicast address: take one from 224.0.0.0/4, such as 239.1.2.3, "
                    "or an IPv6 group or MGID, which begins with ff, such as ff15::77",
                    shown);
    return 0;
}

/* 239.192.0.0/14 is for an organisation's own use (RFC 2365), and ff15::/16 for a site's. */
struct group_address group_address_derive(uint64_t seed, bool ipv4)
{
    struct group_address group = {.bytes = {0xff, 0x15}, .port = GROUP_PORT};

    for (int i = 0; i < 4; i++)
        group.bytes[12 + i] = (uint8_t)(seed >> 8 * i);
    if (ipv4) {
        memcpy(group.bytes, ipv4_prefix, sizeof ipv4_prefix);
        group.bytes[12] = 239;
        group.bytes[13] = 192 + group.bytes[13] % 4;
    } else {
        group.bytes[12] |= 0x80; /* the ids that a host may pick for itself (RFC 3307) */
    }
    return group;
}

bool group_address_is_ipv4(const struct group_address *group)
{
    return memcmp(group->bytes, ipv4_prefix, sizeof ipv4_prefix) == 0;
}

struct address group_address_ip(const struct group_address *group)
{
    size_t skipped = group_address_is_ipv4(group) ? sizeof ipv4_prefix : 0;

    return address_from_bytes(group->bytes + skipped, sizeof group->bytes - skipped, group->port);
}

const char *group_address_filter(const struct group_address *group, const char *otherwise,
                                 char name[IF_NAMESIZE])
{
    if (!*group->zone)
        return otherwise;
    return if_indextoname(address_zone_index(group->zone), name) ? name : group->zone;
}

const char *group_address_text(const struct group_address *group, char text[ADDRESS_TEXT_MAX])
{
    struct address ip = group_address_ip(group);
    bool has_port = group->port != GROUP_PORT, brackets = has_port && !group_address_is_ipv4(group);
    char bare[ADDRESS_TEXT_MAX];

    *text = '\0';
    text_append(text, ADDRESS_TEXT_MAX, "%s%s%s%s%s", brackets ? "[" : "",
                address_ip_text(&ip, bare), *group->zone ? "%" : "", group->zone,
                brackets ? "]" : "");
    if (has_port)
        text_append(text, ADDRESS_TEXT_MAX, ":%d", group->port);
    return text;
}
