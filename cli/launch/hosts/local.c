/* Recognises this host in a host list. */
#include "launch/hosts/local.h"

#include <ifaddrs.h>
#include <limits.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

/* Whether `name`, less any final dot, is the first `length` characters of `own`. */
static bool is_called(const char *name, const char *own, size_t length)
{
    return strncasecmp(name, own, length) == 0 &&
           (!name[length] || strcmp(name + length, ".") == 0);
}

static bool is_own_name(const char *name)
{
    char own[HOST_NAME_MAX + 1] = "";

    gethostname(own, sizeof own - 1);
    return is_called(name, "localhost", strlen("localhost")) || is_called(name, own, strlen(own)) ||
           is_called(name, own, strcspn(own, "."));
}

static bool is_same_address(const struct sockaddr *a, const struct sockaddr *b)
{
    const struct sockaddr_in *a4 = (const void *)a, *b4 = (const void *)b;
    const struct sockaddr_in6 *a6 = (const void *)a, *b6 = (const void *)b;

    if (a->sa_family != b->sa_family)
        return false;
    if (a->sa_family == AF_INET)
        return a4->sin_addr.s_addr == b4->sin_addr.s_addr;
    return a6->sin6_scope_id == b6->sin6_scope_id &&
           memcmp(&a6->sin6_addr, &b6->sin6_addr, sizeof a6->sin6_addr) == 0;
}

static bool is_own_address(const char *name)
{
    struct addrinfo *address;
    struct ifaddrs *all;
    bool found = false;

    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &address) != 0)
        return false;
    if (getifaddrs(&all) == 0) {
        for (const struct ifaddrs *each = all; each && !found; each = each->ifa_next)
            found = each->ifa_addr && is_same_address(address->ai_addr, each->ifa_addr);
        freeifaddrs(all);
    }
    freeaddrinfo(address);
    return found;
}

bool local_is_this_host(const char *name)
{
    return is_own_name(name) || is_own_address(name);
}
