/* Datagrams between two ranks that cannot connect. */
#include "bench/matrix/datagram_test.h"

#include "bench/coordinator/ports.h"

#include "net/address.h"
#include "util/secret.h"

#include <endian.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { REPEATS = 5, PAUSE_MS = 40, STRAYS_MAX = 1000 };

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

int datagram_test_open(const char *interface, struct datagram_target *own)
{
    const char *addresses = ports_addresses(interface);
    struct address bound;
    int fd = open_socket(&bound);

    secret_random(&own->token, sizeof own->token);
    if (fd >= 0 && *addresses) {
        own->addresses = addresses;
        own->port = address_port(&bound);
    }
    return fd;
}

void datagram_test_send(int fd, const struct datagram_target *other)
{
    uint64_t token = htole64(other->token);
    char text[ADDRESS_TEXT_MAX];
    struct address to;

    for (int i = 0; i < REPEATS; i++) {
        for (const char *at = other->addresses, *end; (end = strchr(at, ' ')); at = end + 1) {
            snprintf(text, sizeof text, "%.*s", (int)(end - at), at);
            if (address_from_text(text, other->port, &to))
                sendto(fd, &token, sizeof token, 0, &to.any, to.size);
        }
        poll(NULL, 0, PAUSE_MS);
    }
}

bool datagram_test_close(int fd, const struct datagram_target *own)
{
    bool heard = false;
    uint64_t token;
    ssize_t size;

    for (int i = 0; i < STRAYS_MAX && (size = recv(fd, &token, sizeof token, 0)) >= 0; i++)
        heard |= size == sizeof token && le64toh(token) == own->token;
    close(fd);
    return heard;
}
