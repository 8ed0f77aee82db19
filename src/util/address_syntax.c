/* Parses addresses as users write them. */
#include "util/address_syntax.h"

#include "util/text.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/un.h>

bool ip_literal_parse(const char *text, struct ip_literal *ip)
{
    const char *percent = strchrnul(text, '%'), *zone = *percent ? percent + 1 : "";
    char bare[INET6_ADDRSTRLEN];

    *ip = (struct ip_literal){0};
    if (percent - text >= (long)sizeof bare)
        return false;
    text_copy(bare, (size_t)(percent - text) + 1, text);
    bool is_v6 = strchr(bare, ':');
    if (*percent && (!is_v6 || !*zone || strlen(zone) >= IF_NAMESIZE || strpbrk(zone, "%/[] \t")))
        return false;
    if (inet_pton(is_v6 ? AF_INET6 : AF_INET, bare, ip->bytes) != 1)
        return false;
    ip->size = is_v6 ? 16 : 4;
    text_copy(ip->zone, sizeof ip->zone, zone);
    return true;
}

bool host_port_parse(const char *text, struct host_port *parsed)
{
    const char *colon = strrchr(text, ':');
    struct ip_literal ip;
    long port;

    *parsed = (struct host_port){0};
    if (strchr(text, '/')) {
        text_copy(parsed->host, sizeof parsed->host, text);
        return strlen(text) < sizeof((struct sockaddr_un *)NULL)->sun_path;
    }
    if (!colon || !text_to_int(colon + 1, 1, 65535, &port))
        return false;
    size_t length = (size_t)(colon - text);
    size_t bracket = length >= 2 && text[0] == '[' && colon[-1] == ']';
    if (length >= sizeof parsed->host)
        return false;
    memcpy(parsed->host, text + bracket, length - 2 * bracket);
    parsed->port = (int)port;
    return bracket ? ip_literal_parse(parsed->host, &ip) : !strpbrk(parsed->host, ":[] \t");
}

int filter_next_item(const char **filter, struct filter_item *item)
{
    char text[sizeof item->name], *name = item->name;
    long prefix = 128;

    if (!text_next_item(filter, text, sizeof text))
        return 0;
    item->is_excluded = *text == '^';
    text_copy(name, sizeof item->name, text + item->is_excluded);
    char *slash = strchr(name, '/');
    if (slash)
        *slash = '\0';
    if (!ip_literal_parse(name, &item->subnet)) {
        bool is_numeric = name[strspn(name, "0123456789.")] == '\0';
        return slash || is_numeric || strpbrk(name, " ^%") ? -1 : 1;
    }
    if (slash && !text_to_int(slash + 1, 0, 8 * (long)item->subnet.size, &prefix))
        return -1;
    item->prefix = (int)prefix;
    return 1;
}

bool filter_is_valid(const char *filter)
{
    struct filter_item item;
    int rc;

    while ((rc = filter_next_item(&filter, &item)) > 0)
        continue;
    return rc == 0;
}
