/* Datagrams between two ranks that cannot connect. */
#include "bench/coordinator/echo.h"

#include "bench/coordinator/ports.h"
#include "output/report.h"

#include "net/address.h"
#include "util/secret.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

enum { CALLS = 5, PAUSE_MS = 40, STRAYS_MAX = 1000 };

/* One socket for both families, where the host has IPv6. */
static int open_socket(struct address *own)
{
    static const char *const anywhere[] = {"::", "0.0.0.0"};

    for (size_t i = 0; i < COUNT_OF(anywhere); i++) {
        address_from_text(anywhere[i], 0, own);
        int fd = socket(own->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0)
            continue;
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
        if (bind(fd, &own->any, own->size) == 0 && getsockname(fd, &own->any, &own->size) == 0)
            return fd;
        close(fd);
    }
    return -1;
}

int echo_open(const char *interface, json_t **offer)
{
    struct address own;
    uint64_t token;
    int fd = open_socket(&own);

    secret_random(&token, sizeof token);
    *offer = fd < 0 ? json_object()
                    : json_pack("{si so so}", "port", address_port(&own), "addresses",
                                ports_addresses(interface), "token",
                                json_sprintf("wireup %llx", (unsigned long long)token));
    return fd;
}

void echo_call(int fd, const json_t *other)
{
    const char *token = field_text(other, "token");
    const json_t *text;
    struct address to;
    size_t index;

    for (int call = 0; call < CALLS; call++) {
        json_array_foreach(json_object_get(other, "addresses"), index, text)
            if (json_is_string(text) &&
                address_from_text(json_string_value(text), (int)field_number(other, "port"), &to))
                sendto(fd, token, strlen(token), 0, &to.any, to.size);
        poll(NULL, 0, PAUSE_MS);
    }
}

bool echo_heard(int fd, const json_t *own)
{
    const char *token = field_text(own, "token");
    char datagram[64];
    bool heard = false;
    ssize_t size;

    for (int i = 0; i < STRAYS_MAX && (size = recv(fd, datagram, sizeof datagram, 0)) >= 0; i++)
        heard |= (size_t)size == strlen(token) && memcmp(datagram, token, (size_t)size) == 0;
    close(fd);
    return heard;
}
