/* Parses the settings of one group. */
#include "mcast/group.h"

#include "util/text.h"

#include <wireup/wireup.h>

static bool is_unicast(const struct address *address)
{
    if (address->any.sa_family == AF_INET6)
        return !IN6_IS_ADDR_MULTICAST(&address->v6.sin6_addr) &&
               !IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
    uint32_t ip = ntohl(address->v4.sin_addr.s_addr);
    return ip != INADDR_ANY && ip < INADDR_UNSPEC_GROUP;
}

static bool add_source(struct source_filter *filter, const char *text)
{
    struct address address;

    if (!address_from_text(text, 0, &address) || !is_unicast(&address))
        return false;
    for (int i = 0; i < filter->count; i++)
        if (address_same_ip(&filter->addresses[i], &address))
            return true;
    if (filter->count == SOURCE_FILTER_MAX)
        return false;
    filter->addresses[filter->count++] = address;
    return true;
}

static bool parse_sources(const char *list, struct source_filter *filter)
{
    filter->count = 0;
    for (;;) {
        const char *end = strchrnul(list, ',');
        char text[ADDRESS_TEXT_MAX];
        text_from_bytes(text, sizeof text, list, (size_t)(end - list));
        if (!add_source(filter, text))
            return false;
        if (!*end)
            return true;
        list = end + 1;
    }
}

/* Only UDP can join a source-specific group, so a source also chooses the transport. */
static int settle_sources(struct group_options *options)
{
    char text[ADDRESS_TEXT_MAX];

    if (!options->has_address)
        return fail(EINVAL, "a source needs the group's address too, such as 232.1.2.3");
    if (options->transport == MCAST_VERBS)
        return fail(EINVAL,
                    "verbs has no source-specific groups: use udp, or leave out the source");
    for (int i = 0; i < options->filter.count; i++) {
        const struct address *source = &options->filter.addresses[i];
        if ((source->any.sa_family == AF_INET) != group_address_is_ipv4(&options->address))
            return fail(EINVAL,
                        "the source %s cannot send to that group: give both in IPv4, or "
                        "both in IPv6",
                        address_ip_text(source, text));
    }
    options->transport = MCAST_UDP;
    return 0;
}

static int apply(struct group_options *options, const char *assignment)
{
    enum { ROLE, ADDRESS, TRANSPORT, REQUIRE, STANDALONE, SOURCE };
    /* Roles and transports are in the order of their enums. */
    static const char *const choices[] = {[ROLE] = "none, send, receive or both",
                                          [TRANSPORT] = "verbs or udp",
                                          [REQUIRE] = "all or none",
                                          [STANDALONE] = "no or yes"};
    static const char names[] = "role, address, transport, require, standalone or source";
    const char *equals = strchrnul(assignment, '=');
    char shown[160], name[16];

    text_from_bytes(shown, sizeof shown, assignment, strlen(assignment));
    text_from_bytes(name, sizeof name, assignment, (size_t)(equals - assignment));
    int setting = text_choice(names, name);
    if (setting < 0 || !*equals)
        return fail(EINVAL,
                    "unknown setting \"%s\": write name=value, with one of the names role, "
                    "address, transport, require, standalone and source",
                    shown);
    if (!equals[1])
        return 0;
    if (setting == ADDRESS) {
        options->has_address = true;
        return group_address_parse(equals + 1, &options->address);
    }
    if (setting == SOURCE)
        return parse_sources(equals + 1, &options->filter)
                   ? 0
                   : fail(EINVAL,
                          "bad setting %s: it takes the IP addresses of up to %d sending hosts, "
                          "with commas between them",
                          shown, SOURCE_FILTER_MAX);
    int choice = text_choice(choices[setting], equals + 1);
    if (choice < 0)
        return fail(EINVAL, "bad setting %s: it takes %s", shown, choices[setting]);
    if (setting == ROLE)
        options->role = choice;
    else if (setting == TRANSPORT)
        options->transport = choice;
    else if (setting == REQUIRE)
        options->allows_deaf = choice;
    else
        options->standalone = choice;
    return 0;
}

int group_options_parse(struct group_options *options, const char *const *list)
{
    int rc = 0;

    *options = (struct group_options){
        .role = ROLE_BOTH, .transport = MCAST_TRANSPORTS, .prober = WU_ANY_RANK};
    for (; rc == 0 && list && *list; list++)
        rc = apply(options, *list);
    if (rc == 0 && options->standalone && !options->has_address)
        return fail(EINVAL, "standalone=yes needs an address, such as address=239.1.2.3, since "
                            "there is no job to derive one from");
    return rc == 0 && options->filter.count ? settle_sources(options) : rc;
}
